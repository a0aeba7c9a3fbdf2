//! Saved state.

use oxherd_graph::Reference;

use crate::{
    Kind, VOCABULARY, alone, engine, engine_of, feed, network,
    replies::{Ask, answer, answer_alone, plain},
    tokens, with_head,
};

fn saved(kind: Kind, text: &[u32]) -> Vec<u8> {
    let (mut engine, mut file) = (engine(kind, 50), Vec::new());
    let sequence = engine.create();
    feed(&mut engine, sequence, text).unwrap();
    engine.save(sequence, text, "tiny", &mut file).unwrap();
    file
}

#[test]
fn a_restored_sequence_goes_on_with_the_same_bits() {
    let text = tokens(220);
    for kind in [Kind::Dense, Kind::Windowed, Kind::Hybrid] {
        for length in [1, 128, 200] {
            let mut engine = engine(kind, 7);
            let (sequence, held) = engine.restore("tiny", &saved(kind, &text[..length])[..]).unwrap();
            assert_eq!(held, text[..length]);
            assert_eq!(
                feed(&mut engine, sequence, &text[length..]).unwrap(),
                alone(kind, &text)[length * VOCABULARY..]
            );
        }
    }
}

#[test]
fn pages_of_another_layout_are_computed_again() {
    let (mut engine, text) =
        (engine_of(with_head(network(Kind::Hybrid), true), &Reference, 7, &[]), tokens(90));
    let mut file = saved(Kind::Hybrid, &text[..70]);
    let (sequence, _) = engine.restore("tiny", &file[..]).unwrap();
    assert_eq!(
        feed(&mut engine, sequence, &text[70..]).unwrap(),
        alone(Kind::Hybrid, &text)[70 * VOCABULARY..]
    );
    *file.last_mut().unwrap() ^= 1;
    assert!(engine.restore("tiny", &file[..]).is_err());
}

#[test]
fn a_saved_prompt_is_not_computed_again() {
    for kind in [Kind::Dense, Kind::Windowed, Kind::Hybrid] {
        let (ask, mut file) = ([Ask::greedy(&tokens(150), 100)], Vec::new());
        let (mut first, mut second) = (engine(kind, 64), engine(kind, 64));
        let (mut before, mut after) = (plain(&first), plain(&second));
        answer(&mut before, &mut first, &ask);
        assert_eq!(before.save(&mut first, &tokens(149), "tiny", &mut file).unwrap(), 149);
        after.restore(&mut second, "tiny", &file[..]).unwrap();
        let heard = answer(&mut after, &mut second, &ask).remove(0);
        assert_eq!((heard.usage.cached, heard.logits), (149, answer_alone(kind, &ask[0]).logits));
    }
}

#[test]
fn a_damaged_or_foreign_state_is_refused_and_leaves_nothing() {
    let (mut engine, file) = (engine(Kind::Hybrid, 64), saved(Kind::Hybrid, &tokens(5)));
    let message = engine.restore("other", &file[..]).unwrap_err().to_string();
    assert!(message.contains("another model"), "{message}");
    for index in 0..file.len() {
        let mut flipped = file.clone();
        flipped[index] ^= 0x10;
        assert!(
            engine.restore("tiny", &flipped[..]).is_err() && engine.restore("tiny", &file[..index]).is_err()
        );
    }
    assert!(engine.restore("tiny", &[&file[..], &[0]].concat()[..]).is_err());
    assert_eq!(engine.pages_used(), 0);
}
