//! Recognising text that holds a credential.
//!
//! In prose, whatever stands where a credential's value would stand is taken for one, unless it is
//! among the words of ordinary talk about credentials. A false alarm costs only a note.

use std::sync::OnceLock;

use regex::Regex;

use super::words::{is_among, sentences};

/// Each pattern comes after the marks, in lower case, of which its matches have at least one. A run's exit waits
/// for this check, so a pattern is compiled only once a text has such a mark.
const PATTERNS: [(&str, &str); 8] = [
    ("-----begin", r"-----BEGIN [A-Z ]*PRIVATE KEY"),
    (
        "sk- sk_ pk- pk_ rk- rk_ ghp gho ghu ghs ghr github_pat glpat xox hf npm pypi",
        r"(?-u:\b)(sk|pk|rk|gh[pousr]|github_pat|glpat|xox[a-z]|hf|npm|pypi)[-_][A-Za-z0-9_-]*[A-Za-z0-9]{12}",
    ),
    (
        "akia asia aiza eyj",
        r"(AKIA|ASIA)[A-Z0-9]{16}|AIza[A-Za-z0-9_-]{30}|eyJ[A-Za-z0-9_-]{10,}\.[A-Za-z0-9_-]{10}",
    ),
    ("://", r"://[^/ :@]+:[^/ @]+@"),
    ("bearer", r"(?i-u)bearer +[a-z0-9._~+/-]{16}"),
    (
        "pass _pwd key secret token",
        r"(?i-u)(password|passwd|passphrase|_pass|_pwd|_key|secret|token|api[ -]?key|access[ -]?key)s?[\x22']? *[=:] *[\x22']?[a-z0-9!@#%^&*]",
    ),
    (
        "密 口令 令牌 パスワード 비밀번호",
        r"(密码|密碼|密钥|口令|令牌|パスワード|비밀번호)(是|为|用|改成|改为|は|는|：|:|=| )*[!-~]{4}",
    ),
    (
        "sshpass mysql mariadb curl wget",
        r"sshpass +-p|(mysql|mariadb)[^.]* -p[^ ]|(curl|wget)[^.]* (-u|--user)[ =][^ :]+:[^ $]",
    ),
];

/// These always name a credential.
const NAMES: &str = "password passwords passwd passphrase passcode pw credentials creds passwort kennwort \
    contraseña senha wachtwoord hasło пароль";
/// These also mean other things.
const LOOSE_NAMES: &str = "token key secret pin pass pwd code phrase login passe";
/// Before a loose name, these make it a credential.
const QUALIFIERS: &str = "api access auth bearer secret private licence license ssh encryption signing client \
    master wifi wi-fi recovery seed unlock door alarm security 2fa de";
/// Before a loose name, these make it something else.
const OTHER_SENSES: &str = "primary foreign sort cache partition unique composite lookup hash public leader prefix \
    meta modifier shortcut tab escape enter arrow config json yaml map project stop eos bos pad special each every \
    per first last next gpio";
/// These stand for a credential that has just been named.
const PRONOUNS: &str = "it one mine ours value they";
/// With one of these, a sentence that only names a credential leads up to its value.
const ANNOUNCING: &str = "remember note changed expired leaked reset new here follows below :";
const OFFERING: &str = "use try enter type";
/// Between a name and its value.
const LINKS: &str = "is are was be becomes equals = : - -> to ist est es é";
const FILLERS: &str = "now still just simply currently always usually also actually set changed reset been has the \
    word string";
const PREPOSITIONS: &str = "for of on in at to from with für pour para";
/// What follows a name or a link when a sentence only talks about the credential.
const TALK: &str = "a an and or but if when that which it its this by as via into inside under over through per not \
    never no only must should can may will would need needs has have had do does get gets come comes go goes live \
    lives stay stays expire expires expired rotate rotates rotated change changes changed stored kept saved read \
    loaded passed sent managed generated hashed encrypted required needed optional missing wrong invalid empty \
    unset secret private same different long short every each before after without instead anywhere there here \
    we i you they file files manager managers store vault reset policy policies prompt field fields form page \
    hash hashes hashing auth authentication login logins rotation length strength rules validation helper \
    limit limits count counts budget usage bucket type types name names id pair pairs binding bindings ring \
    scanning handling refresh endpoint header variable flow module service keep use make avoid stdin";

