// Flash attention over paged keys and values, for steps and prefill alike.
//
// `prepare_heads` stores keys and values and readies the queries. `attend` deals the tiles of keys out
// to the splits in turn, by position alone, so a row's bits do not depend on its batch.
// `combine_splits` merges their results.
#include "staging.cuh"

constexpr u32 TILE_KEYS = 32;
// A tile's lines are its keys, then its values.
constexpr u32 TILE_LINES = 2 * TILE_KEYS;

// The cache is [page][kv head][tile]. An 8-bit tile has its codes (plus 128), then an f16 scale for each 32.
struct Cache {
  u8* bytes;
  u32 kv_heads, head_size, quantized, query_heads;

  static DEVICE constexpr u32 tile_bytes(u32 head_size, bool quantized) {
    return quantized ? TILE_LINES * head_size * 17 / 16 : TILE_LINES * head_size * 2;
  }
  DEVICE u8* tile(const u32* pages, u32 head, u32 index) const {
    constexpr u32 PER_PAGE = PAGE_TOKENS / TILE_KEYS;
    return bytes + ((u64(pages[index / PER_PAGE]) * kv_heads + head) * PER_PAGE + index % PER_PAGE) * tile_bytes(head_size, quantized);
  }
};

// The queries, keys or values of a batch.
struct Heads {
  const float *values, *norm_weight, *frequencies;
  // `stride` is from one head to the next. With no `rotated` pairs there is no rope.
  u32 count, stride, rotated, adjacent;
  float epsilon;
  u32 padding;
};

struct AllHeads {
  Heads queries, keys, values;
};

// Rotates x, whose partner in the pair is given with the sign that it takes.
DEVICE float rotate(float x, float partner, float angle) {
  // 2 pi in two parts keeps the remainder exact at large positions.
  const float turns = rintf(angle * 0.159154943f);
  const float rest = fmaf(turns, 1.74845553e-7f, fmaf(turns, -6.28318548f, angle));
  return x * fast_cos(rest) + partner * fast_sin(rest);
}

// Grid: rows by heads, a block to a head and a thread to a column.
KERNEL(256, 1) prepare_heads(const Batch* batch, Cache cache, IN_PLACE AllHeads all, u16* queries) {
  const u32 row = blockIdx.x, column = threadIdx.x, first_value = all.queries.count + all.keys.count;
  const bool is_query = blockIdx.y < all.queries.count, is_value = blockIdx.y >= first_value;
  const Heads& heads = is_query ? all.queries : is_value ? all.values : all.keys;
  const u32 head = blockIdx.y - (is_query ? 0 : is_value ? first_value : all.queries.count);
  if (heads.norm_weight) prefetch(heads.norm_weight + column);
  if (column < heads.rotated) prefetch(heads.frequencies + column);
  await_previous_kernel();
  if (row >= batch->row_count) return;
  const u32 position = batch->row(row).position;
  const float* source = heads.values + (u64(row) * heads.count + head) * heads.stride;

  float norm = 1.0f;
  if (heads.norm_weight) norm = inverse_rms(block_reduce<Sum>(source[column] * source[column]), cache.head_size, heads.epsilon);
  const auto normed = [&](u32 i) { return heads.norm_weight ? source[i] * norm * heads.norm_weight[i] : source[i]; };
  float x = normed(column);
  if (column < 2 * heads.rotated) {
    const bool second = heads.adjacent ? column % 2 : column >= heads.rotated;
    const u32 distance = heads.adjacent ? 1 : heads.rotated;
    const u32 pair = heads.adjacent ? column / 2 : column - second * distance;
    x = rotate(x, second ? normed(column - distance) : -normed(column + distance), position * heads.frequencies[pair]);
  }

  if (is_query) {
    queries[(u64(row) * heads.count + head) * cache.head_size + column] = to_half(x);
    return;
  }
  u8* tile = cache.tile(batch->pages(batch->spans[batch->row(row).span]), head, position / TILE_KEYS);
  const u32 index = (is_value * TILE_KEYS + position % TILE_KEYS) * cache.head_size + column;
  if (!cache.quantized) {
    at<u16>(tile + 2 * index) = to_half(x);
    return;
  }
  // The bound keeps 127 steps within f16.
  const u16 scale = to_half(fminf(warp_reduce<Max>(fabsf(x)) / 127.0f, 515.0f));
  const float steps = scale ? rintf(x / from_half(scale)) : 0.0f;
  tile[index] = u8(fminf(fmaxf(steps, -127.0f), 127.0f) + 128.0f);
  if (lane_id() == 0) at<u16>(tile + TILE_LINES * cache.head_size + index / 32 * 2) = scale;
}

