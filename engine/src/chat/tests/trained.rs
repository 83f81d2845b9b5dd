//! The wording for models without tools, against the model it was written for.

use inboard_models::{Hub, Machine, resolve};

use super::engine::{answer, start_from};
use super::*;

const SYSTEM: &str = "You are an assistant on the user's Linux computer. To learn anything about this computer or \
    its files, call run_shell_command with one simple command. When its output comes back, answer the question in \
    one or two sentences, using the exact figures in that output.";
const DISKS: &str = "Filesystem      Size  Used Avail Use% Mounted on
tmpfs           1.6G  1.9M  1.6G   1% /run
/dev/sda2       234G  149G   73G  68% /
tmpfs           7.8G     0  7.8G   0% /dev/shm
/dev/sda1       511M  6.1M  505M   2% /boot/efi";

#[tokio::test]
#[ignore = "downloads and runs SmolLM2-1.7B"]
async fn slow_smollm2_calls_the_shell_and_answers_from_its_output() {
    let cache = tempfile::tempdir().unwrap();
    let hub = Hub::from_variables(|name| std::env::var(name).ok(), cache.path());
    let machine = Machine { gpu_bytes: None, ram_bytes: 16 << 30 };
    let model = start_from(
        &resolve(Some("HuggingFaceTB/SmolLM2-1.7B-Instruct"), &machine, &hub, &mut |_| true).unwrap().path,
    );
    let command = json!({"command": {"type": "string", "description": "The bash command"}});
    let shell = ToolSpec {
        description: "Run a bash command and return its output.".into(),
        ..tool("run_shell_command", json!({"type": "object", "properties": command, "required": ["command"]}))
    };

    let mut failures = Vec::new();
    for seed in 0..10 {
        let mut request = ChatRequest { max_tokens: Some(60), ..ask(vec![shell.clone()]) };
        request.sampling.seed = Some(seed);
        conversation(&mut request).messages =
            vec![Message::system(SYSTEM), Message::user("How much disk space is free? Use df.")];
        let (first, _) = answer(&model, &request).await;
        let runs_df = first
            .tool_calls
            .iter()
            .any(|call| call.arguments["command"].as_str().is_some_and(|line| line.starts_with("df")));

        let result = Message::Tool { call_id: "call".into(), content: DISKS.into() };
        conversation(&mut request).messages.extend([Message::Assistant(first.clone()), result]);
        let (second, _) = answer(&model, &request).await;
        println!("{:?} {:?}", first.tool_calls, second.content);
        if !runs_df || !second.tool_calls.is_empty() || !second.content.contains("73") {
            failures.push((first, second));
        }
    }
    assert!(failures.len() <= 1, "{failures:#?}");
}
