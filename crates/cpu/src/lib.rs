//! Oxherd's CPU back end.
