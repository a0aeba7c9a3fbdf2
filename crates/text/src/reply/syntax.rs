//! How each family of models writes its reasoning and its calls. The strings are [patterns](super::pattern).

use super::pattern;

pub(super) const REASONING_TAGS: [(&str, &str); 5] = [
    ("<think>", "</think>"),
    ("[THINK]", "[/THINK]"),
    ("<|channel>thought", "<channel|>"),
    ("<seed:think>", "</seed:think>"),
    ("<|START_THINKING|>", "<|END_THINKING|>"),
];

/// A Harmony message is a header, the first of these, a body and the second. The third begins the next header.
pub(super) const HARMONY_BODY: &str = "<|message|>";
pub(super) const HARMONY_END: &str = "<|end|>";
pub(crate) const HARMONY_START: &str = "<|start|>assistant";

/// What Gemma puts on both sides of a string.
pub(super) const GEMMA_QUOTE: &str = "<|\"|>";

/// The tool, parameter and value of [`Syntax::sample`].
pub(crate) const SAMPLE: (&str, &str, &str) = ("tool_name", "parameter_name", "value");

/// Calls are written `open first head ARGUMENTS tail between head ARGUMENTS tail ... close`.
#[derive(Debug)]
pub(crate) struct Syntax {
    pub name: &'static str,
    /// The plain text that turns from content to calls.
    pub(super) open: &'static str,
    pub(super) first: &'static str,
    /// The spellings of what comes before a call's arguments, and of what comes after. Templates use the first.
    pub(super) heads: &'static [&'static str],
    pub(super) arguments: Arguments,
    pub(super) tails: &'static [&'static str],
    /// `None` if a reply holds only one call.
    pub between: Option<&'static str>,
    pub(super) close: &'static str,
    /// Whether the ids in calls are numbers, or else nine letters and digits.
    pub(super) is_numbered: bool,
    /// Whether a call at the very start needs no `open`.
    pub(super) is_bare: bool,
    /// Whether the reply is a series of Harmony messages, whose headers say what each is.
    pub has_channels: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Arguments {
    /// A JSON object.
    Json,
    /// A tag for each, with strings as they are and all else as JSON.
    Tags(&'static Tags),
    /// JSON with bare keys, and strings as they are between [`GEMMA_QUOTE`]s.
    Gemma,
}

#[derive(Debug)]
pub(super) struct Tags {
    /// What comes before a value.
    pub key: &'static str,
    /// The same for a value that is not a string, if the format tells them apart. Otherwise the schema must.
    pub json_key: Option<&'static str>,
    /// Plain text on both sides of a value.
    pub padding: &'static str,
    /// The plain text that ends a value.
    pub end: &'static str,
    /// Whether the template spells `True`, `False` and `None` as Python does.
    pub is_python: bool,
}

const HERMES: Syntax = Syntax {
    name: "hermes",
    open: "<tool_call>",
    first: "",
    heads: &["~{\"name\": \"@\", \"arguments\": "],
    arguments: Arguments::Json,
    tails: &["}~</tool_call>"],
    between: Some("~<tool_call>"),
    close: "",
    is_numbered: false,
    is_bare: false,
    has_channels: false,
};

/// For models that were taught no format that we know. Hermes' is the one that most have seen.
pub(crate) static GENERIC: Syntax = Syntax { name: "generic", ..HERMES };

const MISTRAL: Syntax = Syntax {
    name: "mistral",
    open: "[TOOL_CALLS]",
    heads: &["@[ARGS]"],
    tails: &[""],
    between: Some("[TOOL_CALLS]"),
    ..HERMES
};

const DEEPSEEK: Syntax = Syntax {
    name: "deepseek-v3.1",
    open: "<｜tool▁calls▁begin｜>",
    heads: &["<｜tool▁call▁begin｜>@<｜tool▁sep｜>"],
    tails: &["<｜tool▁call▁end｜>"],
    between: Some("~"),
    close: "<｜tool▁calls▁end｜>",
    ..HERMES
};

const DSML: Syntax = Syntax {
    name: "deepseek-v4",
    open: "<｜DSML｜tool_calls>",
    heads: &["\n<｜DSML｜invoke name=\"@\">"],
    arguments: Arguments::Tags(&Tags {
        key: "\n<｜DSML｜parameter name=\"%\" string=\"true\">",
        json_key: Some("\n<｜DSML｜parameter name=\"%\" string=\"false\">"),
        padding: "",
        end: "</｜DSML｜parameter>",
        is_python: false,
    }),
    tails: &["\n~</｜DSML｜invoke>"],
    between: Some(""),
    close: "\n</｜DSML｜tool_calls>",
    ..HERMES
};

pub(crate) const HARMONY: Syntax = Syntax {
    name: "harmony",
    open: "",
    heads: &[
        " to=functions.@<|channel|>commentary json<|message|>",
        " to=functions.@<|channel|>commentary^<|constrain|>json<|message|>",
        "<|channel|>commentary to=functions.@^<|constrain|>json<|message|>",
        "<|channel|>commentary to=functions.@ json<|message|>",
        "<|channel|>commentary to=functions.@<|message|>",
    ],
    tails: &[""],
    between: None,
    has_channels: true,
    ..HERMES
};

pub(crate) static KNOWN: &[Syntax] = &[
    HERMES,
    Syntax {
        name: "qwen-xml",
        heads: &["\n<function=@>"],
        arguments: Arguments::Tags(&Tags {
            key: "\n<parameter=%>",
            json_key: None,
            padding: "\n",
            end: "</parameter>",
            is_python: true,
        }),
        tails: &["\n</function>\n</tool_call>"],
        ..HERMES
    },
    Syntax {
        name: "glm",
        heads: &["@"],
        arguments: Arguments::Tags(&Tags {
            key: "~<arg_key>%</arg_key>~<arg_value>",
            json_key: None,
            padding: "",
            end: "</arg_value>",
            is_python: false,
        }),
        tails: &["~</tool_call>"],
        ..HERMES
    },
    Syntax {
        name: "gemma4",
        open: "<|tool_call>",
        heads: &["call:@"],
        arguments: Arguments::Gemma,
        tails: &["<tool_call|>"],
        between: Some("<|tool_call>"),
        ..HERMES
    },
    Syntax {
        name: "kimi",
        open: "<|tool_calls_section_begin|>",
        heads: &["~<|tool_call_begin|>functions.@:#<|tool_call_argument_begin|>"],
        tails: &["<|tool_call_end|>"],
        between: Some(""),
        close: "~<|tool_calls_section_end|>",
        is_numbered: true,
        ..HERMES
    },
    MISTRAL,
    Syntax { name: "mistral-v11", heads: &["@[CALL_ID]#[ARGS]", "@[ARGS]"], ..MISTRAL },
    Syntax {
        name: "mistral-v3",
        first: "^[",
        heads: &["{\"name\": \"@\", \"arguments\": "],
        tails: &[", \"id\": \"#\"}", "}"],
        between: Some(", "),
        close: "]",
        ..MISTRAL
    },
    Syntax {
        name: "deepseek-r1",
        heads: &["<｜tool▁call▁begin｜>function<｜tool▁sep｜>@\n```json\n"],
        tails: &["\n```<｜tool▁call▁end｜>"],
        ..DEEPSEEK
    },
    DEEPSEEK,
    Syntax {
        name: "deepseek-v3.2",
        open: "<｜DSML｜function_calls>",
        close: "\n</｜DSML｜function_calls>",
        ..DSML
    },
    DSML,
    HARMONY,
    Syntax {
        name: "llama3",
        open: "<|python_tag|>",
        heads: &[
            "{\"name\":^\"@\",^\"parameters\":^",
            "{\"name\":^\"@\",^\"arguments\":^",
            "{\"type\":^\"function\",^\"name\":^\"@\",^\"parameters\":^",
        ],
        tails: &["}"],
        between: None,
        is_bare: true,
        ..HERMES
    },
];

/// Mistral's templates insist on nine letters and digits.
pub(crate) fn plain_id(number: usize) -> String {
    format!("call{number:05}")
}

impl Syntax {
    /// The id of a conversation's call with this number. Kimi's templates expect their own form.
    pub(super) fn id(&self, name: &str, number: usize) -> String {
        if self.is_numbered { format!("functions.{name}:{number}") } else { plain_id(number) }
    }

    /// One call, around arguments that are already spelled.
    pub fn write(&self, name: &str, arguments: &str) -> String {
        let id = if self.is_numbered { "0".into() } else { plain_id(0) };
        let fill = |patterns: &[&str]| pattern::fill(&patterns.concat(), name, &id);
        let open = if self.is_bare { "" } else { self.open };
        fill(&[open, self.first, self.heads[0]]) + arguments + &fill(&[self.tails[0], self.close])
    }

    /// A call that shows a model the format, and that tells us whether a template has it.
    pub fn sample(&self) -> String {
        let (name, key, value) = SAMPLE;
        let arguments = match self.arguments {
            Arguments::Json => format!("{{\"{key}\": \"{value}\"}}"),
            Arguments::Tags(tags) => {
                [&pattern::fill(tags.key, key, ""), tags.padding, value, tags.padding, tags.end].concat()
            }
            Arguments::Gemma => format!("{{{key}:{GEMMA_QUOTE}{value}{GEMMA_QUOTE}}}"),
        };
        self.write(name, &arguments)
    }

    /// Every string of the format.
    pub(super) fn patterns(&self) -> impl Iterator<Item = &'static str> {
        let inner = match self.arguments {
            Arguments::Json => vec![],
            Arguments::Tags(tags) => vec![tags.key, tags.end],
            Arguments::Gemma => vec![GEMMA_QUOTE],
        };
        [&[self.open, self.close], self.heads, self.tails, &inner].concat().into_iter()
    }
}
