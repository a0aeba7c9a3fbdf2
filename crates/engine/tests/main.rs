//! The engine on tiny graphs, run by the reference interpreter.

mod replies;
mod saved;

use std::{
    num::NonZeroUsize,
    ops::ControlFlow::{self, Break, Continue},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use oxherd_engine::{Engine, Error, Inputs, Options, Run, SequenceId, Wanted};
use oxherd_graph::{
    self as graph, Batch, Builder, CARRIED, DRAFT, Device, GraphId, Heads, Network, PageMemory, Pool, PoolId,
    Program, Progress, Reference, Rows, Weight, WeightId,
};
use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

const WIDTH: usize = 4;
const VOCABULARY: usize = 11;
const CONTEXT: u32 = 300;
const HEADS: Heads = Heads { count: 1, key_width: WIDTH, value_width: WIDTH };

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Dense,
    Windowed,
    Hybrid,
    EncoderDecoder,
}

fn values(name: &str, count: usize) -> Vec<f32> {
    (0..count).map(|i| ((i * i + 7 * name.len()) as f32).sin()).collect()
}

fn weight(builder: &mut Builder, name: &str, columns: usize, rows: usize) -> WeightId {
    builder.weight(Weight::from_values(name, &[columns, rows], &values(name, columns * rows)))
}

fn network(kind: Kind) -> Network {
    let mut b = Builder::new("decoder");
    let table = weight(&mut b, "table", WIDTH, VOCABULARY);
    let mut x = b.embed(table, 1.0);
    if kind == Kind::Hybrid {
        let taps = weight(&mut b, "taps", 3, WIDTH);
        x = b.convolve(x, taps, 1, None, None);
    }
    for window in [(kind == Kind::Windowed).then_some(40), None] {
        let cache = b.cache(Pool::Paged { window }, HEADS);
        b.store(cache, x, x);
        let mixed = b.attention(x, oxherd_graph::Attention::new(cache, 0.5));
        x = b.add(x, mixed);
    }
    let encoded = (kind == Kind::EncoderDecoder).then(|| b.cache(Pool::Encoder, HEADS));
    if let Some(encoded) = encoded {
        let mixed = b.attention(x, oxherd_graph::Attention::new(encoded, 0.5));
        x = b.add(x, mixed);
    }
    let head = weight(&mut b, "output", WIDTH, VOCABULARY);
    let logits = b.linear(x, head, None);
    b.output("logits", logits);
    if let Some(encoded) = encoded {
        b.next_graph("encoder");
        let x = b.embed(table, 1.0);
        b.store(encoded, x, x);
    }
    b.finish().unwrap()
}

/// With a draft head. It has a cache of its own, or else reads the first layer's.
fn with_head(network: Network, fills: bool) -> Network {
    let mut b = Builder::extending(network, DRAFT);
    let table = weight(&mut b, "table", WIDTH, VOCABULARY);
    let (embedding, carried) = (b.embed(table, 1.0), b.carried(WIDTH));
    let carried = b.scale(carried, 0.1);
    let x = b.add(embedding, carried);
    let mut cache = b.network().graphs()[0].nodes.iter().find_map(|node| node.op.attends()).unwrap();
    if fills {
        cache = b.cache(Pool::Paged { window: None }, HEADS);
        b.store(cache, x, x);
    }
    let mixed = b.attention(x, oxherd_graph::Attention::new(cache, 0.5));
    let (x, output) = (b.add(x, mixed), weight(&mut b, "output", WIDTH, VOCABULARY));
    let logits = b.linear(x, output, None);
    b.output("logits", logits);
    b.output(CARRIED, x);
    let mut network = b.finish().unwrap();
    network.add_output(GraphId(0), "add#2", CARRIED, if fills { Rows::All } else { Rows::Wanted }).unwrap();
    network
}

fn engine_of(network: Network, device: &dyn Device, chunk: usize, taps: &[&str]) -> Engine {
    let chunk = NonZeroUsize::new(chunk).unwrap();
    let options = Options { graph: "decoder", output: "logits", taps, context: CONTEXT, chunk };
    Engine::new(network, device, &options, &mut |_, _| Continue(())).unwrap()
}

