//! The layers of encoders.
