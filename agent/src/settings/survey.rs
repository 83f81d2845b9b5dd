//! Which of the user's Qwen Code settings are picked up, and which have no effect.

use serde_json::Value;

use super::{Layer, Owner, Settings};
use crate::hooks::HookEvent;
use crate::library::Library;

/// The keys that are read from Qwen Code's files. `*` is any one name, and a key covers all below it.
const READ: &str = "
    permissions.{allow,ask,deny} tools.{allowed,exclude,disabled,core,approvalMode}
    tools.todoWrite.enabled tools.listDirectory.enabled tools.shell.{enableInteractiveShell,defaultTimeoutMs}
    tools.{truncateToolOutputThreshold,truncateToolOutputLines}
    context.fileFiltering.{respectGitIgnore,respectQwenIgnore}
    context.{fileName,includeDirectories,autoCompactThreshold}
    model.{reasoningEffort,maxSessionTurns,maxToolCalls,maxWallTimeSeconds}
    model.generationConfig.samplingParams.{temperature,top_k,top_p,min_p,seed,max_tokens}
    model.generationConfig.samplingParams.{presence_penalty,frequency_penalty,repetition_penalty}
    memory.{enableManagedAutoMemory,enableManagedAutoDream,scope}
    mcpServers.*.{command,args,env,cwd,httpUrl,url,headers,timeout,discoveryTimeoutMs}
    mcpServers.*.{trust,includeTools,excludeTools} mcp.{allowed,excluded}
    disableAllHooks output.format general.{chatRecording,preferredEditor} dualOutput.{jsonFile,inputFile} env";

/// These are read only with `--openai-base-url`.
const READ_FOR_A_SERVER: &str =
    "model.name model.generationConfig.{contextWindowSize,timeout,maxRetries,customHeaders,extra_body}";

fn patterns(list: &str) -> Vec<String> {
    let expand = |word: &str| -> Vec<String> {
        let (parent, names) = word.trim_end_matches('}').split_once('{').unwrap_or(("", word));
        names.split(',').map(|name| format!("{parent}{name}")).collect()
    };
    list.split_whitespace().flat_map(expand).collect()
}

#[derive(Default)]
struct Keys {
    read: Vec<String>,
    for_a_server: Vec<String>,
    unread: Vec<String>,
}

impl Keys {
    fn of(layer: &Layer) -> Self {
        let mut read = patterns(READ);
        read.extend(HookEvent::ALL.map(|event| format!("hooks.{}", event.name())));
        let mut keys = Self::default();
        keys.sort(&mut Vec::new(), &layer.json, &read, &patterns(READ_FOR_A_SERVER));
        keys
    }

    fn sort<'a>(
        &mut self,
        path: &mut Vec<&'a str>,
        value: &'a Value,
        read: &[String],
        for_a_server: &[String],
    ) {
        let leads_to = |pattern: &&String| {
            pattern.split('.').zip(&*path).all(|(part, name)| part == "*" || part == *name)
        };
        let is_in = |list: &[String]| {
            list.iter().filter(leads_to).any(|pattern| pattern.split('.').count() == path.len())
        };
        let list = if is_in(read) {
            &mut self.read
        } else if is_in(for_a_server) {
            &mut self.for_a_server
        } else if let Some(object) =
            value.as_object().filter(|_| path.len() < 2 || read.iter().any(|it| leads_to(&it)))
        {
            for (name, inner) in object.iter().filter(|(name, _)| !name.starts_with('$')) {
                path.push(name);
                self.sort(path, inner, read, for_a_server);
                path.pop();
            }
            return;
        } else {
            &mut self.unread
        };
        list.push(path.join("."));
    }
}

/// Lines for a person. They name keys and never show values, which can be secrets.
pub fn survey(settings: &Settings) -> String {
    let mut lines = Vec::new();
    let mut list = |label: &str, names: Vec<String>| {
        lines.extend((!names.is_empty()).then(|| format!("{label}{}", names.join(", "))));
    };
    for layer in settings.layers() {
        list("", vec![layer.path.display().to_string()]);
        if layer.owner == Owner::QwenCode {
            let Keys { read, for_a_server, unread } = Keys::of(layer);
            list("  picked up: ", read);
            list("  only with --openai-base-url: ", for_a_server);
            list("  no effect: ", unread);
        }
    }
    let Library { skills, commands, roles, warnings } = Library::load(settings);
    list("skills: ", skills.into_keys().collect());
    list("commands: ", commands.into_keys().map(|name| format!("/{name}")).collect());
    list("agents: ", roles.into_values().filter(|role| role.from_file).map(|role| role.name).collect());
    let hook_warnings = crate::hooks::Hooks::load(settings)
        .map_or_else(|error| vec![error.to_string()], |hooks| hooks.warnings);
    lines.extend(settings.warnings.iter().cloned().chain(warnings).chain(hook_warnings));
    if lines.is_empty() { "no settings files".into() } else { lines.join("\n") }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Home;

    #[test]
    fn keys_are_sorted_by_effect_and_values_stay_private() {
        let home = Home::new();
        let file = home.write(
            ".qwen/settings.json",
            r#"{"$version": 4, "env": {"KEY": "secret"}, "model": {"name": "m", "maxToolCalls": 3},
                "mcpServers": {"a.b": {"command": "x", "oauth": {"clientSecret": "secret"}}},
                "hooks": {"Stop": [], "PreCompact": []}, "privacy": {"usageStatisticsEnabled": true}}"#,
        );
        home.write(".qwen/commands/fix.md", "Fix it.");
        let expected = [
            &file.display().to_string(),
            "  picked up: env, model.maxToolCalls, mcpServers.a.b.command, hooks.Stop",
            "  only with --openai-base-url: model.name",
            "  no effect: mcpServers.a.b.oauth, hooks.PreCompact, privacy.usageStatisticsEnabled",
            "commands: /fix",
        ];
        assert_eq!(survey(&home.settings()), expected.join("\n"));
    }
}
