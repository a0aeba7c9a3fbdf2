//! The chat formats that llama.cpp knows by name, for files that have no template.

/// A format, as pieces of Jinja. In a turn, `$` is the content, `~` the content trimmed and `@` the role.
struct Format {
    names: &'static [&'static str],
    /// Before the first message.
    begin: &'static str,
    /// A role, or `*` for any other, and its turn. A role that has none is an error.
    turns: &'static [(&'static str, &'static str)],
    /// Where the reply begins.
    reply: &'static str,
}

const fn format(
    names: &'static [&'static str],
    begin: &'static str,
    turns: &'static [(&'static str, &'static str)],
    reply: &'static str,
) -> Format {
    Format { names, begin, turns, reply }
}

/// Mistral's and Llama 2's formats open an instruction at the start and after each reply.
macro_rules! instruction {
    ($first:literal, $later:literal, $system:literal, $user:literal, $assistant:literal) => {
        &[
            ("system", concat!(instruction!($first, $later), $system)),
            ("user", concat!(instruction!($first, $later), $user)),
            ("assistant", concat!(instruction!($first, $later), $assistant)),
        ]
    };
    ($first:literal, $later:literal) => {
        concat!(
            "{% if loop.first %}",
            $first,
            "{% elif loop.previtem.role == 'assistant' %}",
            $later,
            "{% endif %}"
        )
    };
}

/// Formats with no system turn put its text at the start of the user's next.
macro_rules! held {
    (keep $text:literal) => {
        concat!(
            "{% set held.text = held.text + ", $text, " %}",
            "{% if loop.last %}{{ raise_exception('a system message needs a user message after it') }}{% endif %}"
        )
    };
    ($before:literal, $after:literal) => {
        concat!(
            $before,
            "{{ held.text + '\\n\\n' if held.text else '' }}{% set held.text = '' %}",
            $after
        )
    };
}

const BAILING: &[(&str, &str)] =
    &[("user", "<role>HUMAN</role>$"), ("*", "<role>{{ message.role | upper }}</role>$")];

