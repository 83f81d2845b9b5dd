//! Refuses a request that cannot be honoured, naming the field.

use inboard_protocol::{ChatError, ChatRequest, Sampling, ToolChoice, ToolSpec};

const MAX_STOPS: usize = 64;
const MAX_STOP_BYTES: usize = 1024;
const MAX_BIASES: usize = 1024;
const MAX_TOP_LOGPROBS: u8 = 20;
const MAX_TOOLS: usize = 1024;
const MAX_TOOL_NAME_BYTES: usize = 200;

pub fn require(holds: bool, parameter: &str, message: impl FnOnce() -> String) -> Result<(), ChatError> {
    if holds { Ok(()) } else { Err(ChatError::invalid(parameter, message())) }
}

pub fn request(request: &ChatRequest, tools: &[ToolSpec], vocabulary: usize) -> Result<(), ChatError> {
    sampling(&request.sampling, vocabulary)?;
    require(request.max_tokens != Some(0), "max_tokens", || "max_tokens must be at least 1".into())?;
    require(request.logprobs <= Some(MAX_TOP_LOGPROBS), "top_logprobs", || {
        format!("top_logprobs must be at most {MAX_TOP_LOGPROBS}")
    })?;
    let stops_fit =
        request.stop.len() <= MAX_STOPS && request.stop.iter().all(|stop| stop.len() <= MAX_STOP_BYTES);
    require(stops_fit, "stop", || {
        format!("stop takes at most {MAX_STOPS} strings of {MAX_STOP_BYTES} bytes")
    })?;

    require(tools.len() <= MAX_TOOLS, "tools", || format!("at most {MAX_TOOLS} tools can be offered"))?;
    for (index, ToolSpec { name, .. }) in tools.iter().enumerate() {
        let is_writable = name == name.trim() && !name.contains(['<', '>', '\n']);
        require(is_writable && (1..=MAX_TOOL_NAME_BYTES).contains(&name.len()), "tools", || {
            format!(
                "the name of tools[{index}] must have 1 to {MAX_TOOL_NAME_BYTES} bytes, \
                 with no <, > or line break, and no space at either end"
            )
        })?;
    }
    match &request.tool_choice {
        ToolChoice::Auto | ToolChoice::None => Ok(()),
        ToolChoice::Required => require(!tools.is_empty(), "tool_choice", || {
            "tool_choice requires a call, but no tools are offered".into()
        }),
        ToolChoice::Named(name) => {
            require(tools.iter().any(|tool| tool.name == *name), "tool_choice", || {
                format!("tool_choice names {name:?}, which is not among the tools")
            })
        }
    }
}

fn sampling(sampling: &Sampling, vocabulary: usize) -> Result<(), ChatError> {
    let ranges = [
        ("temperature", sampling.temperature, 0.0, 10.0),
        ("top_p", sampling.top_p, 0.0, 1.0),
        ("min_p", sampling.min_p, 0.0, 1.0),
        ("presence_penalty", sampling.presence_penalty, -2.0, 2.0),
        ("frequency_penalty", sampling.frequency_penalty, -2.0, 2.0),
        ("repetition_penalty", sampling.repetition_penalty, 0.01, 10.0),
    ];
    let biases = sampling.logit_bias.iter().map(|&(_, bias)| ("logit_bias", Some(bias), -100.0, 100.0));
    for (name, value, least, most) in ranges.into_iter().chain(biases) {
        require(value.is_none_or(|value| (least..=most).contains(&value)), name, || {
            format!("{name} must be between {least} and {most}")
        })?;
    }
    require(sampling.logit_bias.len() <= MAX_BIASES, "logit_bias", || {
        format!("logit_bias takes at most {MAX_BIASES} tokens")
    })?;
    token_ids(sampling.logit_bias.iter().map(|&(id, _)| id), "logit_bias", vocabulary)
}

pub fn token_ids(
    mut ids: impl Iterator<Item = u32>,
    parameter: &str,
    vocabulary: usize,
) -> Result<(), ChatError> {
    require(ids.all(|id| (id as usize) < vocabulary), parameter, || {
        format!("token ids in {parameter} must be below {vocabulary}")
    })
}
