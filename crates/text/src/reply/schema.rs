//! Reads as much of a JSON Schema as a format that is not JSON needs.

use serde_json::{Map, Value};

/// Bound what references and alternatives can multiply to.
const MAX_DEPTH: usize = 32;
const MAX_STEPS: usize = 10_000;

/// Keywords that constrain nothing.
const ANNOTATIONS: [&str; 9] = [
    "title",
    "description",
    "default",
    "examples",
    "deprecated",
    "$comment",
    "$schema",
    "$defs",
    "definitions",
];

/// What is wrong with a schema.
pub(super) type Problem = String;

pub(super) type Keywords = Map<String, Value>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Null,
    Boolean,
    Number,
    String,
    Array,
    Object,
}

impl Kind {
    pub const ALL: [Self; 6] =
        [Self::Null, Self::Boolean, Self::Number, Self::String, Self::Array, Self::Object];
    const NAMES: [&str; 6] = ["null", "boolean", "number", "string", "array", "object"];

    pub fn of(value: &Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(_) => Self::Boolean,
            Value::Number(_) => Self::Number,
            Value::String(_) => Self::String,
            Value::Array(_) => Self::Array,
            Value::Object(_) => Self::Object,
        }
    }

    fn named(name: &Value) -> Result<Self, Problem> {
        let place =
            Self::NAMES.iter().position(|known| name == known || name == "integer" && *known == "number");
        place.map(|place| Self::ALL[place]).ok_or_else(|| format!("{name} is not a type"))
    }
}

/// One way to satisfy a schema. Its keywords have one `type` or a `const`, and no references or alternatives.
pub(super) struct Branch {
    pub kind: Kind,
    pub keywords: Keywords,
}

pub(super) fn branches(root: &Value, schema: &Value) -> Result<Vec<Branch>, Problem> {
    let mut walk = Walk { root, steps: 0, branches: Vec::new() };
    walk.expand(&Keywords::new(), vec![schema], 0)?;
    Ok(walk.branches)
}

struct Walk<'a> {
    root: &'a Value,
    steps: usize,
    branches: Vec<Branch>,
}

impl<'a> Walk<'a> {
    /// Adds the branches that satisfy `known` and all of `schemas`.
    fn expand(&mut self, known: &Keywords, mut schemas: Vec<&'a Value>, depth: usize) -> Result<(), Problem> {
        self.steps += 1;
        if depth > MAX_DEPTH || self.steps > MAX_STEPS {
            return Err(format!(
                "references and alternatives go over {MAX_DEPTH} deep or {MAX_STEPS} in all"
            ));
        }
        let keywords = match schemas.pop() {
            None => return self.add(known),
            Some(Value::Bool(false)) => return Ok(()),
            Some(Value::Bool(true)) => return self.expand(known, schemas, depth + 1),
            Some(Value::Object(keywords)) => keywords,
            Some(other) => return Err(format!("{other} is not a schema")),
        };
        let (mut known, mut choices) = (known.clone(), None);
        for (key, value) in keywords.iter().filter(|(key, _)| !ANNOTATIONS.contains(&key.as_str())) {
            match key.as_str() {
                "$ref" => {
                    let target = value.as_str().and_then(|path| self.root.pointer(path.strip_prefix('#')?));
                    schemas.push(target.ok_or_else(|| format!("the reference {value} leads nowhere"))?);
                }
                "allOf" => schemas.extend(list(key, value)?),
                "anyOf" | "oneOf" if choices.is_none() => choices = Some(list(key, value)?),
                "anyOf" | "oneOf" | "not" | "if" => return Err(unsupported(key)),
                _ => merge(&mut known, key, value)?,
            }
        }
        let Some(choices) = choices else { return self.expand(&known, schemas, depth + 1) };
        choices
            .iter()
            .try_for_each(|choice| self.expand(&known, [&schemas[..], &[choice]].concat(), depth + 1))
    }

    fn add(&mut self, known: &Keywords) -> Result<(), Problem> {
        let all = Kind::NAMES.map(Value::from);
        let types = known.get("type").map_or(&all[..], one_or_many);
        let kinds = types.iter().map(Kind::named).collect::<Result<Vec<_>, _>>()?;
        let constants = match (known.get("const"), known.get("enum")) {
            (Some(value), _) => Some(std::slice::from_ref(value)),
            (None, values) => values.map(|values| list("enum", values)).transpose()?,
        };
        if let Some(constants) = constants {
            for value in constants.iter().filter(|value| kinds.contains(&Kind::of(value))) {
                let keywords = Keywords::from_iter([("const".into(), value.clone())]);
                self.branches.push(Branch { kind: Kind::of(value), keywords });
            }
            self.steps += constants.len() / 10;
            return Ok(());
        }
        for (name, kind) in types.iter().zip(kinds) {
            let mut keywords = known.clone();
            keywords.insert("type".into(), name.clone());
            self.branches.push(Branch { kind, keywords });
        }
        Ok(())
    }
}

