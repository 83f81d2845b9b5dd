//! The prompt being written, with its history, search and completion.

use inboard_protocol::SlashCommand;
use ratatui::style::Style;

use super::completion::{self, Candidate};
use super::editor::Editor;
use super::history::History;
use super::{Drawn, window};
use crate::terminal::Key;
use crate::view::text::{Margin, Row, fit, spaces, span, width};
use crate::view::theme::{ACCENT, MUTED, PLAIN, SHELL};

const SHOWN_CANDIDATES: usize = 7;

#[derive(Default)]
pub struct Composer {
    editor: Editor,
    history: History,
    /// Which earlier prompt is shown, and the text that it displaced.
    recalled: Option<(usize, String)>,
    search: Option<Search>,
    pub commands: Vec<SlashCommand>,
    files: Vec<String>,
    /// Whether the files have been asked for since the last prompt, which may have changed them.
    files_asked: bool,
    candidates: Vec<Candidate>,
    selected: usize,
}

#[derive(Default)]
struct Search {
    query: Editor,
    found: Option<usize>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Typed {
    Taken,
    Ignored,
    /// The text is ready to be [taken](Composer::take).
    Entered,
    NeedsFiles,
}

impl Composer {
    pub fn new(history: History) -> Self {
        Self { history, ..Self::default() }
    }

    pub fn text(&self) -> &str {
        self.editor.text()
    }

    pub fn set(&mut self, text: &str) {
        self.editor.set(text);
        self.candidates.clear();
    }

    /// Empties it. The text can be had back from the history.
    pub fn take(&mut self) -> String {
        let text = self.text().trim().to_owned();
        if !text.is_empty() {
            self.history.add(&text);
        }
        self.set("");
        (self.recalled, self.files_asked) = (None, false);
        text
    }

    /// Whether a list or a search is open, which gets keys before anything else does.
    pub fn has_popup(&self) -> bool {
        self.search.is_some() || !self.candidates.is_empty()
    }

    pub fn set_files(&mut self, files: Vec<String>) {
        self.files = files;
        if self.mention().is_some() {
            self.complete();
        }
    }

    pub fn key(&mut self, key: &Key) -> Typed {
        if self.search_key(key) {
            return Typed::Taken;
        }
        let count = self.candidates.len();
        match key {
            Key::Up | Key::Ctrl('p') if count > 0 => self.selected = (self.selected + count - 1) % count,
            Key::Down | Key::Ctrl('n') if count > 0 => self.selected = (self.selected + 1) % count,
            Key::Esc if count > 0 => self.candidates.clear(),
            Key::Tab | Key::Enter if count > 0 => return self.accept(*key == Key::Enter),
            Key::Enter if self.editor.before_cursor().ends_with('\\') => {
                let end = self.editor.before_cursor().len();
                self.editor.replace(end - 1..end, "\n");
            }
            Key::Enter => return Typed::Entered,
            Key::Ctrl('r') => (self.search, self.candidates) = (Some(Search::default()), Vec::new()),
            _ if self.editor.key(key) => return self.complete(),
            Key::Up | Key::Ctrl('p') => self.recall(-1),
            Key::Down | Key::Ctrl('n') => self.recall(1),
            _ => return Typed::Ignored,
        }
        Typed::Taken
    }

    fn recall(&mut self, step: isize) {
        let newest = self.history.prompts().len();
        let (shown, draft) = self.recalled.take().unwrap_or_else(|| (newest, self.text().to_owned()));
        let wanted = shown.saturating_add_signed(step);
        let earlier = self.history.prompts().get(wanted);
        self.editor.set(earlier.unwrap_or(&draft));
        self.recalled = earlier.map(|_| (wanted, draft));
    }

