//! An architecture's own metadata keys, read with their limits.

use oxherd_gguf::{FromValue, Metadata, Scalar};

use crate::Error;

/// Limits far above any real model, under which no product of two sizes overflows.
pub const MAX_SIZE: usize = 1 << 24;
pub const MAX_LAYERS: usize = 4096;
pub const MAX_HEAD_WIDTH: usize = 1 << 16;
/// Rotary positions are `i32`.
pub const MAX_CONTEXT: usize = i32::MAX as usize;

/// Reads `llama.block_count` as `block_count`.
#[derive(Clone, Copy)]
pub struct Keys<'a> {
    pub metadata: &'a Metadata,
    pub architecture: &'a str,
}

impl<'a> Keys<'a> {
    pub fn name(&self, key: &str) -> String {
        format!("{}.{key}", self.architecture)
    }

    pub fn get<T: FromValue<'a>>(&self, key: &str) -> Result<Option<T>, Error> {
        Ok(self.metadata.get(&self.name(key))?)
    }

    pub fn require<T: FromValue<'a>>(&self, key: &str) -> Result<T, Error> {
        Ok(self.metadata.require(&self.name(key))?)
    }

    /// A count from 1 to `max`.
    pub fn size(&self, key: &str, max: usize) -> Result<usize, Error> {
        check_size(&self.name(key), self.require(key)?, max)
    }

    pub fn optional_size(&self, key: &str, max: usize) -> Result<Option<usize>, Error> {
        self.get(key)?.map(|size| check_size(&self.name(key), size, max)).transpose()
    }

    /// A layer's count, from a key that holds one for all layers or one for each.
    pub fn optional_layer_size(&self, key: &str, layer: usize) -> Result<Option<usize>, Error> {
        self.per_layer::<usize>(key)?
            .map(|sizes| check_size(&self.name(key), sizes[layer], MAX_SIZE))
            .transpose()
    }

    pub fn layer_size(&self, key: &str, layer: usize) -> Result<usize, Error> {
        // For an absent key, `size` gives the error.
        self.optional_layer_size(key, layer)?.map_or_else(|| self.size(key, MAX_SIZE), Ok)
    }

    /// One value for each layer, from a key that holds one for all layers or one for each.
    pub fn per_layer<T: Scalar>(&self, key: &str) -> Result<Option<Vec<T>>, Error> {
        Ok(self.metadata.per_layer(&self.name(key), self.size("block_count", MAX_LAYERS)?)?)
    }

    /// A finite number above zero.
    pub fn positive(&self, key: &str) -> Result<Option<f64>, Error> {
        self.get::<f32>(key)?.map(|number| check_positive(&self.name(key), number.into())).transpose()
    }

    /// Refuses a model whose `key` is anything but `neutral`.
    pub fn refuse_unless<T>(&self, key: &str, neutral: T, feature: &str) -> Result<(), Error>
    where
        T: FromValue<'a> + PartialEq,
    {
        match self.get::<T>(key)? {
            Some(value) if value != neutral => Err(Error::unsupported(self.name(key), feature)),
            _ => Ok(()),
        }
    }
}

pub fn check_size(setting: &str, size: usize, max: usize) -> Result<usize, Error> {
    if !(1..=max).contains(&size) {
        return Err(Error::invalid(setting, size, format_args!("from 1 to {max}")));
    }
    Ok(size)
}

pub fn check_positive(setting: &str, number: f64) -> Result<f64, Error> {
    if !(number.is_finite() && number > 0.0) {
        return Err(Error::invalid(setting, number, "a finite number above zero"));
    }
    Ok(number)
}
