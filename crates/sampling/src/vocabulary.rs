use std::fmt;
use std::sync::{Arc, OnceLock};

use llguidance::ParserFactory;
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};

/// The longest token that the trie can hold. A constraint never allows a longer one.
const LONGEST_TOKEN: usize = 1024;

/// What samplers and constraints need to know of a model's tokens. Share it among replies in an [`Arc`].
#[derive(Default)]
pub struct Vocabulary {
    tokens: Vec<Vec<u8>>,
    special: Vec<bool>,
    ends: Vec<u32>,
    trie: OnceLock<TokEnv>,
    factory: OnceLock<Result<ParserFactory, String>>,
}

impl Vocabulary {
    /// Takes each token's bytes, the control tokens, and the tokens that end a reply, the usual one first.
    ///
    /// A control token's bytes are its name, such as `<|im_end|>`. It never counts as text in a constraint.
    /// A model with no tokenizer may have no tokens here, and then takes no constraint.
    pub fn new(tokens: Vec<Vec<u8>>, special: &[u32], ends: &[u32]) -> Self {
        let mut flags = vec![false; tokens.len()];
        for &token in special.iter().chain(ends) {
            if let Some(flag) = flags.get_mut(token as usize) {
                *flag = true;
            }
        }
        let firsts = ends.iter().enumerate().filter(|&(index, end)| !ends[..index].contains(end));
        Self { tokens, special: flags, ends: firsts.map(|(_, &end)| end).collect(), ..Self::default() }
    }

    /// The number of tokens.
    pub fn len(&self) -> usize {
        self.tokens.len()
    }

    /// Whether there are no tokens.
    pub fn is_empty(&self) -> bool {
        self.tokens.is_empty()
    }

    /// A token's bytes, and none for an id past the last.
    pub fn bytes(&self, token: u32) -> &[u8] {
        self.tokens.get(token as usize).map_or(&[], Vec::as_slice)
    }

    /// The token with exactly these bytes, a control token if there is one. It searches all tokens.
    pub fn find(&self, bytes: &[u8]) -> Option<u32> {
        let same = (0..self.len() as u32).filter(|&token| self.bytes(token) == bytes);
        same.min_by_key(|&token| !self.is_special(token))
    }

    /// Whether a token is a control token or ends a reply.
    pub fn is_special(&self, token: u32) -> bool {
        self.special.get(token as usize) == Some(&true)
    }

    /// The tokens that end a reply.
    pub fn ends(&self) -> &[u32] {
        &self.ends
    }

    /// Whether a token ends a reply.
    pub fn is_end(&self, token: u32) -> bool {
        self.ends.contains(&token)
    }

    /// The text that a token adds to a reply.
    pub(crate) fn text(&self, token: u32) -> &[u8] {
        if self.is_special(token) { &[] } else { self.bytes(token) }
    }

    /// The tokens that end a reply and are among the tokens.
    pub(crate) fn known_ends(&self) -> impl Iterator<Item = u32> {
        self.ends.iter().copied().filter(|&end| (end as usize) < self.len())
    }

    /// The tokens as a trie. There must be a known end.
    pub(crate) fn trie(&self) -> &TokEnv {
        self.trie.get_or_init(|| {
            let word = |(bytes, &special): (&Vec<u8>, &bool)| match bytes.len() + usize::from(special) {
                length if length > LONGEST_TOKEN || bytes.is_empty() => Vec::new(),
                _ if special => [&[TokTrie::SPECIAL_TOKEN_MARKER], &bytes[..]].concat(),
                _ => bytes.clone(),
            };
            let words: Vec<Vec<u8>> = self.tokens.iter().zip(&self.special).map(word).collect();
            let ends: Vec<u32> = self.known_ends().collect();
            let trie =
                TokTrie::from(&TokRxInfo::new(words.len() as u32, ends[0]), &words).with_eos_tokens(&ends);
            // Told that the tokenizer is approximate, llguidance allows every spelling of forced text.
            Arc::new(ApproximateTokEnv::new(trie))
        })
    }

    pub(crate) fn factory(&self) -> Result<&ParserFactory, String> {
        let build = || {
            let mut factory = ParserFactory::new_simple(self.trie()).map_err(|error| error.to_string())?;
            factory.quiet().limits_mut().verbose_errors = false;
            Ok(factory)
        };
        self.factory.get_or_init(build).as_ref().map_err(String::clone)
    }
}

impl fmt::Debug for Vocabulary {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Vocabulary");
        fields.field("len", &self.len()).field("ends", &self.ends).finish_non_exhaustive()
    }
}
