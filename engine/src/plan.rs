//! The one memory plan: which layers go where, and how much context is left.

use std::fmt;
use std::ops::Range;

use inboard_backend::{KvFormat, MAX_SPANS, PAGE_TOKENS, STEP_ROWS};
use inboard_models::{DeltaShape, Gigabytes, Layer, Mixer, Tensor, Weights};

use crate::network::{Widths, draft_vocabulary};
use crate::{Device, EngineError, EngineOptions};

/// With less context than this at 16 bits, KV is kept at 8.
const AMPLE_CONTEXT: usize = 64 * 1024;
/// An agent cannot work in less, so a model that leaves less does not fit unless asked to.
const USEFUL_CONTEXT: usize = 4096;
const LEAST_CONTEXT: usize = 2;
/// Even a short context gets pages for several conversations.
const LEAST_POOL_TOKENS: usize = 32 * 1024;

/// What a device has to offer.
#[derive(Debug, Clone)]
pub struct Room {
    pub name: String,
    /// The GPU's number. `None` is host memory, half of which is left to other programs unless the
    /// context needs it.
    pub gpu: Option<usize>,
    pub free_bytes: u64,
    pub total_bytes: u64,
    pub prefill_rows: usize,
    pub other_users: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Plan {
    pub context: usize,
    pub kv: KvFormat,
    pub pages: usize,
    pub prefill_rows: usize,
    /// Whether the MTP head is loaded.
    pub drafts: bool,
    pub stages: Vec<StagePlan>,
}

impl Plan {
    pub fn devices(&self) -> String {
        self.stages.iter().map(|stage| stage.device.as_str()).collect::<Vec<_>>().join(" + ")
    }

