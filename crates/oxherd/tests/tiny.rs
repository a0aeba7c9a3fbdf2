//! A random model with a made-up vocabulary and a chat template. The command's tests share this file.

use oxherd::gguf::Metadata;
use oxherd_models::random::RandomLlama;

pub const BOS: u32 = 1;
pub const EOS: u32 = 2;
/// The id of the byte 0. The other bytes follow it.
pub const BYTES: u32 = 5;
/// The id of `▁a`. The other letters follow it.
pub const WORDS: u32 = BYTES + 256;
pub const VOCABULARY: u32 = WORDS + 26;

/// Overrides that make it a model for fill-in-the-middle.
pub const FILL_TOKENS: &str = "tokenizer.ggml.fim_pre_token_id=int:0,tokenizer.ggml.fim_suf_token_id=int:3,\
    tokenizer.ggml.fim_mid_token_id=int:5";

const TEMPLATE: &str = "{% for message in messages %}<|im_start|>{{ message.role }}\n\
    {{ message.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n\n";

pub fn model() -> RandomLlama {
    RandomLlama { vocabulary: VOCABULARY, width: 64, feed_forward: 96, ..RandomLlama::default() }
}

/// The keys of [`model`], with a SentencePiece vocabulary of control tokens, bytes and one-letter words.
pub fn metadata() -> Metadata {
    let controls = ["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>"].map(|text| (text.to_owned(), 3));
    let bytes = (0..=255).map(|byte| (format!("<0x{byte:02X}>"), 6));
    let words = ('a'..='z').map(|letter| (format!("▁{letter}"), 1));
    let (tokens, types): (Vec<String>, Vec<i32>) = controls.into_iter().chain(bytes).chain(words).unzip();
    let mut metadata = model().metadata();
    metadata.insert("tokenizer.ggml.model", "llama");
    metadata.insert("tokenizer.ggml.scores", vec![0.0_f32; tokens.len()]);
    metadata.insert("tokenizer.ggml.tokens", tokens);
    metadata.insert("tokenizer.ggml.token_type", types);
    metadata.insert("tokenizer.ggml.bos_token_id", BOS);
    metadata.insert("tokenizer.ggml.eos_token_id", EOS);
    metadata.insert("tokenizer.chat_template", TEMPLATE);
    metadata
}
