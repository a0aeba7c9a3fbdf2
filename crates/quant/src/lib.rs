//! GGUF block formats: decoding and encoding.
