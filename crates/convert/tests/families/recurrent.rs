//! The cases of `scripts/recurrent_fixture.py`.
