//! `inboard trust`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use inboard_agent::settings::trust_store;
use inboard_protocol::printable;

use crate::folders::Folders;
use crate::setup::load_settings_in;

#[derive(clap::Args)]
pub struct Args {
    /// Take the trust back, also any that Qwen Code has in the folder
    #[arg(long)]
    revoke: bool,
    /// The project's folder
    #[arg(value_name = "DIR", default_value = ".")]
    folder: PathBuf,
}

pub fn run(args: Args, folders: &Folders) -> anyhow::Result<ExitCode> {
    let store = trust_store(folders);
    let report = if args.revoke {
        // The folder may be gone by now.
        let folder = args.folder.canonicalize().or_else(|_| std::path::absolute(&args.folder))?;
        store.revoke(&folder)?;
        format!("{} is not trusted: its settings can only restrict.", folder.display())
    } else {
        let folder =
            args.folder.canonicalize().with_context(|| format!("cannot find {}", args.folder.display()))?;
        ensure!(folder.is_dir(), "{} is not a folder", folder.display());
        let grants = load_settings_in(&folder, folders, false)?.grants;
        store.trust(&folder, &grants)?;
        let listed = list_grants(&grants);
        let granted = if listed.is_empty() { " nothing" } else { &format!(":{listed}") };
        format!("{} is trusted until what it grants changes. It grants{granted}", folder.display())
    };
    writeln!(std::io::stdout(), "{}", printable(&report))?;
    Ok(ExitCode::SUCCESS)
}

/// Each file, then its keys, with a newline before each.
pub fn list_grants(grants: &serde_json::Value) -> String {
    let mut listed = String::new();
    for (file, keys) in grants.as_object().into_iter().flatten() {
        listed += &format!("\n{file}");
        listed
            .extend(keys.as_object().into_iter().flatten().map(|(key, value)| format!("\n  {key}: {value}")));
    }
    listed
}
