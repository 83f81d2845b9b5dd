// Products with 1 to 16 rows, at the speed of memory.
//
// A block takes one panel, and its warps take a stretch of the columns each. The grid's second
// dimension splits the columns further. Sums are added in a fixed order, and no split depends on the
// number of rows, so a row gets the same bits in any batch.
#include "staging.cuh"
#include "weight_stream.cuh"

// A stretch's share of one row's results.
struct alignas(16) Partial {
  float sums[PANEL_ROWS];
  float squares;
};
static_assert(sizeof(Partial) * STEP_ROWS <= STREAM_BYTES);

// A lane's part of a staged group, for TILES tiles of 8 rows.
template <int TILES>
struct Inputs {
  uint4 values[TILES] = {};
  // Scale and squares of row 2 * quad_lane, then of the next.
  float4 rows[TILES] = {};

  DEVICE void load(const StagedGroup* group, u32 row_count) {
    UNROLL for (int tile = 0; tile < TILES; tile++) {
      const u32 row = 8 * tile + quad_id();
      if (row < row_count) values[tile] = at<uint4>(&group->values[row][8 * quad_lane()]);
      rows[tile] = at<float4>(&group->rows[8 * tile + 2 * quad_lane()]);
    }
  }
};

template <int TILES>
struct Sums {
  float products[TILES][2][4] = {};
  float squares[TILES][2] = {};

  DEVICE void add(const Weights& weights, const Inputs<TILES>& inputs) {
    UNROLL for (int tile = 0; tile < TILES; tile++) {
      float unscaled[2][4] = {};
      weights.multiply(unscaled[0], unscaled[1], inputs.values[tile]);
      const float4 rows = inputs.rows[tile];
      UNROLL for (int i = 0; i < 8; i++) {
        float& sum = products[tile][i / 4][i % 4];
        sum = fmaf(unscaled[i / 4][i % 4], i % 2 ? rows.z : rows.x, sum);
      }
      squares[tile][0] += rows.y;
      squares[tile][1] += rows.w;
    }
  }

  DEVICE void store(Partial* rows) const {
    UNROLL for (int tile = 0; tile < TILES; tile++) {
      UNROLL for (int i = 0; i < 2; i++) {
        Partial& row = rows[8 * tile + 2 * quad_lane() + i];
        const auto& sums = products[tile];
        at<float4>(&row.sums[4 * quad_id()]) = {sums[0][i], sums[0][2 + i], sums[1][i], sums[1][2 + i]};
        if (quad_id() == 0) row.squares = squares[tile][i];
      }
    }
  }
};

// The stretch is from chunk `first` to `end`.
template <class F, int TILES>
DEVICE void multiply_stretch(Sums<TILES>& sums, const Matrix& matrix, u32 panel, u32 first, u32 end, const StagedGroup* input,
                             u32 row_count, u8* shared) {
  WeightStream<F, CHUNK_GROUPS> stream(matrix, panel, first, end, shared);
  stream.start();
  await_previous_kernel();

  // Inputs come from the caches, one group ahead. The buffer is padded for the one past the end.
  // A branch between a load and its use would make the use wait for later loads too, so the pairs have
  // none. With more than a pair in hand, the assembler runs out of registers.
  input += first * CHUNK_GROUPS;
  Inputs<TILES> even, odd;
  even.load(input, row_count);
  u32 index = 0;
  UNROLL_BY(1) for (int pairs = stream.groups / 2; pairs > 0; pairs--, input += 2) {
    const Weights weights = stream.next(index);
    odd.load(input + 1, row_count);
    sums.add(weights, even);
    even.load(input + 2, row_count);
    sums.add(stream.next(index + 1), odd);
    index = (index + 2) % CHUNK_GROUPS;
  }
  if constexpr (F::BLOCK_LEN < CHUNK_COLUMNS) {
    if (stream.groups > 0 && stream.groups % 2) sums.add(stream.next(index), even);
  }
}

// One lane's results for one row. Without GATE there is no `up`.
struct Total {
  float product, up, squares;
};

struct StepOptions {
  Epilogue epilogue;
  // Negative without a norm.
  float epsilon;
  u32 stream_bytes;
};

