//! What has been said so far, and the prompt that it makes.

use oxherd::{Form, Kind, Message, Prompt, Reply, Text, chat::Chat};

use crate::{args::Run, error::Error};

#[derive(Clone)]
pub enum Conversation {
    /// Messages for a chat template.
    Chat(Chat),
    /// For an encoder-decoder, which answers each message by itself.
    Single(String),
    Raw(Transcript),
    /// The texts before and after a gap, and whether the second goes first.
    Infill(String, String, bool),
}

/// One text that the user and the model take turns to extend.
#[derive(Clone)]
pub struct Transcript {
    start: String,
    /// The last prompt with its reply, once there is one.
    tokens: Option<Vec<u32>>,
    /// What the user has typed since.
    input: Option<String>,
    prefix: String,
    suffix: String,
}

impl Conversation {
    /// In a raw chat the `prompt` is how the text starts, and otherwise it is the first input.
    pub fn new(
        args: &Run,
        kind: Kind,
        system: Option<String>,
        prompt: Option<String>,
        chats: bool,
    ) -> Result<Self, Error> {
        let text = |text: &Option<String>| super::escaped(args, text.clone().unwrap_or_default());
        let (prefix, suffix) = (text(&args.in_prefix)?, text(&args.in_suffix)?);
        if args.infill {
            return Ok(Self::Infill(prefix + &prompt.unwrap_or_default(), suffix, args.spm_infill));
        }
        if args.is_raw() {
            let start = prompt.unwrap_or_default();
            let start = if chats { start } else { format!("{prefix}{start}{suffix}") };
            return Ok(Self::Raw(Transcript { start, tokens: None, input: None, prefix, suffix }));
        }
        let empty = match kind {
            Kind::EncoderDecoder => Self::Single(String::new()),
            _ => Self::Chat(
                args.generating.reasoning.apply(Chat::new(Vec::from_iter(system.map(Message::system)))),
            ),
        };
        Ok(prompt.map_or_else(|| empty.clone(), |prompt| empty.with_input(&prompt)))
    }

    /// The conversation after the user has said this.
    pub fn with_input(&self, input: &str) -> Self {
        let mut next = self.clone();
        match &mut next {
            Self::Chat(Chat { messages, .. }) => match messages.last_mut().filter(|last| last.role == "user")
            {
                // Templates want the roles to alternate.
                Some(last) => *last = Message::user(format!("{}\n\n{input}", last.content)),
                None => messages.push(Message::user(input)),
            },
            Self::Single(text) | Self::Infill(text, ..) => input.clone_into(text),
            Self::Raw(transcript) => transcript.input = Some(format!("{input}\n")),
        }
        next
    }

    pub fn prompt(&self, text: &Text) -> Result<Prompt, oxherd::Error> {
        match self {
            Self::Chat(chat) => text.turn(chat),
            Self::Single(message) => {
                Ok(Prompt { tokens: text.tokenize(message, true, false)?, form: Form::Message })
            }
            Self::Infill(prefix, suffix, suffix_first) => text.infill_prompt(prefix, suffix, *suffix_first),
            Self::Raw(Transcript { start, tokens, input, prefix, suffix }) => {
                let mut tokens = tokens.clone().map_or_else(|| text.tokenize(start, true, true), Ok)?;
                for (part, is_own) in
                    input.iter().flat_map(|input| [(prefix, true), (input, false), (suffix, true)])
                {
                    tokens.extend(text.tokenize(part, false, is_own)?);
                }
                Ok(tokens.into())
            }
        }
    }

    pub fn add_reply(&mut self, prompt: &Prompt, reply: &Reply) {
        match self {
            Self::Chat(chat) => chat.messages.push(reply.message()),
            Self::Raw(transcript) => {
                (transcript.tokens, transcript.input) =
                    (Some([&prompt.tokens[..], &reply.tokens].concat()), None);
            }
            Self::Single(_) | Self::Infill(..) => {}
        }
    }

    /// Forgets all but the system message, or the text's start.
    pub fn clear(&mut self) {
        match self {
            Self::Chat(chat) => chat.messages.truncate(instructions(&chat.messages)),
            Self::Raw(transcript) => transcript.tokens = None,
            Self::Single(_) | Self::Infill(..) => {}
        }
    }

    /// Forgets the older half of the exchanges, or of the tokens after the first `keep`. Says whether it had any.
    pub fn shorten(&mut self, keep: usize) -> bool {
        match self {
            Self::Chat(Chat { messages, .. }) => {
                let first = instructions(messages);
                let starts: Vec<_> =
                    (first + 1..messages.len()).filter(|&index| messages[index].role == "user").collect();
                starts.get(starts.len() / 2).map(|&kept| messages.drain(first..kept)).is_some()
            }
            Self::Raw(Transcript { tokens: Some(tokens), .. }) if tokens.len() > keep => {
                tokens.drain(keep..keep + (tokens.len() - keep).div_ceil(2));
                true
            }
            _ => false,
        }
    }
}

fn instructions(messages: &[Message]) -> usize {
    messages.iter().take_while(|message| matches!(message.role.as_str(), "system" | "developer")).count()
}