// What one split found for one query: unnormalised values, then the largest score and the weights' sum.
DEVICE u64 partial_offset(const Cache& cache, u32 row, u32 head, u32 split, u32 splits) {
  return ((u64(row) * cache.query_heads + head) * splits + split) * (cache.head_size + 8);
}

// The padding keeps the rows of a matrix load in different banks.
template <int SIZE>
struct alignas(16) HalfTile {
  u16 lines[TILE_LINES][SIZE + 8];
};

// The keys that exist. The rest of a page is arbitrary and may be NaN, so it is loaded as zeros.
struct KeyRange {
  u32 first, last;
  DEVICE bool holds(u32 key) const { return key >= first && key <= last; }
};

// Brings tiles into shared memory, two buffers in turn.
template <int SIZE, bool QUANTIZED>
struct TileLoader {
  HalfTile<SIZE> buffers[2];

  DEVICE void fetch(u32 turn, const u8* tile, u32 first_key, KeyRange keys) {
    const u32 column = threadIdx.x % (SIZE / 8) * 8;
    UNROLL_BY(2) for (u32 key = threadIdx.x / (SIZE / 8); key < TILE_KEYS; key += blockDim.x / (SIZE / 8)) {
      UNROLL for (u32 line = 0; line < TILE_LINES; line += TILE_KEYS) {
        copy_async_or_zero(&buffers[turn].lines[line + key][column], tile + 2 * (key * SIZE + column) + 2 * line * SIZE, keys.holds(first_key + key));
      }
    }
  }
  DEVICE const HalfTile<SIZE>& expand(u32 turn, u32, KeyRange) { return buffers[turn]; }
};

template <int SIZE>
struct TileLoader<SIZE, true> {
  HalfTile<SIZE> expanded;
  u8 buffers[2][Cache::tile_bytes(SIZE, true)];

  DEVICE void fetch(u32 turn, const u8* tile, u32, KeyRange) { block_copy_async(buffers[turn], tile, sizeof(buffers[0])); }
  DEVICE const HalfTile<SIZE>& expand(u32 turn, u32 first_key, KeyRange keys) {
    const u32 column = threadIdx.x % (SIZE / 8) * 8;
    UNROLL_BY(1) for (u32 key = threadIdx.x / (SIZE / 8); key < TILE_KEYS; key += blockDim.x / (SIZE / 8)) {
      // Both loads come before the first store, which the compiler would not move them past.
      uint2 codes[2];
      half2 scales[2];
      UNROLL for (u32 i = 0; i < 2; i++) {
        const u32 index = (i * TILE_KEYS + key) * SIZE + column;
        codes[i] = at<uint2>(buffers[turn] + index);
        scales[i] = keys.holds(first_key + key) ? at<u16>(buffers[turn] + TILE_LINES * SIZE + index / 32 * 2) : 0;
      }
      UNROLL for (u32 i = 0; i < 2; i++) {
        const auto pair = [&](u32 word, int which) { return half2_scale(centred_bytes(word, which), scales[i]); };
        at<uint4>(&expanded.lines[i * TILE_KEYS + key][column]) = {pair(codes[i].x, 0), pair(codes[i].x, 1), pair(codes[i].y, 0), pair(codes[i].y, 1)};
      }
    }
    sync_block();
    return expanded;
  }
};

