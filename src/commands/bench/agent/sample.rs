//! What one run of a job cost.

use std::ops::AddAssign;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

#[derive(Clone, Default, Serialize)]
pub struct Sample {
    pub seconds: f64,
    /// Why the job was not solved.
    pub failure: Option<String>,
    pub split: Split,
    pub tokens: Tokens,
    pub requests: u64,
    pub calls: u64,
    pub malformed_calls: u64,
}

/// In seconds.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Split {
    pub startup: f64,
    pub prefill: f64,
    pub decode: f64,
    pub tools: f64,
    pub rest: f64,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Tokens {
    pub cached: u64,
    pub read: u64,
    pub generated: u64,
    pub drafted: u64,
    pub accepted_drafts: u64,
    /// Read and generated after the answer, for memory.
    pub memory: u64,
}

impl Split {
    pub fn parts(&self) -> [f64; 5] {
        [self.startup, self.prefill, self.decode, self.tools, self.rest]
    }
}

/// What a check gets to see of a run.
#[derive(Default)]
pub struct Record {
    pub answer: String,
    pub commands: String,
    pub output: String,
}

/// Follows the `stream-json` output of one process.
#[derive(Default)]
pub struct Watcher {
    pub sample: Sample,
    pub record: Record,
    pub answered_requests: u64,
    pub refused_calls: usize,
    /// `None` until the `result` has come.
    pub outcome: Option<Result<(), String>>,
    latest: Duration,
}

impl Watcher {
    /// `at` is the time since the process was started.
    pub fn see(&mut self, object: &Value, at: Duration) {
        let waited = (at - std::mem::replace(&mut self.latest, at)).as_secs_f64();
        let blocks = object["message"]["content"].as_array().into_iter().flatten();
        let line = |text: &Value| text.as_str().map(|text| format!("{text}\n"));
        match object["type"].as_str() {
            // It comes as the first request goes out.
            Some("system") if object["subtype"] == "init" => self.sample.split.startup = at.as_secs_f64(),
            Some("assistant") => {
                self.record.commands.extend(blocks.filter_map(|block| line(&block["input"]["command"])))
            }
            Some("user") => {
                // The calls' own durations would not do, since calls overlap each other and the reply.
                self.sample.split.tools += waited;
                self.record.output.extend(blocks.filter_map(|block| line(&block["content"])));
            }
            Some("result") => self.conclude(object),
            _ => {}
        }
    }

    fn conclude(&mut self, result: &Value) {
        let stats = &result["stats"];
        let count = |value: &Value| value.as_u64().unwrap_or(0);
        let models = || stats["models"].as_object().into_iter().flat_map(|models| models.values());
        let total = |group: &str, name: &str| models().map(|model| count(&model[group][name])).sum::<u64>();
        let Sample { split, tokens, requests, calls, malformed_calls, .. } = &mut self.sample;
        split.prefill = count(&stats["time"]["prefillMs"]) as f64 / 1e3;
        split.decode = count(&stats["time"]["decodeMs"]) as f64 / 1e3;
        tokens.cached = total("tokens", "cached");
        tokens.read = total("tokens", "prompt").saturating_sub(tokens.cached);
        tokens.generated = total("tokens", "candidates");
        tokens.drafted = count(&stats["drafts"]["drafted"]);
        tokens.accepted_drafts = count(&stats["drafts"]["accepted"]);
        *requests = total("api", "totalRequests");
        *calls = count(&stats["tools"]["totalCalls"]);
        *malformed_calls = count(&stats["tools"]["totalMalformed"]);
        self.answered_requests = requests.saturating_sub(total("api", "totalErrors"));
        self.refused_calls = result["permission_denials"].as_array().map_or(0, Vec::len);
        self.record.answer = result["result"].as_str().unwrap_or_default().to_owned();
        self.outcome = Some(
            result["error"]["message"]
                .as_str()
                .map_or(Ok(()), |why| Err(why.replace("--max-wall-time", "--timeout"))),
        );
    }

    pub fn exited(&mut self, at: Duration) {
        let Sample { seconds, split, .. } = &mut self.sample;
        *seconds = at.as_secs_f64();
        split.rest = (*seconds - split.parts().iter().sum::<f64>()).max(0.0);
    }
}

impl AddAssign<&Self> for Sample {
    fn add_assign(&mut self, other: &Self) {
        self.seconds += other.seconds;
        self.split.startup += other.split.startup;
        self.split.prefill += other.split.prefill;
        self.split.decode += other.split.decode;
        self.split.tools += other.split.tools;
        self.split.rest += other.split.rest;
        self.tokens.cached += other.tokens.cached;
        self.tokens.read += other.tokens.read;
        self.tokens.generated += other.tokens.generated;
        self.tokens.drafted += other.tokens.drafted;
        self.tokens.accepted_drafts += other.tokens.accepted_drafts;
        self.tokens.memory += other.tokens.memory;
        self.requests += other.requests;
        self.calls += other.calls;
        self.malformed_calls += other.malformed_calls;
    }
}

impl AddAssign for Record {
    fn add_assign(&mut self, later: Self) {
        self.answer = later.answer;
        self.commands += &later.commands;
        self.output += &later.output;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_parts_of_a_run_add_up_and_calls_that_overlap_count_once() {
        let stats = json!({"time": {"prefillMs": 1000, "decodeMs": 2000, "toolsMs": 1500}});
        let objects = [
            (500, json!({"type": "system", "subtype": "init"})),
            (2000, json!({"type": "assistant"})),
            (2500, json!({"type": "user"})),
            (3000, json!({"type": "user"})),
            (4500, json!({"type": "assistant"})),
            (4500, json!({"type": "result", "stats": stats})),
        ];
        let mut watcher = Watcher::default();
        objects.iter().for_each(|(ms, object)| watcher.see(object, Duration::from_millis(*ms)));
        watcher.exited(Duration::from_millis(4750));
        assert_eq!(watcher.sample.split.parts(), [0.5, 1.0, 2.0, 1.0, 0.25]);
    }
}
