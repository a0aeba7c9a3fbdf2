use std::io::{self, Write};

use indicatif::{HumanBytes, HumanCount};
use oxherd::{
    Contents, LoadOptions,
    gguf::{Tensor, Value},
};
use serde_json::{Map, Value as Json, json};

use crate::{args::Inspect, error::Error, terminal};

pub fn run(args: &Inspect) -> Result<(), Error> {
    let options =
        LoadOptions { check_tensors: args.check_tensors, ..super::fetch_options(&args.model.which) };
    let contents = oxherd::inspect(super::named_source(&args.model)?, &options)?;
    terminal::print(|out| match args.json {
        true => writeln!(out, "{}", terminal::printable(&as_json(&contents).to_string())),
        false => write_tables(out, &contents),
    })
}

fn write_tables(out: &mut impl Write, contents: &Contents) -> io::Result<()> {
    let Contents { files, metadata, tensors } = contents;
    for file in files {
        writeln!(out, "{}", terminal::printable(&file.to_string_lossy()))?;
    }
    writeln!(out, "\n{} metadata keys", metadata.iter().len())?;
    let rows = metadata.iter().map(|(key, value)| [key.to_owned(), value.type_name(), value.to_string()]);
    terminal::table(out, &rows.collect::<Vec<_>>())?;

    let sum = |size: fn(&Tensor) -> usize| tensors.iter().map(|tensor| size(tensor) as u64).sum();
    let (values, bytes) = (sum(|tensor| tensor.shape.iter().product()), sum(|tensor| tensor.data.len()));
    writeln!(out, "\n{} tensors, {} values, {}", tensors.len(), HumanCount(values), HumanBytes(bytes))?;
    let row = |Tensor { name, data_type, shape, data }: &Tensor| {
        [name.clone(), data_type.to_string(), format!("{shape:?}"), HumanBytes(data.len() as u64).to_string()]
    };
    terminal::table(out, &tensors.iter().map(row).collect::<Vec<_>>())
}

fn as_json(contents: &Contents) -> Json {
    let tensor = |Tensor { name, data_type, shape, data }: &Tensor| json!({"name": name, "type": data_type.to_string(), "shape": shape, "bytes": data.len()});
    let metadata = contents.metadata.iter().map(|(key, value)| (key.to_owned(), value_as_json(value)));
    json!({
        "files": contents.files.iter().map(|file| file.to_string_lossy()).collect::<Json>(),
        "metadata": metadata.collect::<Map<_, _>>(),
        "tensors": contents.tensors.iter().map(tensor).collect::<Json>(),
    })
}

fn value_as_json(value: &Value) -> Json {
    match value {
        Value::String(text) => json!(text),
        Value::Bytes(bytes) => json!({"bytes": bytes}),
        Value::Array(array) => array.iter().map(|element| value_as_json(&element)).collect(),
        // Numbers and booleans display as JSON, but for NaN and the infinities, which stay text.
        scalar => scalar.to_string().parse().unwrap_or_else(|_| json!(scalar.to_string())),
    }
}
