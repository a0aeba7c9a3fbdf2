//! The library, on tiny random models.

mod generating;
mod real_weights;
mod same_answer;
mod tiny;

use std::{
    ops::ControlFlow::{Break, Continue},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use oxherd::{
    Error, Finish, GenerateOptions, LoadOptions, Message, Model, Progress, Reply, Sampling, Text, engine,
    gguf::{Metadata, Override},
    hub::Config,
};
use tempfile::{NamedTempFile, TempPath};

fn load(metadata: Metadata, options: &LoadOptions) -> Result<Model, Error> {
    Model::from_tensors(metadata, |request| tiny::model().tensor(request).unwrap(), options)
}

fn model() -> Model {
    load(tiny::metadata(), &LoadOptions::default()).unwrap()
}

fn file() -> TempPath {
    let path = NamedTempFile::new().unwrap().into_temp_path();
    tiny::model().write_with(&path, &tiny::metadata()).unwrap();
    path
}

fn greedy(limit: usize) -> GenerateOptions {
    GenerateOptions { sampling: Some(Sampling::greedy()), limit: Some(limit), ..GenerateOptions::default() }
}

fn complete(model: &mut Model, prompt: &str, options: &GenerateOptions) -> Reply {
    model.complete(prompt, options, |_| Continue(())).unwrap()
}

fn logits(model: &mut Model, tokens: &[u32]) -> Vec<f32> {
    let mut logits = Vec::new();
    let result = model.logits(tokens, |rows| {
        logits.extend(rows);
        Continue(())
    });
    result.map(|()| logits).unwrap()
}

fn overriding(list: &str) -> LoadOptions {
    LoadOptions { overrides: Override::parse_list(list).unwrap(), ..LoadOptions::default() }
}

#[test]
fn a_file_and_a_callback_give_the_same_model() {
    let mut from_file = Model::load(&*file(), &LoadOptions::default()).unwrap();
    assert_eq!(logits(&mut from_file, &[1, 2, 3]), logits(&mut model(), &[1, 2, 3]));
}

#[test]
fn a_greedy_reply_follows_the_logits_and_streams_its_text() {
    let (mut model, mut streamed) = (model(), String::new());
    let reply = model.complete("a b", &greedy(12), |piece| {
        streamed += piece;
        Continue(())
    });
    let reply = reply.unwrap();
    assert_eq!((reply.finish, reply.tokens.len(), &reply.text), (Finish::Limit, 12, &streamed));
    assert_eq!((reply.timings.prompt.tokens, reply.timings.generation.tokens), (3, 11));

    let tokens = [&[tiny::BOS, tiny::WORDS, tiny::WORDS + 1], &reply.tokens[..]].concat();
    assert_eq!(model.text().unwrap().tokenizer().decode(&tokens).unwrap(), format!("a b{streamed}"));
    for (row, &token) in
        logits(&mut model, &tokens).chunks(tiny::VOCABULARY as usize).skip(2).zip(&reply.tokens)
    {
        assert!(row.iter().all(|&other| other <= row[token as usize]));
    }
}

#[test]
fn a_reply_says_why_it_ended() {
    let whole = complete(&mut model(), "a b", &greedy(12)).tokens;
    let stop = whole[3];
    let mut stopping =
        load(tiny::metadata(), &overriding(&format!("tokenizer.ggml.eot_token_id=int:{stop}"))).unwrap();
    let reply = complete(&mut stopping, "a b", &greedy(12));
    assert_eq!(
        (reply.finish, &reply.tokens[..]),
        (Finish::Stop, whole.split(|&id| id == stop).next().unwrap())
    );

    let options = LoadOptions { context: 5.try_into().ok(), ..LoadOptions::default() };
    let reply = complete(&mut load(tiny::metadata(), &options).unwrap(), "a b", &greedy(12));
    assert_eq!((reply.finish, &reply.tokens[..]), (Finish::Context, &whole[..3]));

    assert_eq!(model().complete("a b", &greedy(12), |_| Break(())).unwrap().finish, Finish::Cancelled);
    let reply = complete(&mut model(), "a b", &greedy(0));
    assert_eq!((reply.finish, reply.text.as_str()), (Finish::Limit, ""));
}

#[test]
fn a_second_turn_reuses_the_cache_and_changes_nothing() {
    let options = GenerateOptions { limit: Some(8), ..GenerateOptions::default() };
    let (mut used, mut messages) = (model(), vec![Message::user("a b c ".repeat(30))]);
    let first = used.chat(&messages, &options, |_| Continue(())).unwrap();
    let again = used.chat(&messages, &options, |_| Continue(())).unwrap();
    assert_eq!((&again.tokens, again.timings.prompt.tokens), (&first.tokens, 1));

    let too_long = used.complete(&"a ".repeat(2000), &options, |_| Continue(()));
    assert!(matches!(too_long, Err(Error::Engine(engine::Error::Context { context: 1024, .. }))));
    logits(&mut used, &[7, 8, 9]);

    messages.extend([Message::assistant(first.text), Message::user("d")]);
    let [warm, cold] =
        [used, model()].map(|mut model| model.chat(&messages, &options, |_| Continue(())).unwrap());
    assert!(warm.usage.cached >= first.timings.prompt.tokens);
    assert_eq!((warm.tokens, cold.usage.cached), (cold.tokens, 0));
}

#[test]
fn a_missing_or_broken_template_stops_only_chats() {
    for (template, cause) in [("", "no chat template"), ("{% for", "the chat template failed")] {
        let mut metadata = tiny::metadata();
        metadata.insert("tokenizer.chat_template", template);
        let mut model = load(metadata, &LoadOptions::default()).unwrap();
        let error = model.chat(&[Message::user("a")], &greedy(1), |_| Continue(())).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
        assert_eq!(complete(&mut model, "a", &greedy(1)).tokens.len(), 1);
    }
}

#[test]
fn a_model_with_no_tokenizer_works_on_ids() {
    let mut bare = load(tiny::model().metadata(), &LoadOptions::default()).unwrap();
    assert_eq!(logits(&mut bare, &[4, 5]), logits(&mut model(), &[4, 5]));
    assert!(matches!(bare.complete("a", &greedy(1), |_| Continue(())), Err(Error::NoText)));
    assert!(bare.bench(&"tg3x2@70".parse().unwrap(), 2.try_into().unwrap()).unwrap() > 0.0);
    assert_eq!(bare.engine().pages_used(), 0);
}

#[test]
fn overrides_apply_and_unread_ones_are_refused() {
    assert_eq!(load(tiny::metadata(), &overriding("llama.context_length=int:77")).unwrap().context(), 77);
    let text = Text::load(&*file(), &overriding("tokenizer.ggml.add_bos_token=bool:false")).unwrap();
    assert_eq!(text.raw_prompt("a").unwrap().tokens, [tiny::WORDS]);
    for metadata in [tiny::metadata(), tiny::model().metadata()] {
        let error = load(metadata, &overriding("llama.context_lenght=int:77")).unwrap_err();
        assert!(matches!(error, Error::UnusedOverrides(keys) if keys == ["llama.context_lenght"]));
    }
}

#[test]
fn progress_can_cancel_a_load() {
    for check_tensors in [false, true] {
        let cancel = move |progress: Progress| {
            assert_eq!(matches!(progress, Progress::Checking { .. }), check_tensors);
            Break(())
        };
        let options =
            LoadOptions { check_tensors, progress: Some(Arc::new(cancel)), ..LoadOptions::default() };
        assert!(matches!(load(tiny::metadata(), &options), Err(Error::Cancelled)));
    }
}

#[test]
fn a_bad_prompt_stops_a_slow_load() {
    let reports = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&reports);
    let slow = move |progress: Progress| {
        assert!(matches!(progress, Progress::Checking { .. }), "weights were loaded");
        counter.fetch_add(1, Relaxed);
        thread::sleep(Duration::from_millis(300));
        Continue(())
    };
    let options =
        LoadOptions { check_tensors: true, progress: Some(Arc::new(slow)), ..LoadOptions::default() };
    let model = Model::open(&*file(), &options).unwrap();
    let error = model.load_preparing(|model, _| model.check_tokens(&[1; 1025])).unwrap_err();
    assert!(matches!(error, Error::Engine(engine::Error::Context { needed: 1025, context: 1024 })));
    assert!(reports.load(Relaxed) < tiny::model().tensors().unwrap().len());
}

#[test]
fn names_that_look_like_paths_are_never_looked_up() {
    let home = tempfile::tempdir().unwrap();
    let options =
        LoadOptions { hub: Some(Config::new(home.path())), offline: true, ..LoadOptions::default() };
    let error = |name: &str| Model::load(name, &options).unwrap_err();
    for name in ["models/a.gguf", "a.GGUF", "./a", "../a/b", "/a", "~/a"] {
        assert!(matches!(error(name), Error::Path { .. }), "{name}");
    }
    for name in ["llama", "a/b/c", ""] {
        assert!(matches!(error(name), Error::Name(_)), "{name}");
    }
    for name in ["a/b", "a/b:Q8_0", "a/b:c.gguf", "http://127.0.0.1/a.gguf"] {
        assert!(matches!(error(name), Error::Hub(oxherd::hub::Error::Offline { .. })), "{name}");
    }
}
