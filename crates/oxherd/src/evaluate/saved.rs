//! llama.cpp's file of a base model's predictions, in little-endian numbers.
//!
//! After the magic come the length of a chunk, the size of the vocabulary, the number of chunks and their
//! tokens, in 32 bits each. Each predicted token then has a row: a step and a floor in f32, and an even
//! number of 16-bit codes. A token's log-probability is the floor plus its code times the step.

use std::{
    fs,
    io::Write,
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

use oxherd_gguf::{AtomicFile, LoadMode, TensorData};
use oxherd_sampling::Distribution;

use super::{Corpus, Cut, Fault, corpus::first_scored};
use crate::{Error, Text};

const MAGIC: &[u8; 8] = b"_logits_";
const HEADER: usize = MAGIC.len() + 12;
/// How far below the top logit the codes reach. Log-probabilities below minus this may be only the floor.
const DEPTH: f32 = 16.0;

fn row_bytes(vocabulary: usize) -> usize {
    8 + 2 * vocabulary.next_multiple_of(2)
}

fn has_magic(file: &TensorData) -> bool {
    let mut start = [0; MAGIC.len()];
    file.read_at(0, &mut start).is_ok() && start == *MAGIC
}

pub fn encode(logits: &[f32], distribution: &Distribution) -> Vec<u8> {
    let top = logits[distribution.top() as usize];
    let lowest = logits.iter().copied().fold(top, f32::min).max(top - DEPTH);
    let step = (top - lowest) / f32::from(u16::MAX);
    let floor = (distribution.log_probability(distribution.top()) - f64::from(top - lowest)) as f32;
    let mut row = vec![0; row_bytes(logits.len())];
    row[..8].copy_from_slice([step, floor].map(f32::to_le_bytes).as_flattened());
    let inverse = step.recip();
    for (code, logit) in row[8..].as_chunks_mut().0.iter_mut().zip(logits) {
        // The cast takes what is below the floor to zero, and so too the NaN of a step of zero.
        *code = (((logit - lowest) * inverse + 0.5) as u16).to_le_bytes();
    }
    row
}

pub struct Saver(AtomicFile);

impl Saver {
    pub fn create(path: &Path, corpus: &Corpus, vocabulary: usize) -> Result<Self, Error> {
        // One option names the file to read and the file to write, so a slip could cost a model.
        let has_contents = fs::metadata(path).is_ok_and(|old| old.is_file() && old.len() > 0);
        if has_contents && !has_magic(&TensorData::open(path, LoadMode::None)?) {
            return Err(Fault::Occupied(path.to_owned()).into());
        }
        let sizes = [corpus.length(), vocabulary, corpus.chunks().len()].map(|size| size as u32);
        let numbers = sizes.iter().chain(&corpus.tokens).flat_map(|number| number.to_le_bytes());
        let mut saver = Self(AtomicFile::create(path)?);
        saver.write(&MAGIC.iter().copied().chain(numbers).collect::<Vec<u8>>())?;
        Ok(saver)
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        Ok(self.0.write_all(bytes).map_err(Fault::Write)?)
    }

    pub fn finish(self) -> Result<(), Error> {
        Ok(self.0.commit()?)
    }
}

/// A base model's tokens and predictions, which [`Model::perplexity`](crate::Model::perplexity) or
/// llama.cpp has saved. Rows are read as they are needed.
#[derive(Debug)]
pub struct SavedLogits {
    path: PathBuf,
    file: TensorData,
    length: usize,
    vocabulary: usize,
    tokens: Vec<u32>,
}

impl SavedLogits {
    /// Reads the tokens, and checks that the file is whole.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let file = TensorData::open(path, LoadMode::None)?;
        let saved = Self { path: path.to_owned(), file, length: 0, vocabulary: 0, tokens: Vec::new() };
        if saved.file.len() < HEADER || !has_magic(&saved.file) {
            return Err(saved.fault("it does not start as such a file does"));
        }
        let sizes = saved.numbers(MAGIC.len(), 3)?;
        let [length, vocabulary, chunks] = [0, 1, 2].map(|index| sizes[index] as usize);
        if length < 3 || vocabulary == 0 || chunks == 0 {
            return Err(saved.fault(format!("it has {chunks} chunks of {length} tokens out of {vocabulary}")));
        }
        let rows = (length - 1 - first_scored(length)) as u128 * row_bytes(vocabulary) as u128;
        let (expected, found) =
            (HEADER as u128 + chunks as u128 * (4 * length as u128 + rows), saved.file.len());
        if expected != found as u128 {
            return Err(saved.fault(format!("it has {found} bytes, and its {chunks} chunks take {expected}")));
        }
        Ok(Self { length, vocabulary, tokens: saved.numbers(HEADER, chunks * length)?, ..saved })
    }

    /// The tokens in a chunk.
    pub fn length(&self) -> usize {
        self.length
    }

    /// The number of logits in a row.
    pub fn vocabulary(&self) -> usize {
        self.vocabulary
    }

    /// The file's first chunks, or all of them, for a model with this tokenizer.
    pub fn corpus(&self, text: &Text, limit: Option<NonZeroUsize>) -> Result<Corpus, Error> {
        Corpus::of_tokens(text, self.tokens.clone(), &Cut { length: self.length, limit, ..Cut::default() })
    }

    pub(super) fn covers(&self, corpus: &Corpus) -> bool {
        corpus.length() == self.length && self.tokens.starts_with(&corpus.tokens)
    }

    /// The log-probabilities of one predicted token of the file, and that of `next` among them. In the
    /// former, those too small to have been kept are minus infinity.
    pub(super) fn row(&self, index: usize, next: u32) -> Result<(Vec<f32>, f64), Error> {
        let size = row_bytes(self.vocabulary);
        let bytes = self.bytes(HEADER + 4 * self.tokens.len() + index * size, size)?;
        let [step, floor] = [0, 1].map(|index| f32::from_le_bytes(bytes.as_chunks().0[index]));
        let top = floor + step * f32::from(u16::MAX);
        // The likeliest token has at least an even share, and at most all, to within rounding.
        if !(step >= 0.0 && (-(self.vocabulary as f32).ln() - 0.01..0.01).contains(&top)) {
            return Err(self.fault(format!("row {} is damaged", index + 1)));
        }
        let codes = &bytes[8..].as_chunks().0[..self.vocabulary];
        let value = |code: &[u8; 2]| floor + step * f32::from(u16::from_le_bytes(*code));
        let kept =
            codes.iter().map(value).map(|value| if value > -DEPTH { value } else { f32::NEG_INFINITY });
        Ok((kept.collect(), value(&codes[next as usize]).into()))
    }

    fn numbers(&self, offset: usize, count: usize) -> Result<Vec<u32>, Error> {
        Ok(self
            .bytes(offset, 4 * count)?
            .as_chunks()
            .0
            .iter()
            .map(|&bytes| u32::from_le_bytes(bytes))
            .collect())
    }

    fn bytes(&self, offset: usize, len: usize) -> Result<Vec<u8>, Error> {
        let mut bytes = vec![0; len];
        self.file.read_at(offset, &mut bytes).map(|()| bytes).map_err(|cause| self.fault(cause))
    }

    pub(super) fn fault(&self, reason: impl ToString) -> Error {
        Fault::Saved { path: self.path.clone(), reason: reason.to_string() }.into()
    }
}
