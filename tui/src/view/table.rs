//! Tables that fit the terminal, or become lists where they cannot.

use pulldown_cmark::Alignment;

use super::text::{Break, Spans, spaces, span, width, wrap};
use super::theme::MUTED;

const GAP: usize = 2;
/// Narrower columns are harder to read than a list.
const NARROWEST: usize = 8;

#[derive(Default)]
pub struct Table {
    pub alignments: Vec<Alignment>,
    /// The heading comes first.
    pub rows: Vec<Vec<Spans>>,
}

impl Table {
    pub fn draw(&self, columns: usize) -> Vec<Spans> {
        let Some(widths) = self.widths(columns) else { return self.list(columns) };
        let rule = widths.iter().map(|&width| "─".repeat(width)).collect::<Vec<_>>().join(&" ".repeat(GAP));
        let mut drawn = Vec::new();
        for (index, row) in self.rows.iter().enumerate() {
            drawn.extend(self.row(row, &widths));
            drawn.extend((index == 0).then(|| vec![span(&rule, MUTED)]));
        }
        drawn
    }

    /// Narrow columns keep their width, and the wide ones share the rest.
    fn widths(&self, columns: usize) -> Option<Vec<usize>> {
        let wanted =
            |column| self.rows.iter().filter_map(|row| row.get(column)).map(|cell: &Spans| width(cell)).max();
        let wanted: Vec<_> =
            (0..self.alignments.len()).map(|column| wanted(column).unwrap_or(0).max(1)).collect();
        let room = (columns + GAP).checked_sub(GAP * wanted.len())?;
        let capped = |cap: usize| wanted.iter().map(move |&width| width.min(cap));
        let cap = (NARROWEST..=room).rev().find(|&cap| capped(cap).sum::<usize>() <= room)?;
        Some(capped(cap).collect())
    }

    fn row(&self, cells: &[Spans], widths: &[usize]) -> Vec<Spans> {
        let cells: Vec<_> =
            cells.iter().zip(widths).map(|(cell, &width)| wrap(cell, width, Break::Words)).collect();
        let line = |line: usize| {
            let (mut spans, mut owed) = (Vec::new(), 0);
            for ((cell, &room), alignment) in cells.iter().zip(widths).zip(&self.alignments) {
                let text = cell.get(line).cloned().unwrap_or_default();
                let spare = room.saturating_sub(width(&text));
                let before = match alignment {
                    Alignment::Right => spare,
                    Alignment::Center => spare / 2,
                    Alignment::Left | Alignment::None => 0,
                };
                spans.push(spaces(owed + before));
                spans.extend(text);
                owed = spare - before + GAP;
            }
            spans
        };
        (0..cells.iter().map(Vec::len).max().unwrap_or(0)).map(line).collect()
    }

    fn list(&self, columns: usize) -> Vec<Spans> {
        let Some((heading, rows)) = self.rows.split_first() else { return Vec::new() };
        if rows.is_empty() {
            return heading.iter().flat_map(|name| wrap(name, columns, Break::Words)).collect();
        }
        let field = |(name, value): (&Spans, &Spans)| {
            wrap(&[&name[..], &[span(": ", MUTED)], &value[..]].concat(), columns, Break::Words)
        };
        let records: Vec<Vec<_>> =
            rows.iter().map(|row| heading.iter().zip(row).flat_map(field).collect()).collect();
        records.join(&Vec::new())
    }
}
