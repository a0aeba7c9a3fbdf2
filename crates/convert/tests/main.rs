//! Checkpoints made from the cases of `scripts/convert_fixture.py`.

mod checkpoint;
mod logits;
#[path = "../../models/src/tests/oracle.rs"]
mod oracle;
mod refusals;
mod writing;
