//! The `usage` and `stats` objects.

use inboard_protocol::{SourceStats, Stats, ToolStats, Usage};
use serde_json::{Map, Value, json};

pub fn usage(usage: &Usage) -> Value {
    json!({
        "input_tokens": usage.prompt_tokens,
        "output_tokens": usage.completion_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
    })
}

fn source(source: &SourceStats) -> Value {
    let usage = source.usage;
    json!({
        "api": {"totalRequests": source.requests, "totalErrors": source.errors, "totalLatencyMs": source.latency_ms},
        "tokens": {
            "prompt": usage.prompt_tokens,
            "candidates": usage.completion_tokens,
            "total": usage.prompt_tokens + usage.completion_tokens,
            "cached": usage.cached_tokens,
            "thoughts": usage.reasoning_tokens,
        },
    })
}

fn decisions(tool: &ToolStats) -> Value {
    json!({"accept": tool.approved, "reject": tool.refused, "modify": tool.changed, "auto_accept": tool.automatic})
}

fn tool(tool: &ToolStats) -> Value {
    json!({
        "count": tool.succeeded + tool.failed,
        "success": tool.succeeded,
        "fail": tool.failed,
        "durationMs": tool.duration_ms,
        "decisions": decisions(tool),
    })
}

pub fn stats(stats: &Stats, model: &str) -> Value {
    let (all, tools) = (stats.all_sources(), stats.all_tools());
    let mut models = Map::new();
    if all.requests > 0 {
        let mut totals = source(&all);
        totals["bySource"] = stats.sources.iter().map(|(name, part)| (name.clone(), source(part))).collect();
        models.insert(model.to_owned(), totals);
    }
    let skills = stats.tools.get("skill").copied().unwrap_or_default();
    let [queue, prefill, decode] =
        [all.timings.queue_ms, all.timings.prefill_ms, all.timings.decode_ms].map(|ms| ms.round() as u64);
    json!({
        "models": models,
        "tools": {
            "totalCalls": tools.succeeded + tools.failed,
            "totalSuccess": tools.succeeded,
            "totalFail": tools.failed,
            "totalMalformed": tools.malformed,
            "totalDurationMs": tools.duration_ms,
            "totalDecisions": decisions(&tools),
            "byName": stats.tools.iter().map(|(name, part)| (name.clone(), tool(part))).collect::<Value>(),
        },
        "files": {"totalLinesAdded": stats.lines_added, "totalLinesRemoved": stats.lines_removed},
        "skills": {
            "totalCalls": skills.succeeded + skills.failed,
            "totalSuccess": skills.succeeded,
            "totalFail": skills.failed,
            "byName": {},
        },
        "generation": {
            "timedRequests": all.requests - all.errors,
            "totalTtftMs": queue + prefill,
            "totalGenerationDurationMs": decode,
            "totalThroughputOutputTokens": all.usage.completion_tokens,
        },
        "drafts": {"drafted": all.usage.drafted_tokens, "accepted": all.usage.accepted_drafts},
        "time": {"queueMs": queue, "prefillMs": prefill, "decodeMs": decode, "toolsMs": tools.duration_ms},
    })
}
