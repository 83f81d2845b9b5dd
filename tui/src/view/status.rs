//! The status line, and the row that says what is going on.

use std::time::Duration;

use inboard_protocol::{ContextUsage, SessionInfo, Timings, Usage};
use ratatui::text::Span;

use super::text::{Row, Spans, duration, fit, spaces, span, width};
use super::theme::{self, ACCENT, MUTED, PLAIN, WARNING};
use crate::Progress;

pub const TICK: Duration = Duration::from_millis(100);
const INDENT: usize = 2;
const BAR_CELLS: u64 = 12;
const CROWDED_PERCENT: u64 = 80;

#[derive(Default)]
pub struct Figures {
    pub context: ContextUsage,
    /// Of the latest reply.
    pub usage: Usage,
    pub tokens_per_second: Option<f64>,
    pub remembering: bool,
}

impl Figures {
    pub fn count_reply(&mut self, usage: Usage, timings: Timings) {
        self.usage = usage;
        // The first token comes out of the prefill.
        if usage.completion_tokens > 1 && timings.decode_ms > 0.0 {
            self.tokens_per_second = Some((usage.completion_tokens - 1) as f64 * 1e3 / timings.decode_ms);
        }
    }

    fn parts(&self) -> Spans {
        let Self { context, usage, .. } = self;
        let mut parts = Vec::new();
        parts.extend(self.remembering.then(|| span("saving memory", ACCENT)));
        if let Some(share) = percent(context.total, context.window) {
            let style = if share >= CROWDED_PERCENT { WARNING } else { MUTED };
            parts.push(span(format!("{}/{} context", tokens(context.total), tokens(context.window)), style));
        }
        parts.extend(self.tokens_per_second.map(|rate| span(format!("{rate:.0} tok/s"), MUTED)));
        let shares = [
            ("cache", usage.cached_tokens, usage.prompt_tokens),
            ("drafts", usage.accepted_drafts, usage.drafted_tokens),
        ];
        for (name, part, whole) in shares {
            parts.extend(percent(part, whole).map(|share| span(format!("{name} {share}%"), MUTED)));
        }
        parts
    }
}

fn percent(part: u64, whole: u64) -> Option<u64> {
    part.saturating_mul(100).checked_div(whole)
}

/// In units of 1,024, as context sizes are spoken of.
fn tokens(count: u64) -> String {
    match count {
        ..1024 => count.to_string(),
        _ if count < 10_240 && !count.is_multiple_of(1024) => format!("{:.1}k", count as f64 / 1024.0),
        _ => format!("{}k", count / 1024),
    }
}

fn dotted(parts: Spans) -> Spans {
    parts.into_iter().flat_map(|part| [span(" · ", MUTED), part]).skip(1).collect()
}

/// One row if it all fits, otherwise two.
pub fn status(info: &SessionInfo, figures: &Figures, columns: usize) -> Vec<Row> {
    let mut names = vec![span(format!("{} mode", info.mode), theme::mode(info.mode))];
    match &info.model {
        Some(model) => names.extend([span(&model.name, MUTED), span(&model.device, MUTED)]),
        None => names.push(span("model not ready", MUTED)),
    }
    let (left, right) = (dotted(names), dotted(figures.parts()));
    let room = columns.saturating_sub(INDENT + 1);
    let rows = match room.checked_sub(width(&left) + width(&right)) {
        _ if right.is_empty() => vec![left],
        Some(spare @ 3..) => vec![[left, vec![spaces(spare)], right].concat()],
        _ => vec![left, right],
    };
    rows.iter().map(|row| [vec![spaces(INDENT)], fit(row, room)].concat().into()).collect()
}

pub fn spinner(time: Duration) -> Span<'static> {
    const FRAMES: [&str; 10] = ["⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧", "⠇", "⠏"];
    span(FRAMES[(time.as_millis() / TICK.as_millis()) as usize % FRAMES.len()], ACCENT)
}

pub fn bar(done: u64, total: u64) -> Spans {
    let filled = (done.min(total).saturating_mul(BAR_CELLS).checked_div(total).unwrap_or(0)) as usize;
    vec![span("━".repeat(filled), ACCENT), span("─".repeat(BAR_CELLS as usize - filled), MUTED)]
}

pub fn prefill(done: u32, total: u32) -> Spans {
    let figures = span(format!(" {}/{}", tokens(done.into()), tokens(total.into())), MUTED);
    [vec![span("Reading ", PLAIN)], bar(done.into(), total.into()), vec![figures]].concat()
}

pub fn activity(what: Spans, time: Duration, hint: &str, columns: usize) -> Row {
    let spans =
        [vec![spinner(time), spaces(1)], what, vec![span(format!(" · {} · {hint}", duration(time)), MUTED)]];
    fit(&spans.concat(), columns).into()
}

pub fn progress(progress: &Progress, columns: usize) -> Vec<Row> {
    let Progress { action, done_bytes, total_bytes, left } = progress;
    let gigabytes = |bytes: &u64| *bytes as f64 / 1e9;
    let figures = format!(
        " {:.2} of {:.2} GB, {} left",
        gigabytes(done_bytes),
        gigabytes(total_bytes),
        duration(*left)
    );
    let bar = [vec![spaces(INDENT)], bar(*done_bytes, *total_bytes), vec![span(figures, MUTED)]].concat();
    vec![fit(&[span("↓ ", ACCENT), span(action, PLAIN)], columns).into(), bar.into()]
}
