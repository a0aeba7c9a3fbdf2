//! Rounds keys and values, and writes them to their pages.

use bytemuck::{Pod, cast};
use oxherd_graph::{CACHE_BLOCK, CacheType, PAGE};

use super::{
    Scratch,
    cache::{CacheLayout, Side},
    rotation::rotated,
};
use crate::{
    memory::Disjoint,
    simd::{LANES, Simd, vectorized},
    state::StatePages,
    step::{Matrix, Step, piece},
};

/// Runs [`Op::Store`](oxherd_graph::Op::Store).
pub fn store<S: Simd>(
    step: &mut Step<S>,
    layout: CacheLayout,
    pages: &StatePages,
    keys: Matrix,
    values: Option<Matrix>,
) {
    const ROWS: usize = 64;
    let (s, batch, rows) = (step.simd, step.batch, step.row_count());
    // Attention shares out its work in the same order, so a head tends to stay on one core.
    step.team.run(rows.div_ceil(ROWS) * layout.heads, |chunk, scratch| {
        let (head, room) = (chunk % layout.heads, Scratch::new(scratch, &layout).row);
        for row in piece(chunk / layout.heads, ROWS, rows) {
            let place = batch.rows()[row].place as usize;
            let (page, place) = (batch.table(row, pages.pool)[place / PAGE], place % PAGE);
            let mut start = layout.head(head).start;
            for (side, rows, across_places) in
                [(&layout.keys, Some(keys), true), (&layout.values, values, false)]
            {
                let Some(rows) = rows else { continue };
                let width = side.encoding.width;
                let columns = rotated(s, &side.encoding, &rows.row(row)[head * width..][..width], room);
                let slot = Slot { pages, page, start, side, place, across_places };
                vectorized!(s, slot.write(s, columns));
                start += side.size;
            }
        }
    });
}

/// One place of one head's keys or values. The batch's check found that no other row has it.
struct Slot<'a> {
    pages: &'a StatePages<'a>,
    page: u32,
    /// Where the side starts in the page, in bytes.
    start: usize,
    side: &'a Side,
    place: usize,
    /// Whether a cell's lanes run across places, or across columns.
    across_places: bool,
}

impl Slot<'_> {
    #[inline(always)]
    fn write<S: Simd>(&self, s: S, columns: &[f32]) {
        let cache_type = self.side.cache_type;
        if cache_type.is_quantized() {
            for (index, block) in columns.as_chunks::<CACHE_BLOCK>().0.iter().enumerate() {
                let (scale, codes) = cache_type.quantize(block);
                let scales = (self.start + self.side.cells) / size_of::<u16>();
                set(&self.pages.page(self.page), scales + index * PAGE + self.place, &[scale]);
                let [mut low, high]: [[u8; LANES]; 2] = cast(codes);
                if cache_type == CacheType::Q4_0 {
                    low.iter_mut().zip(high).for_each(|(low, high)| *low |= high << 4);
                    self.put(index, low, LANES);
                } else {
                    self.put(2 * index, low, LANES);
                    self.put(2 * index + 1, high, LANES);
                }
            }
            return;
        }
        for (index, columns) in columns.chunks(LANES).enumerate() {
            let vector = s.load_some(columns);
            match cache_type {
                CacheType::F32 => self.put(index, s.to_array(vector), columns.len()),
                CacheType::F16 => self.put(index, s.to_f16(vector), columns.len()),
                _ => self.put(index, to_bf16(s.to_array(vector)), columns.len()),
            }
        }
    }

    /// Writes the place's `index`th 16 items, of which the first `count` matter.
    #[inline(always)]
    fn put<T: Pod>(&self, index: usize, items: [T; LANES], count: usize) {
        let (page, start, place) = (self.pages.page(self.page), self.start / size_of::<T>(), self.place);
        if !self.across_places {
            return set(&page, start + (index * PAGE + place) * LANES, &items);
        }
        let per_place = self.side.cells / size_of::<T>() / PAGE;
        let first = start + (place / LANES * per_place + index * LANES) * LANES + place % LANES;
        for (column, &item) in items[..count].iter().enumerate() {
            set(&page, first + column * LANES, &[item]);
        }
    }
}

#[inline(always)]
fn set<T: Pod>(page: &Disjoint<T>, at: usize, items: &[T]) {
    // SAFETY: a slot writes only the items of its own place.
    unsafe { page.part(at..at + items.len()) }.copy_from_slice(items);
}

#[inline(always)]
fn to_bf16(x: [f32; LANES]) -> [u16; LANES] {
    x.map(|x| half::bf16::from_f32(x).to_bits())
}
