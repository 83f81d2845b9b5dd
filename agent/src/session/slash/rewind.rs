//! `/rewind`.

use std::path::PathBuf;

use inboard_protocol::{Event, MenuChoice};

use super::{Outcome, text};
use crate::rewind::{Overwrite, Plan};
use crate::session::Agent;
use crate::tools::counted;
use crate::transcript::Record;

const LISTED_PROMPTS: usize = 50;
const LISTED_FILES: usize = 8;
const USAGE: &str = "use /rewind, or /rewind NUMBER [keep | commands | overwrite | conversation]";

impl Agent {
    pub(super) async fn rewind(&mut self, argument: &str) -> Result<Outcome, String> {
        if argument.is_empty() {
            return self.rewind_menu().await;
        }
        let (number, how) = argument.split_once(' ').unwrap_or((argument, ""));
        let number: usize = number.parse().map_err(|_| USAGE)?;
        let marks = self.transcript.marks();
        let first = marks
            .iter()
            .position(|mark| mark.number == number)
            .ok_or(format!("there is no prompt {number}"))?;
        let (prompt, numbers) =
            (marks[first].prompt.clone(), marks[first..].iter().map(|mark| mark.number).collect::<Vec<_>>());
        let recorder = &self.link.recorder;
        let overwrite = match how.trim() {
            "" => {
                let numbers = numbers.clone();
                let plan = recorder.with(move |files| Ok(files.plan(&numbers))).await.map_err(text)?;
                if !plan.conflicts.is_empty() || !plan.doubtful.is_empty() {
                    return Ok(self.conflict_menu(number, &plan));
                }
                Some(Overwrite::Nothing)
            }
            "keep" => Some(Overwrite::Nothing),
            "commands" => Some(Overwrite::Doubtful),
            "overwrite" => Some(Overwrite::All),
            "conversation" => None,
            _ => return Err(USAGE.into()),
        };
        let mut report = format!("Went back to before prompt {number}");
        if let Some(overwrite) = overwrite {
            let plan = recorder.with(move |files| files.rewind(&numbers, overwrite)).await.map_err(text)?;
            report += &format!(", and restored {}", counted(plan.files.len(), "file"));
            if !plan.conflicts.is_empty() {
                report += &format!(". Kept as you changed them: {}", self.file_list(&plan.conflicts));
            }
            if !plan.doubtful.is_empty() {
                report +=
                    &format!(". Kept as they were after the commands: {}", self.file_list(&plan.doubtful));
            }
            if !plan.unsaved.is_empty() {
                report += &format!(". No copy was kept of: {}", self.file_list(&plan.unsaved));
            }
            if !plan.gaps.is_empty() {
                let prompts: Vec<String> =
                    plan.gaps.iter().map(|number| format!("prompt {number}")).collect();
                report += &format!(". Changes that were not recorded may remain from {}", prompts.join(", "));
            }
            if let Some(copies) = plan.copies {
                report += &format!(". What was overwritten is kept in `{}`", copies.display());
            }
        }
        report.push('.');
        self.record(Record::Rewind { prompt: number });
        self.counted = None;
        self.remembering.forget_what_was_said();
        self.link.emit(Event::History(self.transcript.past()));
        self.link.emit(Event::Report(report.clone()));
        self.link.emit(Event::Rewound { prompt });
        Ok(Outcome::Done(report))
    }

    async fn rewind_menu(&self) -> Result<Outcome, String> {
        let marks: Vec<_> = self.transcript.marks().iter().rev().take(LISTED_PROMPTS).collect();
        if marks.is_empty() {
            return Err("there is no prompt to go back to".into());
        }
        let numbers: Vec<usize> = marks.iter().map(|mark| mark.number).collect();
        let counts = self
            .link
            .recorder
            .with(move |files| Ok(numbers.into_iter().map(|number| files.changed_files(number)).collect()));
        let counts: Vec<usize> = counts.await.map_err(text)?;
        let choices = marks.into_iter().zip(counts).map(|(mark, count)| MenuChoice {
            label: mark.prompt.trim().lines().next().unwrap_or_default().chars().take(80).collect(),
            detail: if count == 0 { String::new() } else { format!("changed {}", counted(count, "file")) },
            command: format!("/rewind {}", mark.number),
        });
        Ok(self.menu("Go back to before a prompt", choices.collect()))
    }

    fn conflict_menu(&self, number: usize, plan: &Plan) -> Outcome {
        const COPIED: &str = "a copy of each is kept for 30 days";
        let mut findings = Vec::new();
        let mut choices = vec![("keep", "Keep these files as they are", "restores the other files")];
        if !plan.doubtful.is_empty() {
            findings
                .push(format!("While commands ran, they or you changed {}", self.file_list(&plan.doubtful)));
            choices.push(("commands", "Restore what changed while commands ran", COPIED));
        }
        if !plan.conflicts.is_empty() {
            findings.insert(0, format!("You have since changed {}", self.file_list(&plan.conflicts)));
            choices.push(("overwrite", "Overwrite my changes", COPIED));
        }
        choices.push(("conversation", "Only the conversation", "touches no file"));
        let choices = choices.into_iter().map(|(how, label, detail)| MenuChoice {
            label: label.into(),
            detail: detail.into(),
            command: format!("/rewind {number} {how}"),
        });
        self.menu(&findings.join(". "), choices.collect())
    }

    fn file_list(&self, paths: &[PathBuf]) -> String {
        let name = |path: &PathBuf| {
            path.strip_prefix(&self.options.settings.cwd).unwrap_or(path).display().to_string()
        };
        let mut names: Vec<String> = paths.iter().take(LISTED_FILES).map(name).collect();
        names
            .extend((paths.len() > LISTED_FILES).then(|| format!("and {} more", paths.len() - LISTED_FILES)));
        names.join(", ")
    }
}