    /// `options` with this plan's choices made. Jobs are checked against its context, and a GPU that
    /// is gone must not be replaced by the CPU unannounced.
    pub(crate) fn repeated(&self, options: EngineOptions) -> EngineOptions {
        let gpus: Vec<usize> = self.stages.iter().filter_map(|stage| stage.gpu).collect();
        let device = match options.device {
            _ if !gpus.is_empty() => Device::Cuda(gpus),
            Device::Auto => Device::Cpu,
            host => host,
        };
        EngineOptions { device, context: Some(self.context), kv: Some(self.kv), ..options }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StagePlan {
    pub device: String,
    pub gpu: Option<usize>,
    pub total_bytes: u64,
    pub layers: Range<usize>,
    pub bytes: Footprint,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Footprint {
    pub weights: u64,
    pub activations: u64,
    pub states: u64,
    pub kv: u64,
}

impl Footprint {
    pub fn total(&self) -> u64 {
        self.weights + self.activations + self.states + self.kv
    }
}

impl std::iter::Sum for Footprint {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |a, b| Self {
            weights: a.weights + b.weights,
            activations: a.activations + b.activations,
            states: a.states + b.states,
            kv: a.kv + b.kv,
        })
    }
}

/// A resumed sequence copies its last page, so one context needs a page more than it fills.
fn pages_for(context: usize) -> usize {
    context.div_ceil(PAGE_TOKENS) + 1
}

fn context_in(pages: usize) -> usize {
    pages.saturating_sub(1) * PAGE_TOKENS
}

pub fn plan(
    weights: &Weights,
    rooms: &[Room],
    options: &EngineOptions,
    matrix_bytes: &dyn Fn(&Tensor) -> u64,
) -> Result<Plan, EngineError> {
    let trained = weights.config.context;
    if let Some(asked) = options.context.filter(|asked| !(LEAST_CONTEXT..=trained).contains(asked)) {
        return Err(EngineError::ContextOutOfRange { asked, least: LEAST_CONTEXT, most: trained });
    }
    if rooms.len() > weights.layers.len() {
        return Err(EngineError::TooManyDevices { layers: weights.layers.len(), devices: rooms.len() });
    }
    let prefill_rows = rooms.iter().map(|room| room.prefill_rows).min().unwrap_or(STEP_ROWS).max(STEP_ROWS);
    let drafts = options.speculate && weights.mtp.is_some();
    let costs = |kv| Costs::new(weights, rooms, kv, prefill_rows, drafts, matrix_bytes);
    let needed = options.context.unwrap_or(trained.min(USEFUL_CONTEXT));
    let share = if rooms.iter().any(|room| room.gpu.is_none()) { 2 } else { 1 };
    let offered = |most_pages: usize| (most_pages / share).max(pages_for(needed)).min(most_pages);

    let kv = options.kv.unwrap_or_else(|| {
        let wanted = options.context.unwrap_or(trained.min(AMPLE_CONTEXT));
        let enough = context_in(offered(costs(KvFormat::F16).most_pages())) >= wanted;
        if enough { KvFormat::F16 } else { KvFormat::Q8 }
    });
    let costs = costs(kv);
    let most_pages = costs.most_pages();
    let Some(split) = costs.split(most_pages).filter(|_| context_in(most_pages) >= needed) else {
        let whole = (0..rooms.len()).map(|stage| costs.overhead(stage)).chain(costs.layers.iter().copied());
        let mut need: Footprint = whole.sum();
        need.kv *= pages_for(needed) as u64;
        let (rooms, fitting_context) = (rooms.to_vec(), context_in(most_pages));
        return Err(EngineError::DoesNotFit(Box::new(Shortfall {
            rooms,
            need,
            context: needed,
            fitting_context,
        })));
    };

    let context = options.context.unwrap_or(trained.min(context_in(offered(most_pages))));
    let pool_tokens = options.kv_tokens.unwrap_or(LEAST_POOL_TOKENS.max(2 * context));
    let pages = offered(most_pages).min(pages_for(pool_tokens.max(context)));
    let stages = rooms.iter().zip(split).enumerate().map(|(stage, (room, layers))| StagePlan {
        device: room.name.clone(),
        gpu: room.gpu,
        total_bytes: room.total_bytes,
        bytes: costs.stage(stage, layers.clone(), pages),
        layers,
    });
    Ok(Plan { context, kv, pages, prefill_rows, drafts, stages: stages.collect() })
}

/// The parts of a model, each with the KV of a single page.
struct Costs<'a> {
    rooms: &'a [Room],
    layers: Vec<Footprint>,
    activations: u64,
    embedding: u64,
    head: Footprint,
}

impl<'a> Costs<'a> {
    fn new(
        weights: &Weights,
        rooms: &'a [Room],
        kv: KvFormat,
        prefill_rows: usize,
        drafts: bool,
        matrix_bytes: &dyn Fn(&Tensor) -> u64,
    ) -> Self {
        let config = &weights.config;
        let floats = |count: usize| (count * size_of::<f32>()) as u64;
        let layer = |layer: &Layer| {
            let weights = layer.matrices().map(matrix_bytes).sum();
            let (states, kv) = match layer.mixer {
                Mixer::Attention(_) => (0, kv.page_bytes(&config.attention) as u64),
                Mixer::DeltaNet(_) => (floats(MAX_SPANS * config.delta.as_ref().map_or(0, slot_floats)), 0),
            };
            Footprint { weights, activations: 0, states, kv }
        };

        let (embedding, output) = (matrix_bytes(&weights.embedding), matrix_bytes(&weights.output));
        let (alone, tied) = (rooms.len() == 1, weights.embedding.same_data(&weights.output));
        let mut head = Footprint {
            weights: if alone && tied { 0 } else { output },
            activations: floats(2 * STEP_ROWS * weights.output.rows),
            ..Footprint::default()
        };
        if let Some(mtp) = weights.mtp.as_ref().filter(|_| drafts) {
            let narrow =
                draft_vocabulary(config.vocabulary).map_or(0, |candidates| u64::from(candidates.len));
            head.weights += matrix_bytes(&mtp.combine) + output * narrow / weights.output.rows as u64;
            head.weights += if alone || tied { 0 } else { embedding };
            head.activations += floats(5 * prefill_rows * config.hidden);
            head = [head, layer(&mtp.layer)].into_iter().sum();
        }
        // A backend's own scratch holds the feed-forward's inner rows and a packed copy of them.
        let inner = weights.layers.iter().map(|layer| layer.feed_forward.up.rows).max().unwrap_or(0);
        let activations = floats(prefill_rows * (Widths::of(config).total() + 3 * inner));
        Self { rooms, layers: weights.layers.iter().map(layer).collect(), activations, embedding, head }
    }

    fn overhead(&self, stage: usize) -> Footprint {
        let weights = if stage == 0 { self.embedding } else { 0 };
        let own = Footprint { weights, activations: self.activations, ..Footprint::default() };
        [own].into_iter().chain((stage + 1 == self.rooms.len()).then_some(self.head)).sum()
    }

    fn stage(&self, stage: usize, layers: Range<usize>, pages: usize) -> Footprint {
        let sum: Footprint = self.layers[layers].iter().copied().chain([self.overhead(stage)]).sum();
        Footprint { kv: sum.kv * pages as u64, ..sum }
    }

    /// Gives each device in turn as many layers as it has room for, and at least one.
    fn split(&self, pages: usize) -> Option<Vec<Range<usize>>> {
        let mut start = 0;
        let mut split = Vec::new();
        for (stage, room) in self.rooms.iter().enumerate() {
            let last_end = self.layers.len() - (self.rooms.len() - 1 - stage);
            let fits = |end: &usize| self.stage(stage, start..*end, pages).total() <= room.free_bytes;
            let end = (start + 1..=last_end).rev().find(fits)?;
            split.push(std::mem::replace(&mut start, end)..end);
        }
        (start == self.layers.len()).then_some(split)
    }

