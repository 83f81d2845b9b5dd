//! What the names of GGUF files say: the parts of a split model, its quantization, its companions.

use std::path::Path;

use crate::load::has_extension;

/// A GGUF's name, with or without folders before it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct GgufName<'a> {
    pub full: &'a str,
    /// The file's name without `-00001-of-00003` and `.gguf`.
    pub stem: &'a str,
    /// This part's number and the number of parts.
    split: Option<(u16, u16)>,
}

const SPLIT_SUFFIX: usize = "-00001-of-00003".len();
const EXTENSION: usize = ".gguf".len();

impl<'a> GgufName<'a> {
    pub fn parse(full: &'a str) -> Option<Self> {
        let path = Path::new(full);
        let name = path
            .file_stem()?
            .to_str()
            .filter(|_| has_extension(path, "gguf") && !full.ends_with(['/', '.']))?;
        let split =
            name.split_at_checked(name.len().saturating_sub(SPLIT_SUFFIX)).and_then(|(stem, suffix)| {
                let (part, parts) = suffix
                    .strip_prefix('-')?
                    .split_once("-of-")
                    .filter(|(a, b)| (a.len(), b.len()) == (5, 5))?;
                Some((stem, (part.parse().ok()?, parts.parse().ok().filter(|parts| *parts > 0)?)))
            });
        Some(Self {
            full,
            stem: split.map_or(name, |(stem, _)| stem),
            split: split.map(|(_, numbers)| numbers),
        })
    }

    /// The first files of the language models among `names`.
    pub fn models(names: &'a [String]) -> impl Iterator<Item = Self> {
        names.iter().filter_map(|name| Self::parse(name)).filter(|name| {
            let stem = name.stem.to_ascii_lowercase();
            let companion =
                stem.starts_with("mtp-") || stem.starts_with("imatrix") || stem.contains("mmproj");
            !companion && name.split.is_none_or(|(part, _)| part == 1)
        })
    }

    /// The names of all the model's files, in order.
    pub fn parts(&self) -> Vec<String> {
        let Some((_, parts)) = self.split else { return vec![self.full.to_owned()] };
        let (front, extension) = self.full.split_at(self.full.len() - EXTENSION);
        let front = &front[..front.len() - SPLIT_SUFFIX];
        (1..=parts).map(|part| format!("{front}-{part:05}-of-{parts:05}{extension}")).collect()
    }

    /// The model's name and the quantization's label, as `Qwen3.8-27B` and `UD-Q4_K_M`.
    pub fn base_and_label(&self) -> (&'a str, &'a str) {
        let Some(mut at) = self.stem.rfind(['-', '.']) else { return (self.stem, self.stem) };
        if self.stem[..at].to_ascii_uppercase().ends_with("-UD") {
            at -= "-UD".len();
        }
        (&self.stem[..at], &self.stem[at + 1..])
    }

    /// The file among `names` that holds this model's MTP head. The smallest type drafts fastest.
    pub fn mtp_among<'b>(&self, names: &'b [String]) -> Option<&'b str> {
        let wanted = [self.base_and_label().0, self.stem].map(|model| format!("mtp-{model}"));
        let is_wanted = |name: &str| wanted.iter().any(|wanted| wanted.eq_ignore_ascii_case(name));
        let heads = names.iter().filter_map(|name| GgufName::parse(name));
        let heads = heads.filter(|name| is_wanted(name.base_and_label().0) || is_wanted(name.stem));
        heads.min_by_key(|name| (!name.base_and_label().1.contains('4'), name.full)).map(|name| name.full)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_taken_apart() {
        let name = GgufName::parse("BF16/Qwen3.8-27B-UD-Q4_K_M-00002-of-00002.GGUF").unwrap();
        assert_eq!(name.base_and_label(), ("Qwen3.8-27B", "UD-Q4_K_M"));
        assert_eq!(name.parts()[0], "BF16/Qwen3.8-27B-UD-Q4_K_M-00001-of-00002.GGUF");
        assert_eq!(GgufName::parse("llama.Q8_0.gguf").unwrap().base_and_label(), ("llama", "Q8_0"));
        assert_eq!(GgufName::parse("模型模型模型模型.gguf").unwrap().parts(), ["模型模型模型模型.gguf"]);
        assert!(GgufName::parse("model.safetensors").is_none());
    }

    #[test]
    fn companions_are_told_from_models() {
        let names = [
            "mmproj-F16.gguf",
            "m-9B-Q8_0.gguf",
            "mtp-m-4B-Q4_0.gguf",
            "mtp-m-9B-BF16.gguf",
            "MTP/mtp-m-9B-Q4_0.gguf",
        ];
        let names = names.map(String::from);
        let models: Vec<_> = GgufName::models(&names).collect();
        assert_eq!(models.len(), 1);
        assert_eq!(models[0].mtp_among(&names), Some("MTP/mtp-m-9B-Q4_0.gguf"));
    }
}
