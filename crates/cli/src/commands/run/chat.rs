//! The chat on a terminal, and its commands.

use std::{io::Write, path::Path};

use oxherd::{Message, chat::Chat, gguf::AtomicFile};
use serde_json::{Value, json};

use super::{conversation::Conversation, editor::Editor, session::Session};
use crate::{args::Run, error::Error, input, signals, terminal};

const HELP: &str = "\
/clear       forget the conversation, but for the system message
/save FILE   write the conversation as an OpenAI chat body
/load FILE   go on from such a file
/exit        end the chat, as Ctrl-D does
Ctrl-C stops a reply. For several lines, paste them, press Alt-Enter, end each with \\, or put them between
lines of \"\"\". To begin a message with a slash, type two.";

pub fn run(args: &Run, session: &mut Session, mut conversation: Conversation) -> Result<(), Error> {
    let mut editor = Editor::new()?;
    terminal::note("Type a message, or /help.");
    while signals::forgive().is_continue() {
        let Some(message) = editor.message()? else {
            terminal::note("\n");
            break;
        };
        let result = match command(&message) {
            Some(("exit" | "quit", _)) => break,
            Some((name, file)) => obey(args, &mut conversation, name, file),
            None => {
                let message = if message.starts_with("//") && command(&message[1..]).is_some() {
                    &message[1..]
                } else {
                    &message
                };
                answer(args, session, &conversation, message).map(|next| conversation = next)
            }
        };
        match result {
            Err(error @ Error::Stdout(_)) => return Err(error),
            // The conversation is as it was, and another message may do better.
            Err(error) => terminal::note(format_args!("error: {error}{}", error.remedy())),
            Ok(()) => {}
        }
    }
    Ok(())
}

/// A slash and a word, with what follows. A path such as `/etc/hosts` is no command.
fn command(message: &str) -> Option<(&str, &str)> {
    let rest = message.trim_end().strip_prefix('/').filter(|rest| !rest.contains('\n'))?;
    let (name, argument) = rest.split_once(' ').unwrap_or((rest, ""));
    (!name.is_empty() && name.chars().all(char::is_alphabetic)).then_some((name, argument.trim()))
}

fn answer(
    args: &Run,
    session: &mut Session,
    before: &Conversation,
    message: &str,
) -> Result<Conversation, Error> {
    let mut conversation = before.with_input(&super::escaped(args, message.to_owned())?);
    let (text, context) = (session.model.text()?, session.model.context() as usize);
    let (mut prompt, keep) = (conversation.prompt(text)?, session.options.shift_keeping.unwrap_or(0).max(1));
    while args.generating.context_shift && prompt.tokens.len() > context && conversation.shorten(keep) {
        terminal::note("the context is full, so the older half of the conversation is dropped");
        prompt = conversation.prompt(text)?;
    }
    let reply = session.reply(&prompt)?;
    conversation.add_reply(&prompt, &reply);
    Ok(conversation)
}

fn obey(args: &Run, conversation: &mut Conversation, name: &str, file: &str) -> Result<(), Error> {
    let path = Path::new(file.trim_matches(['"', '\'']));
    match (name, conversation) {
        ("help", _) => terminal::note(HELP),
        ("clear", conversation) => {
            conversation.clear();
            terminal::note("cleared");
        }
        ("save" | "load", _) if file.is_empty() || file == "-" => {
            return Err(Error::Slash(format!("/{name} needs a file")));
        }
        ("save", Conversation::Chat(chat)) => {
            save(chat, path)?;
            terminal::note(format_args!("saved {} messages", chat.messages.len()));
        }
        ("load", Conversation::Chat(chat)) => {
            *chat = args.generating.reasoning.apply(load(path)?);
            terminal::note(format_args!("loaded {} messages", chat.messages.len()));
        }
        ("save" | "load", _) => return Err(Error::Slash(format!("/{name} needs a chat with a template"))),
        _ => return Err(Error::Slash(format!("there is no /{name}; see /help"))),
    }
    Ok(())
}

fn load(path: &Path) -> Result<Chat, Error> {
    let chat = Chat::from_json(&input::prompt(Some(path), true)?).map_err(oxherd::Error::from)?;
    match chat.tools.is_empty() {
        true => Ok(Chat { variables: chat.variables, ..Chat::new(chat.messages) }),
        false => Err(Error::Slash("this chat cannot run tools; use `oxherd batch` for that request".into())),
    }
}

fn save(chat: &Chat, path: &Path) -> Result<(), Error> {
    if chat.messages.is_empty() {
        return Err(Error::Slash("nothing has been said yet".into()));
    }
    if path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0) && load(path).is_err() {
        return Err(Error::NotAChat(path.to_owned()));
    }
    let mut body = json!({"messages": chat.messages.iter().map(Message::to_value).collect::<Value>()});
    if !chat.variables.is_empty() {
        body["chat_template_kwargs"] = chat.variables.clone().into();
    }
    let mut file = AtomicFile::create(path).map_err(oxherd::Error::from)?;
    writeln!(file, "{body:#}").map_err(Error::Output)?;
    Ok(file.commit().map_err(oxherd::Error::from)?)
}
