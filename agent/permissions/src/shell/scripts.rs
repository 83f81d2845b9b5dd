//! The little languages of sed and awk, read just far enough to find what writes or runs.

use std::iter::Peekable;
use std::str::Chars;

use super::effects::{Part, Reach};
use super::state::{Arg, State};
use super::table::Language;

type Text<'a> = Peekable<Chars<'a>>;

#[derive(Debug, Default, PartialEq)]
struct Files {
    read: Vec<String>,
    written: Vec<String>,
}

pub(super) fn follow(language: Language, sources: &[&Arg], part: &mut Part, state: &State) {
    let lines: Option<Vec<&str>> = sources.iter().map(|source| source.value()).collect();
    let files = lines.and_then(|lines| match language {
        Language::Sed => sed(&mut lines.join("\n").chars().peekable()),
        Language::Awk => awk(&mut lines.join("\n").chars().peekable()),
    });
    let Some(files) = files else { return part.obscure("its script may run commands or write files") };
    files.read.into_iter().for_each(|file| part.read(&Arg::known(file), Reach::File, state));
    files.written.into_iter().for_each(|file| part.write(&Arg::known(file), Reach::File, state));
}

fn take_while(text: &mut Text, wanted: impl Fn(char) -> bool) -> String {
    std::iter::from_fn(|| text.next_if(|&c| wanted(c))).collect()
}

/// Reads past the closing `end`, which is text when escaped or, in a regular expression, between brackets.
fn delimited(text: &mut Text, end: char, is_regex: bool) -> Option<String> {
    let mut inside = String::new();
    loop {
        match text.next()? {
            c if c == end => return Some(inside),
            '\\' => inside.extend(['\\', text.next()?]),
            '[' if is_regex => {
                text.next_if_eq(&'^');
                text.next_if_eq(&']');
                loop {
                    match text.next()? {
                        ']' => break,
                        '[' if text.next_if_eq(&':').is_some() => drop(delimited(text, ']', false)?),
                        _ => {}
                    }
                }
            }
            c => inside.push(c),
        }
    }
}

fn sed(text: &mut Text) -> Option<Files> {
    let mut files = Files::default();
    let rest_of_line = |text: &mut Text| take_while(text, |c| c != '\n').trim_start().to_owned();
    while let Some(c) = text.next() {
        match c {
            '/' => drop(delimited(text, '/', true)?),
            '\\' => {
                let end = text.next()?;
                delimited(text, end, true)?;
            }
            's' | 'y' => {
                let end = text.next()?;
                delimited(text, end, c == 's')?;
                delimited(text, end, false)?;
                // The flags `e` and `w` are left to be read as the commands they match.
                take_while(text, |c| c.is_ascii_digit() || "gpiImM ".contains(c));
            }
            'a' | 'i' | 'c' => {
                while let Some(c) = text.next().filter(|&c| c != '\n') {
                    text.next_if(|_| c == '\\');
                }
            }
            ':' | 'b' | 't' | 'T' => {
                take_while(text, |c| c == ' ');
                take_while(text, |c| !c.is_whitespace() && !";}".contains(c));
            }
            '#' => drop(rest_of_line(text)),
            'r' | 'R' => files.read.push(rest_of_line(text)),
            'w' | 'W' => files.written.push(rest_of_line(text)),
            c if c.is_ascii_digit() || c.is_whitespace() || "$,~+!;{}IM=dDgGhHlnNpPqQxzF".contains(c) => {}
            _ => return None,
        }
    }
    Some(files)
}

