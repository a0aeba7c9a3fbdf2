//! A sequence's state as a file.
//!
//! After [`MAGIC`] and a 32-bit version come records. Each is a 64-bit length, its bytes, and a 64-bit
//! XXH3 of those, seeded with the checksum before it. The records are the label, the pages' format, the
//! tokens, and then for each pool every page that the next row would see. Numbers are little-endian.

use std::{
    io::{self, BufRead, Read, Write},
    ops::ControlFlow,
};

use oxherd_graph::{PAGE, Pool, PoolId};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Engine;
use crate::{Error, Run, SequenceId, Wanted, check_context, sequences::Sequences};

const MAGIC: &[u8; 12] = b"oxherd state";
const VERSION: u32 = 1;

impl Engine {
    /// Writes a sequence with its `tokens`, one for each place. `label` names the model and all else that
    /// the state depends on, for [`restore`](Self::restore) to compare.
    pub fn save(
        &mut self,
        id: SequenceId,
        tokens: &[u32],
        label: &str,
        file: impl Write,
    ) -> Result<(), Error> {
        let sequence = self.sequences.get(id)?;
        if sequence.lost {
            return Err(Error::StateLost);
        }
        if sequence.encoded > 0 || tokens.len() != sequence.length as usize {
            return Err(Error::Saved(
                "only a decoder's sequence, with a token for each place, can be saved".into(),
            ));
        }
        self.sequences.confirm(id);
        let format = self.page_format();
        let (mut records, memory) = (Records { file, checksum: 0 }, self.program.pages());
        records.file.write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())?;
        records.write(label.as_bytes())?;
        records.write(format.as_bytes())?;
        let mut bytes: Vec<u8> = tokens.iter().flat_map(|token| token.to_le_bytes()).collect();
        records.write(&bytes)?;
        for (pool, page, places) in visible_pages(&self.sequences, id)? {
            memory.export(pool, page, places, &mut bytes);
            records.write(&bytes)?;
        }
        Ok(records.file.flush()?)
    }

    /// Whether a file begins as a saved state does.
    pub fn is_saved_state(file: impl Read) -> io::Result<bool> {
        let mut bytes = Vec::new();
        file.take(MAGIC.len() as u64).read_to_end(&mut bytes).map(|_| bytes == MAGIC)
    }

    fn page_format(&mut self) -> String {
        let sizes = self.sequences.pools().iter().map(|pages| format!(", {}", pages.size));
        self.program.pages().format() + &sizes.collect::<String>()
    }

    /// Reads what [`save`](Self::save) wrote into a new sequence, and returns that with its tokens. Pages that
    /// another back end or version filled would give other bits, so those are computed again.
    pub fn restore(&mut self, label: &str, file: impl BufRead) -> Result<(SequenceId, Vec<u32>), Error> {
        let mut records = Records { file, checksum: 0 };
        let (format, tokens) = records.header(label)?;
        check_context(tokens.len(), self.context)?;
        if format != self.page_format().as_bytes() {
            return self.compute_again(&tokens, &mut records).map(|id| (id, tokens));
        }
        let length = tokens.len() as u32;
        let needed = |sequences: &Sequences, pool: usize| {
            let pages = &sequences.pools()[pool];
            if pages.pool == Pool::Encoder { 0 } else { pages.entries(length) - pages.behind(length) }
        };
        self.sequences.provide(needed, |pool, size| self.program.reserve(pool, size))?;
        let id = self.sequences.create_filled(length);
        match self.read_pages(id, &mut records) {
            Ok(()) => Ok((id, tokens)),
            Err(error) => self.remove(id).and(Err(error)),
        }
    }

    fn compute_again(
        &mut self,
        tokens: &[u32],
        records: &mut Records<impl BufRead>,
    ) -> Result<SequenceId, Error> {
        let mut page = Vec::new();
        while !records.file.fill_buf()?.is_empty() {
            records.read(&mut page)?;
        }
        let id = self.create();
        let runs = (!tokens.is_empty()).then(|| Run::tokens(id, tokens, Wanted::None));
        self.step(runs, |_| ControlFlow::Continue(()))
            .map(|()| id)
            .or_else(|error| self.remove(id).and(Err(error)))
    }

    fn read_pages(&mut self, id: SequenceId, records: &mut Records<impl Read>) -> Result<(), Error> {
        let mut bytes = Vec::new();
        for (pool, page, _) in visible_pages(&self.sequences, id)? {
            records.read(&mut bytes)?;
            self.program.pages().import(pool, page, &bytes)?;
        }
        if records.file.read(&mut [0])? > 0 { Err(damaged("it goes on past its end")) } else { Ok(()) }
    }
}

/// Each page that a sequence's next row would see, with the number of its places that are in use.
fn visible_pages(sequences: &Sequences, id: SequenceId) -> Result<Vec<(PoolId, u32, usize)>, Error> {
    let (sequence, mut found) = (sequences.get(id)?, Vec::new());
    for (pool, (pages, table)) in sequences.pools().iter().zip(&sequence.tables).enumerate() {
        for (entry, &page) in table.iter().enumerate().skip(pages.behind(sequence.length)) {
            found.push((PoolId(pool), page, PAGE.min(sequence.length as usize - entry * PAGE)));
        }
    }
    Ok(found)
}

fn damaged(reason: &str) -> Error {
    Error::Saved(format!("it is damaged: {reason}"))
}

struct Records<F> {
    file: F,
    checksum: u64,
}

impl<F: Write> Records<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.checksum = xxh3_64_with_seed(bytes, self.checksum);
        self.file.write_all(&(bytes.len() as u64).to_le_bytes())?;
        self.file.write_all(bytes)?;
        self.file.write_all(&self.checksum.to_le_bytes())
    }
}

impl<F: Read> Records<F> {
    /// The format of the pages, and the tokens.
    fn header(&mut self, label: &str) -> Result<(Vec<u8>, Vec<u32>), Error> {
        if !Engine::is_saved_state(&mut self.file)? {
            return Err(Error::Saved("it is not a state that Oxherd saved".into()));
        }
        let version = u32::from_le_bytes(self.array()?);
        if version != VERSION {
            return Err(Error::Saved(format!(
                "it has version {version}, and this Oxherd reads version {VERSION}"
            )));
        }
        let (mut bytes, mut format) = (Vec::new(), Vec::new());
        self.read(&mut bytes)?;
        if bytes != label.as_bytes() {
            let found = String::from_utf8_lossy(&bytes);
            return Err(Error::Saved(format!(
                "it is of another model or cache type: {found:.200}, not {label}"
            )));
        }
        self.read(&mut format).and_then(|()| self.read(&mut bytes))?;
        Ok((format, bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect()))
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        let mut bytes = [0; N];
        match self.file.read_exact(&mut bytes) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(damaged("it is cut short")),
            result => Ok(result.map(|()| bytes)?),
        }
    }

    /// Memory grows with the bytes that are there, whatever the length claims.
    fn read(&mut self, bytes: &mut Vec<u8>) -> Result<(), Error> {
        let length = u64::from_le_bytes(self.array()?);
        bytes.clear();
        self.file.by_ref().take(length).read_to_end(bytes)?;
        self.checksum = xxh3_64_with_seed(bytes, self.checksum);
        if self.array()? == self.checksum.to_le_bytes() {
            Ok(())
        } else {
            Err(damaged("a checksum is wrong"))
        }
    }
}
