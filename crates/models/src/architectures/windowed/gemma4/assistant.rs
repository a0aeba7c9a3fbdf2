//! Gemma 4's assistant: a few narrow layers that draft from the model's embedding, last state and caches.

use oxherd_graph::{CARRIED, Network, Op, Pool, StateId};

use super::{gemma3, windows};
use crate::{
    Error, Info,
    blocks::{Decoder, Normalization, attention::Cache},
    heads::Head,
    loader::Loader,
};

pub const HEAD: Head = Head { name: "gemma4-assistant", target: "gemma4", build };

fn build(model: &mut Loader, target: &Info) -> Result<(), Error> {
    let (key, width) = ("embedding_length_out", target.width);
    let expected: usize = model.keys.require(key)?;
    if expected != width {
        return Err(Error::invalid(model.keys.name(key), expected, format!("the model's width, {width}")));
    }
    let norm = Normalization::rms(model)?;
    let mut mixers = gemma3::mixers(model, norm, model.keys.require(windows::KEY)?)?;
    let foreign = || Error::ForeignHead(target.architecture.clone());
    for mixer in &mut mixers {
        mixer.cache =
            Cache::Reads(last_cache(model.graph.network(), mixer.window.is_some()).ok_or_else(foreign)?);
    }
    let embedding = model.graph.network().graphs()[0].nodes.iter().find_map(|node| match node.op {
        Op::Embed { table, scale } => Some((table?, scale)),
        _ => None,
    });
    let (table, scale) = embedding.ok_or_else(foreign)?;
    let parts = [model.graph.embed(table, scale), model.graph.carried(width)];
    let both = model.graph.gather(parts.map(|part| (part, 0..width)));
    let x = model.linear(both, "nextn.pre_projection", model.info.width)?;
    let layers = super::layers(model, norm, &mixers, None)?;
    let x = Decoder::layers(model, x, &layers)?;
    let hidden = Decoder::new(norm).end(model, x)?;
    let carried = model.linear(hidden, "nextn.post_projection", width)?;
    model.graph.output(CARRIED, carried);
    Ok(())
}

/// The cache that the model's last layer of a kind reads.
fn last_cache(network: &Network, windowed: bool) -> Option<StateId> {
    let mut caches = network.graphs()[0].nodes.iter().filter_map(|node| node.op.attends());
    caches.rfind(|cache| {
        matches!(network.pools()[network.states()[cache.0].pool.0], Pool::Paged { window: Some(_) })
            == windowed
    })
}
