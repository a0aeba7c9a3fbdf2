//! How keys and values are rounded on their way into a cache.
//!
//! A head's key or value is rounded on its own, in f32 and in a fixed order. So the stored numbers
//! depend on no other row, and are the same on every back end.

use std::{fmt, str::FromStr};

use half::{bf16, f16};

use crate::{Error, Heads};

/// The number of columns that share a scale in a quantized cache.
pub const CACHE_BLOCK: usize = 32;

/// What a code of [`CacheType::Q4_0`] stands for, in units of its block's scale.
///
/// Rotated columns follow a bell curve. These are Lloyd's levels for blocks of normal samples whose
/// most extreme one is scaled to -127.
pub const NIBBLE_LEVELS: [i8; 16] =
    [-125, -100, -80, -64, -49, -35, -23, -10, 2, 14, 27, 40, 54, 70, 88, 111];

/// The type of cached keys or values. Each takes as much memory as the GGUF type of its name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CacheType {
    /// Not rounded.
    F32,
    /// 11 significant bits, up to 65,504.
    #[default]
    F16,
    /// 8 significant bits, with the range of f32.
    BF16,
    /// Rotated, then a signed byte each and an F16 scale for every 32.
    Q8_0,
    /// Rotated, then one of 16 levels each and an F16 scale for every 32.
    Q4_0,
}

impl CacheType {
    /// Every type, largest first.
    pub const ALL: [Self; 5] = [Self::F32, Self::F16, Self::BF16, Self::Q8_0, Self::Q4_0];

    /// The bits of one column, without its share of a scale.
    #[inline]
    pub const fn bits(self) -> usize {
        match self {
            Self::F32 => 32,
            Self::F16 | Self::BF16 => 16,
            Self::Q8_0 => 8,
            Self::Q4_0 => 4,
        }
    }

    /// Whether it has blocks of codes with a scale.
    #[inline]
    pub const fn is_quantized(self) -> bool {
        self.bits() < 16
    }

    /// The bits of a block's F16 scale, and its codes. A NaN or an infinity makes the scale NaN.
    #[inline(always)]
    pub fn quantize(self, block: &[f32; CACHE_BLOCK]) -> (u16, [u8; CACHE_BLOCK]) {
        // Magnitudes order as their bits do, with NaN on top. The sign rides below them.
        let extreme = block.iter().fold(0, |top, x| top.max(x.to_bits().rotate_left(1)));
        let extreme = f32::from_bits(extreme.rotate_right(1));
        if extreme.abs() < 1e-30 {
            return (0, [0; CACHE_BLOCK]);
        }
        let inverse = -127.0 / extreme;
        let mut scaled = *block;
        scaled.iter_mut().for_each(|x| *x *= inverse);
        let (levels, codes) =
            if self == Self::Q4_0 { nearest_levels(&scaled) } else { nearest_bytes(&scaled) };
        // This scale leaves no error along the block itself, where much of a query points too.
        let scale = dot(&scaled, &scaled) / (dot(&scaled, &levels) * inverse);
        (f16::from_f32(scale).to_bits(), codes)
    }

    fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::BF16 => "bf16",
            Self::Q8_0 => "q8_0",
            Self::Q4_0 => "q4_0",
        }
    }
}

impl fmt::Display for CacheType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for CacheType {
    type Err = Error;

    /// Takes any letter case.
    fn from_str(text: &str) -> Result<Self, Error> {
        let found = Self::ALL.into_iter().find(|each| each.name().eq_ignore_ascii_case(text));
        found.ok_or_else(|| Error::CacheType(text.to_owned()))
    }
}

type Block = [f32; CACHE_BLOCK];

#[inline(always)]
fn nearest_bytes(x: &Block) -> (Block, [u8; CACHE_BLOCK]) {
    // Adding 1.5 * 2^23 leaves the nearest whole number in the low bits.
    const SHIFT: f32 = 12_582_912.0;
    let (mut levels, mut codes) = (*x, [0; CACHE_BLOCK]);
    for (level, code) in levels.iter_mut().zip(&mut codes) {
        *code = (*level + SHIFT).to_bits() as u8;
        *level = (*level + SHIFT) - SHIFT;
    }
    (levels, codes)
}