// With GATE, the first two products are gate and up, and each has half of the warps. Their `out` may be null.
template <int TILES>
DEVICE void step_matmul(const Batch* batch, const StagedGroup* input, const Products& products, StepOptions options,
                        Total* totals, u32* arrivals, Staging staging) {
  const bool gated = options.epilogue == GATE;
  const u32 row_count = batch->row_count, splits = gridDim.y, warps = gated ? warp_count() / 2 : warp_count();
  // The shuffle tells the compiler that a warp's lanes agree, which keeps its addresses in uniform registers.
  const u32 warp = shuffle(warp_id(), 0);
  const Products::Product& product = gated ? products.products[warp >= warps] : products.of_block(blockIdx.x);
  const Matrix& matrix = product.matrix;
  const u32 panel = gated ? blockIdx.x : blockIdx.x - product.first_block;
  const u32 stretch = blockIdx.y * warps + (warp >= warps ? warp - warps : warp), stretches = splits * warps;
  const auto shared_of = [&](u32 warp) { return dynamic_shared() + warp * options.stream_bytes; };
  const u32 column = panel * PANEL_ROWS + lane_id();
  if (warp == 0) staging.prefetch_weight(column);

  Sums<TILES> sums;
  const u32 first = matrix.chunks * stretch / stretches, end = matrix.chunks * (stretch + 1) / stretches;
  with_format(matrix.format, [&](auto format) {
    multiply_stretch<decltype(format)>(sums, matrix, panel, first, end, input, row_count, shared_of(warp));
  });
  sync_warp();
  sums.store(reinterpret_cast<Partial*>(shared_of(warp)));
  sync_block();

  // From here on a warp takes a row of the batch, and a lane one of the panel's outputs.
  const auto block_total = [&](u32 row) {
    Total total = {};
    UNROLL_BY(1) for (u32 i = 0; i < warps; i++) {
      const Partial& partial = reinterpret_cast<Partial*>(shared_of(i))[row];
      total.product += partial.sums[lane_id()];
      total.squares += partial.squares;
      if (gated) total.up += reinterpret_cast<Partial*>(shared_of(warps + i))[row].sums[lane_id()];
    }
    return total;
  };
  const auto split_total = [&](u32 split, u32 row) -> Total& {
    return totals[((blockIdx.x * splits + split) * STEP_ROWS + row) * PANEL_ROWS + lane_id()];
  };
  if (splits > 1) {
    UNROLL_BY(1) for (u32 row = warp; row < row_count; row += warp_count()) split_total(blockIdx.y, row) = block_total(row);
    if (!last_to_arrive(arrivals + blockIdx.x, splits)) return;
  }
  UNROLL_BY(1) for (u32 row = warp; row < row_count; row += warp_count()) {
    float* out = product.out + u64(row) * matrix.rows + column;
    const float before = options.epilogue == ADD && column < matrix.rows ? *out : 0.0f;
    Total total = {};
    if (splits == 1) {
      total = block_total(row);
    } else {
      UNROLL_BY(4) for (u32 split = 0; split < splits; split++) {
        const Total& part = split_total(split, row);
        total.product += load_coherent(&part.product);
        total.up += load_coherent(&part.up);
        total.squares += load_coherent(&part.squares);
      }
    }
    const float norm = options.epsilon < 0.0f ? 1.0f : inverse_rms(total.squares, matrix.groups * GROUP_COLUMNS, options.epsilon);
    const float value = gated ? silu(total.product * norm) * (total.up * norm) : fmaf(total.product, norm, before);
    if (product.out && column < matrix.rows) *out = value;
    staging.put(row, column, value);
  }
}

// The host adds a stream's shared memory for each warp.
#define STEP_MATMUL(rows)                                                                                       \
  KERNEL(512, 1) step_matmul_##rows(const Batch* batch, const StagedGroup* input, IN_PLACE Products products,   \
                                    StepOptions options, Total* totals, u32* arrivals, Staging staging) {       \
    step_matmul<rows / 8>(batch, input, products, options, totals, arrivals, staging);                          \
  }
STEP_MATMUL(8)
STEP_MATMUL(16)
