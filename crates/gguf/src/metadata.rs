use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::{Error, FromValue, Override, Scalar, Value, limits, split};

/// A file's keys and values, in order. Clones share the values, so a vocabulary is never copied.
#[derive(Clone, Debug, Default)]
pub struct Metadata {
    entries: Vec<Entry>,
    index: HashMap<String, usize>,
    /// Each overridden key, and whether the override has been read, through any clone.
    overrides: Vec<(String, Arc<AtomicBool>)>,
}

#[derive(Clone, Debug)]
struct Entry {
    key: String,
    value: Arc<Value>,
    /// Present while the value is an override's.
    was_read: Option<Arc<AtomicBool>>,
}

impl Metadata {
    /// Sets a key. One that is already there keeps its place.
    pub fn insert(&mut self, key: impl Into<String>, value: impl Into<Value>) {
        self.set(Entry { key: key.into(), value: Arc::new(value.into()), was_read: None });
    }

    fn set(&mut self, entry: Entry) {
        match self.index.get(&entry.key) {
            Some(&at) => self.entries[at] = entry,
            None => {
                self.index.insert(entry.key.clone(), self.entries.len());
                self.entries.push(entry);
            }
        }
    }

    /// Removes a key, if it is there.
    pub fn remove(&mut self, key: &str) {
        if let Some(removed) = self.index.remove(key) {
            self.entries.remove(removed);
            self.index.values_mut().filter(|at| **at > removed).for_each(|at| *at -= 1);
        }
    }

    fn entry(&self, key: &str) -> Option<&Entry> {
        self.index.get(key).map(|&at| &self.entries[at])
    }

    /// A key's value, whatever its type.
    pub fn value(&self, key: &str) -> Option<&Value> {
        let entry = self.entry(key)?;
        if let Some(was_read) = &entry.was_read {
            was_read.store(true, Relaxed);
        }
        Some(&entry.value)
    }

    /// Every key and value, in order. This does not count as using an override.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Value)> {
        self.entries.iter().map(|entry| (entry.key.as_str(), &*entry.value))
    }

    /// An optional key. A value of the wrong type, or out of `T`'s range, is an error.
    pub fn get<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<Option<T>, Error> {
        let mismatch = |found| Error::WrongType { key: key.to_owned(), found, wanted: T::wanted() };
        self.value(key).map(|value| T::from_value(value).map_err(mismatch)).transpose()
    }

    /// A key that must be there.
    pub fn require<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<T, Error> {
        self.get(key)?.ok_or_else(|| Error::MissingKey(key.to_owned()))
    }

    /// An optional key that holds either one value for all `layers`, or an array with one for each.
    pub fn per_layer<T: Scalar>(&self, key: &str, layers: usize) -> Result<Option<Vec<T>>, Error> {
        if layers as u64 > limits::LAYERS {
            return Err(Error::TooManyLayers(layers));
        }
        match self.value(key) {
            Some(Value::Array(array)) if array.len() == layers => self.get(key),
            Some(Value::Array(array)) => {
                Err(Error::LayerCount { key: key.to_owned(), found: array.len(), layers })
            }
            _ => Ok(self.get(key)?.map(|value| vec![value; layers])),
        }
    }

    /// Sets a key from an override, whose type must agree with the value that it replaces.
    ///
    /// A number or boolean may replace a per-layer array of its kind. The last override of a key wins.
    pub fn apply(&mut self, change: &Override) -> Result<(), Error> {
        let key = change.key();
        let value = Arc::new(change.replacing(self.entry(key).map(|entry| &*entry.value))?);
        let was_read = Arc::<AtomicBool>::default();
        self.overrides.retain(|(other, _)| other != key);
        self.overrides.push((key.to_owned(), was_read.clone()));
        self.set(Entry { key: key.to_owned(), value, was_read: Some(was_read) });
        Ok(())
    }

    /// Sets a key for good, as in a file that is to be written. A number keeps the type of the one that it
    /// replaces, and must fit it.
    pub fn edit(&mut self, change: &Override) -> Result<(), Error> {
        let key = change.key();
        if split::KEYS.contains(&key) {
            return Err(Error::ShardKey(key.to_owned()));
        }
        let value = change.for_file(self.value(key))?;
        self.insert(key, value);
        Ok(())
    }

    /// The keys whose overrides nothing has read, through this value or any clone: probably typos.
    pub fn unused_overrides(&self) -> Vec<String> {
        self.overrides.iter().filter(|(_, read)| !read.load(Relaxed)).map(|(key, _)| key.clone()).collect()
    }
}

impl PartialEq for Metadata {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}
