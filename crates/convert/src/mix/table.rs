//! Each mix's name, number, base type and rules.

use oxherd_quant::DataType::{self, *};

use super::{Mix, Part::*, Rule, When::*};

const fn plain(name: &'static str, code: u32, base: DataType, rules: &'static [Rule]) -> Mix {
    Mix { name, code, base, rules: [rules, &[], &[]] }
}

/// Beside eight experts, keys and values are so small a share that they can have eight bits.
const fn usual(name: &'static str, code: u32, base: DataType, rules: &'static [Rule]) -> Mix {
    const FIRST: &[Rule] = &[(Key, &[EightExperts], Q8_0), (Value, &[EightExperts], Q8_0)];
    Mix { name, code, base, rules: [FIRST, rules, &[(Output, &[], Q6K)]] }
}

/// A mix of under three bits a weight, on a lattice.
const fn lowest(name: &'static str, code: u32, base: DataType, rules: [&'static [Rule]; 2]) -> Mix {
    const FIRST: &[Rule] = &[
        (Output, &[], Q5K),
        (Value, &[Grouped], Q4K),
        (Value, &[SomeExperts], Q4K),
        (Key, &[EightExperts], Q4K),
        BESIDE_EIGHT,
    ];
    Mix { name, code, base, rules: [FIRST, rules[0], rules[1]] }
}

const BESIDE_EIGHT: Rule = (Mixer, &[EightExperts], Q5K);
const TERNARY: &[Rule] = &[(Embedding, &[], Q4K)];
const IQ4: &[Rule] = &[(Value, &[Grouped], Q5K), (Down, &[Unweighted, Early(8)], Q5K), BESIDE_EIGHT];
const UP_TO_Q2_K: &[Rule] = &[(Embedding, &[], Q2K), (Value, &[], Q2K), (Down, &[EarlyInTurn], Q2K)];
const UP_TO_IQ3_S: &[Rule] = &[(Embedding, &[], IQ3S), (Value, &[], IQ3S), (Down, &[EarlyInTurn], IQ3S)];

#[rustfmt::skip]
pub const MIXES: &[Mix] = &[
    plain("F32", 0, F32, &[]),
    plain("F16", 1, F16, &[]),
    plain("BF16", 32, BF16, &[]),
    plain("Q8_0", 7, Q8_0, &[]),
    usual("Q6_K", 18, Q6K, &[]),
    usual("Q5_1", 9, Q5_1, &[]),
    usual("Q5_0", 8, Q5_0, &[(Down, &[Weighted, Early(8)], Q5_1)]),
    usual("Q5_K_M", 17, Q5K, &[(Value, &[Sensitive], Q6K), (Down, &[Sensitive], Q6K)]),
    usual("Q5_K_S", 16, Q5K, &[]),
    usual("Q4_1", 3, Q4_1, &[]),
    usual("Q4_0", 2, Q4_0, &[(Down, &[Weighted, Early(8)], Q4_1)]),
    usual("Q4_K_M", 15, Q4K, &[(Value, &[Sensitive], Q6K), (Down, &[Sensitive], Q6K), BESIDE_EIGHT]),
    usual("Q4_K_S", 14, Q4K, &[(Value, &[First(4)], Q5K), (Down, &[Early(8)], Q5K), BESIDE_EIGHT]),
    usual("IQ4_NL", 25, IQ4NL, IQ4),
    usual("IQ4_XS", 30, IQ4XS, IQ4),
    plain("MXFP4_MOE", 38, MXFP4, &[(Any, &[Routed], MXFP4), (Any, &[], Q8_0)]),
    usual("Q3_K_L", 13, Q3K, &[
        (Value, &[], Q5K),
        (Down, &[], Q5K),
        (Mixer, &[EightExperts], Q3K), (Mixer, &[], Q5K),
    ]),
    usual("Q3_K_M", 12, Q3K, &[
        (Value, &[First(2)], Q5K), (Value, &[], Q4K),
        (Down, &[Early(16)], Q5K), (Down, &[], Q4K),
        BESIDE_EIGHT, (Mixer, &[], Q4K),
    ]),
    usual("Q3_K_S", 11, Q3K, &[BESIDE_EIGHT]),
    usual("IQ3_M", 27, IQ3S, &[
        (Value, &[], Q4K),
        (Down, &[Early(8)], Q4K), (Down, &[EightExperts, Sensitive], Q4K),
        BESIDE_EIGHT, (Mixer, &[], Q4K),
    ]),
    usual("IQ3_S", 26, IQ3S, &[(Value, &[Grouped], Q4K), BESIDE_EIGHT]),
    usual("IQ3_XS", 22, IQ3S, &[
        (Query, &[], IQ3XXS), (Key, &[], IQ3XXS), (Value, &[Grouped], Q4K),
        (Gate, &[Middle], IQ3XXS), (Up, &[Middle], IQ3XXS),
        BESIDE_EIGHT,
    ]),
    usual("IQ3_XXS", 23, IQ3XXS, &[
        (Output, &[], Q5K), (Embedding, &[], IQ3S),
        (Query, &[], IQ2S), (Key, &[], IQ2S), (Value, &[Grouped], Q4K), (Value, &[Unweighted], IQ3S),
        (Down, &[Unweighted, Early(8)], Q4K), (Down, &[Unweighted], Q3K),
        BESIDE_EIGHT, (Mixer, &[], IQ3S),
    ]),
    usual("Q2_K", 10, Q2K, &[
        (Value, &[Grouped], Q4K), (Value, &[], Q3K),
        (Down, &[], Q3K),
        BESIDE_EIGHT, (Mixer, &[], Q3K),
    ]),
    usual("Q2_K_S", 21, Q2K, &[(Value, &[Grouped], Q4K), (Down, &[Early(8)], Q4K)]),
    lowest("IQ2_M", 29, IQ2S, [UP_TO_IQ3_S, &[(Mixer, &[], IQ3S)]]),
    lowest("IQ2_S", 28, IQ2XS, [UP_TO_IQ3_S, &[(Mixer, &[], IQ3S)]]),
    lowest("IQ2_XS", 20, IQ2XS, [UP_TO_Q2_K, &[]]),
    lowest("IQ2_XXS", 19, IQ2XXS, [UP_TO_Q2_K, &[]]),
    lowest("IQ1_M", 31, IQ1M, [UP_TO_Q2_K, &[(Mixer, &[], IQ2XXS)]]),
    lowest("IQ1_S", 24, IQ1S, [UP_TO_Q2_K, &[(Mixer, &[], IQ2XXS)]]),
    usual("Q2_0", 41, Q2_0, TERNARY),
    usual("TQ2_0", 37, TQ2_0, TERNARY),
    usual("TQ1_0", 36, TQ1_0, TERNARY),
    usual("Q1_0", 40, Q1_0, &[]),
    // llama.cpp runs these types, and has no mix of them.
    usual("MXFP4", 38, MXFP4, &[]),
    usual("NVFP4", 39, NVFP4, &[]),
    plain("F8_E4M3", 42, F8E4M3, &[(Output, &[], Q8_0), (Embedding, &[], Q8_0)]),
];
