//! Runs GGUF language models, fast and with the same answer every time.
