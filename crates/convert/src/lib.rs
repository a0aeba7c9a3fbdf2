//! Converts Hugging Face checkpoints to GGUF.
