//! `oxherd run`.

use std::ops::ControlFlow::Continue;

use oxherd::{GenerateOptions, LoadOptions, Message, Model, Sampling};

use crate::{Desk, Outcome};

const RUN: &str = "run -m m.gguf -n 12";

fn with_newline(text: String) -> String {
    if text.ends_with('\n') { text } else { text + "\n" }
}

#[test]
fn the_reply_alone_goes_to_standard_output() {
    let desk = Desk::new();
    let mut model = Model::load(desk.path("m.gguf"), &LoadOptions::default()).unwrap();
    let sampling = Sampling { temperature: 1.5, top_k: 90, top_p: 0.8, min_p: 0.01, seed: 7 };
    let options = GenerateOptions { sampling, limit: Some(12) };
    let line = format!("{RUN} --temp 1.5 --top-k 90 --top-p 0.8 --min-p 0.01 -s 7 -p -x");

    let reply =
        model.chat(&[Message::system("-hf"), Message::user("-x")], &options, |_| Continue(())).unwrap();
    let outcome = desk.run(&format!("{line} -sys -hf"));
    assert_eq!(outcome.err.lines().filter(|line| line.contains("tokens/s")).count(), 1);
    assert_eq!(outcome.ok(), with_newline(reply.text));

    let reply = model.complete("-x", &options, |_| Continue(())).unwrap();
    assert_eq!(desk.run(&format!("{line} --raw")).ok(), with_newline(reply.text));
}

#[test]
fn the_default_seed_is_fixed_and_a_random_one_can_be_repeated() {
    let desk = Desk::new();
    let reply = |options: &str| desk.run(&format!("{RUN} -p a {options}"));
    assert_eq!(reply("").ok(), reply("").ok());
    assert_ne!(reply("").ok(), reply("-s 1").ok());
    let random = reply("-s -1");
    let seed = random.err.lines().find_map(|line| line.strip_prefix("seed: ")).unwrap();
    assert_eq!(reply(&format!("-s {seed}")).ok(), random.ok());
}

#[test]
fn options_for_speed_leave_the_reply_as_it_is() {
    let desk = Desk::new();
    let expected = desk.run(&format!("{RUN} -p abc")).ok();
    for options in [
        "-t 64",
        "-t -1 -tb 3 --poll 0 --prio 0 --cpu-strict 0",
        "-b 2048 -ub 3 -c 0",
        "--ctx_size 100 -b 1 --panels mapped",
        "--no-mmap --check-tensors",
        "--mmap --offline",
        "-dio",
        "-lm none --spec off",
        "--spec-type none --device cpu -ngl 0",
        "-dev none -ngl auto -n 3 --n-predict 12",
    ] {
        assert_eq!(desk.run(&format!("{RUN} -p abc {options}")).ok(), expected, "{options}");
    }
}

#[test]
fn a_prompt_gives_one_reply_however_it_arrives() {
    let desk = Desk::new();
    let summary = |outcome: Outcome| {
        let count = outcome.err.split_once("prompt: ").unwrap().1.split(' ').next().unwrap().to_owned();
        (count, outcome.ok())
    };
    let expected = summary(Outcome::of(desk.command(RUN).args(["-p", "é\nb"])));
    for text in ["é\nb", "é\nb\n", "é\nb \n\n", "\u{feff}é\r\nb\r\n"] {
        desk.write("prompt é.txt", text);
        assert_eq!(
            summary(Outcome::of(desk.command(RUN).arg("-f").arg(desk.path("prompt é.txt")))),
            expected
        );
        assert_eq!(summary(desk.pipe(RUN, text)), expected);
    }
    assert_eq!(summary(desk.run(&format!(r"{RUN} -e -p é\nb"))), expected);
    assert_ne!(summary(desk.run(&format!(r"{RUN} -p é\nb"))), expected);
}

#[test]
fn a_raw_prompt_loses_only_its_last_newline() {
    let desk = Desk::new();
    let outcome = desk.pipe(&format!("{RUN} --raw"), "\u{feff}a\r\n\r\n");
    assert!(outcome.err.contains("prompt: 3 tokens"), "{outcome:?}");
}

#[test]
fn a_reply_that_is_cut_says_so() {
    let desk = Desk::new();
    for (options, note) in
        [("-n 2", "limit of 2 tokens (-n)"), ("-n -1 -c 4", "context of 4 tokens is full (-c)")]
    {
        let outcome = desk.run(&format!("run -m m.gguf --raw -p a --temp 0 {options}"));
        assert!(outcome.err.contains(note), "{outcome:?}");
        assert!(outcome.ok().ends_with('\n'));
    }
}

#[test]
fn a_model_with_no_template_points_to_raw() {
    let desk = Desk::new();
    desk.write_changed("m.gguf", |metadata| metadata.remove("tokenizer.chat_template"));
    desk.run(&format!("{RUN} -p a")).fails(1, "no chat template; use --raw");
    desk.run(&format!("{RUN} -p a --raw")).ok();
}
