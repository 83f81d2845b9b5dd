//! A list to choose from: approvals, questions and pickers.

use super::editor::Editor;
use super::{Drawn, window};
use crate::terminal::Key;
use crate::view::call::Detail;
use crate::view::text::{Break, Margin, Row, Spans, fit, spaces, span, width};
use crate::view::theme::{ACCENT, MUTED, PLAIN, STRONG, WARNING};

const MOST_SHOWN: usize = 10;

#[derive(Default)]
pub struct Choice {
    pub label: String,
    pub detail: String,
    /// Text can be typed while it is selected.
    pub takes_text: bool,
}

impl Choice {
    pub fn new(label: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { label: label.into(), detail: detail.into(), takes_text: false }
    }

    pub fn with_text(label: &str, detail: &str) -> Self {
        Self { takes_text: true, ..Self::new(label, detail) }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Manner {
    /// A digit chooses.
    #[default]
    One,
    /// A digit or the space bar ticks.
    Several,
    /// Typing narrows the list.
    Filtered,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Chosen {
    These { indices: Vec<usize>, text: String },
    Nothing,
}

#[derive(Default)]
pub struct Chooser {
    title: String,
    notes: Vec<Spans>,
    /// The title and the notes have been printed for good.
    heading_is_shed: bool,
    choices: Vec<Choice>,
    manner: Manner,
    /// Among those shown.
    selected: usize,
    ticked: Vec<usize>,
    text: Editor,
}

impl Chooser {
    pub fn new(title: impl Into<String>, notes: Vec<Spans>, choices: Vec<Choice>, manner: Manner) -> Self {
        Self { title: title.into(), notes, choices, manner, ..Self::default() }
    }

    pub fn starting_at(self, selected: usize) -> Self {
        Self { selected, ..self }
    }

    fn shown(&self) -> Vec<usize> {
        let query =
            if self.manner == Manner::Filtered { self.text.text().to_lowercase() } else { String::new() };
        let matches =
            |choice: &Choice| format!("{} {}", choice.label, choice.detail).to_lowercase().contains(&query);
        (0..self.choices.len()).filter(|&index| matches(&self.choices[index])).collect()
    }

    fn is_typing(&self) -> bool {
        self.manner == Manner::Filtered
            || self.choices.get(self.selected).is_some_and(|choice| choice.takes_text)
    }

    pub fn key(&mut self, key: &Key) -> Option<Chosen> {
        let count = self.shown().len().max(1);
        match key {
            Key::Esc | Key::Ctrl('c') => return Some(Chosen::Nothing),
            Key::Up | Key::Ctrl('p') | Key::BackTab => self.selected = (self.selected + count - 1) % count,
            Key::Down | Key::Ctrl('n') | Key::Tab => self.selected = (self.selected + 1) % count,
            Key::PageUp => self.selected = self.selected.saturating_sub(MOST_SHOWN),
            Key::PageDown => self.selected = (self.selected + MOST_SHOWN).min(count - 1),
            Key::Enter => return self.choose(),
            _ if self.is_typing() => {
                let narrowed = self.text.key(key) && self.manner == Manner::Filtered;
                self.selected = if narrowed { 0 } else { self.selected };
            }
            Key::Char(' ') if self.manner == Manner::Several => self.tick(),
            Key::Char(digit) => {
                self.selected =
                    (digit.to_digit(10)? as usize).checked_sub(1).filter(|&index| index < count)?;
                match self.manner {
                    _ if self.is_typing() => {}
                    Manner::Several => self.tick(),
                    _ => return self.choose(),
                }
            }
            _ => {}
        }
        None
    }

    fn tick(&mut self) {
        match self.ticked.binary_search(&self.selected) {
            Ok(at) => drop(self.ticked.remove(at)),
            Err(at) => self.ticked.insert(at, self.selected),
        }
    }

    fn choose(&self) -> Option<Chosen> {
        let selected = *self.shown().get(self.selected)?;
        let indices = if self.ticked.is_empty() { vec![selected] } else { self.ticked.clone() };
        let keeps_text = self.manner == Manner::Several || self.choices[selected].takes_text;
        Some(Chosen::These {
            indices,
            text: if keeps_text { self.text.text().trim() } else { "" }.to_owned(),
        })
    }

    fn bar(&self) -> Margin {
        Margin::bar(span("┃ ", if self.manner == Manner::Filtered { ACCENT } else { WARNING }))
    }

    /// A blank row, the title and the notes.
    fn heading(&self, columns: usize) -> Vec<Row> {
        if self.heading_is_shed {
            return Vec::new();
        }
        let bar = self.bar();
        let notes = self.notes.iter().flat_map(|note| bar.wrap(note, columns, Break::Words));
        [Row::default()].into_iter().chain(bar.prose(&self.title, STRONG, columns)).chain(notes).collect()
    }

    /// Gives up the rows that never change, for the caller to print above the rest.
    pub fn shed_heading(&mut self, columns: usize) -> Vec<Row> {
        let rows = self.heading(columns);
        self.heading_is_shed = true;
        rows
    }

    /// In brief, only the selected choice is explained.
    pub fn draw(&mut self, columns: usize, most_rows: usize, detail: Detail) -> Drawn {
        let bar = self.bar();
        let mut drawn = Drawn { rows: self.heading(columns), cursor: None };
        if self.manner == Manner::Filtered {
            drawn.append(self.text.draw(
                &bar.clone().then(&Margin::bullet(span("filter: ", MUTED))),
                columns,
                1,
            ));
        }
        drawn.rows.extend(bar.around([Vec::new()]));

        let shown = self.shown();
        let room = most_rows.saturating_sub(drawn.rows.len() + 2).clamp(4, MOST_SHOWN);
        for place in window(self.selected, shown.len(), room) {
            drawn.append(self.draw_choice(shown[place], place == self.selected, columns, detail));
        }
        let hint = match self.manner {
            Manner::Filtered if shown.is_empty() => "nothing matches · esc cancel".to_owned(),
            _ if shown.len() > room => {
                format!("{} of {} · enter choose · esc cancel", self.selected + 1, shown.len())
            }
            Manner::Several => "space tick · enter done · esc cancel".to_owned(),
            _ => "↑↓ move · enter choose · esc cancel".to_owned(),
        };
        drawn.rows.push(vec![spaces(2), span(hint, MUTED)].into());
        drawn
    }

    fn draw_choice(&mut self, index: usize, selected: bool, columns: usize, wanted: Detail) -> Drawn {
        let Choice { label, detail, takes_text } = &self.choices[index];
        let (pointer, style) = if selected { ("›", ACCENT.bold()) } else { (" ", PLAIN) };
        let number = match self.manner {
            Manner::Filtered => String::new(),
            Manner::Several if !takes_text => {
                format!("{}. [{}] ", index + 1, if self.ticked.contains(&index) { "x" } else { " " })
            }
            _ => format!("{}. ", index + 1),
        };
        let margin = self.bar().then(&Margin::bullet(span(format!("{pointer} {number}"), style)));
        if *takes_text && selected {
            let margin = margin.then(&Margin::bullet(span(format!("{label}: "), style)));
            let mut drawn = self.text.draw(&margin, columns, 3);
            drawn.rows[0].extend(self.text.text().is_empty().then(|| span(detail, MUTED)));
            return drawn;
        }
        let is_explained = !detail.is_empty() && (selected || wanted == Detail::Full);
        let detail = [span(if is_explained { format!("  {detail}") } else { String::new() }, MUTED)];
        let rows = if self.manner == Manner::Filtered {
            let widest =
                self.choices.iter().map(|choice| width(&[span(&choice.label, PLAIN)])).max().unwrap_or(0);
            let room = widest.min(margin.room(columns).saturating_sub(width(&detail)).max(columns / 2));
            let label = fit(&[span(label, style)], room);
            margin.around([[&label[..], &[spaces(room - width(&label))], &detail].concat()])
        } else {
            margin.wrap(&[&[span(label, style)], &detail[..]].concat(), columns, Break::Words)
        };
        Drawn { rows, cursor: None }
    }
}
