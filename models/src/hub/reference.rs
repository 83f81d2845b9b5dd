//! `OWNER/REPO[:QUANT]`, and which of a repository's files it means.

use std::fmt;

use super::HubError;
use crate::load::folder::shards::{INDEX, SINGLE};
use crate::load::gguf::GgufName;

/// What to take, best first, from a GGUF repository when no quantization is named.
const USUAL: [&str; 10] =
    ["Q4_K_M", "UD-Q4_K_M", "UD-Q4_K_XL", "Q4_K_S", "IQ4_XS", "Q4_0", "Q5_K_M", "UD-Q5_K_M", "Q6_K", "Q8_0"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Reference<'a> {
    pub repo: &'a str,
    pub quantization: Option<&'a str>,
    pub revision: Option<&'a str>,
}

pub(super) enum Selection<'a> {
    Gguf(GgufName<'a>),
    Safetensors,
}

impl<'a> Reference<'a> {
    pub fn repo(repo: &'a str) -> Self {
        Self { repo, quantization: None, revision: None }
    }

    pub fn parse(text: &'a str) -> Option<Self> {
        let hosts = ["https://huggingface.co/", "huggingface.co/", "hf.co/"];
        let text = hosts.iter().find_map(|host| text.strip_prefix(host)).unwrap_or(text);
        let (repo, quantization) =
            text.split_once(':').map_or((text, None), |(repo, label)| (repo, Some(label)));
        let (owner, name) = repo.split_once('/')?;
        let is_word = |word: &str| {
            word.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
                && word.len() <= 96
                && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        };
        let valid = is_word(owner) && is_word(name) && quantization.is_none_or(is_word);
        valid.then_some(Self { repo, quantization, revision: None })
    }

    pub fn select<'b>(&self, files: &'b [String]) -> Result<Selection<'b>, HubError> {
        let has = |name: &str| files.iter().any(|file| file == name);
        let models: Vec<_> = GgufName::models(files).collect();
        let labelled =
            |label: &str| models.iter().find(|name| name.base_and_label().1.eq_ignore_ascii_case(label));
        let safetensors = has("config.json") && (has(INDEX) || has(SINGLE));
        let found = match self.quantization {
            None if safetensors => return Ok(Selection::Safetensors),
            None => USUAL.into_iter().find_map(labelled).or(models.first().filter(|_| models.len() == 1)),
            Some(label) => labelled(label)
                .or_else(|| labelled(&format!("UD-{label}")))
                .or_else(|| models.iter().find(|name| name.full == label || name.stem == label)),
        };
        let repo = self.repo.to_owned();
        let wanted = self.quantization.unwrap_or(USUAL[0]).to_owned();
        match found {
            Some(name) => Ok(Selection::Gguf(*name)),
            None if models.is_empty() && safetensors => Err(HubError::OnlySafetensors { repo, wanted }),
            None if models.is_empty() => Err(HubError::NoModel { repo }),
            None => {
                let available = models.iter().map(|name| name.base_and_label().1.to_owned()).collect();
                Err(HubError::NoSuchQuantization { repo, wanted, available })
            }
        }
    }
}

impl fmt::Display for Reference<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.repo)?;
        self.quantization.map_or(Ok(()), |label| write!(f, ":{label}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_well_formed_references_parse() {
        assert_eq!(Reference::parse("hf.co/a/b-GGUF:UD-Q4_K_M").unwrap().to_string(), "a/b-GGUF:UD-Q4_K_M");
        for text in ["a", "a/b/c", "../b", "a/..", "a/b:", "/a", "a/b?x=1", "a b/c"] {
            assert_eq!(Reference::parse(text), None, "{text}");
        }
    }

    #[test]
    fn a_label_picks_its_own_file() {
        let files = [
            "m-BF16.gguf",
            "m-F16.gguf",
            "m-UD-Q4_K_M.gguf",
            "m-Q4_K_M.gguf",
            "m-UD-Q4_K_XL.gguf",
            "mmproj-Q8_0.gguf",
        ];
        let files = files.map(String::from);
        let pick = |text| match Reference::parse(text).unwrap().select(&files) {
            Ok(Selection::Gguf(name)) => Some(name.full),
            _ => None,
        };
        assert_eq!(pick("o/m"), Some("m-Q4_K_M.gguf"));
        assert_eq!(pick("o/m:f16"), Some("m-F16.gguf"));
        assert_eq!(pick("o/m:Q4_K_XL"), Some("m-UD-Q4_K_XL.gguf"));
        assert_eq!(pick("o/m:m-BF16.gguf"), Some("m-BF16.gguf"));
        assert_eq!(pick("o/m:Q8_0"), None);
    }
}
