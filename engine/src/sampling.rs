//! One sequence's sampling settings and history, and the little that is done with logits on the host.

use inboard_backend::{Adjustment, Candidates, Sampler, sample};
use inboard_protocol::{ChatError, Sampling};

use crate::Logprobs;

const MOST_BIASES: usize = 1024;
/// Dividing by less overflows, and is as good as greedy.
const LEAST_TEMPERATURE: f32 = 1e-4;

pub struct SamplingState {
    settings: Sampler<'static>,
    /// The biases, and how often each token stands in the reply so far.
    adjustments: Vec<Adjustment>,
}

impl SamplingState {
    pub fn new(sampling: &Sampling, vocabulary: usize) -> Result<Self, ChatError> {
        let within = |name: &str, value: Option<f32>, neutral: f32, least: f32, most: f32| {
            let value = value.unwrap_or(neutral);
            let refusal =
                || ChatError::invalid(name, format!("{name} is {value}, but must be from {least} to {most}"));
            (least..=most).contains(&value).then_some(value).ok_or_else(refusal)
        };
        let temperature = within("temperature", sampling.temperature, 1.0, 0.0, 100.0)?;
        let settings = Sampler {
            temperature: if temperature < LEAST_TEMPERATURE { 0.0 } else { temperature },
            top_k: sampling.top_k.filter(|&k| (k as usize) < vocabulary).unwrap_or(0),
            top_p: within("top_p", sampling.top_p, 1.0, 0.0, 1.0)?,
            min_p: within("min_p", sampling.min_p, 0.0, 0.0, 1.0)?,
            repetition_penalty: within("repetition_penalty", sampling.repetition_penalty, 1.0, 0.01, 100.0)?,
            presence_penalty: within("presence_penalty", sampling.presence_penalty, 0.0, -2.0, 2.0)?,
            frequency_penalty: within("frequency_penalty", sampling.frequency_penalty, 0.0, -2.0, 2.0)?,
            seed: sampling.seed.unwrap_or_else(|| fastrand::u64(..)),
            adjustments: &[],
        };

        let refusal = |message: String| Err(ChatError::invalid("logit_bias", message));
        if sampling.logit_bias.len() > MOST_BIASES {
            return refusal(format!("logit_bias may name at most {MOST_BIASES} tokens"));
        }
        let mut state = Self { settings, adjustments: Vec::new() };
        for &(token, bias) in &sampling.logit_bias {
            if token as usize >= vocabulary {
                return refusal(format!(
                    "logit_bias names token {token}, but the vocabulary has {vocabulary}"
                ));
            }
            let bias = within("logit_bias", Some(bias), 0.0, -100.0, 100.0)?;
            state.adjust(token, |adjustment| adjustment.bias = bias);
        }
        Ok(state)
    }