#[inline(always)]
fn nearest_levels(x: &Block) -> (Block, [u8; CACHE_BLOCK]) {
    // Each holds a level above its code, so that one comparison and one choice serve both.
    let entry = |code: usize| i32::from(NIBBLE_LEVELS[code]) << 8 | code as i32;
    let mut chosen = [entry(0); CACHE_BLOCK];
    for code in 1..NIBBLE_LEVELS.len() {
        let between = (f32::from(NIBBLE_LEVELS[code - 1]) + f32::from(NIBBLE_LEVELS[code])) / 2.0;
        for (chosen, &x) in chosen.iter_mut().zip(x) {
            *chosen = if x > between { entry(code) } else { *chosen };
        }
    }
    let (mut levels, mut codes) = (*x, [0; CACHE_BLOCK]);
    for ((level, code), chosen) in levels.iter_mut().zip(&mut codes).zip(chosen) {
        (*level, *code) = ((chosen >> 8) as f32, chosen as u8);
    }
    (levels, codes)
}

/// Sums by halves, which vectorizes.
#[inline(always)]
fn dot(a: &Block, b: &Block) -> f32 {
    let mut terms = *a;
    terms.iter_mut().zip(b).for_each(|(a, b)| *a *= b);
    for half in [16, 8, 4, 2, 1] {
        for i in 0..half {
            terms[i] += terms[i + half];
        }
    }
    terms[0]
}

/// The types of a cache's keys and of its values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CacheTypes {
    /// llama.cpp's `-ctk`. It also covers latents, which serve as both.
    pub keys: CacheType,
    /// llama.cpp's `-ctv`.
    pub values: CacheType,
}

/// One layer's keys and values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cache {
    /// Their number and widths.
    pub heads: Heads,
    /// How they are rounded.
    pub types: CacheTypes,
    /// Only keys are stored, and a head's value is the first columns of its key.
    pub latent: bool,
}

impl Cache {
    /// How a head's key is stored.
    pub fn keys(&self) -> Encoding {
        Encoding::new(self.types.keys, self.heads.key_width, usize::MAX)
    }

    /// How a head's value is stored.
    pub fn values(&self) -> Encoding {
        let width = self.heads.value_width;
        if self.latent {
            let keys = self.keys();
            return Encoding { width, padded: width.next_multiple_of(keys.run), ..keys };
        }
        // A longer run would carry the error of a few large columns into all the others.
        Encoding::new(self.types.values, width, 2 * CACHE_BLOCK)
    }
}

/// How one head's key or value becomes stored columns.
///
/// For a quantized type it is padded with zeros to whole blocks and then rotated, which spreads its few
/// large columns over many, so that they do not coarsen their block. A rotation keeps dot products, so
/// a back end rotates the queries alike, works on the stored columns, and rotates the result back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding {
    /// The type of the stored columns.
    pub cache_type: CacheType,
    /// The number of columns given.
    pub width: usize,
    /// The number of columns stored.
    pub padded: usize,
    /// The number of columns that rotate together: a power of two, and 1 for floats.
    pub run: usize,
}

impl Encoding {
    fn new(cache_type: CacheType, width: usize, longest_run: usize) -> Self {
        if !cache_type.is_quantized() {
            return Self { cache_type, width, padded: width, run: 1 };
        }
        let padded = width.next_multiple_of(CACHE_BLOCK);
        Self { cache_type, width, padded, run: longest_run.min(1 << padded.trailing_zeros()) }
    }

    /// Applies the Walsh-Hadamard transform to each run of padded columns. It is its own inverse.
    fn rotate(&self, columns: &mut [f32]) {
        columns.iter_mut().for_each(|x| *x *= (self.run as f32).sqrt().recip());
        for apart in (0..self.run.ilog2()).map(|stage| 1 << stage) {
            for low in (0..columns.len()).filter(|low| low & apart == 0) {
                let (a, b) = (columns[low], columns[low + apart]);
                (columns[low], columns[low + apart]) = (a + b, a - b);
            }
        }
    }

    /// What is left of a head's key or value once it has been stored.
    pub(crate) fn round(&self, head: &[f32]) -> Vec<f32> {
        let mut columns = head.to_vec();
        columns.resize(self.padded, 0.0);
        self.rotate(&mut columns);
        match self.cache_type {
            CacheType::F32 => {}
            CacheType::F16 => columns.iter_mut().for_each(|x| *x = f16::from_f32(*x).to_f32()),
            CacheType::BF16 => columns.iter_mut().for_each(|x| *x = bf16::from_f32(*x).to_f32()),
            CacheType::Q8_0 | CacheType::Q4_0 => {
                let level = |code: u8| match self.cache_type {
                    CacheType::Q4_0 => NIBBLE_LEVELS[usize::from(code)],
                    _ => code.cast_signed(),
                };
                for block in columns.as_chunks_mut().0 {
                    let (scale, codes) = self.cache_type.quantize(block);
                    *block = codes.map(|code| f16::from_bits(scale).to_f32() * f32::from(level(code)));
                }
            }
        }
        self.rotate(&mut columns);
        columns.truncate(self.width);
        columns
    }
}

#[cfg(test)]
mod tests;
