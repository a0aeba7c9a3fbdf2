//! Remote models, from a hub on this machine.

use serde_json::Value as Json;

use crate::{Desk, files::checkpoint, mock::Mock};

fn start() -> (Desk, Mock) {
    let mock = Mock::start();
    (Desk { hub: Some(mock.url()), ..Desk::new() }, mock)
}

#[test]
fn a_model_is_fetched_once_listed_and_removed() {
    let (desk, mock) = start();
    let shards = desk.write_shards().map(|name| (desk.read(&name), name));
    mock.commit("owner/repo", &shards.each_ref().map(|(bytes, name)| (name.as_str(), &bytes[..])));
    let reply = |model: &str| desk.run(&format!("run -p a -n 8 {model}"));
    let expected = reply("-m m.gguf").ok();

    reply("-hf owner/repo --offline").fails(1, "offline");
    let first = reply("-hf owner/repo");
    assert!(
        first.err.contains("downloading m-Q4_0-00003-of-00003.gguf") && !first.err.contains(['\r', '\x1b'])
    );
    assert_eq!((first.ok(), mock.take_downloads().len()), (expected.clone(), 3));
    for model in ["-m owner/repo:q4_0", &format!("-hf owner/repo -hff {}", shards[0].1)] {
        assert_eq!(reply(model).ok(), expected);
    }
    assert!(mock.take_requests().is_empty());

    let path = desk.run("pull owner/repo").ok();
    assert!(desk.run("list").ok().starts_with("owner/repo:Q4_0 "));
    assert_eq!(desk.run("list --json").ok().parse::<Json>().unwrap()["path"], path.trim_end());
    desk.run("rm owner/repo:Q4_0").ok();
    assert_eq!(desk.run("list").ok(), "");
    desk.run("rm owner/repo:Q4_0").fails(1, "not in the cache");
}

#[test]
fn a_url_is_a_model() {
    let (desk, mock) = start();
    let url = mock.file("/files/m.gguf", &desk.read("m.gguf"));
    for option in ["-mu", "-m"] {
        assert_eq!(desk.logits(&format!("{option} {url} --tokens 4")), desk.logits("-m m.gguf --tokens 4"));
    }
    assert_eq!(mock.take_requests().len(), 1);
}

#[test]
fn a_private_repository_takes_a_token() {
    let (desk, mock) = start();
    mock.commit("owner/repo", &[("m.gguf", &desk.read("m.gguf"))]);
    mock.state().repos.get_mut("owner/repo").unwrap().token = Some("made-up".to_owned());
    desk.run("pull owner/repo").fails(1, "HF_TOKEN");
    desk.run("pull -hf owner/repo -hft made-up").ok();
}

#[test]
fn a_checkpoint_is_converted_once_and_only_if_it_can_be() {
    let (desk, mock) = start();
    let [(config_name, config), (weights_name, weights)] = checkpoint();
    let other =
        String::from_utf8(config.clone()).unwrap().replace("Llama", "Other").replace("llama", "other");
    mock.commit("owner/repo", &[(config_name, &config), (weights_name, &weights)]);
    mock.commit("owner/other", &[(config_name, other.as_bytes()), (weights_name, &weights)]);
    desk.run("pull owner/other").fails(1, "not supported");
    desk.run("pull owner/repo:IQ2_M").fails(1, "IQ2_M needs an importance matrix");
    desk.run("pull owner/repo:Q9").fails(1, "not a mix");
    assert!(mock.take_downloads().iter().all(|name| name == config_name));

    desk.write_checkpoint("local");
    desk.run("convert local c.gguf --outtype Q8_0").ok();
    assert_eq!(desk.logits("-m owner/repo:Q8_0 --tokens 1,2"), desk.logits("-m c.gguf --tokens 1,2"));
    desk.run("quantize local q.gguf Q4_K_M").ok();
    assert!(desk.run("pull owner/repo:q4_k_m").err.contains("Q5_0 in place of Q4_K"));
    assert_eq!(desk.logits("-m owner/repo:Q4_K_M --tokens 1,2"), desk.logits("-m q.gguf --tokens 1,2"));
    mock.take_requests();
    assert_eq!(desk.run("logits -m owner/repo:Q8_0 --tokens 1 -o out.npy").err, "");
    assert!(mock.take_requests().is_empty());
}

#[test]
fn paths_stay_off_the_network() {
    let (desk, mock) = start();
    desk.write("owner/repo", desk.read("m.gguf"));
    desk.run("run -m owner/repo -p a -n 1").ok();
    desk.run("pull owner/repo").fails(1, "is a path");
    for name in ["owner/missing.gguf", "./owner/missing", "/missing/model"] {
        desk.run(&format!("run -p a -m {name}")).fails(1, &format!("cannot open {name}"));
    }
    desk.run("rm m.gguf").fails(1, "not a model name");
    desk.run("logits -m a/b --tokens 1 -o missing/out.npy").fails(1, "cannot write missing/out.npy");
    assert!(mock.take_requests().is_empty() && desk.path("m.gguf").exists());
}
