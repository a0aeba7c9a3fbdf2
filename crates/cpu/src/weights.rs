//! Loads each weight into the form that its ops read.

use std::sync::{Arc, Mutex, PoisonError};

use oxherd_graph::{Error, Network, Progress, Role, Weight, WeightId};

use crate::{
    Cpu, Panels,
    linear::Packing,
    memory::{self, Buffer, Disjoint},
    simd::CACHE_LINE,
    step::piece,
};

/// A thread reads about this much at a time, which stays in its cache while it is repacked.
const READ_SIZE: usize = 128 << 10;
/// Progress is reported, and a cancellation noticed, after this many reads.
const READS_PER_REPORT: usize = 256;

/// The forms of one weight. A tied embedding has two.
#[derive(Default)]
struct Forms {
    /// For norms and biases.
    floats: Vec<f32>,
    /// For taps and rates: with its rows as columns, so that lanes run across them.
    transposed: Vec<f32>,
    /// For a table that is looked up, if its own bytes cannot be addressed.
    table: Option<Buffer>,
    packing: Option<Packing>,
    /// Where its panels start in [`Weights::panels`], if they are resident.
    offset: Option<usize>,
}

pub struct Weights {
    // Declared first, so that the locks go before the memory does.
    _locks: Vec<region::LockGuard>,
    network: Arc<Network>,
    forms: Vec<Forms>,
    /// In the order of their use, so that a prefetch past one matrix reaches the next.
    panels: Buffer,
}

/// The matrices for a product.
#[derive(Clone, Copy)]
pub struct Panelled<'a> {
    pub packing: &'a Packing,
    /// Panels if `resident`, and otherwise the file's rows.
    bytes: &'a [u8],
    resident: bool,
}

impl<'a> Panelled<'a> {
    /// One panel, which is repacked into `scratch` if it is not resident.
    #[inline]
    pub fn panel<'b>(&self, index: usize, scratch: &'b mut [u8]) -> &'b [u8]
    where
        'a: 'b,
    {
        let size = self.packing.panel_size;
        if self.resident {
            return &self.bytes[index * size..][..size];
        }
        self.packing.repack(&self.bytes[self.packing.source(index)], &mut scratch[..size]);
        &scratch[..size]
    }
}

impl Weights {
    pub fn load(cpu: &Cpu, network: &Arc<Network>, progress: &mut Progress) -> Result<Self, Error> {
        let weights = network.weights();
        let mut forms: Vec<Forms> = weights.iter().map(|_| Forms::default()).collect();
        let [matrices, tables, vectors, per_column] =
            [Role::Matrix, Role::Table, Role::Vector, Role::PerColumn].map(|role| used_as(network, role));
        for &id in &matrices {
            forms[id].packing = Some(Packing::new(&weights[id])?);
        }
        if let Some(&id) = tables.iter().find(|&&id| !weights[id].data_type.can_decode()) {
            return Err(weights[id].unsupported());
        }
        for &id in &vectors {
            forms[id].floats = weights[id].decode()?;
        }
        for &id in &per_column {
            let (values, columns) = (weights[id].decode()?, weights[id].columns());
            forms[id].transposed =
                (0..columns).flat_map(|column| values[column..].iter().step_by(columns)).copied().collect();
        }

        let resident = match cpu.panels {
            Panels::Resident => true,
            Panels::Mapped => false,
            Panels::Auto => {
                let size: usize = matrices.iter().map(|&id| weights[id].size()).sum();
                // A tenth is left for the cache and the rest of the process.
                memory::available().is_none_or(|available| size as u64 <= available / 10 * 9)
            }
        };
        let mut size = 0;
        for &id in matrices.iter().filter(|&&id| resident || weights[id].data.bytes().is_none()) {
            forms[id].offset = Some(size);
            size += forms[id].packing.as_ref().map_or(0, Packing::size).next_multiple_of(CACHE_LINE);
        }
        let mut loaded =
            Self { _locks: Vec::new(), network: Arc::clone(network), forms, panels: Buffer::dense(size)? };
        // Locking first makes a limit that is too low fail at once.
        if cpu.lock && size > 0 {
            loaded._locks.push(memory::lock(loaded.panels.items())?);
        }
        loaded.repack(cpu, &matrices, progress)?;

        for &id in tables.iter().filter(|&&id| weights[id].data.bytes().is_none()) {
            let mut table = Buffer::dense(weights[id].size())?;
            weights[id].read_rows(0, table.items_mut())?;
            loaded.forms[id].table = Some(table);
        }
        if cpu.lock {
            let in_place = matrices.iter().filter(|&&id| loaded.forms[id].offset.is_none());
            let locks = tables.iter().chain(in_place).map(|&id| memory::lock(loaded.rows(WeightId(id))));
            let locks = locks.collect::<Result<Vec<_>, _>>()?;
            loaded._locks.extend(locks);
        }
        Ok(loaded)
    }

