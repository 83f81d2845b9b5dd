//! The reply parser gives one result however its input is cut.

use inboard_models::text::{Piece, ReplyOptions, ReplyParser, Utf8Stream};

use super::*;

fn summary(pieces: Vec<Piece>) -> Value {
    let (mut reasoning, mut content, mut calls, mut started) =
        (String::new(), String::new(), Vec::new(), None);
    for piece in pieces {
        match piece {
            Piece::Reasoning(text) => reasoning += &text,
            Piece::Text(text) => content += &text,
            Piece::Stopped(stop) => content += &format!("[{stop}]"),
            Piece::CallStarted(name) => started = Some(name),
            Piece::Call { name, arguments } => {
                assert_eq!(started.take().as_ref(), Some(&name));
                calls.push(json!({"name": name, "arguments": arguments}));
            }
            Piece::CallCutOff => {}
        }
    }
    json!({"reasoning": reasoning, "content": content, "calls": calls})
}

fn parse<'a>(options: ReplyOptions, chunks: impl IntoIterator<Item = &'a [u8]>) -> Value {
    let (mut parser, mut text, mut pieces) = (ReplyParser::new(options), Utf8Stream::default(), Vec::new());
    for chunk in chunks {
        parser.push(&text.push(chunk), &mut pieces);
    }
    parser.finish(true, &mut pieces);
    summary(pieces)
}

fn check_every_split(options: ReplyOptions, output: &str, expected: &Value) {
    let bytes = output.as_bytes();
    assert_eq!(&parse(options, bytes.chunks(1)), expected, "{output:?} byte by byte");
    for at in 0..=bytes.len() {
        assert_eq!(&parse(options, [&bytes[..at], &bytes[at..]]), expected, "{output:?} split at {at}");
    }
}

#[test]
#[ignore = "needs the shared folder"]
fn tool_call_cases() {
    let rows = rows("cases/tool-calls.jsonl");
    assert!(!rows.is_empty());
    for row in rows {
        let options = ReplyOptions {
            tools: &tools_of(&row),
            thinking_open: row["thinking_open"] == true,
            ..Default::default()
        };
        check_every_split(options, row["output"].as_str().unwrap(), &row["expect"]);
    }
}

const XML: &str =
    "<tool_call>\n<function=shell>\n<parameter=command>\nls\n</parameter>\n</function>\n</tool_call>";
const JSON: &str = r#"{"name": "shell", "arguments": {"command": "ls"}}"#;

fn expect(reasoning: &str, content: &str, commands: &[&str]) -> Value {
    let calls = commands.iter().map(|command| json!({"name": "shell", "arguments": {"command": command}}));
    json!({"reasoning": reasoning, "content": content, "calls": calls.collect::<Value>()})
}

#[test]
fn calls_are_read_in_every_syntax_and_only_where_meant() {
    let options = ReplyOptions { tools: &[shell_tool()], ..Default::default() };
    let tricky = "a</parameter>b\n</parameter>\n</parameters>\n</function>\nc\n<parameter=command>";
    let quoted = format!("Write `<tool_call>{JSON}`.\n~~~\n{XML}\n~~~");
    for (output, expected) in [
        (format!("<tool_call>[{JSON},\n{JSON}\n]</tool_call>"), expect("", "", &["ls", "ls"])),
        (format!("<tool_call>[{JSON}]\nDone."), expect("", "Done.", &["ls"])),
        (format!("<tool_call>[{JSON}, {{\"name\": \"sh"), expect("", "", &["ls"])),
        ("<tool_call>[]</tool_call> Hello.".into(), expect("", "Hello.", &[])),
        (
            r#"So: <tool_call>{"arguments": "{\"command\": \"ls\"}", "name": "shell"}"#.into(),
            expect("", "So:", &["ls"]),
        ),
        (XML.replace("ls", tricky), expect("", "", &[tricky])),
        (XML.replace("</parameter>\n", ""), expect("", "", &["ls"])),
        (XML.replace("</function>\n", ""), expect("", "", &["ls"])),
        (quoted.clone(), expect("", &quoted, &[])),
        (format!("```sh\nls\n```\n{XML}"), expect("", "```sh\nls\n```", &["ls"])),
        (format!("A lone ` and ```x```.\n{XML}"), expect("", "A lone ` and ```x```.", &["ls"])),
        ("The <tool_call> tag.".into(), expect("", "The <tool_call> tag.", &[])),
        (format!("<think>{XML} No.</think>"), expect(&format!("{XML} No."), "", &[])),
        (format!("<think>Try\n{XML}\n</think>Done."), expect(&format!("Try\n{XML}"), "Done.", &[])),
        (format!("<think>{XML}</think>{}", XML.replace("ls", "df")), expect(XML, "", &["df"])),
    ] {
        check_every_split(options, &output, &expected);
    }
}

#[test]
fn stop_strings_end_only_the_content() {
    let stop = ["l".to_owned(), "\n".to_owned(), "abc".to_owned(), "b".to_owned()];
    let options =
        ReplyOptions { tools: &[shell_tool()], stop: &stop, thinking_open: true, ..Default::default() };
    check_every_split(options, "l\nb</think>\n\nOne\nTwo", &expect("l\nb", "One[\n]", &[]));
    check_every_split(options, "</think>xabc", &expect("", "xa[b]", &[]));
    check_every_split(options, &format!("</think>\n\n{XML}\n{XML}\nxa"), &expect("", "xa", &["ls", "ls"]));
}

#[test]
fn only_the_token_ends_reasoning_where_there_is_one() {
    let options = ReplyOptions { thinking_open: true, think_close_is_token: true, ..Default::default() };
    let (mut parser, mut pieces) = (ReplyParser::new(options), Vec::new());
    parser.push("It spells </think> here.", &mut pieces);
    parser.push_think_close(&mut pieces);
    parser.push_think_close(&mut pieces);
    parser.finish(true, &mut pieces);
    assert_eq!(summary(pieces), expect("It spells </think> here.", "</think>", &[]));
}

#[test]
fn a_call_in_reasoning_that_was_cut_off_is_not_run() {
    let options = ReplyOptions { tools: &[shell_tool()], thinking_open: true, ..Default::default() };
    let (mut parser, mut pieces) = (ReplyParser::new(options), Vec::new());
    parser.push(XML, &mut pieces);
    parser.finish(false, &mut pieces);
    assert_eq!(summary(pieces), expect(XML, "", &[]));
}

#[test]
fn any_mixture_of_fragments_reads_the_same_however_it_is_cut() {
    let fragments = [
        "<tool_call>",
        "</tool_call>",
        "<function=shell>",
        "</function>",
        "<parameter=command>",
        "<parameter=timeout>",
        "</parameter>",
        "<think>",
        "</think>",
        JSON,
        XML,
        "\n",
        "\n",
        " ",
        "[",
        "]",
        ",",
        "{",
        "\"",
        "`",
        "```",
        "<",
        "é",
        "END",
    ];
    let options = ReplyOptions { tools: &[shell_tool()], stop: &["END".into()], ..Default::default() };
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..3000 {
        let output: String =
            (0..random.usize(1..14)).map(|_| fragments[random.usize(..fragments.len())]).collect();
        let options = ReplyOptions { thinking_open: random.bool(), ..options };
        let whole = parse(options, [output.as_bytes()]);
        assert_eq!(parse(options, output.as_bytes().chunks(random.usize(1..6))), whole, "{output:?}");
    }
}
