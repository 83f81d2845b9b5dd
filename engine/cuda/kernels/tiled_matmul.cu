// Products with many rows, at the speed of the tensor cores.
//
// A warp takes one panel and a tile of the batch's rows, so it expands each weight once for the whole
// tile. The block's warps share the tile's inputs, which `stage_prefill` has written.
#include "weight_stream.cuh"

constexpr int STAGES = 4;
constexpr u32 GROUP_ROW_BYTES = GROUP_COLUMNS * 2;

struct TiledInput {
  // [group][padded_rows][32] f16
  const u8* values;
  const float* scales;
  u32 rows, padded_rows;
};

template <class F, int ROWS>
DEVICE void multiply_tile(float (&sums)[ROWS / 8][2][4], const Matrix& matrix, u32 panel, TiledInput input, u8* shared) {
  using Stream = WeightStream<F, STAGES>;
  constexpr u32 TILE_BYTES = ROWS * GROUP_ROW_BYTES;
  Stream stream(matrix, panel, 0, matrix.chunks, shared);
  const u8* source = input.values + blockIdx.x * TILE_BYTES + threadIdx.x * 16;
  const auto tile_of = [](u32 group) { return dynamic_shared() + group % STAGES * TILE_BYTES; };
  const auto fetch_inputs = [&](u32 group) {
    // A block has at least 4 warps.
    UNROLL for (u32 i = 0; i < TILE_BYTES / 2048; i++) {
      const u32 offset = i * blockDim.x * 16;
      if (group < matrix.groups && offset + threadIdx.x * 16 < TILE_BYTES) {
        copy_async(tile_of(group) + threadIdx.x * 16 + offset, source + offset);
      }
    }
    source += input.padded_rows * GROUP_ROW_BYTES;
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
    const u8* tile = tile_of(group) + lane_id() * 16;
    UNROLL for (int i = 0; i < ROWS / 8; i++) {
      weights.multiply(sums[i], at<uint4>(tile + i * 8 * GROUP_ROW_BYTES));
      // Not straight after the barrier, where the tensor cores would wait for the address arithmetic.
      if (i == ROWS / 16) fetch_inputs(group + Stream::DEPTH - 1);
    }
    weights = upcoming;
  }
}

// With GATE, `out` holds the gate's product already.
DEVICE float finish(Epilogue epilogue, float before, float product) {
  return epilogue == GATE ? silu(before) * product : before + product;
}

// Grid: tiles of rows by runs of panels.
template <int ROWS>
DEVICE void tiled_matmul(TiledInput input, const Products& products, Epilogue epilogue, u32 stream_bytes) {
  const Products::Product& product = products.of_block(blockIdx.y);
  const Matrix& matrix = product.matrix;
  const u32 warp = shuffle(warp_id(), 0), panel = (blockIdx.y - product.first_block) * warp_count() + warp;
  u8* shared = dynamic_shared() + STAGES * ROWS * GROUP_ROW_BYTES + warp * stream_bytes;
  float sums[ROWS / 8][2][4] = {};
  with_format(matrix.format, [&](auto format) {
    // A warp past the matrix's end repeats the last panel: the block needs it at the barriers.
    multiply_tile<decltype(format), ROWS>(sums, matrix, smaller(panel, (matrix.rows - 1) / PANEL_ROWS), input, shared);
  });

  const u32 column = panel * PANEL_ROWS + 4 * quad_id();
  if (column >= matrix.rows) return;
  // Rows go in batches, whose loads are all in flight before the first store.
  constexpr int BATCH = 8;
  UNROLL for (int first = 0; first < ROWS / 4; first += BATCH) {
    const auto row_of = [&](int i) { return blockIdx.x * ROWS + (first + i) / 2 * 8 + 2 * quad_lane() + i % 2; };
    const auto out_of = [&](int i) { return product.out + u64(row_of(i)) * matrix.rows + column; };
    const bool aligned = matrix.rows % 4 == 0;
    float4 before[BATCH] = {};
    float scales[BATCH] = {};
    UNROLL for (int i = 0; i < BATCH; i++) {
      if (row_of(i) >= input.rows) continue;
      scales[i] = input.scales[row_of(i)];
      if (aligned && epilogue != STORE) before[i] = at<float4>(out_of(i));
    }
    UNROLL for (int i = 0; i < BATCH; i++) {
      if (row_of(i) >= input.rows) continue;
      const auto value = [&](int j) { return sums[(first + i) / 2][j / 2][j % 2 * 2 + i % 2] * scales[i]; };
      float* out = out_of(i);
      if (aligned) {
        at<float4>(out) = {finish(epilogue, before[i].x, value(0)), finish(epilogue, before[i].y, value(1)),
                           finish(epilogue, before[i].z, value(2)), finish(epilogue, before[i].w, value(3))};
        continue;
      }
      // A gate is as wide as a matrix's columns, and so always aligned.
      UNROLL for (int j = 0; j < 4; j++) {
        if (column + j < matrix.rows) out[j] = epilogue == ADD ? out[j] + value(j) : value(j);
      }
    }
  }
}

#define TILED_MATMUL(rows)                                                                                                 \
  SHARED_BYTES(tiled_matmul_##rows, STAGES * rows * GROUP_ROW_BYTES);                                                      \
  KERNEL(256, 1) tiled_matmul_##rows(TiledInput input, IN_PLACE Products products, Epilogue epilogue, u32 stream_bytes) {  \
    tiled_matmul<rows>(input, products, epilogue, stream_bytes);                                                           \
  }
TILED_MATMUL(32)
TILED_MATMUL(64)
TILED_MATMUL(128)
