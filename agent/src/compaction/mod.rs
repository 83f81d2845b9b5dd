//! Making room in the context: first by dropping old tool output, then with a summary.

mod measure;
mod shorten;
mod summary;

use inboard_protocol::{ChatError, ChatModel, Conversation, Finish};

use self::measure::{Scale, estimate, size};
pub use self::shorten::clip;
use self::shorten::{CLIP_BYTES, recent_start, shortened, without_output};
use self::summary::{Summary, list_of_prompts};
use crate::transcript::Entry;

const MAX_REPLY_ROOM: u32 = 32_768;
/// What the steps of a turn may take, however long its prompt and however low the threshold.
const WORKING_ROOM: u64 = 2048;
const MIN_SUMMARY_TOKENS: u64 = 64;
const MAX_SUMMARY_TOKENS: u32 = 3000;

#[derive(Debug, thiserror::Error)]
pub enum CompactionError {
    #[error("compaction would free nothing")]
    NoGain,
    #[error("the model gave no summary; try again, or start anew with /clear")]
    NoSummary,
    #[error(transparent)]
    Model(#[from] ChatError),
}

/// What became of the older part of a conversation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Method {
    OutputCut,
    Summarised,
    /// The model gave no summary.
    PromptsKept,
}

pub struct Compacted {
    pub entries: Vec<Entry>,
    pub before: u64,
    pub after: u64,
    pub method: Method,
    /// How the request for a summary ended, if one was made.
    pub request: Option<Finish>,
}

pub struct Compactor<'a> {
    pub model: &'a dyn ChatModel,
    /// The conversation without its entries: system messages, tools and options.
    pub frame: Conversation,
    pub window: u32,
    /// The share of the window at which room is made.
    pub threshold: f64,
}

/// The token counts that one compaction works towards.
struct Targets {
    /// The frame and the latest prompt, which stay whatever else goes.
    floor: u64,
    /// The most that a prompt may take.
    limit: u64,
    /// More than this would only bring the next compaction, and each costs the cache.
    goal: u64,
    /// The latest steps are cut no further than to this.
    enough: u64,
}

