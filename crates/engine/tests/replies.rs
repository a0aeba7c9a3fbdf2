//! The scheduler: whatever it does, each reply is the one that its request gets alone.

use std::{
    collections::HashMap,
    ops::ControlFlow::{Break, Continue},
    sync::{Arc, atomic::AtomicUsize, atomic::Ordering::Relaxed},
};

use fastrand::Rng;
use oxherd_engine::{
    Engine, Error, Event, Finish, Request, Scheduler, Usage,
    draft::{DraftModel, Lookup, OwnHead, Speculation, StoredNGrams},
    scheduler::Options,
};
use oxherd_graph::Reference;
use oxherd_sampling::{Constraint, Sampler, Settings, Vocabulary};

use crate::{
    CONTEXT, Faulty, Kind, VOCABULARY, alone, engine, engine_of, engine_on, network, tokens, with_head,
};

const KINDS: [Kind; 3] = [Kind::Dense, Kind::Windowed, Kind::Hybrid];

#[derive(Clone, Debug)]
pub struct Ask {
    prompt: Vec<u32>,
    settings: Settings,
    limit: Option<usize>,
    stop: Vec<u32>,
    shift_keeping: Option<usize>,
    score_prompt: bool,
    constrained: bool,
}

impl Ask {
    pub fn greedy(prompt: &[u32], limit: usize) -> Self {
        let (prompt, settings) = (prompt.to_vec(), Settings::greedy());
        Self {
            prompt,
            settings,
            limit: Some(limit),
            stop: Vec::new(),
            shift_keeping: None,
            score_prompt: false,
            constrained: false,
        }
    }

