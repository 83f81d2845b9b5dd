use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use inboard_engine::{Device, Engine, EngineOptions, Job, Logprobs, Outcome, Steer};
use inboard_models::{Model, OpenOptions, Weights, tiny};
use inboard_protocol::{ChatError, EngineStatus, Priority, Sampling};

const PATIENCE: Duration = Duration::from_secs(300);

/// Options for each device under test.
pub fn devices() -> Vec<EngineOptions> {
    let names = std::env::var("INBOARD_TEST_DEVICES").unwrap_or_else(|_| "reference cpu".to_owned());
    let options = |name: &str| EngineOptions {
        device: name.parse().unwrap(),
        context: Some(1024),
        kv_tokens: Some(4096),
        threads: Some(2),
        // So that a GPU is tested and tuned once, not for every engine.
        cache_dir: Some(PathBuf::from(env!("CARGO_TARGET_TMPDIR"))),
        disk_bytes: 0,
        ..EngineOptions::default()
    };
    names.split(' ').map(options).collect()
}

/// The last device under test, for what does not depend on the arithmetic.
pub fn fast_device() -> EngineOptions {
    devices().pop().unwrap()
}

pub fn tiny_weights(kind: tiny::Kind) -> Weights {
    let folder = tempfile::tempdir().unwrap();
    tiny::write(kind, folder.path()).unwrap();
    Model::open(folder.path(), &OpenOptions::exact()).unwrap().weights
}

/// A model with recurrent state and an MTP head, and one with neither.
pub fn both_kinds() -> [Weights; 2] {
    [tiny::Kind::Hybrid, tiny::Kind::Llama].map(tiny_weights)
}

pub fn shared_folder() -> PathBuf {
    let beside = || PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../shared");
    std::env::var_os("INBOARD_SHARED").map_or_else(beside, PathBuf::from)
}

pub fn noise(seed: u64, len: usize) -> Vec<u32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| random.u32(..256)).collect()
}

/// The largest and the root-mean-square error allowed in logits whose spread is about 2.
pub fn tolerance(device: &Device, weights: &Weights) -> (f32, f32) {
    match device {
        Device::Reference => (1e-3, 1e-4),
        // Products with quantized weights may round their inputs to 8 bits, and others to 16.
        _ if weights.matrices().iter().any(|matrix| matrix.dtype.is_quantized()) => (1.5, 0.2),
        _ => (0.3, 0.05),
    }
}

#[track_caller]
pub fn assert_close(actual: &[Vec<f32>], expected: &[Vec<f32>], (most, mean): (f32, f32), what: &str) {
    assert_eq!(actual.len(), expected.len(), "{what}");
    let rows = actual.iter().zip(expected).flat_map(|(actual, expected)| actual.iter().zip(expected));
    let errors: Vec<f32> = rows.map(|(actual, expected)| (actual - expected).abs()).collect();
    let rms = (errors.iter().map(|error| error * error).sum::<f32>() / errors.len() as f32).sqrt();
    let worst = errors.iter().copied().fold(0.0, f32::max);
    println!("{what}: worst {worst:.2e}, rms {rms:.2e}");
    assert!(rms <= mean && worst <= most, "{what}: worst {worst}, rms {rms}");
}

#[derive(Clone)]
pub struct Request {
    pub prompt: Vec<u32>,
    pub breakpoints: Vec<usize>,
    pub max_tokens: usize,
    pub sampling: Sampling,
    pub priority: Priority,
    /// After this many tokens, these are forced.
    pub forced: (usize, Vec<u32>),
    pub allowed: Option<Vec<u32>>,
    /// Shared by several requests, it records the order of their work.
    pub journal: Option<(char, Arc<Mutex<String>>)>,
    /// The engine waits for it before the first token, so that other requests can be queued.
    pub gate: Option<Arc<Mutex<()>>>,
}

pub fn greedy(prompt: &[u32], max_tokens: usize) -> Request {
    Request {
        prompt: prompt.to_vec(),
        breakpoints: Vec::new(),
        max_tokens,
        sampling: Sampling { temperature: Some(0.0), ..Sampling::default() },
        priority: Priority::Interactive,
        forced: (0, Vec::new()),
        allowed: None,
        journal: None,
        gate: None,
    }
}

pub fn sampled(prompt: &[u32], max_tokens: usize, seed: u64) -> Request {
    Request { sampling: Sampling { seed: Some(seed), ..Sampling::default() }, ..greedy(prompt, max_tokens) }
}

#[derive(Debug)]
pub struct Reply {
    pub tokens: Vec<u32>,
    pub logprobs: Vec<f32>,
    pub outcome: Outcome,
}

