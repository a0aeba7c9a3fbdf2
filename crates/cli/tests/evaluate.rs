//! `perplexity` and `imatrix`, against what `scripts/evaluation_fixture.py` got from llama.cpp's tools.

use std::{fs, path::Path};

use oxherd::evaluate::Importance;
use serde_json::{Value, from_str, from_value};

use crate::Desk;

const TEXT: &str = "-m base.gguf -f text.txt -c 64 --chunks 4";
const SAVED: &str = "--kl-divergence --kl-divergence-base";
const TASKS: [(&str, &str); 3] = [
    ("hellaswag", "-f hellaswag.txt"),
    ("winogrande", "-f winogrande.csv"),
    ("multiple-choice", "-bf choices.bin"),
];

/// A desk with the fixture's files, and llama.cpp's figures.
fn desk() -> (Desk, Value) {
    let desk = Desk::new();
    for file in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/evaluation")).unwrap() {
        let file = file.unwrap();
        desk.write(file.file_name().to_str().unwrap(), fs::read(file.path()).unwrap());
    }
    let expected = serde_json::from_slice(&desk.read("expected.json")).unwrap();
    (desk, expected)
}

impl Desk {
    fn measure(&self, options: &str) -> Value {
        from_str(&self.run(&format!("perplexity --json {options}")).ok()).unwrap()
    }

    fn importance(&self, name: &str) -> Importance {
        Importance::read(&self.path(name)).unwrap()
    }

    fn text(&self, name: &str) -> String {
        String::from_utf8(self.read(name)).unwrap()
    }
}

fn numbers(text: &str) -> Vec<f64> {
    text.split([' ', '%', '\n']).filter_map(|word| word.parse().ok()).collect()
}

/// Within a fraction, and the rounding of a printed figure.
#[track_caller]
fn assert_near(ours: &[f64], theirs: &Value, fraction: f64, rounding: f64) {
    let theirs: Vec<f64> = from_value(theirs.clone()).unwrap();
    let near = |(a, b): (&f64, &f64)| (a - b).abs() <= fraction * b.abs() + rounding;
    assert!(ours.len() == theirs.len() && ours.iter().zip(&theirs).all(near), "{ours:?} against {theirs:?}");
}

#[test]
fn perplexity_is_llama_cpps_however_it_is_batched_or_saved() {
    let (desk, expected) = desk();
    assert_near(&numbers(&desk.run(&format!("perplexity {TEXT}")).ok()), &expected["perplexity"], 1e-3, 0.0);
    let result = desk.measure(TEXT);
    assert_eq!([&result["chunks"], &result["tokens"]], [4, 4 * 31]);
    assert_eq!(desk.measure(&format!("{TEXT} -ub 7 -t 3")), result);
    desk.write("text.txt", format!("\u{feff}{}", desk.text("text.txt").replace('\n', "\r\n")));
    assert_eq!(desk.measure(TEXT), result);
}

#[test]
fn divergence_is_llama_cpps_from_its_file_from_ours_and_from_a_model() {
    let (desk, expected) = desk();
    desk.measure(&format!("{TEXT} --save-all-logits ours.bin"));
    let (ours, theirs) = (desk.read("ours.bin"), desk.read("logits.bin"));
    assert_eq!((ours.len(), &ours[..20 + 4 * 256]), (theirs.len(), &theirs[..20 + 4 * 256]));

    let beside = "--base-model base.gguf -f text.txt -c 64 --chunks 4";
    for base in [&format!("{SAVED} logits.bin"), &format!("{SAVED} ours.bin -f text.txt -ub 5"), beside] {
        let report = desk.run(&format!("perplexity -m other.gguf {base}")).ok();
        for (label, figures) in expected["divergence"].as_object().unwrap() {
            let line = report.lines().find_map(|line| line.strip_prefix(label.as_str())).expect(label);
            // Attention rounds to F16 at other points in each engine, which moves a probability by up to 0.04%.
            assert_near(&numbers(line), figures, 0.005, if label.contains("Δp") { 0.05 } else { 0.0 });
        }
    }
    let compare = |options| desk.measure(&format!("-m other.gguf {beside} {options}"));
    assert_eq!(compare("-ub 9 -t 3"), compare(""));
    let itself = desk.measure(&format!("-m base.gguf {beside}"));
    assert_eq!([&itself["kl_divergence"]["quantiles"]["1"], &itself["same_top"]["value"]], [0.0, 1.0]);
    assert_eq!(desk.measure(&format!("-m other.gguf {SAVED} logits.bin --chunks 2"))["tokens"], 62);
}

