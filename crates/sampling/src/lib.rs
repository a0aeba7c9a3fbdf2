//! Samplers: logits in, token out.
