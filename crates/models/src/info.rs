//! What callers need to know of a model besides its graphs.

use crate::{Error, keys::Keys};

/// What callers need to know of a model besides its graphs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Info {
    /// The value of `general.architecture`.
    pub architecture: String,
    /// The number of tokens.
    pub vocabulary: usize,
    /// The width of the residual stream.
    pub width: usize,
    /// The number of layers.
    pub layers: usize,
    /// How many positions the model can handle: its trained context, or as far as rotary scaling
    /// stretches that.
    pub context_length: usize,
    /// Which graphs it has.
    pub kind: Kind,
    /// Whether a row sees only those before it. With an encoder and a decoder, this is of the decoder.
    pub causal: bool,
    /// How the file says that its rows become one embedding.
    pub pooling: Option<Pooling>,
    /// The token that a decoder starts from, after an encoder.
    pub decoder_start: Option<u32>,
    /// The names of a classifier's scores, where the file has them.
    pub labels: Vec<String>,
}

/// Which graphs a model has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// [`DECODER`](crate::DECODER) alone.
    Decoder,
    /// [`ENCODER`](crate::ENCODER) alone.
    Encoder,
    /// Both.
    EncoderDecoder,
}

/// How a sequence's rows become its embedding. The numbers are those of `pooling_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    /// They do not: each token has its own.
    None = 0,
    /// Their mean.
    Mean = 1,
    /// The first.
    Cls = 2,
    /// The last.
    Last = 3,
    /// The classifier's [`SCORE`](crate::SCORE).
    Rank = 4,
}

impl Pooling {
    pub(crate) fn read(keys: Keys) -> Result<Option<Self>, Error> {
        let known = [Self::None, Self::Mean, Self::Cls, Self::Last, Self::Rank];
        // llama.cpp writes -1 for "unspecified", signed or not.
        let code = keys.get::<i64>("pooling_type")?.filter(|&code| code != -1 && code != i64::from(u32::MAX));
        let pooling = |code| {
            let found = known.into_iter().find(|&pooling| pooling as i64 == code);
            found.ok_or_else(|| Error::invalid(keys.name("pooling_type"), code, "from 0 to 4"))
        };
        code.map(pooling).transpose()
    }
}
