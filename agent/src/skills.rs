//! Skills: instructions of which the model knows only a description until it uses one.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use globset::GlobSet;
use inboard_permissions::Action;
use inboard_protocol::{ToolKind, ToolSpec};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::library::{Fault, Library, one_line, one_word};
use crate::settings::Strings;
use crate::text_file;
use crate::tools::{PreparedCall, Tool, ToolError, ToolOutput, object_spec, parse_arguments};

pub(crate) const TOOL: &str = "skill";

pub(crate) struct Skill {
    pub name: String,
    pub description: String,
    pub file: PathBuf,
    pub for_user: bool,
    pub for_model: bool,
    /// The model hears of it only once a tool has touched a file that matches.
    pub paths: Option<GlobSet>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct FrontMatter {
    name: Option<String>,
    description: Option<String>,
    paths: Option<Strings>,
    user_invocable: Option<Switch>,
    disable_model_invocation: Option<Switch>,
}

/// People quote these, and older YAML also has `yes` and `no`.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
struct Switch(bool);

impl TryFrom<Value> for Switch {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        match value.as_str().map_or_else(|| value.to_string(), str::to_lowercase).as_str() {
            "true" | "yes" | "on" => Ok(Self(true)),
            "false" | "no" | "off" => Ok(Self(false)),
            _ => Err(format!("expected true or false, not {value}")),
        }
    }
}

impl Skill {
    pub fn parse(folder_name: String, file: &Path, text: &str) -> Result<Self, Fault> {
        let (front, _) = text_file::front_matter::<FrontMatter>(text)?;
        Ok(Self {
            name: one_word(&front.name.unwrap_or(folder_name)),
            description: one_line(&front.description.ok_or("its front matter needs a description")?),
            file: file.to_owned(),
            for_user: front.user_invocable.is_none_or(|switch| switch.0),
            for_model: front.disable_model_invocation.is_none_or(|switch| !switch.0),
            paths: front.paths.map(Strings::into_globs).transpose()?.flatten(),
        })
    }

    /// Its line in the model's list.
    pub fn listing(&self) -> String {
        format!("- {}: {}", self.name, self.description)
    }

    /// Read now, so that an edit takes effect without a restart.
    pub fn instructions(&self, arguments: &str) -> Result<String, String> {
        let failed = |why: &dyn std::fmt::Display| format!("cannot read {}: {why}", self.file.display());
        let text = text_file::read(&self.file).map_err(|error| failed(&error))?;
        let text = text.ok_or_else(|| failed(&"it is gone"))?;
        let (_, body) = text_file::front_matter::<FrontMatter>(&text).map_err(|error| failed(&error))?;
        let folder = self.file.with_file_name("");
        let text = format!(
            "Follow the skill {}. Its files are in {}\n\n{}\n\n{arguments}",
            self.name,
            folder.display(),
            body.trim()
        );
        Ok(text.trim_end().to_owned())
    }
}

pub(crate) struct SkillTool(pub Arc<Library>);

impl Tool for SkillTool {
    fn spec(&self) -> ToolSpec {
        object_spec(
            TOOL,
            "Load a listed skill's instructions. Do so first when one fits the task.",
            json!({"skill": {"type": "string"}, "args": {"type": "string"}}),
            &["skill"],
        )
    }

    fn prepare(&self, arguments: Value) -> Result<PreparedCall, ToolError> {
        #[derive(Deserialize)]
        struct Arguments {
            skill: String,
            #[serde(default)]
            args: String,
        }
        let Arguments { skill: name, args } = parse_arguments(arguments)?;
        let Some(skill) = self.0.skills.get(name.trim_start_matches('/')).filter(|skill| skill.for_model)
        else {
            return Err(ToolError::Arguments(format!("skill: {name} is not among the listed skills")));
        };
        let output = match skill.instructions(&args) {
            Ok(text) => ToolOutput::summarised(text, &skill.description),
            Err(why) => ToolOutput::error(why),
        };
        let action = Action::Internal { subject: Some(skill.name.clone()) };
        Ok(PreparedCall::new(ToolKind::Other, action, &skill.name, |_| std::future::ready(output)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn switches_may_be_quoted() {
        let parse = |value: &str| {
            let text = format!(
                "---\ndescription: d\nuser-invocable: {value}\ndisable-model-invocation: {value}\n---"
            );
            Skill::parse("s".into(), Path::new("s"), &text)
                .ok()
                .map(|skill| (skill.for_user, skill.for_model))
        };
        assert_eq!(["true", "\"true\"", "Yes"].map(parse), [Some((true, false)); 3]);
        assert_eq!(["false", "'False'", "no"].map(parse), [Some((false, true)); 3]);
        assert_eq!(parse("perhaps"), None);
    }
}