fn engine_on(device: &dyn Device, kind: Kind, chunk: usize, taps: &[&str]) -> Engine {
    engine_of(network(kind), device, chunk, taps)
}

fn engine(kind: Kind, chunk: usize) -> Engine {
    engine_on(&Reference, kind, chunk, &[])
}

fn tokens(count: usize) -> Vec<u32> {
    (0..count).map(|i| ((i * i / 3 + i) % VOCABULARY) as u32).collect()
}

/// The bits of each run's logits.
fn step(engine: &mut Engine, runs: &[Run]) -> Result<Vec<Vec<u32>>, Error> {
    let mut logits = vec![Vec::new(); runs.len()];
    engine.step(runs.iter().copied(), |piece| {
        logits[piece.run].extend(piece.logits.iter().map(|logit| logit.to_bits()));
        Continue(())
    })?;
    Ok(logits)
}

fn feed(engine: &mut Engine, sequence: SequenceId, tokens: &[u32]) -> Result<Vec<u32>, Error> {
    Ok(step(engine, &[Run::tokens(sequence, tokens, Wanted::All)])?.remove(0))
}

/// Every logit of a sequence that ran alone, in one chunk, on a fresh engine.
fn alone(kind: Kind, tokens: &[u32]) -> Vec<u32> {
    let mut engine = engine(kind, 512);
    let sequence = engine.create();
    feed(&mut engine, sequence, tokens).unwrap()
}

fn kinds() -> impl Strategy<Value = Kind> {
    prop::sample::select(&[Kind::Dense, Kind::Windowed, Kind::Hybrid][..])
}

fn token_lists(most: usize) -> impl Strategy<Value = Vec<u32>> {
    prop::collection::vec(0..VOCABULARY as u32, 1..most)
}

proptest! {
    #![proptest_config(Config { cases: 24, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Config::default() })]

    #[test]
    fn logits_do_not_depend_on_chunks_neighbours_or_rewinds(
        kind in kinds(),
        chunk in 1..100usize,
        steps in prop::collection::vec(prop::collection::vec(
            (token_lists(70), prop::sample::select(&[Wanted::None, Wanted::Last, Wanted::All][..]), 0..4usize),
            1..4,
        ), 1..5),
    ) {
        let mut engine = engine(kind, chunk);
        let ids = [(); 3].map(|()| engine.create());
        let mut histories: [Vec<u32>; 3] = Default::default();
        for parts in steps {
            let mut runs = Vec::new();
            for (((tokens, wanted, back), &id), history) in parts.iter().zip(&ids).zip(&mut histories) {
                let target = history.len().saturating_sub(back * back * 3);
                history.truncate(engine.rewind_or_clear(id, target as u32).unwrap() as usize);
                history.extend(tokens);
                runs.push(Run::tokens(id, tokens, *wanted));
            }
            let results = step(&mut engine, &runs).unwrap();
            for ((logits, (tokens, wanted, _)), history) in results.iter().zip(&parts).zip(&histories) {
                let rows = match wanted { Wanted::None => 0, Wanted::All => tokens.len(), _ => 1 };
                prop_assert_eq!(logits, &alone(kind, history)[(history.len() - rows) * VOCABULARY..]);
            }
        }
        ids.into_iter().for_each(|id| engine.remove(id).unwrap());
        prop_assert_eq!(engine.pages_used(), 0);
    }

    #[test]
    fn forks_and_drafts_change_no_logit(
        kind in kinds(),
        chunk in 1..100usize,
        steps in prop::collection::vec((any::<bool>(), token_lists(70), any::<(u8, u8, u8)>()), 1..7),
    ) {
        let mut engine = engine(kind, chunk);
        let mut sequences = vec![(engine.create(), Vec::new())];
        for (forks, tokens, (which, draft, rejected)) in steps {
            let mut which = usize::from(which) % sequences.len();
            if forks {
                sequences.push((engine.fork(sequences[which].0).unwrap(), sequences[which].1.clone()));
                which = sequences.len() - 1;
            }
            let ((id, history), draft) = (&mut sequences[which], usize::from(draft) % tokens.len().min(9));
            history.extend(&tokens);
            let logits = step(&mut engine, &[Run { draft: draft as u32, ..Run::tokens(*id, &tokens, Wanted::Last) }]);
            prop_assert_eq!(&logits.unwrap()[0], &alone(kind, history)[(history.len() - 1 - draft) * VOCABULARY..]);
            history.truncate(history.len() - usize::from(rejected) % (draft + 1));
            if rejected % 2 == 0 || history.len() < engine.length(*id).unwrap() as usize {
                engine.rewind(*id, history.len() as u32).unwrap();
            }
            prop_assume!(history.len() < 220);
        }
        for (id, history) in sequences {
            let expected = alone(kind, &[&history[..], &[3]].concat());
            prop_assert_eq!(feed(&mut engine, id, &[3]).unwrap(), &expected[history.len() * VOCABULARY..]);
            engine.remove(id).unwrap();
        }
        prop_assert_eq!(engine.pages_used(), 0);
    }
}

