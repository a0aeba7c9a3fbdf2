//! How each quantized type is searched and packed.
//!
//! The trials were chosen on SmolLM2's weights, as the fewest that come near the error of an exhaustive
//! search. They include the scales that give back a block which the type already holds exactly.

use std::sync::LazyLock;

use crate::codebooks::*;
use crate::fp8::E4M3_MAX;
use crate::search::codebook::{Codebook, Extra};
use crate::search::lanes::Float;
use crate::search::offset::Offset;
use crate::search::scale::{Levels, Scale, Stored, Table};
use crate::search::{Aim, Block, Search, Steps};
use crate::{DataType, pack};

pub struct Recipe {
    /// The number of values that share a scale.
    pub group_len: usize,
    pub search: Search,
    pub aim: Aim,
    pub pack: Pack,
}

pub enum Pack {
    Blocks(fn(&Block, &mut [u8])),
    /// For a block whose groups share no factor: takes one, with its place in the block.
    Groups(fn(&Block, usize, &mut [u8])),
}

type Lazy = LazyLock<Codebook>;
pub static IQ1_S: Lazy = Lazy::new(|| Codebook::new(&IQ1_GRID, Extra::Shift(32)));
pub static IQ1_M: Lazy = Lazy::new(|| Codebook::new(&IQ1_GRID, Extra::Shift(8)));
pub static IQ2_XXS: Lazy = Lazy::new(|| Codebook::new(&IQ2_XXS_GRID, Extra::EvenSigns));
pub static IQ2_XS: Lazy = Lazy::new(|| Codebook::new(&IQ2_XS_GRID, Extra::EvenSigns));
pub static IQ2_S: Lazy = Lazy::new(|| Codebook::new(&IQ2_S_GRID, Extra::Signs));
pub static IQ3_XXS: Lazy = Lazy::new(|| Codebook::new(&IQ3_XXS_GRID, Extra::EvenSigns));
pub static IQ3_S: Lazy = Lazy::new(|| Codebook::new(&IQ3_S_GRID, Extra::Signs));

static SIGNS: Table = Table::new(&[-1, 1]);
static IQ4: Table = Table::new(&IQ4_LEVELS);
static FP4: Table = Table::new(&[-12, -8, -6, -4, -3, -2, -1, 0, 1, 2, 3, 4, 6, 8, 12]);

/// MXFP4's scales, as far as squares of its values stay within f32.
const POWERS: Float =
    Float { mantissa_bits: 0, least_normal: 1.0 / (1u128 << 96) as f32, largest: (1u64 << 48) as f32 };
/// NVFP4's scales, halved as its levels are doubled.
const E4M3: Float = Float { mantissa_bits: 3, least_normal: 1.0 / 128.0, largest: E4M3_MAX / 2.0 };
const HALF: Stored = Stored::Float(Float::F16, Steps::new(1.0, 0.0, 1));

/// Steps from `first, step, count`, and lists of them.
macro_rules! steps {
    ($(($($field:expr),*)),*) => { &const { [$(Steps::new($($field),*)),*] } };
}