    /// Fills the resident panels, on every thread.
    fn repack(&mut self, cpu: &Cpu, matrices: &[usize], progress: &mut Progress) -> Result<(), Error> {
        let weights = self.network.weights();
        let total = matrices.iter().map(|&id| weights[id].size() as u64).sum();
        let mut report = |done| if progress(done, total).is_break() { Err(Error::Cancelled) } else { Ok(()) };
        let mut scratch = vec![Vec::new(); cpu.pool.size()];
        let mut before = 0;
        for &id in matrices {
            let weight = &weights[id];
            if let Forms { packing: Some(packing), offset: Some(offset), .. } = &self.forms[id] {
                let panels = Disjoint::new(&mut self.panels.items_mut()[*offset..][..packing.size()]);
                let (count, per_read) =
                    (packing.matrices * packing.panels(), READ_SIZE.div_ceil(packing.panel_size));
                let reads = count.div_ceil(per_read);
                for first in (0..reads).step_by(READS_PER_REPORT) {
                    report(before + packing.source(first * per_read).start as u64)?;
                    let failure = Mutex::new(Ok(()));
                    let mut team = cpu.pool.team(cpu.pool.batch_threads, &mut scratch);
                    team.run(READS_PER_REPORT.min(reads - first), |read, bytes| {
                        let indices = piece(first + read, per_read, count);
                        // SAFETY: each read has panels of its own.
                        let panels = unsafe {
                            panels.part(indices.start * packing.panel_size..indices.end * packing.panel_size)
                        };
                        if let Err(error) = read_panels(weight, packing, indices, bytes, panels) {
                            *failure.lock().unwrap_or_else(PoisonError::into_inner) = Err(error);
                        }
                    });
                    failure.into_inner().unwrap_or_else(PoisonError::into_inner)?;
                }
            }
            before += weight.size() as u64;
        }
        report(total)
    }

    #[inline]
    pub fn floats(&self, id: WeightId) -> &[f32] {
        &self.forms[id.0].floats
    }

    #[inline]
    pub fn transposed(&self, id: WeightId) -> &[f32] {
        &self.forms[id.0].transposed
    }

    /// A table's rows, or those of a matrix that is not resident.
    fn rows(&self, id: WeightId) -> &[u8] {
        let bytes =
            self.forms[id.0].table.as_ref().map(Buffer::items).or(self.network.weights()[id.0].data.bytes());
        bytes.expect("`load` copies what cannot be addressed")
    }

    /// Decodes one row of a table, times `scale`.
    pub fn look_up(&self, id: WeightId, row: usize, scale: f32, output: &mut [f32]) {
        let weight = &self.network.weights()[id.0];
        let bytes = &self.rows(id)[row * weight.row_bytes()..][..weight.row_bytes()];
        oxherd_quant::decode(weight.data_type, bytes, output).expect("`load` checked the type");
        output.iter_mut().for_each(|x| *x *= scale);
    }

    #[inline]
    pub fn matrix(&self, id: WeightId) -> Panelled<'_> {
        let Forms { packing, offset, .. } = &self.forms[id.0];
        let packing = packing.as_ref().expect("`load` packs every matrix");
        match offset {
            Some(offset) => Panelled { packing, bytes: &self.panels.items()[*offset..], resident: true },
            None => Panelled { packing, bytes: self.rows(id), resident: false },
        }
    }

    /// The size of the largest panel.
    pub fn panel_size(&self) -> usize {
        self.forms
            .iter()
            .flat_map(|forms| &forms.packing)
            .map(|packing| packing.panel_size)
            .max()
            .unwrap_or(0)
    }
}

fn read_panels(
    weight: &Weight,
    packing: &Packing,
    indices: std::ops::Range<usize>,
    bytes: &mut Vec<u8>,
    panels: &mut [u8],
) -> Result<(), Error> {
    let rows = packing.first_row(indices.start)..packing.first_row(indices.end);
    bytes.resize(rows.len() * packing.row_size, 0);
    weight.read_rows(rows.start, bytes)?;
    let mut rest = &bytes[..];
    for (index, panel) in indices.zip(panels.chunks_mut(packing.panel_size)) {
        let rows;
        (rows, rest) = rest.split_at(packing.source(index).len());
        packing.repack(rows, panel);
    }
    Ok(())
}

/// The indices of the weights that some op reads in this role, in order of use.
fn used_as(network: &Network, wanted: Role) -> Vec<usize> {
    let (mut found, mut seen) = (Vec::new(), vec![false; network.weights().len()]);
    for node in network.graphs().iter().flat_map(|graph| &graph.nodes) {
        node.op.weights(|id, role| {
            if role == wanted && !std::mem::replace(&mut seen[id.0], true) {
                found.push(id.0);
            }
        });
    }
    found
}
