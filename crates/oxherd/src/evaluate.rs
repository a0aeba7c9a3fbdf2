//! Measures of a model on a text or on questions, by llama.cpp's methods, and importance matrices.
//!
//! ```no_run
//! use std::ops::ControlFlow;
//!
//! use oxherd::{LoadOptions, Model, evaluate::{Corpus, Cut}};
//!
//! let mut model = Model::load("model.gguf", &LoadOptions::default())?;
//! let text = std::fs::read_to_string("wiki.test.raw")?;
//! let corpus = Corpus::new(model.text()?, &text, &Cut::default())?;
//! let perplexity = model.perplexity(&corpus, None, |_| ControlFlow::Continue(()))?;
//! println!("{} ± {}", perplexity.estimate().value, perplexity.estimate().uncertainty);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod choices;
mod collector;
mod corpus;
mod divergence;
mod perplexity;
mod rows;
mod saved;
mod statistics;
mod tasks;

use std::{io, path::PathBuf};

pub use choices::{Accuracy, Answer, Questions};
pub use collector::Collector;
pub use corpus::{Corpus, Cut};
pub use divergence::{Base, Divergence};
pub use oxherd_convert::{Importance, Sums};
pub use perplexity::Perplexity;
pub use saved::SavedLogits;
pub use statistics::{Estimate, Sample};
pub use tasks::{TaskFormat, Tasks};

/// Why a model could not be measured.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Fault {
    #[error("a chunk of {0} tokens leaves none to predict; use a context of 3 or more")]
    ShortChunk(usize),
    #[error("the text has {tokens} tokens, and {needed} are needed; use a longer text or a shorter context")]
    ShortText { tokens: usize, needed: usize },
    #[error(
        "the base has {base} tokens in its vocabulary, and the model {model}; compare forms of one model"
    )]
    Vocabulary { base: usize, model: usize },
    #[error(
        "the base reads the text as other tokens than the model does; compare forms of one model on one text"
    )]
    OtherTokens,
    #[error("cannot use {} as saved logits: {reason}", path.display())]
    Saved { path: PathBuf, reason: String },
    #[error("{} exists and does not hold saved logits, so it is not replaced; name another file", .0.display())]
    Occupied(PathBuf),
    /// The cause names the file.
    #[error(transparent)]
    Write(io::Error),
    #[error("this is not a {format} file: {reason}")]
    Tasks { format: TaskFormat, reason: String },
    #[error("task {number} has {tokens} tokens, but the context is {context}")]
    LongTask { number: usize, tokens: usize, context: u32 },
    #[error("task {0} has an answer with no token to predict")]
    ShortTask(usize),
}