    fn request(&self) -> Request {
        // With a token for two letters, forced text has more than one spelling.
        let tokens = "a b c d e f g h i ab <end>".split(' ').map(Vec::from).collect();
        let vocabulary = Arc::new(Vocabulary::new(tokens, &[], &[10]));
        let Self { prompt, settings, limit, stop, shift_keeping, score_prompt, constrained } = self.clone();
        let mut sampler = Sampler::new(&settings, &vocabulary, &prompt).unwrap();
        if constrained {
            sampler.constrain(&Constraint::Gbnf(r#"root ::= ("cd" "ab"{2} [e-i]){99}"#.into())).unwrap();
        }
        Request { limit, stop, shift_keeping, score_prompt, ..Request::new(prompt, sampler) }
    }
}

#[derive(Debug, Default)]
pub struct Heard {
    pub tokens: Vec<u32>,
    /// The bits of the logits of every event.
    pub logits: Vec<u32>,
    finish: Option<Result<Finish, Error>>,
    pub usage: Usage,
}

impl Heard {
    fn add(&mut self, event: Event) {
        assert!(self.finish.is_none(), "an event after the last");
        match event {
            Event::Scored(_, logits) => self.logits.extend(logits.iter().map(|x| x.to_bits())),
            Event::Token(token, logits, _) => {
                self.tokens.push(token);
                self.logits.extend(logits.iter().map(|x| x.to_bits()));
            }
            Event::Finished(finish, usage) => (self.finish, self.usage) = (Some(finish), usage),
        }
    }

    fn finish(&self) -> Finish {
        *self.finish.as_ref().unwrap().as_ref().unwrap()
    }
}

pub fn plain(engine: &Engine) -> Scheduler {
    Scheduler::new(engine, Options::default(), Speculation::off())
}

pub fn answer(scheduler: &mut Scheduler, engine: &mut Engine, asks: &[Ask]) -> Vec<Heard> {
    let ids: Vec<_> = asks.iter().map(|ask| scheduler.submit(engine, ask.request()).unwrap()).collect();
    let mut heard: Vec<Heard> = asks.iter().map(|_| Heard::default()).collect();
    while !scheduler.is_idle() {
        let result = scheduler.step(engine, |id, event| {
            heard[ids.binary_search(&id).unwrap()].add(event);
            Continue(())
        });
        result.unwrap();
    }
    heard
}

/// On a fresh engine, with no cache and no speculation.
pub fn answer_alone(kind: Kind, ask: &Ask) -> Heard {
    let mut engine = engine(kind, 512);
    let options = Options { prefix_budget: None, ..Options::default() };
    answer(&mut Scheduler::new(&engine, options, Speculation::off()), &mut engine, std::slice::from_ref(ask))
        .remove(0)
}

fn random_ask(rng: &mut Rng, earlier: &[Vec<u32>]) -> Ask {
    let mut prompt = rng.choice(earlier).filter(|_| rng.u8(..4) > 0).cloned().unwrap_or_default();
    prompt.truncate(if rng.bool() { 200 } else { rng.usize(..200) });
    prompt.extend((0..rng.usize(usize::from(prompt.is_empty())..90)).map(|_| rng.u32(..VOCABULARY as u32)));
    let sampled =
        Settings { seed: rng.u64(..), temperature: 1.5, repeat_penalty: 1.1, ..Settings::default() };
    // Short prompts are let in side by side, and long replies to them then run out of memory.
    let grows = rng.u8(..3) == 0;
    prompt.truncate(if grows { 9 } else { usize::MAX });
    Ask {
        settings: if rng.bool() { Settings::greedy() } else { sampled },
        stop: vec![if grows { u32::MAX } else { rng.u32(..2 * VOCABULARY as u32) }],
        score_prompt: rng.u8(..6) == 0,
        ..Ask::greedy(&prompt, if grows { 280 } else { rng.usize(..80) })
    }
}

fn speculation(drafter: &str, kind: Kind) -> Speculation {
    let mut speculation = match drafter {
        "lookup" => Speculation::default().with(Lookup::default()),
        "head" | "assistant" => Speculation::default().with(OwnHead),
        "grammar" => Speculation::default(),
        "stored" => Speculation::default().with(StoredNGrams::default().learning()),
        _ => Speculation::default()
            .with(DraftModel::new(engine(if kind == Kind::Dense { Kind::Hybrid } else { Kind::Dense }, 64))),
    };
    // The reference device gains nothing from batching, so it would never choose to draft.
    speculation.threshold = Some(0.1);
    speculation
}

/// Runs a random crowd of requests in little memory, and returns what each cost and how it ended.
fn crowd(kind: Kind, drafter: &str, seed: u64) -> Vec<Heard> {
    let rng = &mut Rng::with_seed(seed);
    let network = match drafter {
        "head" | "assistant" => with_head(network(kind), drafter == "head"),
        _ => network(kind),
    };
    let mut engine = engine_of(network, &Reference, rng.usize(8..70), &[]);
    let budget = engine.memory_for(CONTEXT) * rng.usize(2..5) / 2;
    let options = Options { budget, parallel: rng.usize(2..7).try_into().unwrap(), ..Options::default() };
    let mut scheduler = Scheduler::new(&engine, options, speculation(drafter, kind));
    let (mut asks, mut texts) = (HashMap::<_, (Ask, Heard)>::new(), Vec::new());
    while asks.len() < 14 || !scheduler.is_idle() {
        if asks.len() < 14 && rng.u8(..5) == 0 {
            let ask =
                Ask { constrained: drafter == "grammar" || rng.u8(..8) == 0, ..random_ask(rng, &texts) };
            texts.push(ask.prompt.clone());
            asks.insert(scheduler.submit(&engine, ask.request()).unwrap(), (ask, Heard::default()));
        }
        let cancelled = asks.keys().max().copied().filter(|_| rng.u8(..120) == 0);
        cancelled.inspect(|&id| scheduler.cancel(id));
        let result = scheduler.step(&mut engine, |id, event| {
            assert!(Some(id) != cancelled || matches!(event, Event::Finished(..)));
            let (ask, heard) = asks.get_mut(&id).unwrap();
            heard.add(event);
            texts.extend(heard.finish.is_some().then(|| [&ask.prompt[..], &heard.tokens].concat()));
            if rng.u16(..500) == 0 { Break(()) } else { Continue(()) }
        });
        result.unwrap();
        assert!(cancelled.is_none_or(|id| asks[&id].1.finish.is_some()));
        assert!(engine.memory_used() <= budget);
    }
    scheduler.clear(&mut engine).unwrap();
    assert_eq!(engine.pages_used(), 0);

    for (ask, heard) in asks.values() {
        let expected = answer_alone(kind, ask);
        let is_start =
            expected.tokens.starts_with(&heard.tokens) && expected.logits.starts_with(&heard.logits);
        let is_whole = expected.logits.len() == heard.logits.len() && expected.finish() == heard.finish();
        assert!(
            is_start && (is_whole || heard.finish() == Finish::Cancelled),
            "{kind:?} {drafter} {seed}: {ask:?}"
        );
    }
    asks.into_values().map(|(_, heard)| heard).collect()
}

#[test]
fn no_optimization_changes_a_reply() {
    for kind in KINDS {
        for drafter in ["lookup", "stored", "model", "head", "assistant", "grammar"] {
            let heard: Vec<_> = (0..5).flat_map(|seed| crowd(kind, drafter, seed)).collect();
            let happened = [
                ("an accepted draft", (|heard| heard.usage.accepted > 0) as fn(&Heard) -> bool),
                ("a rejected draft", |heard| heard.usage.drafted > heard.usage.accepted),
                ("a pre-emption", |heard| heard.usage.preemptions > 0),
                ("a prefix hit", |heard| heard.usage.cached > 0),
                ("a cancellation", |heard| heard.finish() == Finish::Cancelled),
            ];
            for (what, test) in happened {
                assert!(heard.iter().any(test), "{kind:?} with {drafter} never had {what}");
            }
        }
    }
}

#[test]
fn a_greedy_reply_follows_the_logits_until_the_context_is_full() {
    let ask = Ask { score_prompt: true, limit: None, ..Ask::greedy(&tokens(290), 0) };
    let heard = answer_alone(Kind::Dense, &ask);
    assert_eq!((heard.finish(), heard.tokens.len()), (Finish::Context, 11));
    assert_eq!(heard.logits, alone(Kind::Dense, &[&ask.prompt, &heard.tokens[..10]].concat()));
    for (row, &token) in heard.logits.chunks(VOCABULARY).skip(289).zip(&heard.tokens) {
        assert!(row.iter().all(|&other| f32::from_bits(other) <= f32::from_bits(row[token as usize])));
    }
}

#[test]
fn samples_of_one_prompt_compute_it_once() {
    for kind in KINDS {
        let mut engine = engine(kind, 32);
        let heard = answer(&mut plain(&engine), &mut engine, &vec![Ask::greedy(&tokens(150), 5); 4]);
        assert_eq!(heard.iter().map(|heard| heard.usage.cached).collect::<Vec<_>>(), [0, 149, 149, 149]);
    }
}

#[test]
fn a_turn_starts_after_the_last_message_that_is_unchanged() {
    let message =
        |length| tokens(length).into_iter().map(|token| token.min(9)).chain([10]).collect::<Vec<_>>();
    for kind in KINDS {
        let mut engine = engine(kind, 32);
        let mut scheduler = plain(&engine);
        let mut cached = |parts: &[&[u32]]| {
            let mut ask = Ask { stop: vec![10], ..Ask::greedy(&parts.concat(), 120) };
            ask.settings.logit_bias = vec![(10, f32::NEG_INFINITY)];
            answer(&mut scheduler, &mut engine, &[ask])[0].usage.cached
        };
        assert_eq!(cached(&[&message(70), &message(90), &[1, 1]]), 0);
        // The reply comes back without its reasoning, and then another conversation has the same first message.
        assert_eq!(cached(&[&message(70), &message(90), &[2, 10], &message(9), &[1]]), 71 + 91, "{kind:?}");
        assert_eq!(cached(&[&message(70), &[7, 10, 1]]), 71, "{kind:?}");
    }
}

#[test]
fn replies_keep_flowing_while_a_long_prompt_is_read() {
    let mut engine = engine(Kind::Dense, 512);
    let mut scheduler = plain(&engine);
    let first = scheduler.submit(&engine, Ask::greedy(&[5], 100).request()).unwrap();
    scheduler.submit(&engine, Ask::greedy(&tokens(280), 1).request()).unwrap();
    let mut order = Vec::new();
    while !scheduler.is_idle() {
        let result = scheduler.step(&mut engine, |id, _| {
            order.push(id);
            Continue(())
        });
        result.unwrap();
    }
    assert_eq!(order.iter().position(|&id| id != first), Some(280_usize.div_ceil(64)));
}

#[test]
fn a_shift_goes_on_from_the_start_and_the_newer_half() {
    for kind in KINDS {
        let ask = Ask { shift_keeping: Some(21), ..Ask::greedy(&tokens(290), 40) };
        let mut engine = engine(kind, 64);
        let mut scheduler = Scheduler::new(&engine, Options::default(), speculation("lookup", kind));
        let heard = answer(&mut scheduler, &mut engine, std::slice::from_ref(&ask)).remove(0);
        assert_eq!((heard.finish(), heard.usage.shifts), (Finish::Limit, 1));
        let full = [&ask.prompt, &heard.tokens[..11]].concat();
        let after = answer_alone(kind, &Ask::greedy(&[&full[..21], &full[161..]].concat(), 29));
        assert_eq!(heard.logits[11 * VOCABULARY..], after.logits);
    }
}

#[test]
fn a_request_that_cannot_fit_is_refused_with_both_numbers() {
    let mut engine = engine(Kind::Dense, 64);
    let options = Options { budget: engine.memory_for(128), ..Options::default() };
    let mut scheduler = Scheduler::new(&engine, options, Speculation::off());
    for (ask, cause) in [
        (Ask::greedy(&tokens(301), 1), "301 tokens do not fit in the context of 300"),
        (Ask::greedy(&tokens(129), 1), "which holds 128"),
        (Ask { shift_keeping: Some(1), ..Ask::greedy(&[1], 1) }, "300 tokens need"),
        (Ask::greedy(&[11], 1), "token id 11"),
        (Ask::greedy(&[], 1), "no tokens"),
    ] {
        let message = scheduler.submit(&engine, ask.request()).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
    let heard = answer(&mut scheduler, &mut engine, &[Ask::greedy(&tokens(120), 50)]).remove(0);
    assert_eq!((heard.finish(), heard.tokens.len()), (Finish::Context, 9));
}

#[test]
fn a_failed_step_ends_its_requests_and_no_later_ones() {
    let countdown = Arc::new(AtomicUsize::new(6));
    let mut engine = engine_on(&Faulty(Arc::clone(&countdown)), Kind::Hybrid, 64, &[]);
    let (mut scheduler, ask) = (plain(&engine), [Ask::greedy(&tokens(30), 20)]);
    let failed = answer(&mut scheduler, &mut engine, &ask).remove(0);
    assert_eq!(failed.finish.unwrap().unwrap_err().to_string(), "no memory");
    assert!(countdown.load(Relaxed) > 6);
    assert_eq!(
        answer(&mut scheduler, &mut engine, &ask)[0].logits,
        answer_alone(Kind::Hybrid, &ask[0]).logits
    );
}

#[test]
fn stored_n_grams_round_trip_and_bad_ones_are_refused() {
    let words = [1, 2, u32::MAX, u32::MAX, 2, 3, 9, 4, 1];
    let bytes: Vec<u8> = words.into_iter().flat_map(u32::to_le_bytes).collect();
    let mut written = Vec::new();
    StoredNGrams::read(&bytes, 5).unwrap().write(&mut written).unwrap();
    assert_eq!(written, bytes);
    assert!((1..bytes.len()).all(|length| StoredNGrams::read(&bytes[..length], 5).is_err()));
    assert!(StoredNGrams::read(&bytes, 4).err().unwrap().to_string().contains("token 4"));
}
