//! Times speculation on prose: `cargo run --release -p oxherd --example speculation_cost MODEL`.
//!
//! A model with it and one without take turns every few tokens, so that the machine's noise falls on both.

use std::{env, error::Error, ops::ControlFlow, time::Instant};

use oxherd::{Event, GenerateOptions, LoadOptions, Message, Model, SpeculationOptions};

const PROMPTS: [&str; 3] = [
    "Write a long story about a lighthouse keeper who finds a letter.",
    "Explain at length why the Roman Empire split in two.",
    "Describe a walk through a harbour town in winter, in detail.",
];
const TURN: usize = 10;

fn main() -> Result<(), Box<dyn Error>> {
    let name = env::args_os().nth(1).ok_or("name a model")?;
    let options = GenerateOptions { limit: Some(250), ..GenerateOptions::default() };
    let kinds = [SpeculationOptions::default(), SpeculationOptions::off()];
    // Where a model's memory lies changes its speed a little, so each is loaded first once.
    for order in [[0, 1], [1, 0]] {
        let load = |kind: usize| {
            Model::load(&name, &LoadOptions { speculation: kinds[kind].clone(), ..LoadOptions::default() })
        };
        let (mut models, mut seconds) = ([load(order[0])?, load(order[1])?], [0.0; 2]);
        for prompt in PROMPTS {
            for model in &mut models {
                model.submit(&model.text()?.chat_prompt(&[Message::user(prompt)])?, &options)?;
            }
            let (mut tokens, mut goal) = ([0; 2], 1);
            while !models.iter().all(Model::is_idle) {
                for (model, kind) in models.iter_mut().zip(order) {
                    let start = Instant::now();
                    while tokens[kind] < goal && !model.is_idle() {
                        model.step(|_, event| {
                            tokens[kind] += usize::from(matches!(event, Event::Token(..)));
                            ControlFlow::Continue(())
                        })?;
                    }
                    // The first turn reads the prompt.
                    seconds[kind] += if goal > 1 { start.elapsed().as_secs_f64() } else { 0.0 };
                }
                goal += TURN;
            }
        }
        println!(
            "with {:.2} s, without {:.2} s: {:.3} times as fast",
            seconds[0],
            seconds[1],
            seconds[1] / seconds[0]
        );
    }
    Ok(())
}
