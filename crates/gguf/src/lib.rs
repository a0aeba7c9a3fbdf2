//! A checked reader and a writer for GGUF files.
