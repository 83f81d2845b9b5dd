//! Custom commands: prompts kept in files, with arguments, files and command output put into them.

mod shell;

use std::path::Path;

use serde::Deserialize;

use crate::library::{Fault, one_line};
use crate::text_file;

const ARGUMENTS: &str = "{{args}}";

pub(crate) struct CustomCommand {
    pub description: String,
    pieces: Vec<Piece>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Piece {
    Text(String),
    /// `!{command}`
    Shell(String),
    /// `@{path}`
    File(String),
}

#[derive(Default, Deserialize)]
struct Fields {
    description: Option<String>,
    prompt: Option<String>,
}

impl CustomCommand {
    pub fn parse(path: &Path, text: &str) -> Result<Self, Fault> {
        let (description, prompt) = if path.extension().is_some_and(|kind| kind.eq_ignore_ascii_case("toml"))
        {
            let Fields { description, prompt } = toml::from_str(text)?;
            (description, prompt.unwrap_or_default())
        } else {
            let (Fields { description, .. }, body) = text_file::front_matter(text)?;
            (description, body.to_owned())
        };
        let prompt = prompt.trim();
        let first_line = prompt.lines().next().ok_or("it has no prompt")?;
        Ok(Self {
            description: one_line(description.as_deref().unwrap_or(first_line)),
            pieces: split(prompt)?,
        })
    }

    /// The template was split before this, so nothing in the arguments can become a command or a file.
    pub fn with_arguments(&self, arguments: &str, cwd: &Path) -> Result<Vec<Piece>, String> {
        let fill = |piece: &Piece| match piece {
            Piece::Text(text) => Ok(Piece::Text(text.replace(ARGUMENTS, arguments))),
            Piece::File(path) => Ok(Piece::File(path.replace(ARGUMENTS, arguments))),
            Piece::Shell(command) => shell::command(command, arguments, cwd).map(Piece::Shell),
        };
        let mut pieces = self.pieces.iter().map(fill).collect::<Result<Vec<_>, _>>()?;
        let places =
            |(Piece::Text(text) | Piece::File(text) | Piece::Shell(text)): &Piece| text.contains(ARGUMENTS);
        if !arguments.is_empty() && !self.pieces.iter().any(places) {
            pieces.push(Piece::Text(format!("\n\n{arguments}")));
        }
        Ok(pieces)
    }
}

fn split(mut rest: &str) -> Result<Vec<Piece>, Fault> {
    let mut pieces = Vec::new();
    while let Some(start) = rest.as_bytes().windows(2).position(|pair| matches!(pair, b"!{" | b"@{")) {
        let (text, marked) = rest.split_at(start);
        let (opening, inside) = marked.split_at(2);
        let mut depth = 1_usize;
        let end = inside.find(|c| {
            depth = depth + usize::from(c == '{') - usize::from(c == '}');
            depth == 0
        });
        let end = end.ok_or_else(|| format!("a `{opening}` lacks its closing brace"))?;
        let content = inside[..end].trim().to_owned();
        pieces.push(Piece::Text(text.to_owned()));
        pieces.push(if opening == "!{" { Piece::Shell(content) } else { Piece::File(content) });
        rest = &inside[end + 1..];
    }
    pieces.push(Piece::Text(rest.to_owned()));
    Ok(pieces)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pieces(template: &str, arguments: &str) -> Vec<Piece> {
        CustomCommand::parse(Path::new("a.md"), template)
            .unwrap()
            .with_arguments(arguments, Path::new("/"))
            .unwrap()
    }

    #[test]
    fn arguments_never_become_markup() {
        let text = |text: &str| Piece::Text(text.into());
        assert_eq!(
            pieces("Fix {{args}} by @{a.md}!{awk '{print}' b}", "!{ls} @{c}"),
            [
                text("Fix !{ls} @{c} by "),
                Piece::File("a.md".into()),
                text(""),
                Piece::Shell("awk '{print}' b".into()),
                text("")
            ]
        );
        assert_eq!(pieces("Fix it.", "now"), [text("Fix it."), text("\n\nnow")]);
        assert!(CustomCommand::parse(Path::new("a.md"), "!{ls").is_err());
    }
}
