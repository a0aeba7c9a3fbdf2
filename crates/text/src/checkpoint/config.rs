//! The files around a tokenizer: which tokens are special, which are added to a text, and the chat templates.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use oxherd_gguf::Metadata;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::files::{problem, read_json, read_text};
use super::tokenizer_json::TokenizerJson;
use super::{AddedToken, Token};
use crate::vocabulary::{Family, Kind, is_end_text};
use crate::{Result, keys};

const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
const ROLES: [(&str, &str); 6] = [
    ("bos", keys::BOS),
    ("eos", keys::EOS),
    ("unk", keys::UNKNOWN),
    ("sep", keys::SEPARATOR),
    ("pad", keys::PADDING),
    ("mask", keys::MASK),
];

#[derive(Deserialize)]
struct NamedTemplate {
    name: String,
    template: String,
}

pub(super) struct Config {
    folder: PathBuf,
    tokenizer: Value,
    special_tokens: Value,
    generation: Value,
    model: Value,
    /// From `added_tokens.json`, and then from the tokenizer's configuration, which overrides it.
    added: Vec<AddedToken>,
}

impl Config {
    pub fn read(folder: &Path) -> Result<Self> {
        let object = |name| -> Result<Value> {
            Ok(read_json::<Map<_, _>>(&folder.join(name))?.unwrap_or_default().into())
        };
        let tokenizer = object(TOKENIZER_CONFIG)?;
        let listed: BTreeMap<String, usize> =
            read_json(&folder.join("added_tokens.json"))?.unwrap_or_default();
        let described = Option::<BTreeMap<usize, AddedToken>>::deserialize(
            &tokenizer["added_tokens_decoder"],
        )
        .map_err(|error| problem(&folder.join(TOKENIZER_CONFIG), format!("added_tokens_decoder: {error}")))?;
        let listed = listed.into_iter().map(|(content, id)| AddedToken { id, content, special: false });
        let described = described.into_iter().flatten().map(|(id, token)| AddedToken { id, ..token });
        Ok(Self {
            folder: folder.into(),
            tokenizer,
            special_tokens: object("special_tokens_map.json")?,
            generation: object("generation_config.json")?,
            model: object("config.json")?,
            added: listed.chain(described).collect(),
        })
    }

    pub fn added_tokens(&self) -> impl Iterator<Item = AddedToken> {
        self.added.iter().cloned()
    }

    /// A setting of `tokenizer_config.json`.
    pub fn flag(&self, name: &str) -> Option<bool> {
        self.tokenizer[name].as_bool()
    }

    /// Writes the special tokens and the chat templates, and makes control tokens of those named as special.
    pub fn write(
        &self,
        family: Family,
        json: Option<&TokenizerJson>,
        tokens: &mut [Token],
        metadata: &mut Metadata,
    ) -> Result<()> {
        let mut ids = BTreeMap::new();
        for (role, key) in ROLES {
            let named = self.named(&format!("{role}_token")).find_map(|text| id_of(text, tokens));
            ids.extend(named.or_else(|| self.numbered(role, tokens.len()).next()).map(|id| (key, id)));
        }
        let mut ends: Vec<u32> = ids.get(keys::EOS).copied().into_iter().collect();
        ends.extend(self.numbered("eos", tokens.len()));

        // The post-processor is what really runs, so it overrides the configuration.
        let surrounding = json.and_then(TokenizerJson::surrounding_tokens);
        let sides =
            [("add_bos_token", keys::ADD_BOS, keys::BOS), ("add_eos_token", keys::ADD_EOS, keys::EOS)];
        for (side, (setting, add_key, id_key)) in sides.into_iter().enumerate() {
            let added = surrounding.map(|texts| texts[side].and_then(|text| id_of(text, tokens)));
            ids.extend(added.flatten().map(|id| (id_key, id)));
            // Left unsaid, BOS would follow the pre-tokenizer's name, which other models share.
            let default = (id_key == keys::BOS && metadata.value(add_key).is_none())
                .then_some(family == Family::SentencePiece);
            if let Some(add) = added.map(|id| id.is_some()).or(self.flag(setting)).or(default) {
                metadata.insert(add_key, add);
            }
        }

        if let Some(between) = json.and_then(TokenizerJson::tokens_between) {
            // GGUF has a pair's first text end as a single text does, and then adds the separator or not.
            let ends_with_eos = surrounding.is_some_and(|[_, last]| last.is_some());
            let separates = between.len() > usize::from(ends_with_eos);
            if separates || family == Family::WordPiece {
                ids.extend(
                    between.last().and_then(|text| id_of(text, tokens)).map(|id| (keys::SEPARATOR, id)),
                );
            }
            metadata.insert(keys::ADD_SEPARATOR, separates);
        }
        if let Some(count) =
            self.model["type_vocab_size"].as_u64().and_then(|count| u32::try_from(count).ok())
        {
            metadata.insert(keys::TOKEN_TYPE_COUNT, count);
        }

        // End tokens that no reader would know by their text need a key each.
        ends.retain(|id| ids.get(keys::EOS) != Some(id) && !is_end_text(&tokens[*id as usize].text));
        ends.sort_unstable();
        ends.dedup();
        ids.extend([keys::EOT, keys::EOM].into_iter().zip(ends.iter().copied()));
        if ends.len() > 2 {
            metadata.insert(keys::MORE_END_TOKENS, ends.split_off(2));
        }
        for (key, id) in ids {
            metadata.insert(key, id);
        }
        self.mark_special(tokens);
        self.write_templates(metadata)
    }

