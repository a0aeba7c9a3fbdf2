//! Turns rules into a network of nodes that read bytes and call each other.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use regex_syntax::utf8::Utf8Sequences;

use super::syntax::{Expression, Rule, TokenSet};
use crate::constraint::at;

/// The most nodes, once repetitions are written out.
const NODE_LIMIT: usize = 2_000_000;
/// The one [`Node::Return`].
const RETURN: u32 = 0;

/// A rule is known by its first node.
#[derive(Debug)]
pub(super) enum Node {
    Return,
    Fork(Box<[u32]>),
    Byte { range: RangeInclusive<u8>, next: u32 },
    Tokens { set: Box<TokenSet>, next: u32 },
    Call { rule: u32, next: u32 },
}

#[derive(Debug)]
pub(super) struct Network {
    pub nodes: Vec<Node>,
    pub root: u32,
    /// Bytes that no node tells apart share a class. The numbers ascend from zero.
    pub classes: [u8; 256],
    /// The tokens that the grammar names, as disjoint ascending ranges. They never count as text.
    pub named: Vec<RangeInclusive<u32>>,
}

impl Network {
    pub fn new(text: &str, rules: &[Rule]) -> Result<Self, String> {
        // As in llama.cpp, a later rule replaces an earlier one of its name.
        let starts: HashMap<&str, u32> = rules.iter().map(|rule| rule.name).zip(1..).collect();
        let &root = starts.get("root").ok_or("it has no rule named `root`")?;
        let nodes = (0..=rules.len()).map(|_| Node::Return).collect();
        let mut builder = Builder { text, starts, nodes, offset: 0 };
        for (rule, start) in rules.iter().zip(1..) {
            if builder.starts[rule.name] == start {
                builder.offset = rule.offset;
                builder.nodes[start as usize] = Node::Fork([builder.build(&rule.body, RETURN)?].into());
            }
        }

        let (mut edges, mut ranges) = ([false; 257], Vec::new());
        for node in &builder.nodes {
            match node {
                Node::Byte { range, .. } => {
                    edges[usize::from(*range.start())] = true;
                    edges[usize::from(*range.end()) + 1] = true;
                }
                Node::Tokens { set, .. } => ranges.extend_from_slice(&set.ranges),
                _ => {}
            }
        }
        let mut classes = [0; 256];
        for byte in 1..256 {
            classes[byte] = classes[byte - 1] + u8::from(edges[byte]);
        }
        ranges.sort_by_key(|range| *range.start());
        ranges.dedup_by(|later, earlier| {
            let overlaps = later.start() <= earlier.end();
            if overlaps {
                *earlier = *earlier.start()..=*later.end().max(earlier.end());
            }
            overlaps
        });
        Ok(Self { nodes: builder.nodes, root, classes, named: ranges })
    }

    pub fn names(&self, token: u32) -> bool {
        let index = self.named.partition_point(|range| *range.end() < token);
        self.named.get(index).is_some_and(|range| range.contains(&token))
    }
}

struct Builder<'a> {
    text: &'a str,
    starts: HashMap<&'a str, u32>,
    nodes: Vec<Node>,
    /// Where the rule that is being built stands.
    offset: usize,
}

impl Builder<'_> {
    fn add(&mut self, node: Node) -> Result<u32, String> {
        if self.nodes.len() == NODE_LIMIT {
            let message = format!("with its repetitions written out, it has more than {NODE_LIMIT} parts");
            return Err(at(self.text, self.offset, message));
        }
        self.nodes.push(node);
        Ok(self.nodes.len() as u32 - 1)
    }

    fn fork(&mut self, branches: Vec<u32>) -> Result<u32, String> {
        if let [only] = branches[..] { Ok(only) } else { self.add(Node::Fork(branches.into())) }
    }

    /// A call in last place becomes a jump, so that right recursion comes back to the same state.
    fn call(&mut self, rule: u32, next: u32) -> Result<u32, String> {
        if next == RETURN { Ok(rule) } else { self.add(Node::Call { rule, next }) }
    }

    fn bytes(
        &mut self,
        ranges: impl DoubleEndedIterator<Item = RangeInclusive<u8>>,
        next: u32,
    ) -> Result<u32, String> {
        ranges.rev().try_fold(next, |next, range| self.add(Node::Byte { range, next }))
    }

    /// The node that reads `expression` and goes on to `next`.
    fn build(&mut self, expression: &Expression, next: u32) -> Result<u32, String> {
        match expression {
            Expression::Text(text) => self.bytes(text.bytes().map(|byte| byte..=byte), next),
            Expression::Class(class) => {
                let forms = class.iter().flat_map(|range| Utf8Sequences::new(range.start(), range.end()));
                let branches =
                    forms.map(|form| self.bytes(form.as_slice().iter().map(|r| r.start..=r.end), next));
                branches.collect::<Result<_, _>>().and_then(|branches| self.fork(branches))
            }
            Expression::Tokens(set) => self.add(Node::Tokens { set: set.clone().into(), next }),
            Expression::Rule(name, offset) => match self.starts.get(name) {
                Some(&rule) => self.call(rule, next),
                None => Err(at(self.text, *offset, format!("there is no rule named `{name}`"))),
            },
            Expression::Group(alternatives) => {
                let branches = alternatives.iter().map(|sequence| {
                    sequence.iter().rev().try_fold(next, |next, item| self.build(item, next))
                });
                branches.collect::<Result<_, _>>().and_then(|branches| self.fork(branches))
            }
            Expression::Repeat { item, min, max } => self.repeat(item, *min, *max, next),
        }
    }

    fn repeat(&mut self, item: &Expression, min: u32, max: Option<u32>, end: u32) -> Result<u32, String> {
        // An item that is needed in several places becomes a rule, so that nested counts add and do not multiply.
        let rule = if max.unwrap_or(min) == 1 || (min, max) == (0, None) {
            None
        } else {
            Some(self.build(item, RETURN)?)
        };
        let once = |this: &mut Self, next| match rule {
            Some(rule) => this.call(rule, next),
            None => this.build(item, next),
        };
        let (tail, required) = if let Some(max) = max {
            let optional = |next, _| once(self, next).and_then(|start| self.fork(vec![start, end]));
            ((min..max).try_fold(end, optional)?, min)
        } else {
            let again = self.add(Node::Return)?;
            let start = once(self, again)?;
            self.nodes[again as usize] = Node::Fork([start, end].into());
            if min == 0 { (again, 0) } else { (start, min - 1) }
        };
        (0..required).try_fold(tail, |next, _| once(self, next))
    }
}
