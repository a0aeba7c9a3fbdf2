//! `embed`, with a decoder as the embedder.

use serde_json::Value;

use crate::{Desk, Outcome};

const INPUTS: &str = "a b c\nd e f g h i j k l m n o p\nq\n";

fn rows(desk: &Desk, options: &str, input: &str) -> Vec<Vec<f32>> {
    let text = desk.pipe(&format!("embed -m m.gguf --format raw {options}"), input).ok();
    text.lines().map(|line| line.split(' ').map(|value| value.parse().unwrap()).collect()).collect()
}

#[test]
fn poolings_are_made_of_the_tokens_vectors() {
    let desk = Desk::new();
    let pooled = |pooling| rows(&desk, &format!("--embd-normalize -1 --pooling {pooling}"), "a b c");
    let tokens = pooled("none");
    assert_eq!(tokens.len(), 4);
    assert_eq!((pooled("cls"), pooled("LAST")), (tokens[..1].to_vec(), tokens[3..].to_vec()));
    let mean: Vec<f32> =
        (0..64).map(|column| tokens.iter().map(|row| row[column]).sum::<f32>() / 4.0).collect();
    assert_eq!(pooled("mean"), [mean]);
    assert_ne!(pooled("cls --attention non-causal"), pooled("cls"));
    let unit = rows(&desk, "--pooling mean", "a b c").remove(0);
    assert!((unit.iter().map(|value| value * value).sum::<f32>() - 1.0).abs() < 1e-6);
}

#[test]
fn results_are_the_same_alone_and_batched() {
    let desk = Desk::new();
    for attention in ["causal", "non-causal"] {
        let options = format!("--pooling mean --attention {attention}");
        let alone: Vec<_> = INPUTS.lines().flat_map(|line| rows(&desk, &options, line)).collect();
        for chunk in [3, 512] {
            let batched = rows(&desk, &format!("{options} -ub {chunk}"), &INPUTS.repeat(30));
            assert!(batched.len() == 90 && batched.chunks(3).all(|three| three == alone));
        }
    }
}

#[test]
fn files_as_people_save_them_give_the_same_vectors() {
    let desk = Desk::new();
    let clean = rows(&desk, "--pooling last", INPUTS);
    desk.write("in.txt", format!("\u{feff}\r\n{} \r\n", INPUTS.replace('\n', "\r\n\r\n")));
    assert_eq!(rows(&desk, "--pooling last -f in.txt", ""), clean);
    assert_eq!(
        rows(&desk, "--pooling last --embd-separator <#>", &INPUTS.replace('\n', "\r\n<#>\r\n")),
        clean
    );
    assert_eq!(rows(&desk, r"--pooling last --embd-separator \n\n -f in.txt", ""), clean);
    assert_eq!(rows(&desk, "--pooling last", &INPUTS.replace('\n', "\r")), clean);
    assert_eq!(rows(&desk, "--pooling last -p q -p q", ""), [&clean[2][..]; 2]);
}

#[test]
fn every_format_holds_the_same_numbers() {
    let desk = Desk::new();
    let vectors = rows(&desk, "--pooling mean", INPUTS);
    let embed = |options: &str| desk.pipe(&format!("embed -m m.gguf --pooling mean {options}"), INPUTS).ok();
    let json = |options| serde_json::from_str::<Value>(&embed(options)).unwrap();
    let matrix = |value| serde_json::from_value::<Vec<Vec<f32>>>(value).unwrap();
    let (plain, plus) = (json(""), json("--embd-output-format json+"));
    assert_eq!(matrix((0..3).map(|index| plain["data"][index]["embedding"].clone()).collect()), vectors);
    assert_eq!((&plus["data"], &plain["data"][2]["index"]), (&plain["data"], &2.into()));
    assert_eq!(matrix(json("--format array")), vectors);

    let similarities = rows(&desk, "--pooling mean --format similarity", INPUTS);
    assert_eq!(matrix(plus["cosineSimilarity"].clone()), similarities);
    let dot: f32 = vectors[0].iter().zip(&vectors[1]).map(|(a, b)| a * b).sum();
    assert!((similarities[1][0] - dot).abs() < 1e-6 && similarities[2][2] == 1.0);

    embed("-o out.npy");
    let file = desk.read("out.npy");
    assert!(String::from_utf8_lossy(&file[..128]).contains("'shape': (3, 64)"));
    assert_eq!(file[128..], *bytemuck::cast_slice::<f32, u8>(&vectors.concat()));
}

#[test]
fn a_long_input_is_named_unless_it_may_be_cut() {
    let desk = Desk::new();
    desk.write("in.txt", INPUTS);
    let Outcome { code, err, .. } = desk.run("embed -m m.gguf --pooling last -c 4 -f in.txt -o out.npy");
    assert!(code == Some(1) && err.contains("input 2 (\"d e f") && err.contains("--truncate"), "{err}");
    assert!(!desk.path("out.npy").exists());
    assert_eq!(
        rows(&desk, "--pooling last -c 4 --truncate", INPUTS),
        rows(&desk, "--pooling last", "a b c\nd e f\nq")
    );
}

#[test]
fn mistakes_name_their_cause() {
    let desk = Desk::new();
    desk.write("in.txt", b"a\n\xff\n");
    for (options, code, cause) in [
        ("-p a", 1, "--pooling"),
        ("-p a -q b", 1, "classifier"),
        ("--pooling mean", 1, "no input"),
        ("--pooling mean -f in.txt", 1, "line 2 of in.txt"),
        ("--pooling mean -f in.txt -o in.txt", 1, "another output path"),
        ("--pooling mean -p a -q b", 2, "rank pooling"),
        ("--pooling none -p a --format similarity", 2, "similarities need"),
        ("--pooling mean -p a --rope-scaling yarn --rope-scale 2 --yarn-attn-factor 2", 1, "no effect"),
    ] {
        desk.run(&format!("embed -m m.gguf {options}")).fails(code, cause);
    }
}
