//! From Markdown to pieces that can be drawn one at a time.

use std::collections::BTreeMap;
use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, HeadingLevel, Options, Parser, Tag, TagEnd};
use ratatui::style::Style;

use super::highlight::Highlighter;
use super::table::Table;
use super::text::{Break, Cell, Margin, Row, Spans, cells_of, joined, rows_of, span};
use super::theme::{ACCENT, MUTED, PLAIN, STRONG};

const INDENT: usize = 2;
/// Deeper lists and quotes are not indented further.
const DEEPEST: usize = 8;
/// A table's widths depend on all its rows, so a longer one is drawn as several, each with the heading.
const TABLE_ROWS: usize = 50;

/// For each list, by its offset: how many items have been cut out after its first.
pub type CutItems = BTreeMap<usize, u64>;

pub struct Parsed {
    pub pieces: Vec<Piece>,
    pub series: Vec<Series>,
}

/// The like parts of one element: a list's items, a block's lines, a quote's paragraphs.
pub struct Series {
    /// Where the element starts.
    pub start: usize,
    pub is_list: bool,
    parts: Vec<Part>,
}

struct Part {
    /// The start of its first line.
    line: usize,
    /// The indentation and quote marks that decide what a block belongs to. `None` for a mere line.
    prefix: Option<String>,
}

impl Series {
    /// The most that can be cut out before `limit` so that the rest reads the same, and how many parts that is.
    pub fn middle(&self, limit: usize) -> Option<(Range<usize>, usize)> {
        let parts = self.parts.get(1..)?;
        let count = parts.iter().rposition(|part| part.line <= limit && part.prefix == parts[0].prefix)?;
        Some((parts[0].line..parts[count].line, count))
    }
}

/// A line of prose or code, a table or a rule.
pub struct Piece {
    /// The start of the line on which its outermost block starts.
    pub block: usize,
    /// The start of its last line.
    pub line: usize,
    blank_before: bool,
    margin: Margin,
    pub body: Body,
}

pub enum Body {
    Prose {
        spans: Spans,
        ends_paragraph: bool,
    },
    /// The first line of a block names its language.
    Code {
        line: String,
        language: Option<String>,
    },
    Table(Table),
    Rule,
}

impl Piece {
    /// Where the rows of unfinished prose end that more text cannot change, counting cells and starting at `from`.
    pub fn steady_until(&self, from: usize, columns: usize) -> usize {
        let Body::Prose { spans, .. } = &self.body else { return from };
        let cells: Vec<_> = cells_of(spans).skip(from).collect();
        let mark = (0..cells.len()).find(|&at| may_open(&cells, at));
        let rows = rows_of(&cells[..mark.unwrap_or(cells.len())], self.margin.room(columns), Break::Words);
        // The last word can still shrink, and go back to the row before.
        from + rows[rows.len().saturating_sub(2)].start
    }

    /// Of prose, only those cells.
    pub fn draw_part(&self, part: Range<usize>, columns: usize, highlighter: &mut Highlighter) -> Vec<Row> {
        let Body::Prose { spans, .. } = &self.body else { return self.draw(columns, highlighter) };
        let cells: Vec<_> = cells_of(spans).take(part.end).skip(part.start).collect();
        let first = if part.start == 0 { &self.margin.first } else { &self.margin.rest };
        let piece = Self {
            blank_before: self.blank_before && part.start == 0,
            margin: Margin { first: first.clone(), rest: self.margin.rest.clone() },
            body: Body::Prose { spans: joined(&cells), ends_paragraph: false },
            ..*self
        };
        piece.draw(columns, highlighter)
    }

    pub fn draw(&self, columns: usize, highlighter: &mut Highlighter) -> Vec<Row> {
        let margin = &self.margin;
        let rows = match &self.body {
            Body::Prose { spans, .. } => margin.wrap(spans, columns, Break::Words),
            Body::Code { line, language } => {
                if let Some(language) = language {
                    *highlighter = Highlighter::new(language);
                }
                margin.clone().then(&Margin::indent(INDENT)).wrap(
                    &highlighter.line(line),
                    columns,
                    Break::Anywhere,
                )
            }
            Body::Table(table) => margin.around(table.draw(margin.room(columns))),
            Body::Rule => margin.around([vec![span("─".repeat(margin.room(columns).min(40)), MUTED)]]),
        };
        self.blank_before.then(Row::default).into_iter().chain(rows).collect()
    }
}