pub fn recipe(data_type: DataType) -> Option<Recipe> {
    use DataType::*;
    use Levels::{Range, Table};
    let scale = |levels, signed, reaches, refits, stored| {
        Search::Scale(Scale { levels, signed, reaches, refits, stored })
    };
    let offset = |top, overshoots, multiples| Search::Offset(Offset { top, overshoots, multiples });
    let around = |count: u16| Steps::new(0.5 - 0.5 * f32::from(count), 1.0, count);
    // Levels, and then scales, from `-half` to just short of `half`.
    let centred = |half: f32, reaches, stored| scale(Range(-half, half - 1.0), true, reaches, 0, stored);
    let whole = |half: u16, top, tries| Stored::Multiples {
        multiples: Steps::new(-f32::from(half), 1.0, 2 * half),
        top,
        tries,
    };
    // `count` odd multiples of `unit`.
    let grid = |codebook, reaches, unit: f32, count: u16| {
        let (multiples, top) = (Steps::new(unit, 2.0 * unit, count), unit * f32::from(2 * count - 1));
        scale(
            Levels::Codebook(codebook),
            false,
            reaches,
            0,
            Stored::Multiples { multiples, top, tries: around(2) },
        )
    };
    let ternary = scale(Range(-1.0, 1.0), false, steps![(1.0, 0.5, 5)], 3, HALF);
    let iq4 = |stored| scale(Table(&IQ4), true, steps![(-103.0, -8.0, 7), (97.0, 8.0, 6)], 0, stored);
    let fp4 =
        |float, tries| scale(Table(&FP4), false, steps![(12.0, 0.0, 1)], 0, Stored::Float(float, tries));

    let aim = match data_type {
        // These are for models that were trained to their levels.
        Q1_0 | Q2_0 | TQ1_0 | TQ2_0 => Aim { emphasis: 0.0, ceiling: 1.0, restore: 0.0 },
        // These have no level near zero, so to keep an outlier exactly would ruin its whole group.
        IQ2XXS | IQ2XS | IQ2S => Aim { emphasis: 0.125, ceiling: 8.0, restore: 0.5 },
        _ => Aim { emphasis: 0.125, ceiling: f32::INFINITY, restore: 0.5 },
    };
    let (group_len, search, pack): (_, _, fn(&Block, &mut [u8])) = match data_type {
        Q1_0 => (128, scale(Table(&SIGNS), false, steps![(1.0, 0.0, 1)], 0, HALF), pack::q1_0),
        Q2_0 => {
            (64, scale(Range(-1.0, 2.0), true, steps![(1.0, 0.5, 6), (-1.0, -0.5, 5)], 2, HALF), pack::q2_0)
        }
        TQ1_0 => (256, ternary, pack::tq1_0),
        TQ2_0 => (256, ternary, pack::tq2_0),
        Q4_0 => (32, centred(8.0, steps![(-6.4, -0.2, 20)], HALF), pack::q4_0),
        Q5_0 => (32, centred(16.0, steps![(-13.6, -0.2, 22)], HALF), pack::q5_0),
        Q4_1 => (32, offset(15.0, Steps::new(-0.8, 0.4, 5), 1.0), pack::q4_1),
        Q5_1 => (32, offset(31.0, Steps::new(-0.8, 0.4, 4), 1.0), pack::q5_1),
        Q2K => (16, offset(3.0, Steps::new(-0.3, 0.3, 4), 15.0), pack::q2_k),
        Q3K => (16, centred(4.0, steps![(-2.6, -0.2, 20)], whole(32, -32.0, around(2))), pack::q3_k),
        Q4K => (32, offset(15.0, Steps::new(-0.8, 0.4, 4), 63.0), pack::q4_k),
        Q5K => (32, offset(31.0, Steps::new(-0.8, 0.4, 4), 63.0), pack::q5_k),
        // Its codes are so fine that trying them is search enough. The largest scale needs room to grow.
        Q6K => (
            16,
            centred(32.0, steps![(-32.0, 0.0, 1)], whole(128, -120.0, Steps::new(-3.0, 1.0, 16))),
            pack::q6_k,
        ),
        IQ4NL => (32, iq4(HALF), pack::iq4_nl),
        IQ4XS => (32, iq4(whole(32, -32.0, around(2))), pack::iq4_xs),
        MXFP4 => (32, fp4(POWERS, Steps::new(0.6, 0.6, 3)), pack::mxfp4),
        NVFP4 => {
            let search = fp4(E4M3, Steps::new(0.8, 0.1, 9));
            return Some(Recipe { group_len: 16, search, aim, pack: Pack::Groups(pack::nvfp4) });
        }
        IQ1S => (32, grid(&IQ1_S, steps![(13.0, 6.0, 2)], 0.125, 8), pack::iq1_s),
        IQ1M => (16, grid(&IQ1_M, steps![(11.0, 6.0, 2)], 0.125, 8), pack::iq1_m),
        IQ2XXS => (32, grid(&IQ2_XXS, steps![(38.0, 8.0, 4)], 0.125, 16), pack::iq2_xxs),
        IQ2XS => (16, grid(&IQ2_XS, steps![(34.0, 8.0, 4)], 0.125, 16), pack::iq2_xs),
        IQ2S => (16, grid(&IQ2_S, steps![(34.0, 8.0, 4)], 0.125, 16), pack::iq2_s),
        IQ3XXS => (32, grid(&IQ3_XXS, steps![(50.0, 7.0, 4)], 0.25, 16), pack::iq3_xxs),
        IQ3S => (32, grid(&IQ3_S, steps![(12.0, 1.7, 4)], 1.0, 16), pack::iq3_s),
        _ => return None,
    };
    Some(Recipe { group_len, search, aim, pack: Pack::Blocks(pack) })
}
