//! Attention that caches a latent.
