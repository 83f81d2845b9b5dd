//! Colours for code, a line at a time.

use std::sync::LazyLock;

use ratatui::style::Style;
use syntect::easy::ScopeRangeIterator;
use syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxSet};

use super::text::{Spans, span};
use super::theme::{ACCENT, BAD, GOOD, MUTED, PLAIN, STRONG};

/// Grammars take quadratic time on minified code.
const LONGEST_LINE: usize = 500;

static SYNTAXES: LazyLock<SyntaxSet> = LazyLock::new(two_face::syntax::extra_newlines);
/// The first match for the innermost scope wins.
static STYLES: LazyLock<Vec<(Scope, Style)>> = LazyLock::new(|| {
    let (keyword, name) = (Style::new().magenta(), Style::new().blue());
    let styles = [
        ("comment", MUTED),
        ("entity.name.tag", name),
        ("meta.mapping.key", name),
        ("string", GOOD),
        ("constant", ACCENT),
        ("keyword.operator", PLAIN),
        ("keyword", keyword),
        ("storage", keyword),
        ("entity.name", name),
        ("support.function", name),
        ("support.macro", name),
        ("variable.function", name),
        ("support.type", ACCENT),
        ("markup.inserted", GOOD),
        ("markup.deleted", BAD),
        ("markup.heading", STRONG),
        ("meta.diff.range", ACCENT),
        ("meta.diff.header", STRONG),
    ];
    styles.into_iter().filter_map(|(scope, style)| Some((Scope::new(scope).ok()?, style))).collect()
});

/// The state of one block of code.
#[derive(Clone, Default)]
pub struct Highlighter(Option<(ParseState, ScopeStack)>);

impl Highlighter {
    /// `language` is a name or a file extension. Code in any other stays plain.
    pub fn new(language: &str) -> Self {
        let language = if matches!(language, "shell" | "console") { "bash" } else { language };
        let syntax = (!language.is_empty()).then(|| SYNTAXES.find_syntax_by_token(language)).flatten();
        Self(syntax.map(|syntax| (ParseState::new(syntax), ScopeStack::new())))
    }

    pub fn line(&mut self, line: &str) -> Spans {
        self.styled(line).unwrap_or_else(|| vec![span(line, PLAIN)])
    }

    fn styled(&mut self, line: &str) -> Option<Spans> {
        let (parser, stack) = self.0.as_mut().filter(|_| line.len() <= LONGEST_LINE)?;
        let whole = format!("{line}\n");
        let changes = parser.parse_line(&whole, &SYNTAXES).ok()?;
        let mut spans = Vec::new();
        for (range, change) in ScopeRangeIterator::new(&changes, &whole) {
            stack.apply(change).ok()?;
            let style = stack.as_slice().iter().rev().find_map(|&scope| {
                STYLES.iter().find(|(prefix, _)| prefix.is_prefix_of(scope)).map(|&(_, style)| style)
            });
            spans.push(span(whole[range].trim_end_matches('\n'), style.unwrap_or(PLAIN)));
        }
        Some(spans)
    }
}
