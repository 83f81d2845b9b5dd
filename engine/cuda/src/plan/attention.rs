//! Storing keys and values, and attending over them.

use inboard_backend::{Buffer, Family, KvCache, Norm, Op, PAGE_TOKENS, STEP_ROWS, Vector};
use inboard_models::{AttentionShape, RopePairs};

use super::Planner;
use super::matmul::Staging;
use crate::driver::{Address, Card};
use crate::kernels::argument;
use crate::resources::Cache;
use crate::scratch::Area;
use crate::tuning::Variant;

/// The queries that one warp takes.
const WARP_QUERIES: u32 = 16;
/// More splits would cost more to combine than they gain.
const MOST_SPLITS: u32 = 100;
/// What a block takes at the largest head size.
const BLOCK_SHARED_BYTES: u32 = 76 << 10;

argument! {
    pub struct Heads {
        values: Address,
        norm_weight: Address,
        frequencies: Address,
        count: u32,
        stride: u32,
        rotated: u32,
        adjacent: u32,
        epsilon: f32,
        padding: u32,
    }
}

argument! {
    struct AllHeads {
        queries: Heads,
        keys: Heads,
        values: Heads,
    }
}

/// A cache, with the number of query heads that read it.
#[derive(Debug, Clone, Copy)]
pub struct Attention {
    pub cache: Cache,
}

impl Attention {
    pub fn shape(&self) -> String {
        let Cache { query_heads, kv_heads, head_size, quantized, .. } = self.cache;
        format!("attention {query_heads}/{kv_heads} x {head_size} in {} bits", 16 >> quantized)
    }

    /// What a sweep tries for steps. The first, the choice without one, fills the card for one sequence.
    pub fn variants(&self, card: &Card) -> Vec<Variant> {
        let resident = (card.shared_bytes_per_processor / BLOCK_SHARED_BYTES).clamp(1, 2);
        let mut variants = Vec::new();
        // Blocks for each pair of processors.
        for blocks in [2 * resident, 1, 2, 4, 6] {
            let splits = (card.processors * blocks / 2 / self.cache.kv_heads).clamp(2, MOST_SPLITS);
            let variant = Variant { warps: 4, size: splits };
            variants.extend(Some(variant).filter(|variant| !variants.contains(variant)));
        }
        variants
    }
}

/// What the splits found, still to be merged.
pub struct Partials {
    cache: Cache,
    address: Address,
    splits: u32,
}

