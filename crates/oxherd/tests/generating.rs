//! What a request can ask for, and what must not change its reply.

use std::{fs, ops::ControlFlow::Continue, sync::Arc};

use oxherd::{
    Constraint, Delta, Error, Event, Finish, GenerateOptions, LoadOptions, Message, Model, Prompt, Sampling,
    SpeculationOptions,
    chat::{Chat, Tool, ToolChoice},
    sampling::Stage,
};
use serde_json::json;

use crate::{complete, file, greedy, load, logits, model, overriding, tiny};

fn sampled(limit: usize) -> GenerateOptions {
    GenerateOptions { limit: Some(limit), ..GenerateOptions::default() }
}

fn speculating(speculation: SpeculationOptions) -> Model {
    load(tiny::metadata(), &LoadOptions { speculation, ..LoadOptions::default() }).unwrap()
}

/// A model whose template opens its reasoning.
fn thinker() -> Model {
    let mut metadata = tiny::metadata();
    let template: &str = metadata.require("tokenizer.chat_template").unwrap();
    metadata.insert("tokenizer.chat_template", format!("{template}<think>"));
    load(metadata, &LoadOptions::default()).unwrap()
}

#[test]
fn every_drafter_gives_the_reply_that_none_gives() {
    let (folder, draft) = (tempfile::tempdir().unwrap(), file());
    let cool = GenerateOptions {
        sampling: Some(Sampling { temperature: 0.05, ..Sampling::default() }),
        ..sampled(60)
    };
    let expected = complete(&mut speculating(SpeculationOptions::off()), "a b a b", &cool);
    assert_eq!(expected.usage.drafted, 0);
    let eager = SpeculationOptions { threshold: Some(0.01), ..SpeculationOptions::default() };
    let path = Some(folder.path().join("n-grams"));
    let accepted = [
        eager.clone(),
        SpeculationOptions { draft: Some((&draft).into()), ..eager.clone() },
        SpeculationOptions { dynamic_n_grams: path.clone(), ..eager.clone() },
        SpeculationOptions { static_n_grams: path, ..eager },
    ]
    .map(|options| {
        let mut model = speculating(options);
        let reply = complete(&mut model, "a b a b", &cool);
        assert_eq!(reply.tokens, expected.tokens);
        model.save_n_grams().map(|()| reply.usage.accepted).unwrap()
    });
    assert!(accepted[1] > accepted[0] && accepted[3] > accepted[2], "{accepted:?}");
}

#[test]
fn replies_side_by_side_are_those_that_come_alone() {
    let mut model = model();
    let prompts =
        ["a b c", "d", &"e ".repeat(2000)].map(|text| model.text().unwrap().raw_prompt(text).unwrap());
    let options = sampled(20);
    let replies = model.generate_all(prompts.iter().map(|prompt| (prompt, &options))).unwrap();
    assert!(replies[2].is_err());
    for (prompt, reply) in prompts.iter().zip(&replies).take(2) {
        assert_eq!(
            crate::model().generate(prompt, &options, |_| Continue(())).unwrap().tokens,
            reply.as_ref().unwrap().tokens
        );
    }
    let samples = model.samples(&prompts[0], &options, 3).unwrap();
    assert_eq!(samples[0].tokens, replies[0].as_ref().unwrap().tokens);
    assert!(samples[1].tokens != samples[0].tokens && samples[2].usage.cached == prompts[0].tokens.len() - 1);

    let id = model.submit(&prompts[1], &options).unwrap();
    assert!(matches!(model.complete("a", &options, |_| Continue(())), Err(Error::Busy)));
    model.cancel(id);
    let result = model.step(|_, event| {
        assert!(matches!(event, Event::Finished(Ok(reply)) if reply.finish == Finish::Cancelled));
        Continue(())
    });
    assert!(result.is_ok() && model.is_idle());
}

