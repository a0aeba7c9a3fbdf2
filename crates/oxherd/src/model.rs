use std::{collections::HashMap, fmt, ops::ControlFlow, path::PathBuf};

use oxherd_engine::{Engine, Inputs, RequestId, Run, Scheduler, SequenceId, Wanted, draft::StoredNGrams};
use oxherd_models::{ENCODER, Info, Kind};

use crate::{Error, Text, generate::Reader, state::Identity};

/// A loaded model.
///
/// It keeps earlier prompts and replies in a prefix cache, so that the next turn of a conversation computes only
/// what is new. That never changes a result.
pub struct Model {
    pub(crate) info: Info,
    pub(crate) device: String,
    /// For the work between steps.
    pub(crate) threads: usize,
    pub(crate) engine: Engine,
    pub(crate) text: Option<Text>,
    pub(crate) scheduler: Scheduler,
    pub(crate) readers: HashMap<RequestId, Reader>,
    pub(crate) identity: Identity,
    /// The n-grams that replies add to, and their file.
    pub(crate) learning: Option<(PathBuf, StoredNGrams)>,
}

impl Model {
    /// The model's sizes.
    pub fn info(&self) -> &Info {
        &self.info
    }

    /// A description of what it runs on.
    pub fn device(&self) -> &str {
        &self.device
    }

    /// The most tokens that a sequence takes.
    pub fn context(&self) -> u32 {
        self.engine.context()
    }

    /// The tokenizer and the chat template.
    pub fn text(&self) -> Result<&Text, Error> {
        self.text.as_ref().ok_or(Error::NoText)
    }

    /// The engine, to step, fork, rewind, save and restore sequences of one's own.
    pub fn engine(&mut self) -> &mut Engine {
        &mut self.engine
    }

    /// Computes the logits that follow each token. `receive` gets them in order, a chunk's rows at a
    /// time, each of [`Info::vocabulary`] values. Breaking ends the call with [`Error::Cancelled`].
    ///
    /// An encoder-decoder encodes the tokens, and decodes its start token and all but the last of them.
    pub fn logits(
        &mut self,
        tokens: &[u32],
        receive: impl FnMut(&[f32]) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        match self.decoder_start() {
            Some(start) => {
                let shifted: Vec<u32> = [start].iter().chain(tokens).take(tokens.len()).copied().collect();
                self.decode(Some(tokens), &shifted, receive)
            }
            None => self.decode(None, tokens, receive),
        }
    }

    /// Like [`logits`](Self::logits), for the `tokens` of a decoder whose encoder has read `source`.
    pub fn logits_after(
        &mut self,
        source: &[u32],
        tokens: &[u32],
        receive: impl FnMut(&[f32]) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        self.decoder_start().ok_or(Error::NoEncoder)?;
        self.decode(Some(source), tokens, receive)
    }

    /// The first token of an encoder-decoder's decoder.
    pub(crate) fn decoder_start(&self) -> Option<u32> {
        self.info.decoder_start.filter(|_| self.info.kind == Kind::EncoderDecoder)
    }

    fn decode(
        &mut self,
        source: Option<&[u32]>,
        tokens: &[u32],
        mut receive: impl FnMut(&[f32]) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        with_sequences(&mut self.engine, 1, |engine, sequences| {
            if let Some(source) = source {
                engine.encode(sequences[0], ENCODER, Inputs::Tokens(source))?;
            }
            engine.step([Run::tokens(sequences[0], tokens, Wanted::All)], |piece| receive(piece.logits))
        })
    }
}

/// Lends `work` new sequences, and removes them however it ends.
pub fn with_sequences<T>(
    engine: &mut Engine,
    count: usize,
    work: impl FnOnce(&mut Engine, &[SequenceId]) -> Result<T, oxherd_engine::Error>,
) -> Result<T, Error> {
    let sequences: Vec<_> = (0..count).map(|_| engine.create()).collect();
    let result = work(engine, &sequences);
    sequences.into_iter().try_for_each(|sequence| engine.remove(sequence))?;
    Ok(result?)
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model")
            .field("info", &self.info)
            .field("device", &self.device)
            .finish_non_exhaustive()
    }
}
