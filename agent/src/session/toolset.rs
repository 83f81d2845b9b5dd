//! Which tools a session offers.

use std::sync::Arc;

use inboard_permissions::Rule;
use uuid::Uuid;

use super::asking::{AskUserQuestion, ExitPlanMode};
use super::structured::StructuredOutput;
use super::{Audience, Link, SessionOptions};
use crate::shell::{Shell, ShellOptions};
use crate::tools::{OPT_IN_TOOLS, Registry, ToolOptions};

/// With more to choose from, a small model chooses badly.
const SMALL_MODEL_TOOLS: [&str; 1] = ["run_shell_command"];

pub(super) struct Toolset {
    pub shell: Arc<Shell>,
    /// Whether this set is for a small model.
    pub small: bool,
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
        });
        let small = {
            let mut state = link.state();
            state.shell = Some(shell.clone());
            state.info.model.as_ref().is_some_and(|model| model.small)
        };
        Self::assemble(options, link, shell, small)
    }

    /// Whether the set had to change to suit the model.
    pub fn fit(&mut self, options: &SessionOptions, link: &Arc<Link>, small: bool) -> bool {
        let changes = small != self.small;
        if changes {
            *self = Self::assemble(options, link, self.shell.clone(), small);
        }
        changes
    }

    fn assemble(options: &SessionOptions, link: &Arc<Link>, shell: Arc<Shell>, small: bool) -> Self {
        let built_in = Registry::builtin(ToolOptions {
            cwd: options.settings.cwd.clone(),
            home: Some(options.settings.folders.home.clone()),
            small_model: small,
            shell: shell.clone(),
        });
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
        options.extra_tools.iter().for_each(|tool| offered.add(tool.clone()));
        if let Some(schema) = &options.output_schema {
            offered.add(Arc::new(StructuredOutput { schema: schema.clone(), link: link.clone() }));
        }
        offered.retain(|name| !options.gate.hides(name));
        Self { shell, small, offered, built_in }
    }
}
