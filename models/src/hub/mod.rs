//! Finds a model by name: in the catalog, in the Hugging Face cache, or on the hub.

mod cache;
mod catalog;
mod error;
mod listing;
mod reference;
mod refusals;
mod remote;
mod resolve;
mod transfer;

use std::path::{Path, PathBuf};

pub use catalog::Machine;
pub use error::HubError;
pub use listing::{Listed, list};
pub use resolve::{Download, Resolved, look_up, pull, resolve};

use crate::Progress;

/// Where models come from and where they are kept.
#[derive(Clone)]
pub struct Hub {
    cache: hf_hub::Cache,
    endpoint: String,
    token: Option<String>,
    offline: bool,
    home: PathBuf,
    refusals: PathBuf,
    progress: Progress,
}

impl Hub {
    /// Reads the variables that `huggingface_hub` reads. `cache_dir` is Inboard's own cache folder.
    pub fn from_variables(variable: impl Fn(&str) -> Option<String>, cache_dir: &Path) -> Self {
        let first = |names: &[&str]| {
            names.iter().find_map(|name| variable(name).filter(|value| !value.trim().is_empty()))
        };
        let home = first(&["HOME"]).map_or_else(|| cache_dir.to_owned(), PathBuf::from);
        let path = |names: &[&str]| first(names).map(|value| expand_home(&value, &home));
        let hf_home = path(&["HF_HOME"]).unwrap_or_else(|| {
            path(&["XDG_CACHE_HOME"]).unwrap_or_else(|| home.join(".cache")).join("huggingface")
        });
        let cache = path(&["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"]).unwrap_or_else(|| hf_home.join("hub"));
        let token = first(&["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"]).or_else(|| {
            std::fs::read_to_string(path(&["HF_TOKEN_PATH"]).unwrap_or_else(|| hf_home.join("token"))).ok()
        });
        let endpoint = first(&["HF_ENDPOINT"]).unwrap_or_else(|| "https://huggingface.co".into());
        let offline =
            first(&["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"]).unwrap_or_default().to_ascii_lowercase();
        Self {
            cache: hf_hub::Cache::new(cache),
            endpoint: endpoint.trim().trim_end_matches('/').to_owned(),
            token: token
                .map(|token| token.trim_start_matches('\u{feff}').trim().to_owned())
                .filter(|token| !token.is_empty()),
            offline: ["1", "on", "yes", "true"].contains(&offline.trim()),
            home,
            refusals: cache_dir.join("hub-refusals"),
            progress: Progress::Hidden,
        }
    }

    /// For downloads.
    pub fn with_progress(self, progress: Progress) -> Self {
        Self { progress, ..self }
    }

    /// The Hugging Face cache.
    pub fn folder(&self) -> &Path {
        self.cache.path()
    }
}

/// Settings files and service units pass `~` on unexpanded.
fn expand_home(path: &str, home: &Path) -> PathBuf {
    Path::new(path).strip_prefix("~").map_or_else(|_| path.into(), |rest| home.join(rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hub(variables: &[(&str, &str)]) -> Hub {
        let variable =
            |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string());
        Hub::from_variables(variable, Path::new("/nowhere/inboard"))
    }

    #[test]
    fn the_most_specific_variable_places_the_cache() {
        let variables =
            [("HOME", "/nowhere"), ("XDG_CACHE_HOME", "/x"), ("HF_HOME", "~/hf"), ("HF_HUB_CACHE", "/c")];
        let expected = ["/nowhere/.cache/huggingface/hub", "/x/huggingface/hub", "/nowhere/hf/hub", "/c"];
        for (count, expected) in (1..).zip(expected) {
            assert_eq!(hub(&variables[..count]).folder(), Path::new(expected));
        }
    }

    #[test]
    fn the_token_comes_from_the_variable_or_the_login_file() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("token"), "\u{feff}saved\r\n").unwrap();
        let home = ("HF_HOME", folder.path().to_str().unwrap());
        assert_eq!(hub(&[home, ("HF_TOKEN", "")]).token.as_deref(), Some("saved"));
        assert_eq!(hub(&[home, ("HF_TOKEN", "given")]).token.as_deref(), Some("given"));
    }
}
