//! The only place that reads the XDG variables. `XDG_RUNTIME_DIR` is left out on purpose: cron
//! does not set it, and a job there must find the same files as a login shell.

use std::env;
use std::path::PathBuf;

use anyhow::Context;
pub use inboard_agent::Folders;

pub fn find() -> anyhow::Result<Folders> {
    let home = env::home_dir()
        .filter(|home| home.is_absolute())
        .context("cannot find the home folder; set HOME to an absolute path")?;
    let usual = Folders::under(&home);
    // The XDG specification says to ignore relative paths.
    let variable = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let ours = |name, usual| variable(name).map_or(usual, |base| base.join("inboard"));
    Ok(Folders {
        config: ours("XDG_CONFIG_HOME", usual.config),
        data: ours("XDG_DATA_HOME", usual.data),
        state: ours("XDG_STATE_HOME", usual.state),
        cache: ours("XDG_CACHE_HOME", usual.cache),
        qwen_home: variable("QWEN_HOME").unwrap_or(usual.qwen_home),
        home,
    })
}
