use std::sync::Arc;

use oxherd_cpu::{Cpu, Isa, Options, Panels};
use oxherd_graph::{Batch, Device, Error, GraphId, Network, PageMemory, PoolId, Program, Progress, cases};

use crate::cpu;

/// Runs the op table. x86's vector sets must also give AVX2's bits. It prints a digest of each case's bits,
/// with which `.ci/arm` holds ARM's to the same.
fn passes_the_op_table(isa: Isa) {
    let on = |isa| cpu(2, Options { isa: Some(isa), ..Options::default() });
    let device = on(isa);
    let avx2 = matches!(isa, Isa::Avx512 | Isa::AvxVnni).then(|| on(Isa::Avx2));
    for case in cases::all() {
        let bits = case.check(&device);
        assert!(avx2.iter().all(|avx2| case.output(avx2) == bits), "{}: {isa} differs from avx2", case.name);
        let digest =
            bits.iter().fold(0_u64, |digest, &x| (digest ^ u64::from(x)).wrapping_mul(0x100_0000_01b3));
        println!("digest {digest:016x} {}", case.name);
    }
}

#[test]
fn the_default_instruction_set_passes_the_op_table() {
    passes_the_op_table(Isa::available()[0]);
}

#[test]
fn portable_passes_the_op_table() {
    passes_the_op_table(Isa::Portable);
}

#[test]
#[ignore = "needs AVX2"]
fn avx2_passes_the_op_table() {
    passes_the_op_table(Isa::Avx2);
}

#[test]
#[ignore = "needs AVX-VNNI"]
fn avx_vnni_passes_the_op_table() {
    passes_the_op_table(Isa::AvxVnni);
}

#[test]
#[ignore = "needs AVX-512 VNNI"]
fn avx512_passes_the_op_table() {
    passes_the_op_table(Isa::Avx512);
}

#[test]
#[ignore = "needs NEON with the dot product"]
fn neon_passes_the_op_table() {
    passes_the_op_table(Isa::Neon);
}

#[test]
#[ignore = "needs NEON with i8mm"]
fn neon_i8mm_passes_the_op_table() {
    passes_the_op_table(Isa::NeonI8mm);
}

#[test]
fn threads_and_panels_change_no_bit() {
    let plain = cpu(1, Options::default());
    let others = [
        cpu(2, Options { panels: Panels::Mapped, ..Options::default() }),
        cpu(5, Options { panels: Panels::Resident, poll: Some(0), ..Options::default() }),
        cpu(1, Options { batch_threads: 3.try_into().ok(), ..Options::default() }),
    ];
    for case in cases::all() {
        let expected = case.output(&plain);
        for (index, other) in others.iter().enumerate() {
            assert!(case.output(other) == expected, "{}, set-up {index}", case.name);
        }
    }
}

/// A CPU that fails the test if a step allocates, unless its batch is the largest so far.
struct Frugal(Cpu);

struct FrugalProgram {
    program: Box<dyn Program>,
    /// The most rows, wanted rows and sequences, and the graph that they were for.
    largest: ([usize; 3], GraphId),
}

impl Device for Frugal {
    fn name(&self) -> String {
        self.0.name()
    }

    fn compile(&self, network: Arc<Network>, progress: &mut Progress) -> Result<Box<dyn Program>, Error> {
        Ok(Box::new(FrugalProgram {
            program: self.0.compile(network, progress)?,
            largest: ([0; 3], GraphId(0)),
        }))
    }
}

impl Program for FrugalProgram {
    fn reserve(&mut self, pool: PoolId, pages: usize) -> Result<(), Error> {
        self.program.reserve(pool, pages)
    }

    fn run(&mut self, graph: GraphId, batch: &Batch) -> Result<(), Error> {
        let size = [batch.rows().len(), batch.count(oxherd_graph::Rows::Wanted), batch.sequences().len()];
        let allocations = allocation_counter::measure(|| self.program.run(graph, batch).unwrap()).count_total;
        if graph != self.largest.1 || size.iter().zip(self.largest.0).any(|(&size, largest)| size > largest) {
            self.largest = (size, graph);
        } else {
            assert_eq!(allocations, 0);
        }
        Ok(())
    }

    fn output(&self, index: usize) -> &[f32] {
        self.program.output(index)
    }

    fn pages(&mut self) -> &mut dyn PageMemory {
        self.program.pages()
    }
}

#[test]
fn a_step_allocates_nothing() {
    // Allocations are counted for one thread, so that thread does all the work.
    let device = Frugal(cpu(1, Options { panels: Panels::Mapped, ..Options::default() }));
    for case in cases::all() {
        case.check(&device);
    }
}
