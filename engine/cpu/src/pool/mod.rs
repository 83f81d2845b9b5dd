//! Threads that run a whole list of stages without being woken in between.
//!
//! A stage ends when its tasks are done, not when every thread has arrived. So a thread that the
//! system has set aside delays the others only while it holds a task.
#![allow(unsafe_code)]

mod shares;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Condvar, Mutex, PoisonError, RwLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use inboard_backend::{BackendError, Result};

pub use shares::Tasks;
use shares::{LIMIT, Shares};

/// Longer than most waits inside a step and between two steps, and a small part of a time slice.
const SPIN: Duration = Duration::from_micros(200);

/// Padded, since every thread polls it.
#[repr(align(128))]
struct Progress {
    tasks: Tasks,
    done: AtomicUsize,
}

/// Takes the stage, some of its tasks, and the number of the thread.
type Work<'a> = dyn Fn(usize, Range<usize>, usize) + Sync + 'a;

struct Job<'a> {
    stages: &'a [Progress],
    work: &'a Work<'a>,
    failed: AtomicBool,
}

#[derive(Default)]
struct Shared {
    shares: Shares,
    /// Workers hold the lock for as long as they use the job.
    job: RwLock<Option<&'static Job<'static>>>,
    jobs_started: AtomicUsize,
    stopping: AtomicBool,
    sleepers: AtomicUsize,
    bed: Mutex<()>,
    alarm: Condvar,
}

impl Shared {
    fn wait(&self, ready: impl Fn() -> bool) {
        let mut since = None;
        loop {
            for _ in 0..64 {
                if ready() {
                    return;
                }
                std::hint::spin_loop();
            }
            if since.get_or_insert_with(Instant::now).elapsed() > SPIN {
                break;
            }
        }
        let bed = self.bed.lock().unwrap_or_else(PoisonError::into_inner);
        self.sleepers.fetch_add(1, SeqCst);
        drop(self.alarm.wait_while(bed, |()| !ready()));
        self.sleepers.fetch_sub(1, SeqCst);
    }

    fn wake(&self) {
        if self.sleepers.load(SeqCst) > 0 {
            // Whoever counted itself either has yet to look at its condition, or is waiting by now.
            drop(self.bed.lock());
            self.alarm.notify_all();
        }
    }

    fn take_part(&self, job: &Job<'_>, thread: usize) {
        for (index, stage) in job.stages.iter().enumerate() {
            let mut done = 0;
            while let Some(tasks) = self.shares.take(index, stage.tasks, thread) {
                done += tasks.len();
                // After a failure, tasks are only counted.
                let work = AssertUnwindSafe(|| (job.work)(index, tasks, thread));
                if !job.failed.load(Relaxed) && catch_unwind(work).is_err() {
                    job.failed.store(true, Relaxed);
                }
            }
            if done > 0 && stage.done.fetch_add(done, SeqCst) + done == stage.tasks.count() {
                self.wake();
            }
            // Workers leave early, so that the caller need not wait for them to wake up.
            if thread == 0 || index + 1 < job.stages.len() {
                self.wait(|| stage.done.load(SeqCst) == stage.tasks.count());
            }
        }
    }

    fn serve(&self, thread: usize) {
        let mut seen = 0;
        while !self.stopping.load(SeqCst) {
            self.wait(|| self.jobs_started.load(SeqCst) != seen || self.stopping.load(SeqCst));
            seen = self.jobs_started.load(SeqCst);
            let job = self.job.read().unwrap_or_else(PoisonError::into_inner);
            if let Some(job) = *job {
                self.take_part(job, thread);
            }
        }
    }
}

/// The calling thread works too, as number zero.
pub struct Pool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
    stages: Vec<Progress>,
}

fn failure(message: String) -> BackendError {
    BackendError::Device { device: "CPU".into(), message }
}

