//! An Earley parser over a [`Network`], run as an automaton whose states are built as they are met.
//!
//! Equal sets of items are one state, and a state remembers its moves and its mask. So a walk over all tokens
//! costs about one table look-up a byte, and a place that was met before costs nothing.

use std::collections::BTreeSet;
use std::hash::Hash;
use std::sync::Arc;

use llguidance::toktrie::{Recognizer, SimpleVob, TokTrie};
use llguidance::{HashMap, HashSet};

use super::network::{Network, Node};
use crate::Vocabulary;
use crate::constraint::FORCED_LIMIT;

/// The most items that the parser may handle for one token.
const WORK_LIMIT: usize = 5_000_000;
/// What was remembered is dropped once it has grown by this many bytes.
const MEMORY_LIMIT: usize = 16 << 20;

/// The state that allows nothing.
const DEAD: u32 = 0;
/// A move that has not been worked out.
const UNKNOWN: u32 = u32::MAX;
/// In place of a frame: the item is the root's, and its return completes the grammar.
const TOP: u32 = u32::MAX;
/// In place of a frame: the rule was called at this very byte.
const HERE: u32 = u32::MAX - 1;

/// A place in the network, within a call of `rule` whose callers are listed in `frame`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Item {
    node: u32,
    rule: u32,
    frame: u32,
}

impl Item {
    const FIRST: Self = Self { node: 0, rule: 0, frame: 0 };

    fn within(self, frame: u32) -> Self {
        if self.frame == HERE { Self { frame, ..self } } else { self }
    }
}

/// The calls made at one byte: each rule, and where its caller goes on. Sorted. It refers only to older frames.
type Frame = Vec<(u32, Item)>;

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct State {
    /// The items that wait for a byte or a token, sorted.
    items: Vec<Item>,
    complete: bool,
}

/// Gives equal values one number.
#[derive(Clone, Default)]
struct Numbered<T> {
    values: Vec<Arc<T>>,
    numbers: HashMap<Arc<T>, u32>,
}

impl<T: Eq + Hash> Numbered<T> {
    /// The value's number. A new value adds its `size` to `memory`.
    fn number(&mut self, value: T, size: usize, memory: &mut usize) -> u32 {
        *self.numbers.entry(Arc::new(value)).or_insert_with_key(|value| {
            *memory += size + 128;
            self.values.push(value.clone());
            self.values.len() as u32 - 1
        })
    }
}

#[derive(Clone)]
pub(in crate::constraint) struct Machine {
    network: Arc<Network>,
    frames: Numbered<Frame>,
    states: Numbered<State>,
    /// For each state and class of bytes, the next state.
    moves: Vec<u32>,
    width: usize,
    masks: HashMap<u32, Arc<SimpleVob>>,
    current: u32,
    work: usize,
    memory: usize,
}

impl Machine {
    pub(super) fn new(network: Network) -> Result<Self, String> {
        let root = Item { node: network.root, rule: network.root, frame: TOP };
        let mut machine = Self::empty(network.into());
        machine.current = machine.close(vec![root]);
        machine.check().map(|()| machine)
    }

    fn empty(network: Arc<Network>) -> Self {
        let width = usize::from(network.classes[255]) + 1;
        let (frames, states, moves, masks) = Default::default();
        let mut machine =
            Self { network, frames, states, moves, width, masks, current: DEAD, work: 0, memory: 0 };
        machine.state(State::default());
        machine
    }

    fn state(&mut self, state: State) -> u32 {
        let size = size_of_val(&state.items[..]) + 4 * self.width;
        let number = self.states.number(state, size, &mut self.memory);
        self.moves.resize(self.states.values.len() * self.width, UNKNOWN);
        number
    }

    fn frame(&mut self, frame: Frame) -> u32 {
        let size = size_of_val(&frame[..]);
        self.frames.number(frame, size, &mut self.memory)
    }

    fn check(&self) -> Result<(), String> {
        if self.work > WORK_LIMIT {
            return Err(format!("it is too ambiguous: one token takes more than {WORK_LIMIT} steps"));
        }
        Ok(())
    }