impl Planner<'_> {
    /// Their count and stride are still to be filled in.
    pub(super) fn rotated_heads(
        &self,
        buffer: Buffer,
        norm: Option<Norm>,
        frequencies: Vector,
        pairs: RopePairs,
    ) -> Heads {
        Heads {
            values: self.buffer(buffer).address,
            norm_weight: self.norm_weight(norm),
            frequencies: self.vector(frequencies),
            rotated: self.environment.resources.vectors[frequencies.0].len,
            adjacent: (pairs == RopePairs::Adjacent).into(),
            epsilon: norm.map_or(0.0, |norm| norm.epsilon),
            ..Heads::default()
        }
    }

    /// If attention over the same cache follows, it is planned here too, and one launch prepares all heads.
    pub(super) fn store_kv(&mut self, handle: KvCache, keys: Heads, value: Buffer) {
        let cache = self.environment.resources.caches[handle.0];
        let sized = |heads| Heads { count: cache.kv_heads, stride: cache.head_size, ..heads };
        let values = Heads { values: self.buffer(value).address, ..Heads::default() };
        let stored = AllHeads { keys: sized(keys), values: sized(values), ..AllHeads::default() };
        match self.upcoming {
            [
                Op::Attend { cache: same, shape, query, norm, frequencies, pairs, first_key, out },
                rest @ ..,
            ] if *same == handle => {
                self.upcoming = rest;
                let queries = self.rotated_heads(*query, *norm, *frequencies, *pairs);
                self.store_and_attend(cache, *shape, AllHeads { queries, ..stored }, *first_key, *out);
            }
            _ => self.prepare_heads(cache, stored, Address::default()),
        }
    }

    pub(super) fn attend(
        &mut self,
        cache: KvCache,
        shape: AttentionShape,
        queries: Heads,
        first_key: u32,
        out: Buffer,
    ) {
        let cache = self.environment.resources.caches[cache.0];
        self.store_and_attend(cache, shape, AllHeads { queries, ..AllHeads::default() }, first_key, out);
    }

    fn prepare_heads(&mut self, cache: Cache, heads: AllHeads, queries: Address) {
        let grid = [self.extent.rows, heads.queries.count + heads.keys.count + heads.values.count];
        self.push(self.launch("prepare_heads", grid, cache.head_size).with(cache).with(heads).with(queries));
    }

    fn store_and_attend(
        &mut self,
        mut cache: Cache,
        shape: AttentionShape,
        mut heads: AllHeads,
        first_key: u32,
        out: Buffer,
    ) {
        let (rows, size) = (self.extent.rows, cache.head_size);
        cache.query_heads = shape.query_heads as u32;
        (heads.queries.count, heads.queries.stride) =
            (cache.query_heads, if shape.gated { 2 * size } else { size });
        let queries =
            self.scratch(Area::Queries, (rows * cache.query_heads * size) as usize * size_of::<u16>());
        self.prepare_heads(cache, heads, queries);

        let (attention, environment) = (Attention { cache }, self.environment);
        let variants = attention.variants(environment.card);
        let variant = match self.extent.family {
            Family::Step => {
                self.plan.attentions.push(attention);
                environment.tuning.variant(&attention.shape(), &variants)
            }
            Family::Prefill => variants[0],
        };
        let partials = self.attend_in_splits(attention, variant, queries, first_key);
        let gates = if shape.gated { heads.queries.values } else { Address::default() };
        let staging = self.staging_after(out);
        self.combine_splits(partials, gates, self.buffer(out).address, staging);
    }

    /// A step has the variant's splits, whatever the batch. Prefill splits the keys only if its rows do not
    /// fill the card, and only as far as there is room for the results.
    pub fn attend_in_splits(
        &mut self,
        attention: Attention,
        variant: Variant,
        queries: Address,
        first_key: u32,
    ) -> Partials {
        let (cache, card) = (attention.cache, self.environment.card);
        let (rows, size) = (self.extent.rows, cache.head_size);
        // Enough for any variant, since the choice may come after the scratch is set aside.
        let most_splits = attention.variants(card).iter().fold(0, |most, variant| variant.size.max(most));
        let room = self.extent.capacity.max(STEP_ROWS as u32 * most_splits);
        let group_queries = rows * cache.query_heads / cache.kv_heads;
        let warps = if group_queries <= variant.warps * WARP_QUERIES { variant.warps } else { 8 };
        let runs = group_queries.div_ceil(warps * WARP_QUERIES);
        let splits = match self.extent.family {
            Family::Step => variant.size,
            Family::Prefill => {
                (2 * card.processors / (runs * cache.kv_heads)).clamp(1, variant.size.min(room / rows))
            }
        };
        let address =
            self.scratch(Area::Work, (room * cache.query_heads * (size + 8)) as usize * size_of::<f32>());

        let kernel = match (cache.quantized, size) {
            (0, 64) => "attend_f16_64",
            (0, 128) => "attend_f16_128",
            (0, _) => "attend_f16_256",
            (_, 64) => "attend_q8_64",
            (_, 128) => "attend_q8_128",
            (_, _) => "attend_q8_256",
        };
        let attend = self.launch(kernel, [splits, self.extent.spans * cache.kv_heads, runs], 32 * warps);
        let read = self.extent.positions * (cache.page_bytes() / PAGE_TOKENS) as u64;
        self.push(attend.with(cache).with(queries).with(first_key).with(address).moving(read));
        Partials { cache, address, splits }
    }

    /// `gates` may be null.
    pub fn combine_splits(&mut self, partials: Partials, gates: Address, out: Address, staging: Staging) {
        let Partials { cache, address, splits } = partials;
        let launch = self.launch("combine_splits", [self.extent.rows, cache.query_heads], cache.head_size);
        self.push(launch.with(cache).with(address).with(splits).with(gates).with(out).with(staging));
    }
}
