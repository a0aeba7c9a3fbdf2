//! The layout, and what other tools keep in the same cache.

#![cfg(unix)]

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use oxherd_hub::Error;
use serde_json::json;

use crate::World;
use crate::mock::{Fault, git_sha1, sha256};

/// Stores a file of `o/r` as `huggingface_hub` does, under the branch `branch`.
fn plant(world: &World, branch: &str, commit: &str, path: &str, bytes: &[u8]) -> PathBuf {
    let hash = if path.ends_with(".json") { git_sha1(bytes) } else { sha256(bytes) };
    for folder in ["blobs", "refs", &format!("snapshots/{commit}")] {
        fs::create_dir_all(world.repo().join(folder)).unwrap();
    }
    fs::write(world.repo().join("refs").join(branch), commit).unwrap();
    fs::write(world.repo().join("blobs").join(&hash), bytes).unwrap();
    let link = world.repo().join("snapshots").join(commit).join(path);
    symlink(format!("../../blobs/{hash}"), &link).unwrap();
    link
}

const CHECKPOINT: [(&str, &[u8]); 4] = [
    ("config.json", b"{}"),
    ("tokenizer.json", b"tok"),
    ("tokenizer_config.json", b"conf"),
    ("model.safetensors", b"weights"),
];

#[test]
fn files_are_stored_in_the_hubs_layout() {
    let world = World::new();
    let commit = world.mock.commit("o/r", &[("sub/m-Q8_0.gguf", b"abc")]);
    let path = world.get("o/r").unwrap();
    // The test vector of FIPS 180.
    let hash = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    assert_eq!(path, world.repo().join(format!("snapshots/{commit}/sub/m-Q8_0.gguf")));
    assert_eq!(fs::read_link(path).unwrap(), Path::new("../../../blobs").join(hash));
    assert_eq!(fs::read_to_string(world.repo().join("refs/main")).unwrap(), commit);
    assert!(world.config.hub_cache.join(format!(".locks/models--o--r/{hash}.lock")).is_file());
    let tree = fs::read(world.repo().join(format!("trees/{commit}.json"))).unwrap();
    let blob_id = git_sha1(b"the pointer file");
    let entry = json!({"size": 3, "blob_id": blob_id, "lfs_sha256": hash, "lfs_size": 3});
    assert_eq!(
        serde_json::from_slice::<serde_json::Value>(&tree).unwrap(),
        json!({"format_version": 1, "files": {"sub/m-Q8_0.gguf": entry}})
    );
}

#[test]
fn another_tools_gguf_is_used_in_place_without_a_write() {
    let world = World::new();
    let link = plant(&world, "main", &"a".repeat(40), "m-Q4_K_M.gguf", b"model");
    plant(&world, "main", &"a".repeat(40), "mmproj-F16.gguf", b"projector");
    plant(&world, "main", &"a".repeat(40), "m-F16-00001-of-00002.gguf", b"half");
    assert_eq!(world.get("o/r").unwrap(), link);
    assert_eq!(world.list(), [("o/r:Q4_K_M".into(), 5)]);
    assert!(world.mock.take_requests().is_empty());
    assert!(!world.config.home.join("oxherd").exists());
}

#[test]
fn the_default_does_not_depend_on_what_happens_to_be_cached() {
    let mut world = World::new();
    let commit = world.mock.commit("o/r", &[("m-Q4_K_M.gguf", b"4"), ("m-Q8_0.gguf", b"8")]);
    plant(&world, "main", &commit, "m-Q8_0.gguf", b"8");
    assert!(matches!(world.remove("o/r"), Err(Error::NotCached { .. })));
    world.config.offline = true;
    assert_eq!(world.read("o/r"), b"8");
    world.config.offline = false;
    assert_eq!(world.read("o/r"), b"4");
    world.remove("o/r").unwrap();
    world.config.offline = true;
    assert!(matches!(world.get("o/r"), Err(Error::Offline { .. })));
}

