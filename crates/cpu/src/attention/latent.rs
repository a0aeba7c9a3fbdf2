//! Makes values out of cached latents, which are stored once, as keys.

use std::ops::Range;

use oxherd_graph::{CACHE_BLOCK, PAGE};

use super::{
    cache::{BLOCKS, CacheLayout, Page, Part},
    formats::{Format, with_format},
    segment::PAGES,
};
use crate::simd::{LANES, Lanes, Simd, vectorized};

/// Gives a segment's pages their values for these places, in `room`.
pub fn add_values<'a, S: Simd>(
    s: S,
    layout: &CacheLayout,
    pages: &mut [Page<'a>; PAGES],
    places: Range<usize>,
    room: &'a mut [Lanes],
) {
    for (index, (page, room)) in
        pages.iter_mut().zip(room.chunks_mut(layout.value_vectors() * PAGE)).enumerate()
    {
        let within = |place: usize| place.saturating_sub(index * PAGE).min(PAGE);
        let blocks = within(places.start) / LANES..within(places.end).div_ceil(LANES);
        if !blocks.is_empty() {
            with_format!(layout.keys.cache_type, F => vectorized!(s, transpose::<S, F>(s, layout, page, blocks, room)));
            page.values = Part { bytes: bytemuck::cast_slice(room), ahead: 0 };
        }
    }
}

#[inline(always)]
fn transpose<S: Simd, F: Format>(
    s: S,
    layout: &CacheLayout,
    page: &Page,
    blocks: Range<usize>,
    values: &mut [Lanes],
) {
    let (cells, scales) = layout.keys.split::<F>(&page.keys);
    let per_block = cells.len() / BLOCKS;
    for block in blocks {
        let cells = &cells[block * per_block..][..per_block];
        for (vector, values) in values.as_chunks_mut::<PAGE>().0.iter_mut().enumerate() {
            let (cells, mut padded) = (&cells[vector / F::PARTS * LANES..], None);
            let cells = cells.first_chunk().unwrap_or_else(|| padded.insert(pad(cells)));
            let mut columns = [s.zero(); LANES];
            for column in 0..LANES {
                columns[column] = F::load(s, &cells[column], vector % F::PARTS);
                if F::SCALED {
                    let scale = s.load_f16(&scales[vector * LANES / CACHE_BLOCK][block]);
                    columns[column] = s.mul(columns[column], scale);
                }
            }
            s.transpose(columns, &mut values.as_chunks_mut().0[block]);
        }
    }
}

#[cold]
fn pad<T: bytemuck::Pod>(cells: &[T]) -> [T; LANES] {
    std::array::from_fn(|index| cells.get(index).copied().unwrap_or(T::zeroed()))
}
