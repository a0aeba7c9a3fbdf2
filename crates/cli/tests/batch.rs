//! `oxherd batch`.

use serde_json::{Value, json};

use crate::{Desk, Outcome};

const BATCH: &str = "batch -m m.gguf -f in.jsonl -o out.jsonl";

impl Desk {
    fn records(&self) -> Vec<Value> {
        String::from_utf8(self.read("out.jsonl")).unwrap().lines().map(|line| line.parse().unwrap()).collect()
    }

    pub fn batch(&self, options: &str, requests: &str) -> Vec<Value> {
        self.write("in.jsonl", requests);
        self.run(&format!("{BATCH} {options}")).ok();
        self.records()
    }
}

#[test]
fn each_kind_of_request_gets_its_line_in_order() {
    let desk = Desk::new();
    let tool = json!({"type": "function", "function": {"name": "ring"}});
    let requests = [
        json!({"id": 7, "messages": [{"role": "user", "content": "a"}], "max_tokens": 40, "ignore_eos": true}),
        json!({"custom_id": "b", "url": "/v1/completions", "body": {"prompt": "b", "n": 2, "stop": null}}),
        json!({"prompt": [1, 7, 8], "logprobs": 2, "prompt_logprobs": true, "response_format": {"type": "json_schema", "json_schema": {"schema": {"const": 1}}}}),
        json!({"messages": [{"role": "user", "content": "a"}], "tools": [tool], "tool_choice": "required", "parallel_tool_calls": false, "max_tokens": -1}),
    ]
    .map(|request| request.to_string());
    let records = desk.batch("-n 5", &requests.join("\n"));
    let alone = desk.run("run -m m.gguf -p a -n 40 --ignore-eos").ok();
    assert_eq!(records[0]["choices"][0]["message"]["content"].as_str().unwrap().trim_end(), alone.trim_end());
    assert_eq!(
        (&records[0]["id"], &records[0]["choices"][0]["finish_reason"]),
        (&json!(7), &json!("length"))
    );
    assert!(records[1]["custom_id"] == "b" && records[1]["choices"][0] != records[1]["choices"][1]);
    assert_eq!(records[2]["choices"][0]["logprobs"]["content"][0]["token"], "1");
    assert_eq!(records[2]["prompt_logprobs"][1]["id"], 8);
    assert_eq!(records[3]["choices"][0]["message"]["tool_calls"][0]["function"]["name"], "ring");
    assert_eq!(
        desk.batch("-n 5 -np 1 --spec off -cram 0", &format!("\u{feff}{}\r\n\r\n", requests.join("\r\n"))),
        records
    );
    assert_eq!(desk.names(), ["in.jsonl", "m.gguf", "out.jsonl"]);
}

#[test]
fn a_bad_line_is_named_before_any_work_and_a_failed_one_stops_no_other() {
    let desk = Desk::new();
    for (line, cause) in [
        ("{", "not JSON"),
        ("[]", "either messages or a prompt"),
        (r#"{"prompt":"a","temprature":1}"#, "\"temprature\" is unknown"),
        (r#"{"prompt":"a","top_p":"high"}"#, "top_p: invalid type"),
        (r#"{"prompt":"a","top_p":2}"#, "between 0 and 1"),
        (r#"{"prompt":"a","n":0}"#, "n must be"),
        (r#"{"messages":[{"content":"a"}]}"#, "messages[0].role"),
    ] {
        desk.write("in.jsonl", format!("{{\"prompt\":\"a\"}}\n\n{line}"));
        let outcome = desk.run(BATCH);
        assert!(outcome.err.contains("line 3 of the requests"), "{outcome:?}");
        outcome.fails(1, cause);
    }
    desk.run("batch -m m.gguf -f in.jsonl -o ./in.jsonl").fails(1, "is the input");
    let piped = std::fs::File::open(desk.path("in.jsonl")).unwrap();
    Outcome::of(desk.command("batch -m m.gguf -o in.jsonl").stdin(piped)).fails(1, "is the input");
    desk.write("grammar", "root ::= [a]");
    desk.run("batch -m m.gguf -f in.jsonl --grammar-file grammar -o grammar").fails(1, "is the input");
    assert_eq!(desk.names(), ["grammar", "in.jsonl", "m.gguf"]);

    desk.write("in.jsonl", "{\"prompt\":\"a b c d e\"}\n{\"prompt\":\"a\"}");
    desk.run(&format!("{BATCH} -c 4")).fails(1, "1 of the requests failed");
    let records = desk.records();
    assert!(records[0]["error"].as_str().unwrap().contains("do not fit") && records[1]["choices"].is_array());
}

#[test]
#[cfg(unix)]
fn an_interrupted_run_goes_on_to_the_same_file() {
    let desk = Desk::new();
    let expected = desk.batch(
        "-n 30",
        &(0..20).map(|seed| format!("{{\"prompt\":\"a\",\"seed\":{seed}}}\n")).collect::<String>(),
    );
    desk.write("out.jsonl", "before");
    // The limit on a file's size cuts a line short, as a full disk would.
    desk.run_with_small_files(&format!("{BATCH} -n 30")).fails(1, "cannot keep the progress");
    assert_eq!(desk.read("out.jsonl"), b"before");
    desk.run(&format!("{BATCH} -n 31")).fails(1, "remove it to start again");
    assert!(desk.run(&format!("{BATCH} -n 30 -t 1")).err.contains("going on after"));
    assert_eq!(desk.records(), expected);
}
