//! Lists that a template can append to and pop from, as Kimi's does. transformers' sandbox refuses that.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use minijinja::value::{Enumerator, Object, ObjectRepr, ValueKind, ValueOrKwargs, from_args};
use minijinja::{Error, ErrorKind, State, Value};

use super::python::invalid;

/// Jinja's `namespace`, with each empty list made one that can change.
pub(super) fn namespace(defaults: Option<ValueOrKwargs>) -> Result<Value, Error> {
    let mut pairs = Vec::new();
    if let Some(defaults) = defaults.map(ValueOrKwargs::into_value) {
        for key in defaults.try_iter()? {
            let value = defaults.get_item(&key)?;
            let is_empty_list = value.kind() == ValueKind::Seq && !value.is_true();
            pairs.push((key, if is_empty_list { Value::from_object(List::default()) } else { value }));
        }
    }
    let (defaults,) = from_args(&[Value::from_pairs(pairs)])?;
    minijinja::functions::namespace(defaults)
}

#[derive(Debug, Default)]
struct List(Mutex<Vec<Value>>);

impl List {
    fn items(&self) -> MutexGuard<'_, Vec<Value>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Object for List {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.items().get(key.as_usize()?).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(self.items().len())
    }

    fn call_method(self: &Arc<Self>, state: &mut State, name: &str, args: &[Value]) -> Result<Value, Error> {
        let mut items = self.items();
        match (name, args) {
            // A list that held another could come to hold itself.
            ("append", [item]) if item.as_object().is_some() => {
                Err(invalid("only strings and numbers can be appended to a list"))
            }
            ("append", [item]) => {
                items.push(item.clone());
                Ok(().into())
            }
            ("pop", [] | [_]) => {
                state.consume_fuel(items.len() as u64 / 4)?;
                let index = args.first().map_or(Some(-1), Value::as_i64);
                let index = index.map(|index| if index < 0 { index + items.len() as i64 } else { index });
                let index = index.and_then(|index| usize::try_from(index).ok()).filter(|&i| i < items.len());
                index.map(|index| items.remove(index)).ok_or_else(|| invalid("pop's index is out of range"))
            }
            _ => Err(ErrorKind::UnknownMethod.into()),
        }
    }
}
