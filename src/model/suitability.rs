//! Whether a resident will do for this run.

use std::os::unix::fs::MetadataExt;

use inboard_server::lend::{Build, FORMAT, Greeting, Wish};

use super::local::LocalOptions;

#[derive(Debug, PartialEq, Eq)]
pub enum Suitability {
    Suits,
    /// Worth replacing when idle, and worth borrowing when not.
    Outdated,
    /// Its model has no name until it is loaded.
    NotYetKnown,
    /// Completes "the resident …".
    Unsuitable(String),
}

pub fn this_build() -> Build {
    let modified = std::fs::metadata("/proc/self/exe").map_or(0, |file| file.mtime());
    Build { version: env!("CARGO_PKG_VERSION").to_owned(), modified }
}

/// With a path made absolute, so that it means the same in every folder.
pub fn wish_of(options: &LocalOptions) -> Wish {
    let absolute = |model: &String| {
        let path =
            std::fs::canonicalize(model).ok().filter(|_| model.contains('/') || model.ends_with(".gguf"));
        path.and_then(|path| path.into_os_string().into_string().ok()).unwrap_or_else(|| model.clone())
    };
    Wish {
        model: options.model.as_ref().map(absolute),
        device: options.device.clone().filter(|device| device != "auto"),
        context: options.context,
        tuning: options.tuning(),
    }
}

/// The flags of `wish` that the resident was not started with.
pub fn lacking<'a>(resident: &Wish, wish: &'a Wish) -> Vec<&'a str> {
    wish.tuning.iter().filter(|flag| !resident.tuning.contains(flag)).map(String::as_str).collect()
}

/// What a run leaves unsaid, the resident decides.
pub fn judge(resident: &Greeting, wish: &Wish, build: &Build) -> Suitability {
    if resident.format != FORMAT {
        return Suitability::Unsuitable(format!(
            "is Inboard {}, which this one cannot use",
            resident.build.version
        ));
    }
    let (theirs, loaded) = (&resident.wish, resident.model.as_ref());
    let served = resident.apis().flat_map(|api| &api.model_names);
    let mut names = loaded.map(|info| &info.name).into_iter().chain(served).chain(&theirs.model);
    let is_named = |wanted: &String| {
        names.any(|name| name == wanted || (!name.starts_with('/') && name.eq_ignore_ascii_case(wanted)))
    };
    let model_suits = wish.model.as_ref().is_none_or(is_named);
    let device_suits = wish.device.as_ref().is_none_or(|wanted| {
        theirs.device.as_ref() == Some(wanted)
            || loaded.is_some_and(|info| info.device.to_lowercase().contains(wanted))
    });
    let context_suits = wish.context.is_none_or(|wanted| {
        theirs.context == Some(wanted) || loaded.is_some_and(|info| info.context_tokens >= wanted)
    });

    match loaded {
        _ if model_suits && device_suits && context_suits => {
            let outdated = resident.build.version != build.version
                || resident.build.modified < build.modified
                || has_stale_model(resident)
                || !lacking(theirs, wish).is_empty();
            if outdated { Suitability::Outdated } else { Suitability::Suits }
        }
        None => Suitability::NotYetKnown,
        Some(info) if !model_suits => Suitability::Unsuitable(format!("holds another model, {}", info.name)),
        Some(info) if !device_suits => Suitability::Unsuitable(format!("runs the model on {}", info.device)),
        Some(info) => {
            Suitability::Unsuitable(format!("has a context of only {} tokens", info.context_tokens))
        }
    }
}

/// As when a fine-tune is exported again under the same name.
fn has_stale_model(resident: &Greeting) -> bool {
    let path = resident.wish.model.as_ref().filter(|model| model.starts_with('/'));
    let age = path.and_then(|path| std::fs::metadata(path).ok()?.modified().ok()?.elapsed().ok());
    age.is_some_and(|age| age.as_secs() < resident.uptime_seconds)
}

#[cfg(test)]
mod tests {
    use inboard_protocol::ModelInfo;
    use inboard_server::lend::{Api, Session};

    use super::Suitability::*;
    use super::*;

    fn resident() -> Greeting {
        let api = Api { model_names: vec!["coder".into()], ..Api::default() };
        Greeting {
            format: FORMAT,
            wish: named("/models/a.gguf"),
            model: Some(ModelInfo {
                name: "Qwen".into(),
                device: "CPU".into(),
                context_tokens: 100,
                small: false,
            }),
            sessions: vec![Session { pid: 1, api: Some(api) }],
            ..Greeting::default()
        }
    }

    fn named(model: &str) -> Wish {
        Wish { model: Some(model.into()), ..Wish::default() }
    }

    #[test]
    fn a_resident_suits_unless_the_run_names_something_that_it_lacks() {
        let on = |device: &str| Wish { device: Some(device.into()), ..Wish::default() };
        let holding = |tokens| Wish { context: Some(tokens), ..Wish::default() };
        let judged = |wish| judge(&resident(), &wish, &Build::default());
        for wish in
            [Wish::default(), named("qwen"), named("coder"), named("/models/a.gguf"), on("cpu"), holding(100)]
        {
            assert_eq!(judged(wish), Suits);
        }
        for wish in [named("llama"), named("/models/A.gguf"), on("cuda"), holding(101)] {
            assert!(matches!(judged(wish), Unsuitable(_)));
        }
        assert_eq!(
            judge(&Greeting { model: None, ..resident() }, &named("qwen"), &Build::default()),
            NotYetKnown
        );
    }

    #[test]
    fn only_a_newer_build_or_model_file_outdates_it() {
        let by = |modified| judge(&resident(), &Wish::default(), &Build { modified, ..Build::default() });
        assert_eq!((by(-1), by(1)), (Suits, Outdated));

        let file = tempfile::NamedTempFile::new().unwrap();
        let wish = named(file.path().to_str().unwrap());
        let up_for = |uptime_seconds| {
            judge(&Greeting { wish: wish.clone(), uptime_seconds, ..resident() }, &wish, &Build::default())
        };
        assert_eq!((up_for(0), up_for(3600)), (Suits, Outdated));

        let foreign = Greeting { format: FORMAT + 1, ..resident() };
        assert!(matches!(judge(&foreign, &Wish::default(), &Build::default()), Unsuitable(_)));
    }
}
