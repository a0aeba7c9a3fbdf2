//! Steps sequences through a model.
