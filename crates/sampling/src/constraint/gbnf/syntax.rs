//! Reads GBNF text into rules.

use std::ops::RangeInclusive;

use regex_syntax::hir::{ClassUnicode, ClassUnicodeRange};

use crate::Vocabulary;
use crate::constraint::at;

/// The most groups within each other, and the most repetition signs in a row.
const NESTING_LIMIT: usize = 256;
const STACKING_LIMIT: usize = 8;
/// The largest count in braces.
const COUNT_LIMIT: u32 = 100_000;

#[derive(Clone, Debug)]
pub(super) struct TokenSet {
    pub ranges: Vec<RangeInclusive<u32>>,
    pub negated: bool,
}

impl TokenSet {
    pub fn contains(&self, token: u32) -> bool {
        self.ranges.iter().any(|range| range.contains(&token)) != self.negated
    }
}

#[derive(Debug)]
pub(super) enum Expression<'a> {
    Text(String),
    Class(ClassUnicode),
    Tokens(TokenSet),
    /// A rule's name, and the offset where it is used.
    Rule(&'a str, usize),
    /// Alternatives, each a sequence.
    Group(Vec<Vec<Self>>),
    Repeat {
        item: Box<Self>,
        min: u32,
        max: Option<u32>,
    },
}

pub(super) struct Rule<'a> {
    pub name: &'a str,
    pub offset: usize,
    pub body: Expression<'a>,
}

pub(super) fn parse<'a>(text: &'a str, vocabulary: &'a Vocabulary) -> Result<Vec<Rule<'a>>, String> {
    let mut parser = Parser { text, rest: text, vocabulary, named: Vec::new() };
    let mut rules = Vec::new();
    loop {
        parser.skip(true);
        if parser.rest.is_empty() {
            return Ok(rules);
        }
        rules.push(parser.rule()?);
    }
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    vocabulary: &'a Vocabulary,
    /// The tokens that look like `<name>`, sorted, once one is needed.
    named: Vec<u32>,
}

fn is_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '-'
}

impl<'a> Parser<'a> {
    fn offset(&self) -> usize {
        self.text.len() - self.rest.len()
    }

    fn expected<T>(&self, what: &str) -> Result<T, String> {
        let found = match self.rest.chars().next() {
            None => "the end of the grammar".into(),
            Some('\r' | '\n') => "the end of the line".into(),
            Some('_') => "`_` (a name has only letters, digits and `-`)".into(),
            Some(c) => format!("`{}`", c.escape_debug()),
        };
        Err(at(self.text, self.offset(), format!("expected {what}, but found {found}")))
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, prefix: &str) -> Result<(), String> {
        if self.eat(prefix) { Ok(()) } else { self.expected(&format!("`{prefix}`")) }
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    /// Skips blanks and comments. A line break ends a rule, except after `::=` or `|` and inside a group.
    fn skip(&mut self, lines: bool) {
        loop {
            self.take_while(|c| matches!(c, ' ' | '\t') || (lines && matches!(c, '\r' | '\n')));
            if !self.eat("#") {
                return;
            }
            self.take_while(|c| !matches!(c, '\r' | '\n'));
        }
    }

    fn rule(&mut self) -> Result<Rule<'a>, String> {
        let (offset, name) = (self.offset(), self.take_while(is_name));
        if name.is_empty() {
            return self.expected("a rule's name");
        }
        self.skip(false);
        self.expect("::=")?;
        let body = self.alternatives(0)?;
        if !self.rest.is_empty() && !self.rest.starts_with(['\r', '\n']) {
            return self.expected("an item or the end of the line");
        }
        Ok(Rule { name, offset, body })
    }

