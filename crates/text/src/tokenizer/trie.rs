//! A double-array trie: one memory access for each byte that is matched.

use std::hint::select_unpredictable;
use std::ops::Range;

use crate::{Error, Result};

const FREE: u32 = u32::MAX;
/// Keeps every index, gaps included, within 32 bits.
const MAX_KEY_BYTES: usize = 1 << 24;

#[derive(Clone, Copy)]
struct Node<V> {
    /// The child for a byte is at this index plus the byte, if that node names this one as its parent.
    base: u32,
    parent: u32,
    value: Option<V>,
}

pub(super) struct Trie<V>(Vec<Node<V>>);

impl<V: Copy> Trie<V> {
    /// Of equal keys, the last counts. An empty key never matches.
    pub fn new<K: AsRef<[u8]>>(mut entries: Vec<(K, V)>) -> Result<Self> {
        if entries.iter().map(|(key, _)| key.as_ref().len()).sum::<usize>() > MAX_KEY_BYTES {
            return Err(Error::Vocabulary(format!("its tokens exceed the limit of {MAX_KEY_BYTES} bytes")));
        }
        entries.sort_by(|a, b| a.0.as_ref().cmp(b.0.as_ref()));
        let free = Node { base: 0, parent: FREE, value: None };
        let mut nodes = vec![free];
        let (mut first_free, mut children) = (1, Vec::new());
        let mut pending = vec![(0, 0, entries.as_slice())];
        while let Some((index, depth, entries)) = pending.pop() {
            let (ended, longer) =
                entries.split_at(entries.iter().take_while(|(key, _)| key.as_ref().len() == depth).count());
            nodes[index].value = ended.last().map(|&(_, value)| value);
            let byte = |(key, _): &(K, V)| usize::from(key.as_ref()[depth]);
            children.clear();
            children.extend(longer.chunk_by(|a, b| byte(a) == byte(b)).map(|group| (byte(&group[0]), group)));
            let Some(&(lowest, _)) = children.first() else { continue };

            let is_free = |index: usize| nodes.get(index).is_none_or(|node| node.parent == FREE);
            while !is_free(first_free) {
                first_free += 1;
            }
            // An only child fills the first gap. Several look near the end alone, which bounds the search.
            let mut start = first_free;
            if children.len() > 1 {
                start = start.max(nodes.len().saturating_sub(64));
                while !children.iter().all(|(byte, _)| is_free(start + byte - lowest)) {
                    start += 1;
                }
            }
            nodes[index].base = (start as u32).wrapping_sub(lowest as u32);
            for &(byte, group) in children.iter().rev() {
                let child = start + byte - lowest;
                nodes.resize(nodes.len().max(child + 1), free);
                nodes[child].parent = index as u32;
                pending.push((child, depth + 1, group));
            }
        }
        Ok(Self(nodes))
    }

    /// Hands `found` the length and value of each key that `text` starts with, shortest first.
    #[inline]
    pub fn prefixes(&self, text: &[u8], mut found: impl FnMut(usize, V)) {
        let (mut index, mut base) = (0, self.0[0].base);
        for (offset, &byte) in text.iter().enumerate() {
            let child = base.wrapping_add(byte.into());
            let Some(node) = self.0.get(child as usize).filter(|node| node.parent == index) else { return };
            if let Some(value) = node.value {
                found(offset + 1, value);
            }
            (index, base) = (child, node.base);
        }
    }

    /// The length and value of the longest key that `text` starts with.
    pub fn longest_prefix(&self, text: &[u8]) -> Option<(usize, V)> {
        let mut longest = None;
        self.prefixes(text, |length, value| longest = Some((length, value)));
        longest
    }
}

#[derive(Clone, Copy)]
struct Step {
    base: u32,
    parent: u32,
    /// The value of the longest key on the way to this node, and how many bytes back it ends.
    value: u32,
    back: u32,
}

/// Cuts a text into longest keys, in several stretches side by side.
///
/// One walk alone spends its time on cache misses and on the mispredicted end of each key. Here the misses overlap,
/// and nothing branches on the text.
pub(super) struct Cutter(Vec<Step>);

impl Cutter {
    /// `None` unless every byte is a key.
    pub fn new<'a>(trie: &Trie<u32>, keys: impl Iterator<Item = &'a [u8]>) -> Option<Self> {
        (0..=u8::MAX).try_for_each(|byte| trie.longest_prefix(&[byte]).map(drop))?;
        let step = |base, parent| Step { base, parent, value: 0, back: 0 };
        let mut steps = Vec::from_iter(trie.0.iter().map(|node| step(node.base, node.parent)));
        for key in keys {
            let mut index = 0;
            for &byte in key {
                let before = steps[index];
                index = before.base.wrapping_add(byte.into()) as usize;
                (steps[index].value, steps[index].back) =
                    trie.0[index].value.map_or((before.value, before.back + 1), |value| (value, 0));
            }
        }
        // Every index past the end reads as this.
        steps.push(step(0, FREE));
        Some(Self(steps))
    }

    /// Cuts each stretch of `text` until one runs out, and moves the start of each past what was cut.
    ///
    /// A stretch's values go into `values` from the index at which it started. Returns where they are.
    pub fn cut<const N: usize>(
        &self,
        text: &[u8],
        stretches: &mut [Range<usize>; N],
        values: &mut [u32],
    ) -> [Range<usize>; N] {
        let (steps, last) = (&self.0[..], self.0.len() - 1);
        let starts = stretches.each_ref().map(|stretch| stretch.start);
        let (mut at, mut written, mut index) = (starts, starts, [0; N]);
        // A round takes at most one byte of each.
        while let Some(rounds @ 1..) = (0..N).map(|lane| stretches[lane].end - at[lane]).min() {
            for _ in 0..rounds {
                for lane in 0..N {
                    let here = steps[index[lane]];
                    let child = last.min(here.base.wrapping_add(text[at[lane]].into()) as usize);
                    let goes_on = steps[child].parent as usize == index[lane];
                    values[written[lane]] = here.value;
                    written[lane] += usize::from(!goes_on);
                    at[lane] = select_unpredictable(goes_on, at[lane] + 1, at[lane] - here.back as usize);
                    index[lane] = select_unpredictable(goes_on, child, 0);
                }
            }
        }
        std::array::from_fn(|lane| {
            let path = std::iter::successors(Some(index[lane]), |&node| Some(steps[node].parent as usize));
            stretches[lane].start = at[lane] - path.take_while(|&node| node != 0).count();
            starts[lane]..written[lane]
        })
    }
}
