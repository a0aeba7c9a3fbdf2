//! A double-array trie: one memory access for each byte that is matched.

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
