//! The layout of cached keys and values.

use std::ops::Range;

use oxherd_graph::{CACHE_BLOCK, Cache, CacheType, Encoding, PAGE};

use super::formats::Format;
use crate::{simd::LANES, state::StatePages};

/// The number of vectors that span a page's places.
pub const BLOCKS: usize = PAGE / LANES;

/// The F16 scales of one block of columns, for every place of a page.
pub type Scales = [[u16; LANES]; BLOCKS];

/// Where things lie in one layer's part of a page.
///
/// Each head has its keys, then its values, in cells of 16 lanes. Keys are `[block of 16 places][column]`,
/// with the lanes running across places. Values are `[16 columns][place]`. So both of attention's products
/// multiply a stored vector by a broadcast number, and neither needs a horizontal sum. Quantized cells are
/// followed by their [`Scales`].
#[derive(Clone, Copy)]
pub struct CacheLayout {
    pub heads: usize,
    pub keys: Side,
    pub values: Side,
    /// Pages hold no values. They are made from the keys, in f32, as they are needed.
    pub latent: bool,
}

/// One head's keys or values in one page.
#[derive(Clone, Copy)]
pub struct Side {
    pub encoding: Encoding,
    /// The type of the cells.
    pub cache_type: CacheType,
    /// The bytes of the cells, and of those and the scales.
    pub cells: usize,
    pub size: usize,
}

/// The bytes of a [`Side`].
#[derive(Clone, Copy, Default)]
pub struct Part<'a> {
    pub bytes: &'a [u8],
    /// The distance to the same part of the next segment that this thread will read.
    pub ahead: isize,
}

/// One head's part of one page.
#[derive(Clone, Copy, Default)]
pub struct Page<'a> {
    pub keys: Part<'a>,
    pub values: Part<'a>,
}

impl Side {
    fn new(encoding: Encoding, cache_type: CacheType, columns: usize) -> Self {
        let cells = PAGE * columns * cache_type.bits() / 8;
        let scales = if cache_type.is_quantized() { columns / CACHE_BLOCK } else { 0 };
        Self { encoding, cache_type, cells, size: cells + scales * size_of::<Scales>() }
    }

    #[inline(always)]
    pub fn split<'a, F: Format>(&self, part: &Part<'a>) -> (&'a [F::Cell], &'a [Scales]) {
        let (cells, scales) = part.bytes.split_at(self.cells);
        (bytemuck::cast_slice(cells), if F::SCALED { bytemuck::cast_slice(scales) } else { &[] })
    }
}

impl CacheLayout {
    pub fn new(cache: Cache) -> Self {
        let (keys, values) = (cache.keys(), cache.values());
        let value_type = if cache.latent { CacheType::F32 } else { values.cache_type };
        Self {
            heads: cache.heads.count,
            keys: Side::new(keys, keys.cache_type, keys.padded),
            values: Side::new(values, value_type, values.padded.next_multiple_of(LANES)),
            latent: cache.latent,
        }
    }

    /// The number of vectors in one place's value.
    #[inline(always)]
    pub fn value_vectors(&self) -> usize {
        self.values.encoding.padded.div_ceil(LANES)
    }

    /// The bytes of one head's keys and values.
    #[inline(always)]
    pub fn head(&self, head: usize) -> Range<usize> {
        let size = self.keys.size + if self.latent { 0 } else { self.values.size };
        head * size..(head + 1) * size
    }

    /// Divides one head's bytes.
    pub fn page<'a>(&self, bytes: &'a [u8]) -> Page<'a> {
        let (keys, values) = bytes.split_at(self.keys.size);
        Page { keys: Part { bytes: keys, ahead: 0 }, values: Part { bytes: values, ahead: 0 } }
    }

    /// One head's part of a page.
    ///
    /// # Safety
    /// Nothing writes the page while the result is in use.
    pub unsafe fn read<'a>(&self, pages: &'a StatePages, page: u32, head: usize) -> Page<'a> {
        // SAFETY: passed on to the caller.
        self.page(unsafe { pages.page(page).read(self.head(head)) })
    }

    /// Zeroes every place from `first` on, in one layer's part of a page.
    pub fn clear_from(&self, first: usize, bytes: &mut [u8]) {
        if first == PAGE {
            return;
        }
        for head in 0..self.heads {
            let (keys, values) = bytes[self.head(head)].split_at_mut(self.keys.size);
            let (keys, key_scales) = keys.split_at_mut(self.keys.cells);
            let (values, value_scales) = values.split_at_mut(self.values.cells.min(values.len()));
            let item = |side: &Side| side.cache_type.bits().div_ceil(8);
            for (block, cells) in keys.chunks_mut(self.keys.cells / BLOCKS).enumerate() {
                clear_runs(cells, item(&self.keys), first.saturating_sub(block * LANES).min(LANES)..LANES);
            }
            clear_runs(values, LANES * item(&self.values), first..PAGE);
            clear_runs(key_scales, size_of::<u16>(), first..PAGE);
            clear_runs(value_scales, size_of::<u16>(), first..PAGE);
        }
    }

    /// In bytes.
    pub fn size(&self) -> usize {
        self.head(self.heads).start
    }
}

/// In each run of `items.end` items of this size, zeroes those from `items.start` on.
fn clear_runs(bytes: &mut [u8], size: usize, items: Range<usize>) {
    bytes.chunks_mut(items.end * size).for_each(|run| run[items.start * size..].fill(0));
}
