//! Model downloads and the model cache.