#[test]
fn a_stop_string_spans_tokens_and_held_text_is_released() {
    let spelled = |stop: &str| {
        let constraint = Some(Constraint::Regex("one two three".into()));
        let options = GenerateOptions { constraint, stop: vec![stop.into()], ..sampled(99) };
        let reply = complete(&mut model(), "a", &options);
        (reply.text, reply.stop, reply.finish)
    };
    assert_eq!(spelled("e tw"), ("on".into(), Some("e tw".into()), Finish::Stop));
    assert_eq!(spelled("three!"), ("one two three".into(), None, Finish::Stop));
}

#[test]
fn log_probabilities_follow_the_logits_for_prompt_and_reply() {
    let mut model = model();
    let options = GenerateOptions { log_probabilities: Some(2), score_prompt: true, ..greedy(3) };
    complete(&mut model, "a b c", &greedy(1));
    let reply = complete(&mut model, "a b c", &options);
    let tokens = [&[tiny::BOS, tiny::WORDS, tiny::WORDS + 1, tiny::WORDS + 2], &reply.tokens[..]].concat();
    let scores = [reply.prompt_log_probabilities, reply.log_probabilities].concat();
    assert_eq!(scores.len(), 6);
    for ((row, &token), score) in
        logits(&mut model, &tokens).chunks(tiny::VOCABULARY as usize).zip(&tokens[1..]).zip(scores)
    {
        let expected = row[token as usize] - row.iter().map(|logit| logit.exp()).sum::<f32>().ln();
        assert!(
            (score.token - expected).abs() < 1e-4 && score.top.len() == 2 && score.top[0].1 >= score.token
        );
    }
}

#[test]
fn a_budget_ends_the_reasoning_and_then_the_constraint_holds() {
    let mut model = thinker();
    let sampling = Some(Sampling { ignore_eos: true, ..Sampling::default() });
    let constraint = Some(Constraint::Regex("yes|no".into()));
    for budget in [0, 5] {
        let options = GenerateOptions {
            sampling: sampling.clone(),
            constraint: constraint.clone(),
            reasoning_budget: Some(budget),
            ..sampled(99)
        };
        let reply = model.chat(&[Message::user("a")], &options, |_| Continue(())).unwrap();
        assert!(["yes", "no"].contains(&reply.text.as_str()) && reply.finish == Finish::Stop, "{reply:?}");
        // This vocabulary spells the space before the closing tag in bytes.
        assert_eq!(reply.reasoning.is_some_and(|thought| !thought.trim_matches('▁').is_empty()), budget > 0);
    }
    let sampling = Some(Sampling { logit_bias: vec![(tiny::EOS, 99.0)], ..Sampling::default() });
    let options = GenerateOptions { sampling, constraint, ..sampled(99) };
    assert!(matches!(
        model.chat(&[Message::user("a")], &options, |_| Continue(())),
        Err(Error::Unconstrained)
    ));
}

#[test]
fn a_required_call_follows_its_schema() {
    let parameters = json!({"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]});
    let tools = vec![Tool::new("lamp", "Switches it.", parameters)];
    let chat =
        Chat { tools, tool_choice: ToolChoice::Named("lamp".into()), ..Chat::new([Message::user("a")]) };
    let (mut model, mut streamed, mut finished) = (model(), String::new(), None);
    let prompt = model.text().unwrap().turn(&chat).unwrap();
    model.submit(&prompt, &sampled(300)).unwrap();
    while !model.is_idle() {
        let result = model.step(|_, event| {
            match event {
                Event::Delta(Delta::Arguments(text)) => streamed += &text,
                Event::Finished(reply) => finished = Some(reply.unwrap()),
                _ => {}
            }
            Continue(())
        });
        result.unwrap();
    }
    let reply = finished.unwrap();
    assert_eq!((reply.finish_reason(), reply.tool_calls[0].name.as_str()), ("tool_calls", "lamp"));
    assert!(reply.tool_calls[0].arguments["on"].is_boolean() && reply.usage.accepted > 0);
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&streamed).unwrap(),
        json!(reply.tool_calls[0].arguments)
    );

    let cut = model.generate(&prompt, &sampled(reply.tokens.len() / 2), |_| Continue(())).unwrap();
    assert_eq!((cut.finish_reason(), cut.tool_calls.len()), ("length", 0));
    let both = GenerateOptions { constraint: Some(Constraint::Regex("a".into())), ..sampled(1) };
    assert!(matches!(model.submit(&prompt, &both), Err(Error::ConstraintWithTools)));
}

