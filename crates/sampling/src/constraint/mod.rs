//! Constraints: which tokens may come next.

mod gbnf;
mod guided;
mod schema;

use std::fmt;
use std::sync::Arc;

use llguidance::toktrie::SimpleVob;

use crate::{Error, Vocabulary};
use guided::Guided;

/// The most bytes in a constraint's text.
const SIZE_LIMIT: usize = 1 << 20;
/// The most forced tokens, or bytes of GBNF, that one draft looks ahead.
const FORCED_LIMIT: usize = 256;
const DEAD_END: &str = "none of the model's tokens can come next";

/// A language that a whole reply must belong to, as its source text.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Constraint {
    /// A JSON Schema. `{}` allows any JSON value.
    JsonSchema(String),
    /// A regular expression, in the syntax of the `regex` crate.
    Regex(String),
    /// A grammar in llguidance's dialect of Lark, from its rule `start`.
    Lark(String),
    /// A grammar in llama.cpp's format, from its rule `root`.
    Gbnf(String),
}

impl Constraint {
    /// Compiles it, or says where it is wrong. The first call for a vocabulary also indexes its tokens.
    pub fn compile(&self, vocabulary: &Arc<Vocabulary>) -> Result<Grammar, Error> {
        type Compile = fn(&str, &Vocabulary) -> Result<Engine, String>;
        let (language, text, compile): (_, _, Compile) = match self {
            Self::JsonSchema(text) => {
                ("JSON Schema", text, |text, v| Guided::schema(text, v).map(Engine::guided))
            }
            Self::Regex(text) => {
                ("regular expression", text, |text, v| Guided::regex(text, v).map(Engine::guided))
            }
            Self::Lark(text) => ("Lark grammar", text, |text, v| Guided::lark(text, v).map(Engine::guided)),
            Self::Gbnf(text) => {
                ("GBNF grammar", text, |text, v| Ok(Engine::Gbnf(gbnf::compile(text, v)?.into())))
            }
        };
        let build = || {
            let text = source(text)?;
            if vocabulary.known_ends().next().is_none() {
                return Err("the model has no token that ends a reply".into());
            }
            let engine = with_deep_stack(|| compile(text, vocabulary))?;
            let mut grammar = Grammar { vocabulary: vocabulary.clone(), engine, mask: None };
            match grammar.mask() {
                Err(Error::Stuck(message)) => Err(message),
                _ => Ok(grammar),
            }
        };
        build().map_err(|message| Error::Constraint { language, message })
    }
}

/// The text without a byte-order mark, if it is within the limit.
fn source(text: &str) -> Result<&str, String> {
    if text.len() > SIZE_LIMIT {
        return Err(format!("it has {} bytes, and the limit is {SIZE_LIMIT}", text.len()));
    }
    Ok(text.trim_start_matches('\u{feff}'))
}

/// llguidance recurses along chains of references, which only the size limit bounds. Untouched stack is free.
fn with_deep_stack<T: Send>(work: impl FnOnce() -> Result<T, String> + Send) -> Result<T, String> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(512 * SIZE_LIMIT).spawn_scoped(scope, work);
        let thread = thread.map_err(|error| format!("its compiler could not start: {error}"))?;
        thread.join().unwrap_or_else(|_| Err("its compiler failed".into()))
    })
}

/// Prefixes `message` with the line and column of a byte offset.
fn at(text: &str, offset: usize, message: impl fmt::Display) -> String {
    let before = &text[..offset];
    let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
    format!("line {}, column {column}: {message}", before.matches('\n').count() + 1)
}

#[derive(Clone)]
enum Engine {
    Guided(Box<Guided>),
    Gbnf(Box<gbnf::Machine>),
}

impl Engine {
    fn guided(guided: Guided) -> Self {
        Self::Guided(guided.into())
    }
}

/// A compiled [`Constraint`], and the place in it that a reply has reached. A clone goes on by itself.
#[derive(Clone)]
pub struct Grammar {
    vocabulary: Arc<Vocabulary>,
    engine: Engine,
    /// The tokens allowed next, once they are known.
    mask: Option<Result<Arc<SimpleVob>, String>>,
}

impl Grammar {
    /// One bit for each token, set if it may come next. At least one is set.
    pub(crate) fn mask(&mut self) -> Result<&[u32], Error> {
        let mask = self.mask.get_or_insert_with(|| {
            let mask = match &mut self.engine {
                Engine::Guided(guided) => guided.mask(&self.vocabulary).map(Arc::new),
                Engine::Gbnf(machine) => machine.mask(&self.vocabulary),
            }?;
            if mask.is_zero() { Err(DEAD_END.into()) } else { Ok(mask) }
        });
        mask.as_ref().map(|mask| mask.as_slice()).map_err(|message| Error::Stuck(message.clone()))
    }

    /// Whether `token` may come next.
    pub fn allows(&mut self, token: u32) -> Result<bool, Error> {
        Ok(has(self.mask()?, token))
    }

    /// Whether the reply may end here.
    pub fn can_end(&mut self) -> Result<bool, Error> {
        Ok(self.allowed_ends()? > 0)
    }

    /// Whether the reply can only end here.
    pub fn must_end(&mut self) -> Result<bool, Error> {
        Ok(self.allowed_ends()? >= count(self.mask()?))
    }

    fn allowed_ends(&mut self) -> Result<usize, Error> {
        let vocabulary = self.vocabulary.clone();
        let mask = self.mask()?;
        Ok(vocabulary.known_ends().filter(|&end| has(mask, end)).count())
    }

    /// Moves past `token`, or stays and fails if it may not come next. A token that ends the reply moves nothing.
    pub fn accept(&mut self, token: u32) -> Result<(), Error> {
        if !self.allows(token)? {
            let text = String::from_utf8_lossy(self.vocabulary.bytes(token));
            return Err(Error::Stuck(format!("it does not allow token {token} ({text:?}) here")));
        }
        if self.vocabulary.is_end(token) {
            return Ok(());
        }
        let moved = match &mut self.engine {
            Engine::Guided(guided) => guided.accept(token),
            Engine::Gbnf(machine) => machine.accept(token, &self.vocabulary),
        };
        self.mask = moved.clone().err().map(Err);
        moved.map_err(Error::Stuck)
    }

    /// Tokens that spell the text that must come next, each the longest that fits.
    pub fn forced(&mut self) -> Vec<u32> {
        // Where text is forced, only its prefixes and their extensions are allowed. The mask is needed for the
        // next token anyway, so this saves the search in most places.
        if !self.mask().is_ok_and(|mask| count(mask) <= 4096) {
            return Vec::new();
        }
        let bytes = match &mut self.engine {
            Engine::Guided(guided) => guided.forced(),
            Engine::Gbnf(machine) => machine.forced(&self.vocabulary),
        };
        let mut tokens = self.vocabulary.trie().tokenize_bytes_marker(&bytes).0;
        tokens.truncate(FORCED_LIMIT);
        tokens
    }
}

fn has(mask: &[u32], token: u32) -> bool {
    mask.get(token as usize / 32).is_some_and(|word| word >> (token % 32) & 1 == 1)
}

fn count(mask: &[u32]) -> usize {
    mask.iter().map(|word| word.count_ones() as usize).sum()
}

impl fmt::Debug for Grammar {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Grammar").finish_non_exhaustive()
    }
}
