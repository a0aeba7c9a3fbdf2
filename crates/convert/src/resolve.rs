//! Finds the tensors that a source reads, and checks every shape on the way to the model's.

use std::collections::HashSet;

use oxherd_gguf::TensorData;
use oxherd_models::checkpoint::{Entry, Names, Source};
use oxherd_quant::DataType;
use safetensors::Dtype;

use crate::{
    Error,
    shards::{Shards, Stored},
    view::{MXFP4_CODES, Step, View, f32_bytes},
};

pub struct Resolver<'a> {
    shards: &'a Shards,
    names: &'a Names,
    used: HashSet<&'a str>,
}

/// What a source is resolved for.
#[derive(Clone, Copy)]
struct Place<'a> {
    entry: &'a Entry,
    /// What `*` stands for.
    index: usize,
}

impl<'a> Resolver<'a> {
    pub fn new(shards: &'a Shards, names: &'a Names) -> Self {
        Self { shards, names, used: HashSet::new() }
    }

    /// An entry's values, unless it is optional and absent.
    pub fn entry(&mut self, entry: &Entry) -> Result<Option<View>, Error> {
        let view = match self.view(&entry.source, Place { entry, index: 0 }) {
            Err(Error::MissingTensor { .. }) if !entry.required => return Ok(None),
            view => view?,
        };
        let expected = stored_shape(entry);
        let squeezed = |shape: &[usize]| shape.iter().copied().filter(|&size| size != 1).collect::<Vec<_>>();
        if squeezed(&view.shape) == squeezed(&expected) || matches!(entry.source, Source::Computed(_)) {
            return Ok(Some(view));
        }
        let name = if view.stored().is_some() {
            view.name
        } else {
            format!("{}, made from {},", entry.name, view.name)
        };
        Err(Error::TensorShape { name, found: view.shape, expected })
    }

    pub fn refuse_unused(&self) -> Result<(), Error> {
        let mut unused = self
            .shards
            .tensors
            .keys()
            .filter(|name| !self.used.contains(name.as_str()) && !self.names.skips(name));
        unused
            .next()
            .map_or(Ok(()), |name| Err(Error::UnusedTensor { name: name.clone(), others: unused.count() }))
    }

    fn find(&mut self, name: &str, place: Place) -> Result<(&'a String, &'a Stored), Error> {
        let layer = place.entry.layer.unwrap_or(0);
        let name = name.replace('#', &layer.to_string()).replace('*', &place.index.to_string());
        let found = self.names.spellings(&name).find_map(|name| self.shards.tensors.get_key_value(&name));
        let (name, stored) =
            found.ok_or_else(|| Error::MissingTensor { name, expected: stored_shape(place.entry) })?;
        if stored.shape.contains(&0) {
            return Err(Error::tensor(name, "it is empty"));
        }
        self.used.insert(name);
        Ok((name, stored))
    }

    fn view(&mut self, source: &Source, place: Place) -> Result<View, Error> {
        Ok(match source {
            Source::Stored(name) => {
                let (name, Stored { dtype, shape, data }) = self.find(name, place)?;
                let data_type = match dtype {
                    Dtype::F32 => DataType::F32,
                    Dtype::F16 => DataType::F16,
                    Dtype::BF16 => DataType::BF16,
                    _ => {
                        return Err(Error::tensor(
                            name,
                            format!("its type is {dtype}, not F32, F16 or BF16"),
                        ));
                    }
                };
                leaf(name, data_type, shape.clone(), Step::Stored(data.clone()))
            }
            Source::Computed(values) => {
                let data = TensorData::from_bytes(f32_bytes(values.iter().copied()));
                leaf(&place.entry.name, DataType::F32, vec![values.len()], Step::Stored(data))
            }
            Source::Mxfp4 { blocks, scales } => {
                mxfp4(self.find(blocks, place)?, self.find(scales, place)?.1)?
            }
            Source::Or(first, second) => {
                let before = self.used.len();
                match self.view(first, place) {
                    Err(Error::MissingTensor { .. }) if self.used.len() == before => {
                        self.view(second, place)?
                    }
                    view => view?,
                }
            }
            Source::Stack { count, each } => {
                let mut parts = Vec::new();
                for index in 0..*count {
                    parts.push(self.view(each, Place { index, ..place })?);
                    parts[index].shape.insert(0, 1);
                }
                join(parts.first().map_or(0, |part| part.shape.len() - 1), parts, place)?
            }
            Source::Join { axis, parts } => join(
                *axis,
                parts.iter().map(|part| self.view(part, place)).collect::<Result<_, _>>()?,
                place,
            )?,
            Source::Reshape { source, shape } => {
                let view = self.view(source, place)?;
                let len = shape.iter().try_fold(1_usize, |len, &size| len.checked_mul(size));
                if len != Some(view.len())
                    || !shape.last().unwrap_or(&1).is_multiple_of(view.data_type.block_len())
                {
                    return Err(misshapen(view, shape.clone()));
                }
                View { shape: shape.clone(), ..view }
            }
            Source::Transpose(source) => {
                let view = self.view(source, place)?;
                let (columns, rows) = (position(&view, 0)?, position(&view, 1)?);
                let (mut shape, sizes) = (view.shape.clone(), [view.shape[rows], view.shape[columns]]);
                shape.swap(rows, columns);
                View { shape, ..wrap(view, |view| Step::Transpose(view, sizes)) }
            }
            Source::Pick { source, axis, of, count, index } => {
                let view = self.view(source, place)?;
                let (at, mut shape) = (position(&view, *axis)?, view.shape.clone());
                let of = of.unwrap_or(shape[at]);
                if std::mem::replace(&mut shape[at], of) != of {
                    return Err(misshapen(view, shape));
                }
                let places: Vec<usize> = (0..count.unwrap_or(of)).map(&*index.0).collect();
                if places.is_empty() || places.iter().any(|&place| place >= of) {
                    return Err(misshapen(view, stored_shape(place.entry)));
                }
                shape[at] = places.len();
                let run = shape[at + 1..].iter().product();
                View { shape, ..wrap(view, |source| Step::Pick { source, run, of, places }) }
            }
            Source::Map(source, function) => {
                let view = wrap(self.view(source, place)?, |view| Step::Map(view, function.clone()));
                View { data_type: DataType::F32, ..view }
            }
            Source::Whole(source, function) => {
                let view = wrap(self.view(source, place)?, |view| Step::Whole(view, function.clone()));
                View { data_type: DataType::F32, whole: true, ..view }
            }
        })
    }
}

