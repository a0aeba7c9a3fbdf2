//! The cases of `scripts/hybrid_fixture.py`.
