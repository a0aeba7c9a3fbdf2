//! Model architectures, as graphs.
