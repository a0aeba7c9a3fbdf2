use crate::Desk;

const BODY: &str = r#"{"messages": [{"role": "user", "content": "a"}], "chat_template_kwargs": {"x": 1}}"#;

#[test]
fn a_body_renders_under_the_models_template_or_another() {
    let desk = Desk::new();
    desk.write("body.json", format!("\u{FEFF}{BODY}\r\n"));
    desk.write("t.jinja", "\u{FEFF}[{{ eos_token }}]\r\n{{ messages[0].content }}{{ x }}\r\n");
    let chatml = "<|im_start|>user\na<|im_end|>\n<|im_start|>assistant\n";
    assert_eq!(desk.run("template -m m.gguf -f body.json").ok(), chatml);
    assert_eq!(desk.pipe("template --chat-template chatml", &BODY.replace("user", " User")).ok(), chatml);
    assert_eq!(desk.run("template --chat-template-file t.jinja -f body.json").ok(), "[]\na1");
    assert_eq!(desk.run("template -m m.gguf --chat-template {{eos_token!=''}} -f body.json").ok(), "True");
}

#[test]
fn tools_that_the_template_leaves_out_are_reported() {
    let body = BODY.replace("\"chat_", "\"tools\": [{\"name\": \"f\"}], \"chat_");
    assert!(Desk::new().pipe("template -m m.gguf", &body).err.contains("no place for tools"));
}

#[test]
fn run_takes_a_template_for_a_file_that_has_none() {
    let desk = Desk::new();
    let line = "run -m m.gguf -p a -n 8 --temp 0";
    let own = desk.run(line).ok();
    desk.write_changed("m.gguf", |metadata| metadata.remove("tokenizer.chat_template"));
    desk.run(line).fails(1, "--chat-template");
    assert_eq!(desk.run(&format!("{line} --chat-template chatml")).ok(), own);
    desk.run(&format!("{line} --chat-template chatml --raw")).fails(2, "--raw");
}

#[test]
fn bad_templates_and_bodies_name_the_place() {
    let desk = Desk::new();
    desk.write("body.json", BODY);
    desk.write("broken.jinja", "{{ a }}\n{% if %}");
    desk.write("empty.jinja", "");
    let with = |options: &str| desk.run(&format!("template -f body.json {options}"));
    with("--chat-template-file broken.jinja").fails(1, "line 2, column 7");
    with("--chat-template-file empty.jinja").fails(1, "empty.jinja holds no Jinja tags");
    with("--chat-template llama-3").fails(1, "these are: chatml");
    desk.pipe("template -m m.gguf", r#"{"messages": [{}]}"#).fails(1, "messages[0].role must be a string");
}
