//! The GGUF keys that describe a tokenizer.

pub const MODEL: &str = "tokenizer.ggml.model";
pub const PRE: &str = "tokenizer.ggml.pre";
pub const TOKENS: &str = "tokenizer.ggml.tokens";
pub const TOKEN_TYPES: &str = "tokenizer.ggml.token_type";
pub const SCORES: &str = "tokenizer.ggml.scores";
pub const MERGES: &str = "tokenizer.ggml.merges";
pub const BOS: &str = "tokenizer.ggml.bos_token_id";
/// What older WordPiece files have instead of BOS.
pub const CLS: &str = "tokenizer.ggml.cls_token_id";
pub const EOS: &str = "tokenizer.ggml.eos_token_id";
pub const EOT: &str = "tokenizer.ggml.eot_token_id";
pub const EOM: &str = "tokenizer.ggml.eom_token_id";
pub const UNKNOWN: &str = "tokenizer.ggml.unknown_token_id";
/// The misspelling is the format's.
pub const SEPARATOR: &str = "tokenizer.ggml.seperator_token_id";
pub const PADDING: &str = "tokenizer.ggml.padding_token_id";
pub const MASK: &str = "tokenizer.ggml.mask_token_id";
pub const FIM_PAD: &str = "tokenizer.ggml.fim_pad_token_id";
pub const FIM_REPOSITORY: &str = "tokenizer.ggml.fim_rep_token_id";
pub const FIM_SEPARATOR: &str = "tokenizer.ggml.fim_sep_token_id";
pub const ADD_BOS: &str = "tokenizer.ggml.add_bos_token";
pub const ADD_EOS: &str = "tokenizer.ggml.add_eos_token";
pub const ADD_SEPARATOR: &str = "tokenizer.ggml.add_sep_token";
pub const ADD_SPACE_PREFIX: &str = "tokenizer.ggml.add_space_prefix";
pub const PREPEND_SCHEME: &str = "tokenizer.ggml.metaspace.prepend_scheme";
pub const NFC: &str = "tokenizer.ggml.normalizer.nfc";
pub const LOWERCASE: &str = "tokenizer.ggml.normalizer.lowercase";
pub const STRIP_ACCENTS: &str = "tokenizer.ggml.normalizer.strip_accents";
pub const COLLAPSE_SPACES: &str = "tokenizer.ggml.remove_extra_whitespaces";
pub const CHARACTER_MAP: &str = "tokenizer.ggml.precompiled_charsmap";
pub const TOKEN_TYPE_COUNT: &str = "tokenizer.ggml.token_type_count";
pub const CHAT_TEMPLATE: &str = "tokenizer.chat_template";
pub const CHAT_TEMPLATE_NAMES: &str = "tokenizer.chat_templates";
/// Our own: the tokens that end a reply, for a checkpoint that has more than the format has keys.
pub const MORE_END_TOKENS: &str = "tokenizer.oxherd.end_token_ids";
