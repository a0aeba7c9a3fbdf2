//! Metadata values, and their form in a file.

use std::fmt;

use crate::input::Input;
use crate::{Fault, limits};

/// How a value lies in a file, after its type's id.
pub(crate) trait Stored: Sized {
    /// The least room that one takes, which bounds how many a file can hold.
    const MIN_BYTES: u64;

    fn read(input: &mut Input) -> Result<Self, Fault>;
    fn write(&self, out: &mut Vec<u8>);
}

macro_rules! stored_numbers {
    ($($type:ty),*) => {$(
        impl Stored for $type {
            const MIN_BYTES: u64 = size_of::<Self>() as u64;

            fn read(input: &mut Input) -> Result<Self, Fault> {
                input.fixed().map(Self::from_le_bytes)
            }

            fn write(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(&self.to_le_bytes());
            }
        }
    )*};
}
stored_numbers!(u8, i8, u16, i16, u32, i32, u64, i64, f32, f64);

impl Stored for bool {
    const MIN_BYTES: u64 = 1;

    fn read(input: &mut Input) -> Result<Self, Fault> {
        match u8::read(input)? {
            byte @ 0..=1 => Ok(byte == 1),
            byte => Err(Fault::Boolean(byte)),
        }
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.push(u8::from(*self));
    }
}

/// A string's bytes.
impl Stored for Vec<u8> {
    const MIN_BYTES: u64 = 8;

    fn read(input: &mut Input) -> Result<Self, Fault> {
        let len = u64::read(input)?;
        input.bytes(len)
    }

    fn write(&self, out: &mut Vec<u8>) {
        write_string(self, out);
    }
}

pub(crate) fn write_string(bytes: &[u8], out: &mut Vec<u8>) {
    (bytes.len() as u64).write(out);
    out.extend_from_slice(bytes);
}

const STRING: u32 = 8;
const ARRAY: u32 = 9;

macro_rules! values {
    ($($variant:ident($type:ty) = $id:literal,)*) => {
        /// One metadata value.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Value {
            $(
                #[doc = concat!("One `", stringify!($type), "`.")]
                $variant($type),
            )*
            /// Text.
            String(String),
            /// A string that is not UTF-8, as the format says it should be. It is kept exactly, so
            /// that the file opens and is copied unchanged; reading it as text is an error.
            Bytes(Vec<u8>),
            /// Values of one type.
            Array(Array),
        }

        /// Metadata values of one type.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Array {
            $(
                #[doc = concat!("Each a `", stringify!($type), "`.")]
                $variant(Vec<$type>),
            )*
            /// Texts.
            String(Vec<String>),
            /// Strings of which at least one is not UTF-8; see [`Value::Bytes`].
            Bytes(Vec<Vec<u8>>),
            /// Arrays, each with a type of its own.
            Array(Vec<Array>),
        }

        $(
            impl From<$type> for Value {
                fn from(value: $type) -> Self {
                    Self::$variant(value)
                }
            }

            impl From<Vec<$type>> for Value {
                fn from(values: Vec<$type>) -> Self {
                    Self::Array(Array::$variant(values))
                }
            }
        )*

        impl Value {
            /// The type as messages name it, such as `u32` or `[string; 32000]`.
            pub fn type_name(&self) -> String {
                match self {
                    $(Self::$variant(_) => stringify!($type).to_owned(),)*
                    Self::String(_) | Self::Bytes(_) => "string".to_owned(),
                    Self::Array(array) => format!("[{}; {}]", array.element_name(), array.len()),
                }
            }

            /// Reads a type's id and a value of that type.
            pub(crate) fn read(input: &mut Input) -> Result<Self, Fault> {
                Ok(match u32::read(input)? {
                    $($id => Self::$variant(Stored::read(input)?),)*
                    STRING => Self::from_string_bytes(Stored::read(input)?),
                    ARRAY => Self::Array(Array::read(input, 1)?),
                    id => return Err(Fault::ValueType(id)),
                })
            }

            /// Writes the type's id and the value.
            pub(crate) fn write(&self, out: &mut Vec<u8>) -> Result<(), Fault> {
                match self {
                    $(Self::$variant(value) => value.write(tagged($id, out)),)*
                    Self::String(text) => write_string(text.as_bytes(), tagged(STRING, out)),
                    Self::Bytes(bytes) => write_string(bytes, tagged(STRING, out)),
                    Self::Array(array) => array.write(tagged(ARRAY, out), 1)?,
                }
                Ok(())
            }
        }

        impl fmt::Display for Value {
            /// One line: strings are quoted and escaped, and long strings and arrays are shortened.
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    $(Self::$variant(value) => write!(f, "{value:?}"),)*
                    Self::String(text) => match text.char_indices().nth(SHOWN_CHARS) {
                        None => write!(f, "{text:?}"),
                        Some((end, _)) => write!(f, "{:?}... ({} bytes)", &text[..end], text.len()),
                    },
                    Self::Bytes(bytes) => match bytes.len() {
                        ..=SHOWN_CHARS => write!(f, "\"{}\"", bytes.escape_ascii()),
                        len => write!(f, "\"{}\"... ({len} bytes)", bytes[..SHOWN_CHARS].escape_ascii()),
                    },
                    Self::Array(array) => array.fmt(f),
                }
            }
        }

        impl Array {
            /// The number of elements.
            pub fn len(&self) -> usize {
                match self {
                    $(Self::$variant(values) => values.len(),)*
                    Self::String(values) => values.len(),
                    Self::Bytes(values) => values.len(),
                    Self::Array(values) => values.len(),
                }
            }

            /// A copy of each element.
            pub fn iter(&self) -> impl ExactSizeIterator<Item = Value> {
                (0..self.len()).map(move |i| match self {
                    $(Self::$variant(values) => Value::$variant(values[i]),)*
                    Self::String(values) => Value::String(values[i].clone()),
                    Self::Bytes(values) => Value::from_string_bytes(values[i].clone()),
                    Self::Array(values) => Value::Array(values[i].clone()),
                })
            }

            fn element_name(&self) -> &'static str {
                match self {
                    $(Self::$variant(_) => stringify!($type),)*
                    Self::String(_) | Self::Bytes(_) => "string",
                    Self::Array(_) => "array",
                }
            }

            fn read(input: &mut Input, depth: u64) -> Result<Self, Fault> {
                let (id, len) = (u32::read(input)?, u64::read(input)?);
                check_array(len, depth)?;
                Ok(match id {
                    $($id => Self::$variant(input.list(len, <$type>::MIN_BYTES, Stored::read)?),)*
                    STRING => Self::from_string_bytes(input.list(len, Vec::MIN_BYTES, Stored::read)?),
                    ARRAY => Self::Array(input.list(len, 12, |input| Self::read(input, depth + 1))?),
                    id => return Err(Fault::ValueType(id)),
                })
            }

            fn write(&self, out: &mut Vec<u8>, depth: u64) -> Result<(), Fault> {
                check_array(self.len() as u64, depth)?;
                let id = match self {
                    $(Self::$variant(_) => $id,)*
                    Self::String(_) | Self::Bytes(_) => STRING,
                    Self::Array(_) => ARRAY,
                };
                (self.len() as u64).write(tagged(id, out));
                match self {
                    $(Self::$variant(values) => values.iter().for_each(|value| value.write(out)),)*
                    Self::String(texts) => texts.iter().for_each(|text| write_string(text.as_bytes(), out)),
                    Self::Bytes(strings) => strings.iter().for_each(|bytes| bytes.write(out)),
                    Self::Array(arrays) => arrays.iter().try_for_each(|array| array.write(out, depth + 1))?,
                }
                Ok(())
            }
        }
    };
}