    /// Any key that a search has no use for takes the match, and then has its usual effect.
    fn search_key(&mut self, key: &Key) -> bool {
        let Some(Search { query, found }) = &mut self.search else { return false };
        let newest = self.history.prompts().len();
        match key {
            Key::Ctrl('r') => *found = self.history.find(query.text(), found.unwrap_or(newest)).or(*found),
            Key::Char(_) | Key::Paste(_) | Key::Backspace | Key::Ctrl('u' | 'w') => {
                query.key(key);
                *found = self.history.find(query.text(), newest);
            }
            Key::Esc | Key::Ctrl('c' | 'g') => self.search = None,
            _ => {
                found.iter().for_each(|&index| self.editor.set(&self.history.prompts()[index]));
                self.search = None;
                return *key == Key::Enter;
            }
        }
        true
    }

    /// The word before the cursor, in which a space may be escaped.
    fn word(&self) -> &str {
        let before = self.editor.before_cursor();
        let mut gaps =
            before.rmatch_indices(char::is_whitespace).filter(|(at, _)| !before[..*at].ends_with('\\'));
        &before[gaps.next().map_or(0, |(at, gap)| at + gap.len())..]
    }

    fn mention(&self) -> Option<&str> {
        self.word().strip_prefix('@').filter(|_| !self.text().starts_with('!'))
    }

    fn complete(&mut self) -> Typed {
        self.selected = 0;
        self.candidates = match (self.mention(), self.word().strip_prefix('/')) {
            (Some(query), _) => completion::files(&query.replace("\\ ", " "), &self.files),
            (_, Some(query)) if self.word() == self.text() => completion::commands(query, &self.commands),
            _ => Vec::new(),
        };
        let needs_files = self.mention().is_some() && !std::mem::replace(&mut self.files_asked, true);
        if needs_files { Typed::NeedsFiles } else { Typed::Taken }
    }

    fn accept(&mut self, entered: bool) -> Typed {
        let text = self.candidates.swap_remove(self.selected).text;
        let ready = entered && (text.starts_with('/') || text == self.word());
        let end = self.editor.before_cursor().len();
        let ending = if ready || text.ends_with('/') { "" } else { " " };
        self.editor.replace(end - self.word().len()..end, &(text + ending));
        if ready { Typed::Entered } else { self.complete() }
    }

    /// The text and the list of completions get `most_rows` each.
    pub fn draw(&mut self, style: Style, placeholder: &str, columns: usize, most_rows: usize) -> Drawn {
        let margin = Margin::bar(span("┃ ", if self.text().starts_with('!') { SHELL } else { style }));
        if let Some(Search { query, found }) = &mut self.search {
            let text = found.map_or("", |index| &self.history.prompts()[index]);
            let rows = margin.prose(text, PLAIN, columns).into_iter().take(most_rows).collect();
            let label =
                if found.is_none() && !query.text().is_empty() { "  no match: " } else { "  search: " };
            let mut drawn = Drawn { rows, cursor: None };
            drawn.append(query.draw(&Margin::bullet(span(label, ACCENT)), columns, 1));
            return drawn;
        }
        let mut drawn = self.editor.draw(&margin, columns, most_rows);
        if self.text().is_empty() {
            drawn.rows[0].push_span(span(placeholder, MUTED));
        }
        drawn.rows.extend(self.candidate_rows(columns, most_rows));
        drawn
    }

    fn candidate_rows(&self, columns: usize, most_rows: usize) -> Vec<Row> {
        let name_width = |candidate: &Candidate| width(&[span(&candidate.text, PLAIN)]);
        let widest = self.candidates.iter().map(name_width).max().unwrap_or(0);
        let row = |index: usize| {
            let candidate = &self.candidates[index];
            let (mark, style) = if index == self.selected { ("› ", ACCENT.bold()) } else { ("  ", PLAIN) };
            let mut spans = vec![span(format!("{mark}{}", candidate.text), style)];
            if !candidate.detail.is_empty() {
                spans.extend([spaces(widest + 2 - name_width(candidate)), span(&candidate.detail, MUTED)]);
            }
            fit(&spans, columns).into()
        };
        window(self.selected, self.candidates.len(), SHOWN_CANDIDATES.min(most_rows)).map(row).collect()
    }
}
