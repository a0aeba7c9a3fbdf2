//! The grammar of a call's arguments, from their JSON Schema. llguidance itself compiles whatever is spelled as JSON.

use ahash::AHashMap;
use serde_json::{Value, json};

use super::lark::{ANY, Lark, either, literal, without};
use super::pattern::{self, KEY};
use super::schema::{Branch, Keywords, Kind, Members, Problem, branches, unsupported};
use super::syntax::{Arguments, GEMMA_QUOTE, Tags};

/// The keys that a model may make up, where a schema allows others than it names.
const FREE_KEY: &str = r"/[\p{L}\p{N}_$.\-][\p{L}\p{N}_$.\- ]{0,62}/ & ~/.* /";
const GEMMA_KEY: &str = "%:";

pub(super) fn arguments(lark: &mut Lark, spelling: Arguments, parameters: &Value) -> Result<String, Problem> {
    let mut root = if parameters.is_null() { json!({"properties": {}}) } else { parameters.clone() };
    let Value::Object(keywords) = &mut root else { return Err("they must be a schema of an object".into()) };
    if keywords.entry("type").or_insert("object".into()) != "object" {
        return Err("their type must be \"object\"".into());
    }
    let mut values = Values { lark, root: &root, rules: AHashMap::new(), waiting: Vec::new() };
    let rule = match spelling {
        Arguments::Json => values.json(closed(&root)),
        Arguments::Tags(tags) => values.tagged(tags)?,
        Arguments::Gemma => values.gemma()?,
    };
    values.lark.check_size()?;
    Ok(rule)
}

/// The schema, held to the properties that it lists unless it says more about others.
fn closed(root: &Value) -> Value {
    let has = |key| root.get(key).is_some();
    let widens = ["additionalProperties", "patternProperties", "$ref", "allOf", "anyOf", "oneOf"];
    let is_listed = |name: &Value| name.as_str().is_some_and(|name| root["properties"].get(name).is_some());
    let lists_required = root["required"].as_array().into_iter().flatten().all(is_listed);
    let mut schema = root.clone();
    if has("properties") && lists_required && !widens.into_iter().any(has) {
        schema["additionalProperties"] = false.into();
    }
    schema
}

struct Values<'a, 'b> {
    lark: &'a mut Lark<'b>,
    root: &'a Value,
    /// The rule for each schema in Gemma's spelling, by the schema's text, and those yet to be defined.
    rules: AHashMap<String, String>,
    waiting: Vec<(String, Value)>,
}

impl Values<'_, '_> {
    /// A part of the root schema, as JSON.
    fn json(&mut self, mut schema: Value) -> String {
        if reroot(&mut schema) {
            let mut root = self.root.clone();
            reroot(&mut root);
            schema["$defs"] = json!({"root": root});
        }
        // With free white space, a model could go on for ever without closing the value.
        schema["x-guidance"] =
            json!({"whitespace_flexible": false, "item_separator": ", ?", "key_separator": ": ?"});
        self.lark.rule(&format!("%json {schema}"))
    }

    /// An object's members in any order. `member` spells one from its key, as a terminal expression, and its schema.
    fn members(
        &mut self,
        keywords: &Keywords,
        (key_pattern, separator): (&str, &str),
        member: &dyn Fn(&mut Self, &str, &Value) -> Result<String, Problem>,
    ) -> Result<String, Problem> {
        let Members { named, required, others } = Members::of(keywords)?;
        let mut items = Vec::new();
        for &(key, schema) in &named {
            if !pattern::can_hold(key_pattern, KEY, key) || key.starts_with(['{', '}', '[', ']', ',', '<']) {
                return Err(format!("this model's format cannot spell the property {key:?}"));
            }
            let body =
                member(self, &literal(key), schema).map_err(|problem| format!("{key:?}: {problem}"))?;
            items.push(self.lark.rule(&body));
            self.lark.check_size()?;
        }
        let taken = either(named.iter().map(|(key, _)| literal(key)).chain([literal("")]));
        let other =
            others.map(|schema| member(self, &format!("({FREE_KEY} & ~{taken})"), schema)).transpose()?;
        let other = other.map(|body| self.lark.rule(&body));
        self.lark.unordered(&items, required, other, separator)
    }

    fn tagged(&mut self, tags: &Tags) -> Result<String, Problem> {
        let mut objects = Vec::new();
        for Branch { keywords, .. } in satisfiable(self.root, self.root)? {
            objects.push(
                self.members(&keywords, (tags.key, ""), &|this, key, schema| this.tag(tags, key, schema))?,
            );
        }
        Ok(either(objects))
    }

