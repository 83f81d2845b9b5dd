//! The program at the other end of `--input-format stream-json`: its prompts, its control requests
//! and its answers. A plain run has a client that has already left.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use futures::channel::oneshot;
use inboard_protocol::{
    Answer, ApprovalMode, Effort, Event, Request, SessionCommand, SessionCommands, SessionStatus,
};
use serde_json::{Value, json};

use super::stdin::Lines;
use crate::say;
use crate::wire::{self, control};

const DEFAULT_PATIENCE: Duration = Duration::from_secs(60);

pub struct Client {
    commands: SessionCommands,
    /// `None` once the input has ended.
    lines: Option<Lines>,
    unfinished_turns: usize,
    asked: HashMap<String, Request>,
    /// How long it may take to answer.
    patience: Duration,
}

impl Client {
    pub fn new(commands: SessionCommands, driven: bool) -> Self {
        let lines = driven.then(Lines::start).and_then(|lines| lines.inspect_err(|error| say(error)).ok());
        Self { commands, lines, unfinished_turns: 0, asked: HashMap::new(), patience: DEFAULT_PATIENCE }
    }

    pub fn is_done(&self) -> bool {
        self.lines.is_none() && self.unfinished_turns == 0
    }

    pub fn submit(&mut self, prompt: String) {
        self.unfinished_turns += 1;
        self.commands.send(SessionCommand::Submit(prompt));
    }

    /// What the client is to be sent about this event.
    pub fn observe(&mut self, event: &Event) -> Option<Value> {
        match event {
            Event::TurnFinished(_) => self.unfinished_turns = self.unfinished_turns.saturating_sub(1),
            Event::Asked(request) => {
                self.asked.insert(request.id.clone(), request.clone());
                self.refuse_after(
                    if self.lines.is_some() { self.patience } else { Duration::ZERO },
                    &request.id,
                );
                return Some(control::can_use_tool(request));
            }
            Event::Answered { request_id, .. } if self.asked.remove(request_id).is_some() => {
                return Some(json!({"type": "control_cancel_request", "request_id": request_id}));
            }
            _ => {}
        }
        None
    }

    fn refuse_after(&self, wait: Duration, request_id: &str) {
        let (commands, request_id) = (self.commands.clone(), request_id.to_owned());
        tokio::spawn(async move {
            tokio::time::sleep(wait).await;
            let answer = Answer::Refuse { comment: "(nobody answered the request)".into() };
            commands.send(SessionCommand::Answer { request_id, answer });
        });
    }

    /// Gives `None` once, when the input ends.
    pub async fn next_line(&mut self) -> Option<io::Result<Vec<u8>>> {
        match &mut self.lines {
            Some(lines) => lines.next().await,
            None => std::future::pending().await,
        }
    }

    /// Acts on a line, and gives the response if it calls for one.
    pub async fn take(&mut self, line: Option<io::Result<Vec<u8>>>) -> Option<Value> {
        let Some(line) = line else {
            self.lines = None;
            self.asked.keys().for_each(|id| self.refuse_after(Duration::ZERO, id));
            return None;
        };
        let line = line.inspect_err(|error| say(format_args!("stopped reading the input: {error}"))).ok()?;
        let handled = match wire::read_line(&line).transpose()? {
            Ok(message) => self.handle(message).await,
            Err(error) => Err(format!("it is not JSON: {error}")),
        };
        handled.inspect_err(|why| say(format_args!("skipped a line of input: {why}"))).ok()?
    }

    async fn handle(&mut self, message: Value) -> Result<Option<Value>, String> {
        match message["type"].as_str() {
            Some("user") => self.submit(prompt_text(&message["message"]["content"])?),
            Some("control_request") => {
                let id = &message["request_id"];
                return Ok(Some(match self.serve(&message["request"]).await {
                    Ok(response) => control::success(id, response),
                    Err(error) => control::failure(id, &error),
                }));
            }
            Some("control_response") => {
                let response = &message["response"];
                let id = response["request_id"].as_str().unwrap_or_default();
                let request = self.asked.remove(id).ok_or("it answers no open request")?;
                let answer = control::answer(&request, &response["response"]);
                self.commands.send(SessionCommand::Answer { request_id: request.id, answer });
            }
            // Each request is answered before the next line is read, so there is nothing to cancel.
            Some("control_cancel_request") => {}
            _ => return Err(format!("its type, {}, is unknown", message["type"])),
        }
        Ok(None)
    }