#[rustfmt::skip]
static FORMATS: &[Format] = &[
    format(&["chatml"], "", &[("*", "<|im_start|>@\n$<|im_end|>\n")], "<|im_start|>assistant\n"),
    format(&["llama2"], "", instruction!("[INST] ", "[INST] ", "$\n", "$ [/INST]", "$</s>"), ""),
    format(&["llama2-sys"], "",
        instruction!("[INST] ", "[INST] ", "<<SYS>>\n$\n<</SYS>>\n\n", "$ [/INST]", "$</s>"), ""),
    format(&["llama2-sys-bos"], "",
        instruction!("[INST] ", "<s>[INST] ", "<<SYS>>\n$\n<</SYS>>\n\n", "$ [/INST]", "$</s>"), ""),
    format(&["llama2-sys-strip"], "",
        instruction!("[INST] ", "[INST] ", "<<SYS>>\n~\n<</SYS>>\n\n", "~ [/INST]", "~</s>"), ""),
    format(&["llama3"], "", &[("*", "<|start_header_id|>@<|end_header_id|>\n\n~<|eot_id|>")],
        "<|start_header_id|>assistant<|end_header_id|>\n\n"),
    format(&["llama4"], "", &[("*", "<|header_start|>@<|header_end|>\n\n~<|eot|>")],
        "<|header_start|>assistant<|header_end|>\n\n"),
    format(&["mistral-v1"], "", instruction!(" [INST] ", " [INST] ", "$\n\n", "$ [/INST]", " $</s>"), ""),
    format(&["mistral-v3"], "", instruction!("[INST] ", "[INST] ", "$\n\n", "$[/INST]", " ~</s>"), ""),
    format(&["mistral-v3-tekken"], "", instruction!("[INST]", "[INST]", "$\n\n", "$[/INST]", "$</s>"), ""),
    format(&["mistral-v7"], "",
        &[("system", "[SYSTEM_PROMPT] $[/SYSTEM_PROMPT]"), ("user", "[INST] $[/INST]"), ("assistant", " $</s>")], ""),
    format(&["mistral-v7-tekken"], "",
        &[("system", "[SYSTEM_PROMPT]$[/SYSTEM_PROMPT]"), ("user", "[INST]$[/INST]"), ("assistant", "$</s>")], ""),
    format(&["phi3"], "", &[("*", "<|@|>\n$<|end|>\n")], "<|assistant|>\n"),
    format(&["phi4"], "", &[("*", "<|im_start|>@<|im_sep|>$<|im_end|>")], "<|im_start|>assistant<|im_sep|>"),
    format(&["falcon3"], "", &[("*", "<|@|>\n$\n")], "<|assistant|>\n"),
    format(&["zephyr"], "", &[("*", "<|@|>\n$<|endoftext|>\n")], "<|assistant|>\n"),
    format(&["monarch"], "", &[("*", "{{ '' if loop.first else '<s>' }}@\n$</s>\n")], "<s>assistant\n"),
    format(&["gemma"], "", &[
        ("system", held!(keep "message.content | trim")),
        ("assistant", "<start_of_turn>model\n~<end_of_turn>\n"),
        ("*", held!("<start_of_turn>@\n", "~<end_of_turn>\n")),
    ], "<start_of_turn>model\n"),
    format(&["orion"], "", &[
        ("system", held!(keep "message.content")), ("user", held!("Human: ", "$\n\nAssistant: </s>")),
        ("assistant", "$</s>"),
    ], ""),
    format(&["openchat"], "",
        &[("system", "$<|end_of_turn|>"), ("*", "GPT4 Correct {{ message.role | capitalize }}: $<|end_of_turn|>")],
        "GPT4 Correct Assistant:"),
    format(&["vicuna"], "", &[("system", "$\n\n"), ("user", "USER: $\n"), ("assistant", "ASSISTANT: $</s>\n")],
        "ASSISTANT:"),
    format(&["vicuna-orca"], "",
        &[("system", "SYSTEM: $\n"), ("user", "USER: $\n"), ("assistant", "ASSISTANT: $</s>\n")], "ASSISTANT:"),
    format(&["deepseek"], "",
        &[("system", "$"), ("user", "### Instruction:\n$\n"), ("assistant", "### Response:\n$\n<|EOT|>\n")],
        "### Response:\n"),
    format(&["deepseek2"], "",
        &[("system", "$\n\n"), ("user", "User: $\n\n"), ("assistant", "Assistant: $<｜end▁of▁sentence｜>")],
        "Assistant:"),
    format(&["deepseek3"], "",
        &[("system", "$\n\n"), ("user", "<｜User｜>$"), ("assistant", "<｜Assistant｜>$<｜end▁of▁sentence｜>")],
        "<｜Assistant｜>"),
    format(&["deepseek-ocr"], "", &[("*", "$")], ""),
    format(&["command-r"], "", &[
        ("system", "<|START_OF_TURN_TOKEN|><|SYSTEM_TOKEN|>~<|END_OF_TURN_TOKEN|>"),
        ("user", "<|START_OF_TURN_TOKEN|><|USER_TOKEN|>~<|END_OF_TURN_TOKEN|>"),
        ("assistant", "<|START_OF_TURN_TOKEN|><|CHATBOT_TOKEN|>~<|END_OF_TURN_TOKEN|>"),
    ], "<|START_OF_TURN_TOKEN|><|CHATBOT_TOKEN|>"),
    format(&["chatglm3"], "[gMASK]sop", &[("*", "<|@|>\n $")], "<|assistant|>"),
    format(&["chatglm4"], "[gMASK]<sop>", &[("*", "<|@|>\n$")], "<|assistant|>\n"),
    format(&["glmedge"], "", &[("*", "<|@|>\n$")], "<|assistant|>"),
    format(&["minicpm"], "", &[("user", "<用户>~<AI>"), ("*", "~")], ""),
    format(&["exaone3", "exaone4"], "", &[("user", "[|user|]~\n"), ("*", "[|@|]~[|endofturn|]\n")], "[|assistant|]"),
    format(&["exaone-moe"], "", &[("*", "<|@|>\n~<|endofturn|>\n")], "<|assistant|>\n"),
    format(&["rwkv-world"], "", &[("*", "{{ message.role | capitalize }}: ~\n\n")], "Assistant:"),
    format(&["granite", "granite-4.0", "granite-4.1"], "",
        &[("*", "<|start_of_role|>@<|end_of_role|>$<|end_of_text|>\n")], "<|start_of_role|>assistant<|end_of_role|>"),
    format(&["gigachat"], "<s>", &[
        ("system", "$<|message_sep|>"),
        ("user", "user<|role_sep|>$<|message_sep|>available functions<|role_sep|>[]<|message_sep|>"),
        ("assistant", "assistant<|role_sep|>$<|message_sep|>"),
    ], "assistant<|role_sep|>"),
    format(&["megrez"], "", &[("*", "<|role_start|>@<|role_end|>$<|turn_end|>")], "<|role_start|>assistant<|role_end|>"),
    format(&["yandex"], "", &[("user", " Пользователь: $\n\n"), ("assistant", " Ассистент: $\n\n")],
        " Ассистент:[SEP]"),
    format(&["bailing"], "", BAILING, "<role>ASSISTANT</role>"),
    format(&["bailing-think"], "", BAILING, "<role>ASSISTANT</role><think>"),
    format(&["bailing2"],
        "{% if messages[0].role != 'system' %}<role>SYSTEM</role>detailed thinking off<|role_end|>{% endif %}",
        &[("user", "<role>HUMAN</role>$<|role_end|>"), ("*", "<role>{{ message.role | upper }}</role>$<|role_end|>")],
        "<role>ASSISTANT</role>"),
    format(&["smolvlm"], "<|im_start|>", &[
        ("system", "$\n\n"), ("user", "User: $<end_of_utterance>\n"), ("assistant", "Assistant: $<end_of_utterance>\n"),
    ], "Assistant:"),
    format(&["hunyuan-moe"], "",
        &[("system", "<|startoftext|>$<|extra_4|>"), ("assistant", "$<|eos|>"), ("*", "<|startoftext|>$<|extra_0|>")], ""),
    format(&["hunyuan-dense"], "", &[
        ("system", "$<｜hy_place▁holder▁no▁3｜>"), ("user", "<｜hy_User｜>$<｜hy_Assistant｜>"),
        ("assistant", "<｜hy_Assistant｜>$<｜hy_place▁holder▁no▁2｜>"),
    ], ""),
    format(&["hunyuan-vl"], "<｜hy_begin▁of▁sentence｜>",
        &[("system", "$<｜hy_place▁holder▁no▁3｜>"), ("user", "$<｜hy_User｜>"), ("assistant", "$<｜hy_Assistant｜>")], ""),
    format(&["gpt-oss"], "",
        &[("assistant", "<|start|>@<|message|>$<|return|>"), ("*", "<|start|>@<|message|>$<|end|>")], "<|start|>assistant"),
    format(&["kimi-k2"], "", &[
        ("user", "<|im_user|>@<|im_middle|>$<|im_end|>"), ("assistant", "<|im_assistant|>@<|im_middle|>$<|im_end|>"),
        ("*", "<|im_system|>@<|im_middle|>$<|im_end|>"),
    ], "<|im_assistant|>assistant<|im_middle|>"),
    format(&["seed_oss"], "", &[("assistant", "<seed:bos>@\n~<seed:eos>"), ("*", "<seed:bos>@\n$<seed:eos>")],
        "<seed:bos>assistant\n"),
    format(&["grok-2"], "", &[
        ("system", "System: ~<|separator|>\n\n"), ("user", "Human: ~<|separator|>\n\n"),
        ("assistant", "Assistant: $<|separator|>\n\n"),
    ], "Assistant:"),
    format(&["pangu-embedded"], "{% if messages[0].role != 'system' %}[unused9]系统：[unused10]{% endif %}", &[
        ("system", "[unused9]系统：$[unused10]"), ("user", "[unused9]用户：$[unused10]"),
        ("assistant", "[unused9]助手：$[unused10]"), ("tool", "[unused9]工具：$[unused10]"),
        ("function", "[unused9]方法：$[unused10]"),
    ], "[unused9]助手："),
    format(&["solar-open"], "", &[("*", "<|begin|>@<|content|>$<|end|>")], "<|begin|>assistant"),
];

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    FORMATS.iter().flat_map(|format| format.names).copied()
}

/// The Jinja source of the format with this name.
pub(super) fn source(name: &str) -> Option<String> {
    let Format { begin, turns, reply, .. } = FORMATS.iter().find(|format| format.names.contains(&name))?;
    let mut branches = String::new();
    for (role, turn) in *turns {
        let test = if *role == "*" { "true".into() } else { format!("message.role == '{role}'") };
        let turn = turn
            .replace('$', "{{ message.content }}")
            .replace('~', "{{ message.content | trim }}")
            .replace('@', "{{ message.role }}");
        branches += &format!("{{% elif {test} %}}{turn}");
    }
    Some(format!(
        "{begin}{{% set held = namespace(text='') %}}{{% for message in messages %}}{{% if false %}}{branches}\
         {{% else %}}{{{{ raise_exception('{name} has no place for the role ' + message.role) }}}}{{% endif %}}\
         {{% endfor %}}{{% if add_generation_prompt %}}{reply}{{% endif %}}"
    ))
}