#[test]
fn what_cannot_be_measured_is_refused() {
    let (desk, _) = desk();
    let (whole, model) = (desk.read("logits.bin"), desk.read("other.gguf"));
    desk.write("cut.bin", &whole[..whole.len() - 1]);
    let row = 20 + 4 * 256;
    desk.write("nan.bin", [&whole[..row], &f32::NAN.to_le_bytes(), &whole[row + 4..]].concat());
    desk.write("id.bin", [&whole[..row - 4], &[255; 4], &whole[row..]].concat());
    desk.write("huge.bin", [&whole[..8], &[255; 12]].concat());
    for (options, code, cause) in [
        ("-m base.gguf", 2, "--file"),
        ("-m base.gguf -f text.txt -c 2", 1, "3 or more"),
        ("-m base.gguf -f text.txt -c 64 --chunk 99", 1, "6400 are needed"),
        ("-m base.gguf -f text.txt --chunks 0", 2, "above 0"),
        ("-m base.gguf -f text.txt --kl-divergence", 2, "--kl-divergence-base"),
        ("-m base.gguf -f text.txt --hellaswag-tasks 3", 2, "--hellaswag"),
        (&format!("{TEXT} --hellaswag"), 2, "--chunks"),
        (&format!("{TEXT} --kl-divergence-base other.gguf"), 1, "not replaced"),
        (&format!("{TEXT} --kl-divergence-base text.txt"), 1, "is the input"),
        (&format!("{TEXT} --base-model m.gguf"), 1, "other tokens"),
        (&format!("-m m.gguf {SAVED} logits.bin"), 1, "in its vocabulary"),
        (&format!("-m base.gguf {SAVED} logits.bin -c 32"), 2, "-c 64"),
        (&format!("-m base.gguf {SAVED} logits.bin -f hellaswag.txt"), 1, "other tokens"),
        (&format!("-m base.gguf {SAVED} text.txt"), 1, "does not start as"),
        (&format!("-m base.gguf {SAVED} cut.bin"), 1, "its 4 chunks take"),
        (&format!("-m base.gguf {SAVED} huge.bin"), 1, "chunks take"),
        (&format!("-m base.gguf {SAVED} nan.bin"), 1, "row 1 is damaged"),
        (&format!("-m base.gguf {SAVED} id.bin"), 1, "4294967295"),
        ("-m base.gguf --hellaswag -f hellaswag.txt -c 4", 1, "task 1 has"),
    ] {
        desk.run(&format!("perplexity {options}")).fails(code, cause);
    }
    assert!(desk.read("other.gguf") == model);
}

#[test]
fn tasks_are_drawn_and_answered_as_by_llama_cpp() {
    let (desk, expected) = desk();
    for (kind, file) in TASKS {
        for count in [19, 20] {
            let options = format!("-m base.gguf --{kind} {file} --{kind}-tasks {count}");
            let result = desk.measure(&options);
            assert_eq!(desk.measure(&format!("{options} -ub 3")), result);
            // A row has the percentage so far, and then an interval or the scores.
            let rows: Vec<Vec<f64>> = from_value(expected[kind][count.to_string()].clone()).unwrap();
            assert_near(
                &[rows[count - 1][0] / 100.0],
                &[result["accuracy"]["value"].clone()].into(),
                0.0,
                1e-5,
            );
            if kind == "hellaswag" {
                assert_near(&[1, 2].map(|end| rows[count - 1][end] / 100.0), &result["interval"], 0.0, 1e-5);
            }
            // llama.cpp shuffles HellaSwag even where it takes every task.
            if (kind, count) == ("hellaswag", 20) {
                continue;
            }
            let mut right = 0.0;
            for (index, row) in rows.iter().enumerate() {
                let answer = &result["answers"][index];
                right += f64::from(answer["right"] == true);
                assert_eq!(right, (row[0] * (index + 1) as f64 / 100.0).round(), "{options}: {answer}");
                if kind == "winogrande" {
                    assert_near(&row[1..3], &answer["scores"], 1e-3, 0.0);
                }
            }
        }
    }
}

