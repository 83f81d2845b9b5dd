//! Asking whether a folder's settings may grant anything.

use inboard_agent::settings::{Settings, trust_store};
use inboard_permissions::Trust;
use inboard_tui::{Question, Terminal};

use crate::commands::trust::list_grants;
use crate::setup::load_settings_in;

/// The settings to run with, or `None` if the user would rather leave.
pub async fn settle(terminal: &mut Terminal, settings: Settings) -> anyhow::Result<Option<Settings>> {
    let Settings { folders, cwd, grants, trusted, .. } = &settings;
    let (store, listed) = (trust_store(folders), list_grants(grants));
    if *trusted || listed.is_empty() {
        return Ok(Some(settings));
    }
    let opening = match store.status(cwd, grants)? {
        Trust::Trusted | Trust::Refused => return Ok(Some(settings)),
        Trust::Changed => "This folder's settings have changed since you trusted it. They now ask for:",
        Trust::Unknown => "This folder's settings ask for:",
    };
    let choices = [
        ("Yes", "until what it asks for changes"),
        ("No, and do not ask again", ""),
        ("Not this time", "its settings can only restrict"),
    ];
    let question = Question {
        background: format!("{opening}\n{listed}"),
        title: "Trust this folder?".into(),
        choices: choices.map(|(label, detail)| (label.into(), detail.into())).into(),
    };
    match inboard_tui::ask(terminal, question).await? {
        None => return Ok(None),
        Some(0) => store.trust(cwd, grants)?,
        Some(1) => store.revoke(cwd)?,
        Some(_) => {}
    }
    // Files that changed while the question stood no longer match what was trusted.
    Ok(Some(load_settings_in(cwd, folders, false)?))
}
