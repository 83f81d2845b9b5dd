//! Gated DeltaNet.

use inboard_backend::{self as handle, Buffer, Family, Norm, Vector};
use inboard_models::DeltaShape;

use super::Planner;
use super::matmul::Staging;
use crate::driver::Address;
use crate::kernels::argument;
use crate::resources::Recurrent;
use crate::scratch::Area;

const HEAD: u32 = DeltaShape::HEAD_SIZE as u32;
/// Rows in a chunk, and the sizes of a `KeyChunk` and a `ValueChunk`, as in `kernels/delta_chunked.cu`.
const CHUNK: u32 = 16;
const KEY_CHUNK_BYTES: u32 = 3 * CHUNK * HEAD * 4;
const VALUE_CHUNK_BYTES: u32 = CHUNK * (2 * CHUNK + 2 + HEAD) * 4;

argument! {
    pub struct DeltaLayer {
        qkv: Address,
        z: Address,
        a: Address,
        b: Address,
        conv: Address,
        decay: Address,
        dt_bias: Address,
        norm_weight: Address,
        out: Address,
        epsilon: f32,
        padding: u32,
    }
}

impl Planner<'_> {
    pub(super) fn delta_layer(&self, buffers: [Buffer; 5], vectors: [Vector; 3], norm: Norm) -> DeltaLayer {
        let [qkv, z, a, b, out] = buffers.map(|buffer| self.buffer(buffer).address);
        let [conv, decay, dt_bias] = vectors.map(|vector| self.vector(vector));
        let norm_weight = self.vector(norm.weight);
        DeltaLayer { qkv, z, a, b, conv, decay, dt_bias, norm_weight, out, epsilon: norm.epsilon, padding: 0 }
    }

    pub(super) fn delta_net(&mut self, state: handle::Recurrent, layer: DeltaLayer, out: Buffer) {
        let (memory, _) = self.environment.resources.recurrents[state.0];
        match self.extent.family {
            Family::Step => {
                let staging = self.staging_after(out);
                self.delta_step(memory, layer, staging);
            }
            Family::Prefill => self.delta_chunked(memory, layer),
        }
    }

    /// A state that no op uses yet has nothing to settle.
    pub(super) fn settle(&mut self, state: handle::Recurrent) {
        if let (memory, Some(conv)) = self.environment.resources.recurrents[state.0] {
            let layer = DeltaLayer { conv: self.vector(conv), ..DeltaLayer::default() };
            self.delta_step(memory, layer, Staging::default());
        }
    }

    fn delta_step(&mut self, memory: Recurrent, layer: DeltaLayer, staging: Staging) {
        let spans = self.extent.spans;
        let arrivals = self.scratch(Area::Arrivals, (spans * memory.key_heads) as usize * size_of::<u32>());
        let launch =
            self.launch("delta_step", [memory.value_heads, spans], 3 * HEAD).with(memory).with(layer);
        let moved = 2 * u64::from(spans) * memory.committed_bytes() as u64;
        self.push(launch.with(arrivals).with(staging).moving(moved));
    }

    fn delta_chunked(&mut self, memory: Recurrent, layer: DeltaLayer) {
        let (rows, chunks) = (self.extent.rows, self.extent.rows.div_ceil(CHUNK));
        let key_bytes = chunks as usize * (memory.key_heads * KEY_CHUNK_BYTES) as usize;
        let value_bytes = chunks as usize * (memory.value_heads * VALUE_CHUNK_BYTES) as usize;
        let keys = self.scratch(Area::Work, key_bytes + value_bytes);
        let values = keys + key_bytes;
        let prepare = self.launch("delta_prepare", [chunks, memory.key_heads], 2 * HEAD);
        self.push(prepare.with(memory).with(layer).with(keys).with(values));
        // Half a head to a block, so that 48 heads occupy 96 processors.
        let scan = self.launch("delta_scan", [memory.value_heads, 2], HEAD).with(memory);
        self.push(scan.with(keys).with(values).with(layer.out).moving(2 * memory.committed_bytes() as u64));
        self.push(
            self.launch("delta_finish", [rows, memory.value_heads.div_ceil(8)], 256).with(memory).with(layer),
        );
    }
}
