//! The results, as JSON or as lines. Scripts look for llama.cpp's labels, so the lines keep those.

use std::io::{self, Write};

use oxherd::evaluate::{Accuracy, Divergence, Estimate, Perplexity, Sample};
use serde_json::{Map, Value, json};

/// Each with its label.
const QUANTILES: [(&str, f64); 13] = [
    ("Maximum", 1.0),
    ("99.9%", 0.999),
    ("99.0%", 0.99),
    ("95.0%", 0.95),
    ("90.0%", 0.9),
    ("75.0%", 0.75),
    ("Median", 0.5),
    ("25.0%", 0.25),
    ("10.0%", 0.1),
    (" 5.0%", 0.05),
    (" 1.0%", 0.01),
    (" 0.1%", 0.001),
    ("Minimum", 0.0),
];

fn estimate(Estimate { value, uncertainty }: Estimate) -> Value {
    json!({"value": value, "uncertainty": uncertainty})
}

fn quantiles(sample: &Sample) -> impl Iterator<Item = ((&'static str, f64), f64)> {
    QUANTILES.into_iter().zip(sample.quantiles(QUANTILES.map(|(_, fraction)| fraction)))
}

fn sample(sample: &Sample) -> Value {
    let mut object = estimate(sample.mean());
    object["root_mean_square"] = estimate(sample.root_mean_square());
    let each = quantiles(sample).map(|((_, fraction), value)| (fraction.to_string(), value.into()));
    object["quantiles"] = each.collect::<Map<_, _>>().into();
    object
}

fn measured(result: &Perplexity, length: usize) -> Value {
    let (chunks, tokens) = (result.chunks, result.tokens());
    json!({"chunks": chunks, "chunk_length": length, "tokens": tokens, "perplexity": estimate(result.estimate())})
}

fn percent(Estimate { value, uncertainty }: Estimate) -> String {
    format!("{:6.3} ± {:5.3} %", 100.0 * value, 100.0 * uncertainty)
}

fn plain(Estimate { value, uncertainty }: Estimate) -> String {
    format!("{value:10.6} ± {uncertainty:10.6}")
}

pub fn perplexity(out: &mut impl Write, result: &Perplexity, length: usize, json: bool) -> io::Result<()> {
    let Estimate { value, uncertainty } = result.estimate();
    match json {
        true => writeln!(out, "{}", measured(result, length)),
        false => writeln!(out, "Final estimate: PPL = {value:.4} +/- {uncertainty:.5}"),
    }
}

pub fn divergence(out: &mut impl Write, result: &Divergence, length: usize, json: bool) -> io::Result<()> {
    let figures = [
        ("perplexity", "Mean PPL(Q)", result.model.estimate()),
        ("base_perplexity", "Mean PPL(base)", result.base.estimate()),
        ("log_ratio", "Mean ln(PPL(Q)/PPL(base))", result.log_ratio()),
        ("ratio", "Mean PPL(Q)/PPL(base)", result.ratio()),
        ("difference", "Mean PPL(Q)-PPL(base)", result.difference()),
    ];
    if json {
        let mut object = measured(&result.model, length);
        figures.into_iter().for_each(|(key, _, figure)| object[key] = estimate(figure));
        object["correlation"] = result.correlation().into();
        object["kl_divergence"] = sample(&result.divergence);
        object["probability_change"] = sample(&result.probability_change);
        object["same_top"] = estimate(result.same_top());
        return writeln!(out, "{object}");
    }
    figures.into_iter().try_for_each(|(_, label, figure)| writeln!(out, "{label:30}: {}", plain(figure)))?;
    writeln!(out, "Cor(ln(PPL(Q)), ln(PPL(base))): {:6.2}%", 100.0 * result.correlation())?;
    writeln!(out, "\nMean    KLD: {}", plain(result.divergence.mean()))?;
    quantiles(&result.divergence)
        .try_for_each(|((label, _), value)| writeln!(out, "{label:7} KLD: {value:10.6}"))?;
    let change = &result.probability_change;
    writeln!(out, "\nMean    Δp: {}", percent(change.mean()))?;
    quantiles(change)
        .try_for_each(|((label, _), value)| writeln!(out, "{label:7} Δp: {:6.3}%", 100.0 * value))?;
    writeln!(out, "RMS Δp    : {}", percent(change.root_mean_square()))?;
    writeln!(out, "Same top p: {}", percent(result.same_top()))
}

pub fn accuracy(out: &mut impl Write, result: &Accuracy, json: bool) -> io::Result<()> {
    let (tasks, right) = (result.answers.len(), result.answers.iter().filter(|answer| answer.right).count());
    if json {
        let answers = result.answers.iter();
        let answers = answers
            .map(|it| json!({"task": it.task, "scores": it.scores, "chosen": it.chosen, "right": it.right}));
        let object = json!({
            "tasks": tasks,
            "right": right,
            "accuracy": estimate(result.estimate()),
            "interval": result.interval(),
            "chance": result.chance(),
            "answers": answers.collect::<Value>(),
        });
        return writeln!(out, "{object}");
    }
    let (Estimate { value, uncertainty }, [low, high]) =
        (result.estimate(), result.interval().map(|end| 100.0 * end));
    writeln!(
        out,
        "Final result: {:.4} +/- {:.4} ({right} of {tasks} tasks)",
        100.0 * value,
        100.0 * uncertainty
    )?;
    writeln!(out, "95% interval: {low:.4} to {high:.4}")?;
    writeln!(out, "Random chance: {:.4}", 100.0 * result.chance())
}
