//! `oxherd run`.

use std::ops::ControlFlow::Continue;

use oxherd::{GenerateOptions, LoadOptions, Message, Model, Sampling};

use crate::{Desk, Outcome, tiny};

const RUN: &str = "run -m m.gguf -n 12";

fn with_newline(text: String) -> String {
    if text.ends_with('\n') { text } else { text + "\n" }
}

#[test]
fn the_reply_alone_goes_to_standard_output() {
    let desk = Desk::new();
    let mut model = Model::load(desk.path("m.gguf"), &LoadOptions::default()).unwrap();
    let sampling =
        Sampling { temperature: 1.5, top_k: 90, top_p: 0.8, min_p: 0.01, seed: 7, ..Sampling::default() };
    let options = GenerateOptions { sampling: Some(sampling), limit: Some(12), ..GenerateOptions::default() };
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
        "-md m.gguf --draft-max 4 --draft-p-min 0.1 -cram 0 --memory 64",
        "--spec-type ngram-mod -lcd n-grams -st",
        "--spec on -lcs n-grams --prompt-cache state",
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

#[test]
fn each_samplers_option_is_the_field_of_a_request() {
    let desk = Desk::new();
    let cases = [
        ("", ""),
        ("--typical 0.2 --min-keep 3", r#""typical_p":0.2,"min_keep":3,"#),
        ("--tfs 0.3", r#""tfs_z":0.3,"#),
        ("--top-nsigma 0.5", r#""top_n_sigma":0.5,"#),
        (
            "--temp 9 --dynatemp-range 8.9 --dynatemp-exp 900",
            r#""temperature":9,"dynatemp_range":8.9,"dynatemp_exponent":900,"#,
        ),
        ("--xtc-probability 1 --xtc-threshold 0.02", r#""xtc_probability":1,"xtc_threshold":0.02,"#),
        ("--repeat-penalty 0.1 --repeat-last-n 3", r#""repeat_penalty":0.1,"repeat_last_n":3,"#),
        ("--presence-penalty -3 --frequency-penalty 1", r#""presence_penalty":-3,"frequency_penalty":1,"#),
        (
            "--dry-multiplier -9 --dry-allowed-length 0 --dry-sequence-breaker none",
            r#""dry_multiplier":-9,"dry_allowed_length":0,"dry_sequence_breakers":[],"#,
        ),
        (
            "--mirostat 2 --mirostat-ent 3 --mirostat-lr 0.5",
            r#""mirostat":2,"mirostat_tau":3,"mirostat_eta":0.5,"#,
        ),
        (
            "--samplers min_p;adaptive_p --adaptive-target 0.01",
            r#""samplers":["min_p","adaptive_p"],"adaptive_target":0.01,"#,
        ),
        ("--sampler-seq t --ignore-eos", r#""samplers":"t","ignore_eos":true,"#),
        ("-l 262+3 -l 263-inf", r#""logit_bias":[[262,3],[263,false]],"#),
    ];
    let requests = cases.map(|(_, fields)| format!("{{{fields}\"prompt\":\"a b a\"}}\n"));
    let mut seen = Vec::new();
    for ((options, _), record) in cases.iter().zip(desk.batch("-n 12", &requests.concat())) {
        let reply = desk.run(&format!("{RUN} --raw -e -p a\\x20b\\x20a {options}")).ok();
        assert_eq!(reply, with_newline(record["choices"][0]["text"].as_str().unwrap().into()), "{options}");
        assert!(!seen.contains(&reply), "{options} changes nothing");
        seen.push(reply);
    }
    assert!(desk.run(&format!("{RUN} -p a --adaptive-target 0.5")).err.contains("adaptive_p does not run"));
}

#[test]
fn a_constraint_holds_or_nothing_is_generated() {
    let desk = Desk::new();
    desk.write("g.gbnf", "\u{feff}# a comment\r\nroot ::= \"true\"\r\n");
    desk.write("g.LARK", "start: \"true\"");
    desk.write("s.json", "\u{feff}{\"const\": true}\r\n");
    for options in [
        "--grammar-file g.gbnf",
        "--grammar-file g.LARK",
        "-jf s.json",
        r#"-j {"const":true}"#,
        "--regex true",
        r#"--grammar root::="true""#,
    ] {
        assert_eq!(desk.run(&format!("{RUN} -p a {options}")).ok(), "true\n", "{options}");
    }
    assert_eq!(desk.run(&format!(r"{RUN} -p a --regex ab\ncd -e -r \nc")).ok(), "ab\n");
    desk.run(&format!("{RUN} -p a --grammar root::=x")).fails(1, "line 1, column 8");
    desk.run(&format!(r#"{RUN} -p a -j {{"not":{{}}}}"#)).fails(1, "`not` is not supported");
    desk.run(&format!("{RUN} -p a --regex a -j {{}}")).fails(2, "cannot be used with");
}

#[test]
fn reasoning_goes_to_standard_error() {
    let desk = Desk::new();
    desk.write("t.jinja", "{{ messages[0].content }}{% if enable_thinking %}<think>{% endif %}");
    let line = "run -m m.gguf -p a --chat-template-file t.jinja --regex yes --reasoning-budget 4 -l 261+99";
    let outcome = desk.run(&format!("{line} -rea on"));
    assert!(outcome.err.starts_with("a a a a"), "{outcome:?}");
    assert_eq!(outcome.ok(), "yes\n");
    assert!(
        desk.run(&format!(r#"{line} --chat-template-kwargs {{"enable_thinking":false}}"#))
            .err
            .starts_with("prompt: ")
    );
}

#[test]
fn a_prompt_cache_saves_the_work_and_changes_nothing() {
    let desk = Desk::new();
    let run =
        |prompt: &str, options: &str| desk.pipe(&format!("{RUN} --raw --prompt-cache {options}"), prompt);
    let (long, longer) = ("a b ".repeat(50) + "c", "a b ".repeat(60) + "c");
    let expected = desk.pipe(&format!("{RUN} --raw"), &longer).ok();
    assert!(!run(&long, "state").err.contains("cached"));
    for (options, cached) in
        [("state --prompt-cache-ro", 101), ("state", 101), ("state --prompt-cache-all", 121)]
    {
        let outcome = run(&longer, options);
        assert!(outcome.err.contains(&format!("after {cached} cached")), "{outcome:?}");
        assert_eq!(outcome.ok(), expected);
    }
    let (state, model) = (desk.read("state"), desk.read("m.gguf"));
    run("a", "state -ctk q8_0").fails(1, "another model or cache type");
    run("a", "m.gguf").fails(1, "not a state that Oxherd saved");
    run("a", "state -cram 0").fails(2, "no room");
    run("a", "missing/state").fails(1, "cannot write missing/state");
    assert_eq!((desk.read("state"), desk.read("m.gguf")), (state.clone(), model));
    desk.write("state", &state[..state.len() - 9]);
    run("a", "state").fails(1, "damaged");
}

#[test]
fn a_shift_is_opt_in_and_says_so() {
    let desk = Desk::new();
    let line = "run -m m.gguf --raw -p a -c 16 -n 40 --ignore-eos";
    let outcome = desk.run(&format!("{line} --context-shift --keep -1"));
    assert!(
        outcome.err.contains("reply: 40 tokens") && outcome.err.contains("context shifts: 4"),
        "{outcome:?}"
    );
    desk.run(&format!("{line} --context-shift --keep 9")).fails(1, "keep at most half");
    desk.run(&format!("{line} --keep 2")).fails(2, "--context-shift");
}

#[test]
fn inputs_are_wrapped_and_gaps_are_filled() {
    let desk = Desk::new();
    assert_eq!(
        desk.run(&format!("{RUN} --in-prefix a -p b --in-suffix c")).ok(),
        desk.run(&format!("{RUN} --raw -p abc")).ok()
    );
    let gap = format!("{RUN} --infill --in-prefix a --in-suffix b");
    desk.run(&gap).fails(1, "no fill-in-the-middle tokens");
    assert!(desk.run(&format!("{gap} --override-kv {}", tiny::FILL_TOKENS)).err.contains("prompt: 6 tokens"));
    assert_eq!(desk.run("run -m m.gguf -p a -n 2 -l 3+99 -sp").ok(), "<|im_start|><|im_start|>\n");
}
