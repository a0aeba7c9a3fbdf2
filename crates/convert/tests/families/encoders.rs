//! The cases of `scripts/encoders_fixture.py`.