fn awk(text: &mut Text) -> Option<Files> {
    let mut files = Files::default();
    // In a print statement, a `>` outside parentheses redirects.
    let mut print_depth = None;
    let mut depth = 0_usize;
    let mut after_value = false;
    let mut previous = ';';
    while let Some(c) = text.next() {
        let follows_value = std::mem::take(&mut after_value);
        match c {
            ' ' | '\t' => after_value = follows_value,
            '\\' => after_value = text.next_if_eq(&'\n').map(|_| follows_value)?,
            '#' => drop(take_while(text, |c| c != '\n')),
            '"' => after_value = delimited(text, '"', false).map(|_| true)?,
            '/' if !follows_value => after_value = delimited(text, '/', true).map(|_| true)?,
            // After `if (…)` a regular expression could start here, and a quote in it would mislead us.
            '/' if previous == ')'
                && text.clone().find(|c| "/\"#".contains(*c)).is_some_and(|c| c != '/') =>
            {
                let line = take_while(&mut text.clone(), |c| c != '\n');
                (!line.contains(['|', '>']) && !line.contains("system")).then_some(())?;
            }
            '|' => drop(text.next_if_eq(&'|')?),
            '@' => return None,
            '(' | '[' => depth += 1,
            ')' | ']' => (depth, after_value) = (depth.checked_sub(1)?, true),
            '+' | '-' if text.next_if_eq(&c).is_some() => after_value = follows_value,
            '\n' if ",&|?:".contains(previous) => continue,
            ';' | '\n' | '}' => print_depth = None,
            '>' if print_depth == Some(depth) => {
                text.next_if_eq(&'>');
                take_while(text, |c| c == ' ');
                text.next_if_eq(&'"')?;
                let name = delimited(text, '"', false)?;
                take_while(text, |c| c == ' ');
                let is_plain = text.peek().is_none_or(|c| ";}\n".contains(*c)) && !name.contains('\\');
                files.written.push(Some(name).filter(|name| is_plain && !name.starts_with("/inet"))?);
            }
            c if c.is_ascii_digit() || c == '.' => after_value = true,
            c if c.is_alphabetic() || c == '_' => {
                match format!("{c}{}", take_while(text, |c| c.is_alphanumeric() || c == '_')).as_str() {
                    "system" | "getline" | "ARGV" => return None,
                    "print" | "printf" => print_depth = Some(depth),
                    "return" | "else" | "do" | "in" | "case" | "exit" => {}
                    _ => after_value = true,
                }
            }
            _ => {}
        }
        if !" \t".contains(c) {
            previous = c;
        }
    }
    Some(files)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(read: fn(&mut Text) -> Option<Files>, script: &str) -> Option<Vec<String>> {
        read(&mut script.chars().peekable()).map(|files| files.written)
    }

    #[test]
    fn sed_scripts() {
        for script in
            ["s/we/ew/g", "1,20p;/w x/d", "s|[|]|w|2", "$a\\\nw text", ":e;N;be", "/[[:alpha:]/]/I!d"]
        {
            assert_eq!(written(sed, script), Some(vec![]), "{script}");
        }
        for script in ["w out", "s/a/b/gw out", "/a/{p;W out", "a text\nw out", ":a w out"] {
            assert_eq!(written(sed, script), Some(vec!["out".into()]), "{script}");
        }
        for script in ["e date", "s/a/date/e", "s/a/b", "1{e\n}"] {
            assert_eq!(written(sed, script), None, "{script}");
        }
    }

    #[test]
    fn awk_scripts() {
        let harmless = [
            "$3 > 5 || /a|b/ { print ($1 > 2), \"a|b > c\" }",
            "{ s += $2 } END { printf \"%d\\n\", s / NR }",
            "{ print $1; if ($2 > 1) n++ }",
        ];
        for script in harmless {
            assert_eq!(written(awk, script), Some(vec![]), "{script}");
        }
        for script in ["{ print > \"out\" }", "{ printf(\"a\") >> \"out\"; }", "{ print 1,\n 2 > \"out\" }"] {
            assert_eq!(written(awk, script), Some(vec!["out".into()]), "{script}");
        }
        let unknown = [
            "{ print > $1 }",
            "{ print > \"a\" $1 }",
            "{ print | \"sh\" }",
            "{ n++ / 2; system(\"x\"); n / 2 }",
            "{ if (1) /\"/; system(\"x\"); /\"/ }",
        ];
        for script in unknown {
            assert_eq!(written(awk, script), None, "{script}");
        }
    }
}
