//! Turns a request into a job for the engine.

use std::sync::{Arc, LazyLock};

use futures::channel::mpsc::{self, UnboundedReceiver};
use inboard_models::ChatFormat;
use inboard_models::text::{
    Prompt, PromptError, Reasoning, ReplyMemory, ReplyOptions, ReplyParser, StopStrings, THINK_CLOSE,
    TokenizerError,
};
use inboard_protocol::{
    ChatError, ChatEvent, ChatRequest, Input, ResponseFormat, Sampling, ToolChoice, ToolSpec,
};
use serde_json::json;

use super::grammar::{Calls, Grammars};
use super::guide::{Guide, PendingGrammar, Rule};
use super::reader::{Parser, Reader};
use super::reply::{Reply, Terms};
use super::{Language, validate};
use crate::Job;

/// Counting tokens is how a client learns that it has too many, so it goes far past any context.
const MAX_COUNTED_TOKENS: usize = 1 << 20;

pub struct Planner {
    format: Arc<ChatFormat>,
    grammars: Arc<Grammars>,
    memory: Arc<ReplyMemory>,
    context_tokens: usize,
}

pub struct Plan {
    pub job: Job,
    pub events: UnboundedReceiver<Result<ChatEvent, ChatError>>,
    /// To be forced once the job is on its way, so that neither the first token nor the engine waits for it.
    pub call_grammar: Option<PendingGrammar>,
}

impl Planner {
    pub fn new(Language(grammars): Language, memory: ReplyMemory, context_tokens: usize) -> Self {
        Self { format: grammars.format().clone(), grammars, memory: Arc::new(memory), context_tokens }
    }

    pub fn tokenize(&self, input: &Input) -> Result<Vec<u32>, ChatError> {
        Ok(self.prompt(input, MAX_COUNTED_TOKENS.max(self.context_tokens))?.tokens)
    }

    pub fn plan(&self, request: &ChatRequest) -> Result<Plan, ChatError> {
        let conversation =
            if let Input::Chat(conversation) = &request.input { Some(conversation) } else { None };
        let tools = conversation.map_or(&[][..], |conversation| &conversation.tools);
        validate::request(request, tools, self.format.tokenizer().vocabulary_size())?;
        let prompt = self.prompt(&request.input, self.context_tokens)?;
        validate::require(!prompt.tokens.is_empty(), "prompt", || "the prompt is empty".into())?;
        if prompt.tokens.len() >= self.context_tokens {
            return Err(self.too_long(prompt.tokens.len()));
        }

        let rule = self.rule(request, tools)?;
        let call_grammar = if let Rule::Calls(grammar) = &rule { Some(grammar.clone()) } else { None };
        let budget = conversation.and_then(|conversation| conversation.thinking.budget);
        let guide = Guide::new(self.format.clone(), rule, prompt.reasoning, budget);
        let parser = match conversation {
            Some(_) => Parser::Chat(Box::new(ReplyParser::new(ReplyOptions {
                tools: if request.tool_choice == ToolChoice::None { &[] } else { tools },
                stop: &request.stop,
                thinking_open: prompt.reasoning == Reasoning::Open,
                think_close_is_token: self.format.tokenizer().added_token(THINK_CLOSE).is_some(),
            }))),
            None => Parser::Raw(StopStrings::new(&request.stop)),
        };
        let (sender, events) = mpsc::unbounded();
        let terms = Terms {
            format: self.format.clone(),
            events: sender,
            memory: prompt.lineage.map(|lineage| (self.memory.clone(), lineage)),
            ignore_eos: request.ignore_eos,
            single_tool_call: request.single_tool_call,
            logprobs: request.logprobs.is_some(),
            json_content: request.response_format != ResponseFormat::Text,
        };
        let opening = conversation.map(|_| prompt.tokens[prompt.reply_start..].to_vec());
        let defaults =
            self.format.default_sampling(conversation.map_or(Reasoning::Optional, |_| prompt.reasoning));
        let job = Job {
            prompt: prompt.tokens,
            breakpoints: prompt.breakpoints.into_iter().map(|at| at as usize).collect(),
            sampling: with_defaults(request.sampling.clone(), &defaults),
            max_tokens: request.max_tokens.map_or(self.context_tokens, |most| most as usize),
            logprobs: request.logprobs,
            priority: request.priority,
            steer: Box::new(Reply::new(terms, Reader::new(self.format.clone(), parser), guide, opening)),
        };
        Ok(Plan { job, events, call_grammar })
    }

