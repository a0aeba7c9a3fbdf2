//! Checkpoints made from the cases of `scripts/convert_fixture.py`.

mod checkpoint;
mod families;
mod family;
mod heads;
mod importance;
mod logits;
mod mixes;
#[path = "../../models/src/tests/oracle.rs"]
mod oracle;
mod quantize;
mod random;
mod refusals;
mod scales;
mod steps;
mod writing;
