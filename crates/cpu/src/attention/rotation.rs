//! The rotation of a quantized cache's [`Encoding`], with the reference's bits.

use oxherd_graph::Encoding;

use crate::simd::{LANES, Lanes, Simd, vectorized};

/// A head's columns as they are stored, before rounding. Queries take the same form as keys.
#[inline]
pub fn rotated<'a, S: Simd>(s: S, encoding: &Encoding, head: &'a [f32], room: &'a mut [Lanes]) -> &'a [f32] {
    if !encoding.cache_type.is_quantized() {
        return head;
    }
    let room = &mut room[..encoding.padded / LANES];
    vectorized!(s, {
        for (index, vector) in room.iter_mut().enumerate() {
            *vector = s.to_array(s.load_some(head.get(index * LANES..).unwrap_or_default()));
        }
        transform(s, encoding.run, room);
    });
    room.as_flattened()
}

/// Undoes the rotation of stored columns.
#[inline]
pub fn rotate_back<S: Simd>(s: S, encoding: &Encoding, vectors: &mut [Lanes]) {
    if encoding.cache_type.is_quantized() {
        vectorized!(s, transform(s, encoding.run, &mut vectors[..encoding.padded / LANES]));
    }
}

#[inline(always)]
fn transform<S: Simd>(s: S, run: usize, vectors: &mut [Lanes]) {
    let factor = s.splat((run as f32).sqrt().recip());
    for vector in vectors.iter_mut() {
        let x = butterflies::<S, 2>(s, butterflies::<S, 1>(s, s.mul(s.load(vector), factor)));
        *vector = s.to_array(butterflies::<S, 8>(s, butterflies::<S, 4>(s, x)));
    }
    let mut apart = 1;
    while apart < run / LANES {
        for pair in 0..vectors.len() / 2 {
            let low = pair + (pair & !(apart - 1));
            let (a, b) = (s.load(&vectors[low]), s.load(&vectors[low + apart]));
            (vectors[low], vectors[low + apart]) = (s.to_array(s.add(a, b)), s.to_array(s.sub(a, b)));
        }
        apart *= 2;
    }
}

/// Replaces each two lanes that lie this far apart by their sum and their difference.
#[inline(always)]
fn butterflies<S: Simd, const APART: usize>(s: S, x: S::F) -> S::F {
    let (lanes, mut partners, mut signs) = (s.to_array(x), [0.0; LANES], [0.0; LANES]);
    for lane in 0..LANES {
        (partners[lane], signs[lane]) = (lanes[lane ^ APART], if lane & APART == 0 { 1.0 } else { -1.0 });
    }
    s.mul_add(x, s.load(&signs), s.load(&partners))
}
