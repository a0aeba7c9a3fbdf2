//! Safetensors repositories and their conversions.

use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{fs, thread};

use oxherd_hub::{Checkpoint, Error, Hub, Resolved};

use crate::mock::Fault;
use crate::{World, assert_has, convert, gguf, go};

const WEIGHTS: &str = "model.safetensors";

fn commit(world: &World, weights: &[u8], readme: &[u8]) {
    let files = [("config.json", &b"{}"[..]), ("tokenizer.json", b"tok"), (WEIGHTS, weights)];
    world.mock.commit("o/r", &[&files[..], &[("README.md", readme)]].concat());
}

fn world() -> World {
    let world = World::new();
    commit(&world, b"weights", b"");
    world
}

fn checkpoint<'a>(hub: &'a Hub, name: &str) -> Box<Checkpoint<'a>> {
    match hub.resolve(&name.parse().unwrap(), &mut go).unwrap() {
        Resolved::Checkpoint(checkpoint) => checkpoint,
        Resolved::Gguf(path) => panic!("already converted: {path:?}"),
    }
}

#[test]
fn the_caller_sees_the_config_before_the_weights_are_fetched() {
    let world = world();
    let hub = world.hub();
    let checkpoint = checkpoint(&hub, "o/r:q8_0");
    assert_eq!(checkpoint.quant(), Some("Q8_0"));
    assert_eq!(fs::read(checkpoint.config_path()).unwrap(), b"{}");
    assert_eq!(world.mock.take_downloads(), ["config.json"]);
    assert!(world.list().is_empty());
}

#[test]
fn only_what_conversion_needs_is_fetched() {
    let world = World::new();
    let index =
        br#"{"weight_map": {"a": "m-1.safetensors", "b": "m-2.safetensors", "c": "m-1.safetensors"}}"#;
    let needed = [
        "config.json",
        "model.safetensors.index.json",
        "1_Pooling/config.json",
        "chat_template.jinja",
        "generation_config.json",
        "modules.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "m-1.safetensors",
        "m-2.safetensors",
    ];
    let others = ["consolidated.safetensors", "onnx/model.onnx", "onnx/config.json", "vocab.json"];
    let mut files: Vec<_> = needed.iter().chain(&others).map(|p| (*p, p.as_bytes())).collect();
    files[1].1 = index;
    world.mock.commit("o/r", &files);
    let convert = |folder: &Path, output: &Path| {
        fs::copy(folder.join("m-2.safetensors"), output).unwrap();
        Ok::<_, Error>(())
    };
    checkpoint(&world.hub(), "o/r").derive(&mut go, convert).unwrap();
    assert_eq!(world.mock.take_downloads(), needed);
}

#[test]
fn an_index_cannot_name_files_outside_the_repository() {
    let world = World::new();
    let index = br#"{"weight_map": {"a": "../../x.safetensors"}}"#;
    world.mock.commit("o/r", &[("config.json", b"{}"), ("model.safetensors.index.json", index)]);
    assert_has(&world.error("o/r"), "lacks the file \"../../x.safetensors\"");
}

#[test]
fn small_files_are_checked_by_their_git_hash() {
    let world = world();
    world.mock.fail("config.json", &[Fault::Corrupt]);
    // From `printf '{}' | git hash-object --stdin`.
    assert_has(&world.error("o/r"), "not 9e26dfeeb6e641a33dae4961196235bdb965b21b");
}

#[test]
fn later_resolutions_and_other_quants_need_no_network() {
    let world = world();
    let path = world.get("o/r:Q8_0").unwrap();
    assert_eq!(path, world.config.home.join("oxherd/models--o--r/converted/model-Q8_0.gguf"));
    world.mock.take_requests();
    assert_eq!(world.read("o/r"), b"weightsweights");
    fs::remove_dir_all(&world.config.hub_cache).unwrap();
    assert_eq!(world.get("o/r:q8_0").unwrap(), path);
    assert!(world.mock.take_requests().is_empty());
    assert_eq!(world.list(), [("o/r".into(), 14), ("o/r:Q8_0".into(), 14)]);
}

#[test]
fn simultaneous_callers_convert_once() {
    let (world, count) = (world(), AtomicU32::new(0));
    let hub = world.hub();
    let checkpoints = [(); 4].map(|()| checkpoint(&hub, "o/r"));
    let counted = |folder: &Path, output: &Path| {
        count.fetch_add(1, Ordering::SeqCst);
        convert(folder, output)
    };
    thread::scope(|scope| {
        for checkpoint in &checkpoints {
            scope.spawn(|| assert!(checkpoint.derive(&mut go, counted).unwrap().is_file()));
        }
    });
    assert_eq!(count.into_inner(), 1);
}

#[test]
fn a_failed_conversion_leaves_no_model() {
    let world = world();
    let fail = |_: &Path, output: &Path| {
        fs::write(output, "half").unwrap();
        Err::<(), Box<dyn std::error::Error>>("unsupported".into())
    };
    let error = checkpoint(&world.hub(), "o/r").derive(&mut go, fail).unwrap_err();
    assert_eq!(error.to_string(), "unsupported");
    assert!(world.list().is_empty() && world.partial_files().is_empty());
    assert_eq!(world.read("o/r"), b"weightsweights");
}

#[test]
fn pull_converts_again_only_if_an_input_changed() {
    let world = world();
    world.get("o/r").unwrap();
    commit(&world, b"weights", b"a new README");
    assert!(matches!(world.hub().pull(&"o/r".parse().unwrap(), &mut go), Ok(Resolved::Gguf(_))));
    commit(&world, b"new", b"");
    assert_eq!(world.read("o/r"), b"weightsweights");
    world.mock.take_requests();
    world.pull("o/r").unwrap();
    assert_eq!(world.mock.take_downloads(), [WEIGHTS]);
    assert_eq!(world.read("o/r"), b"newnew");

    world.mock.commit("o/r", &[("m-Q4_K_M.gguf", b"published")]);
    world.pull("o/r").unwrap();
    assert_eq!(world.read("o/r"), b"published");
}

#[test]
fn the_checkpoint_goes_with_the_last_conversion() {
    let world = world();
    world.get("o/r:Q8_0").unwrap();
    world.get("o/r:F16").unwrap();
    assert!(world.remove("o/r").unwrap_err().to_string().ends_with("has: o/r:F16, o/r:Q8_0"));
    assert_eq!(world.remove("o/r:q8_0").unwrap(), 14);
    assert_eq!(world.remove("o/r:F16").unwrap(), 14 + 2 + 3 + 7);
    assert!(world.files().is_empty());
}

#[test]
fn an_unfinished_checkpoint_can_be_removed() {
    let world = World::new();
    commit(&world, &gguf(1, 1000), b"");
    world.interrupt("o/r:Q8_0", WEIGHTS, 400);
    assert_eq!(world.remove("o/r:Q8_0").unwrap(), 2 + 3 + 400);
    assert!(world.files().is_empty());
}

#[test]
fn other_tokenizer_files_are_fetched_in_the_absence_of_tokenizer_json() {
    let world = World::new();
    world.mock.commit("o/r", &[("config.json", b"{}"), ("tekken.json", b"t"), (WEIGHTS, b"w")]);
    world.get("o/r").unwrap();
    assert_eq!(world.mock.take_downloads(), ["config.json", "tekken.json", WEIGHTS]);
}
