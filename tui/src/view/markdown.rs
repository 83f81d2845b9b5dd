//! Markdown, settled piece by piece as it is written.

use pulldown_cmark::{CodeBlockKind, Event, HeadingLevel, Options, Parser, Tag, TagEnd};
use ratatui::style::Style;

use super::highlight::Highlighter;
use super::table::Table;
use super::text::{Break, Margin, Row, Spans, span};
use super::theme::{ACCENT, MUTED, PLAIN, STRONG};

const INDENT: usize = 2;
/// Deeper lists and quotes are not indented further.
const DEEPEST: usize = 8;

pub fn render(source: &str, columns: usize) -> Vec<Row> {
    Stream::default().rest(source, columns)
}

/// How much of a growing text has been given out for good. The count is of pieces, not rows, so the
/// width may change at any time.
#[derive(Default)]
pub struct Stream {
    /// Where the outermost block that is still open starts.
    start: usize,
    given: usize,
    highlighter: Highlighter,
}

impl Stream {
    /// The new rows that nothing written later can change.
    pub fn settle(&mut self, source: &str, columns: usize) -> Vec<Row> {
        let open = &source[self.start..];
        let pieces = parse(&open[..open.rfind('\n').map_or(0, |end| end + 1)]);
        let Some(last) = pieces.last() else { return Vec::new() };
        let settled = pieces.len() - usize::from(!matches!(last.body, Body::Code { .. }));
        let new = pieces.get(self.given..settled).unwrap_or_default();
        let rows = new.iter().flat_map(|piece| piece.draw(columns, &mut self.highlighter)).collect();
        self.given = settled.max(self.given) - pieces.partition_point(|piece| piece.block < last.block);
        self.start += last.block;
        rows
    }

    /// All that is not yet settled, as it stands.
    pub fn rest(&self, source: &str, columns: usize) -> Vec<Row> {
        let mut highlighter = self.highlighter.clone();
        let pieces = parse(&source[self.start..]);
        pieces.iter().skip(self.given).flat_map(|piece| piece.draw(columns, &mut highlighter)).collect()
    }
}

/// A paragraph, a table or one line of code.
struct Piece {
    /// The start of the line on which its outermost block starts.
    block: usize,
    blank_before: bool,
    margin: Margin,
    body: Body,
}

enum Body {
    Prose(Spans),
    /// The first line of a block names its language.
    Code {
        line: String,
        language: Option<String>,
    },
    Table(Table),
    Rule,
}