    fn prompt(&self, input: &Input, limit: usize) -> Result<Prompt, ChatError> {
        let raw = |tokens: Vec<u32>| Prompt {
            reply_start: tokens.len(),
            tokens,
            breakpoints: Vec::new(),
            reasoning: Reasoning::Closed,
            lineage: None,
        };
        let prompt = match input {
            Input::Chat(conversation) => self.format.prompt(conversation, &self.memory, limit),
            Input::Text(text) => self.format.raw_prompt(text, limit).map(raw).map_err(PromptError::from),
            Input::Tokens(ids) => {
                validate::token_ids(
                    ids.iter().copied(),
                    "prompt",
                    self.format.tokenizer().vocabulary_size(),
                )?;
                Ok(raw(ids.clone()))
            }
        };
        prompt.map_err(|error| match error {
            PromptError::Tokenizer(TokenizerError::TooLong { tokens }) => self.too_long(tokens),
            error => ChatError::invalid("messages", error.to_string()),
        })
    }

    fn too_long(&self, tokens: usize) -> ChatError {
        ChatError::ContextLengthExceeded {
            prompt_tokens: tokens.try_into().unwrap_or(u32::MAX),
            context_tokens: self.context_tokens as u32,
        }
    }

    fn rule(&self, request: &ChatRequest, tools: &[ToolSpec]) -> Result<Rule, ChatError> {
        let any_object = json!({"type": "object"});
        let schema = match &request.response_format {
            ResponseFormat::Text => None,
            ResponseFormat::JsonObject => Some(&any_object),
            ResponseFormat::JsonSchema(schema) => Some(schema),
        };
        let calls = match &request.tool_choice {
            ToolChoice::None => None,
            ToolChoice::Named(name) => Some(Calls {
                tools: tools.iter().filter(|tool| tool.name == *name).cloned().collect(),
                single: true,
            }),
            _ => (!tools.is_empty()).then(|| Calls { tools: tools.into(), single: request.single_tool_call }),
        };
        let unusable = |parameter, error| {
            ChatError::invalid(parameter, format!("{parameter} cannot be enforced: {error}"))
        };

        Ok(match (calls, schema) {
            (Some(calls), _) if request.tool_choice != ToolChoice::Auto => {
                let grammar = self
                    .grammars
                    .content(Some(&calls), None)
                    .map_err(|error| unusable("tool_choice", error))?;
                Rule::Grammar { grammar, exact: false }
            }
            (calls, Some(_)) => {
                let grammar = self
                    .grammars
                    .content(calls.as_ref(), schema)
                    .map_err(|error| unusable("response_format", error))?;
                Rule::Grammar { grammar, exact: true }
            }
            (Some(calls), None) => {
                let grammars = self.grammars.clone();
                let warn = |error: &String| {
                    tracing::warn!("calls are unconstrained, as the tools' grammar failed: {error}")
                };
                Rule::Calls(Arc::new(LazyLock::new(Box::new(move || {
                    grammars.call_block(&calls).inspect_err(warn).ok()
                }))))
            }
            (None, None) if !tools.is_empty() => Rule::NoCalls,
            (None, None) if matches!(request.input, Input::Chat(_)) => Rule::Text,
            (None, None) => Rule::Raw,
        })
    }
}

fn with_defaults(given: Sampling, defaults: &Sampling) -> Sampling {
    Sampling {
        temperature: given.temperature.or(defaults.temperature),
        top_k: given.top_k.or(defaults.top_k),
        top_p: given.top_p.or(defaults.top_p),
        min_p: given.min_p.or(defaults.min_p),
        presence_penalty: given.presence_penalty.or(defaults.presence_penalty),
        frequency_penalty: given.frequency_penalty.or(defaults.frequency_penalty),
        repetition_penalty: given.repetition_penalty.or(defaults.repetition_penalty),
        ..given
    }
}
