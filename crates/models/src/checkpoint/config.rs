//! Typed access to `config.json`. A null counts as absent, as it does in transformers.

use serde_json::{Map, Value};

use crate::{
    Error,
    keys::{MAX_CONTEXT, check_positive, check_size},
};

/// Reads a JSON file of the checkpoint by its path within the folder. An error is the reason, as text.
pub type SideFiles<'a> = dyn Fn(&str) -> Result<Option<Value>, String> + 'a;

/// The configuration, or an object inside it.
#[derive(Clone)]
pub struct Config<'a> {
    object: &'a Map<String, Value>,
    /// Leads to this object, as in `rope_scaling.`.
    path: String,
    file: &'a str,
    side_files: &'a SideFiles<'a>,
}

impl<'a> Config<'a> {
    pub fn new(value: &'a Value, side_files: &'a SideFiles) -> Result<Self, Error> {
        Self::within("config.json", value, side_files)
    }

    fn within(file: &'a str, value: &'a Value, side_files: &'a SideFiles) -> Result<Self, Error> {
        let object = value.as_object().ok_or_else(|| Error::invalid(file, brief(value), "an object"))?;
        Ok(Self { object, path: String::new(), file, side_files })
    }

    /// Another JSON file of the checkpoint, if it is there.
    pub fn side_file(&self, file: &str) -> Result<Option<Value>, Error> {
        (self.side_files)(file).map_err(Error::SideFile)
    }

    /// Typed access to an object of a [`side_file`](Self::side_file).
    pub fn of_file(&self, file: &'a str, value: &'a Value) -> Result<Self, Error> {
        Self::within(file, value, self.side_files)
    }

    /// The language model's options: `text_config`, or else these.
    pub fn text_model(&self) -> Result<Self, Error> {
        Ok(self.section("text_config")?.unwrap_or_else(|| self.clone()))
    }

    /// The key, as an error names it.
    pub fn name(&self, key: &str) -> String {
        format!("{}{key} in {}", self.path, self.file)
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
        let size = self.typed(key, "a whole number above zero", whole)?;
        size.map(|size| check_size(&self.name(key), size, max)).transpose()
    }

    pub fn size(&self, key: &str, max: usize) -> Result<usize, Error> {
        self.optional_size(key, max)?.ok_or_else(|| self.missing(key))
    }

    /// A count from 0 to `max`.
    pub fn count(&self, key: &str, max: usize) -> Result<Option<usize>, Error> {
        self.typed(key, &format!("a whole number up to {max}"), |value| {
            whole(value).filter(|&count| count <= max)
        })
    }

    /// The size under the first of these keys that is given, for an option with several spellings.
    pub fn size_under(&self, keys: &[&str], max: usize) -> Result<usize, Error> {
        self.size(keys.iter().find(|key| self.get(key).is_some()).unwrap_or(&keys[0]), max)
    }

    pub fn counts(&self, key: &str) -> Result<Option<Vec<usize>>, Error> {
        self.typed(key, "a list of whole numbers", |list| list.as_array()?.iter().map(whole).collect())
    }

    pub fn texts(&self, key: &str) -> Result<Option<Vec<&'a str>>, Error> {
        self.typed(key, "a list of strings", |list| list.as_array()?.iter().map(Value::as_str).collect())
    }

    /// Whether the option is written out as null, which for a few differs from leaving it out.
    pub fn is_null(&self, key: &str) -> bool {
        self.object.get(key).is_some_and(Value::is_null)
    }

    /// Refuses a flag that is not `neutral`.
    pub fn refuse_unless(&self, key: &str, neutral: bool, feature: &str) -> Result<(), Error> {
        if self.flag(key, neutral)? == neutral { Ok(()) } else { self.refuse(key, feature) }
    }

    /// An object that has at least one option.
    pub fn section(&self, key: &str) -> Result<Option<Self>, Error> {
        let object = self.typed(key, "an object", Value::as_object)?.filter(|object| !object.is_empty());
        Ok(object.map(|object| Self { object, path: format!("{}{key}.", self.path), ..*self }))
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

    pub fn get(&self, key: &str) -> Option<&'a Value> {
        self.object.get(key).filter(|value| !value.is_null())
    }

    pub fn typed<T>(
        &self,
        key: &str,
        expected: &str,
        read: impl Fn(&'a Value) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        let read = |value| read(value).ok_or_else(|| Error::invalid(self.name(key), brief(value), expected));
        self.get(key).map(read).transpose()
    }
}

fn whole(value: &Value) -> Option<usize> {
    value.as_f64().filter(|number| number.fract() == 0.0 && *number >= 0.0).map(|number| number as usize)
}

fn brief(value: &Value) -> String {
    format!("{:.60}", value.to_string())
}