// The scores of 16 queries, as each lane holds them for each 8 keys of a tile.
using TileScores = float4[TILE_KEYS / 8][32];

template <int SIZE, bool QUANTIZED>
struct AttendMemory {
  TileLoader<SIZE, QUANTIZED> loader;
  // For each team of warps.
  TileScores scores[4];
};

// 16 queries. Each lane has a part of two: `quad` and `quad + 8`. A TEAM of warps may share them: each then scores
// its part of the keys, and sums its part of the columns. Every sum keeps its order, and so its bits.
template <int SIZE, int TEAM>
struct Queries {
  static constexpr int KEYS = TILE_KEYS / TEAM, COLUMNS = SIZE / TEAM;
  half2 values[SIZE / 16][4];
  float sums[COLUMNS / 8][4] = {};
  // Finite, so that a query that sees no key of a tile is left exactly as it was.
  float peak[2] = {-1e30f, -1e30f};
  float weight[2] = {};
  u32 position[2];

  DEVICE void score(float (&scores)[KEYS / 8][4], const HalfTile<SIZE>& tile, u32 member) const {
    const u32 lane = lane_id();
    UNROLL for (int step = 0; step < SIZE / 16; step++) {
      UNROLL for (int keys = 0; keys < KEYS; keys += 16) {
        half2 k[4];
        load_matrices(k, &tile.lines[member * KEYS + keys + (lane / 16 * 8 + lane % 8) % KEYS][16 * step + lane / 8 % 2 * 8]);
        const half2* q = values[step];
        mma_f16(scores[keys / 8], q[0], q[1], q[2], q[3], k[0], k[1]);
        if constexpr (KEYS > 8) mma_f16(scores[keys / 8 + 1], q[0], q[1], q[2], q[3], k[2], k[3]);
      }
    }
  }

  DEVICE void absorb(float (&scores)[TILE_KEYS / 8][4], const HalfTile<SIZE>& tile, u32 member, u32 tile_key, u32 first_key) {
    const u32 lane = lane_id();
    const float to_exponent = LOG2_E * (SIZE == 64 ? 0.125f : SIZE == 128 ? 0.0883883476f : 0.0625f);
    half2 weights[TILE_KEYS / 8][2];
    UNROLL for (int query = 0; query < 2; query++) {
      float new_peak = peak[query];
      UNROLL for (int i = 0; i < TILE_KEYS / 4; i++) {
        const u32 key = tile_key + i / 2 * 8 + 2 * quad_lane() + i % 2;
        float& score = scores[i / 2][2 * query + i % 2];
        score = KeyRange{first_key, position[query]}.holds(key) ? score * to_exponent : minus_infinity();
        new_peak = fmaxf(new_peak, score);
      }
      new_peak = warp_reduce<Max, 4>(new_peak);
      const float fade = fast_exp2(peak[query] - new_peak);
      peak[query] = new_peak;
      weight[query] *= fade;
      UNROLL for (int i = 0; i < TILE_KEYS / 8; i++) {
        const float first = fast_exp2(scores[i][2 * query] - new_peak), second = fast_exp2(scores[i][2 * query + 1] - new_peak);
        weight[query] += first + second;
        weights[i][query] = to_half2(first, second);
      }
      UNROLL for (int i = 0; i < COLUMNS / 4; i++) sums[i / 2][2 * query + i % 2] *= fade;
    }

    UNROLL for (int keys = 0; keys < TILE_KEYS / 16; keys++) {
      UNROLL for (int step = 0; step < COLUMNS / 16; step++) {
        half2 v[4];
        load_matrices_transposed(v, &tile.lines[TILE_KEYS + 16 * keys + lane % 16][member * COLUMNS + 16 * step + lane / 16 * 8]);
        const half2 *early = weights[2 * keys], *late = weights[2 * keys + 1];
        mma_f16(sums[2 * step], early[0], early[1], late[0], late[1], v[0], v[1]);
        mma_f16(sums[2 * step + 1], early[0], early[1], late[0], late[1], v[2], v[3]);
      }
    }
  }

