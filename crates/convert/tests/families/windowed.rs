//! The cases of `scripts/windowed_fixture.py`.
