//! The cases of `scripts/qwen4exp_fixture.py`.
