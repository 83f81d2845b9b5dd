// Turns a panel of weights into tensor-core operands, for both families of matmul.
#pragma once
#include "formats.cuh"

// Up to four matrices that share an input and a launch.
struct Products {
  struct Product {
    Matrix matrix;
    float* out;
    // Its blocks are those from here to the next product's. Unused entries have the largest value.
    u32 first_block, padding;
  } products[4];

  DEVICE const Product& of_block(u32 block) const {
    return products[(block >= products[1].first_block) + (block >= products[2].first_block) + (block >= products[3].first_block)];
  }
};

// What becomes of a product `p`.
enum Epilogue : u32 {
  STORE,  // out = p
  ADD,    // out += p
  GATE,   // silu(gate) * p
};

// A lane's share of a group, as [row][pair of columns].
struct Weights {
  half2 pairs[4][4];

  // sums[tile] += rows 2 * tile and 2 * tile + 1 of each lane, times 8 tokens. `inputs` are the lane's
  // 8 columns of token `quad`. Element 2 * r + t of a sum is the tile's row r and token 2 * quad_lane + t.
  DEVICE void multiply(float (&sums)[2][4], uint4 inputs) const {
    UNROLL for (int half = 0; half < 2; half++) {
      UNROLL for (int tile = 0; tile < 2; tile++) {
        const half2 *upper = pairs[2 * tile] + 2 * half, *lower = pairs[2 * tile + 1] + 2 * half;
        mma_f16(sums[tile], upper[0], lower[0], upper[1], lower[1], half ? inputs.z : inputs.x, half ? inputs.w : inputs.y);
      }
    }
  }
};

// The shared memory that a warp's stream takes. F32 needs more, and src/layout.rs gives it.
constexpr int STREAM_BYTES = 6144;

// One warp reads consecutive groups through a ring in shared memory, with DEPTH - 1 of them in flight.
// Call `fetch` that many times. Then for each group: await all but DEPTH - 2 commits, synchronise the
// warp, `fetch` and `next`. Commit after each `fetch`.
template <class F, int MAX_DEPTH>
class WeightStream {
  static constexpr bool SCALED = F::HEADER_WORDS > 0;
  static constexpr int RUNS = CHUNK_COLUMNS / F::RUN;
  static constexpr int SCALES_BYTES = SCALED ? RUNS * PANEL_ROWS * 4 : 0;

 public:
  static constexpr int DEPTH = larger(2, smaller(MAX_DEPTH, (STREAM_BYTES - SCALES_BYTES) / F::GROUP_BYTES));

  DEVICE WeightStream(const Matrix& matrix, u32 panel, u32 first, u32 end, u8* shared)
      : shared(shared),
        source(matrix.group<F>(panel, first) + lane_id() * 16),
        header_source(matrix.header<F>(panel, first / CHUNK_GROUPS, lane_id())),
        unfetched(end - first),
        group(first),
        end(end),
        next_chunk(first) {
    if (first < end) load_header();
  }

  DEVICE void fetch() {
    u8* to = shared + SCALES_BYTES + write_at + lane_id() * 16;
    UNROLL for (int offset = 0; offset < F::GROUP_BYTES; offset += 512) {
      const bool inside = offset + 512 <= F::GROUP_BYTES || offset + lane_id() * 16 < F::GROUP_BYTES;
      if (unfetched > 0 && inside) copy_async(to + offset, source + offset);
    }
    source += F::GROUP_BYTES;
    unfetched--;
    write_at = following(write_at);
  }

  DEVICE Weights next() {
    half2 scales[4];
    if constexpr (SCALED) {
      if (group == next_chunk) expand_scales();
      const u32 run = (group % CHUNK_GROUPS * GROUP_COLUMNS + quad_lane() * 8) / F::RUN;
      const uint4 four = at<uint4>(shared + run * (PANEL_ROWS * 4) + quad_id() * 16);
      scales[0] = four.x, scales[1] = four.y, scales[2] = four.z, scales[3] = four.w;
      group++;
    }
    u32 words[F::Codes::WORDS];
    load_words(words, shared + SCALES_BYTES + read_at);
    read_at = following(read_at);
    Weights weights;
    UNROLL for (int row = 0; row < 4; row++) {
      UNROLL for (int pair = 0; pair < 4; pair++) {
        const half2 values = F::Codes::pair(words, row, pair);
        weights.pairs[row][pair] = SCALED ? half2_scale(values, scales[row]) : values;
      }
    }
    return weights;
  }

 private:
  static DEVICE u32 following(u32 slot) { return slot == (DEPTH - 1) * F::GROUP_BYTES ? 0 : slot + F::GROUP_BYTES; }

  DEVICE void load_header() {
    UNROLL for (int i = 0; i < F::HEADER_WORDS; i++) header[i] = header_source[i * PANEL_ROWS];
    header_source += F::HEADER_WORDS * PANEL_ROWS;
  }

  // Each lane decodes one row's scales for the whole warp, then asks for the next chunk's.
  DEVICE void expand_scales() {
    UNROLL for (int run = 0; run < RUNS; run++) {
      const Scale scale = F::scale(Header<1>{header}, run);
      at<half2>(shared + (run * PANEL_ROWS + lane_id()) * 4) = to_half2(scale.factor, scale.offset);
    }
    next_chunk = (group / CHUNK_GROUPS + 1) * CHUNK_GROUPS;
    if (next_chunk < end) load_header();
    sync_warp();
  }

  u8* shared;
  const u8* source;
  const u32* header_source;
  int unfetched;
  u32 group, end, next_chunk, write_at = 0, read_at = 0;
  u32 header[SCALED ? F::HEADER_WORDS : 1] = {};
};
