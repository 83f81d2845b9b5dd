//! The agent's prompts as the real tokenizer and templates make them.

use std::fs;
use std::process::Command;
use std::sync::{Arc, Mutex};

use futures::future::BoxFuture;
use futures::{StreamExt, stream};
use inboard_agent::Folders;
use inboard_agent::memory::{Memory, Scope};
use inboard_agent::session::{self, Audience, SessionOptions};
use inboard_agent::settings::{Environment, Policy, Settings, Sources};
use inboard_agent::transcript::Store;
use inboard_models::text::{CallSyntax, Prompt, ReplyMemory};
use inboard_models::{ChatAssets, ChatFormat};
use inboard_protocol::{
    ChatError, ChatEvent, ChatModel, ChatRequest, ChatStream, Event, Finish, FinishReason, Input, ModelInfo,
    ReplyTokens, SessionCommand, SessionHandle, ToolCall,
};
use serde_json::json;

use crate::support::{Home, shared};

/// Renders each request as the engine would, and calls a tool in every other reply.
struct Renderer {
    format: ChatFormat,
    /// Each prompt, with the tokens of its reply after it.
    steps: Mutex<Vec<(Prompt, Vec<u32>)>>,
}

impl ChatModel for Renderer {
    fn info(&self) -> BoxFuture<'_, Result<ModelInfo, ChatError>> {
        Box::pin(async { Ok(ModelInfo { context_tokens: 131_072, ..ModelInfo::default() }) })
    }

    fn tokenize(&self, _: Input) -> BoxFuture<'_, Result<Vec<u32>, ChatError>> {
        Box::pin(async { Err(ChatError::Unsupported("not in this test".into())) })
    }

    fn chat(&self, request: ChatRequest) -> ChatStream {
        let Input::Chat(conversation) = request.input else { panic!("the agent sends conversations") };
        let prompt = self.format.prompt(&conversation, &ReplyMemory::default(), usize::MAX).unwrap();
        let mut steps = self.steps.lock().unwrap();
        let call = ToolCall { id: "a".into(), name: "glob".into(), arguments: json!({"pattern": "*"}) };
        let (event, written) = if steps.len().is_multiple_of(2) {
            let written = "<tool_call>\n<function=glob>\n<parameter=pattern>\n*\n</parameter>\n</function>\n</tool_call>";
            (ChatEvent::ToolCall(call), written)
        } else {
            (ChatEvent::Text("Done.".into()), "Done.")
        };
        // Spaced as no template would render it.
        let reply = self.format.tokenizer().encode(&format!("Hm. \n\n</think>\n{written}")).unwrap();
        let whole = [&prompt.tokens[..], &reply].concat();
        let tokens = Some(ReplyTokens {
            format: self.format.name().into(),
            ids: whole[prompt.reply_start..].to_vec(),
        });
        steps.push((prompt, whole));
        let finish = Finish {
            reason: FinishReason::EndOfTurn,
            usage: Default::default(),
            timings: Default::default(),
            tokens,
        };
        let events =
            [ChatEvent::Accepted, ChatEvent::Reasoning("Hm.".into()), event, ChatEvent::Finished(finish)];
        stream::iter(events.map(Ok)).boxed()
    }
}

fn renderer(tokenizer_json: Vec<u8>, template: String) -> Arc<Renderer> {
    let assets = ChatAssets { tokenizer_json, template: Some(template), ..ChatAssets::default() };
    Arc::new(Renderer { format: ChatFormat::new(&assets).unwrap(), steps: Mutex::default() })
}

fn real_renderer() -> Arc<Renderer> {
    let packed = shared().join("model/oracle/real/tokenizer.json.xz");
    let tokenizer = Command::new("xz").arg("-dc").arg(packed).output().unwrap().stdout;
    let template = fs::read_to_string(shared().join("model/oracle/real/templates/qwen3.8.jinja")).unwrap();
    renderer(tokenizer, template)
}

fn real_templates() -> Vec<String> {
    let files = fs::read_dir(shared().join("model/oracle/real/templates")).unwrap();
    files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect()
}

