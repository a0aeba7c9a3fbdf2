//! Mixers that keep their state in a slot.
