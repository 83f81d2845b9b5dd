// What the two kernels for prefill's matmuls share.
//
// A warp takes one panel and a tile of the batch's rows, so it expands each weight once for the whole
// tile. The block's warps share the tile's inputs. The grid is tiles of rows by runs of panels.
#pragma once
#include "tiles.cuh"
#include "weight_stream.cuh"

// With GATE, `out` holds the gate's product already.
DEVICE float finish(Epilogue epilogue, float before, float product) {
  return epilogue == GATE ? silu(before) * product : before + product;
}

// A `Loop` lies at the start of shared memory, before the warps' streams. Its `multiply` adds up a warp's products.
template <int ROWS, class Loop>
DEVICE void tile_product(TiledInput input, const Products& products, Epilogue epilogue, u32 stream_bytes) {
  const Products::Product& product = products.of_block(blockIdx.y);
  const Matrix& matrix = product.matrix;
  const u32 warp = shuffle(warp_id(), 0), panel = (blockIdx.y - product.first_block) * warp_count() + warp;
  u8* shared = dynamic_shared() + sizeof(Loop) + warp * stream_bytes;
  float sums[2][ROWS / 8][4] = {};
  with_format(matrix.format, [&](auto format) {
    // A warp past the matrix's end repeats the last panel: the block needs it at the barriers.
    at<Loop>(dynamic_shared()).multiply(format, sums, matrix, smaller(panel, (matrix.rows - 1) / PANEL_ROWS), input, shared);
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
      const auto value = [&](int j) { return sums[j / 2][(first + i) / 2][j % 2 * 2 + i % 2] * scales[i]; };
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

#define TILE_PRODUCT(name, Loop, rows)                                                                      \
  SHARED_BYTES(name, sizeof(Loop<rows>));                                                                   \
  KERNEL(256, 1) name(TiledInput input, IN_PLACE Products products, Epilogue epilogue, u32 stream_bytes) {  \
    tile_product<rows, Loop<rows>>(input, products, epilogue, stream_bytes);                                \
  }
