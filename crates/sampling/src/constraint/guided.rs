//! JSON Schema, regular expressions and Lark, through llguidance.

use llguidance::Matcher;
use llguidance::api::{StopReason, TopLevelGrammar};
use llguidance::toktrie::SimpleVob;

use super::{at, schema};
use crate::Vocabulary;

pub(super) struct Guided(Matcher);

impl Clone for Guided {
    /// A plain clone would share its lexer's limits and failures with other replies.
    fn clone(&self) -> Self {
        Self(self.0.deep_clone())
    }
}

/// llguidance's message, without the state that it appends.
fn message(error: impl ToString) -> String {
    let text = error.to_string();
    let ends = ["\n<non-verbose/>", "\n<backtrace>"].map(|marker| text.find(marker).unwrap_or(text.len()));
    text[..ends[0].min(ends[1])].trim().into()
}

impl Guided {
    fn new(grammar: TopLevelGrammar, vocabulary: &Vocabulary) -> Result<Self, String> {
        let mut matcher = Matcher::new(Ok(vocabulary.factory()?.create_parser(grammar).map_err(message)?));
        // Each warning tells of a part that would not be enforced.
        match matcher.get_error().or(matcher.grammar_warnings().into_iter().next()) {
            Some(problem) => Err(message(problem)),
            None => Ok(Self(matcher)),
        }
    }

    pub fn schema(text: &str, vocabulary: &Vocabulary) -> Result<Self, String> {
        let compile = |schema| Self::new(TopLevelGrammar::from_json_schema(schema), vocabulary);
        let schema = schema::prepare(text)?;
        compile(schema.clone()).map_err(|error| schema::locate(schema, &error, |part| compile(part).err()))
    }

    pub fn regex(text: &str, vocabulary: &Vocabulary) -> Result<Self, String> {
        // llguidance would give the place within a grammar of its own making.
        match regex_syntax::Parser::new().parse(text) {
            Err(regex_syntax::Error::Parse(error)) => Err(at(text, error.span().start.offset, error.kind())),
            Err(regex_syntax::Error::Translate(error)) => {
                Err(at(text, error.span().start.offset, error.kind()))
            }
            _ => Self::new(TopLevelGrammar::from_regex(text), vocabulary),
        }
    }

    pub fn lark(text: &str, vocabulary: &Vocabulary) -> Result<Self, String> {
        Self::new(TopLevelGrammar::from_lark(text.replace("\r\n", "\n")), vocabulary)
    }

    pub fn mask(&mut self, vocabulary: &Vocabulary) -> Result<SimpleVob, String> {
        let mut mask = self.0.compute_mask_or_eos().map_err(|error| match message(error) {
            text if text.contains(&format!("{:?}", StopReason::NoExtensionBias)) => super::DEAD_END.into(),
            text => text,
        })?;
        if !self.0.is_stopped() && !self.0.is_accepting().map_err(message)? {
            // A grammar may name an end token, or a range that holds one. It counts only as the last token.
            for end in vocabulary.known_ends() {
                if mask.is_allowed(end) {
                    let mut after = self.0.clone();
                    mask.set(
                        end as usize,
                        after.consume_token(end).and_then(|()| after.is_accepting()).unwrap_or(false),
                    );
                }
            }
        }
        Ok(mask)
    }

    pub fn accept(&mut self, token: u32) -> Result<(), String> {
        self.0.consume_token(token).map_err(message)
    }

    /// The bytes that must come next, with llguidance's marks for special tokens.
    pub fn forced(&self) -> Vec<u8> {
        // Forcing moves the parser, and a draft must leave no trace.
        if self.0.is_stopped() { Vec::new() } else { self.0.clone().compute_ff_bytes() }
    }
}
