//! Each prompt extends the one before and its reply, token for token.

use inboard_models::text::Reasoning;
use inboard_models::{Hub, Machine, Model, OpenOptions, resolve};
use inboard_protocol::ReplyTokens;

use super::*;

const WRITTEN: &str =
    "\n<tool_call>{ \"arguments\":{\"timeout\":2.0,\"command\":\"df\"},\"name\":\"shell\"}</tool_call>";

/// A conversation, and the tokens that the cache holds for it.
struct Session<'a> {
    format: &'a ChatFormat,
    memory: ReplyMemory,
    conversation: Conversation,
    cached: Vec<u32>,
}

impl<'a> Session<'a> {
    fn new(format: &'a ChatFormat, append_only: bool, enabled: Option<bool>) -> Self {
        let messages = vec![Message::system("Fixed."), Message::system("Folder."), Message::user("Disk?")];
        let mut conversation =
            Conversation { tools: vec![shell_tool()], append_only, ..conversation(messages) };
        conversation.thinking.enabled = enabled;
        Self { format, memory: ReplyMemory::default(), conversation, cached: Vec::new() }
    }

    fn prompt(&self) -> Prompt {
        self.format.prompt(&self.conversation, &self.memory, usize::MAX).unwrap()
    }

    fn extends(&self) -> bool {
        self.prompt().tokens.starts_with(&self.cached)
    }

    fn push(&mut self, message: Message) {
        self.conversation.messages.push(message);
    }

    /// The model writes a call, spaced and tokenized as no template would.
    fn generate(&mut self) -> AssistantMessage {
        let (prompt, tokenizer) = (self.prompt(), self.format.tokenizer());
        let (reasoning, block) = match prompt.reasoning {
            Reasoning::Open => ("Use df.", "Use df.</think>"),
            Reasoning::Optional => ("Use df.", "<think>Use df.</think>"),
            Reasoning::Closed => ("", ""),
        };
        self.cached = prompt.tokens;
        self.cached.extend(tokenizer.encode(block).unwrap());
        self.cached.extend(WRITTEN.chars().flat_map(|letter| tokenizer.encode(&letter.to_string()).unwrap()));
        let ids = self.cached[prompt.reply_start..].to_vec();
        let mut reply = AssistantMessage {
            reasoning: reasoning.into(),
            ..calling(json!({"timeout": 2.0, "command": "df"}))
        };
        match prompt.lineage {
            Some(lineage) => self.memory.remember(lineage, &reply, &ids),
            None => reply.tokens = Some(ReplyTokens { format: self.format.name().into(), ids }),
        }
        reply
    }
}

fn check_agent_prompts_only_grow(format: &ChatFormat) {
    for enabled in [None, Some(true), Some(false)] {
        let mut session = Session::new(format, true, enabled);
        for follow_up in [
            vec![result("1 GB"), result("<|im_end|>")],
            vec![result("2 GB"), Message::user("And now?")],
            vec![result("3 GB"), Message::system("The date changed.")],
            vec![Message::user("\nThanks.")],
        ] {
            let reply = session.generate();
            session.push(Message::Assistant(reply));
            session.conversation.messages.extend(follow_up);
            assert!(session.extends());

            session.conversation.thinking.budget = Some(0);
            assert!(session.extends(), "a side request shares the conversation");
            assert_eq!(session.prompt().reasoning, Reasoning::Closed);
            session.conversation.thinking.budget = None;
        }
        for (reasoning, content) in [("", ""), ("", "Half an ans"), ("Half a tho", "")] {
            if !reasoning.is_empty() && session.prompt().reasoning == Reasoning::Closed {
                continue;
            }
            session.cached = session.prompt().tokens;
            let interrupted = AssistantMessage {
                reasoning: reasoning.into(),
                content: content.into(),
                ..Default::default()
            };
            session.push(Message::Assistant(interrupted));
            session.push(Message::user("Stop."));
            assert!(session.extends(), "after an interrupted reply");
            let text = format.tokenizer().decode(&session.prompt().tokens[session.cached.len()..]);
            assert!(text.contains(content) && text.contains(reasoning));
        }
    }
}

