//! Draft heads: a further graph that guesses the next tokens from a model's last state.

use oxherd_gguf::{Metadata, Tensor};
use oxherd_graph::{CARRIED, GraphId, Rows};

use crate::{
    Error, Info, LOGITS, Model, RotaryOverrides, Tensors, architectures,
    blocks::{Decoder, Layer},
    keys::Keys,
    loader::Loader,
    tensors::Supplied,
};

/// All that is particular to one kind of head.
pub struct Head {
    /// The `general.architecture` of a file that holds it.
    pub name: &'static str,
    /// That of the models that it drafts for.
    pub target: &'static str,
    pub build: fn(&mut Loader, target: &Info) -> Result<(), Error>,
}

fn head_of(metadata: &Metadata, tensors: &[Tensor]) -> Option<&'static Head> {
    let name: &str = metadata.get("general.architecture").ok()??;
    let head = architectures::HEADS.iter().find(|head| head.name == name)?;
    // A file that holds nothing else is a head even with no such tensors.
    (head.name != head.target || tensors.iter().any(|tensor| tensor.name.ends_with(".nextn.enorm.weight")))
        .then_some(head)
}

/// Whether a file has a draft head of a kind that [`add_head`] takes, beside a model or by itself.
pub fn has_head(metadata: &Metadata, tensors: &[Tensor]) -> bool {
    head_of(metadata, tensors).is_some()
}

/// Adds a file's draft head to a model, as the graph [`DRAFT`](oxherd_graph::DRAFT).
pub fn add_head(
    model: Model,
    metadata: &Metadata,
    tensors: &[Tensor],
    rotary: &RotaryOverrides,
) -> Result<Model, Error> {
    let Model { network, info } = model;
    let head = head_of(metadata, tensors).filter(|head| head.target == info.architecture);
    let head = head.ok_or_else(|| Error::ForeignHead(info.architecture.clone()))?;
    let (keys, supply) =
        (Keys { metadata, architecture: head.name }, &mut Supplied::new(Tensors::File(tensors)));
    let mut loader = Loader::for_head(network, keys, supply, rotary, head.name != head.target)?;
    if loader.info.vocabulary != info.vocabulary {
        return Err(Error::invalid("the draft head's vocabulary", loader.info.vocabulary, info.vocabulary));
    }
    (head.build)(&mut loader, &info)?;
    let mut network = loader.graph.finish()?;
    // A head with a cache of its own needs the state of every row, the prompt's too.
    let fills = network
        .graphs()
        .last()
        .is_some_and(|graph| graph.nodes.iter().any(|node| node.op.writes().is_some()));
    network.add_output(GraphId(0), "output_norm", CARRIED, if fills { Rows::All } else { Rows::Wanted })?;
    Ok(Model { network, info })
}

/// DeepSeek-V3's kind: the layer after the model's last reads a blend of the state and the next token's embedding.
/// It shares the model's embedding, final norm and output matrix, unless it has its own.
pub fn next_token(model: &mut Loader, target: &Info, layer: &Layer) -> Result<(), Error> {
    let (width, vocabulary, scope) =
        (model.info.width, model.info.vocabulary, format!("blk.{}", model.info.layers));
    if (width, model.info.layers) != (target.width, target.layers) {
        let sizes = |info: &Info| format!("{} layers of width {}", info.layers, info.width);
        return Err(Error::invalid("the draft head's model", sizes(&model.info), sizes(target)));
    }
    let own = |name| format!("{scope}.nextn.{name}");
    let table = model.optional_weight(&own("embed_tokens.weight"), &[width, vocabulary])?;
    let table = table.map_or_else(|| Decoder::table(model), Ok)?;
    let (embedding, state) = (model.graph.embed(table, 1.0), model.graph.carried(width));
    let norm = layer.norm;
    let parts = [norm.apply(model, embedding, &own("enorm"))?, norm.apply(model, state, &own("hnorm"))?];
    let both = model.graph.gather(parts.map(|part| (part, 0..width)));
    let x = model.linear(both, &own("eh_proj"), width)?;
    let x = model.within(&scope, |model| layer.apply(model, x))?;

    let has_norm = model.optional_tensor(&own("shared_head_norm.weight"), &[width])?.is_some();
    let hidden =
        norm.apply(model, x, &if has_norm { own("shared_head_norm") } else { "output_norm".into() })?;
    model.graph.output(CARRIED, hidden);
    match model.optional_linear(hidden, &own("shared_head_head"), vocabulary)? {
        Some(logits) => model.graph.output(LOGITS, logits),
        None => Decoder::new(norm).outputs(model, hidden)?,
    }
    Ok(())
}