/// The reference device, which fails the call at which its countdown reaches zero.
struct Faulty(Arc<AtomicUsize>);

struct FaultyProgram(Box<dyn Program>, Arc<AtomicUsize>);

impl Device for Faulty {
    fn name(&self) -> String {
        "faulty".to_owned()
    }

    fn compile(
        &self,
        network: Arc<Network>,
        progress: &mut Progress,
    ) -> Result<Box<dyn Program>, graph::Error> {
        Ok(Box::new(FaultyProgram(Reference.compile(network, progress)?, Arc::clone(&self.0))))
    }
}

impl FaultyProgram {
    fn tick(&self) -> Result<(), graph::Error> {
        if self.1.fetch_sub(1, Relaxed) == 0 { Err(graph::Error::Memory("no memory".into())) } else { Ok(()) }
    }
}

impl Program for FaultyProgram {
    fn reserve(&mut self, pool: PoolId, pages: usize) -> Result<(), graph::Error> {
        self.tick().and_then(|()| self.0.reserve(pool, pages))
    }

    fn run(&mut self, graph: GraphId, batch: &Batch) -> Result<(), graph::Error> {
        self.tick().and_then(|()| self.0.run(graph, batch))
    }

    fn output(&self, index: usize) -> &[f32] {
        self.0.output(index)
    }

    fn pages(&mut self) -> &mut dyn PageMemory {
        self.0.pages()
    }
}

#[test]
fn a_step_that_fails_at_any_point_can_be_repeated() {
    let text = tokens(290);
    for kind in [Kind::Dense, Kind::Windowed] {
        let expected = alone(kind, &text);
        for calls in 0..6 {
            let countdown = Arc::new(AtomicUsize::new(usize::MAX));
            let mut engine = engine_on(&Faulty(Arc::clone(&countdown)), kind, 40, &[]);
            let sequence = engine.create();
            feed(&mut engine, sequence, &text[..70]).unwrap();
            let pages = engine.pages_used();
            countdown.store(calls, Relaxed);
            assert!(matches!(feed(&mut engine, sequence, &text[70..]), Err(Error::Graph(_))));
            assert_eq!((engine.length(sequence).unwrap(), engine.pages_used()), (70, pages));
            assert_eq!(feed(&mut engine, sequence, &text[70..]).unwrap(), expected[70 * VOCABULARY..]);
        }
    }
}