fn merge(known: &mut Keywords, key: &str, value: &Value) -> Result<(), Problem> {
    match (key, known.get_mut(key), value) {
        (_, None, _) => drop(known.insert(key.into(), value.clone())),
        (_, Some(earlier), _) if earlier == value => {}
        ("required", Some(Value::Array(earlier)), Value::Array(more)) => earlier.extend(more.iter().cloned()),
        ("properties", Some(Value::Object(earlier)), Value::Object(more)) => {
            more.iter().try_for_each(|(name, schema)| merge(earlier, name, schema))?;
        }
        _ => return Err(format!("two different values of {key:?} for one thing are not supported")),
    }
    Ok(())
}

pub(super) fn unsupported(keyword: &str) -> Problem {
    format!("{keyword:?} is not supported in this model's format")
}

fn list<'a>(key: &str, value: &'a Value) -> Result<&'a [Value], Problem> {
    value.as_array().map(Vec::as_slice).ok_or_else(|| format!("{key:?} must be a list"))
}

fn one_or_many(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// The members of an object.
pub(super) struct Members<'a> {
    /// The required ones come first.
    pub named: Vec<(&'a str, &'a Value)>,
    pub required: usize,
    /// The schema of any others. A model is held to the properties that are listed unless the schema says otherwise.
    pub others: Option<&'a Value>,
}

impl<'a> Members<'a> {
    pub fn of(keywords: &'a Keywords) -> Result<Self, Problem> {
        const ANY: &Value = &Value::Bool(true);
        #[rustfmt::skip]
        let unknown = [
            "patternProperties", "propertyNames", "minProperties", "maxProperties", "dependentRequired",
            "dependentSchemas", "unevaluatedProperties", "const",
        ];
        // Keys are strings anyway.
        let is_idle =
            |key: &str| key == "propertyNames" && keywords[key] == serde_json::json!({"type": "string"});
        if let Some(key) = unknown.into_iter().find(|key| keywords.contains_key(*key) && !is_idle(key)) {
            return Err(unsupported(key));
        }
        let properties = keywords.get("properties");
        let properties = properties.map(|value| value.as_object().ok_or("\"properties\" must be an object"));
        let properties = properties.transpose()?;
        let others = keywords.get("additionalProperties").or(properties.is_none().then_some(ANY));
        let required = keywords.get("required").map(|names| list("required", names)).transpose()?;
        let (mut named, mut seen) = (Vec::new(), ahash::AHashSet::new());
        for name in required.unwrap_or_default() {
            let name = name.as_str().ok_or("\"required\" must list strings")?;
            let schema = properties.and_then(|properties| properties.get(name)).or(others).unwrap_or(ANY);
            named.extend(seen.insert(name).then_some((name, schema)));
        }
        let required = named.len();
        let optional = properties.into_iter().flatten().map(|(name, schema)| (name.as_str(), schema));
        named.extend(optional.filter(|(name, schema)| !seen.contains(name) && **schema != false));
        Ok(Self { named, required, others: others.filter(|schema| **schema != false) })
    }
}

/// What a parameter may be. Where the schema does not tell, it may be anything.
pub(super) fn kinds_of_parameter(parameters: &Value, key: &str) -> Vec<Kind> {
    let of = |schema: &Value| branches(parameters, schema).unwrap_or_default();
    // Nearly every tool lists its properties directly, which spares a copy of the schema for each argument.
    let direct = &parameters["properties"][key];
    let objects = if direct.is_null() { of(parameters) } else { Vec::new() };
    let inner = objects.iter().filter_map(|Branch { keywords, .. }| {
        keywords.get("properties").and_then(|named| named.get(key)).or(keywords.get("additionalProperties"))
    });
    let kinds: Vec<Kind> = inner.chain([direct]).flat_map(of).map(|branch| branch.kind).collect();
    if kinds.is_empty() { Kind::ALL.into() } else { kinds }
}
