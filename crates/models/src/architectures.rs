//! The registry of architectures.

mod dense;
mod encoders;
mod experts;
mod hybrid;
mod recurrent;
mod sparse;
mod windowed;

use crate::{
    Error,
    checkpoint::{Config, Mapping},
    heads::Head,
    loader::Loader,
};

pub const HEADS: [Head; 4] = [
    hybrid::qwen35::HEAD,
    hybrid::qwen35moe::HEAD,
    experts::deepseek2::HEAD,
    windowed::gemma4::assistant::HEAD,
];

/// Each family lists its own.
fn all() -> impl Iterator<Item = &'static Architecture> {
    [dense::ALL, windowed::ALL, experts::ALL, hybrid::ALL, sparse::ALL, recurrent::ALL, encoders::ALL]
        .into_iter()
        .flatten()
}

/// All that is particular to one architecture.
pub struct Architecture {
    /// Its `general.architecture`, and the prefix of its keys.
    pub name: &'static str,
    /// Describes the model to the builder.
    pub build: fn(&mut Loader) -> Result<(), Error>,
    /// The `architectures` of `config.json` that it runs, each with its `model_type`.
    pub classes: &'static [(&'static str, &'static str)],
    /// Turns `config.json` into metadata, and says where the checkpoint keeps each tensor.
    pub import: fn(&Config, &mut Mapping) -> Result<(), Error>,
}

pub fn named(name: &str) -> Result<&'static Architecture, Error> {
    all().find(|known| known.name == name).ok_or_else(|| match HEADS.iter().any(|head| head.name == name) {
        true => Error::OnlyHead(name.to_owned()),
        false => Error::Architecture(name.to_owned()),
    })
}

/// The architecture of a transformers class or model type, and that model type.
pub fn of_checkpoint(kind: &str) -> Result<(&'static Architecture, &'static str), Error> {
    let found = all().find_map(|known| {
        let class = known.classes.iter().find(|&&(class, model_type)| kind == class || kind == model_type);
        class.map(|&(_, model_type)| (known, model_type))
    });
    found.ok_or_else(|| Error::Class(kind.to_owned()))
}

pub fn names() -> String {
    all().map(|known| known.name).collect::<Vec<_>>().join(", ")
}

pub fn classes() -> String {
    all().flat_map(|known| known.classes).map(|&(class, _)| class).collect::<Vec<_>>().join(", ")
}