#[test]
fn a_heads_guesses_do_not_depend_on_chunks_forks_or_rejected_drafts() {
    let text = tokens(140);
    for (kind, fills) in
        [Kind::Dense, Kind::Windowed, Kind::Hybrid].into_iter().flat_map(|kind| [(kind, true), (kind, false)])
    {
        let guesses = |engine: &mut Engine, id| {
            let (mut seen, pages) = (Vec::new(), engine.pages_used());
            let result = engine.guess(id, 3, 5, |logits| {
                seen.push(logits.to_vec());
                Some(seen.len() as u32)
            });
            assert!(
                result.is_ok() && seen.len() == 5 && seen[0] != seen[1] && engine.pages_used() <= pages + 3
            );
            seen
        };
        let [mut plain, mut cut] =
            [512, 7].map(|chunk| engine_of(with_head(network(kind), fills), &Reference, chunk, &[]));
        let (whole, begun) = (plain.create(), cut.create());
        assert_eq!(feed(&mut plain, whole, &text[..126]).unwrap(), alone(kind, &text[..126]));
        feed(&mut cut, begun, &text[..120]).unwrap();
        guesses(&mut cut, begun);
        let (fork, drafted) = (cut.fork(begun).unwrap(), [&text[120..126], &[1, 1, 1]].concat());
        step(&mut cut, &[Run { draft: 5, ..Run::tokens(fork, &drafted, Wanted::Last) }]).unwrap();
        cut.rewind(fork, 126).unwrap();
        assert_eq!(guesses(&mut cut, fork), guesses(&mut plain, whole), "{kind:?} {fills}");
        assert_eq!(feed(&mut cut, fork, &text[126..]).unwrap(), alone(kind, &text)[126 * VOCABULARY..]);
    }
}

#[test]
fn overwritten_recurrent_state_is_never_used() {
    let (mut engine, text) = (engine(Kind::Hybrid, 4), tokens(20));
    let sequence = engine.create();
    feed(&mut engine, sequence, &text[..10]).unwrap();
    assert!(matches!(engine.rewind(sequence, 5), Err(Error::Rewind { length: 10, target: 5 })));
    let cancelled = engine.step([Run::tokens(sequence, &text[10..], Wanted::Last)], |_| Break(()));
    assert!(matches!(cancelled, Err(Error::Cancelled)));
    assert!(matches!(feed(&mut engine, sequence, &text[10..]), Err(Error::StateLost)));
    assert_eq!(engine.rewind_or_clear(sequence, 10).unwrap(), 0);
    assert_eq!(feed(&mut engine, sequence, &text).unwrap(), alone(Kind::Hybrid, &text));
}

