//! Which tools a session offers.

use std::sync::Arc;

use inboard_permissions::Rule;
use uuid::Uuid;

use super::asking::{AskUserQuestion, ExitPlanMode};
use super::structured::StructuredOutput;
use super::{Audience, Link, SessionOptions};
use crate::mcp::{ToolCallBridge, ToolSearch};
use crate::shell::{Shell, ShellOptions};
use crate::skills::SkillTool;
use crate::subagents::AgentTool;
use crate::tools::{OPT_IN_TOOLS, Registry, ToolOptions};
use crate::web_fetch::WebFetch;

/// With more to choose from, a small model chooses badly.
const SMALL_MODEL_TOOLS: [&str; 1] = ["run_shell_command"];

pub(super) struct Toolset {
    pub shell: Arc<Shell>,
    /// Whether this set is for a small model.
    pub small: bool,
    /// Whether there were MCP servers when it was made.
    has_servers: bool,
    /// What the model sees. It does not follow the mode, since a change would cost the cache.
    pub offered: Registry,
    /// Also those that the model does not see, for the program's own use.
    pub built_in: Registry,
}

impl Toolset {
    pub fn new(options: &SessionOptions, link: &Arc<Link>, session_id: Uuid) -> Self {
        let settings = &options.settings;
        let shell = Shell::new(ShellOptions {
            environment: options.environment.clone(),
            session_id: session_id.to_string(),
            project_dir: settings.cwd.clone(),
            output_dir: settings.folders.project_output(&settings.cwd),
            terminal: match options.audience {
                Audience::Person { columns, rows } => options.interactive_shell.then_some((columns, rows)),
                Audience::Nobody | Audience::Program => None,
            },
            limits: options.tool_settings.output,
        });
        let small = {
            let mut state = link.state();
            state.shell = Some(shell.clone());
            state.info.model.as_ref().is_some_and(|model| model.small)
        };
        Self::assemble(options, link, shell, small)
    }

    /// Whether the set had to change to suit the model and the servers.
    pub fn fit(&mut self, options: &SessionOptions, link: &Arc<Link>, small: bool) -> bool {
        let changes = small != self.small || self.has_servers == link.mcp.mcp.is_empty();
        if changes {
            *self = Self::assemble(options, link, self.shell.clone(), small);
        }
        changes
    }

    fn assemble(options: &SessionOptions, link: &Arc<Link>, shell: Arc<Shell>, small: bool) -> Self {
        let mut built_in = Registry::builtin(ToolOptions {
            cwd: options.settings.cwd.clone(),
            home: Some(options.settings.folders.home.clone()),
            small_model: small,
            settings: options.tool_settings,
            shell: shell.clone(),
        });
        built_in.add(Arc::new(WebFetch {
            link: link.clone(),
            gate: options.gate.clone(),
            settings: options.settings.clone(),
        }));
        built_in.add(Arc::new(AgentTool { link: link.clone(), options: options.clone() }));
        if options.library.skills.values().any(|skill| skill.for_model) {
            built_in.add(Arc::new(SkillTool(options.library.clone())));
        }
        let mut offered = built_in.clone();
        offered.retain(|name| {
            let named = |list: &Vec<Rule>| list.iter().any(|rule| rule.covers(name));
            if !options.core_tools.is_empty() {
                options.core_tools.iter().all(named)
            } else if small {
                SMALL_MODEL_TOOLS.contains(&name)
            } else {
                !OPT_IN_TOOLS.contains(&name) || options.opt_in_tools.contains(&name)
            }
        });
        if options.attended() && !small {
            offered.add(Arc::new(AskUserQuestion(link.clone())));
            offered.add(Arc::new(ExitPlanMode(link.clone())));
        }
        let has_servers = !link.mcp.mcp.is_empty();
        if has_servers && !small {
            offered.add(Arc::new(ToolSearch(link.mcp.clone())));
            offered.add(Arc::new(ToolCallBridge));
        }
        options.extra_tools.iter().for_each(|tool| offered.add(tool.clone()));
        if let Some(schema) = &options.output_schema {
            offered.add(Arc::new(StructuredOutput { schema: schema.clone(), link: link.clone() }));
        }
        let role = options.delegation.as_ref().map(|delegation| &delegation.role);
        offered.retain(|name| !options.gate.hides(name) && role.is_none_or(|role| role.declares(name)));
        Self { shell, small, has_servers, offered, built_in }
    }
}