    fn tag(&mut self, tags: &Tags, key: &str, schema: &Value) -> Result<String, Problem> {
        let (strings, others): (Vec<_>, Vec<_>) =
            satisfiable(self.root, schema)?.into_iter().partition(|branch| branch.kind == Kind::String);
        let end = [tags.padding, tags.end].concat();
        let mut choices = Vec::new();
        if !strings.is_empty() {
            let value = self.lark.spell_after(&text(&strings, tags.end)?, &end, "");
            choices.push(format!("{} {value}", self.lark.spell(&[tags.key, tags.padding].concat(), key)));
        }
        if !others.is_empty() {
            let python = |branch: &Branch| match (branch.kind, branch.keywords.get("const")) {
                (Kind::Null, _) => Some("\"None\""),
                (Kind::Boolean, None) => Some("(\"True\" | \"False\")"),
                (Kind::Boolean, Some(value)) => Some(if *value == true { "\"True\"" } else { "\"False\"" }),
                _ => None,
            };
            let mut values =
                Vec::from_iter(others.iter().filter(|_| tags.is_python).filter_map(python).map(String::from));
            values.push(self.json(any_of(others)));
            let key = self.lark.spell(&[tags.json_key.unwrap_or(tags.key), tags.padding].concat(), key);
            choices.push(format!("{key} {} {}", either(values), self.lark.spell(&end, "")));
        }
        Ok(either(choices))
    }

    fn gemma(&mut self) -> Result<String, Problem> {
        let start = self.gemma_rule(self.root);
        while let Some((name, schema)) = self.waiting.pop() {
            let body = self.gemma_value(&schema)?;
            self.lark.define(&name, &body);
            self.lark.check_size()?;
        }
        Ok(start)
    }

    /// Defining it later is what lets a schema refer to itself.
    fn gemma_rule(&mut self, schema: &Value) -> String {
        let declare = || {
            let name = self.lark.declare();
            self.waiting.push((name.clone(), schema.clone()));
            name
        };
        self.rules.entry(schema.to_string()).or_insert_with(declare).clone()
    }

    fn gemma_value(&mut self, schema: &Value) -> Result<String, Problem> {
        let (mut choices, mut strings, mut scalars) = (Vec::new(), Vec::new(), Vec::new());
        for branch in satisfiable(self.root, schema)? {
            match branch.kind {
                Kind::String => strings.push(branch),
                Kind::Array => choices.push(self.gemma_array(&branch.keywords)?),
                Kind::Object => {
                    let member = |this: &mut Self, key: &str, schema: &Value| {
                        // A fault is found here, where the key that leads to it is known.
                        satisfiable(this.root, schema)?;
                        Ok(format!("{} {}", this.lark.spell(GEMMA_KEY, key), this.gemma_rule(schema)))
                    };
                    let members = self.members(&branch.keywords, (GEMMA_KEY, "\",\""), &member)?;
                    choices.push(format!("\"{{\" {members} \"}}\""));
                }
                _ => scalars.push(branch),
            }
        }
        if !strings.is_empty() {
            let rest = self.lark.spell_after(&text(&strings, GEMMA_QUOTE)?, GEMMA_QUOTE, "");
            choices.push(format!("{} {rest}", self.lark.spell(GEMMA_QUOTE, "")));
        }
        choices.extend(scalars.iter().any(|branch| branch.kind == Kind::Null).then(|| literal("None")));
        choices.extend((!scalars.is_empty()).then(|| self.json(any_of(scalars))));
        Ok(either(choices))
    }

    fn gemma_array(&mut self, keywords: &Keywords) -> Result<String, Problem> {
        let unknown = ["uniqueItems", "contains", "unevaluatedItems", "const"];
        if let Some(key) =
            unknown.into_iter().find(|key| keywords.get(*key).is_some_and(|value| value != false))
        {
            return Err(unsupported(key));
        }
        let (least, most) = (count(keywords, "minItems")?.unwrap_or(0), count(keywords, "maxItems")?);
        let items = match keywords.get("prefixItems") {
            Some(Value::Array(tuple))
                if least <= tuple.len() as u64 && most.is_none_or(|most| most >= tuple.len() as u64) =>
            {
                Vec::from_iter(tuple.iter().map(|schema| self.gemma_rule(schema))).join(" \",\" ")
            }
            Some(_) => return Err(unsupported("prefixItems")),
            None if most == Some(0) => String::new(),
            None => {
                let item = self.gemma_rule(keywords.get("items").unwrap_or(&Value::Bool(true)));
                let more = repeats(least.saturating_sub(1), most.map(|most| most - 1))?;
                format!("({item} (\",\" {item}){more}){}", if least == 0 { "?" } else { "" })
            }
        };
        Ok(format!("\"[\" {items} \"]\""))
    }
}

