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

  // Each tile of sums += rows 2 * tile and 2 * tile + 1 of each lane, times 8 tokens. `inputs` are the lane's
  // 8 columns of token `quad`. Element 2 * r + t of a sum is the tile's row r and token 2 * quad_lane + t.
  DEVICE void multiply(float (&first)[4], float (&second)[4], uint4 inputs) const {
    UNROLL for (int half = 0; half < 2; half++) {
      UNROLL for (int tile = 0; tile < 2; tile++) {
        const half2 *upper = pairs[2 * tile] + 2 * half, *lower = pairs[2 * tile + 1] + 2 * half;
        mma_f16(tile ? second : first, upper[0], lower[0], upper[1], lower[1], half ? inputs.z : inputs.x, half ? inputs.w : inputs.y);
      }
    }
  }
};

// The shared memory that a warp's stream takes. F32 needs more, and src/layout.rs gives it.
constexpr int STREAM_BYTES = 6144;

// One warp reads consecutive groups through a ring in shared memory, with DEPTH - 1 of them in flight.
// Call `start`, then `next` for each group. A warp that has other copies to wait for does their steps itself.
//
// Headers take the same road as codes. The hardware tracks a loop's plain loads with one counter, so a
// header on its way from memory would hold up every other load.
template <class F, int MAX_DEPTH>
class WeightStream {
  static constexpr bool SCALED = F::HEADER_WORDS > 0;
  static constexpr int RUNS = CHUNK_COLUMNS / F::RUN, HEADER_BYTES = F::HEADER_WORDS * PANEL_ROWS * 4;
  // Shared memory holds this chunk's scales as [run][row], the next chunk's header, and the ring.
  static constexpr int HEADER_AT = SCALED ? RUNS * PANEL_ROWS * 4 : 0, RING_AT = HEADER_AT + HEADER_BYTES;
  static_assert(MAX_DEPTH <= CHUNK_GROUPS, "a header is fetched a chunk ahead, and must have arrived by then");

 public:
  static constexpr int DEPTH = larger(2, smaller(MAX_DEPTH, (STREAM_BYTES - RING_AT) / F::GROUP_BYTES));

  DEVICE WeightStream(const Matrix& matrix, u32 panel, u32 first_chunk, u32 end_chunk, u8* shared)
      : groups(smaller(end_chunk * CHUNK_GROUPS, matrix.groups) - first_chunk * CHUNK_GROUPS),
        unfetched(groups),
        unfetched_headers(end_chunk - first_chunk),
        shared(shared),
        codes(matrix.group<F>(panel, first_chunk * CHUNK_GROUPS) + lane_id() * 16),
        headers(reinterpret_cast<const u8*>(matrix.header<F>(panel, first_chunk, 0)) + lane_id() * 16) {
    fetch_header();
  }

  const int groups;

  DEVICE void start() {
    UNROLL for (int i = 0; i < DEPTH - 1; i++) {
      fill(i);
      commit_copies();
    }
  }
  DEVICE Weights next(u32 index) {
    await_copies<DEPTH - 2>();
    sync_warp();
    refill();
    commit_copies();
    return take(index);
  }

  DEVICE void fill(u32 slot) { fetch(slot * F::GROUP_BYTES); }
  // The slot that was taken last.
  DEVICE void refill() { fetch(taken); }

  // `index` is the group's, counted from the start of its chunk.
  DEVICE Weights take(u32 index) {
    half2 scales[4] = {};
    if constexpr (SCALED) {
      if (index == 0) expand_scales();
      const u32 run = index * (GROUP_COLUMNS / F::RUN) + quad_lane() * 8 / F::RUN;
      const uint4 four = at<uint4>(shared + run * (PANEL_ROWS * 4) + quad_id() * 16);
      scales[0] = four.x, scales[1] = four.y, scales[2] = four.z, scales[3] = four.w;
    }
    u32 words[F::Codes::WORDS];
    taken = taken == LAST_SLOT ? 0 : taken + F::GROUP_BYTES;
    load_words(words, shared + RING_AT + taken);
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
  static constexpr u32 LAST_SLOT = (DEPTH - 1) * F::GROUP_BYTES;

  DEVICE void fetch(u32 slot) {
    copy<F::GROUP_BYTES>(RING_AT + slot, codes, unfetched-- > 0);
    codes += F::GROUP_BYTES;
  }

  DEVICE void fetch_header() {
    copy<HEADER_BYTES>(HEADER_AT, headers, unfetched_headers-- > 0);
    headers += HEADER_BYTES;
  }

  // `from` is this lane's first piece.
  template <int BYTES>
  DEVICE void copy(u32 to, const u8* from, bool wanted) const {
    UNROLL for (int offset = 0; offset < BYTES; offset += 512) {
      const bool inside = offset + 512 <= BYTES || offset + int(lane_id()) * 16 < BYTES;
      if (wanted && inside) copy_async(shared + to + offset + lane_id() * 16, from + offset);
    }
  }

  // Each lane decodes one row's scales for the whole warp.
  DEVICE void expand_scales() {
    u32 words[F::HEADER_WORDS];
    UNROLL for (int i = 0; i < F::HEADER_WORDS; i++) words[i] = at<u32>(shared + HEADER_AT + (i * PANEL_ROWS + lane_id()) * 4);
    UNROLL for (int run = 0; run < RUNS; run++) {
      const Scale scale = F::scale(Header<1>{words}, run);
      at<half2>(shared + (run * PANEL_ROWS + lane_id()) * 4) = to_half2(scale.factor, scale.offset);
    }
    sync_warp();
    fetch_header();
  }

  int unfetched, unfetched_headers;
  u8* shared;
  const u8 *codes, *headers;
  u32 taken = LAST_SLOT;
};
