//! From the name of a model to its metadata and tensors.

use std::{
    fs,
    io::ErrorKind,
    ops::ControlFlow,
    path::{Component, Path, PathBuf},
};

use oxherd_gguf::{Fault, Gguf, Metadata, Tensor};

use crate::{Error, LoadOptions, Progress, Rewriter, cache, checkpoint};

/// Where a model comes from. Strings and paths convert into it.
#[derive(Clone, Debug)]
pub enum Source {
    /// A GGUF file or a checkpoint folder if one is there, and otherwise `owner/repo[:QUANT]` or a
    /// URL. A name that can only be a path, such as `models/a.gguf` or `./a`, is never looked up.
    Name(PathBuf),
    /// A repository or a URL, even if a path has the same name.
    Remote(oxherd_hub::Source),
}

impl<T: AsRef<Path>> From<T> for Source {
    fn from(name: T) -> Self {
        Self::Name(name.as_ref().to_owned())
    }
}

pub enum Place {
    Local(PathBuf),
    Remote(oxherd_hub::Source),
}

impl Source {
    pub(crate) fn locate(self) -> Result<Place, Error> {
        let path = match self {
            Self::Remote(remote) => return Ok(Place::Remote(remote)),
            Self::Name(path) => path,
        };
        // A link that leads nowhere counts as being there, so that its name stays off the network.
        let cause = match fs::symlink_metadata(&path) {
            Ok(_) => return Ok(Place::Local(path)),
            Err(cause) => cause,
        };
        let hidden = cause.kind() == ErrorKind::PermissionDenied;
        match path.to_str() {
            Some(url) if url.contains("://") => Ok(Place::Remote(oxherd_hub::Source::url(url)?)),
            Some(name) if !hidden && !is_path(name) => match name.parse() {
                Ok(remote) => Ok(Place::Remote(remote)),
                Err(error) if name.contains(':') => Err(error.into()),
                Err(_) => Err(Error::Name(path)),
            },
            _ => Err(Error::Path { path, cause }),
        }
    }
}

/// Whether a name cannot be meant as a repository's. `owner/repo:file.gguf` can.
fn is_path(name: &str) -> bool {
    let first = Path::new(name).components().next();
    let anchored = first.is_some_and(|first| !matches!(first, Component::Normal(_))) || name.starts_with('~');
    let before_colon = Path::new(name.split_once(':').map_or(name, |(before, _)| before));
    anchored || before_colon.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gguf"))
}

/// What a model's files hold. No tensor's data has been read.
#[derive(Clone, Debug)]
pub struct Contents {
    /// A GGUF file, each of its shards, or the files in a checkpoint's folder.
    pub files: Vec<PathBuf>,
    /// The keys and values, with any overrides in place.
    pub metadata: Metadata,
    /// The tensors, in the files' order.
    pub tensors: Vec<Tensor>,
}

/// Reads a model's metadata and the list of its tensors, whatever its architecture. Any shard of a
/// split model stands for the whole.
pub fn inspect(source: impl Into<Source>, options: &LoadOptions) -> Result<Contents, Error> {
    let contents = match read(source.into(), options) {
        Err(Error::Gguf(oxherd_gguf::Error::Read { fault: Fault::LaterShard { first, .. }, .. })) => {
            read(first.into(), options)?
        }
        contents => contents?,
    };
    if options.check_tensors {
        check_tensors(&contents.tensors, &|progress| options.report(progress))?;
    }
    Ok(contents)
}

/// Opens a model to be quantized, split, merged or given other metadata, downloading it first if need be.
pub fn rewrite(source: impl Into<Source>, options: &LoadOptions) -> Result<Rewriter, Error> {
    Ok(Rewriter::open(&local_path(source.into(), options)?)?)
}

fn local_path(source: Source, options: &LoadOptions) -> Result<PathBuf, Error> {
    match source.locate()? {
        Place::Local(path) => Ok(path),
        Place::Remote(remote) => cache::resolve(&remote, options),
    }
}

pub fn read(source: Source, options: &LoadOptions) -> Result<Contents, Error> {
    let path = local_path(source, options)?;
    let mut contents = if path.is_dir() {
        checkpoint::open(&path, options.load_mode)?
    } else {
        let file = Gguf::open(&path, options.load_mode)?;
        Contents { files: file.paths().to_vec(), tensors: file.tensors().to_vec(), metadata: file.metadata }
    };
    apply_overrides(&mut contents.metadata, options)?;
    Ok(contents)
}

pub fn apply_overrides(metadata: &mut Metadata, options: &LoadOptions) -> Result<(), Error> {
    Ok(options.overrides.iter().try_for_each(|change| metadata.apply(change))?)
}

/// To be called once everything that reads metadata has.
pub fn refuse_unused_overrides(metadata: &Metadata) -> Result<(), Error> {
    let keys = metadata.unused_overrides();
    if keys.is_empty() { Ok(()) } else { Err(Error::UnusedOverrides(keys)) }
}

pub fn check_tensors(tensors: &[Tensor], report: &dyn Fn(Progress) -> ControlFlow<()>) -> Result<(), Error> {
    let (mut done, total) = (0, tensors.iter().map(|tensor| tensor.data.len() as u64).sum());
    for tensor in tensors {
        tensor.check()?;
        done += tensor.data.len() as u64;
        if report(Progress::Checking { done, total }).is_break() {
            return Err(Error::Cancelled);
        }
    }
    Ok(())
}
