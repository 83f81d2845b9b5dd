// Products with many rows, at the speed of the tensor cores, on every card but those of sm_90.
#include "tile_product.cuh"

constexpr int STAGES = 4;

template <int ROWS>
struct WarpLoop {
  static constexpr u32 TILE_BYTES = ROWS * LINE_BYTES;
  u8 tiles[STAGES][TILE_BYTES];

  template <class F>
  DEVICE void multiply(F, float (&sums)[2][ROWS / 8][4], const Matrix& matrix, u32 panel, TiledInput input, u8* shared) {
    using Stream = WeightStream<F, STAGES>;
    Stream stream(matrix, panel, 0, matrix.chunks, shared);
    const u8* source = input.lines + blockIdx.x * TILE_BYTES + threadIdx.x * 16;
    const auto fetch_inputs = [&](u32 group) {
      // A block has at least 4 warps.
      UNROLL for (u32 i = 0; i < TILE_BYTES / 2048; i++) {
        const u32 offset = i * blockDim.x * 16;
        if (group < matrix.groups && offset + threadIdx.x * 16 < TILE_BYTES) {
          copy_async(tiles[group % STAGES] + threadIdx.x * 16 + offset, source + offset);
        }
      }
      source += input.padded_rows * LINE_BYTES;
      commit_copies();
    };

    // The weights run one group ahead of the inputs, so that expanding them overlaps the products.
    stream.fill(0);
    commit_copies();
    await_previous_kernel();
    UNROLL for (int group = 0; group < Stream::DEPTH - 1; group++) {
      stream.fill(group + 1);
      fetch_inputs(group);
    }
    await_copies<Stream::DEPTH - 1>();
    sync_warp();
    Weights weights = stream.take(0);
    UNROLL_BY(1) for (u32 group = 0; group < matrix.groups; group++) {
      await_copies<Stream::DEPTH - 2>();
      sync_block();
      stream.refill();
      const Weights upcoming = stream.take((group + 1) % CHUNK_GROUPS);
      const u8* piece = tiles[group % STAGES] + piece_offset(lane_id() % 8, lane_id() / 8);
      UNROLL for (int i = 0; i < ROWS / 8; i++) {
        half2 inputs[4];
        load_matrices(inputs, piece + i * 8 * LINE_BYTES);
        weights.multiply(sums[0][i], sums[1][i], {inputs[0], inputs[1], inputs[2], inputs[3]});
        // Not straight after the barrier, where the tensor cores would wait for the address arithmetic.
        if (i == ROWS / 16) fetch_inputs(group + Stream::DEPTH - 1);
      }
      weights = upcoming;
    }
  }
};

TILE_PRODUCT(tiled_matmul_32, WarpLoop, 32)
TILE_PRODUCT(tiled_matmul_64, WarpLoop, 64)
TILE_PRODUCT(tiled_matmul_128, WarpLoop, 128)
