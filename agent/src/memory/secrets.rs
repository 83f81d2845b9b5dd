//! Recognising text that holds a credential.

use std::sync::LazyLock;

use regex::RegexSet;

const PATTERNS: [&str; 7] = [
    r"-----BEGIN [A-Z ]*PRIVATE KEY",
    r"(?-u:\b)(sk|pk|rk|gh[pousr]|github_pat|glpat|xox[a-z]|hf|npm|pypi)[-_][A-Za-z0-9_-]*[A-Za-z0-9]{12}",
    r"(AKIA|ASIA)[A-Z0-9]{16}|AIza[A-Za-z0-9_-]{30}|eyJ[A-Za-z0-9_-]{10,}\.[A-Za-z0-9_-]{10}",
    r"://[^/ :@]+:[^/ @]+@",
    r"(?i-u)bearer +[a-z0-9._~+/-]{16}",
    r"(?i-u)(password|passwd|passphrase|_pass|_pwd|secret|token|api[ _-]?key|access[ _-]?key)s?[\x22']? *[=:] *[\x22']?[a-z0-9!@#%^&*]",
    r"(密码|密钥|口令|令牌) *(是|为|：|:|=) *[!-~]{4}",
];
/// After these, a sentence gives the secret itself or only says where it is kept.
const NAMES: [&str; 8] = ["password", "passwd", "passphrase", "passcode", "pin", "secret", "token", "key"];
const HARMLESS: [&str; 12] =
    ["in", "at", "on", "under", "stored", "kept", "read", "set", "not", "required", "needed", "rotated"];

pub(super) fn holds_secret(text: &str) -> bool {
    static SET: LazyLock<Option<RegexSet>> = LazyLock::new(|| RegexSet::new(PATTERNS).ok());
    SET.as_ref().is_none_or(|set| set.is_match(text)) || states_secret(text) || has_random_word(text)
}

/// "The password for staging is swordfish", "password 1234", or "hunter2 is the password".
fn states_secret(text: &str) -> bool {
    let text = text.to_lowercase();
    let words: Vec<&str> =
        text.split_whitespace().map(|word| word.trim_matches(|c: char| !c.is_alphanumeric())).collect();
    let has_digit =
        |word: &str| word.len() >= 4 && word.contains(|character: char| character.is_ascii_digit());
    words.iter().enumerate().filter(|(_, word)| NAMES.contains(word)).any(|(index, name)| {
        let rest = &words[index + 1..words.len().min(index + 9)];
        let value = rest.windows(2).find(|pair| pair[0] == "is").map(|pair| pair[1]);
        let is_password = name.starts_with("pass");
        value.is_some_and(|value| has_digit(value) || is_password && !HARMLESS.contains(&value))
            || is_password && rest.first().is_some_and(|next| has_digit(next))
            || is_password
                && value.is_none()
                && words.iter().any(|word| {
                    has_digit(word) && word.chars().any(char::is_alphabetic) && !word.contains('/')
                })
    })
}

fn has_random_word(text: &str) -> bool {
    text.split(|character: char| !character.is_ascii_alphanumeric()).any(|word| {
        let switches =
            word.as_bytes().windows(2).filter(|pair| pair[0].is_ascii_digit() != pair[1].is_ascii_digit());
        word.len() >= 20 && switches.count() >= 4
    })
}