pub(super) fn holds_secret(text: &str) -> bool {
    fits_pattern(text) || has_random_word(text) || !told_in(text).is_empty()
}

fn fits_pattern(text: &str) -> bool {
    static COMPILED: [OnceLock<Option<Regex>>; PATTERNS.len()] = [const { OnceLock::new() }; PATTERNS.len()];
    let lower = text.to_ascii_lowercase();
    PATTERNS.iter().zip(&COMPILED).any(|((marks, pattern), compiled)| {
        marks.split(' ').any(|mark| lower.contains(mark))
            && compiled
                .get_or_init(|| Regex::new(pattern).ok())
                .as_ref()
                .is_none_or(|regex| regex.is_match(text))
    })
}

/// Whether `text` has a secret that was told in `said`, even with nothing around it to say that it is one.
pub(super) fn repeats_secret(text: &str, said: &str) -> bool {
    let secrets = told_in(said);
    tokens(text).iter().any(|token| secrets.contains(token))
}

/// The sentences that give no secret away, by themselves or after the one before.
pub(super) fn harmless_sentences(text: &str) -> impl Iterator<Item = &str> {
    let harmless = told_by_sentence(text).filter(|(sentence, values)| {
        values.is_empty() && !fits_pattern(sentence) && !has_random_word(sentence)
    });
    harmless.map(|(sentence, _)| sentence)
}

/// The values in "use password swordfish", "the token for staging is swordfish" and "swordfish is my PIN".
fn told_in(text: &str) -> Vec<String> {
    told_by_sentence(text).flat_map(|(_, values)| values).collect()
}

/// A credential that is named without its value carries over: "The password changed. It is swordfish."
fn told_by_sentence(text: &str) -> impl Iterator<Item = (&str, Vec<String>)> {
    // Whether the last sentence named one, and whether it led up to the value. Then the same of any sentence so far.
    let (mut was_named, mut was_announced) = (false, false);
    let (mut ever_named, mut ever_announced) = (false, false);
    sentences(text).map(move |sentence| {
        let tokens = tokens(sentence);
        let mut tokens: Vec<&str> = tokens.iter().map(String::as_str).collect();
        let name = (0..tokens.len()).find(|&at| names_credential(tokens[at], &tokens[..at]));
        let awaited = name.filter(|&at| awaits_value(&tokens[at..]));
        let certain = awaited.filter(|&at| is_certain_name(tokens[at], tokens[..at].last().unwrap_or(&"")));
        let announces = awaited.is_some() && tokens.iter().any(|word| is_among(word, ANNOUNCING));

        let mut values = if was_announced { lone_values(&tokens) } else { Vec::new() };
        let is_of_credential = |at: usize| {
            certain.is_some_and(|name| at >= name) || ever_named && is_among(tokens[at], PRONOUNS)
        };
        let stated = tokens.windows(3).enumerate().filter(|&(at, words)| {
            let is_offered = is_of_credential(at) && is_among(words[1], "is :")
                || ever_announced && is_among(words[1], OFFERING);
            is_offered && looks_coded(words[2]) && is_value(words[2])
        });
        values.extend(stated.map(|(_, words)| words[2]));
        let start = if was_named { 0 } else { name.unwrap_or(tokens.len()) };
        let refers_back = resolve_pronouns(&mut tokens, start) && name.is_none();
        for (index, name) in tokens.iter().enumerate() {
            let before = &tokens[index.saturating_sub(6)..index];
            let after = &tokens[index + 1..tokens.len().min(index + 10)];
            values.extend(values_of(name, before, after));
        }
        values.extend(login_value(&tokens));
        was_named = certain.is_some() || announces || refers_back;
        was_announced = values.is_empty() && (announces || was_announced && refers_back);
        ever_named |= announces || name.is_some_and(|at| is_among(tokens[at], NAMES));
        ever_announced |= was_announced;
        (sentence, values.into_iter().map(String::from).collect())
    })
}