#[test]
fn another_tools_checkpoint_is_completed_converted_and_left() {
    let mut world = World::new();
    let commit = world.mock.commit("o/r", &[&CHECKPOINT[..], &[("chat_template.jinja", b"t")]].concat());
    let links = CHECKPOINT.map(|(path, bytes)| plant(&world, "main", &commit, path, bytes));
    world.config.offline = true;
    assert_eq!(world.read("o/r:F16"), b"weightsweights");
    assert_eq!(world.remove("o/r:F16").unwrap(), 14);

    world.config.offline = false;
    world.get("o/r:Q8_0").unwrap();
    assert_eq!(world.mock.take_downloads(), ["chat_template.jinja"]);
    assert_eq!(world.remove("o/r:Q8_0").unwrap(), 14 + 1);
    assert!(links.iter().all(|link| link.is_file()));
    assert!(world.repo().join("refs/main").is_file());
}

#[test]
fn a_checkpoint_that_another_tool_downloaded_anew_is_no_longer_ours() {
    let world = World::new();
    let commit = world.mock.commit("o/r", &CHECKPOINT);
    world.get("o/r").unwrap();
    fs::remove_dir_all(world.repo()).unwrap();
    let link = plant(&world, "main", &commit, "model.safetensors", b"weights");
    File::open(&link).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    assert_eq!(world.remove("o/r").unwrap(), 14);
    assert!(link.is_file());
}

#[test]
fn other_branches_are_neither_run_nor_removed() {
    let world = World::new();
    world.mock.commit("o/r", &[("m-Q8_0.gguf", b"same"), ("m-F16.gguf", b"main")]);
    let links = [("m-Q8_0.gguf", b"same"), ("m-F16.gguf", b"beta")]
        .map(|(path, bytes)| plant(&world, "beta", &"b".repeat(40), path, bytes));
    assert!(world.list().is_empty());
    assert_eq!(world.read("o/r:Q8_0"), b"same");
    assert_eq!(world.read("o/r:F16"), b"main");
    assert_eq!(world.mock.take_downloads(), ["m-F16.gguf"]);
    assert_eq!(world.remove("o/r:Q8_0").unwrap(), 0);
    assert_eq!(world.remove("o/r:F16").unwrap(), 4);
    assert!(links.iter().all(|link| link.is_file()) && world.list().is_empty());
}

#[test]
fn pull_moves_on_and_keeps_the_other_models_in_reach() {
    let mut world = World::new();
    let old: [(&str, &[u8]); 3] = [("F16.gguf", b"old"), ("Q2_K.gguf", b"2"), ("Q8_0.gguf", b"8")];
    let first = world.mock.commit("o/r", &old);
    for (path, bytes) in old {
        plant(&world, "main", &first, path, bytes);
    }
    let second = world.mock.commit("o/r", &[("F16.gguf", b"newer"), ("Q2_K.gguf", b"22"), old[2]]);
    world.mock.fail("F16.gguf", &[Fault::Corrupt]);
    assert!(world.pull("o/r:F16").is_err());
    assert_eq!(fs::read_to_string(world.repo().join("refs/main")).unwrap(), first);
    assert_eq!(world.read("o/r:F16"), b"old");

    world.pull("o/r:F16").unwrap();
    world.pull("o/r:F16").unwrap();
    assert_eq!(world.mock.take_downloads(), ["F16.gguf", "F16.gguf"]);
    world.config.offline = true;
    assert!(world.get("o/r:Q8_0").unwrap().ends_with(format!("{second}/Q8_0.gguf")));
    let sizes = [("o/r:F16".into(), 5), ("o/r:Q2_K".into(), 1), ("o/r:Q8_0".into(), 1)];
    assert_eq!(world.list(), sizes);

    assert_eq!(world.remove("o/r:F16").unwrap(), 3 + 5);
    assert_eq!(world.remove("o/r:Q8_0").unwrap(), 1);
    assert_eq!(fs::read_to_string(world.repo().join("refs/main")).unwrap(), first);
    assert_eq!(world.read("o/r:Q2_K"), b"2");
}
