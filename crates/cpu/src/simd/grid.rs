//! A table of small vectors, in the forms that [`Simd::look_up`] reads.

use super::{LANES, Simd};

/// The most entries in a table.
const MOST: usize = 1024;

/// Entries of four or eight values, each of which is one of a few levels.
#[repr(C, align(64))]
pub struct Grid {
    /// For byte permutes: the low byte of each entry, and then the high byte of each. An entry is
    /// its values' level numbers, with equal shares of the 16 bits.
    pub planes: [[u8; MOST]; 2],
    /// For loads: a quad's level numbers in the low nibbles, and those of any second in the high.
    words: [u32; MOST],
    /// The values that occur, in rising order.
    pub levels: [u8; 8],
    /// The number of entries, which is a power of two.
    pub len: usize,
    /// The number of quads in an entry.
    pub quads: usize,
}

impl Grid {
    pub const fn new<const WIDTH: usize>(entries: &[[i8; WIDTH]]) -> Self {
        let (len, quads, values) = (entries.len(), WIDTH / 4, entries.as_flattened());
        let mut grid = Self { planes: [[0; MOST]; 2], words: [0; MOST], levels: [0; 8], len, quads };

        let (mut present, mut index) = (0_u64, 0);
        while index < values.len() {
            present |= 1 << values[index];
            index += 1;
        }
        while index > 0 {
            index -= 1;
            let (entry, column) = (index / WIDTH, index % WIDTH);
            let level = (present & ((1 << values[index]) - 1)).count_ones();
            let bit = column * 16 / WIDTH;
            grid.levels[level as usize] = values[index].cast_unsigned();
            grid.planes[bit / 8][entry] |= (level as u8) << (bit % 8);
            grid.words[entry] |= level << (column % 4 * 8 + column / 4 * 4);
        }
        grid
    }

    /// [`Simd::look_up`], by a load for each entry.
    #[inline(always)]
    pub fn load<S: Simd>(&self, s: S, low: S::I, high: S::I, quads: &mut [S::I]) {
        let mut indices = [[0_u32; LANES]; 4];
        for (byte, indices) in indices.iter_mut().enumerate() {
            let low = s.and(s.shift_right(low, 8 * byte), s.splat_word(0xff));
            let high = s.and(s.shift_left(s.shift_right(high, 8 * byte), 8), s.splat_word(0x300));
            *indices = bytemuck::cast(s.as_floats(s.or(low, high)));
        }
        // Reading indices back from memory is cheaper than taking each out of a vector.
        std::hint::black_box(&mut indices);
        for (indices, quads) in indices.iter().zip(quads.chunks_mut(self.quads)) {
            let mut words = [0; LANES];
            for (word, &index) in words.iter_mut().zip(indices) {
                // SAFETY: an index has ten bits.
                *word = unsafe { *self.words.get_unchecked(index as usize) };
            }
            for (nibble, quad) in quads.iter_mut().enumerate() {
                *quad = s.and(s.shift_right(s.load_words(&words), 4 * nibble), s.splat_word(0x0707_0707));
            }
        }
    }
}