/// Runs the prompts in the folder's latest session, or in a new one. Gives the memory that holds its jobs.
async fn converse(home: &Home, model: &Arc<Renderer>, audience: Audience, prompts: &[&str]) -> Memory {
    let (folders, cwd) = (Folders::under(&home.path("")), home.path("work"));
    let defaults =
        ("QWEN_CODE_SYSTEM_DEFAULTS_PATH".into(), home.path("defaults.json").display().to_string());
    let settings = Settings::load(&Sources {
        folders: &folders,
        cwd: &cwd,
        env: &Environment::from([defaults]),
        trust: false,
    });
    let model: Arc<dyn ChatModel> = model.clone();
    let options = SessionOptions::new(
        settings.unwrap(),
        &Policy::default(),
        audience,
        Arc::new(move |_| Ok(model.clone())),
    )
    .unwrap();
    let memory = options.memory.store.clone();
    let store = Store::new(&folders, &cwd, true);
    let transcript = match store.list().first() {
        Some(latest) => store.resume(&latest.id.to_string()),
        None => store.create(uuid::Uuid::new_v4()),
    };
    let SessionHandle { commands, mut events } = session::start(options, transcript.unwrap());
    for prompt in prompts {
        commands.send(SessionCommand::Submit((*prompt).into()));
        loop {
            if let Event::TurnFinished(result) = events.next().await.unwrap().event {
                result.outcome.unwrap();
                break;
            }
        }
    }
    drop(commands);
    events.count().await;
    memory
}

#[tokio::test]
#[ignore = "needs the shared folder"]
async fn the_fixed_prompt_keeps_to_its_budget_and_is_the_same_everywhere() {
    let model = real_renderer();
    for (audience, budget) in [(Audience::Nobody, 2000), (Audience::Person { columns: 80, rows: 24 }, 2500)] {
        let mut fixed = Vec::new();
        for instructions in ["", "Use tabs."] {
            let home = Home::new();
            home.write("work/QWEN.md", instructions);
            converse(&home, &model, audience, &["x"]).await;
            let (prompt, _) = model.steps.lock().unwrap().drain(..).next().unwrap();
            fixed.push(prompt.tokens[..prompt.breakpoints[0] as usize].to_vec());
        }
        println!("{audience:?}: {} tokens", fixed[0].len());
        assert_eq!(fixed[0], fixed[1]);
        assert!(fixed[0].len() <= budget, "{audience:?}: {} tokens", fixed[0].len());
        let text = model.format.tokenizer().decode(&fixed[0]);
        assert!(text.contains("grep_search\"") && text.contains("# Answering") && !text.contains("Today is"));
    }
}

#[tokio::test]
async fn a_checkpoint_follows_all_that_two_folders_share() {
    let format = ChatFormat::new(&ChatAssets::miniature(CallSyntax::Xml)).unwrap();
    let model = Arc::new(Renderer { format, steps: Mutex::default() });
    let home = Home::new();
    home.write("defaults.json", "{}");
    converse(&home, &model, Audience::Nobody, &["x"]).await;
    let (prompt, _) = &model.steps.lock().unwrap()[0];
    let (shared, own) = prompt.tokens.split_at(prompt.breakpoints[1] as usize);
    let [shared, own] = [shared, own].map(|tokens| model.format.tokenizer().decode(tokens));
    assert!(["Nobody can", "Today is", "to remember"].iter().all(|words| shared.contains(words)), "{shared}");
    assert!(own.trim_start_matches(['.', '\n']).starts_with("Working directory"), "{own}");
}

#[tokio::test]
#[ignore = "needs the shared folder"]
async fn each_prompt_extends_the_one_before_on_every_real_template() {
    let tokenizer = fs::read(shared().join("model/oracle/tiny-dense/tokenizer.json")).unwrap();
    let templates = real_templates();
    assert!(templates.len() >= 6);
    for template in templates {
        let (home, model) = (Home::new(), renderer(tokenizer.clone(), template));
        converse(&home, &model, Audience::Nobody, &["one", "/effort max", "two", "/plan three"]).await;
        home.write("work/AGENTS.md", "New instructions.");
        converse(&home, &model, Audience::Nobody, &["four, after a restart"]).await;
        let steps = model.steps.lock().unwrap();
        assert_eq!(steps.len(), 8);
        assert!(steps.windows(2).all(|pair| pair[1].0.tokens.starts_with(&pair[0].1)));
    }
}

#[tokio::test]
#[ignore = "needs the shared folder"]
async fn the_memory_extractor_reads_at_most_300_new_tokens() {
    let (home, model) = (Home::new(), real_renderer());
    home.write("defaults.json", "{}");
    let memory = Memory::new(&Folders::under(&home.path("")), &home.path("work"), Scope::Project);
    for host in ["bramble-17.example.org", "fern-204.example.org", "moss-9.example.org"] {
        memory.remember(&format!("Staging deploys go to {host} on port 8443, after the tests.")).unwrap();
    }
    let memory = converse(&home, &model, Audience::Nobody, &["Staging deploys now go to ivy."]).await;
    memory.work(&*model, false).await.unwrap();
    let steps = model.steps.lock().unwrap();
    let new = steps[2].0.tokens.strip_prefix(&steps[1].1[..]).unwrap();
    println!("{} tokens", new.len());
    assert!(new.len() <= 300 && model.format.tokenizer().decode(new).contains("\n3. Staging"));
}
