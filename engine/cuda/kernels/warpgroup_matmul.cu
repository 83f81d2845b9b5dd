// Products with many rows on sm_90, whose tensor cores reach their speed only when four warps drive them together.
//
// No barrier holds the whole block, so one group of four warps expands its weights while the other multiplies.
#include "hopper.cuh"
#include "tile_product.cuh"

constexpr u32 STAGES = 8;
// A tile's place is refilled this many groups after its use, by when the other warps have left it too.
constexpr u32 LAG = 3;

template <int ROWS>
struct WarpgroupLoop {
  static constexpr u32 TILE_BYTES = ROWS * LINE_BYTES;
  u8 tiles[STAGES][TILE_BYTES];
  Barrier filled[STAGES], left[STAGES];

  template <class F>
  DEVICE void multiply(F, float (&sums)[2][ROWS / 8][4], const Matrix& matrix, u32 panel, TiledInput input, u8* shared) {
    using Stream = WeightStream<F, CHUNK_GROUPS>;
    Stream stream(matrix, panel, 0, matrix.chunks, shared);
    stream.start();
    const u32 groups = matrix.groups, warp = shuffle(warp_id(), 0);
    const auto fetch_inputs = [&](u32 group) {
      filled[group % STAGES].arrive_with_copy(tiles[group % STAGES], input.group(group) + blockIdx.x * TILE_BYTES, TILE_BYTES);
    };
    if (threadIdx.x < STAGES) filled[threadIdx.x].init(1), left[threadIdx.x].init(warp_count());
    sync_block();
    await_previous_kernel();
    if (threadIdx.x < smaller(STAGES, groups)) fetch_inputs(threadIdx.x);

    const auto step = [&](u32 group, const Weights& weights, Weights& upcoming) {
      filled[group % STAGES].await(group / STAGES);
      // Only behind that loop does the assembler keep this wait after the expansion of the weights.
      await_products();
      if (lane_id() == 0 && group > 0) left[(group - 1) % STAGES].arrive();
      begin_products();
      UNROLL for (int half = 0; half < 2; half++) {
        UNROLL for (int tile = 0; tile < 2; tile++) {
          const half2 *upper = weights.pairs[2 * tile] + 2 * half, *lower = weights.pairs[2 * tile + 1] + 2 * half;
          start_product(sums[tile], upper[0], lower[0], upper[1], lower[1], tiles[group % STAGES] + 32 * half);
        }
      }
      commit_products();
      // The first four warps take turns.
      if (const u32 used = group - LAG; warp == group % 4 && group >= LAG && used + STAGES < groups) {
        left[used % STAGES].await(used / STAGES);
        if (lane_id() == 0) fetch_inputs(used + STAGES);
      }
      upcoming = stream.next((group + 1) % CHUNK_GROUPS);
      UNROLL for (int i = 0; i < 16; i++) pin(upcoming.pairs[i / 4][i % 4]);
    };
    Weights even = stream.next(0), odd;
    UNROLL_BY(1) for (u32 group = 0; group < groups; group += 2) {
      step(group, even, odd);
      if (F::BLOCK_LEN < CHUNK_COLUMNS && group + 1 == groups) break;
      step(group + 1, odd, even);
    }
    await_products();
    UNROLL for (int i = 0; i < ROWS; i++) pin(sums[i / (ROWS / 2)][i % (ROWS / 2) / 4][i % 4]);
  }
};

TILE_PRODUCT(warpgroup_matmul_32, WarpgroupLoop, 32)
TILE_PRODUCT(warpgroup_matmul_64, WarpgroupLoop, 64)
TILE_PRODUCT(warpgroup_matmul_96, WarpgroupLoop, 96)
TILE_PRODUCT(warpgroup_matmul_128, WarpgroupLoop, 128)
TILE_PRODUCT(warpgroup_matmul_160, WarpgroupLoop, 160)