  // All warps of the block call it, also those that have no use for the tile.
  DEVICE void attend(const HalfTile<SIZE>& tile, bool wanted, u32 tile_key, u32 first_key, TileScores* of_teams) {
    const u32 member = warp_id() % TEAM;
    float mine[KEYS / 8][4] = {};
    if constexpr (TEAM == 1) {
      if (!wanted) return;
      score(mine, tile, 0);
      absorb(mine, tile, 0, tile_key, first_key);
    } else {
      TileScores& shared = of_teams[warp_id() / TEAM];
      if (wanted) score(mine, tile, member);
      UNROLL for (int i = 0; i < KEYS / 8; i++) shared[member * (KEYS / 8) + i][lane_id()] = {mine[i][0], mine[i][1], mine[i][2], mine[i][3]};
      sync_block();
      float all[TILE_KEYS / 8][4];
      UNROLL for (int i = 0; i < TILE_KEYS / 8; i++) {
        const float4 four = shared[i][lane_id()];
        all[i][0] = four.x, all[i][1] = four.y, all[i][2] = four.z, all[i][3] = four.w;
      }
      if (wanted) absorb(all, tile, member, tile_key, first_key);
    }
  }
};

template <int SIZE, bool QUANTIZED, int TEAM>
DEVICE void attend_in_teams(const Batch* batch, const Span& span, Cache cache, const u16* all_queries, u32 first_key, float* partials) {
  const u32 split = blockIdx.x, splits = gridDim.x, kv_head = blockIdx.y % cache.kv_heads;
  const u32 group = cache.query_heads / cache.kv_heads, block_queries = warp_count() / TEAM * 16;
  // The last queries have the most keys, so they go first.
  const u32 count = span.rows * group, block_first = (gridDim.z - 1 - blockIdx.z) * block_queries;
  if (block_first >= count) return;
  const auto position_of = [&](u32 query) { return span.position + smaller(query, count - 1) / group; };
  const KeyRange keys = {first_key, position_of(block_first + block_queries - 1)};
  if (split * TILE_KEYS > keys.last) return;

  auto& shared = at<AttendMemory<SIZE, QUANTIZED>>(dynamic_shared());
  const u32* pages = batch->pages(span);
  const auto fetch = [&](u32 turn, u32 tile) {
    if (tile * TILE_KEYS <= keys.last) shared.loader.fetch(turn, cache.tile(pages, kv_head, tile), tile * TILE_KEYS, keys);
    commit_copies();
  };
  fetch(0, split);

  const u32 warp = shuffle(warp_id(), 0), warp_first = block_first + warp / TEAM * 16, member = warp % TEAM;
  const u32 warp_end_key = warp_first < count ? position_of(warp_first + 15) + 1 : 0;
  const auto row_of = [&](u32 query) { return span.first_row + query / group; };
  const auto head_of = [&](u32 query) { return kv_head * group + query % group; };
  Queries<SIZE, TEAM> queries;
  UNROLL for (int i = 0; i < 2; i++) {
    const u32 query = smaller(warp_first + quad_id() + 8 * i, count - 1);
    const u16* source = all_queries + (u64(row_of(query)) * cache.query_heads + head_of(query)) * SIZE + 2 * quad_lane();
    queries.position[i] = position_of(query);
    UNROLL for (int j = 0; j < SIZE / 8; j++) queries.values[j / 2][j % 2 * 2 + i] = at<half2>(source + 8 * j);
  }

  UNROLL_BY(1) for (u32 tile = split, turn = 0; tile * TILE_KEYS <= keys.last; tile += splits, turn ^= 1) {
    await_copies<0>();
    sync_block();
    fetch(turn ^ 1, tile + splits);
    const HalfTile<SIZE>& lines = shared.loader.expand(turn, tile * TILE_KEYS, keys);
    queries.attend(lines, tile * TILE_KEYS < warp_end_key, tile * TILE_KEYS, first_key, shared.scores);
  }

  UNROLL for (int i = 0; i < 2; i++) {
    const u32 query = warp_first + quad_id() + 8 * i;
    const float weight = warp_reduce<Sum, 4>(queries.weight[i]);
    if (query >= count) continue;
    float* partial = partials + partial_offset(cache, row_of(query), head_of(query), split, splits);
    UNROLL for (int j = 0; j < SIZE / TEAM / 8; j++) {
      at<float2>(partial + member * (SIZE / TEAM) + 8 * j + 2 * quad_lane()) = {queries.sums[j][2 * i], queries.sums[j][2 * i + 1]};
    }
    if (member == 0 && quad_lane() == 0) at<float2>(partial + SIZE) = {queries.peak[i], weight};
  }
}

