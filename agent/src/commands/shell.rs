//! Putting a custom command's arguments into a shell command, as text.

use std::path::Path;

use inboard_permissions::analyze;

use super::ARGUMENTS;

/// Only ever analysed, never written.
const PROBE: &str = "/written-by-the-arguments";

/// What bash is in the midst of.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Within {
    SingleQuotes,
    DoubleQuotes,
    Backquotes,
    Parentheses,
    Comment,
    HereDocument { expands: bool },
}

/// Quoting the arguments in place would be undone by the template's own quotes or here-document.
/// So they go into a variable, whose value bash does not read as code unless the template asks for that.
pub(super) fn command(template: &str, arguments: &str, cwd: &Path) -> Result<String, String> {
    let is_plain = arguments.chars().all(|c| c.is_ascii_alphanumeric() || "_-./:@,".contains(c));
    if is_plain || !template.contains(ARGUMENTS) {
        return Ok(template.replace(ARGUMENTS, arguments));
    }
    let refusal = |why| format!("Its arguments must be one plain word, because `{template}` {why}.");
    let body = with_variable(template).ok_or_else(|| refusal("has them in a quoted here-document"))?;
    let given = |value: &str| format!("args='{}'; {body}", value.replace('\'', r"'\''"));
    let effects = |value: &str| analyze(&given(value), cwd, cwd);
    let runs_them =
        ["", "'"].map(|quote| effects(&format!("{quote}$(: >{PROBE}){quote}"))).iter().any(|it| {
            it.writes().contains(Path::new(PROBE)) || (it.evaluates_text() && !effects("1").evaluates_text())
        });
    if runs_them { Err(refusal("would run them as code")) } else { Ok(given(arguments)) }
}

/// `None` if the arguments stand where no variable is expanded.
fn with_variable(template: &str) -> Option<String> {
    let (mut body, mut rest) = (String::new(), template);
    let mut open = Vec::new();
    // The last line of the here-document that is announced or open, and whether it expands variables.
    let mut document: Option<(String, bool)> = None;
    while let Some(c) = rest.chars().next() {
        let within = open.last().copied();
        if let Some(after) = rest.strip_prefix(ARGUMENTS) {
            body += match within {
                Some(Within::HereDocument { expands: false }) => return None,
                Some(Within::HereDocument { .. } | Within::DoubleQuotes) => "${args}",
                Some(Within::SingleQuotes) => r#"'"${args}"'"#,
                _ => r#""${args}""#,
            };
            rest = after;
            continue;
        }
        let mut length = c.len_utf8();
        let after = &rest[length..];
        match (within, c) {
            (Some(Within::HereDocument { .. }), '\n') => {
                let line = body.rsplit('\n').next().unwrap_or_default().trim_start_matches('\t');
                if document.take_if(|(last, _)| last == line).is_some() {
                    open.pop();
                }
            }
            (Some(Within::Comment), '\n') => {
                open.pop();
                continue;
            }
            (Some(Within::SingleQuotes), '\'')
            | (Some(Within::DoubleQuotes), '"')
            | (Some(Within::Backquotes), '`')
            | (Some(Within::Parentheses), ')') => drop(open.pop()),
            (Some(Within::SingleQuotes | Within::Comment | Within::HereDocument { expands: false }), _) => {}
            (_, '\\') if after.starts_with(ARGUMENTS) => {}
            (_, '\\') => length += after.chars().next().map_or(0, char::len_utf8),
            (_, '`') => open.push(Within::Backquotes),
            (_, '$') if after.starts_with('(') => {
                open.push(Within::Parentheses);
                length += 1;
            }
            (Some(Within::DoubleQuotes | Within::HereDocument { .. }), _) => {}
            (_, '\'') => open.push(Within::SingleQuotes),
            (_, '"') => open.push(Within::DoubleQuotes),
            (_, '(') => open.push(Within::Parentheses),
            (_, '#') if body.chars().next_back().is_none_or(char::is_whitespace) => {
                open.push(Within::Comment)
            }
            (_, '<') if after.starts_with("<<") => length += 2,
            (_, '<') if after.starts_with('<') => {
                let words = after.trim_start_matches(['<', '-']).trim_start();
                let word = words.split(|c: char| c.is_whitespace() || ";|&<>)".contains(c)).next()?;
                let last = word.replace(['\'', '"', '\\'], "");
                let expands = last == word;
                document = Some((last, expands));
            }
            (_, '\n') => open.extend(document.as_ref().map(|&(_, expands)| Within::HereDocument { expands })),
            _ => {}
        }
        body += &rest[..length];
        rest = &rest[length..];
    }
    Some(body)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_stay_text_however_the_template_quotes_them() {
        let folder = tempfile::tempdir().unwrap();
        let templates = [
            "printf '[%s]\\n' {{args}}",
            "printf '[%s]\\n' \"{{args}}\"",
            "printf '[%s]\\n' '{{args}}'",
            "echo \"$(printf '[%s]' {{args}})\"",
            "echo \"$(printf '[%s]' \"{{args}}\")\"",
            "echo \"`printf '[%s]' {{args}}`\"",
            "# it's {{args}}\nprintf '[%s]\\n' {{args}}",
            "cat <<E\n[{{args}}]\nE",
            ": <<'E' # it's\nit's\nE\nprintf '[%s]\\n' {{args}}",
            "cat <<< [{{args}}]",
            "bash -c 'printf \"[%s]\\n\" \"$1\"' - {{args}}",
        ];
        for arguments in
            ["a.rs", "a  *", "'; touch x; '", "\"$(touch x)`touch x`\\", "E\ntouch x", "{{args}} é"]
        {
            for template in templates {
                let mut bash = std::process::Command::new("bash");
                bash.arg("-c").arg(command(template, arguments, folder.path()).unwrap());
                let printed = String::from_utf8(bash.current_dir(&folder).output().unwrap().stdout);
                assert_eq!(printed.unwrap(), format!("[{arguments}]\n"), "{template}");
            }
        }
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }

    #[test]
    fn where_they_cannot_stay_text_only_a_plain_word_is_taken() {
        let folder = tempfile::tempdir().unwrap();
        for template in [
            "bash -c 'echo {{args}}'",
            "sh -c \"echo '{{args}}'\"",
            "eval echo {{args}}",
            "echo $(( {{args}} + 1 ))",
            "[[ {{args}} -gt 1 ]]",
            "cat <<'E'\n{{args}}\nE",
        ] {
            assert!(command(template, "a[$(touch x)]", folder.path()).is_err(), "{template}");
            assert_eq!(command(template, "7", folder.path()).unwrap(), template.replace(ARGUMENTS, "7"));
        }
    }
}