#[test]
fn task_files_may_be_as_editors_save_them_and_mistakes_are_named() {
    let (desk, _) = desk();
    for (kind, file) in &TASKS[..2] {
        let (options, name) = (format!("-m base.gguf --{kind} {file}"), &file[3..]);
        let clean = desk.measure(&options);
        desk.write(name, format!("\u{feff}\n{}\n\n", desk.text(name)).replace('\n', "\r\n"));
        assert_eq!(desk.measure(&options), clean);
    }
    let binary = desk.read("choices.bin");
    for (kind, contents, cause) in [
        ("hellaswag", &b""[..], "no tasks"),
        ("hellaswag", b"a\n4\nb\nc\nd\ne\n", "line 2 should be the number"),
        ("hellaswag", b"a\n0\nb\nc\nd\ne\nf\n1\ng\n", "line 7 has fewer than four"),
        ("winogrande", b"0;a _ b;c;d;1\n", "separated by commas"),
        ("winogrande", b"0,a b,c,d,1\n", "line 1 has no _"),
        ("winogrande", b"0,a _ b,c,d,1\n1,a _ b,c,d,3\n", "line 2 should be 1 or 2"),
        ("multiple-choice", b"question,answer\n", "too short for its"),
        ("multiple-choice", &binary[..binary.len() - 1], "in task 20, the file ends"),
    ] {
        desk.write("bad", contents);
        desk.run(&format!("perplexity -m base.gguf --{kind} -f bad")).fails(1, cause);
    }
    // llama.cpp reads past the end where one answer is the start of another.
    desk.write("nested", "the ox\n1\nwent\nwent over\nwent\nwent over a river");
    let scores = &desk.measure("-m base.gguf --hellaswag -f nested")["answers"][0]["scores"];
    assert!(scores[0].is_f64() && scores[0] == scores[2] && scores[0] != scores[1]);
}

/// The same tensors and counts, and means to within a fraction.
#[track_caller]
fn assert_same(ours: &Importance, theirs: &Importance, fraction: f64) {
    assert_eq!((ours.iter().len(), ours.chunks), (theirs.iter().len(), theirs.chunks));
    for ((name, ours), (other, theirs)) in ours.iter().zip(theirs.iter()) {
        assert_eq!((name, &ours.counts), (other, &theirs.counts));
        let means: Vec<f64> = ours.means().into_iter().map(f64::from).collect();
        assert_near(&means, &theirs.means().into(), fraction, 0.0);
    }
}

#[test]
fn an_importance_matrix_is_llama_cpps_in_both_forms() {
    let (desk, expected) = desk();
    for form in ["gguf", "dat"] {
        let out = desk.run(&format!("imatrix {TEXT} --process-output -o ours --output-format {form}")).ok();
        assert_near(&numbers(&out), &expected["perplexity"], 1e-3, 0.0);
        let (ours, theirs) = (desk.importance("ours"), desk.importance(&format!("imatrix.{form}")));
        assert_eq!((&ours.datasets, ours.chunk_length), (&theirs.datasets, theirs.chunk_length));
        assert_same(&ours, &theirs, 5e-3);
    }
    let table = desk.run("imatrix --show-statistics --in-file imatrix.gguf").ok();
    assert!(
        table.lines().any(|line| line.starts_with("blk.1.ffn_down_exps") && line.contains("4/4")),
        "{table}"
    );
}

#[test]
fn parts_of_a_text_add_up_to_the_whole() {
    let (desk, _) = desk();
    desk.run(&format!("imatrix {TEXT} -o whole --save-frequency 3 -ofreq 2")).ok();
    assert!(desk.importance("whole").iter().all(|(name, _)| name.starts_with("blk.")));
    assert_eq!(desk.run(&format!("imatrix {TEXT} -o again -ub 7 -t 3 --no-ppl")).ok(), "");
    assert!(desk.read("again") == desk.read("whole"));

    desk.run(&format!("imatrix {TEXT} --chunk 3 --chunks 1 -o last")).ok();
    desk.run("imatrix --in-file whole.at_3,last -o merged").ok();
    desk.run(&format!("imatrix {TEXT} --chunk 3 --chunks 1 --in-file whole.at_3 -o resumed")).ok();
    assert_same(&desk.importance("merged"), &desk.importance("whole"), 1e-6);
    assert!(desk.read("resumed") == desk.read("merged"));
}

#[test]
fn imatrix_refuses_other_models_matrices_and_never_replaces_an_input() {
    let (desk, _) = desk();
    desk.run("imatrix -m m.gguf -f text.txt -c 16 --chunks 1 -o dense").ok();
    for (options, cause) in [
        (&format!("{TEXT} --in-file dense -o out")[..], "another model"),
        ("--in-file dense --in-file imatrix.gguf -o out", "another model"),
        ("--in-file base.gguf -o out", "not an importance matrix"),
        ("--in-file text.txt -o out", "not an importance matrix"),
        ("--in-file imatrix.gguf", "is the input"),
        (&format!("{TEXT} -o base.gguf"), "is the input"),
        (&format!("{TEXT} -o missing/out"), "missing"),
    ] {
        desk.run(&format!("imatrix {options}")).fails(1, cause);
    }
    assert!(!desk.path("out").exists());
}