pub fn parse(source: &str, cut_items: &CutItems) -> Parsed {
    let lines = std::iter::once(0).chain(source.match_indices('\n').map(|(end, _)| end + 1)).collect();
    let mut builder = Builder { source, lines, cut_items: cut_items.clone(), ..Builder::default() };
    // Without strikethrough: a tilde is far more often "about" or the home folder.
    for (event, range) in
        Parser::new_ext(source, Options::ENABLE_TABLES | Options::ENABLE_TASKLISTS).into_offset_iter()
    {
        if builder.open.is_empty() {
            builder.block = builder.line_of(range.start);
            builder.blank_before = true;
        }
        if !matches!(event, Event::Start(_) | Event::End(_) | Event::Rule) {
            builder.line = builder.line_of(range.end.saturating_sub(1));
        }
        match event {
            Event::Start(Tag::Emphasis) | Event::End(TagEnd::Emphasis) if is_code(source, range.start) => {
                builder.add(&source[range][..1], PLAIN);
            }
            Event::Start(Tag::Strong) | Event::End(TagEnd::Strong) if is_code(source, range.start) => {
                builder.add(&source[range][..2], PLAIN);
            }
            Event::Start(tag) => {
                let is_list = matches!(tag, Tag::List(_));
                builder.start(tag, range.start);
                builder.open.push(Series { start: range.start, is_list, parts: Vec::new() });
            }
            Event::End(tag) => {
                builder.end(tag, range.start);
                builder.series.extend(builder.open.pop().filter(|series| series.parts.len() > 2));
            }
            // Its first lines may have been printed before its end was written.
            Event::Code(_) | Event::InlineHtml(_) if source[range.clone()].contains('\n') => {
                builder.add_lines(range)
            }
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => builder.add(&text, PLAIN),
            Event::Code(code) => builder.add(&code, ACCENT),
            Event::SoftBreak | Event::HardBreak => {
                builder.end_line(false);
                builder.mark(builder.line_of(range.end), None);
            }
            Event::TaskListMarker(done) => builder.add(if done { "[x] " } else { "[ ] " }, MUTED),
            Event::Rule => {
                builder.end_prose();
                builder.line = builder.line_of(range.start);
                builder.push(Body::Rule);
            }
            Event::InlineMath(_) | Event::DisplayMath(_) | Event::FootnoteReference(_) => {}
        }
    }
    Parsed { pieces: builder.pieces, series: builder.series }
}

/// The indentation and quote marks.
pub fn prefix_of(line: &str) -> String {
    line.chars().take_while(|next| " \t>".contains(*next)).collect()
}

/// Whether that cell is a mark which is shown as itself, and may yet turn out to open something.
fn may_open(cells: &[Cell], at: usize) -> bool {
    let is_in_word = cells[..at].last().is_some_and(|cell| cell.text.chars().all(char::is_alphanumeric));
    let stands_alone = cells.get(at + 1).is_some_and(|cell| cell.text == " ");
    cells[at].style.fg != ACCENT.fg
        && match &*cells[at].text {
            "`" | "[" | "|" => true,
            "*" | "<" => !stands_alone,
            "_" => !stands_alone && !is_in_word,
            _ => false,
        }
}

/// Whether the marks of emphasis there belong to something like `__init__.py`, `a*b*c` or `src/*.rs`.
fn is_code(source: &str, at: usize) -> bool {
    source[at..].starts_with("__")
        || source[..at].ends_with(|before: char| before.is_ascii_alphanumeric() || before == '/')
}

#[derive(Default)]
struct Builder<'a> {
    source: &'a str,
    /// Where each line starts.
    lines: Vec<usize>,
    cut_items: CutItems,
    pieces: Vec<Piece>,
    series: Vec<Series>,
    /// One for each element that has not ended.
    open: Vec<Series>,
    block: usize,
    line: usize,
    blank_before: bool,
    margins: Vec<Margin>,
    /// The next number of each open list.
    lists: Vec<Option<u64>>,
    styles: Vec<Style>,
    /// The address of each open link, and where its text starts.
    links: Vec<(String, usize)>,
    spans: Spans,
    /// Of a fenced block.
    language: Option<String>,
    table: Table,
}

