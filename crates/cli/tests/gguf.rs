//! `gguf`: splitting, merging and changing metadata.

use oxherd::gguf::{Gguf, LoadMode, Value};

use crate::Desk;

#[test]
fn splitting_and_merging_give_the_file_back() {
    let desk = Desk::new();
    let (expected, before) = (desk.logits("-m m.gguf --tokens 1,2"), desk.names());
    for options in ["", "--split-max-tensors 4", "--split-max-size 5K --no-tensor-first-split"] {
        let planned = desk.run(&format!("gguf split --dry-run {options} m.gguf part")).ok();
        assert_eq!(desk.names(), before);
        assert_eq!(desk.run(&format!("gguf --split {options} m.gguf part.gguf")).ok(), planned);
        let first = format!("part-00001-of-{:05}.gguf", planned.lines().count());
        assert_eq!(desk.logits(&format!("-m {first} --tokens 1,2")), expected);
        desk.run(&format!("gguf merge {first} {first}")).fails(1, "own files");
        desk.run(&format!("gguf --merge --delete-splits {first} whole.gguf")).ok();
        assert!(desk.read("whole.gguf") == desk.read("m.gguf"));
        std::fs::remove_file(desk.path("whole.gguf")).unwrap();
        assert_eq!(desk.names(), before);
    }
    assert!(desk.run("gguf split m.gguf a --split-max-size 1K").err.contains("over the limit"));
    desk.run("gguf split m.gguf a --split-max-size 5").fails(2, "500M");
}

#[test]
fn keys_are_set_and_removed_in_a_copy() {
    let desk = Desk::new();
    desk.write("chat.jinja", "\u{feff}a,\r\nb\r\n");
    let changes = "llama.context_length=int:77 ox.count=int:-3 ox.weight=float:0.5 general.name=str:a,b=c";
    desk.run(&format!("gguf set m.gguf a.gguf {changes} --from-file tokenizer.chat_template=chat.jinja"))
        .ok();
    desk.run("gguf remove a.gguf b.gguf ox.weight").ok();
    let value = |file, key| Gguf::open(desk.path(file), LoadMode::None).unwrap().metadata.value(key).cloned();
    let expected: [(&str, Value); 4] = [
        ("llama.context_length", 77_u32.into()),
        ("ox.count", (-3_i32).into()),
        ("general.name", "a,b=c".into()),
        ("tokenizer.chat_template", "a,\nb".into()),
    ];
    expected.into_iter().for_each(|(key, expected)| assert_eq!(value("b.gguf", key), Some(expected)));
    assert_eq!((value("a.gguf", "ox.weight"), value("b.gguf", "ox.weight")), (Some(0.5_f32.into()), None));
    assert_eq!(desk.logits("-m b.gguf --tokens 1,2"), desk.logits("-m m.gguf --tokens 1,2"));

    for (line, text) in [
        ("set m.gguf c.gguf llama.context_length=int:-1", "does not fit"),
        ("set m.gguf c.gguf llama.context_length=str:long", "has type u32"),
        ("set m.gguf c.gguf split.count=int:2", "describes a shard"),
        ("set m.gguf m.gguf a=int:1", "own files"),
        ("set m.gguf chat.jinja --from-file a=chat.jinja", "own files"),
        ("remove m.gguf c.gguf ox.weight", "\"ox.weight\" is missing"),
    ] {
        desk.run(&format!("gguf {line}")).fails(1, text);
    }
    assert!(!desk.path("c.gguf").exists());
}
