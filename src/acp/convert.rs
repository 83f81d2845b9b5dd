//! Between the protocol's types and ours.

use agent_client_protocol::v1::schema::{
    self as acp, ContentBlock, ContentChunk, EmbeddedResourceResource, McpServer, PlanEntry,
    PlanEntryPriority, PlanEntryStatus, SessionUpdate, ToolCallContent, ToolCallLocation, ToolCallStatus,
    ToolCallUpdate, ToolCallUpdateFields,
};
use inboard_agent::mcp::ServerConfig;
use inboard_protocol::{Approval, CallView, FileDiff, PastEntry, TodoStatus, ToolDisplay, ToolKind};
use url::Url;

pub fn prompt_text(blocks: Vec<ContentBlock>) -> String {
    const LEFT_OUT: &str = "[An attachment was left out: only text can be read. Tell the user.]";
    let place = |uri: String| {
        let path = Url::parse(&uri)
            .ok()
            .filter(|url| url.scheme() == "file")
            .and_then(|url| url.to_file_path().ok());
        path.map_or(uri, |path| path.display().to_string())
    };
    let text = |block| match block {
        ContentBlock::Text(content) => content.text,
        ContentBlock::ResourceLink(link) => format!(" @{} ", place(link.uri).replace(' ', "\\ ")),
        ContentBlock::Resource(embedded) => match embedded.resource {
            EmbeddedResourceResource::TextResourceContents(file) => {
                format!("\n<file path={:?}>\n{}\n</file>\n", place(file.uri), file.text)
            }
            _ => LEFT_OUT.into(),
        },
        _ => LEFT_OUT.into(),
    };
    blocks.into_iter().map(text).collect()
}

pub fn server(server: McpServer) -> Option<(String, ServerConfig)> {
    let mut config = ServerConfig::default();
    let name = match server {
        McpServer::Stdio(server) => {
            config.command = Some(server.command.to_string_lossy().into_owned());
            config.args = server.args;
            config.env = server.env.into_iter().map(|variable| (variable.name, variable.value)).collect();
            server.name
        }
        McpServer::Http(server) => {
            config.http_url = Some(server.url);
            config.headers = server.headers.into_iter().map(|header| (header.name, header.value)).collect();
            server.name
        }
        // The editor was told that there are no other transports.
        _ => return None,
    };
    Some((name, config))
}

pub fn chunk(text: String) -> ContentChunk {
    ContentChunk::new(text.into())
}

pub fn call(CallView { call, kind, title }: CallView) -> acp::ToolCall {
    let title = match kind {
        ToolKind::Execute => title,
        _ => format!("{} {title}", call.name).trim_end().to_owned(),
    };
    let kind = match kind {
        _ if call.name == "web_fetch" => acp::ToolKind::Fetch,
        ToolKind::Read => acp::ToolKind::Read,
        ToolKind::Search => acp::ToolKind::Search,
        ToolKind::Edit => acp::ToolKind::Edit,
        ToolKind::Execute => acp::ToolKind::Execute,
        ToolKind::Other => acp::ToolKind::Other,
    };
    let file = call.arguments["file_path"].as_str().filter(|path| path.starts_with('/'));
    let locations = Vec::from_iter(file.map(ToolCallLocation::new));
    acp::ToolCall::new(call.id, title).kind(kind).locations(locations).raw_input(call.arguments)
}

pub fn status(is_error: bool) -> ToolCallStatus {
    if is_error { ToolCallStatus::Failed } else { ToolCallStatus::Completed }
}

pub fn progress(call_id: String, status: ToolCallStatus, display: Option<&ToolDisplay>) -> SessionUpdate {
    let mut fields = ToolCallUpdateFields::new().status(status);
    fields.content = display.map(|display| match display {
        ToolDisplay::Diff(diff) => hunks(diff),
        other => vec![other.plain_text().into()],
    });
    SessionUpdate::ToolCallUpdate(ToolCallUpdate::new(call_id, fields))
}

pub fn approval(Approval { reason, diff, effects, .. }: &Approval) -> Vec<ToolCallContent> {
    let text = effects.iter().fold(reason.clone(), |text, effect| format!("{text}\n- {effect}"));
    diff.iter().flat_map(hunks).chain([text.into()]).collect()
}

/// Editors take the text before and after, and work out the difference themselves.
fn hunks(diff: &FileDiff) -> Vec<ToolCallContent> {
    let mut sides: Vec<(String, String)> = Vec::new();
    for line in diff.unified.split_inclusive('\n') {
        match (line.split_at_checked(1), sides.last_mut()) {
            (Some(("@", _)), _) => sides.push(Default::default()),
            (Some(("-", text)), Some((old, _))) => old.push_str(text),
            (Some(("+", text)), Some((_, new))) => new.push_str(text),
            (Some((" ", text)), Some((old, new))) => {
                old.push_str(text);
                new.push_str(text);
            }
            _ => {}
        }
    }
    let hunk = |(old, new): (String, String)| {
        acp::Diff::new(&diff.path, new).old_text((!diff.created).then_some(old)).into()
    };
    sides.into_iter().map(hunk).collect()
}

pub fn plan(display: &ToolDisplay) -> Option<SessionUpdate> {
    let ToolDisplay::Todos(todos) = display else { return None };
    let entries = todos.iter().map(|todo| {
        let status = match todo.status {
            TodoStatus::Pending => PlanEntryStatus::Pending,
            TodoStatus::InProgress => PlanEntryStatus::InProgress,
            TodoStatus::Completed => PlanEntryStatus::Completed,
        };
        PlanEntry::new(&todo.content, PlanEntryPriority::Medium, status)
    });
    Some(SessionUpdate::Plan(acp::Plan::new(entries.collect())))
}

pub fn past(entry: PastEntry) -> Vec<SessionUpdate> {
    match entry {
        PastEntry::Prompt(text) => vec![SessionUpdate::UserMessageChunk(chunk(text))],
        PastEntry::Reply(reply) => {
            let said = |text: String| (!text.is_empty()).then(|| chunk(text));
            let calls = reply.tool_calls.into_iter().map(|made| {
                let subject =
                    ["command", "file_path", "pattern"].iter().find_map(|key| made.arguments[key].as_str());
                let title = subject.unwrap_or_default().to_owned();
                SessionUpdate::ToolCall(call(CallView { call: made, kind: ToolKind::Other, title }))
            });
            let thought = said(reply.reasoning).map(SessionUpdate::AgentThoughtChunk);
            thought
                .into_iter()
                .chain(said(reply.content).map(SessionUpdate::AgentMessageChunk))
                .chain(calls)
                .collect()
        }
        PastEntry::ToolResult { call_id, text, is_error } => {
            vec![progress(call_id, status(is_error), Some(&ToolDisplay::Text(text)))]
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_linked_file_keeps_the_spaces_in_its_path() {
        let link =
            serde_json::json!({"type": "resource_link", "name": "n", "uri": "file:///a/my%20notes.md"});
        assert_eq!(prompt_text(vec![serde_json::from_value(link).unwrap()]), r" @/a/my\ notes.md ");
    }
}
