//! The report, for people.

use std::collections::BTreeMap;

use indicatif::HumanCount;

use super::sample::Split;
use super::summary::Summary;
use super::{Case, Report, word};

const BAR_WIDTH: usize = 24;
/// In the order of [`Split::parts`]. They differ without colour, so that the table can be pasted.
const PARTS: [(char, &str); 5] =
    [('░', "start-up"), ('█', "prefill"), ('▒', "decode"), ('▓', "tools"), ('·', "rest")];
const CASE_HEADINGS: [&str; 4] = ["job", "effort", "memory", "start"];

pub fn text(report: &Report) -> String {
    let rows = &report.results;
    let ending = if report.complete { "" } else { ", stopped early" };
    let sections = [
        format!("{} on {}, {}{ending}", report.model, report.device, report.mode),
        times(rows),
        tokens(rows),
        if report.mode == "live" { outcomes(rows) } else { String::new() },
        failures(rows),
        report.notes.iter().map(|note| format!("- {note}\n")).collect(),
    ];
    let sections = sections.iter().map(|section| section.trim_end()).filter(|section| !section.is_empty());
    sections.collect::<Vec<_>>().join("\n\n")
}

fn times(rows: &[Summary]) -> String {
    let headings = ["median", "p95"].into_iter().chain(PARTS.map(|(_, name)| name)).chain([""]);
    let cells = |row: &Summary| {
        let same_job = rows.iter().filter(|other| other.case.job == row.case.job);
        let longest = same_job.map(|other| other.median_s).fold(0.0, f64::max);
        let figures = [row.median_s, row.p95_s].into_iter().chain(row.split.parts());
        figures.map(|seconds| format!("{seconds:.2}")).chain([bar(&row.split, longest)]).collect()
    };
    let legend = PARTS.map(|(mark, name)| format!("{mark} {name}")).join("  ");
    format!("Seconds; the parts are the median run's:  {legend}\n{}", grid(headings, rows, cells))
}

fn tokens(rows: &[Summary]) -> String {
    let cells = |Summary { tokens, .. }: &Summary| {
        let counts = [tokens.cached, tokens.read, tokens.generated, tokens.drafted, tokens.memory];
        counts.map(|count| HumanCount(count).to_string()).into()
    };
    let headings = ["cached", "read", "generated", "drafted", "memory work"];
    format!("Tokens of the median run\n{}", grid(headings, rows, cells))
}

fn outcomes(rows: &[Summary]) -> String {
    let cells = |row: &Summary| {
        vec![
            format!("{} of {}", row.solved, row.runs),
            row.per_solved_s.map_or("-".into(), |seconds| format!("{seconds:.2}")),
            format!("{} of {}", row.malformed_calls, row.calls),
            row.draft_acceptance.map_or("-".into(), |share| format!("{:.0}%", 100.0 * share)),
        ]
    };
    let headings = ["solved", "seconds per solved", "malformed calls", "drafts accepted"];
    format!("Outcomes of all runs\n{}", grid(headings, rows, cells))
}

fn failures(rows: &[Summary]) -> String {
    let mut counts = BTreeMap::<_, u32>::new();
    for row in rows {
        for why in row.samples.iter().filter_map(|sample| sample.failure.as_deref()) {
            *counts.entry((word(row.case.job), why)).or_default() += 1;
        }
    }
    counts.iter().map(|((job, why), count)| format!("Failed: {job} ({count}x): {why}\n")).collect()
}

/// Each part ends where its running total does, so that rounding does not add up.
fn bar(split: &Split, longest: f64) -> String {
    let (mut bar, mut total) = (Vec::new(), 0.0);
    for (seconds, (mark, _)) in split.parts().into_iter().zip(PARTS) {
        total += seconds;
        bar.resize(((total / longest * BAR_WIDTH as f64).round() as usize).min(BAR_WIDTH), mark);
    }
    format!("{:BAR_WIDTH$}", String::from_iter(bar))
}

fn grid<'a>(
    headings: impl IntoIterator<Item = &'a str>,
    rows: &[Summary],
    cells: impl Fn(&Summary) -> Vec<String>,
) -> String {
    let labels =
        |case: Case| vec![word(case.job), case.effort.to_string(), word(case.memory), word(case.start)];
    let mut lines: Vec<Vec<String>> =
        vec![CASE_HEADINGS.into_iter().chain(headings).map(Into::into).collect()];
    lines.extend(rows.iter().map(|row| [labels(row.case), cells(row)].concat()));
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0);
    let pad = |(column, cell): (usize, &String)| match width(column) {
        width if column < CASE_HEADINGS.len() => format!("{cell:<width$}  "),
        width => format!("{cell:>width$}  "),
    };
    let draw =
        |line: &Vec<String>| line.iter().enumerate().map(pad).collect::<String>().trim_end().to_owned();
    lines.iter().map(draw).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bar_is_drawn_to_the_scale_of_the_longest() {
        let split = Split { startup: 1.0, prefill: 3.0, decode: 1.0, tools: 0.5, rest: 0.5 };
        assert_eq!(bar(&split, 12.0).trim_end(), "░░██████▒▒▓·");
        assert_eq!(bar(&Split::default(), 0.0).trim_end(), "");
    }
}