    /// The split that allows the most pages is also the one that follows free memory.
    fn most_pages(&self) -> usize {
        (0..24).rev().fold(0, |pages, bit| {
            let more = pages | 1 << bit;
            if self.split(more).is_some() { more } else { pages }
        })
    }
}

/// A state, its convolution window, and a log of one step.
fn slot_floats(shape: &DeltaShape) -> usize {
    let rows = DeltaShape::CONV_WIDTH + 2 * STEP_ROWS;
    shape.value_heads * DeltaShape::HEAD_SIZE.pow(2) + rows * shape.channels()
}

/// The sums behind a model that does not fit.
#[derive(Debug, Clone)]
pub struct Shortfall {
    rooms: Vec<Room>,
    need: Footprint,
    context: usize,
    fitting_context: usize,
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Footprint { weights, activations, states, kv } = self.need;
        writeln!(f, "the model does not fit: it needs {}", Gigabytes(self.need.total()))?;
        writeln!(f, "  weights {}, KV for {} tokens {},", Gigabytes(weights), self.context, Gigabytes(kv))?;
        writeln!(f, "  recurrent states {}, activations {}", Gigabytes(states), Gigabytes(activations))?;
        for room in &self.rooms {
            writeln!(
                f,
                "{} has {} free of {}",
                room.name,
                Gigabytes(room.free_bytes),
                Gigabytes(room.total_bytes)
            )?;
            room.other_users.iter().try_for_each(|user| writeln!(f, "  it is held by {user}"))?;
        }
        if self.rooms.iter().any(|room| !room.other_users.is_empty()) {
            write!(f, "Stop what holds the GPU. Otherwise: ")?;
        }
        if self.fitting_context > 0 {
            return write!(f, "--context {} would fit", self.fitting_context);
        }
        let free: u64 = self.rooms.iter().map(|room| room.free_bytes).sum();
        let room = Gigabytes(free.saturating_sub(self.need.total() - weights));
        write!(f, "weights of up to about {room} would fit; `inboard models` lists the choices")
    }
}

#[cfg(test)]
mod tests {
    use inboard_models::{SyntheticOptions, synthetic};

    use super::*;

    const GIB: u64 = 1 << 30;

    /// Cards that lose 1.5 GiB to the display, the driver and the margin. Each one's number is its size.
    fn plan_27b(cards: &[u64], options: &EngineOptions) -> Result<Plan, EngineError> {
        static WEIGHTS: std::sync::LazyLock<Weights> =
            std::sync::LazyLock::new(|| synthetic("27b", &SyntheticOptions::default()).unwrap());
        let room = |gibibytes: &u64| Room {
            name: format!("a card of {gibibytes} GiB"),
            free_bytes: gibibytes * GIB - 3 * GIB / 2,
            total_bytes: gibibytes * GIB,
            prefill_rows: 1024,
            gpu: Some(*gibibytes as usize),
            other_users: if *gibibytes < 10 { vec!["python3 (pid 12)".to_owned()] } else { Vec::new() },
        };
        plan(&WEIGHTS, &cards.iter().map(room).collect::<Vec<_>>(), options, &|tensor| {
            tensor.bytes().len() as u64
        })
    }

    #[test]
    fn the_27b_with_its_head_gets_64k_on_a_24_gb_card() {
        let plan = plan_27b(&[24], &EngineOptions::default()).unwrap();
        assert!(plan.drafts && plan.context >= 64 * 1024, "{plan:?}");
        assert!(plan.stages[0].bytes.total() <= 24 * GIB - 3 * GIB / 2);
    }

    #[test]
    fn kv_is_narrowed_only_when_context_is_short() {
        let kv = |card| plan_27b(&[card], &EngineOptions::default()).unwrap().kv;
        assert_eq!((kv(22), kv(32)), (KvFormat::Q8, KvFormat::F16));
    }

    #[test]
    fn layers_follow_free_memory() {
        let plan = plan_27b(&[24, 12], &EngineOptions::default()).unwrap();
        let (first, second) = (&plan.stages[0].layers, &plan.stages[1].layers);
        assert_eq!((first.start, first.end, second.end), (0, second.start, 64));
        assert!((42..=50).contains(&first.len()), "{plan:?}");
    }

    #[test]
    fn a_reload_keeps_to_the_same_cards_and_plan() {
        let plan = plan_27b(&[24, 12], &EngineOptions::default()).unwrap();
        let again = plan.repeated(EngineOptions::default());
        assert_eq!(again.device, Device::Cuda(vec![24, 12]));
        assert_eq!(plan_27b(&[24, 12], &again).unwrap(), plan);
    }

    #[test]
    fn a_shortfall_says_what_would_fit() {
        let long = EngineOptions { context: Some(262_144), ..EngineOptions::default() };
        let Err(EngineError::DoesNotFit(shortfall)) = plan_27b(&[24], &long) else { panic!("it fitted") };
        assert!(
            shortfall.to_string().ends_with(&format!("--context {} would fit", shortfall.fitting_context))
        );
        let advised = EngineOptions { context: Some(shortfall.fitting_context), ..long };
        assert_eq!(plan_27b(&[24], &advised).unwrap().context, shortfall.fitting_context);

        let message = plan_27b(&[8], &EngineOptions::default()).unwrap_err().to_string();
        assert!(
            message.contains("held by python3 (pid 12)") && message.contains("weights of up to"),
            "{message}"
        );
    }
}
