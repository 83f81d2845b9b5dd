//! Turns a program's ops into launches.

pub mod attention;
mod delta;
pub mod matmul;
mod rows;
mod tiles;

use inboard_backend::{self as handle, Batch, Family, Norm, Op};

use self::attention::Attention;
use self::matmul::{Matmul, Staging};
use crate::driver::{Address, Card};
use crate::kernels::Launch;
use crate::resources::{Buffer, Resources};
use crate::scratch::{Area, Scratch, Sizes};
use crate::tuning::Tuning;

/// The batches that a plan serves. Kernels read the true counts from the batch.
#[derive(Debug, Clone, Copy)]
pub struct Extent {
    pub family: Family,
    pub rows: u32,
    pub spans: u32,
    /// The most rows that the program is ever given.
    pub capacity: u32,
    /// The positions of all spans together. It only serves to count the bytes moved.
    pub positions: u64,
}

impl Extent {
    /// Steps are rounded up, so that a few graphs serve them all.
    pub fn of(batch: &Batch<'_>, family: Family, capacity: u32) -> Self {
        let round =
            |count: usize| if family == Family::Step { count.next_power_of_two() } else { count } as u32;
        let positions = batch.spans.iter().map(|span| u64::from(span.position + span.rows)).sum();
        Self { family, rows: round(batch.rows.len()), spans: round(batch.spans.len()), capacity, positions }
    }
}

#[derive(Clone, Copy)]
pub struct Environment<'a> {
    pub card: &'a Card,
    pub resources: &'a Resources,
    pub scratch: &'a Scratch,
    pub tuning: &'a Tuning,
}

#[derive(Default)]
pub struct Plan {
    pub launches: Vec<Launch>,
    /// The launches may run only if the scratch held this much when they were planned.
    pub needs: Sizes,
    pub matmuls: Vec<Matmul>,
    /// Only those of a step.
    pub attentions: Vec<Attention>,
}

pub struct Planner<'a> {
    environment: Environment<'a>,
    extent: Extent,
    plan: Plan,
    /// The ops after the one in hand.
    upcoming: &'a [Op],
    /// The area that was staged last, and whether that was done for the op that comes next.
    staged: Area,
    staged_in_passing: bool,
}

pub fn plan(environment: Environment<'_>, ops: &[Op], extent: Extent) -> Plan {
    let mut planner = Planner::new(environment, extent);
    planner.upcoming = ops;
    while let Some(op) = planner.upcoming.split_off_first() {
        planner.add(op);
    }
    planner.finish()
}

impl<'a> Planner<'a> {
    pub fn new(environment: Environment<'a>, extent: Extent) -> Self {
        let plan = Plan::default();
        Self { environment, extent, plan, upcoming: &[], staged: Area::Staged, staged_in_passing: false }
    }

    pub fn rows(&self) -> u32 {
        self.extent.rows
    }

    pub fn finish(self) -> Plan {
        self.plan
    }

    fn add(&mut self, op: &Op) {
        match *op {
            Op::Embed { table, out } => self.embed(table, out),
            Op::Gather { from, out } => self.gather(from, out),
            Op::Scatter { input, to } => self.scatter(input, to),
            Op::Normalize { input, norm, out, column } => self.normalize(input, norm, out, column),
            Op::Project { input, norm, ref outputs } => self.project(input, norm, outputs),
            Op::Accumulate { input, matrix, residual } => self.accumulate(input, matrix, residual),
            Op::FeedForward { residual, norm, gate, up, down } => {
                self.feed_forward(residual, norm, [gate, up, down])
            }
            Op::StoreKv { cache, key, value, norm, frequencies, pairs } => {
                let keys = self.rotated_heads(key, norm, frequencies, pairs);
                self.store_kv(cache, keys, value);
            }
            Op::Attend { cache, shape, query, norm, frequencies, pairs, first_key, out } => {
                let queries = self.rotated_heads(query, norm, frequencies, pairs);
                self.attend(cache, shape, queries, first_key, out);
            }
            Op::DeltaNet { state, qkv, z, a, b, conv, decay, dt_bias, norm, out, .. } => {
                let layer = self.delta_layer([qkv, z, a, b, out], [conv, decay, dt_bias], norm);
                self.delta_net(state, layer, out);
            }
            Op::Settle { state } => self.settle(state),
            Op::Sample { logits, candidates } => self.sample(logits, candidates),
            Op::Accept { verdicts } => self.accept(verdicts),
        }
    }

    fn push(&mut self, launch: Launch) {
        self.plan.launches.push(launch);
    }

    pub fn scratch(&mut self, area: Area, bytes: usize) -> Address {
        let needed = &mut self.plan.needs[area as usize];
        *needed = bytes.max(*needed);
        self.environment.scratch.address(area)
    }

    /// A launch whose first argument is the batch.
    fn launch<const N: usize>(&self, kernel: &'static str, grid: [u32; N], threads: u32) -> Launch {
        Launch::new(kernel, grid, threads).with(self.environment.scratch.address(Area::Batch))
    }

    fn buffer(&self, buffer: handle::Buffer) -> Buffer {
        self.environment.resources.buffers[buffer.0]
    }

    fn vector(&self, vector: handle::Vector) -> Address {
        self.environment.resources.vectors[vector.0].address
    }

    /// Null without a norm.
    fn norm_weight(&self, norm: Option<Norm>) -> Address {
        norm.map(|norm| self.vector(norm.weight)).unwrap_or_default()
    }

    /// For the kernel that writes `produced`. In a step, if a matmul reads that next, the kernel stages
    /// it too, which saves a launch.
    fn staging_after(&mut self, produced: handle::Buffer) -> Staging {
        let (input, norm) = match self.upcoming.first() {
            Some(&Op::Project { input, norm, .. }) => (input, norm),
            Some(&Op::Accumulate { input, .. }) => (input, None),
            Some(&Op::FeedForward { residual, norm, .. }) => (residual, Some(norm)),
            _ => return Staging::default(),
        };
        if input != produced || self.extent.family != Family::Step {
            return Staging::default();
        }
        self.staged_in_passing = true;
        self.next_staging(self.buffer(produced).width, norm)
    }
}