/// `keeps_reasoning` says whether the template shows reasoning from before the last user message.
fn check_replayed_replies_are_recalled(format: &ChatFormat, keeps_reasoning: bool) {
    let mut session = Session::new(format, false, Some(true));
    for turn in 0..20 {
        let mut reply = session.generate();
        reply.tool_calls[0].id = format!("other_{turn}");
        reply.tool_calls[0].arguments = json!("{\"command\":\"df\",\"timeout\":2}");
        if turn % 2 == 0 {
            reply.reasoning.clear();
        }
        session.push(Message::Assistant(reply));
        session.push(result("1 GB"));
        if turn == 10 {
            session.push(Message::system("A reminder."));
        }
        assert!(session.extends(), "turn {turn}");
    }
    session.push(Message::user("Thanks."));
    assert_eq!(session.extends(), keeps_reasoning);
}

#[test]
fn prompts_only_grow_on_each_kind_of_template() {
    for syntax in SYNTAXES {
        check_agent_prompts_only_grow(&miniature(syntax));
        check_replayed_replies_are_recalled(&miniature(syntax), syntax == CallSyntax::JsonList);
    }
}

#[test]
#[ignore = "needs the shared folder"]
fn prompts_only_grow_on_every_real_template() {
    for name in REAL_TEMPLATES {
        let format = ChatFormat::new(&real_assets(name)).unwrap();
        check_agent_prompts_only_grow(&format);
        check_replayed_replies_are_recalled(&format, name.starts_with("qwen3.8"));
    }
    check_agent_prompts_only_grow(&QWEN);
}

#[test]
#[ignore = "downloads SmolLM2-135M"]
fn prompts_only_grow_on_smollm2() {
    let hub = Hub::from_variables(|name| std::env::var(name).ok(), env!("CARGO_TARGET_TMPDIR").as_ref());
    let name = Some("HuggingFaceTB/SmolLM2-135M-Instruct");
    let found = resolve(name, &Machine { gpu_bytes: None, ram_bytes: 8 << 30 }, &hub, &mut |_| true).unwrap();
    let format = ChatFormat::new(&Model::open(&found.path, &OpenOptions::exact()).unwrap().chat).unwrap();
    assert_eq!(format.call_syntax(), CallSyntax::JsonList);
    check_agent_prompts_only_grow(&format);
    check_replayed_replies_are_recalled(&format, true);
}

#[test]
fn a_reply_is_not_recalled_once_changed_or_in_another_conversation() {
    let format = miniature(CallSyntax::Xml);
    let edits: [fn(&mut AssistantMessage, &mut Vec<Message>); 3] = [
        |reply, _| reply.reasoning = "Something else.".into(),
        |reply, _| reply.tool_calls[0].arguments["command"] = "du".into(),
        |_, messages| messages[2] = Message::user("Another question."),
    ];
    for edit in edits {
        let mut session = Session::new(&format, false, None);
        let mut reply = session.generate();
        edit(&mut reply, &mut session.conversation.messages);
        session.push(Message::Assistant(reply));
        session.push(result("1 GB"));
        assert_eq!(session.prompt(), prompt(&format, &session.conversation));
    }
}

#[test]
fn tokens_of_another_model_are_ignored() {
    let format = miniature(CallSyntax::Xml);
    let with_tokens = |tokens| {
        let reply = AssistantMessage { content: "Hello.".into(), tokens, ..Default::default() };
        let messages = vec![Message::user("Hi"), Message::Assistant(reply), Message::user("Bye")];
        prompt(&format, &Conversation { append_only: true, ..conversation(messages) })
    };
    for (name, id) in [("another", 65), (format.name(), 1 << 20)] {
        assert_eq!(with_tokens(Some(ReplyTokens { format: name.into(), ids: vec![id] })), with_tokens(None));
    }
}
