//! Typed access to `config.json`. A null counts as absent, as it does in transformers.

use serde_json::{Map, Value};

use crate::{
    Error,
    keys::{MAX_CONTEXT, check_positive, check_size},
};

/// The configuration, or an object inside it.
pub struct Config<'a> {
    object: &'a Map<String, Value>,
    /// Leads to this object, as in `rope_scaling.`.
    path: String,
}

impl<'a> Config<'a> {
    pub fn new(value: &'a Value) -> Result<Self, Error> {
        let object =
            value.as_object().ok_or_else(|| Error::invalid("config.json", brief(value), "an object"))?;
        Ok(Self { object, path: String::new() })
    }

    /// The key, as an error names it.
    pub fn name(&self, key: &str) -> String {
        format!("{}{key} in config.json", self.path)
    }

    /// The transformers class, or else the model type.
    pub fn kind(&self) -> Result<&'a str, Error> {
        match self.typed("architectures", "a list of class names", |list| list.get(0)?.as_str())? {
            Some(class) => Ok(class),
            None => self.text("model_type")?.ok_or_else(|| self.missing("architectures")),
        }
    }

    pub fn missing(&self, key: &str) -> Error {
        Error::invalid(self.name(key), "absent", "given")
    }

    pub fn text(&self, key: &str) -> Result<Option<&'a str>, Error> {
        self.typed(key, "a string", Value::as_str)
    }

    pub fn flag(&self, key: &str, default: bool) -> Result<bool, Error> {
        Ok(self.typed(key, "true or false", Value::as_bool)?.unwrap_or(default))
    }

    pub fn number(&self, key: &str) -> Result<Option<f64>, Error> {
        self.typed(key, "a number", Value::as_f64)
    }

    pub fn positive(&self, key: &str) -> Result<Option<f64>, Error> {
        self.number(key)?.map(|number| check_positive(&self.name(key), number)).transpose()
    }

    /// A count from 1 to `max`, which may be written as `4096.0`.
    pub fn optional_size(&self, key: &str, max: usize) -> Result<Option<usize>, Error> {
        let whole = |value: &Value| value.as_f64().filter(|number| number.fract() == 0.0 && *number >= 0.0);
        let size = self.typed(key, "a whole number above zero", whole)?;
        size.map(|size| check_size(&self.name(key), size as usize, max)).transpose()
    }

    pub fn size(&self, key: &str, max: usize) -> Result<usize, Error> {
        self.optional_size(key, max)?.ok_or_else(|| self.missing(key))
    }

    /// An object that has at least one option.
    pub fn section(&self, key: &str) -> Result<Option<Self>, Error> {
        let object = self.typed(key, "an object", Value::as_object)?.filter(|object| !object.is_empty());
        Ok(object.map(|object| Self { object, path: format!("{}{key}.", self.path) }))
    }

    /// Refuses a checkpoint that has this option.
    pub fn refuse(&self, key: &str, feature: &str) -> Result<(), Error> {
        self.get(key).map_or(Ok(()), |_| Err(Error::unsupported(self.name(key), feature)))
    }

    /// Refuses a multiplier that is not 1.
    pub fn refuse_factor(&self, key: &str, feature: &str) -> Result<(), Error> {
        if self.number(key)? == Some(1.0) { Ok(()) } else { self.refuse(key, feature) }
    }

    /// Refuses any object within this one.
    pub fn refuse_sections(&self, feature: &str) -> Result<(), Error> {
        let section = self.object.iter().find(|(_, value)| value.is_object());
        section.map_or(Ok(()), |(key, _)| self.refuse(key, feature))
    }

    pub fn refuse_activation_but(&self, names: &[&str]) -> Result<(), Error> {
        match self.text("hidden_act")? {
            Some(name) if !names.contains(&name) => {
                self.refuse("hidden_act", &format!("the activation {name:?}"))
            }
            _ => Ok(()),
        }
    }

    /// Refuses a sliding window that would hide part of the context. Only a null turns it off.
    pub fn refuse_window(&self, default: usize, context: usize) -> Result<(), Error> {
        let key = "sliding_window";
        let window =
            if self.object.contains_key(key) { self.optional_size(key, MAX_CONTEXT)? } else { Some(default) };
        match window {
            Some(window) if window < context => {
                let feature = format!("a window of {window} tokens within a context of {context}");
                Err(Error::unsupported(self.name(key), feature))
            }
            _ => Ok(()),
        }
    }

    fn get(&self, key: &str) -> Option<&'a Value> {
        self.object.get(key).filter(|value| !value.is_null())
    }

    fn typed<T>(
        &self,
        key: &str,
        expected: &str,
        read: impl Fn(&'a Value) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        let read = |value| read(value).ok_or_else(|| Error::invalid(self.name(key), brief(value), expected));
        self.get(key).map(read).transpose()
    }
}

fn brief(value: &Value) -> String {
    format!("{:.60}", value.to_string())
}
