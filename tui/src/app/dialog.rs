//! What each kind of question offers, and what the choice then does.

use futures::channel::oneshot;
use inboard_protocol::{
    Answer, Approval, ApprovalMode, CallView, MenuChoice, Question, Request, RequestKind, RuleScope,
    SessionCommand, ToolKind,
};

use crate::input::chooser::{Choice, Chooser, Chosen, Manner};
use crate::view::text::{Spans, span};
use crate::view::theme::{MUTED, PLAIN};

const MOST_EFFECTS: usize = 8;

pub struct Dialog {
    pub chooser: Chooser,
    purpose: Purpose,
}

enum Purpose {
    /// An answer for each choice but the last, which refuses.
    Decide {
        request_id: String,
        answers: Vec<Answer>,
    },
    Questions {
        request_id: String,
        questions: Vec<Question>,
        replies: Vec<String>,
    },
    Menu(Vec<String>),
    Confirm(oneshot::Sender<bool>),
}

pub enum Step {
    Next(Box<Dialog>),
    Done(Option<SessionCommand>),
}

impl Dialog {
    pub fn for_request(Request { id, call, kind }: &Request) -> Self {
        let (title, notes, options, refusal) = match kind {
            RequestKind::Questions(questions) => {
                return Self::question(id.clone(), questions.clone(), Vec::new());
            }
            RequestKind::Approval(approval) => (
                approval_title(call, approval),
                reasons(approval),
                approvals(approval),
                "tell the model why, if you like",
            ),
            RequestKind::Plan(_) => {
                ("Go ahead with this plan?", Vec::new(), plan_approvals(), "say what to change")
            }
        };
        let (mut choices, answers): (Vec<_>, _) = options.into_iter().unzip();
        choices.push(Choice::with_text("No", refusal));
        let purpose = Purpose::Decide { request_id: id.clone(), answers };
        Self { chooser: Chooser::new(title, notes, choices, Manner::One), purpose }
    }

    fn question(request_id: String, questions: Vec<Question>, replies: Vec<String>) -> Self {
        let mut chooser = Chooser::default();
        if let Some(Question { question, header, options, multi_select }) = questions.get(replies.len()) {
            let count =
                (questions.len() > 1).then(|| format!("{} of {}", replies.len() + 1, questions.len()));
            let about: Vec<_> =
                count.into_iter().chain(Some(header.clone()).filter(|header| !header.is_empty())).collect();
            let notes =
                (!about.is_empty()).then(|| vec![span(about.join(" · "), MUTED)]).into_iter().collect();
            let listed = options.iter().map(|option| Choice::new(&option.label, &option.description));
            let choices = listed.chain([Choice::with_text("Other", "type your own answer")]).collect();
            chooser = Chooser::new(
                question,
                notes,
                choices,
                if *multi_select { Manner::Several } else { Manner::One },
            );
        }
        Self { chooser, purpose: Purpose::Questions { request_id, questions, replies } }
    }

    pub fn menu(title: String, choices: Vec<MenuChoice>) -> Self {
        let current = choices.iter().position(|choice| choice.detail == "current").unwrap_or(0);
        let (choices, commands) = choices
            .into_iter()
            .map(|choice| (Choice::new(choice.label, choice.detail), choice.command))
            .unzip();
        let chooser = Chooser::new(title, Vec::new(), choices, Manner::Filtered).starting_at(current);
        Self { chooser, purpose: Purpose::Menu(commands) }
    }

    /// It starts on "No", since it appears unbidden while the user may be pressing Enter.
    pub fn confirm(question: String, answer: oneshot::Sender<bool>) -> Self {
        let choices = vec![Choice::new("Yes", ""), Choice::new("No", "")];
        let chooser = Chooser::new(question, Vec::new(), choices, Manner::One).starting_at(1);
        Self { chooser, purpose: Purpose::Confirm(answer) }
    }

    pub fn request_id(&self) -> Option<&str> {
        match &self.purpose {
            Purpose::Decide { request_id, .. } | Purpose::Questions { request_id, .. } => Some(request_id),
            Purpose::Menu(_) | Purpose::Confirm(_) => None,
        }
    }

    /// The user asked for it, and so is not surprised by it.
    pub fn is_expected(&self) -> bool {
        matches!(self.purpose, Purpose::Menu(_))
    }