values! {
    U8(u8) = 0,
    I8(i8) = 1,
    U16(u16) = 2,
    I16(i16) = 3,
    U32(u32) = 4,
    I32(i32) = 5,
    F32(f32) = 6,
    Bool(bool) = 7,
    U64(u64) = 10,
    I64(i64) = 11,
    F64(f64) = 12,
}

const SHOWN_CHARS: usize = 120;
const SHOWN_ELEMENTS: usize = 8;

fn tagged(id: u32, out: &mut Vec<u8>) -> &mut Vec<u8> {
    id.write(out);
    out
}

fn check_array(len: u64, depth: u64) -> Result<(), Fault> {
    limits::check("array length", len, limits::ARRAY_LEN)?;
    limits::check("nesting of arrays", depth, limits::ARRAY_DEPTH)
}

impl Value {
    fn from_string_bytes(bytes: Vec<u8>) -> Self {
        String::from_utf8(bytes).map_or_else(|error| Self::Bytes(error.into_bytes()), Self::String)
    }

    /// The value of an integer of any width.
    pub(crate) fn integer(&self) -> Option<i128> {
        Some(match *self {
            Self::U8(n) => n.into(),
            Self::I8(n) => n.into(),
            Self::U16(n) => n.into(),
            Self::I16(n) => n.into(),
            Self::U32(n) => n.into(),
            Self::I32(n) => n.into(),
            Self::U64(n) => n.into(),
            Self::I64(n) => n.into(),
            _ => return None,
        })
    }
}

impl Array {
    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn from_string_bytes(strings: Vec<Vec<u8>>) -> Self {
        if strings.iter().all(|bytes| str::from_utf8(bytes).is_ok()) {
            Self::String(strings.into_iter().flat_map(String::from_utf8).collect())
        } else {
            Self::Bytes(strings)
        }
    }
}

impl fmt::Display for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown: Vec<_> = self.iter().take(SHOWN_ELEMENTS).map(|value| value.to_string()).collect();
        match self.len() {
            ..=SHOWN_ELEMENTS => write!(f, "[{}]", shown.join(", ")),
            len => write!(f, "[{}, ...] ({len} values)", shown.join(", ")),
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::String(text.to_owned())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::String(text)
    }
}

impl From<Vec<String>> for Value {
    fn from(texts: Vec<String>) -> Self {
        Self::Array(Array::String(texts))
    }
}

impl From<Vec<&str>> for Value {
    fn from(texts: Vec<&str>) -> Self {
        Self::Array(Array::String(texts.into_iter().map(str::to_owned).collect()))
    }
}

impl From<Array> for Value {
    fn from(array: Array) -> Self {
        Self::Array(array)
    }
}