#[test]
fn bad_runs_are_refused_before_any_work() {
    let countdown = Arc::new(AtomicUsize::new(usize::MAX));
    let mut engine = engine_on(&Faulty(Arc::clone(&countdown)), Kind::Dense, 1, &[]);
    let [good, bad, gone] = [(); 3].map(|()| engine.create());
    engine.remove(gone).unwrap();
    let long = tokens(301);
    let cases = [
        (bad, Inputs::Tokens(&long), "301 tokens do not fit in the context of 300"),
        (bad, Inputs::Tokens(&[1, 11]), "token id 11 is out of range: the vocabulary has 11 tokens"),
        (bad, Inputs::Tokens(&[]), "no tokens"),
        (bad, Inputs::Vectors(&[0.0; 6]), "6 values are not whole vectors"),
        (gone, Inputs::Tokens(&[1]), "does not exist"),
        (good, Inputs::Tokens(&[1]), "only once"),
    ];
    for (sequence, inputs, cause) in cases {
        let runs = [Run::tokens(good, &[1, 2], Wanted::All), Run::new(sequence, inputs, Wanted::All)];
        let message = step(&mut engine, &runs).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
    assert_eq!(countdown.load(Relaxed), usize::MAX);
}

#[test]
fn tapped_embeddings_fed_back_as_vectors_give_the_same_logits() {
    let (mut engine, text) = (engine_on(&Reference, Kind::Dense, 7, &["table"]), tokens(20));
    let [beside, tapped, sequence] = [(); 3].map(|()| engine.create());
    let mut vectors = Vec::new();
    let runs = [Run::tokens(beside, &[3, 4], Wanted::Last), Run::tokens(tapped, &text, Wanted::None)];
    let result = engine.step(runs, |piece| {
        vectors.extend(piece.taps().filter(|_| piece.run == 1).flatten());
        Continue(())
    });
    result.unwrap();
    let run = Run::new(sequence, Inputs::Vectors(&vectors), Wanted::All);
    assert_eq!(step(&mut engine, &[run]).unwrap(), [alone(Kind::Dense, &text)]);
}

#[test]
fn each_sequence_attends_to_its_own_encoder_input() {
    let sources = [tokens(100), vec![5, 6]];
    let decode = |sources: &[Vec<u32>]| {
        let mut engine = engine(Kind::EncoderDecoder, 3);
        let runs: Vec<_> =
            sources.iter().map(|_| Run::tokens(engine.create(), &[1, 2], Wanted::All)).collect();
        for (run, source) in runs.iter().zip(sources) {
            engine.encode(run.sequence, "encoder", Inputs::Tokens(source)).unwrap();
            assert!(matches!(engine.encode(run.sequence, "encoder", run.inputs), Err(Error::Begun)));
        }
        let logits = step(&mut engine, &runs).unwrap();
        runs.iter().for_each(|run| engine.remove(run.sequence).unwrap());
        assert_eq!(engine.pages_used(), 0);
        logits
    };
    let together = decode(&sources);
    assert_ne!(together[0], together[1]);
    assert_eq!(together, [decode(&sources[..1]), decode(&sources[1..])].concat());
}

/// A device that computes nothing, so that only the engine can allocate.
struct Idle;

struct IdleProgram(Box<dyn Program>);

impl Device for Idle {
    fn name(&self) -> String {
        "idle".to_owned()
    }

    fn compile(
        &self,
        network: Arc<Network>,
        progress: &mut Progress,
    ) -> Result<Box<dyn Program>, graph::Error> {
        Ok(Box::new(IdleProgram(Reference.compile(network, progress)?)))
    }
}

impl Program for IdleProgram {
    fn reserve(&mut self, _: PoolId, _: usize) -> Result<(), graph::Error> {
        Ok(())
    }

    fn run(&mut self, _: GraphId, _: &Batch) -> Result<(), graph::Error> {
        Ok(())
    }

    fn output(&self, _: usize) -> &[f32] {
        &[0.0; 2 * VOCABULARY]
    }

    fn pages(&mut self) -> &mut dyn PageMemory {
        self.0.pages()
    }
}

#[test]
fn steady_steps_allocate_nothing() {
    let mut engine = engine_on(&Idle, Kind::Windowed, 512, &[]);
    let ids = [(); 2].map(|()| engine.create());
    let mut fill_context = || {
        for _ in 0..CONTEXT {
            let runs = ids.iter().map(|&id| Run::tokens(id, &[1], Wanted::Last));
            engine.step(runs, |_| ControlFlow::Continue(())).unwrap();
        }
        ids.iter().for_each(|&id| engine.rewind(id, 0).unwrap());
    };
    assert!(allocation_counter::measure(&mut fill_context).count_total < 40);
    assert_eq!(allocation_counter::measure(fill_context).count_total, 0);
}

#[test]
fn runs_that_see_ahead_are_never_cut_and_match_alone() {
    let inputs = [5, 150, 3, 4, 70].map(tokens);
    for kind in [Kind::Dense, Kind::Windowed] {
        let read = |chunk, inputs: &[Vec<u32>], wanted| {
            let mut engine = engine(kind, chunk);
            let run = |tokens| Run { causal: false, ..Run::tokens(engine.create(), tokens, wanted) };
            let runs: Vec<_> = inputs.iter().map(Vec::as_slice).map(run).collect();
            step(&mut engine, &runs).unwrap()
        };
        let (all, first) = (read(8, &inputs, Wanted::All), read(100, &inputs, Wanted::First));
        for ((input, all), first) in inputs.chunks(1).zip(all).zip(first) {
            assert_eq!(all, read(512, input, Wanted::All)[0]);
            assert_eq!(first, all[..VOCABULARY]);
            assert_ne!(first, alone(kind, &input[0])[..VOCABULARY]);
        }
    }
}

#[test]
fn only_a_new_sequence_without_recurrent_state_can_see_ahead() {
    let ahead = |sequence| [Run { causal: false, ..Run::tokens(sequence, &[1, 2], Wanted::All) }];
    let (mut dense, mut hybrid) = (engine(Kind::Dense, 8), engine(Kind::Hybrid, 8));
    let (begun, recurrent) = (dense.create(), hybrid.create());
    feed(&mut dense, begun, &[1]).unwrap();
    assert!(matches!(step(&mut dense, &ahead(begun)), Err(Error::Begun)));
    assert!(matches!(step(&mut hybrid, &ahead(recurrent)), Err(Error::Recurrent)));
}