impl Builder<'_> {
    fn line_number(&self, offset: usize) -> usize {
        self.lines.partition_point(|&start| start <= offset) - 1
    }

    fn line_of(&self, offset: usize) -> usize {
        self.lines[self.line_number(offset)]
    }

    fn mark(&mut self, line: usize, prefix: Option<String>) {
        if let Some(series) = self.open.last_mut() {
            series.parts.push(Part { line, prefix });
        }
    }

    fn mark_block(&mut self, offset: usize) {
        let line = self.line_of(offset);
        self.mark(line, Some(prefix_of(&self.source[line..])));
    }

    fn add(&mut self, text: &str, style: Style) {
        self.spans.push(span(text, self.styles.last().unwrap_or(&PLAIN).patch(style)));
    }

    fn add_lines(&mut self, range: Range<usize>) {
        for (index, line) in self.source[range.clone()].lines().enumerate() {
            if index > 0 {
                self.end_line(false);
            }
            self.line = self.lines[self.line_number(range.start) + index];
            self.add(line.trim_start_matches([' ', '\t', '>']), PLAIN);
        }
    }

    fn style(&mut self, style: Style) {
        self.styles.push(self.styles.last().unwrap_or(&PLAIN).patch(style));
    }

    fn push(&mut self, body: Body) {
        let mut margin = Margin::indent(INDENT);
        for level in self.margins.iter_mut().take(DEEPEST) {
            margin = margin.then(level);
            level.first.clone_from(&level.rest);
        }
        let blank_before = std::mem::take(&mut self.blank_before);
        self.pieces.push(Piece { block: self.block, line: self.line, blank_before, margin, body });
    }

    fn end_prose(&mut self) {
        self.end_line(true);
    }

    fn end_line(&mut self, ends_paragraph: bool) {
        if !self.spans.is_empty() {
            let spans = std::mem::take(&mut self.spans);
            self.push(Body::Prose { spans, ends_paragraph });
        }
    }

    fn text_from(&self, first: usize) -> String {
        self.spans.iter().skip(first).map(|span| &*span.content).collect()
    }

    /// Items follow each other closely; anything else is set off by a blank row.
    fn start_block(&mut self) {
        self.end_prose();
        self.blank_before |= self.margins.last().is_none_or(|margin| margin.first == margin.rest);
    }

    fn start(&mut self, tag: Tag, offset: usize) {
        match tag {
            Tag::Paragraph => {
                self.start_block();
                self.mark_block(offset);
            }
            Tag::HtmlBlock => self.start_block(),
            Tag::Heading { level, .. } => {
                self.start_block();
                self.style(if level <= HeadingLevel::H2 { STRONG.patch(ACCENT) } else { STRONG });
            }
            Tag::BlockQuote(_) => {
                self.start_block();
                self.margins.push(Margin::bar(span("│ ", MUTED)));
            }
            Tag::CodeBlock(kind) => {
                self.start_block();
                self.language = match kind {
                    CodeBlockKind::Fenced(info) => info.split([' ', ',', ':']).next().map(str::to_owned),
                    CodeBlockKind::Indented => None,
                };
            }
            Tag::List(first) => {
                self.end_prose();
                self.lists.push(first);
            }
            Tag::Item => {
                self.mark_block(offset);
                let cut = self.open.last().and_then(|list| self.cut_items.remove(&list.start)).unwrap_or(0);
                let bullet = match self.lists.last_mut() {
                    Some(Some(number)) => format!("{}. ", std::mem::replace(number, *number + 1 + cut)),
                    _ => "• ".to_owned(),
                };
                self.margins.push(Margin::bullet(span(bullet, MUTED)));
            }
            Tag::Table(alignments) => {
                self.start_block();
                self.line = self.line_of(offset);
                self.table = Table { alignments, rows: Vec::new() };
            }
            Tag::TableHead => {
                self.table.rows.push(Vec::new());
                self.style(STRONG);
            }
            Tag::TableRow => {
                if self.table.rows.len() > TABLE_ROWS {
                    let full =
                        Table { alignments: self.table.alignments.clone(), rows: self.table.rows.clone() };
                    self.table.rows.truncate(1);
                    self.push(Body::Table(full));
                    self.blank_before = true;
                }
                self.line = self.line_of(offset);
                if self.table.rows.len() == 1 {
                    self.mark(self.line, None);
                }
                self.table.rows.push(Vec::new());
            }
            Tag::Emphasis => self.style(Style::new().italic()),
            Tag::Strong => self.style(STRONG),
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                self.links.push((dest_url.into_string(), self.spans.len()));
                self.style(Style::new().underlined());
            }
            _ => {}
        }
    }

    fn end(&mut self, tag: TagEnd, offset: usize) {
        match tag {
            TagEnd::Paragraph => self.end_prose(),
            TagEnd::Heading(_) => {
                self.styles.pop();
                self.end_prose();
            }
            TagEnd::BlockQuote(_) | TagEnd::Item => {
                self.end_prose();
                self.margins.pop();
            }
            TagEnd::CodeBlock | TagEnd::HtmlBlock => {
                let first = self.line_number(offset) + usize::from(self.language.is_some());
                let (code, mut language) =
                    (self.text_from(0), Some(self.language.take().unwrap_or_default()));
                self.spans.clear();
                for (number, line) in (first..).zip(code.lines()) {
                    self.line = self.lines.get(number).copied().unwrap_or(self.source.len());
                    self.mark(self.line, None);
                    self.push(Body::Code { line: line.into(), language: language.take() });
                }
            }
            TagEnd::List(_) => drop(self.lists.pop()),
            TagEnd::Table => {
                let table = std::mem::take(&mut self.table);
                self.push(Body::Table(table));
            }
            TagEnd::TableCell => {
                let cell = std::mem::take(&mut self.spans);
                self.table.rows.last_mut().into_iter().for_each(|row| row.push(cell.clone()));
            }
            TagEnd::TableHead | TagEnd::Emphasis | TagEnd::Strong => drop(self.styles.pop()),
            TagEnd::Link | TagEnd::Image => {
                self.styles.pop();
                if let Some((address, _)) =
                    self.links.pop().filter(|(address, first)| *address != self.text_from(*first))
                {
                    self.add(&format!(" ({address})"), MUTED);
                }
            }
            _ => {}
        }
    }
}
