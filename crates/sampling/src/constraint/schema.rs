//! Checks a JSON Schema before llguidance sees it, which would skip unknown keywords and names no places.

use serde_json::{Map, Value, json};

/// Keywords whose value is a schema or a list of schemas.
const SCHEMAS: [&str; 7] =
    ["allOf", "anyOf", "oneOf", "items", "prefixItems", "additionalItems", "additionalProperties"];
/// Keywords whose value maps names to schemas.
const NAMED_SCHEMAS: [&str; 4] = ["properties", "patternProperties", "$defs", "definitions"];
/// The other keywords that llguidance enforces or needs.
const PLAIN: &str = "$anchor $id $ref $schema const enum exclusiveMaximum exclusiveMinimum format id maxItems \
    maxLength maxProperties maximum minItems minLength minProperties minimum multipleOf pattern required type \
    x-guidance";
/// Keywords that forbid nothing: JSON Schema's annotations, and those of OpenAPI and of editors.
const ANNOTATIONS: &str = "$comment contentEncoding contentMediaType default deprecated description \
    discriminator enumDescriptions example examples externalDocs markdownDescription nullable propertyOrdering \
    readOnly title writeOnly xml";
/// Enough for any usual layout. With no bound, a model can fill its whole reply with white space.
const WHITE_SPACE: &str = r" |\n{1,2}[ \t]{0,20}";
/// The most parts that are compiled alone in search of an error's place.
const SEARCH_LIMIT: usize = 2000;

type Object = Map<String, Value>;

/// Parses a schema, refuses what would not be enforced, and drops annotations.
pub(super) fn prepare(text: &str) -> Result<Value, String> {
    let mut schema: Value = serde_json::from_str(text).map_err(|error| error.to_string())?;
    if schema == true {
        schema = json!({});
    }
    walk(&mut schema, &mut "#".into(), &mut |object, place| {
        let among = |list: &str, key: &str| list.split(' ').any(|known| known == key);
        object.retain(|key, value| {
            let extension = key.starts_with("x-") && key != "x-guidance";
            !(among(ANNOTATIONS, key) || extension || (key == "uniqueItems" && *value == false))
        });
        let known = |key: &str| among(PLAIN, key) || SCHEMAS.contains(&key) || NAMED_SCHEMAS.contains(&key);
        let unknown = object.keys().find(|key| !known(key));
        unknown.map_or(Ok(()), |key| Err(format!("at {place}: the keyword `{key}` is not supported")))
    })?;
    if let Some(root) = schema.as_object_mut() {
        root.entry("x-guidance").or_insert(json!({ "whitespace_pattern": WHITE_SPACE }));
    }
    Ok(schema)
}

/// Adds a place to `error`: that of the first part which fails in the same way by itself.
pub(super) fn locate(mut schema: Value, error: &str, fails: impl Fn(Value) -> Option<String>) -> String {
    let whole = schema.clone();
    let mut searched = 0;
    let found = walk(&mut schema, &mut "#".into(), &mut |object, place| {
        searched += 1;
        if searched > SEARCH_LIMIT {
            return Err(error.into());
        }
        let mut alone = object.clone();
        if let Some(Value::String(target)) = alone.remove("$ref") {
            let pointer = target.strip_prefix('#').filter(|pointer| pointer.starts_with('/'));
            let missing =
                pointer.is_some_and(|pointer| !pointer.contains('%') && whole.pointer(pointer).is_none());
            if missing || (!target.starts_with('#') && error.contains(&target)) {
                return Err(format!("at {place}: `$ref` names `{target}`, which is not in the schema"));
            }
        }
        children(&mut alone).for_each(|(_, child)| *child = true.into());
        match fails(alone.into()) {
            Some(own) if error.contains(&own) => Err(format!("at {place}: {error}")),
            _ => Ok(()),
        }
    });
    found.err().unwrap_or_else(|| error.into())
}

/// Visits each schema that is an object, parents first, with its JSON pointer.
fn walk(
    schema: &mut Value,
    place: &mut String,
    visit: &mut impl FnMut(&mut Object, &str) -> Result<(), String>,
) -> Result<(), String> {
    let object = match schema {
        Value::Object(object) => object,
        Value::Bool(_) => return Ok(()),
        _ => return Err(format!("at {place}: a schema must be an object, `true` or `false`")),
    };
    visit(object, place)?;
    let length = place.len();
    children(object).try_for_each(|(step, child)| {
        place.truncate(length);
        place.push_str(&step);
        walk(child, place, visit)
    })
}

/// The schemas directly inside one, each with its part of a JSON pointer.
fn children(object: &mut Object) -> impl Iterator<Item = (String, &mut Value)> {
    object.iter_mut().flat_map(|(key, value)| match (SCHEMAS.contains(&key.as_str()), value) {
        (true, Value::Array(list)) => {
            list.iter_mut().enumerate().map(|(index, child)| (format!("/{key}/{index}"), child)).collect()
        }
        (true, child) => vec![(format!("/{key}"), child)],
        (false, Value::Object(named)) if NAMED_SCHEMAS.contains(&key.as_str()) => {
            let step = |name: &str| format!("/{key}/{}", name.replace('~', "~0").replace('/', "~1"));
            named.iter_mut().map(|(name, child)| (step(name), child)).collect()
        }
        _ => Vec::new(),
    })
}
