//! GBNF, llama.cpp's grammar format.
//!
//! GBNF has no lexer, so llguidance's greedy one would change its language. Here the text is parsed into rules
//! (`syntax`), the rules become a network over bytes (`network`), and an Earley parser that remembers its states
//! runs over that (`machine`).

mod machine;
mod network;
mod syntax;

pub(super) use machine::Machine;

use crate::Vocabulary;

pub(super) fn compile(text: &str, vocabulary: &Vocabulary) -> Result<Machine, String> {
    Machine::new(network::Network::new(text, &syntax::parse(text, vocabulary)?)?)
}
