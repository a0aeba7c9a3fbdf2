//! Writes results as they come. Numbers have the fewest digits that read back to the same f32.

use std::{
    fs::File,
    io::{self, BufWriter, Seek, Write},
};

use oxherd::{Embedder, Pooling, cosine};

use crate::{args::Format, error::Error, npy};

/// A similarity matrix grows with the square of this.
pub const MAX_COMPARED: usize = 10_000;

pub struct Writer<'a> {
    format: Format,
    width: usize,
    per_token: bool,
    out: &'a mut dyn Write,
    failed: fn(io::Error) -> Error,
    /// The inputs and the vectors so far.
    inputs: usize,
    rows: usize,
    /// The results, where the format compares or sorts them.
    kept: Vec<f32>,
    /// A .npy file's values wait here, because its header must count them.
    spool: Option<BufWriter<File>>,
}

impl<'a> Writer<'a> {
    pub fn new(
        format: Format,
        embedder: &Embedder,
        out: &'a mut dyn Write,
        failed: fn(io::Error) -> Error,
    ) -> Result<Self, Error> {
        let spool = (format == Format::Npy).then(tempfile::tempfile).transpose().map_err(Error::Spool)?;
        let (width, per_token) = (embedder.width(), embedder.pooling() == Pooling::None);
        let spool = spool.map(BufWriter::new);
        Ok(Self { format, width, per_token, out, failed, inputs: 0, rows: 0, kept: Vec::new(), spool })
    }

    pub fn add(&mut self, result: &[f32]) -> Result<(), Error> {
        let compares = matches!(self.format, Format::JsonPlus | Format::Similarity);
        if compares && self.inputs == MAX_COMPARED {
            return Err(Error::TooManyToCompare(MAX_COMPARED));
        }
        if compares || self.format == Format::Ranking {
            self.kept.extend(result);
        }
        match &mut self.spool {
            Some(spool) => spool.write_all(bytemuck::cast_slice(result)).map_err(Error::Spool)?,
            None => self.write(result).map_err(self.failed)?,
        }
        self.inputs += 1;
        self.rows += result.len() / self.width;
        Ok(())
    }

    fn write(&mut self, result: &[f32]) -> io::Result<()> {
        let opening = |opening| if self.inputs == 0 { opening } else { "," };
        match self.format {
            Format::Json | Format::JsonPlus => {
                let opening = opening(r#"{"object":"list","data":["#);
                write!(
                    self.out,
                    "{opening}\n{{\"object\":\"embedding\",\"index\":{},\"embedding\":",
                    self.inputs
                )?;
                self.json(result)?;
                write!(self.out, "}}")
            }
            Format::Array => {
                writeln!(self.out, "{}", opening("["))?;
                self.json(result)
            }
            Format::Raw => result.chunks(self.width).try_for_each(|vector| line(self.out, vector)),
            Format::Npy | Format::Similarity | Format::Ranking => Ok(()),
        }
    }

    fn json(&mut self, result: &[f32]) -> io::Result<()> {
        let text = match self.per_token {
            true => serde_json::to_vec(&result.chunks(self.width).collect::<Vec<_>>()),
            false => serde_json::to_vec(result),
        };
        self.out.write_all(&text?)
    }

    pub fn finish(self) -> io::Result<()> {
        let Self { format, width, out, rows, kept, spool, .. } = self;
        let vectors = kept.chunks(width);
        let mut similarities =
            vectors.clone().map(|a| vectors.clone().map(|b| cosine(a, b)).collect::<Vec<_>>());
        match format {
            Format::Json => writeln!(out, "\n]}}")?,
            Format::JsonPlus => {
                list(out, "\n],\"cosineSimilarity\":[", similarities.map(|row| serde_json::to_string(&row)))?;
            }
            Format::Array => writeln!(out, "\n]")?,
            Format::Similarity => similarities.try_for_each(|row| line(out, &row))?,
            Format::Ranking => {
                let results = oxherd::best_first(kept.iter().copied()).into_iter();
                let entry = |(index, score)| Ok(format!(r#"{{"index":{index},"relevance_score":{score}}}"#));
                list(out, r#"{"object":"list","results":["#, results.map(entry))?;
            }
            Format::Raw | Format::Npy => {}
        }
        if let Some(spool) = spool {
            let mut values = spool.into_inner()?;
            values.rewind()?;
            out.write_all(&npy::header(rows, width))?;
            io::copy(&mut values, out)?;
        }
        out.flush()
    }
}

fn line(out: &mut dyn Write, values: &[f32]) -> io::Result<()> {
    writeln!(out, "{}", values.iter().map(f32::to_string).collect::<Vec<_>>().join(" "))
}

/// The last array of a JSON object, one item a line.
fn list(
    out: &mut dyn Write,
    opening: &str,
    items: impl Iterator<Item = serde_json::Result<String>>,
) -> io::Result<()> {
    for (index, item) in items.enumerate() {
        write!(out, "{}\n{}", if index == 0 { opening } else { "," }, item?)?;
    }
    writeln!(out, "\n]}}")
}
