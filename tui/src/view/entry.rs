//! The finished parts of a conversation.

use std::time::Duration;

use inboard_protocol::{CallView, Request, RequestKind, ToolDisplay, ToolKind, ToolResult};
use ratatui::style::Style;

use super::call::{self, Detail};
use super::text::{Break, Margin, Row, duration, omitted, span};
use super::theme::{ACCENT, BAD, GOOD, MUTED, SHELL, STRONG, WARNING};
use super::{diff, keys, markdown};

const PROMPT_ROWS: usize = 12;

pub enum Entry {
    Banner {
        folder: String,
    },
    Prompt(String),
    Thought {
        text: String,
        took: Duration,
    },
    Markdown(String),
    Keys,
    /// All that is being asked about, in the scrollback, where there is room for it.
    Asked(Request),
    Answered {
        allowed: bool,
        text: String,
    },
    Call {
        view: CallView,
        result: ToolResult,
        heading: Heading,
    },
    Note {
        tone: Tone,
        text: String,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Heading {
    Needed,
    /// The request just above has shown the call, and its diff.
    Shown,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Quiet,
    Warning,
    Error,
}

impl Entry {
    pub fn rows(&self, columns: usize, detail: Detail) -> Vec<Row> {
        let bullet = |mark: &str, style: Style| Margin::bullet(span(mark, style));
        match self {
            Self::Banner { folder } => {
                let version = format!(" {} · {folder}", env!("CARGO_PKG_VERSION"));
                bullet("◆ ", ACCENT).wrap(
                    &[span("Inboard", STRONG), span(version, MUTED)],
                    columns,
                    Break::Words,
                )
            }
            Self::Prompt(text) => {
                let bar = span("┃ ", if text.starts_with('!') { SHELL } else { MUTED });
                let mut rows = Margin::bar(bar).prose(text.trim_end(), STRONG, columns);
                if detail == Detail::Brief && rows.len() > PROMPT_ROWS + 1 {
                    let extra = rows.split_off(PROMPT_ROWS).len();
                    rows.push(omitted(extra, 2));
                }
                rows
            }
            Self::Thought { text, took } => {
                let time =
                    if took.as_secs() > 0 { format!(" for {}", duration(*took)) } else { String::new() };
                let mut rows = bullet("∴ ", MUTED).prose(&format!("Thought{time}"), MUTED, columns);
                if detail == Detail::Full {
                    rows.extend(Margin::indent(2).prose(text.trim(), MUTED.italic(), columns));
                }
                rows
            }
            Self::Markdown(text) => markdown::render(text, columns),
            Self::Keys => keys::rows(columns),
            Self::Asked(request) => asked(request, columns),
            Self::Answered { allowed, text } => {
                let mark = if *allowed { bullet("  ✓ ", GOOD) } else { bullet("  ✗ ", BAD) };
                mark.prose(text, MUTED, columns)
            }
            Self::Call { view, result, heading: Heading::Needed } => [
                call::finished_heading(view, result, columns, detail),
                call::outcome(view, result, columns, detail),
            ]
            .concat(),
            Self::Call { result: ToolResult { display: ToolDisplay::Diff(_), .. }, .. } => Vec::new(),
            Self::Call { view, result, .. } => call::outcome(view, result, columns, detail),
            Self::Note { tone: Tone::Quiet, text } => bullet("· ", MUTED).prose(text, MUTED, columns),
            Self::Note { tone: Tone::Warning, text } => {
                bullet("! ", WARNING.bold()).prose(text, Style::new(), columns)
            }
            Self::Note { tone: Tone::Error, text } => bullet("✗ ", BAD).prose(text, BAD, columns),
        }
    }

    /// Whether a blank row comes between the two. Markdown brings its own.
    pub fn stands_apart_from(&self, before: Option<&Self>) -> bool {
        match (before, self) {
            (_, Self::Markdown(_) | Self::Answered { .. } | Self::Call { heading: Heading::Shown, .. }) => {
                false
            }
            (Some(Self::Note { .. } | Self::Banner { .. }), Self::Note { .. }) => false,
            (Some(Self::Call { view, result, .. }), Self::Call { .. }) => {
                result.is_error || !matches!(view.kind, ToolKind::Read | ToolKind::Search)
            }
            _ => true,
        }
    }
}

fn asked(Request { call: view, kind, .. }: &Request, columns: usize) -> Vec<Row> {
    let heading = |after: &[_]| call::heading(view, span("◇", WARNING), after, columns, Detail::Full);
    match kind {
        RequestKind::Approval(approval) => match &approval.diff {
            Some(change) => [heading(&diff::summary(change)), diff::rows(change, columns)].concat(),
            // A title cannot say all that an unknown tool is being given.
            None if view.kind == ToolKind::Other => {
                let arguments = ToolDisplay::Text(format!("{:#}", view.call.arguments));
                [heading(&[]), call::display(&arguments, columns)].concat()
            }
            None => heading(&[]),
        },
        RequestKind::Plan(plan) => [
            Margin::bullet(span("◇ ", WARNING)).prose("Plan", STRONG, columns),
            markdown::render(plan, columns),
        ]
        .concat(),
        RequestKind::Questions(questions) => {
            let title = if questions.len() == 1 { "A question" } else { "Questions" };
            Margin::bullet(span("◇ ", WARNING)).prose(title, STRONG, columns)
        }
    }
}
