//! How long steps take on this machine, and which drafts are therefore worth their rows.

use inboard_backend::STEP_ROWS;

/// Each step moves the times that it did not measure this far towards the best they could be, so
/// that a size which once looked slow is tried again now and then.
const OPTIMISM: f64 = 0.004;
const FIRST_GUESS_PER_ROW: f64 = 0.05;

/// What a drafter could add to one sequence's step.
#[derive(Debug, Clone, Default)]
pub struct Offer {
    /// The chance of each draft being accepted, if those before it are.
    pub chances: Vec<f64>,
    /// Whether each draft needs a pass of the MTP head.
    pub from_head: bool,
}

pub struct Costs {
    /// By rows, less one.
    seconds: Option<[f64; STEP_ROWS]>,
    /// A pass of the head, as a share of a step of one row.
    head_share: f64,
}

impl Costs {
    pub fn new(head_share: f64) -> Self {
        Self { seconds: None, head_share }
    }

    pub fn observe(&mut self, rows: usize, head_passes: usize, elapsed: f64) {
        let guess = |rows: usize| 1.0 + FIRST_GUESS_PER_ROW * (rows - 1) as f64;
        let seconds =
            self.seconds.get_or_insert(std::array::from_fn(|index| elapsed * guess(index + 1) / guess(rows)));
        let verifying =
            elapsed / (1.0 + head_passes as f64 * self.head_share * seconds[0] / seconds[rows - 1]);
        // One stall, or a graph's first capture, must not rule a size out.
        let measured = 0.6 * seconds[rows - 1] + 0.4 * verifying.min(2.0 * seconds[rows - 1]);
        for (index, estimate) in seconds.iter_mut().enumerate() {
            // More rows take no less time, and no more time each.
            let scaled = measured * (index + 1) as f64 / rows as f64;
            let (least, most) = (measured.min(scaled), measured.max(scaled));
            *estimate = (*estimate + OPTIMISM * (least - *estimate)).clamp(least, most);
        }
    }

    /// How many drafts to take from each offer, on top of `rows`, for the most tokens a second.
    pub fn choose(&self, rows: usize, offers: &[Offer]) -> Vec<usize> {
        let mut taken = vec![0; offers.len()];
        let Some(seconds) = &self.seconds else { return taken };
        let mut best = (rows as f64 / seconds[rows - 1], taken.clone());
        let (mut tokens, mut reach) = (rows as f64, vec![1.0; offers.len()]);
        for step_seconds in &seconds[rows..] {
            let gain = |lane: usize| Some((lane, reach[lane] * offers[lane].chances.get(taken[lane])?));
            let Some((lane, gain)) = (0..offers.len()).filter_map(gain).max_by(|a, b| a.1.total_cmp(&b.1))
            else {
                break;
            };
            (tokens, reach[lane]) = (tokens + gain, gain);
            taken[lane] += 1;
            let passes =
                offers.iter().zip(&taken).filter(|(offer, _)| offer.from_head).map(|(_, &drafts)| drafts);
            let rate =
                tokens / (step_seconds + passes.max().unwrap_or(0) as f64 * self.head_share * seconds[0]);
            if rate > best.0 {
                best = (rate, taken.clone());
            }
        }
        best.1
    }
}