fn satisfiable(root: &Value, schema: &Value) -> Result<Vec<Branch>, Problem> {
    Some(branches(root, schema)?)
        .filter(|all| !all.is_empty())
        .ok_or_else(|| "no value fits the schema".into())
}

fn any_of(branches: Vec<Branch>) -> Value {
    json!({"anyOf": Value::from_iter(branches.into_iter().map(|branch| branch.keywords))})
}

/// Points references at a copy of the root under `$defs`. Returns whether there are any.
fn reroot(schema: &mut Value) -> bool {
    let mut found = false;
    if let Some(Value::String(path)) = schema.get_mut("$ref")
        && let Some(rest) = path.strip_prefix('#')
    {
        *path = format!("#/$defs/root{rest}");
        found = true;
    }
    match schema {
        Value::Array(items) => items.iter_mut().for_each(|item| found |= reroot(item)),
        Value::Object(entries) => entries.values_mut().for_each(|value| found |= reroot(value)),
        _ => {}
    }
    found
}

fn count(keywords: &Keywords, key: &str) -> Result<Option<u64>, Problem> {
    keywords
        .get(key)
        .map(|value| value.as_u64().ok_or_else(|| format!("{key:?} must be a count")))
        .transpose()
}

fn repeats(least: u64, most: Option<u64>) -> Result<String, Problem> {
    match most {
        Some(most) if most < least => Err("a maximum is below its minimum".into()),
        Some(most) => Ok(format!("{{{least},{most}}}")),
        None => Ok(format!("{{{least},}}")),
    }
}

/// The terminal expression for strings that are written as they are, and that `end` follows.
fn text(branches: &[Branch], end: &str) -> Result<String, Problem> {
    let mut choices = Vec::new();
    for Branch { keywords, .. } in branches {
        let mut all = vec![keywords.get("const").and_then(Value::as_str).map_or(ANY.into(), literal)];
        let (least, most) = (count(keywords, "minLength")?, count(keywords, "maxLength")?);
        if least.or(most).is_some() {
            all.push(format!("/(?s:.){}/", repeats(least.unwrap_or(0), most)?));
        }
        if let Some(pattern) = keywords.get("pattern") {
            all.push(search(pattern.as_str().ok_or("\"pattern\" must be a string")?));
        }
        choices.push(all.join(" & "));
    }
    Ok(without(&either(choices), end))
}

/// A schema's regular expression matches anywhere unless it is anchored, and its `\d` and `\w` are ASCII.
fn search(pattern: &str) -> String {
    let (mut choices, mut chars) = (vec![String::new()], pattern.chars());
    let (mut depth, mut in_class) = (0, false);
    while let Some(c) = chars.next() {
        match c {
            '[' | ']' => in_class = c == '[',
            '(' | ')' if !in_class => depth += if c == '(' { 1 } else { -1 },
            '|' if !in_class && depth == 0 => {
                choices.push(String::new());
                continue;
            }
            _ => {}
        }
        let spelled = match (c, if c == '\\' { chars.next() } else { None }) {
            (_, Some('d')) => "[0-9]".into(),
            (_, Some('D')) => "[^0-9]".into(),
            (_, Some('w')) => "[0-9A-Za-z_]".into(),
            (_, Some('W')) => "[^0-9A-Za-z_]".into(),
            (_, Some(c @ ('$' | '/' | '\n' | '\r'))) | (c @ ('/' | '\n' | '\r' | '\\'), None) => {
                format!("\\x{:02X}", c as u8)
            }
            (_, Some(escaped)) => format!("\\{escaped}"),
            (c, None) => c.to_string(),
        };
        choices.last_mut().into_iter().for_each(|choice| *choice += &spelled);
    }
    either(choices.iter().map(|choice| {
        let (before, choice) = choice.strip_prefix('^').map_or((ANY, &choice[..]), |rest| ("", rest));
        let (choice, after) = choice.strip_suffix('$').map_or((choice, ANY), |rest| (rest, ""));
        format!("{before} /(?:{choice})/ {after}")
    }))
}
