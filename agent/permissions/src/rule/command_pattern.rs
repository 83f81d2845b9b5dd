//! The specifier of a shell rule: `git status`, `npm run *`.

use crate::shell::Part;

#[derive(Clone, Debug)]
pub(crate) struct CommandPattern {
    /// Leading `NAME=value` words, which the analysis makes into parts of their own.
    assignments: Vec<String>,
    /// The remaining words without their quotes, joined by single spaces.
    command: String,
}

impl CommandPattern {
    pub fn new(text: &str) -> Self {
        let text = text.strip_suffix(":*").unwrap_or(text);
        let unquoted = brush_parser::unquote_str(text);
        let words: Vec<&str> = unquoted.split_whitespace().collect();
        let (assignments, command) =
            words.split_at(words.iter().take_while(|word| word.contains('=')).count());
        Self {
            assignments: assignments.iter().map(|&word| word.to_owned()).collect(),
            command: command.join(" "),
        }
    }

    /// Whether it allows the part.
    pub fn names(&self, part: &Part) -> bool {
        part.forms
            .iter()
            .any(|form| self.matches(form) || self.assignments.iter().any(|a| Self::wildcard(a, form)))
    }

    /// Whether it restricts the part, however that is spelled.
    pub fn catches(&self, part: &Part) -> bool {
        if self.command.is_empty() {
            return self.names(part);
        }
        part.forms.iter().chain(&part.aliases).any(|form| self.matches(form))
    }

    /// Whether the pattern has this very word, and does not merely match it.
    pub fn spells(&self, word: &str) -> bool {
        self.command.split(' ').any(|spelled| spelled.trim_end_matches('*') == word)
    }

    /// With no wildcard a pattern is a prefix of whole words, and a final ` *` may match nothing.
    fn matches(&self, form: &str) -> bool {
        let form = form.split_whitespace().collect::<Vec<_>>().join(" ");
        let stem = self.command.strip_suffix(" *");
        match stem.or((!self.command.contains('*')).then_some(&self.command)) {
            Some("") => false,
            Some(stem) => Self::wildcard(stem, &form) || Self::wildcard(&format!("{stem} *"), &form),
            None => Self::wildcard(&self.command, &form),
        }
    }

    /// `*` matches any text, and is the only special character.
    pub fn wildcard(pattern: &str, text: &str) -> bool {
        let Some((start, rest)) = pattern.split_once('*') else { return pattern == text };
        let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
        let inside = text.strip_prefix(start).and_then(|text| text.strip_suffix(end));
        inside
            .and_then(|inside| {
                middle.split('*').try_fold(inside, |text, piece| Some(text.split_once(piece)?.1))
            })
            .is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_at_word_boundaries() {
        let cases = [
            ("touch *", "touch", true),
            ("touch *", "touch a b", true),
            ("touch *", "touchy", false),
            ("touch ask*", "touch ask1", true),
            ("git  commit", "git commit -m x", true),
            ("git commit", "git commit-tree", false),
            ("npm run test:*", "npm run test unit", true),
            ("git * main", "git push origin main", true),
            ("git * main", "git push main2", false),
            ("echo \"a b\"", "echo a b", true),
            ("ab*ba", "aba", false),
        ];
        for (pattern, command, expected) in cases {
            assert_eq!(CommandPattern::new(pattern).matches(command), expected, "{pattern} on {command}");
        }
    }
}
