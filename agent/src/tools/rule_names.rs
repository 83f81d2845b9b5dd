//! Restrictions that restrict nothing, because they name no tool.

use inboard_permissions::{Rule, Verdict};

/// Ours, and the others of Qwen Code, for which its users may well have rules.
const TOOLS: &str = "agent ask_user_question edit exit_plan_mode glob grep_search list_directory read_file \
    run_shell_command skill structured_output task_stop todo_write tool_call tool_search web_fetch write_file \
    cron_create cron_delete cron_list enter_plan_mode enter_worktree exit_worktree get_goal list_agents loop_wakeup \
    lsp monitor notebook_edit read_many_files read_mcp_resource record_artifact report_findings save_memory \
    send_message update_goal web_search zoom_image";
const SHORT_NAMES: [&str; 6] = ["Bash", "Shell", "Read", "Write", "Grep", "WebFetch"];

pub(crate) fn misspelt_rules(rules: &[Rule]) -> Vec<String> {
    let warning = |rule: &Rule| {
        let name = rule.text().split('(').next()?.trim();
        let may_be_a_servers = name.starts_with(crate::mcp::PREFIX) || name.contains('*');
        if rule.verdict() == Verdict::Allow
            || may_be_a_servers
            || TOOLS.split(' ').any(|tool| rule.covers(tool))
        {
            return None;
        }
        let distance = |tool: &&str| strsim::osa_distance(&tool.to_lowercase(), &name.to_lowercase());
        let nearest = SHORT_NAMES.into_iter().chain(TOOLS.split(' ')).min_by_key(distance);
        let hint = match nearest.filter(|tool| distance(tool) <= 2) {
            Some(tool) => format!("did you mean {tool}?"),
            None => "a server's tool is written mcp__SERVER__TOOL".to_owned(),
        };
        Some(format!("the {rule} names no tool, so it has no effect; {hint}"))
    };
    rules.iter().filter_map(warning).collect()
}

#[cfg(test)]
mod tests {
    use inboard_permissions::Origin;

    use super::*;

    #[test]
    fn only_a_rule_for_no_known_tool_is_warned_of() {
        let texts = ["Bsah(rm *)", "Bash(rm *)", "WebSearch", "mcp__db", "TodoWrite", "query"];
        let rules = texts.map(|text| Rule::parse(Verdict::Deny, text, Origin::Session).unwrap());
        let warnings = misspelt_rules(&rules);
        assert!(warnings[0].contains("Bsah(rm *)") && warnings[0].ends_with("did you mean Bash?"));
        assert!(warnings.len() == 2 && warnings[1].contains("query"));
    }
}