impl Piece {
    fn draw(&self, columns: usize, highlighter: &mut Highlighter) -> Vec<Row> {
        let margin = &self.margin;
        let rows = match &self.body {
            Body::Prose(spans) => margin.wrap(spans, columns, Break::Words),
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

fn parse(source: &str) -> Vec<Piece> {
    let mut builder = Builder::default();
    let mut depth = 0_usize;
    // Without strikethrough: a tilde is far more often "about" or the home folder.
    for (event, range) in
        Parser::new_ext(source, Options::ENABLE_TABLES | Options::ENABLE_TASKLISTS).into_offset_iter()
    {
        if depth == 0 {
            builder.block = source[..range.start].rfind('\n').map_or(0, |end| end + 1);
            builder.blank_before = true;
        }
        match event {
            Event::Start(Tag::Emphasis) | Event::End(TagEnd::Emphasis) if is_code(source, range.start) => {
                builder.add(&source[range][..1], PLAIN);
            }
            Event::Start(Tag::Strong) | Event::End(TagEnd::Strong) if is_code(source, range.start) => {
                builder.add(&source[range][..2], PLAIN);
            }
            Event::Start(tag) => {
                depth += 1;
                builder.start(tag);
            }
            Event::End(tag) => {
                depth = depth.saturating_sub(1);
                builder.end(tag);
            }
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => builder.add(&text, PLAIN),
            Event::Code(code) => builder.add(&code, ACCENT),
            Event::SoftBreak | Event::HardBreak => builder.add("\n", PLAIN),
            Event::TaskListMarker(done) => builder.add(if done { "[x] " } else { "[ ] " }, MUTED),
            Event::Rule => {
                builder.end_prose();
                builder.push(Body::Rule);
            }
            Event::InlineMath(_) | Event::DisplayMath(_) | Event::FootnoteReference(_) => {}
        }
    }
    builder.pieces
}

/// Whether the marks of emphasis there belong to something like `__init__.py`, `a*b*c` or `src/*.rs`.
fn is_code(source: &str, at: usize) -> bool {
    source[at..].starts_with("__")
        || source[..at].ends_with(|before: char| before.is_ascii_alphanumeric() || before == '/')
}

#[derive(Default)]
struct Builder {
    pieces: Vec<Piece>,
    block: usize,
    blank_before: bool,
    margins: Vec<Margin>,
    /// The next number of each open list.
    lists: Vec<Option<u64>>,
    styles: Vec<Style>,
    /// The address of each open link, and where its text starts.
    links: Vec<(String, usize)>,
    spans: Spans,
    language: String,
    table: Table,
}

impl Builder {
    fn add(&mut self, text: &str, style: Style) {
        self.spans.push(span(text, self.styles.last().unwrap_or(&PLAIN).patch(style)));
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
        self.pieces.push(Piece { block: self.block, blank_before, margin, body });
    }

    fn end_prose(&mut self) {
        if !self.spans.is_empty() {
            let spans = std::mem::take(&mut self.spans);
            self.push(Body::Prose(spans));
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

    fn start(&mut self, tag: Tag) {
        match tag {
            Tag::Paragraph | Tag::HtmlBlock => self.start_block(),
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
                    CodeBlockKind::Fenced(info) => {
                        info.split([' ', ',', ':']).next().unwrap_or_default().into()
                    }
                    CodeBlockKind::Indented => String::new(),
                };
            }
            Tag::List(first) => {
                self.end_prose();
                self.lists.push(first);
            }
            Tag::Item => {
                let bullet = match self.lists.last_mut() {
                    Some(Some(number)) => format!("{}. ", std::mem::replace(number, *number + 1)),
                    _ => "• ".to_owned(),
                };
                self.margins.push(Margin::bullet(span(bullet, MUTED)));
            }
            Tag::Table(alignments) => {
                self.start_block();
                self.table = Table { alignments, rows: Vec::new() };
            }
            Tag::TableHead => {
                self.table.rows.push(Vec::new());
                self.style(STRONG);
            }
            Tag::TableRow => self.table.rows.push(Vec::new()),
            Tag::Emphasis => self.style(Style::new().italic()),
            Tag::Strong => self.style(STRONG),
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                self.links.push((dest_url.into_string(), self.spans.len()));
                self.style(Style::new().underlined());
            }
            _ => {}
        }
    }

    fn end(&mut self, tag: TagEnd) {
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
                let (code, mut language) = (self.text_from(0), Some(std::mem::take(&mut self.language)));
                self.spans.clear();
                code.lines()
                    .for_each(|line| self.push(Body::Code { line: line.into(), language: language.take() }));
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::view::text::plain;

    const SAMPLE: &str = "# Disks\n\nThe **root** disk is *nearly* full, at ~90% of `/dev/sda1`; see [the manual](https://example.org).\n\
        A second line.\n\n1. Clean up\n   - old logs\n   - [x] the 漢字 cache\n\n   Then look again.\n2. Run:\n   ```sh\n   df -h # again\n   ```\n\n\
        > Quoted\n> text\n\n| Mount | Use | Note |\n|---|--:|---|\n| / | 90% | a long remark that has to wrap in a narrow terminal |\n| /home | 5% | fine |\n\n\
        ```rust\n/* a comment\n   of two lines */\n\nfn main() { println!(\"hi\"); }\n```\n---\nDone <b>now</b>.";

    #[test]
    fn everything_is_drawn_at_60_columns() {
        insta::assert_snapshot!(plain(&render(SAMPLE, 60)));
    }

    #[test]
    fn a_table_too_wide_to_read_becomes_a_list() {
        let table = "| First | Second | Third |\n|---|---|---|\n| aaaaaaaaa | bbbbbbbbb | ccccccccc |\n";
        assert_eq!(
            plain(&render(table, 24)),
            "\n  First: aaaaaaaaa\n  Second: bbbbbbbbb\n  Third: ccccccccc\n"
        );
    }

    #[test]
    fn names_sums_and_patterns_keep_their_marks() {
        for text in ["see __init__.py", "2*3*4", "a**2 + b**2", "src/*.rs and tests/*.rs"] {
            assert_eq!(plain(&render(text, 60)).trim(), text);
        }
        assert_eq!(plain(&render("**a** (*b*) _c_ 漢**字**", 60)).trim(), "a (b) c 漢字");
    }

    #[test]
    fn code_is_coloured_across_lines() {
        let rows = render(SAMPLE, 60);
        let style_of =
            |text: &str| rows.iter().flatten().find(|span| span.content.contains(text)).unwrap().style;
        assert_eq!(style_of("of two lines"), MUTED);
        assert_eq!(style_of("fn"), Style::new().magenta());
    }

    #[test]
    fn however_it_arrives_it_reads_the_same() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20 {
            let (mut stream, mut rows, mut end) = (Stream::default(), Vec::new(), 0);
            while end < SAMPLE.len() {
                end = SAMPLE.ceil_char_boundary(end + random.usize(1..12));
                rows.extend(stream.settle(&SAMPLE[..end], 60));
                assert!(stream.rest(&SAMPLE[..end], 60).len() <= 9, "little stays live");
            }
            rows.extend(stream.rest(SAMPLE, 60));
            assert_eq!(rows, render(SAMPLE, 60));
        }
    }

    #[test]
    fn no_markup_can_break_a_stream() {
        let pieces = [
            "\n", "\n", "\n\n", "- ", "1. ", "> ", "```", "    ", "|a|b|", "|-|-|", "---", "**", "x",
            "[y]: z", "<p>", "\r",
        ];
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..2000 {
            let (mut stream, mut source, mut shown) = (Stream::default(), String::new(), String::new());
            for _ in 0..25 {
                source += pieces[random.usize(..pieces.len())];
                shown += &plain(&stream.settle(&source, 30));
            }
            source += "\n\nend";
            assert!((shown + &plain(&stream.rest(&source, 30))).contains("end"), "{source:?}");
        }
    }
}
