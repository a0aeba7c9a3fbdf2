//! Oxherd's graph: ops, builder, batches, passes and the device trait.
