//! The way in to brush-parser. Its grammar backtracks and trusts its input, so the limits live here.

use brush_parser::word::{self, WordPiece};
use brush_parser::{ParserOptions, Token, ast};

const MAX_TOKENS: usize = 20_000;
const MAX_EXPANSIONS: usize = 2_000;
/// Of subshells, groups, loops and conditionals.
const MAX_BLOCK_DEPTH: usize = 16;
/// Of brackets and substitutions within one word.
const MAX_WORD_DEPTH: usize = 8;

pub(super) fn options() -> ParserOptions {
    // `bash -c` starts with extglob off.
    ParserOptions { enable_extended_globbing: false, ..ParserOptions::default() }
}

pub(super) fn parse_program(text: &str) -> Result<ast::Program, String> {
    check_text(text)?;
    let invalid = |error: &dyn std::fmt::Display| format!("it could not be parsed as bash ({error})");
    let tokens = brush_parser::uncached_tokenize_str(&padded(text), &options().tokenizer_options())
        .map_err(|error| invalid(&error))?;
    check_tokens(&tokens)?;
    brush_parser::parse_tokens(&separate_parentheses(tokens), &options()).map_err(|error| invalid(&error))
}

/// Adds blank lines, which mean nothing to bash, so that the tokenizer never meets the end of the text in the
/// midst of a here-document. It would loop for ever while awaiting an empty delimiter, and panic when it reads
/// past a bracket that it has replayed.
fn padded(text: &str) -> String {
    let lines = match text.matches("<<").count() {
        0 => 0,
        documents => documents + text.matches([')', '}', ']']).count() + 1,
    };
    text.to_owned() + &"\n".repeat(lines)
}

/// How quote characters in a piece of text are taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Quotes {
    Active,
    /// As in a here-document.
    Literal,
}

pub(super) fn parse_word(text: &str, quotes: Quotes) -> Result<Vec<WordPiece>, String> {
    check_word(text, quotes)?;
    let pieces = match quotes {
        Quotes::Active => word::parse(text, &options()),
        Quotes::Literal => word::parse_heredoc(text, &options()),
    };
    let pieces = pieces.map_err(|_| "a word in it could not be parsed as bash")?;
    Ok(pieces.into_iter().map(|piece| piece.piece).collect())
}

fn check_text(text: &str) -> Result<(), String> {
    if text.contains('\0') {
        return Err("it contains a NUL character".into());
    }
    if ["$(", "${", "$["].iter().map(|opener| text.matches(opener).count()).sum::<usize>() > MAX_EXPANSIONS {
        return Err(format!("it has more than {MAX_EXPANSIONS} expansions"));
    }
    if text.bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1 {
        return Err("it ends in a backslash".into());
    }
    Ok(())
}

fn check_tokens(tokens: &[Token]) -> Result<(), String> {
    if tokens.iter().filter(|token| token.to_str() != "\n").count() > MAX_TOKENS {
        return Err(format!("it has more than {MAX_TOKENS} words"));
    }
    let operator = |index: Option<usize>| match tokens.get(index?) {
        Some(Token::Operator(operator, _)) => Some(operator.as_str()),
        _ => None,
    };
    let (mut parentheses, mut blocks) = (0_usize, 0_usize);
    let mut starts_command = true;
    for (index, token) in tokens.iter().enumerate() {
        let text = token.to_str();
        if let Token::Operator(..) = token {
            match text {
                "(" => parentheses += 1,
                ")" => parentheses = parentheses.saturating_sub(1),
                _ => {}
            }
            starts_command = !text.contains(['<', '>']);
        } else if !matches!(operator(index.checked_sub(2)), Some("<<" | "<<-")) {
            check_word(text, Quotes::Active)?;
            let before_redirection = operator(Some(index + 1)).is_some_and(|op| op.starts_with(['<', '>']));
            if before_redirection && text.bytes().all(|b| b.is_ascii_digit()) && text.parse::<i32>().is_err()
            {
                return Err("a file descriptor in it is out of range".into());
            }
            match text {
                "{" => blocks += 1,
                "if" | "case" | "for" | "while" | "until" | "coproc" if starts_command => blocks += 1,
                "}" | "fi" | "esac" | "done" if starts_command => blocks = blocks.saturating_sub(1),
                "!" | "time" | "then" | "else" | "elif" | "do" => {}
                _ => starts_command = false,
            }
            starts_command |= text == "{";
        }
        if parentheses + blocks > MAX_BLOCK_DEPTH {
            return Err(format!("it is nested more than {MAX_BLOCK_DEPTH} deep"));
        }
    }
    Ok(())
}

/// Bounds the nesting within a word: the parser's time is exponential in it.
fn check_word(text: &str, quotes: Quotes) -> Result<(), String> {
    if text.split('~').skip(1).any(|rest| starts_with_long_number(rest.trim_start_matches(['+', '-']))) {
        return Err("a number in it is out of range".into());
    }
    // The closers awaited, each with the depth inside it.
    let mut open: Vec<(char, usize)> = Vec::new();
    let mut previous = ' ';
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        let (closer, depth) = open.last().copied().unwrap_or((' ', 0));
        let quoted = closer == '"' || (open.is_empty() && quotes == Quotes::Literal);
        match c {
            '\\' => drop(chars.next()),
            '\'' if !quoted && chars.as_str().contains('\'') => drop(chars.find(|&c| c == '\'')),
            ')' | '}' | ']' | '"' if c == closer => drop(open.pop()),
            '"' if !quoted => open.push(('"', depth)),
            '(' | '{' | '[' if !quoted || previous == '$' => open.push(match c {
                '(' => (')', depth + 1),
                '{' => ('}', depth + 1),
                // Each form of `${name[index]…}` parses the index anew.
                _ => (']', depth + if closer == '}' { 3 } else { 1 }),
            }),
            _ => {}
        }
        if open.last().is_some_and(|&(_, depth)| depth > MAX_WORD_DEPTH) {
            return Err(format!("a word in it is nested more than {MAX_WORD_DEPTH} deep"));
        }
        previous = c;
    }
    Ok(())
}

/// Whether the text starts with more digits than the parser's integers hold.
pub(super) fn starts_with_long_number(text: &str) -> bool {
    text.bytes().take(19).take_while(u8::is_ascii_digit).count() > 18
}

/// The parser takes `( (reboot) )` for arithmetic; bash does so only when the parentheses touch.
fn separate_parentheses(tokens: Vec<Token>) -> Vec<Token> {
    let mut separated: Vec<Token> = Vec::with_capacity(tokens.len());
    for token in tokens {
        if let (Some(Token::Operator(left, before)), Token::Operator(right, after)) =
            (separated.last(), &token)
            && left == right
            && matches!(left.as_str(), "(" | ")")
            && before.end.index != after.start.index
        {
            separated.push(Token::Operator("\n".into(), after.clone()));
        }
        separated.push(token);
    }
    separated
}
