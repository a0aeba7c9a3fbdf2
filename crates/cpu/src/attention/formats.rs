//! One reader for each cache type.

use bytemuck::Pod;
use oxherd_graph::NIBBLE_LEVELS;

use crate::simd::{LANES, Simd};

/// Evaluates `$body` with `$format` naming the reader of a cache type.
macro_rules! with_format {
    ($type:expr, $format:ident => $body:expr) => {
        with_format!($type, $format => $body, F32 F16 BF16 Q8_0 Q4_0)
    };
    ($type:expr, $format:ident => $body:expr, $($name:ident)*) => {
        match $type {
            $(oxherd_graph::CacheType::$name => {
                type $format = $crate::attention::formats::$name;
                $body
            })*
        }
    };
}
pub(super) use with_format;

pub trait Format {
    /// An item for each lane.
    type Cell: Pod;
    /// The number of vectors in a cell. Where there are two, they are 16 columns apart.
    const PARTS: usize = 1;
    /// Whether each block of columns has a scale, which [`load`](Self::load) leaves out.
    const SCALED: bool = false;

    fn load<S: Simd>(s: S, cell: &Self::Cell, part: usize) -> S::F;
}

macro_rules! formats {
    ($($name:ident: $item:ty $(, $constant:ident: $type:ty = $value:expr)* => $load:expr;)*) => {$(
        pub struct $name;
        impl Format for $name {
            type Cell = [$item; LANES];
            $(const $constant: $type = $value;)*

            #[inline(always)]
            fn load<S: Simd>(s: S, cell: &Self::Cell, _: usize) -> S::F {
                $load(s, cell)
            }
        }
    )*};
}

formats! {
    F32: f32 => S::load;
    F16: u16 => S::load_f16;
    BF16: u16 => S::load_bf16;
    Q8_0: i8, SCALED: bool = true => S::load_bytes;
}

pub struct Q4_0;

impl Format for Q4_0 {
    type Cell = [u8; LANES];
    const PARTS: usize = 2;
    const SCALED: bool = true;

    #[inline(always)]
    fn load<S: Simd>(s: S, cell: &Self::Cell, part: usize) -> S::F {
        s.load_nibbles(NIBBLE_LEVELS, cell, part)
    }
}
