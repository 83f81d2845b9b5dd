//! Ops that look up, move, normalise and sample rows.

use inboard_backend::{Buffer, Matrix, Norm};

use super::Planner;
use crate::kernels::argument;
use crate::scratch::Area;

const THREADS: u32 = 256;
/// As in `kernels/sample.cu`.
const SLICE: u32 = 256;
const BLOCK_SLICES: u32 = 8;

argument! {
    struct Candidates {
        len: u32,
        head: u32,
        skipped: u32,
    }
}

impl Planner<'_> {
    pub(super) fn embed(&mut self, table: Matrix, out: Buffer) {
        let resources = self.environment.resources;
        let table = resources.matrices[table.0];
        let launch = self.launch("embed", [self.extent.rows, table.chunks], THREADS);
        self.push(launch.with(resources.registers).with(table).with(self.buffer(out).address));
    }

    pub(super) fn gather(&mut self, from: Buffer, out: Buffer) {
        let (from, out) = (self.buffer(from), self.buffer(out));
        let launch = self.launch("gather", [self.extent.rows, out.width.div_ceil(THREADS)], THREADS);
        self.push(launch.with(from.address).with(out.address).with(out.width));
    }

    pub(super) fn scatter(&mut self, input: Buffer, to: Buffer) {
        let (input, to) = (self.buffer(input), self.buffer(to));
        let launch = self.launch("scatter", [self.extent.rows], THREADS);
        self.push(launch.with(input.address).with(to.address).with(to.width));
    }

    pub(super) fn normalize(&mut self, input: Buffer, norm: Norm, out: Buffer, column: usize) {
        let (input, out) = (self.buffer(input), self.buffer(out));
        let threads = input.width.div_ceil(4).next_multiple_of(32).min(1024);
        let launch =
            self.launch("normalize", [self.extent.rows], threads).with(input.address).with(input.width);
        let launch = launch.with(self.vector(norm.weight)).with(norm.epsilon);
        self.push(launch.with(out.address + column * size_of::<f32>()).with(out.width));
    }

    pub(super) fn sample(&mut self, logits: Buffer, candidates: inboard_backend::Candidates) {
        let inboard_backend::Candidates { len, head, skipped } = candidates;
        let (candidates, logits) = (Candidates { len, head, skipped }, self.buffer(logits));
        let (rows, slices, registers) =
            (self.extent.rows, len.div_ceil(SLICE), self.environment.resources.registers);
        let ranks = self.scratch(Area::Work, (rows * slices * (SLICE + 1)) as usize * size_of::<u32>());
        let score =
            self.launch("score_tokens", [rows, slices.div_ceil(BLOCK_SLICES)], THREADS).with(registers);
        self.push(score.with(logits.address).with(logits.width).with(candidates).with(ranks));
        self.push(self.launch("draw_token", [rows], 512).with(ranks).with(candidates).with(registers));
    }

    pub(super) fn accept(&mut self, verdicts: u32) {
        let launch = self.launch("accept_drafts", [self.extent.spans], 32);
        self.push(launch.with(self.environment.resources.registers).with(verdicts));
    }
}