    pub fn sampler(&self) -> Sampler<'_> {
        Sampler { adjustments: &self.adjustments, ..self.settings }
    }

    fn penalises(&self) -> bool {
        let Sampler { repetition_penalty, presence_penalty, frequency_penalty, .. } = self.settings;
        (repetition_penalty, presence_penalty, frequency_penalty) != (1.0, 0.0, 0.0)
    }

    /// Whether a step of this many rows would still count every token. Past the limit new tokens go
    /// uncounted, and a draft, which the device does count, could then change the text.
    pub fn can_count(&self, rows: usize) -> bool {
        self.adjustments.len() + rows <= Sampler::MAX_ADJUSTMENTS
    }

    pub fn count(&mut self, token: u32) {
        if self.penalises() {
            self.adjust(token, |adjustment| adjustment.count += 1);
        }
    }

    fn adjust(&mut self, token: u32, change: impl FnOnce(&mut Adjustment)) {
        match self.adjustments.binary_search_by_key(&token, |adjustment| adjustment.token) {
            Ok(index) => change(&mut self.adjustments[index]),
            Err(index) if self.can_count(1) => {
                change(self.adjustments.insert_mut(index, Adjustment { token, ..Adjustment::default() }));
            }
            Err(_) => {}
        }
    }

    /// Draws the token at `position` among those that `mask` allows, if it allows any.
    pub fn draw_masked(&self, mut logits: Vec<f32>, mask: &[u32], position: usize) -> Option<u32> {
        let allowed = |token: usize| mask.get(token / 32).is_some_and(|word| word >> (token % 32) & 1 == 1);
        // A grammar allows nearly all tokens or nearly none, so most words need no look at their bits.
        for (logits, &word) in logits.chunks_mut(32).zip(mask.iter().chain(std::iter::repeat(&0))) {
            match word {
                u32::MAX => {}
                0 => logits.fill(f32::NEG_INFINITY),
                _ => {
                    let refused = logits.iter_mut().enumerate().filter(|(bit, _)| word >> bit & 1 == 0);
                    refused.for_each(|(_, logit)| *logit = f32::NEG_INFINITY);
                }
            }
        }
        let candidates = Candidates::first(logits.len() as u32);
        Some(sample(&mut logits, candidates, &self.sampler(), position as u32, &[]))
            .filter(|&token| allowed(token as usize))
    }
}

pub fn logprobs(logits: &[f32], chosen: u32, alternatives: usize) -> Logprobs {
    const RUN: usize = 64;
    let total = inboard_cpu::log_sum_exp(logits);
    let mut top: Vec<(u32, f32)> = Vec::with_capacity(alternatives + 1);
    let mut floor = if alternatives == 0 { f32::INFINITY } else { f32::NEG_INFINITY };
    for (first, run) in (0..).step_by(RUN).zip(logits.chunks(RUN)) {
        // Without an early exit, this dismisses a run in a few vector instructions.
        if !run.iter().fold(false, |above, &logit| above | (logit > floor)) {
            continue;
        }
        for (token, &logit) in (first..).zip(run) {
            if logit > floor {
                top.insert(top.partition_point(|&(_, other)| other >= logit), (token, logit));
                top.truncate(alternatives);
                floor = top.get(alternatives - 1).map_or(floor, |&(_, least)| least);
            }
        }
    }
    top.iter_mut().for_each(|(_, logit)| *logit -= total);
    Logprobs { chosen: logits[chosen as usize] - total, top }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logprobs_are_normalised_and_ranked() {
        let found = logprobs(&[0.125f32, 0.5, 0.125, 0.25].map(|p| p.ln() + 3.0), 0, 2);
        assert_eq!(found.top.iter().map(|&(token, _)| token).collect::<Vec<_>>(), [1, 3]);
        assert!((found.chosen.exp() - 0.125).abs() < 1e-6 && (found.top[0].1.exp() - 0.5).abs() < 1e-6);
    }

    #[test]
    fn values_out_of_range_are_refused_by_name() {
        let refused = |sampling: Sampling| match SamplingState::new(&sampling, 10) {
            Err(ChatError::InvalidRequest { parameter, .. }) => parameter,
            _ => None,
        };
        let plain = Sampling::default;
        assert_eq!(
            refused(Sampling { temperature: Some(f32::NAN), ..plain() }).as_deref(),
            Some("temperature")
        );
        assert_eq!(refused(Sampling { top_p: Some(1.5), ..plain() }).as_deref(), Some("top_p"));
        assert_eq!(
            refused(Sampling { logit_bias: vec![(10, 1.0)], ..plain() }).as_deref(),
            Some("logit_bias")
        );
    }

    #[test]
    fn a_mask_is_obeyed_or_found_empty() {
        let state = SamplingState::new(&Sampling::default(), 3).unwrap();
        assert_eq!(state.draw_masked(vec![90.0, 0.0, -90.0], &[0b100], 1), Some(2));
        assert_eq!(state.draw_masked(vec![90.0, 0.0, -90.0], &[], 1), None);
    }
}