#[test]
fn the_files_own_sampling_and_a_callers_stage_apply() {
    let mut own = load(tiny::metadata(), &overriding("general.sampling.top_k=int:1")).unwrap();
    assert_eq!(complete(&mut own, "a", &sampled(9)).tokens, complete(&mut model(), "a", &greedy(9)).tokens);

    struct Only(usize);
    impl Stage for Only {
        fn adjust(&mut self, logits: &mut [f32], _: u32) {
            logits[self.0] = 99.0;
        }
    }
    let options =
        GenerateOptions { stages: vec![Arc::new(|| Box::new(Only(tiny::WORDS as usize)))], ..sampled(3) };
    assert_eq!(complete(&mut own, "b", &options).text, " a a a");
}

#[test]
fn a_saved_state_serves_only_its_own_model() {
    let (folder, mut first) = (tempfile::tempdir().unwrap(), model());
    let (path, prompt) = (folder.path().join("state"), Prompt::from((0..150).collect::<Vec<u32>>()));
    let expected = first.generate(&prompt, &sampled(9), |_| Continue(())).unwrap();
    assert_eq!(first.save_state(&path, &prompt.tokens).unwrap(), 150);
    let mut second = Model::load(&*file(), &LoadOptions::default()).unwrap();
    assert_eq!(second.restore_state(&path).unwrap(), prompt.tokens);
    let reply = second.generate(&prompt, &sampled(9), |_| Continue(())).unwrap();
    assert_eq!((reply.tokens, reply.usage.cached), (expected.tokens, 149));

    let mut retuned = tiny::model();
    retuned.seed += 1;
    let [mut types, mut rotary] = [(); 2].map(|()| LoadOptions::default());
    (types.cache_types.keys, rotary.rotary.freq_base) = (oxherd::CacheType::F32, Some(99.0));
    for other in [
        Model::from_tensors(
            tiny::metadata(),
            |request| retuned.tensor(request).unwrap(),
            &LoadOptions::default(),
        ),
        load(tiny::metadata(), &types),
        load(tiny::metadata(), &rotary),
        load(tiny::metadata(), &overriding("llama.rope.freq_base=float:99")),
    ] {
        assert!(
            other
                .unwrap()
                .restore_state(&path)
                .unwrap_err()
                .to_string()
                .contains("another model or cache type")
        );
    }
    fs::write(&path, "notes").unwrap();
    assert!(matches!(first.save_state(&path, &prompt.tokens), Err(Error::NotAState(_))));
    assert_eq!(fs::read(&path).unwrap(), b"notes");
}

/// The file is the first version of the format, which every later release must open.
#[test]
fn a_state_of_version_1_opens() {
    let (mut model, prompt) = (model(), Prompt::from(vec![1, 7, 8, 9]));
    assert_eq!(model.restore_state("tests/version-1.state".as_ref()).unwrap(), [1, 7, 8]);
    let [warm, cold] = [model, crate::model()]
        .map(|mut model| model.generate(&prompt, &sampled(9), |_| Continue(())).unwrap());
    assert_eq!((warm.tokens, warm.usage.cached), (cold.tokens, 3));
}

#[test]
fn a_gap_is_asked_for_with_the_models_own_tokens() {
    assert!(
        model()
            .text()
            .unwrap()
            .infill_prompt("a", "b", false)
            .unwrap_err()
            .to_string()
            .contains("fill-in-the-middle")
    );
    let model = load(tiny::metadata(), &overriding(tiny::FILL_TOKENS)).unwrap();
    let prompt = |suffix_first| model.text().unwrap().infill_prompt("a", "b", suffix_first).unwrap().tokens;
    assert_eq!(prompt(false), [tiny::BOS, 0, tiny::WORDS, 3, tiny::WORDS + 1, 5]);
    assert_eq!(prompt(true), [tiny::BOS, 3, tiny::WORDS + 1, 0, tiny::WORDS, 5]);
}