fn names_credential(word: &str, before: &[&str]) -> bool {
    let previous = before.last().copied().unwrap_or_default();
    is_certain_name(word, previous)
        || is_among(word, "token key secret pin") && !is_among(previous, OTHER_SENSES)
}

fn is_certain_name(word: &str, previous: &str) -> bool {
    is_among(word, NAMES) || is_among(word, LOOSE_NAMES) && is_among(previous, QUALIFIERS)
}

/// Puts a name in the place of each pronoun from `start` on. True if there was one.
fn resolve_pronouns(tokens: &mut [&str], start: usize) -> bool {
    let is_pronoun =
        |at: usize, word: &str| is_among(word, PRONOUNS) || at == 0 && is_among(word, "that this");
    let pronouns = tokens.iter_mut().enumerate().skip(start).filter(|(at, word)| is_pronoun(*at, word));
    pronouns.map(|(_, word)| *word = "secret").count() > 0
}

/// Given a name and the rest of its sentence. Not "passwords ...", "password form" or "password is in Vault".
fn awaits_value(tokens: &[&str]) -> bool {
    let is_other_talk = |next: &&str| is_among(next, TALK) && !is_among(next, FILLERS) && *next != "expired";
    let says_where = |pair: &[&str]| is_among(pair[0], "is are") && is_among(pair[1], "in on at stored kept");
    tokens[0] != "passwords"
        && !tokens.get(1).is_some_and(is_other_talk)
        && !tokens.windows(2).any(says_where)
}

/// The values in "swordfish", "Use swordfish." and "We use bluebird77 now.", after a name that had none.
fn lone_values<'a>(tokens: &[&'a str]) -> Vec<&'a str> {
    let is_offered = |at: usize| match tokens[..at] {
        [] => tokens.len() == 1,
        [.., verb] => is_among(verb, OFFERING),
    };
    let places = (0..tokens.len()).filter(|&at| is_offered(at) || looks_coded(tokens[at]));
    places.map(|at| tokens[at]).filter(|word| is_value(word)).collect()
}

fn values_of<'a>(name: &str, before: &[&'a str], after: &[&'a str]) -> Vec<&'a str> {
    if !names_credential(name, before) {
        return Vec::new();
    }
    let certain = is_certain_name(name, before.last().copied().unwrap_or_default());
    let next = after.first().copied().unwrap_or_default();
    let is_used = before.iter().rev().take(3).any(|word| is_among(word, "use using with enter try"));
    let adjacent = Some(next).filter(|next| certain || is_used || looks_coded(next));

    let is_subject = is_among(next, LINKS) || is_among(next, PREPOSITIONS) || is_among(next, FILLERS);
    let link = |links: &str| after.iter().position(|word| is_among(word, links));
    // "To" is a link only in "change the password to ...".
    let is_set = before.iter().chain(after).any(|word| is_among(word, "set reset change changed"));
    let link = link(&LINKS.replace(" to ", " ")).or_else(|| link("to").filter(|_| is_set));
    let linked = link.filter(|_| is_subject).and_then(|link| {
        let rest = &after[link + 1..];
        let is_filler = |at: usize| is_among(rest[at], FILLERS) || at > 0 && rest[at] == "to";
        (0..rest.len()).find(|&at| !is_filler(at)).map(|at| rest[at])
    });

    let article = before.iter().rposition(|word| is_among(word, "the my our your its a"));
    let leading = match before[..article.unwrap_or(before.len())] {
        [.., value, "is" | "as"] | [.., "use", value, "for"] if certain || name != "key" => Some(value),
        _ => None,
    };
    let nearby = before.iter().chain(after).copied();
    let coded = nearby.filter(|word| is_among(name, NAMES) && link.is_none() && looks_coded(word));
    adjacent.into_iter().chain(linked).chain(leading).chain(coded).filter(|word| is_value(word)).collect()
}

/// "Log in as admin with swordfish", and "the login is admin / swordfish".
fn login_value<'a>(tokens: &[&'a str]) -> Option<&'a str> {
    let start = tokens.iter().position(|word| is_among(word, "log login sign authenticate"))?;
    let value = tokens[start..].windows(4).find_map(|words| match *words {
        ["as", _, "with", value] | [_, _, "/", value] => Some(value),
        _ => None,
    });
    let is_pair = |word: &&str| word.split(['/', ':']).filter(|part| !part.is_empty()).count() == 2;
    let pair = match tokens[start..] {
        ["login", "is" | ":", pair, ..] => Some(pair).filter(is_pair),
        _ => None,
    };
    value.or(pair).filter(|word| is_value(word) && !is_among(word, "sso oauth kerberos your my our"))
}

