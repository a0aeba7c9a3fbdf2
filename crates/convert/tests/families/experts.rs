//! The cases of `scripts/experts_fixture.py`.