impl Pool {
    pub fn new(threads: usize) -> Result<Self> {
        let shared = Arc::new(Shared { shares: Shares::new(threads), ..Shared::default() });
        let mut pool = Self { shared, workers: Vec::new(), stages: Vec::new() };
        for thread in 1..threads {
            let shared = pool.shared.clone();
            let worker = std::thread::Builder::new()
                .name(format!("inboard-cpu-{thread}"))
                .spawn(move || shared.serve(thread))
                .map_err(|error| {
                    failure(format!("cannot start {threads} threads ({error}); lower --threads"))
                })?;
            pool.workers.push(worker);
        }
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.shared.shares.threads()
    }

    /// Lets `run` take this many stages without allocating.
    pub fn reserve(&mut self, stages: usize) {
        self.stages.clear();
        self.stages.reserve(stages);
    }

    /// Does each task once, and all of a stage before any of the next.
    pub fn run(&mut self, stages: impl IntoIterator<Item = Tasks>, work: &Work<'_>) -> Result<()> {
        self.stages.clear();
        self.stages.extend(stages.into_iter().map(|tasks| Progress { tasks, done: 0.into() }));
        if self.stages.len() > LIMIT || self.stages.iter().any(|stage| stage.tasks.count() > LIMIT) {
            return Err(BackendError::Unsupported("the model is too large for the CPU backend".into()));
        }
        self.shared.shares.reset();
        let job = Job { stages: &self.stages, work, failed: false.into() };
        let shared = &*self.shared;
        let publish = |job| *shared.job.write().unwrap_or_else(PoisonError::into_inner) = job;
        // SAFETY: the job is withdrawn below, which waits for every worker that has it. Nothing in
        // between unwinds, since panics in `work` are caught.
        publish(Some(unsafe { std::mem::transmute::<&Job<'_>, &'static Job<'static>>(&job) }));
        shared.jobs_started.fetch_add(1, SeqCst);
        shared.wake();
        shared.take_part(&job, 0);
        publish(None);
        if job.failed.load(Relaxed) {
            return Err(failure("a kernel stopped on an internal error; please report this".into()));
        }
        Ok(())
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.stopping.store(true, SeqCst);
        self.shared.wake();
        for worker in self.workers.drain(..) {
            worker.join().ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tasks_run_once_and_stages_in_order_with_more_threads_than_cores() {
        let mut pool = Pool::new(12).unwrap();
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..40 {
            let stages: Vec<_> =
                (0..20).map(|_| [Tasks::Even, Tasks::Uneven][rng.usize(..2)](rng.usize(..40))).collect();
            let runs: Vec<Vec<AtomicUsize>> =
                stages.iter().map(|tasks| (0..tasks.count()).map(|_| 0.into()).collect()).collect();
            let all_once =
                |stages: &[Vec<AtomicUsize>]| stages.iter().flatten().all(|n| n.load(Relaxed) == 1);
            pool.run(stages, &|stage, tasks, thread| {
                assert!(all_once(&runs[..stage]) && thread < 12);
                if tasks.contains(&20) && stage == 7 {
                    std::thread::sleep(2 * SPIN);
                }
                for task in tasks {
                    runs[stage][task].fetch_add(1, Relaxed);
                }
            })
            .unwrap();
            assert!(all_once(&runs));
        }
    }

    #[test]
    fn a_panic_is_an_error_and_skips_later_stages() {
        let mut pool = Pool::new(3).unwrap();
        let went_on = AtomicBool::new(false);
        let result = pool.run([Tasks::Uneven(9); 3], &|stage, tasks, _| {
            assert!(tasks.start != 4);
            went_on.fetch_or(stage > 0, Relaxed);
        });
        assert!(matches!(result, Err(BackendError::Device { .. })) && !went_on.load(Relaxed));
        assert_eq!(pool.run([Tasks::Even(9)], &|_, _, _| ()), Ok(()));
    }

    #[test]
    fn idle_workers_go_to_sleep() {
        let mut pool = Pool::new(3).unwrap();
        pool.run([Tasks::Even(9)], &|_, _, _| ()).unwrap();
        let start = Instant::now();
        while pool.shared.sleepers.load(SeqCst) < 2 {
            assert!(start.elapsed().as_secs() < 60, "the workers still spin");
            std::thread::sleep(SPIN);
        }
    }
}
