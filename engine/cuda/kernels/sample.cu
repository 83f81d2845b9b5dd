// Draws tokens as `inboard_backend::Sampler` describes, with no sort.
//
// Every cut keeps the scores at or above some floor. `score_tokens` notes the best score of each slice of
// the vocabulary; the k-th best of those is a floor under the k-th best token, so `draw_token` reads
// only a few slices. Sums are integers, which makes the result independent of the order of threads.
#include "batch.cuh"

constexpr u32 SLICE = 256, BLOCK_SLICES = 8, BLOCK_COLUMNS = SLICE * BLOCK_SLICES;

struct Candidates {
  u32 len, head, skipped;

  DEVICE u32 slices() const { return (len + SLICE - 1) / SLICE; }
  DEVICE u32 token(u32 column) const { return column < head ? column : column + skipped; }
  // The largest number for a token that has none.
  DEVICE u32 column(u32 token) const { return token < head ? token : token - head < skipped ? ~0u : token - skipped; }
};

// A rank is a score as an integer of the same order. Zero is below every score's.
DEVICE u32 rank_of(float score) {
  const u32 bits = bits_of(score == score ? score + 0.0f : minus_infinity());
  return bits >> 31 ? ~bits : bits | 0x80000000;
}
DEVICE float score_of(u32 rank) { return float_of(rank >> 31 ? rank & 0x7fffffff : ~rank); }

// A row's scratch: the ranks of all slices, then each slice's best.
DEVICE u32* row_ranks(u32* ranks, u32 row, Candidates candidates) { return ranks + u64(row) * candidates.slices() * (SLICE + 1); }

struct Adjusted {
  u32 counts[BLOCK_COLUMNS];
  float biases[BLOCK_COLUMNS];
};

// Grid: rows by runs of slices, one to a warp.
KERNEL(256, 1) score_tokens(const Batch* batch, const u32* registers, const float* logits, u32 width, Candidates candidates, u32* ranks) {
  SHARED(Adjusted, adjusted);
  const u32 row = blockIdx.x, first = blockIdx.y * BLOCK_COLUMNS;
  await_previous_kernel();
  if (row >= batch->row_count) return;
  const Span& span = batch->spans[batch->row(row).span];
  for (u32 i = threadIdx.x; i < BLOCK_COLUMNS; i += blockDim.x) adjusted.counts[i] = 0, adjusted.biases[i] = 0.0f;
  sync_block();
  for (u32 i = threadIdx.x; i < span.adjustment_count; i += blockDim.x) {
    const Adjustment adjustment = batch->adjustments(span)[i];
    const u32 index = candidates.column(adjustment.token) - first;
    if (index < BLOCK_COLUMNS) adjusted.counts[index] = adjustment.count, adjusted.biases[index] = adjustment.bias;
  }
  sync_block();
  if (const u32 recent = span.first_row + 1 + threadIdx.x; !span.commit && recent <= row) {
    const u32 index = candidates.column(batch->row(recent).resolve_token(registers)) - first;
    if (index < BLOCK_COLUMNS) atomic_add(&adjusted.counts[index], 1);
  }
  sync_block();

  const u32 slice = blockIdx.y * BLOCK_SLICES + warp_id();
  if (slice >= candidates.slices()) return;
  ranks = row_ranks(ranks, row, candidates);
  const auto column_of = [&](u32 i) { return slice * SLICE + 32 * i + lane_id(); };
  float mine[SLICE / 32];
  UNROLL for (u32 i = 0; i < SLICE / 32; i++) mine[i] = logits[u64(row) * width + smaller(column_of(i), candidates.len - 1)];
  u32 best = 0;
  UNROLL for (u32 i = 0; i < SLICE / 32; i++) {
    const u32 column = column_of(i), count = adjusted.counts[column - first];
    float score = mine[i] + adjusted.biases[column - first];
    if (count) {
      score = score > 0.0f ? score / span.repetition_penalty : score * span.repetition_penalty;
      score -= span.presence_penalty + count * span.frequency_penalty;
    }
    const u32 rank = column < candidates.len ? rank_of(score) : 0;
    ranks[column] = rank;
    best = larger(best, rank);
  }
  best = warp_reduce<Max>(best);
  if (lane_id() == 0) ranks[candidates.slices() * SLICE + slice] = best;
}

// `Sampler::noise`
DEVICE float noise(u64 seed, u32 position, u32 token) {
  const auto mix = [](u64 z) {
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
  };
  const u64 bits = mix(mix(seed) + (u64(position) << 32 | token) * 0x9e3779b97f4a7c15);
  return -logf(-logf((u32(bits >> 41) + 0.5f) / (1 << 23)));
}
// No two values of the noise differ by this much.
constexpr float NOISE_RANGE = 20.0f;

constexpr u32 SHORTLIST = 2048;
struct Shortlist {
  u32 len, ranks[SHORTLIST], columns[SHORTLIST];
};

// The tokens at or above a floor: from shared memory if they fit, or else from their slices.
struct Pool {
  const u32 *ranks, *slice_bests;
  u32 slices;
  const Shortlist* shortlist;

