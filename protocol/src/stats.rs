//! Where a session's tokens and time went.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use crate::{Timings, Usage};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Stats {
    /// By who asked: [`Stats::MAIN`], a sub-agent's name, `compaction` and so on.
    pub sources: BTreeMap<String, SourceStats>,
    pub tools: BTreeMap<String, ToolStats>,
    pub lines_added: u64,
    pub lines_removed: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct SourceStats {
    pub requests: u64,
    pub errors: u64,
    pub latency_ms: u64,
    pub usage: Usage,
    pub timings: Timings,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ToolStats {
    pub succeeded: u64,
    pub failed: u64,
    /// Those of the failed that named no tool, or whose arguments did not fit it.
    pub malformed: u64,
    pub duration_ms: u64,
    /// Ran without anybody being asked.
    pub automatic: u64,
    pub approved: u64,
    /// Approved with other arguments.
    pub changed: u64,
    pub refused: u64,
}

impl Stats {
    pub const MAIN: &str = "main";

    pub fn all_sources(&self) -> SourceStats {
        total(self.sources.values())
    }

    pub fn all_tools(&self) -> ToolStats {
        total(self.tools.values())
    }
}

fn total<'a, T: AddAssign + Copy + Default + 'a>(parts: impl Iterator<Item = &'a T>) -> T {
    let mut sum = T::default();
    parts.for_each(|part| sum += *part);
    sum
}

impl AddAssign<&Self> for Stats {
    fn add_assign(&mut self, other: &Self) {
        for (name, source) in &other.sources {
            *self.sources.entry(name.clone()).or_default() += *source;
        }
        for (name, tool) in &other.tools {
            *self.tools.entry(name.clone()).or_default() += *tool;
        }
        self.lines_added += other.lines_added;
        self.lines_removed += other.lines_removed;
    }
}

impl AddAssign for SourceStats {
    fn add_assign(&mut self, other: Self) {
        self.requests += other.requests;
        self.errors += other.errors;
        self.latency_ms += other.latency_ms;
        self.usage += other.usage;
        self.timings += other.timings;
    }
}

impl AddAssign for ToolStats {
    fn add_assign(&mut self, other: Self) {
        self.succeeded += other.succeeded;
        self.failed += other.failed;
        self.malformed += other.malformed;
        self.duration_ms += other.duration_ms;
        self.automatic += other.automatic;
        self.approved += other.approved;
        self.changed += other.changed;
        self.refused += other.refused;
    }
}
