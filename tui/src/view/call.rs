//! A tool call: its heading, and what it shows.

use std::time::Duration;

use inboard_protocol::{CallView, Screen, Todo, TodoStatus, ToolDisplay, ToolKind, ToolResult};
use ratatui::style::{Color, Modifier, Style};
use ratatui::text::Span;

use super::diff;
use super::text::{Break, Margin, Row, Spans, counted, duration, fit, omitted, spaces, span, width};
use super::theme::{ACCENT, BAD, GOOD, MUTED, PLAIN, STRONG};

pub const OUTPUT_INDENT: usize = 4;
const OUTPUT_ROWS: usize = 8;
/// A result this short stands in the heading.
const SUMMARY_BYTES: usize = 40;
const DIFF_ROWS: usize = 40;
/// The user ran it in order to read it.
const OWN_OUTPUT_ROWS: usize = 500;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Brief,
    Full,
}

/// Whether the user typed this call, as `!command`.
pub fn is_users(view: &CallView) -> bool {
    view.call.id.starts_with("user_")
}

pub fn verb(tool: &str) -> &str {
    match tool {
        "run_shell_command" => "Run",
        "read_file" => "Read",
        "write_file" => "Write",
        "edit" => "Edit",
        "glob" => "Find",
        "grep_search" => "Search",
        "list_directory" => "List",
        "todo_write" => "Todo",
        "task_stop" => "Stop",
        "web_fetch" => "Fetch",
        "agent" => "Agent",
        "skill" => "Skill",
        "ask_user_question" => "Ask",
        "exit_plan_mode" => "Propose",
        other => other,
    }
}

/// A command is shown as it will run, whatever the model calls it.
fn subject(view: &CallView) -> &str {
    let command = view.call.arguments["command"].as_str().filter(|_| view.kind == ToolKind::Execute);
    command.unwrap_or(&view.title).trim_end()
}

pub fn heading(
    view: &CallView,
    mark: Span<'static>,
    after: &[Span<'static>],
    columns: usize,
    detail: Detail,
) -> Vec<Row> {
    let margin = Margin::bullet(span(format!("{} ", mark.content), mark.style));
    let text = [span(verb(&view.call.name), STRONG), spaces(1), span(subject(view), PLAIN)];
    match detail {
        Detail::Full => margin.wrap(&[&text, after].concat(), columns, Break::Words),
        Detail::Brief => {
            let text = fit(&text, margin.room(columns).saturating_sub(width(after)));
            margin.around([[&text, after].concat()])
        }
    }
}

pub fn elapsed(time: Duration) -> Spans {
    (time.as_secs() > 0).then(|| span(format!(" · {}", duration(time)), MUTED)).into_iter().collect()
}

pub fn finished_heading(view: &CallView, result: &ToolResult, columns: usize, detail: Detail) -> Vec<Row> {
    let mut after = match (&result.display, view.kind) {
        _ if result.is_error => Vec::new(),
        (ToolDisplay::Diff(change), _) => diff::summary(change),
        (ToolDisplay::Text(text), ToolKind::Read | ToolKind::Search) => match text.lines().count() {
            1 if text.len() < SUMMARY_BYTES => {
                let summary = text.trim().trim_start_matches("Read ").trim_start_matches("Found ");
                vec![span(format!(" · {summary}"), MUTED)]
            }
            lines => vec![span(format!(" · {}", counted(lines, "line")), MUTED)],
        },
        _ => Vec::new(),
    };
    after.extend(elapsed(Duration::from_millis(result.duration_ms)));
    heading(view, if result.is_error { span("✗", BAD) } else { span("●", GOOD) }, &after, columns, detail)
}

pub fn outcome(view: &CallView, result: &ToolResult, columns: usize, detail: Detail) -> Vec<Row> {
    let is_summed_up = matches!(view.kind, ToolKind::Read | ToolKind::Search) && !result.is_error;
    let limit = match &result.display {
        ToolDisplay::Text(text)
            if is_summed_up && text.lines().count() == 1 && text.len() < SUMMARY_BYTES =>
        {
            return Vec::new();
        }
        _ if detail == Detail::Full => usize::MAX,
        ToolDisplay::Todos(_) => usize::MAX,
        ToolDisplay::Diff(change) => {
            let mut rows = diff::rows(change, columns);
            let extra = rows.len().saturating_sub(if change.created { OUTPUT_ROWS } else { DIFF_ROWS });
            if extra > 1 {
                rows.truncate(rows.len() - extra);
                rows.push(omitted(extra, OUTPUT_INDENT));
            }
            return rows;
        }
        _ if is_users(view) => OWN_OUTPUT_ROWS,
        _ if is_summed_up => return Vec::new(),
        _ => OUTPUT_ROWS,
    };
    let mut rows = display(&result.display, columns);
    // The start says what it is, and the end how it went.
    if rows.len() > limit {
        let middle = limit / 3..rows.len() - (limit - limit / 3 - 1);
        rows.splice(middle.clone(), [omitted(middle.len(), OUTPUT_INDENT)]);
    }
    rows
}

pub fn display(display: &ToolDisplay, columns: usize) -> Vec<Row> {
    let margin = Margin::indent(OUTPUT_INDENT);
    match display {
        ToolDisplay::Text(text) if text.trim().is_empty() => Vec::new(),
        ToolDisplay::Text(text) => margin.prose(text.trim_end(), MUTED, columns),
        ToolDisplay::Diff(change) => diff::rows(change, columns),
        ToolDisplay::Todos(list) => list.iter().flat_map(|item| todo(item, columns)).collect(),
        ToolDisplay::Screen(shown) => {
            screen(shown).flat_map(|line| margin.wrap(&line, columns, Break::Anywhere)).collect()
        }
    }
}

pub fn todo(item: &Todo, columns: usize) -> Vec<Row> {
    let (mark, style) = match item.status {
        TodoStatus::Pending => (span("○ ", MUTED), PLAIN),
        TodoStatus::InProgress => (span("▸ ", ACCENT), STRONG),
        TodoStatus::Completed => (span("✓ ", GOOD), MUTED),
    };
    Margin::indent(2).then(&Margin::bullet(mark)).prose(&item.content, style, columns)
}

pub fn screen(screen: &Screen) -> impl Iterator<Item = Spans> {
    screen.lines.iter().map(|line| line.iter().map(|piece| span(&piece.text, style(piece.style))).collect())
}

fn style(from: inboard_protocol::Style) -> Style {
    let color = |color| match color {
        inboard_protocol::Color::Indexed(index) => Color::Indexed(index),
        inboard_protocol::Color::Rgb(red, green, blue) => Color::Rgb(red, green, blue),
    };
    let modifiers = [
        (from.bold, Modifier::BOLD),
        (from.dim, Modifier::DIM),
        (from.italic, Modifier::ITALIC),
        (from.underline, Modifier::UNDERLINED),
        (from.strikethrough, Modifier::CROSSED_OUT),
        (from.inverse, Modifier::REVERSED),
    ];
    let add_modifier = modifiers.into_iter().filter_map(|(on, modifier)| on.then_some(modifier)).collect();
    Style { fg: from.foreground.map(color), bg: from.background.map(color), add_modifier, ..PLAIN }
}