impl Compactor<'_> {
    /// The prompt's tokens, if they are over the limit. `counted` is the model's last count and how
    /// many entries it covered.
    pub async fn excess(&self, entries: &[Entry], counted: Option<(u64, usize)>) -> Option<u64> {
        let counted = counted.and_then(|(tokens, covered)| Some((tokens, entries.get(covered..)?)));
        let (at_most, likely, newer) = match counted {
            Some((tokens, newer)) => (tokens, tokens, newer),
            None => (self.frame_size(), self.frame_estimate(), entries),
        };
        // No token is shorter than a byte, so most requests need no counting.
        if at_most + size(newer) <= self.usual_limit() {
            return None;
        }
        let tokens = self.tokenize(entries).await.unwrap_or_else(|| likely + estimate(newer));
        if tokens <= self.usual_limit() {
            return None;
        }
        let targets = self.targets(entries, tokens, &Scale::new(self, entries, tokens)).await?;
        (tokens > targets.limit).then_some(tokens)
    }

    /// For a conversation of `before` tokens that is in the middle of a turn.
    pub async fn make_room(&self, entries: &[Entry], before: u64) -> Result<Compacted, CompactionError> {
        let scale = Scale::new(self, entries, before);
        let Targets { floor, limit, goal, enough } =
            self.targets(entries, before, &scale).await.ok_or(CompactionError::NoGain)?;
        let (old, recent) = entries.split_at(recent_start(entries, (goal - floor) / 2));
        let gain = |(after, entries), method, request| {
            let compacted = Compacted { entries, before, after, method, request };
            if after < before { Ok(compacted) } else { Err(CompactionError::NoGain) }
        };

        let old_pruned: Vec<Entry> = old.iter().map(without_output).collect();
        let pruned = [&old_pruned, recent].concat();
        let pruned = (scale.count(&pruned).await, pruned);
        if pruned.0 <= goal && pruned.0 < before {
            return gain(pruned, Method::OutputCut, None);
        }

        // The request that is being worked on stays in the user's own words.
        let prompt = if recent.iter().any(Entry::is_prompt) { &[] } else { latest_prompt(old) };
        let max_tokens = u64::from(self.summary_tokens()).min(((limit - floor) / 2).max(MIN_SUMMARY_TOKENS));
        // A summary of so little could well be longer.
        if scale.count(&old_pruned).await <= scale.count(prompt).await + max_tokens {
            let cut = cut_steps(&old_pruned, recent, enough, &scale).await;
            if cut.0 <= limit || old.is_empty() {
                return gain(cut, Method::OutputCut, None);
            }
        }

        let Summary { note, finish } = match self.summarise(entries, "", max_tokens as u32, &scale).await {
            Ok(summary) => summary,
            Err(_) if pruned.0 <= limit && pruned.0 < before => return gain(pruned, Method::OutputCut, None),
            Err(error) => return Err(error.into()),
        };
        let method = if note.is_some() { Method::Summarised } else { Method::PromptsKept };
        let note = [note.unwrap_or_else(|| list_of_prompts(old, max_tokens as u32))];
        let cut = cut_steps(&[&note, prompt].concat(), recent, enough, &scale).await;
        // A last step that is too long even so is left to the summary. That comes last then, since a prompt
        // at the end would be started anew.
        if cut.0 > limit.midpoint(self.window.into()) && !prompt.is_empty() {
            let bare = [prompt, &note].concat();
            return gain((scale.count(&bare).await, bare), method, finish);
        }
        gain(cut, method, finish)
    }

    /// Replaces everything by a summary, which dwells on `focus` if that is not empty.
    pub async fn compress(&self, entries: &[Entry], focus: &str) -> Result<Compacted, CompactionError> {
        if entries.is_empty() {
            return Err(CompactionError::NoGain);
        }
        let before =
            self.tokenize(entries).await.unwrap_or_else(|| self.frame_estimate() + estimate(entries));
        let scale = Scale::new(self, entries, before);
        let Summary { note, finish } = self.summarise(entries, focus, self.summary_tokens(), &scale).await?;
        let entries = vec![note.ok_or(CompactionError::NoSummary)?];
        let after = scale.count(&entries).await;
        (after < before)
            .then_some(Compacted { entries, before, after, method: Method::Summarised, request: finish })
            .ok_or(CompactionError::NoGain)
    }

    /// The most that a prompt may take and still leave room for a reply.
    fn usual_limit(&self) -> u64 {
        let room = (self.window / 4).min(MAX_REPLY_ROOM);
        u64::from(self.window - room).min((f64::from(self.window) * self.threshold) as u64)
    }

    /// `None` if the latest prompt could not fit even by itself, so that nothing is given up for it.
    async fn targets(&self, entries: &[Entry], before: u64, scale: &Scale<'_>) -> Option<Targets> {
        let floor = scale.count(latest_prompt(entries)).await;
        // With a limit at the floor, every step would be cut before the model had seen its result.
        let working_room = (u64::from(self.window).checked_sub(floor + 1)? / 2).min(WORKING_ROOM);
        let limit = self.usual_limit().max(floor + working_room);
        let most = limit.min(before).max(floor);
        let goal = floor.midpoint(most);
        Some(Targets { floor, limit, goal, enough: goal.midpoint(most) })
    }

    fn summary_tokens(&self) -> u32 {
        (self.window / 10).min(MAX_SUMMARY_TOKENS)
    }

    fn conversation(&self, entries: &[Entry]) -> Conversation {
        let mut conversation = self.frame.clone();
        conversation.messages.extend(entries.iter().cloned().map(Entry::into_message));
        conversation
    }
}

fn latest_prompt(entries: &[Entry]) -> &[Entry] {
    entries.iter().rfind(|entry| entry.is_prompt()).map_or(&[], std::slice::from_ref)
}

/// `start` and then `steps`, with the steps' texts as long as `enough` tokens allow, and the tokens that this has.
async fn cut_steps(start: &[Entry], steps: &[Entry], enough: u64, scale: &Scale<'_>) -> (u64, Vec<Entry>) {
    let mut best = (u64::MAX, Vec::new());
    for bytes in CLIP_BYTES {
        let cut = |entry: &Entry| if entry.is_prompt() { entry.clone() } else { shortened(entry, bytes) };
        let entries: Vec<Entry> = start.iter().cloned().chain(steps.iter().map(cut)).collect();
        if entries != best.1 {
            best = (scale.count(&entries).await, entries);
        }
        if best.0 <= enough {
            break;
        }
    }
    best
}