fn stored_shape(entry: &Entry) -> Vec<usize> {
    entry.shape.iter().rev().copied().collect()
}

fn misshapen(view: View, expected: Vec<usize>) -> Error {
    Error::TensorShape { name: view.name, found: view.shape, expected }
}

fn leaf(name: &str, data_type: DataType, shape: Vec<usize>, step: Step) -> View {
    View { name: name.to_owned(), stored_type: data_type, data_type, shape, whole: false, step }
}

fn wrap(view: View, step: impl FnOnce(Box<View>) -> Step) -> View {
    let View { stored_type, data_type, whole, .. } = view;
    View {
        name: view.name.clone(),
        stored_type,
        data_type,
        shape: view.shape.clone(),
        whole,
        step: step(Box::new(view)),
    }
}

/// The index in a shape of an axis that is counted from the end. Values within a block cannot move.
fn position(view: &View, axis: usize) -> Result<usize, Error> {
    let at = view.shape.len().checked_sub(axis + 1).filter(|_| axis > 0 || view.data_type.block_len() == 1);
    at.ok_or_else(|| {
        Error::tensor(&view.name, format!("its shape {:?} lacks an axis that the model needs", view.shape))
    })
}

fn mxfp4((name, blocks): (&String, &Stored), scales: &Stored) -> Result<View, Error> {
    let (mut shape, expected) = (scales.shape.clone(), [&scales.shape[..], &[MXFP4_CODES]].concat());
    if blocks.dtype != Dtype::U8 || scales.dtype != Dtype::U8 {
        return Err(Error::tensor(name, "its blocks and scales are not both U8"));
    }
    match shape.last_mut() {
        Some(columns) if blocks.shape == expected => *columns *= DataType::MXFP4.block_len(),
        _ => return Err(Error::TensorShape { name: name.clone(), found: blocks.shape.clone(), expected }),
    }
    Ok(leaf(
        name,
        DataType::MXFP4,
        shape,
        Step::Mxfp4 { blocks: blocks.data.clone(), scales: scales.data.clone() },
    ))
}

fn join(axis: usize, parts: Vec<View>, place: Place) -> Result<View, Error> {
    let first = parts.first().ok_or_else(|| Error::tensor(&place.entry.name, "it has no parts"))?;
    let (at, mut shape) = (position(first, axis)?, first.shape.clone());
    let same = parts.iter().all(|part| part.data_type == first.data_type);
    let data_type = if same { first.data_type } else { DataType::F32 };
    let (name, stored_type, whole) =
        (first.name.clone(), first.stored_type, parts.iter().any(|part| part.whole));
    let (mut runs, mut length) = (Vec::new(), 0);
    for part in parts {
        shape[at] = part.shape.get(at).copied().unwrap_or(1);
        if part.shape != shape {
            return Err(misshapen(part, shape));
        }
        length += shape[at];
        runs.push((part, shape[at..].iter().product()));
    }
    shape[at] = length;
    Ok(View { name, stored_type, data_type, shape, whole, step: Step::Join(runs) })
}
