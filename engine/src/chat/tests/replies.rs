use inboard_protocol::{FinishReason, ResponseFormat, ToolChoice};

use super::*;

#[test]
fn reasoning_text_and_calls_arrive_as_events() {
    let arguments = json!({"command": "echo 完", "timeout": 5});
    let script = format!("Hm.\n</think>\n\nSure.\n\n{}{END}", call(CallSyntax::Xml, "shell", &arguments));
    let run = Driver::new(CallSyntax::Xml).script(&thinking(ask(vec![shell()])), &script);
    assert_eq!((run.message.reasoning.as_str(), run.message.content.as_str()), ("Hm.", "Sure."));
    assert_eq!(run.message.tool_calls[0].arguments, arguments);
    assert!(run.events.contains(&ChatEvent::ToolCallStarted { name: "shell".into() }));
    assert_eq!((run.finish.reason, run.finish.usage.reasoning_tokens), (FinishReason::ToolCalls, 5));
}

#[test]
fn the_next_prompt_extends_the_reply_for_agents_and_api_clients() {
    for (syntax, append_only) in SYNTAXES.into_iter().flat_map(|syntax| [(syntax, true), (syntax, false)]) {
        let driver = Driver::new(syntax);
        let mut request = thinking(ask(vec![shell()]));
        conversation(&mut request).append_only = append_only;
        let mut cached = Vec::new();
        for turn in 0..3 {
            let thought = match syntax {
                CallSyntax::Xml => "Hm.</think>",
                CallSyntax::Hermes => "<think>Hm.</think>",
                CallSyntax::JsonList => "",
            };
            let block = call(syntax, "shell", &json!({"timeout": turn, "command": "df"}));
            let mut run = driver.script(&request, &format!("{thought}  So.\n{block}{END}"));
            assert!(run.prompt.starts_with(&cached), "{syntax:?}, turn {turn}");

            let tokens = run.finish.tokens.unwrap();
            let turn_start = run.prompt.iter().rposition(|&id| id == tokens.ids[0]).unwrap();
            cached = [&run.prompt[..turn_start], &tokens.ids].concat();
            assert!(
                cached.starts_with(&run.prompt)
                    && driver.format.tokenizer().decode(&cached).ends_with(&block)
            );
            run.message.reasoning.clear();
            run.message.tokens = append_only.then_some(tokens);
            run.message.tool_calls[0].arguments = format!(r#"{{"command":"df","timeout":{turn}}}"#).into();
            let result = Message::Tool { call_id: "other".into(), content: "ok".into() };
            conversation(&mut request).messages.extend([Message::Assistant(run.message), result]);
        }
    }
}

#[test]
fn a_reply_that_is_cut_off_says_so() {
    let driver = Driver::new(CallSyntax::Xml);
    let script = call(CallSyntax::Xml, "shell", &json!({"command": "rm -r build/old"}));
    let run = driver.script(&ChatRequest { max_tokens: Some(40), ..ask(vec![shell()]) }, &script);
    assert!(run.written.contains("rm -r"), "{}", run.written);
    assert_eq!((run.finish.reason, run.message), (FinishReason::Length, AssistantMessage::default()));

    let run = driver.script(&ChatRequest { max_tokens: Some(3), ..thinking(ask(vec![])) }, "Well then");
    assert_eq!(run.finish.reason, FinishReason::Length);
    assert!(
        driver
            .format
            .tokenizer()
            .decode(&run.finish.tokens.unwrap().ids)
            .ends_with("<think>\nWel\n</think>\n\n")
    );
}

#[test]
fn a_stop_string_ends_the_content_and_is_left_out() {
    let driver = Driver::new(CallSyntax::Xml);
    let stop = vec!["two".to_owned()];
    let run = driver
        .script(&ChatRequest { stop: stop.clone(), ..thinking(ask(vec![])) }, "two</think>one two three");
    assert_eq!((run.message.reasoning.as_str(), run.message.content.as_str()), ("two", "one"));
    assert_eq!((run.finish.reason, run.finish.tokens), (FinishReason::StopString("two".into()), None));

    let raw = ChatRequest { input: Input::Text("Count:".into()), stop, ..Default::default() };
    assert_eq!(driver.script(&raw, " <think>one two three").message.content, " <think>one ");
    assert_eq!(driver.script(&raw, &format!(" tw{END}")).message.content, " tw");
}

#[test]
fn ignore_eos_runs_to_the_limit_and_logprobs_cover_each_token() {
    let request = ChatRequest { ignore_eos: true, max_tokens: Some(3), logprobs: Some(0), ..ask(vec![]) };
    let run = Driver::new(CallSyntax::Xml).script(&request, &format!("a{END}b"));
    assert_eq!((run.message.content.as_str(), run.finish.reason), ("ab", FinishReason::Length));
    assert_eq!(run.events.iter().filter(|event| matches!(event, ChatEvent::Logprobs(_))).count(), 3);
}

#[test]
fn a_single_call_ends_the_reply_with_its_closing_tag() {
    for syntax in SYNTAXES {
        let block = call(syntax, "shell", &json!({"command": "df"}));
        let request = ChatRequest { single_tool_call: true, ..ask(vec![shell()]) };
        let run = Driver::new(syntax).script(&request, &format!("{block}\n{block}"));
        assert_eq!((run.written, run.message.tool_calls.len()), (block, 1));
        assert!(run.finish.reason == FinishReason::ToolCalls && run.finish.tokens.is_some());
    }
}

#[test]
fn dropping_the_events_cancels_and_dropping_the_job_fails() {
    let driver = Driver::new(CallSyntax::Xml);
    let Plan { job, events, .. } = driver.planner.plan(&ask(vec![])).unwrap();
    assert!(!job.steer.cancelled());
    drop(events);
    assert!(job.steer.cancelled());

    let Plan { job, events, .. } = driver.planner.plan(&ask(vec![])).unwrap();
    drop(job);
    let events: Vec<_> = futures::executor::block_on_stream(events).collect();
    assert!(matches!(events[..], [Err(ChatError::Failed(_))]));
}

#[test]
fn bad_requests_are_refused_by_field() {
    let driver = Driver::new(CallSyntax::Xml);
    type Change = fn(&mut ChatRequest);
    let cases: [(&str, Change); 11] = [
        ("temperature", |request| request.sampling.temperature = Some(-0.5)),
        ("top_p", |request| request.sampling.top_p = Some(f32::NAN)),
        ("logit_bias", |request| request.sampling.logit_bias = vec![(9999, 1.0)]),
        ("max_tokens", |request| request.max_tokens = Some(0)),
        ("messages", |request| conversation(request).messages.clear()),
        ("tools", |request| conversation(request).tools = vec![tool("a>b", Value::Null)]),
        ("tool_choice", |request| request.tool_choice = ToolChoice::Required),
        ("tool_choice", |request| request.tool_choice = ToolChoice::Named("absent".into())),
        ("response_format", |request| {
            request.response_format = ResponseFormat::JsonSchema(json!({"$ref": "#/$defs/No"}))
        }),
        ("prompt", |request| request.input = Input::Tokens(vec![9999])),
        ("prompt", |request| request.input = Input::Text(String::new())),
    ];
    for (field, change) in cases {
        let mut request = ask(vec![]);
        change(&mut request);
        assert_eq!(driver.refusal(&request), field);
    }
    let long = ChatRequest { input: Input::Text(" the".repeat(4096)), ..Default::default() };
    let expected = ChatError::ContextLengthExceeded { prompt_tokens: 4096, context_tokens: 4096 };
    assert_eq!(driver.planner.plan(&long).err(), Some(expected));
}