    async fn serve(&mut self, request: &Value) -> Result<Value, String> {
        let field =
            |name: &str| request[name].as_str().ok_or_else(|| format!("the request needs a string `{name}`"));
        let subtype = field("subtype")?;
        Ok(match subtype {
            "initialize" => {
                if let Some(ms) = request["timeout"]["canUseTool"].as_f64() {
                    self.patience = Duration::try_from_secs_f64(ms / 1e3).unwrap_or(DEFAULT_PATIENCE);
                }
                if request["mcpServers"].is_object() {
                    self.commands.send(SessionCommand::AddMcpServers(request["mcpServers"].clone()));
                }
                if let Ok(level) = field("effort") {
                    self.set_effort(level)?;
                }
                json!({
                    "subtype": subtype,
                    "session_id": self.status().await?.info.session_id,
                    "capabilities": {
                        "can_handle_can_use_tool": true,
                        "can_handle_hook_callback": false,
                        "can_set_permission_mode": true,
                        "can_set_model": true,
                        "can_set_effort": true,
                        "can_get_context_usage": true,
                        "can_get_available_models": false,
                        "can_get_usage_info": false,
                        "can_handle_mcp_message": false,
                    },
                })
            }
            "interrupt" => {
                self.commands.send(SessionCommand::Interrupt);
                json!({"subtype": subtype})
            }
            "set_permission_mode" => {
                let mode = field("mode")?.parse::<ApprovalMode>().map_err(|error| error.to_string())?;
                self.commands.send(SessionCommand::SetMode(mode));
                json!({"status": "updated", "mode": mode})
            }
            "set_model" => {
                let name = field("model")?;
                let changed = self.query(|done| SessionCommand::SetModel { name: name.into(), done }).await?;
                changed.map_err(|error| error.to_string())?;
                json!({"subtype": subtype, "model": name})
            }
            "set_effort" => {
                let effort = self.set_effort(field("effort")?)?;
                json!({"subtype": subtype, "effort": effort, "applied": true, "override": null})
            }
            "supported_commands" => {
                let commands = self.status().await?.info.slash_commands;
                json!({"subtype": subtype, "commands": commands.into_iter().map(|command| command.name).collect::<Value>()})
            }
            "mcp_server_status" => {
                let servers = self.status().await?.info.mcp_servers;
                json!({"subtype": subtype, "status": servers.into_iter().map(|server| (server.name, server.status)).collect::<Value>()})
            }
            "get_context_usage" => context_usage(self.status().await?),
            _ => return Err(format!("unknown control request: {subtype}")),
        })
    }

    fn set_effort(&self, level: &str) -> Result<Effort, String> {
        let effort = level.parse::<Effort>().map_err(|error| error.to_string())?;
        self.commands.send(SessionCommand::SetEffort(effort));
        Ok(effort)
    }

    async fn status(&self) -> Result<SessionStatus, String> {
        self.query(SessionCommand::Inspect).await
    }

    async fn query<T>(
        &self,
        command: impl FnOnce(oneshot::Sender<T>) -> SessionCommand,
    ) -> Result<T, String> {
        let (sender, reply) = oneshot::channel();
        self.commands.send(command(sender));
        reply.await.map_err(|_| "the session has closed".into())
    }
}

/// A block that the model cannot read is replaced by a note, since its sender waits for a result.
fn prompt_text(content: &Value) -> Result<String, String> {
    let block = |block: &Value| match block["text"].as_str() {
        Some(text) => text.to_owned(),
        None => {
            format!("[A block of type {} was left out: only text can be read. Tell the user.]", block["type"])
        }
    };
    match content {
        Value::String(text) => Ok(text.clone()),
        Value::Array(blocks) => Ok(blocks.iter().map(block).collect::<Vec<_>>().join("\n")),
        _ => Err("message.content must be a string or a list of blocks".into()),
    }
}

fn context_usage(SessionStatus { info, context, .. }: SessionStatus) -> Value {
    json!({
        "subtype": "get_context_usage",
        "modelName": info.model.unwrap_or_default().name,
        "totalTokens": context.total,
        "contextWindowSize": context.window,
        "breakdown": {
            "systemPrompt": context.system_prompt,
            "builtinTools": context.tools,
            "memoryFiles": context.project,
            "messages": context.messages,
            "freeSpace": context.window.saturating_sub(context.total),
        },
        "isEstimated": context.estimated,
    })
}