    /// The state of all that `pending` leads to without reading. Past the work limit, it is dead.
    fn close(&mut self, mut pending: Vec<Item>) -> u32 {
        let (mut seen, mut empty_rules) = (HashSet::default(), HashSet::default());
        let (mut calls, mut state) = (BTreeSet::<(u32, Item)>::new(), State::default());
        while let Some(item) = pending.pop() {
            self.work += 1;
            if self.work > WORK_LIMIT {
                return DEAD;
            }
            if !seen.insert(item) {
                continue;
            }
            let is_caller = |call: &&(u32, Item)| call.0 == item.rule;
            match self.network.nodes[item.node as usize] {
                Node::Byte { .. } | Node::Tokens { .. } => state.items.push(item),
                Node::Fork(ref branches) => {
                    pending.extend(branches.iter().map(|&node| Item { node, ..item }))
                }
                Node::Call { rule, next } => {
                    calls.insert((rule, Item { node: next, ..item }));
                    pending.push(Item { node: rule, rule, frame: HERE });
                    pending.extend(empty_rules.contains(&rule).then_some(Item { node: next, ..item }));
                }
                Node::Return if item.frame == TOP => state.complete = true,
                Node::Return if item.frame == HERE => {
                    empty_rules.insert(item.rule);
                    pending.extend(
                        calls.range((item.rule, Item::FIRST)..).take_while(is_caller).map(|call| call.1),
                    );
                }
                Node::Return => {
                    let frame = &self.frames.values[item.frame as usize];
                    let callers = frame[frame.partition_point(|call| call.0 < item.rule)..].iter();
                    pending.extend(callers.take_while(is_caller).map(|call| call.1.within(item.frame)));
                }
            }
        }
        let frame = self.frame(calls.into_iter().collect());
        state.items.iter_mut().for_each(|item| *item = item.within(frame));
        state.items.sort_unstable();
        state.items.dedup();
        self.state(state)
    }

    /// The items of `state` that `read` moves on.
    fn advance(&mut self, state: u32, read: impl Fn(&Node) -> Option<u32>) -> Vec<Item> {
        let items = &self.states.values[state as usize].items;
        self.work += items.len() / 8;
        items
            .iter()
            .filter_map(|item| Some(Item { node: read(&self.network.nodes[item.node as usize])?, ..*item }))
            .collect()
    }

    #[inline]
    fn step(&mut self, state: u32, byte: u8) -> u32 {
        let slot = state as usize * self.width + usize::from(self.network.classes[usize::from(byte)]);
        match self.moves[slot] {
            UNKNOWN => self.learn(state, byte, slot),
            next => next,
        }
    }

    #[cold]
    fn learn(&mut self, state: u32, byte: u8, slot: usize) -> u32 {
        let moved = self.advance(state, |node| match node {
            Node::Byte { range, next } if range.contains(&byte) => Some(*next),
            _ => None,
        });
        let next = if moved.is_empty() { DEAD } else { self.close(moved) };
        if self.work <= WORK_LIMIT {
            self.moves[slot] = next;
        }
        next
    }

    pub fn mask(&mut self, vocabulary: &Vocabulary) -> Result<Arc<SimpleVob>, String> {
        if let Some(mask) = self.masks.get(&self.current) {
            return Ok(mask.clone());
        }
        let trie = vocabulary.trie().tok_trie();
        let mut mask = trie.alloc_token_set();
        // Special tokens start with a byte that UTF-8 never uses, so the walk passes them by.
        trie.add_bias(&mut Walk { path: vec![self.current], machine: self }, &mut mask, &[]);
        self.check()?;

        let last = vocabulary.len() as u32 - 1;
        let known = |range: &std::ops::RangeInclusive<u32>| *range.start()..=last.min(*range.end());
        self.network.named.iter().flat_map(known).for_each(|token| mask.disallow_token(token));
        let state = &self.states.values[self.current as usize];
        for item in &state.items {
            if let Node::Tokens { set, .. } = &self.network.nodes[item.node as usize] {
                let mut listed = SimpleVob::alloc(vocabulary.len());
                set.ranges.iter().for_each(|range| listed.allow_range(known(range)));
                let listed = if set.negated { listed.negated() } else { listed };
                listed.iter_set_entries(|token| mask.set(token, !vocabulary.bytes(token as u32).is_empty()));
            }
        }
        vocabulary.known_ends().for_each(|end| mask.set(end as usize, state.complete));
        self.memory += size_of_val(mask.as_slice());
        Ok(self.masks.entry(self.current).or_insert(mask.into()).clone())
    }