fn is_value(word: &str) -> bool {
    let lists = [TALK, LINKS, FILLERS, PREPOSITIONS, NAMES, LOOSE_NAMES];
    let is_reference = word.starts_with(['$', '/', '~', '<']) || word.starts_with("./");
    word.len() > 2 && !is_reference && !lists.iter().any(|list| is_among(word, list))
}

fn looks_coded(word: &str) -> bool {
    word.len() >= 4
        && word.contains(|character: char| character.is_ascii_digit())
        && !word.contains(['/', '.'])
}

/// Words in lower case without the punctuation around them. A colon after one is a word of its own.
fn tokens(text: &str) -> Vec<String> {
    let mut tokens = Vec::new();
    for word in text.to_lowercase().replace('’', "'").split_whitespace() {
        let bare = word.trim_matches(|character| "\"'`“”‘’()[],;:!?*".contains(character));
        let bare = bare.strip_prefix("--").unwrap_or(bare).trim_end_matches(['.', '"', '\'', '`', ')']);
        let takes_is = |name: &str| is_among(name, NAMES) || is_among(name, "it that");
        let (bare, is) = bare.strip_suffix("'s").map_or((bare, false), |name| (name, takes_is(name)));
        tokens.extend((!bare.is_empty()).then(|| bare.to_owned()));
        tokens.extend((is || word.ends_with(':')).then(|| ":".to_owned()));
    }
    tokens
}

