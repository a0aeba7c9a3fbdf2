use oxherd_cpu::{Isa, Options, Panels};
use oxherd_graph::cases;

use crate::cpu;

/// Runs the op table. x86's vector sets must also give AVX2's bits.
fn passes_the_op_table(isa: Isa) {
    let on = |isa| cpu(2, Options { isa: Some(isa), ..Options::default() });
    let device = on(isa);
    let avx2 = matches!(isa, Isa::Avx512 | Isa::AvxVnni).then(|| on(Isa::Avx2));
    for case in cases::all() {
        let bits = case.check(&device);
        assert!(avx2.iter().all(|avx2| case.output(avx2) == bits), "{}: {isa} differs from avx2", case.name);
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