// Grid: splits, by spans and kv heads, by runs of queries. A span's queries for one kv head are counted
// row by row, so the heads of a group, and all rows of a step, share one read of the cache.
template <int SIZE, bool QUANTIZED>
DEVICE void attend(const Batch* batch, Cache cache, const u16* queries, u32 first_key, float* partials) {
  await_previous_kernel();
  if (blockIdx.y / cache.kv_heads >= batch->span_count) return;
  const Span& span = batch->spans[blockIdx.y / cache.kv_heads];
  // A warp has a quarter of its processor's tensor cores, so a few queries are spread over all warps.
  const u32 spare = warp_count() * 16 / (span.rows * (cache.query_heads / cache.kv_heads));
  if (spare >= 4) return attend_in_teams<SIZE, QUANTIZED, 4>(batch, span, cache, queries, first_key, partials);
  if (spare >= 2) return attend_in_teams<SIZE, QUANTIZED, 2>(batch, span, cache, queries, first_key, partials);
  attend_in_teams<SIZE, QUANTIZED, 1>(batch, span, cache, queries, first_key, partials);
}

#define ATTEND(name, size, quantized)                                                                            \
  SHARED_BYTES(name, sizeof(AttendMemory<size, quantized>));                                                     \
  KERNEL(256, 1) name(const Batch* batch, Cache cache, const u16* queries, u32 first_key, float* partials) {     \
    attend<size, quantized>(batch, cache, queries, first_key, partials);                                         \
  }
ATTEND(attend_f16_64, 64, false)
ATTEND(attend_f16_128, 128, false)
ATTEND(attend_f16_256, 256, false)
ATTEND(attend_q8_64, 64, true)
ATTEND(attend_q8_128, 128, true)
ATTEND(attend_q8_256, 256, true)

// Grid: rows by query heads, a thread to a column. `gates`, if any, follow each head of the queries.
KERNEL(256, 1) combine_splits(const Batch* batch, Cache cache, const float* partials, u32 splits, const float* gates, float* out,
                              Staging staging) {
  const u32 row = blockIdx.x, head = blockIdx.y, size = cache.head_size;
  await_previous_kernel();
  if (row >= batch->row_count) return;
  const u32 used = smaller(splits, batch->row(row).position / TILE_KEYS + 1);
  const auto partial = [&](u32 split) { return partials + partial_offset(cache, row, head, split, splits); };
  const u64 index = u64(row) * cache.query_heads + head;
  const float gate = gates ? sigmoid(gates[(2 * index + 1) * size + threadIdx.x]) : 1.0f;

  float peak = minus_infinity();
  for (u32 split = lane_id(); split < used; split += 32) peak = fmaxf(peak, partial(split)[size]);
  peak = warp_reduce<Max>(peak);
  float sum = 0.0f, weight = 0.0f;
  UNROLL_BY(16) for (u32 split = 0; split < used; split++) {
    const float2 found = at<float2>(partial(split) + size);
    const float fade = fast_exp2(found.x - peak);
    sum = fmaf(fade, partial(split)[threadIdx.x], sum);
    weight = fmaf(fade, found.y, weight);
  }
  const float value = weight == 0.0f ? 0.0f : sum / weight * gate;
  out[index * size + threadIdx.x] = value;
  staging.put(row, head * size + threadIdx.x, value);
}