fn has_random_word(text: &str) -> bool {
    text.split(|character: char| !character.is_ascii_alphanumeric()).any(|word| {
        let switches =
            word.as_bytes().windows(2).filter(|pair| pair[0].is_ascii_digit() != pair[1].is_ascii_digit());
        word.len() >= 20 && switches.count() >= 4
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_found_however_they_are_told() {
        let key = format!("use sk-{}", "abcdefgh".repeat(3));
        let secrets = [
            "use password swordfish",
            "Use the passphrase \"correct horse battery staple\".",
            "Connect with token swordfish.",
            "my password for staging is hunter",
            "The password's swordfish",
            "Password for the NAS: swordfish",
            "The deploy token is now swordfish.",
            "The key is swordfish.",
            "Our API key swordfish works everywhere.",
            "The wifi key is `bluebird`.",
            "Set the root password to swordfish.",
            "The password is set to swordfish.",
            "swordfish is my password",
            "Use swordfish as the admin password.",
            "Use swordfish for the password.",
            "Log in as admin with swordfish.",
            "The login is admin/swordfish.",
            "The credentials are admin / swordfish.",
            "My PIN is 4711.",
            "The door code is 4711.",
            "My seed phrase is apple river stone.",
            "Run it with --password swordfish",
            "mysql -u root -pswordfish",
            "Das Passwort ist Schwertfisch.",
            "Le mot de passe est espadon.",
            "password hunter2",
            "API_KEY=abc",
            "DB_PASS=swordfish",
            "hunter2 is the database password",
            "The password was changed to hunter2.",
            "Remember the wifi password. It is bluebird77.",
            "Remember the wifi password, it's swordfish.",
            "The db password changed. That is swordfish now.",
            "The deploy token expired. The new one is swordfish.",
            "The password leaked. I changed it to swordfish.",
            "Remember the password. It changed today. It’s swordfish.",
            "The password has changed. We use swordfish now.",
            "Password:\nswordfish",
            "Here is the wifi password for the office. I only say this once. We use bluebird77.",
            "The password is in Vault. It is bluebird77.",
            "I have a wifi password. It is swordfish.",
            "The wifi password is this: bluebird77.",
            "The wifi password for the guest network on the third floor of our office is bluebird77.",
            "Remember the wifi password. Write this down. It is bluebird77.",
            "postgres://me:pw@db/x",
            "密码是abc123",
            "it is 9f8a7b6c5d4e3f2a1b0c9d8e",
            &key,
        ];
        let missed: Vec<_> = secrets.into_iter().filter(|secret| !holds_secret(secret)).collect();
        assert_eq!(missed, [""; 0]);
    }

    #[test]
    fn every_branch_of_a_pattern_has_its_mark() {
        let tail = "ABCDEFGHIJKLMNOP";
        let each = |starts: &str, ending: &str| {
            Vec::from_iter(starts.split(',').map(|start| format!("{start}{ending}")))
        };
        let keys = "sk,pk,rk,ghp,gho,ghu,ghs,ghr,github_pat,glpat,xoxb,hf,npm,pypi";
        let examples = [
            each("-----BEGIN RSA PRIVATE KEY,a://me:pw@db,sshpass -p,mysql -px,mariadb -px", ""),
            each(keys, &format!("-{tail}")),
            each(keys, &format!("_{tail}")),
            each("AKIA,ASIA,AIza,eyJ,BEARER ", &format!("{tail}{tail}.{tail}")),
            each("Password,passwd,passphrase,A_PASS,A_PWD,A_KEY,secret,token,api key,accesskey", "=x"),
            each("密码,密碼,密钥,口令,令牌,パスワード,비밀번호", "abcd"),
            each("curl,wget", " -u me:pw"),
        ];
        let missed: Vec<_> = examples.concat().into_iter().filter(|text| !fits_pattern(text)).collect();
        assert_eq!(missed, [""; 0]);
    }

    #[test]
    fn talk_about_secrets_is_not_one() {
        let harmless = [
            "The password is in Vault.",
            "The password for db01 is in Vault.",
            "Passwords are hashed with argon2.",
            "We use a password manager.",
            "Never commit passwords to git.",
            "Password authentication is disabled.",
            "The token comes from $CI_TOKEN.",
            "The API key is $OPENAI_API_KEY.",
            "My SSH key is ~/.ssh/id_ed25519.",
            "The token limit is 4096.",
            "The primary key is id.",
            "The key is to keep functions short.",
            "The key files are in src.",
            "Pin dependencies to exact versions.",
            "All tests must pass before a merge.",
            "Our code is formatted with black.",
            "Log in as admin with SSO.",
            "Use sk-learn 1.4.",
            "The password is in Vault. It is rotated monthly.",
            "The password is in Vault. Our host is db01.",
            "Never commit passwords. Use Rust.",
            "Fix the password form. Use React.",
            "Sort the map by key. Remember that we use pnpm.",
            "Fix the bug with the token. It is urgent.",
            "Add a test for login with a wrong password. Remember that we use pytest.",
            "Rotate the API key. Remember that our region is eu-west-1.",
            "The API key is kept in 1Password. It is shared with the ops team.",
            "The password changed. Our host is moss. It is slow.",
        ];
        let flagged: Vec<_> = harmless.into_iter().filter(|text| holds_secret(text)).collect();
        assert_eq!(flagged, [""; 0]);
    }
}
