//! The Rust types that a metadata value can be read as.

use crate::{Array, Value};

/// A type that [`Metadata::get`](crate::Metadata::get) can return.
///
/// Integers convert across widths when they fit, and floats across widths. Nothing else converts.
/// `Vec<&[u8]>` reads an array of strings whether or not they are UTF-8.
pub trait FromValue<'a>: Sized {
    /// The type's name, for messages.
    fn wanted() -> String;

    /// The converted value, or a description of what was found instead.
    fn from_value(value: &'a Value) -> Result<Self, String>;
}

/// A type that one element of an array can be read as.
pub trait Scalar: for<'a> FromValue<'a> + Clone {}

fn describe(value: &Value) -> String {
    match value {
        Value::Bytes(_) => format!("a string that is not UTF-8 ({value})"),
        Value::Array(_) => value.type_name(),
        _ => format!("{} {value}", value.type_name()),
    }
}

macro_rules! scalars {
    ($($type:ty => $name:expr, $convert:expr;)*) => {$(
        impl Scalar for $type {}

        impl FromValue<'_> for $type {
            fn wanted() -> String {
                $name.to_owned()
            }

            fn from_value(value: &Value) -> Result<Self, String> {
                let convert: fn(&Value) -> Option<Self> = $convert;
                convert(value).ok_or_else(|| describe(value))
            }
        }
    )*};
}

macro_rules! integers {
    ($($type:ty),*) => {
        scalars!($($type => stringify!($type), |value| value.integer()?.try_into().ok();)*);
    };
}

integers!(u8, i8, u16, i16, u32, i32, u64, i64, usize);

scalars! {
    f32 => "f32", |value| match *value {
        Value::F32(x) => Some(x),
        Value::F64(x) => Some(x as f32).filter(|narrow| narrow.is_finite() == x.is_finite()),
        _ => None,
    };
    f64 => "f64", |value| match *value {
        Value::F32(x) => Some(x.into()),
        Value::F64(x) => Some(x),
        _ => None,
    };
    bool => "bool", |value| if let Value::Bool(flag) = *value { Some(flag) } else { None };
    String => "string", |value| if let Value::String(text) = value { Some(text.clone()) } else { None };
}

impl<'a> FromValue<'a> for &'a str {
    fn wanted() -> String {
        String::wanted()
    }

    fn from_value(value: &'a Value) -> Result<Self, String> {
        if let Value::String(text) = value { Ok(text) } else { Err(describe(value)) }
    }
}

impl<T: Scalar> FromValue<'_> for Vec<T> {
    fn wanted() -> String {
        format!("an array of {}", T::wanted())
    }

    fn from_value(value: &Value) -> Result<Self, String> {
        let Value::Array(array) = value else { return Err(describe(value)) };
        let convert = |(i, element)| T::from_value(&element).map_err(|found| format!("{found} at index {i}"));
        array.iter().enumerate().map(convert).collect()
    }
}

impl<'a> FromValue<'a> for &'a [String] {
    fn wanted() -> String {
        Vec::<String>::wanted()
    }

    fn from_value(value: &'a Value) -> Result<Self, String> {
        match value {
            Value::Array(Array::String(texts)) => Ok(texts),
            // Reading it element by element finds the one to blame.
            _ => Err(Vec::<String>::from_value(value).err().unwrap_or_else(|| describe(value))),
        }
    }
}

impl<'a> FromValue<'a> for Vec<&'a [u8]> {
    fn wanted() -> String {
        Vec::<String>::wanted()
    }

    fn from_value(value: &'a Value) -> Result<Self, String> {
        match value {
            Value::Array(Array::String(texts)) => Ok(texts.iter().map(String::as_bytes).collect()),
            Value::Array(Array::Bytes(strings)) => Ok(strings.iter().map(Vec::as_slice).collect()),
            _ => Err(describe(value)),
        }
    }
}
