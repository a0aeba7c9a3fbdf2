use oxherd_gguf::{Metadata, Override, Value};

use crate::assert_fails;

fn sample() -> Metadata {
    let mut metadata = Metadata::default();
    metadata.insert("heads", 8u32);
    metadata.insert("negative", -1i8);
    metadata.insert("base", 1e4f32);
    metadata.insert("name", "tiny");
    metadata.insert("flag", true);
    metadata.insert("widths", vec![4, 0, -2]);
    metadata.insert("windowed", vec![true, false, true]);
    metadata.insert("tokens", vec!["a", "b"]);
    metadata
}

fn overridden(list: &str) -> Result<Metadata, oxherd_gguf::Error> {
    let mut metadata = sample();
    Override::parse_list(list)?.iter().try_for_each(|change| metadata.apply(change)).map(|()| metadata)
}

#[test]
fn values_convert_only_when_they_fit() {
    let m = sample();
    assert_eq!(m.require::<usize>("heads").unwrap(), 8);
    assert_eq!(m.require::<i32>("negative").unwrap(), -1);
    assert_eq!(m.require::<&str>("name").unwrap(), "tiny");
    assert_eq!(m.require::<&[String]>("tokens").unwrap(), ["a", "b"]);
    assert_eq!(m.require::<Vec<i64>>("widths").unwrap(), [4, 0, -2]);
    assert_eq!(m.get::<bool>("absent").unwrap(), None);
    assert_fails(m.require::<bool>("absent"), "the metadata key \"absent\" is missing");
    assert_fails(m.get::<u64>("negative"), "\"negative\" holds i8 -1, where u64 is expected");
    assert_fails(m.get::<u32>("base"), "\"base\" holds f32 10000.0, where u32 is expected");
    assert_fails(m.get::<f32>("name"), "holds string \"tiny\", where f32 is expected");
    assert_fails(m.get::<u32>("widths"), "holds [i32; 3], where u32");
    assert_fails(m.get::<Vec<u32>>("widths"), "holds i32 -2 at index 2, where an array of u32");
}

#[test]
fn per_layer_takes_a_scalar_or_an_array() {
    let m = sample();
    assert_eq!(m.per_layer::<usize>("heads", 2).unwrap(), Some(vec![8, 8]));
    assert_eq!(m.per_layer::<bool>("flag", 2).unwrap(), Some(vec![true, true]));
    assert_eq!(m.per_layer::<bool>("windowed", 3).unwrap(), Some(vec![true, false, true]));
    assert_eq!(m.per_layer::<u32>("absent", 3).unwrap(), None);
    assert_fails(m.per_layer::<i32>("widths", 4), "holds 3 values, but the model has 4 layers");
    assert_fails(m.per_layer::<u32>("heads", usize::MAX), "layers, past the limit of 65536");
}

#[test]
fn keys_keep_their_order() {
    let mut m = sample();
    m.remove("negative");
    m.insert("base", 2f32);
    assert_eq!(m.iter().map(|(key, _)| key).take(3).collect::<Vec<_>>(), ["heads", "base", "name"]);
    assert_eq!((m.value("negative"), m.value("flag")), (None, Some(&Value::Bool(true))));
}

#[test]
fn overrides_replace_and_add() {
    let list = r#"heads=int:2,heads=int:4,base=float:5e5,flag=BOOL:False,widths=int:7,"name=str:a,""b"":=",new=str:"x""#;
    let m = overridden(list).unwrap();
    assert_eq!(m.value("heads"), Some(&Value::U32(4)));
    assert_eq!(m.value("base"), Some(&Value::F32(5e5)));
    assert_eq!(m.value("flag"), Some(&Value::Bool(false)));
    assert_eq!(m.per_layer::<u32>("widths", 2).unwrap(), Some(vec![7, 7]));
    assert_eq!(m.require::<&str>("name").unwrap(), "a,\"b\":=");
    assert_eq!(m.require::<&str>("new").unwrap(), "\"x\"");
    assert_fails(overridden("heads=int:-1").unwrap().get::<u32>("heads"), "holds i64 -1");
    assert_fails(overridden("base=float:1e300").unwrap().get::<f32>("base"), "holds f64 1e300");
}

#[test]
fn bad_overrides_are_refused() {
    for (text, expected) in [
        ("heads", "expected KEY=TYPE:VALUE"),
        ("heads=4", "expected KEY=TYPE:VALUE"),
        ("=int:4", "expected KEY=TYPE:VALUE"),
        ("heads=int:4,", "expected KEY=TYPE:VALUE"),
        ("heads=u32:4", "must be int, float, bool or str"),
        ("heads=int:4k", "bad override \"heads=int:4k\": the value is not a 64-bit integer"),
        ("base=float:nan", "not a finite number"),
        ("flag=bool:1", "neither true nor false"),
        ("\"name=str:a", "never closed"),
        ("\"name=str:a\"b", "expected a comma"),
        ("base=int:1", "the override of \"base\" has type int, but the model's value has type f32"),
        ("windowed=int:1", "has type [bool; 3]"),
        ("tokens=str:a", "has type [string; 2]"),
    ] {
        assert_fails(overridden(text), expected);
    }
}

#[test]
fn overrides_that_nothing_reads_are_reported() {
    let mut m = overridden("heads=int:4,haeds=int:4,flag=bool:false").unwrap();
    assert_eq!(m.iter().count(), 9);
    assert_eq!(m.unused_overrides(), ["heads", "haeds", "flag"]);
    m.clone().require::<u32>("heads").unwrap();
    m.insert("flag", true);
    m.require::<bool>("flag").unwrap();
    assert_eq!(m.unused_overrides(), ["haeds", "flag"]);
}

#[test]
fn values_display_on_one_short_line() {
    assert_eq!(Value::from("a\n\x1b").to_string(), r#""a\n\u{1b}""#);
    assert_eq!(Value::from(1e-5f32).to_string(), "1e-5");
    assert_eq!(Value::from(vec![0u8; 9]).to_string(), "[0, 0, 0, 0, 0, 0, 0, 0, ...] (9 values)");
    assert_eq!(Value::from("é".repeat(200)).to_string(), format!("\"{}\"... (400 bytes)", "é".repeat(120)));
}