    pub fn conclude(self, chosen: Chosen) -> Step {
        let Chosen::These { indices, text } = chosen else {
            return Step::Done(self.request_id().map(|_| SessionCommand::Interrupt));
        };
        let first = indices.first().copied().unwrap_or(usize::MAX);
        Step::Done(match self.purpose {
            Purpose::Decide { request_id, answers } => {
                let answer = answers.into_iter().nth(first).unwrap_or(Answer::Refuse { comment: text });
                Some(SessionCommand::Answer { request_id, answer })
            }
            Purpose::Questions { request_id, questions, mut replies } => {
                let options = questions.get(replies.len()).map_or(&[][..], |question| &question.options);
                let labels = indices.iter().filter_map(|&index| Some(options.get(index)?.label.as_str()));
                let reply: Vec<_> =
                    labels.chain(Some(text.as_str()).filter(|text| !text.is_empty())).collect();
                replies.extend((!reply.is_empty()).then(|| reply.join(", ")));
                if replies.len() < questions.len() {
                    return Step::Next(Box::new(Self::question(request_id, questions, replies)));
                }
                Some(SessionCommand::Answer { request_id, answer: Answer::Replies(replies) })
            }
            Purpose::Menu(commands) => commands.into_iter().nth(first).map(SessionCommand::Submit),
            Purpose::Confirm(answer) => {
                answer.send(first == 0).ok();
                None
            }
        })
    }
}

fn approval_title(call: &CallView, approval: &Approval) -> &'static str {
    match (call.kind, &approval.diff) {
        (ToolKind::Execute, _) => "Run this command?",
        (_, Some(diff)) if diff.created => "Create this file?",
        (ToolKind::Edit, _) => "Make this change?",
        _ => "Allow this?",
    }
}

fn reasons(Approval { reason, effects, .. }: &Approval) -> Vec<Spans> {
    let more = effects.len().checked_sub(MOST_EFFECTS + 1).map(|more| format!("and {} more", more + 1));
    let effects = effects.iter().take(MOST_EFFECTS).cloned().chain(more);
    let effects = effects.map(|effect| vec![span("• ", MUTED), span(effect, PLAIN)]);
    effects.chain([vec![span(reason, MUTED)]]).collect()
}

fn approvals(approval: &Approval) -> Vec<(Choice, Answer)> {
    let mut options = vec![(Choice::new("Yes, once", ""), Answer::Allow)];
    if !approval.rules.is_empty() {
        let rules = approval.rules.join(", ");
        options
            .push((Choice::new("Always in this project", &rules), Answer::AllowAlways(RuleScope::Project)));
        options.push((Choice::new("Always, everywhere", rules), Answer::AllowAlways(RuleScope::User)));
    }
    options
}

fn plan_approvals() -> Vec<(Choice, Answer)> {
    vec![
        (Choice::new("Yes", "in the mode from before planning"), Answer::Allow),
        (
            Choice::new("Yes, in auto mode", "edits and sandboxed commands just run"),
            Answer::AllowInMode(ApprovalMode::Auto),
        ),
        (
            Choice::new("Yes, in default mode", "each change is asked about"),
            Answer::AllowInMode(ApprovalMode::Default),
        ),
    ]
}

/// For the record, whoever gave it.
pub fn describe(request: &Request, answer: &Answer) -> String {
    match (answer, &request.kind) {
        (Answer::Refuse { comment }, _) if comment.is_empty() => "Refused".into(),
        (Answer::Refuse { comment }, _) => format!("Refused: {comment}"),
        (Answer::AllowAlways(_), RequestKind::Approval(approval)) => {
            format!("Always allowed: {}", approval.rules.join(", "))
        }
        (Answer::Replies(replies), RequestKind::Questions(questions)) => {
            let pairs =
                questions.iter().zip(replies).map(|(asked, reply)| format!("{} {reply}", asked.question));
            pairs.collect::<Vec<_>>().join("\n")
        }
        (Answer::AllowChanged(arguments), _) if *arguments != request.call.call.arguments => {
            format!("Allowed as {arguments}")
        }
        (_, RequestKind::Approval(_)) => "Allowed".into(),
        (_, RequestKind::Plan(_)) => "Approved".into(),
        (_, RequestKind::Questions(_)) => "Left to the model".into(),
    }
}
