//! Mixtures of experts.