    /// Moves past a token that the mask allows.
    pub fn accept(&mut self, token: u32, vocabulary: &Vocabulary) -> Result<(), String> {
        self.work = 0;
        let mut pending = self.advance(self.current, |node| match node {
            Node::Tokens { set, next } if set.contains(token) => Some(*next),
            _ => None,
        });
        let mut as_text = DEAD;
        if !vocabulary.text(token).is_empty() && !self.network.names(token) {
            as_text = vocabulary.text(token).iter().fold(self.current, |state, &byte| self.step(state, byte));
        }
        self.current = if pending.is_empty() {
            as_text
        } else {
            let State { items, complete } = &*self.states.values[as_text as usize];
            pending
                .extend(items.iter().copied().chain(complete.then_some(Item { frame: TOP, ..Item::FIRST })));
            self.close(pending)
        };
        self.check()?;
        if self.memory > MEMORY_LIMIT {
            self.forget();
        }
        Ok(())
    }

    /// Starts afresh, with only the current state and the frames that it can return through.
    fn forget(&mut self) {
        let old = std::mem::replace(self, Self::empty(self.network.clone()));
        let mut state = State::clone(&old.states.values[old.current as usize]);
        let mut live: HashSet<u32> = state.items.iter().map(|item| item.frame).collect();
        for (number, frame) in old.frames.values.iter().enumerate().rev() {
            if live.contains(&(number as u32)) {
                live.extend(frame.iter().map(|call| call.1.frame));
            }
        }
        // The new numbers keep the old order, so what was sorted stays so.
        let mut numbers: HashMap<u32, u32> = [(TOP, TOP), (HERE, HERE)].into_iter().collect();
        for (frame, number) in old.frames.values.iter().zip(0..).filter(|(_, number)| live.contains(number)) {
            let frame =
                frame.iter().map(|&(rule, item)| (rule, Item { frame: numbers[&item.frame], ..item }));
            let new = self.frame(frame.collect());
            numbers.insert(number, new);
        }
        state.items.iter_mut().for_each(|item| item.frame = numbers[&item.frame]);
        self.current = self.state(state);
        self.memory = 0;
    }

    /// The bytes that must come next, with llguidance's marks for tokens.
    pub fn forced(&mut self, vocabulary: &Vocabulary) -> Vec<u8> {
        let (mut bytes, mut state) = (Vec::new(), self.current);
        while bytes.len() < FORCED_LIMIT {
            let State { items, complete: false } = &*self.states.values[state as usize] else { break };
            let mut nodes = items.iter().map(|item| &self.network.nodes[item.node as usize]);
            match nodes.next() {
                Some(Node::Byte { range, .. }) => {
                    let byte = *range.start();
                    let same =
                        |node: &Node| matches!(node, Node::Byte { range, .. } if *range == (byte..=byte));
                    if *range.end() != byte || !nodes.all(same) {
                        break;
                    }
                    bytes.push(byte);
                    state = self.step(state, byte);
                }
                Some(Node::Tokens { set, next }) if items.len() == 1 && !set.negated => {
                    let [range] = &set.ranges[..] else { break };
                    if range.start() != range.end() || vocabulary.is_end(*range.start()) {
                        break;
                    }
                    bytes.push(TokTrie::SPECIAL_TOKEN_MARKER);
                    bytes.extend(format!("[{}]", range.start()).bytes());
                    state = self.close(vec![Item { node: *next, ..items[0] }]);
                }
                _ => break,
            }
        }
        bytes
    }
}

/// A walk down the trie of tokens.
struct Walk<'a> {
    machine: &'a mut Machine,
    path: Vec<u32>,
}

impl Recognizer for Walk<'_> {
    #[inline]
    fn try_push_byte(&mut self, byte: u8) -> bool {
        let next = self.machine.step(self.path[self.path.len() - 1], byte);
        if next != DEAD {
            self.path.push(next);
        }
        next != DEAD
    }

    #[inline]
    fn pop_bytes(&mut self, count: usize) {
        self.path.truncate(self.path.len().saturating_sub(count));
    }

    fn collapse(&mut self) {}

    fn trie_finished(&mut self) {}
}