  template <class Visit>
  DEVICE void each(u32 floor, Visit visit) const {
    if (shortlist) {
      UNROLL_BY(1) for (u32 i = threadIdx.x; i < shortlist->len; i += blockDim.x) {
        if (shortlist->ranks[i] >= floor) visit(shortlist->ranks[i], shortlist->columns[i]);
      }
      return;
    }
    // Each lane tests one slice, and the warp reads those that pass together.
    UNROLL_BY(1) for (u32 first = warp_id() * 32; first < slices; first += blockDim.x) {
      const bool passes = first + lane_id() < slices && slice_bests[first + lane_id()] >= floor;
      const u32 passed = warp_reduce<Sum>(u32(passes) << lane_id());
      UNROLL_BY(1) for (u32 i = 0; i < 32; i++) {
        if (!(passed >> i & 1)) continue;
        const u32 column = (first + i) * SLICE + lane_id();
        u32 mine[SLICE / 32];
        UNROLL for (u32 j = 0; j < SLICE / 32; j++) mine[j] = ranks[column + 32 * j];
        UNROLL for (u32 j = 0; j < SLICE / 32; j++) {
          if (mine[j] >= floor) visit(mine[j], column + 32 * j);
        }
      }
    }
  }

  template <class Op, class Measure>
  DEVICE auto reduce(u32 floor, Measure measure) const {
    decltype(measure(0, 0)) total = 0;
    each(floor, [&](u32 rank, u32 column) { total = Op()(total, measure(rank, column)); });
    return block_reduce<Op>(total);
  }
};

// A floor from `low` to `high` that keeps the best k and their ties, by bisection; `low` if there are fewer.
template <class Count>
DEVICE u32 floor_for_best(u32 k, u32 low, u32 high, Count count_from) {
  while (low < high) {
    const u32 middle = high - (high - low) / 2, count = count_from(middle);
    if (count == k) return middle;
    if (count > k) low = middle;
    else high = middle - 1;
  }
  return low;
}

// A block to a row.
KERNEL(512, 1) draw_token(const Batch* batch, u32* ranks, Candidates candidates, u32* registers) {
  SHARED(Shortlist, shortlist);
  await_previous_kernel();
  if (blockIdx.x >= batch->row_count) return;
  const Row& row = batch->row(blockIdx.x);
  const Span& span = batch->spans[row.span];
  ranks = row_ranks(ranks, blockIdx.x, candidates);
  Pool pool = {ranks, ranks + candidates.slices() * SLICE, candidates.slices(), nullptr};

  u32 best = 0;
  for (u32 i = threadIdx.x; i < pool.slices; i += blockDim.x) best = larger(best, pool.slice_bests[i]);
  if (threadIdx.x == 0) shortlist.len = 0;
  best = block_reduce<Max>(best);
  const float temperature = span.temperature, best_score = score_of(best);
  const bool greedy = !(temperature > 0.0f) || fabsf(best_score) == -minus_infinity();
  const auto log_odds = [&](u32 rank) { return (score_of(rank) - best_score) / temperature; };
  // Probabilities in units of 2^-40 of the best's, so those more than 28 below it in the logarithm are zero.
  const auto mass = [&](u32 rank, u32) { return u64(expf(log_odds(rank)) * 1099511627776.0f); };
  u32 floor = greedy ? best : rank_of(best_score - 28.0f * temperature);

  const bool limited = !greedy && span.top_k > 0;
  if (limited) {
    floor = floor_for_best(span.top_k, floor, best, [&](u32 from) {
      u32 count = 0;
      for (u32 i = threadIdx.x; i < pool.slices; i += blockDim.x) count += pool.slice_bests[i] >= from;
      return block_reduce<Sum>(count);
    });
  }
  pool.each(floor, [&](u32 rank, u32 column) {
    const u32 index = atomic_add(&shortlist.len, 1);
    if (index < SHORTLIST) shortlist.ranks[index] = rank, shortlist.columns[index] = column;
  });
  sync_block();
  if (shortlist.len <= SHORTLIST) pool.shortlist = &shortlist;
  if (limited) {
    floor = floor_for_best(span.top_k, floor, best, [&](u32 from) { return pool.reduce<Sum>(from, [](u32, u32) { return 1u; }); });
  }

  const bool nucleus = !greedy && span.top_p < 1.0f;
  const float enough = nucleus ? span.top_p * float(pool.reduce<Sum>(floor, mass)) : 0.0f;
  const float least_odds = span.min_p > 0.0f ? fmaxf(logf(fminf(span.min_p, 1.0f)), -NOISE_RANGE) : -NOISE_RANGE;
  // Draw without the top-p cut. If better tokens reach it without the winner, draw again among those.
  for (;;) {
    const u32 column = ~u32(pool.reduce<Max>(floor, [&](u32 rank, u32 column) {
      if (greedy) return u64(~column);
      const float odds = log_odds(rank);
      return odds < least_odds ? 0 : u64(rank_of(odds + noise(span.seed, row.position + 1, candidates.token(column)))) << 32 | ~column;
    }));
    const u32 rank = column < candidates.len ? ranks[column] : best;
    if (!nucleus || rank == best || float(pool.reduce<Sum>(rank + 1, mass)) < enough) {
      if (threadIdx.x == 0) registers[row.result_register] = candidates.token(smaller(column, candidates.len - 1));
      return;
    }
    floor = rank + 1;
  }
}

// A warp to a span, and a lane to each of its rows.
KERNEL(32, 1) accept_drafts(const Batch* batch, u32* registers, u32 verdicts) {
  await_previous_kernel();
  if (blockIdx.x >= batch->span_count) return;
  const Span& span = batch->spans[blockIdx.x];
  const u32 lane = lane_id(), row = span.first_row + lane;
  const bool stands = lane == 0 || (lane < span.rows && batch->row(row).resolve_token(registers) == registers[batch->row(row - 1).result_register]);
  const u32 first_fallen = ~warp_reduce<Max>(stands ? 0 : ~lane);
  if (lane == 0) registers[verdicts + blockIdx.x] = first_fallen;
}
