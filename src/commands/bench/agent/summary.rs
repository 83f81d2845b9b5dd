//! The figures of several runs of one case.

use serde::Serialize;

use super::Case;
use super::sample::{Sample, Split, Tokens};

#[derive(Serialize)]
pub struct Summary {
    #[serde(flatten)]
    pub case: Case,
    pub runs: usize,
    pub solved: usize,
    pub pass_rate: f64,
    pub median_s: f64,
    pub p95_s: f64,
    /// The time of all runs, failed ones too, for each that was solved.
    pub per_solved_s: Option<f64>,
    /// Of the median run, so that the parts add up to it.
    pub split: Split,
    pub tokens: Tokens,
    /// Over all runs.
    pub calls: u64,
    pub malformed_calls: u64,
    pub draft_acceptance: Option<f64>,
    pub samples: Vec<Sample>,
}

impl Summary {
    /// `None` without samples. Percentiles are by nearest rank, so each is the time of a real run.
    pub fn new(case: Case, samples: Vec<Sample>) -> Option<Self> {
        let mut sorted: Vec<_> = samples.iter().collect();
        sorted.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
        let runs = samples.len();
        let percentile = |percent: usize| sorted.get((runs * percent).div_ceil(100).checked_sub(1)?);
        let (median, slow) = (percentile(50)?, percentile(95)?);
        let solved = samples.iter().filter(|sample| sample.failure.is_none()).count();
        let mut total = Sample::default();
        samples.iter().for_each(|sample| total += sample);
        let Tokens { drafted, accepted_drafts, .. } = total.tokens;
        Some(Self {
            case,
            runs,
            solved,
            pass_rate: solved as f64 / runs as f64,
            median_s: median.seconds,
            p95_s: slow.seconds,
            per_solved_s: (solved > 0).then(|| total.seconds / solved as f64),
            split: median.split,
            tokens: median.tokens,
            calls: total.calls,
            malformed_calls: total.malformed_calls,
            draft_acceptance: (drafted > 0).then(|| accepted_drafts as f64 / drafted as f64),
            samples,
        })
    }
}

#[cfg(test)]
mod tests {
    use inboard_protocol::Effort;

    use super::super::{JobName, Start, Switch};
    use super::*;

    #[test]
    fn failed_runs_count_towards_the_time_of_the_solved() {
        let case = Case { job: JobName::Disk, effort: Effort::Low, memory: Switch::On, start: Start::Warm };
        let sample = |seconds: u32| Sample {
            seconds: seconds.into(),
            failure: seconds.is_multiple_of(4).then(String::new),
            tokens: Tokens { read: seconds.into(), drafted: 4, accepted_drafts: 3, ..Tokens::default() },
            ..Sample::default()
        };
        let summary = Summary::new(case, (1..=20).rev().map(sample).collect()).unwrap();
        assert_eq!((summary.median_s, summary.tokens.read, summary.p95_s), (10.0, 10, 19.0));
        assert_eq!((summary.pass_rate, summary.per_solved_s), (0.75, Some(14.0)));
        assert_eq!(summary.draft_acceptance, Some(0.75));
        assert_eq!(Summary::new(case, vec![sample(4)]).unwrap().per_solved_s, None);
        assert!(Summary::new(case, Vec::new()).is_none());
    }
}
