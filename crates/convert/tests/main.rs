//! Checkpoints made from the cases of `scripts/convert_fixture.py`.

mod checkpoint;
mod families;
mod family;
mod importance;
mod logits;
#[path = "../../models/src/tests/oracle.rs"]
mod oracle;
mod random;
mod refusals;
mod steps;
mod writing;