    /// The token texts under `key`. Each is a string or an object with `content`, alone or in a list.
    fn named(&self, key: &str) -> impl Iterator<Item = &str> {
        let entries = [&self.tokenizer[key], &self.special_tokens[key]].into_iter().flat_map(one_or_many);
        entries.filter_map(|entry| entry.as_str().or(entry["content"].as_str()))
    }

    /// The ids that the model's configuration gives for a role. It uses -1 for none.
    fn numbered(&self, role: &str, vocab_size: usize) -> impl Iterator<Item = u32> {
        let key = format!("{role}_token_id");
        let entries = [&self.model[&key], &self.model["text_config"][&key], &self.generation[&key]];
        let ids = entries.into_iter().flat_map(one_or_many).filter_map(Value::as_u64);
        ids.filter(move |&id| id < vocab_size as u64).map(|id| id as u32)
    }

    /// Older checkpoints flag a special token only by naming it.
    fn mark_special(&self, tokens: &mut [Token]) {
        let keys = ["bos_token", "eos_token", "unk_token", "pad_token", "additional_special_tokens"];
        let named: ahash::AHashSet<&str> = keys.into_iter().flat_map(|key| self.named(key)).collect();
        for token in tokens.iter_mut().filter(|token| named.contains(token.text.as_str())) {
            // A single character that doubles as padding must stay a character.
            if matches!(token.kind, Kind::Normal | Kind::UserDefined) && token.text.chars().count() > 1 {
                token.kind = Kind::Control;
            }
        }
    }

    fn write_templates(&self, metadata: &mut Metadata) -> Result<()> {
        let mut names = Vec::new();
        for NamedTemplate { name, template } in self.templates()? {
            if name == "default" {
                metadata.insert(keys::CHAT_TEMPLATE, template);
            } else {
                let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
                metadata.insert(format!("{}.{name}", keys::CHAT_TEMPLATE), template);
                names.push(name);
            }
        }
        if !names.is_empty() {
            metadata.insert(keys::CHAT_TEMPLATE_NAMES, names);
        }
        Ok(())
    }

    fn templates(&self) -> Result<Vec<NamedTemplate>> {
        let default = |template| vec![NamedTemplate { name: "default".into(), template }];
        if let Some(template) = read_text(&self.folder.join("chat_template.jinja"))? {
            let mut templates = default(template);
            templates.extend(self.additional_templates()?);
            return Ok(templates);
        }
        let own_path = self.folder.join("chat_template.json");
        let own: Option<Value> = read_json(&own_path)?;
        let path = if own.is_some() { own_path } else { self.folder.join(TOKENIZER_CONFIG) };
        match &own.as_ref().unwrap_or(&self.tokenizer)["chat_template"] {
            Value::Null => Ok(Vec::new()),
            Value::String(template) => Ok(default(template.clone())),
            list => Vec::deserialize(list).map_err(|error| problem(&path, format!("chat_template: {error}"))),
        }
    }

    fn additional_templates(&self) -> Result<Vec<NamedTemplate>> {
        let folder = self.folder.join("additional_chat_templates");
        let mut templates = Vec::new();
        if folder.is_dir() {
            for entry in folder.read_dir().map_err(|error| problem(&folder, error))? {
                let entry = entry.map_err(|error| problem(&folder, error))?;
                if let Some(name) = entry.file_name().to_string_lossy().strip_suffix(".jinja")
                    && let Some(template) = read_text(&entry.path())?
                {
                    templates.push(NamedTemplate { name: name.into(), template });
                }
            }
        }
        templates.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(templates)
    }
}

fn one_or_many(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn id_of(text: &str, tokens: &[Token]) -> Option<u32> {
    tokens.iter().rposition(|token| token.text == text).map(|id| id as u32)
}