    fn alternatives(&mut self, depth: usize) -> Result<Expression<'a>, String> {
        if depth > NESTING_LIMIT {
            return Err(at(self.text, self.offset(), format!("groups nest more than {NESTING_LIMIT} deep")));
        }
        let mut alternatives = Vec::new();
        while alternatives.is_empty() || self.eat("|") {
            self.skip(true);
            let mut sequence = Vec::new();
            while let Some(item) = self.item(depth)? {
                sequence.push(self.repeated(item, depth > 0)?);
            }
            alternatives.push(sequence);
        }
        Ok(Expression::Group(alternatives))
    }

    fn item(&mut self, depth: usize) -> Result<Option<Expression<'a>>, String> {
        let start = self.offset();
        Ok(Some(if self.eat("\"") {
            let mut text = String::new();
            while !self.eat("\"") {
                let (offset, code) = (self.offset(), self.character(start)?);
                text.push(char::from_u32(code).ok_or_else(|| at(self.text, offset, "this is no character"))?);
            }
            Expression::Text(text)
        } else if self.eat("[") {
            self.class(start)?
        } else if self.eat(".") {
            Expression::Class(ClassUnicode::new([ClassUnicodeRange::new('\x01', char::MAX)]))
        } else if self.eat("(") {
            let group = self.alternatives(depth + 1)?;
            if self.rest.is_empty() {
                return Err(at(self.text, start, "this `(` is never closed"));
            }
            self.expect(")")?;
            group
        } else if self.rest.starts_with(['<', '!']) {
            let negated = self.eat("!");
            Expression::Tokens(TokenSet { ranges: self.tokens()?, negated })
        } else if self.rest.starts_with(is_name) {
            Expression::Rule(self.take_while(is_name), start)
        } else {
            return Ok(None);
        }))
    }

    /// Applies the repetition signs that follow `item`.
    fn repeated(&mut self, mut item: Expression<'a>, lines: bool) -> Result<Expression<'a>, String> {
        for _ in 0..=STACKING_LIMIT {
            self.skip(lines);
            let signs = [("*", 0, None), ("+", 1, None), ("?", 0, Some(1))];
            let (min, max) = match signs.into_iter().find(|sign| self.eat(sign.0)) {
                Some((_, min, max)) => (min, max),
                None if self.eat("{") => self.counts(lines)?,
                None => return Ok(item),
            };
            item = Expression::Repeat { item: item.into(), min, max };
        }
        Err(at(self.text, self.offset(), format!("more than {STACKING_LIMIT} repetition signs in a row")))
    }

    fn counts(&mut self, lines: bool) -> Result<(u32, Option<u32>), String> {
        self.skip(lines);
        let min = self.number("a count", 0..=COUNT_LIMIT)?;
        let mut max = Some(min);
        self.skip(lines);
        if self.eat(",") {
            self.skip(lines);
            max = if self.rest.starts_with('}') {
                None
            } else {
                Some(self.number("a count", min..=COUNT_LIMIT)?)
            };
            self.skip(lines);
        }
        self.expect("}")?;
        Ok((min, max))
    }

    fn number(&mut self, what: &str, range: RangeInclusive<u32>) -> Result<u32, String> {
        let (offset, digits) = (self.offset(), self.take_while(|c| c.is_ascii_digit()));
        if digits.is_empty() {
            return self.expected(what);
        }
        let number = digits.parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| {
            at(self.text, offset, format!("expected {what} from {} to {}", range.start(), range.end()))
        })
    }

    /// One code point, maybe escaped, of the string or class that opens at `start`.
    fn character(&mut self, start: usize) -> Result<u32, String> {
        let mut characters = self.rest.chars();
        let (text, offset) = (self.text, self.offset());
        let mut next = || {
            characters
                .next()
                .ok_or_else(|| at(text, start, format!("this `{}` is never closed", &text[start..=start])))
        };
        let code = match next()? {
            '\\' => match next()? {
                'n' => '\n'.into(),
                'r' => '\r'.into(),
                't' => '\t'.into(),
                c @ ('\\' | '"' | '[' | ']' | '-') => c.into(),
                c => {
                    let width = [('x', 2), ('u', 4), ('U', 8)].into_iter().find(|form| form.0 == c);
                    let (_, width) =
                        width.ok_or_else(|| at(text, offset, format!("there is no escape `\\{c}`")))?;
                    let code = (0..width).try_fold(0, |code, _| Some(code << 4 | next().ok()?.to_digit(16)?));
                    code.ok_or_else(|| at(text, offset, format!("`\\{c}` needs {width} hexadecimal digits")))?
                }
            },
            c => c.into(),
        };
        self.rest = characters.as_str();
        Ok(code)
    }

    fn class(&mut self, start: usize) -> Result<Expression<'a>, String> {
        let negated = self.eat("^");
        // llama.cpp reads empty brackets as no item at all.
        if self.eat("]") {
            return Ok(Expression::Text(String::new()));
        }
        // Nor does it ever match a NUL.
        let mut ranges = Vec::from_iter(negated.then(|| ClassUnicodeRange::new('\0', '\0')));
        while !self.eat("]") {
            let low = self.character(start)?;
            let high =
                if !self.rest.starts_with("-]") && self.eat("-") { self.character(start)? } else { low };
            // Surrogates are no characters.
            for (first, last) in [(0, 0xD7FF), (0xE000, char::MAX.into())] {
                let ends = char::from_u32(low.max(first)).zip(char::from_u32(high.min(last)));
                ranges.extend(
                    ends.filter(|(low, high)| low <= high)
                        .map(|(low, high)| ClassUnicodeRange::new(low, high)),
                );
            }
        }
        let mut class = ClassUnicode::new(ranges);
        if negated {
            class.negate();
        }
        Ok(Expression::Class(class))
    }

    /// `<name>`, or ids and ranges as in `<[5,10-20]>`.
    fn tokens(&mut self) -> Result<Vec<RangeInclusive<u32>>, String> {
        let (start, vocabulary) = (self.offset(), self.vocabulary);
        self.expect("<")?;
        if self.eat("[") {
            let mut ranges = Vec::new();
            while ranges.is_empty() || self.eat(",") {
                let first = self.number("a token's id", 0..=vocabulary.len() as u32 - 1)?;
                ranges.push(
                    first..=if self.eat("-") {
                        self.number("a token's id", first..=u32::MAX)?
                    } else {
                        first
                    },
                );
            }
            self.expect("]>")?;
            return Ok(ranges);
        }
        self.take_while(|c| c != '>' && c != '\n');
        self.expect(">")?;
        let name = &self.text[start..self.offset()];
        if self.named.is_empty() {
            self.named.extend(
                (0..vocabulary.len() as u32).filter(|&token| vocabulary.bytes(token).starts_with(b"<")),
            );
            self.named.sort_by_key(|&token| (vocabulary.bytes(token), !vocabulary.is_special(token)));
        }
        match self.named.get(self.named.partition_point(|&token| vocabulary.bytes(token) < name.as_bytes())) {
            Some(&token) if vocabulary.bytes(token) == name.as_bytes() => Ok(vec![token..=token]),
            _ => Err(at(self.text, start, format!("the model has no token `{name}`"))),
        }
    }
}