impl Reply {
    /// Equal only if every logit of every step was.
    pub fn bits(&self) -> (&[u32], Vec<u32>) {
        (&self.tokens, self.logprobs.iter().map(|logprob| logprob.to_bits()).collect())
    }

    pub fn cached(&self) -> usize {
        self.outcome.usage.cached_tokens as usize
    }
}

pub struct Pending {
    reply: mpsc::Receiver<Result<Reply, ChatError>>,
    cancelled: Arc<AtomicBool>,
}

impl Pending {
    pub fn result(self) -> Result<Reply, ChatError> {
        self.reply.recv_timeout(PATIENCE).unwrap()
    }

    pub fn wait(self) -> Reply {
        self.result().unwrap()
    }

    pub fn cancel(&self) {
        self.cancelled.store(true, Ordering::Relaxed);
    }
}

struct Recorder {
    request: Request,
    tokens: Vec<u32>,
    logprobs: Vec<f32>,
    reply: mpsc::Sender<Result<Reply, ChatError>>,
    cancelled: Arc<AtomicBool>,
}

impl Request {
    pub fn try_submit(self, engine: &Engine) -> Result<Pending, ChatError> {
        let (sender, reply) = mpsc::channel();
        let cancelled = Arc::new(AtomicBool::new(false));
        let Self { prompt, breakpoints, max_tokens, sampling, priority, .. } = self.clone();
        let (tokens, logprobs) = Default::default();
        let steer = Box::new(Recorder {
            request: self,
            tokens,
            logprobs,
            reply: sender,
            cancelled: cancelled.clone(),
        });
        engine.submit(Job {
            prompt,
            breakpoints,
            sampling,
            max_tokens,
            logprobs: Some(0),
            priority,
            steer,
        })?;
        Ok(Pending { reply, cancelled })
    }

    pub fn submit(self, engine: &Engine) -> Pending {
        self.try_submit(engine).unwrap()
    }

    pub fn run(self, engine: &Engine) -> Reply {
        self.submit(engine).wait()
    }
}

impl Recorder {
    fn note(&self, change: fn(&char) -> char) {
        if let Some((letter, journal)) = &self.request.journal {
            journal.lock().unwrap().push(change(letter));
        }
    }
}

/// The journal gets a capital for each report of progress, and a small letter for each token.
impl Steer for Recorder {
    fn cancelled(&self) -> bool {
        self.cancelled.load(Ordering::Relaxed)
    }

    fn progress(&mut self, _: usize, _: usize, _: usize) {
        self.note(char::to_ascii_uppercase);
        drop(self.request.gate.as_ref().map(|gate| gate.lock()));
    }

    fn forced(&mut self) -> Vec<u32> {
        let (after, tokens) = &self.request.forced;
        if self.tokens.len() == *after { tokens.clone() } else { Vec::new() }
    }

    fn allows(&mut self, token: u32) -> bool {
        self.request.allowed.as_ref().is_none_or(|allowed| allowed.contains(&token))
    }

    fn mask(&mut self) -> Vec<u32> {
        let mut mask = vec![0; 32];
        self.request
            .allowed
            .iter()
            .flatten()
            .for_each(|token| mask[*token as usize / 32] |= 1 << (token % 32));
        mask
    }

    fn accept(&mut self, token: u32, logprobs: Option<Logprobs>) -> ControlFlow<()> {
        self.note(char::to_ascii_lowercase);
        self.tokens.push(token);
        self.logprobs.push(logprobs.unwrap().chosen);
        ControlFlow::Continue(())
    }

    fn finish(self: Box<Self>, outcome: Result<Outcome, ChatError>) {
        let Self { tokens, logprobs, reply, .. } = *self;
        let _ = reply.send(outcome.map(|outcome| Reply { tokens, logprobs, outcome }));
    }
}

pub fn start(weights: &Weights, options: &EngineOptions) -> Engine {
    Engine::start(weights.clone(), options.clone()).unwrap()
}

/// Queues every request before the first one makes a step.
pub fn submit_together(engine: &Engine, requests: impl IntoIterator<Item = Request>) -> Vec<Pending> {
    let gate = Arc::new(Mutex::new(()));
    let _closed = gate.lock().unwrap();
    requests
        .into_iter()
        .map(|request| Request { gate: Some(gate.clone()), ..request }.submit(engine))
        .collect()
}

pub fn wait_until(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_millis(1));
    }
}

pub fn when_idle(engine: &Engine) -> EngineStatus {
    wait_until(|| matches!(engine.status(), EngineStatus { running: 0, waiting: 0, .. }));
    engine.status()
}
