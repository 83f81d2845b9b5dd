// Gated DeltaNet for prefill, 16 rows at a time on the tensor cores.
//
// With G the running sum of a chunk's log decays, E_ij = exp(G_i - G_j) for j <= i, and S the state:
//   U = (I + L)^-1 diag(beta) (V - diag(exp G) K S)     L_ij = beta_i (k_i . k_j) E_ij for j < i
//   O = diag(exp G) Q S + ((Q K^T) * E) U
//   S = exp(G_n) S + (diag(exp(G_n - G)) K)^T U
// `delta_prepare` works out all that does not depend on S, for all chunks at once. `delta_scan` then
// walks the chunks with the transposed state in registers. Operands are tf32, which has f32's range.
#include "delta.cuh"

constexpr u32 CHUNK = 16;

// The tensor cores drop the low 13 bits, so adding half of that rounds to nearest.
DEVICE u32 to_tf32(float value) { return bits_of(value) + 0x1000; }

// A right-hand operand, as [output column][summed index].
struct alignas(16) Operand {
  u32 values[16][16];
};

struct KeyChunk {
  // [row][key] for each 16 keys, and the last [key][row].
  Operand queries[HEAD / 16], keys[HEAD / 16], keys_transposed[HEAD / 16];
};

struct alignas(16) ValueChunk {
  // (I + L)^-1 diag(beta), and (Q K^T) * E
  Operand solve, mix;
  // exp(G), and exp(G_n - G)
  float decay_from_start[CHUNK], decay_to_end[CHUNK];
  float values[HEAD][CHUNK];
};

// Convolves a channel over a chunk. Rows past the batch's end are zero.
DEVICE void convolve_chunk(float (&out)[CHUNK], const Span& span, Recurrent memory, const DeltaLayer& layer, u32 channel) {
  Convolution convolution = {at<float4>(layer.conv + 4 * channel), {}};
  UNROLL for (u32 i = 0; i < WINDOW + CHUNK; i++) {
    const u32 line = blockIdx.x * CHUNK + i;
    const bool exists = line < WINDOW ? span.position > 0 : line < WINDOW + span.rows;
    const float* source = line < WINDOW ? memory.window(span.slot, line) : layer.qkv + u64(line - WINDOW) * memory.channels();
    convolution.push(exists ? source[channel] : 0.0f);
    if (i >= WINDOW) out[i - WINDOW] = exists ? convolution.output() : 0.0f;
  }
}

struct alignas(16) Preparation {
  // Queries, then keys. The padding spreads the rows over the banks.
  float heads[2][CHUNK][HEAD + 4];
  float lower[CHUNK][CHUNK];
  Gates gates[CHUNK];
};

// Grid: chunks by key heads.
KERNEL(256, 2) delta_prepare(const Batch* batch, Recurrent memory, DeltaLayer layer, KeyChunk* key_chunks, ValueChunk* value_chunks) {
  SHARED(Preparation, shared);
  const Span& span = batch->spans[0];
  const u32 key_head = blockIdx.y, thread = threadIdx.x, i = thread / CHUNK, j = thread % CHUNK;
  await_previous_kernel();

  float convolved[CHUNK];
  convolve_chunk(convolved, span, memory, layer, (thread / HEAD * memory.key_heads + key_head) * HEAD + thread % HEAD);
  UNROLL for (u32 row = 0; row < CHUNK; row++) shared.heads[thread / HEAD][row][thread % HEAD] = convolved[row];
  sync_block();
  for (u32 n = warp_id(); n < 2 * CHUNK; n += warp_count()) normalize_head(shared.heads[n / CHUNK][n % CHUNK], n < CHUNK);
  sync_block();

  const auto &queries = shared.heads[0], &keys = shared.heads[1];
  KeyChunk& key_chunk = key_chunks[key_head * gridDim.x + blockIdx.x];
  UNROLL for (u32 n = 0; n < HEAD / 16; n++) {
    key_chunk.queries[n].values[i][j] = to_tf32(queries[i][16 * n + j]);
    key_chunk.keys[n].values[i][j] = to_tf32(keys[i][16 * n + j]);
    key_chunk.keys_transposed[n].values[i][j] = to_tf32(keys[j][16 * n + i]);
  }
  float key_key = 0.0f, query_key = 0.0f;
  UNROLL_BY(4) for (u32 n = 0; n < HEAD; n += 4) {
    key_key = dot(at<float4>(&keys[i][n]), at<float4>(&keys[j][n]), key_key);
    query_key = dot(at<float4>(&queries[i][n]), at<float4>(&keys[j][n]), query_key);
  }

  UNROLL_BY(1) for (u32 n = 0; n < memory.heads_per_key(); n++) {
    const u32 head = memory.value_head(key_head, n), row = blockIdx.x * CHUNK + thread;
    ValueChunk& chunk = value_chunks[head * gridDim.x + blockIdx.x];
    if (thread < CHUNK) shared.gates[thread] = row < span.rows ? layer.gates(row, head, memory.value_heads) : Gates{};
    if (thread >= HEAD) {
      convolve_chunk(convolved, span, memory, layer, (2 * memory.key_heads + head) * HEAD + thread - HEAD);
      UNROLL for (u32 r = 0; r < CHUNK; r += 4) {
        at<float4>(&chunk.values[thread - HEAD][r]) = {convolved[r], convolved[r + 1], convolved[r + 2], convolved[r + 3]};
      }
    }
    sync_block();

    // Each stretch is summed afresh: a difference of two running sums would lose the small ones.
    const auto decay_over = [&](u32 first, u32 last) {
      float sum = 0.0f;
      UNROLL for (u32 r = 0; r < CHUNK; r++) sum += r >= first && r <= last ? shared.gates[r].log_decay : 0.0f;
      return fast_exp2(sum * LOG2_E);
    };
    const float decay = j <= i ? decay_over(j + 1, i) : 0.0f, beta = shared.gates[j].beta;
    shared.lower[i][j] = shared.gates[i].beta * key_key * decay;
    chunk.mix.values[i][j] = to_tf32(query_key * decay);
    if (i == CHUNK - 1) chunk.decay_to_end[j] = decay;
    if (i == 0) chunk.decay_from_start[j] = decay_over(0, j);
    sync_block();

    // Forward substitution, a thread to a column.
    if (i == 0) {
      float column[CHUNK];
      UNROLL for (u32 r = 0; r < CHUNK; r++) {
        column[r] = r == j ? beta : 0.0f;
        UNROLL for (u32 c = 0; c < r; c++) column[r] = fmaf(-shared.lower[r][c], column[c], column[r]);
        chunk.solve.values[r][j] = to_tf32(column[r]);
      }
    }
  }
}

// sums += left * right^T. Rows and columns go to the tensor cores in the order that makes a result's
// layout that of the next left-hand operand.
DEVICE void multiply(Patch& sums, const Patch& left, const Operand& right) {
  const auto half = [&](float& upper0, float& upper1, float& lower0, float& lower1, u32 offset) {
    const uint4 b = at<uint4>(&right.values[quad_id() / 2 * 4 + offset + quad_id() % 2][4 * quad_lane()]);
    float c[4] = {upper0, upper1, lower0, lower1};
    mma_tf32(c, to_tf32(left.upper.x), to_tf32(left.lower.x), to_tf32(left.upper.y), to_tf32(left.lower.y), b.x, b.y);
    mma_tf32(c, to_tf32(left.upper.z), to_tf32(left.lower.z), to_tf32(left.upper.w), to_tf32(left.lower.w), b.z, b.w);
    upper0 = c[0], upper1 = c[1], lower0 = c[2], lower1 = c[3];
  };
  half(sums.upper.x, sums.upper.y, sums.lower.x, sums.lower.y, 0);
  half(sums.upper.z, sums.upper.w, sums.lower.z, sums.lower.w, 2);
}

// patch * factors + base, with a factor for each column.
DEVICE Patch scale_columns(const Patch& patch, float4 factors, const Patch& base = {}) {
  const auto row = [&](float4 x, float4 y) {
    return float4{fmaf(x.x, factors.x, y.x), fmaf(x.y, factors.y, y.y), fmaf(x.z, factors.z, y.z), fmaf(x.w, factors.w, y.w)};
  };
  return {row(patch.upper, base.upper), row(patch.lower, base.lower)};
}

struct ScanStage {
  KeyChunk key;
  ValueChunk value;
};

// Grid: value heads by runs of values, 16 to a warp. It leaves O in `out`.
SHARED_BYTES(delta_scan, 2 * sizeof(ScanStage));
KERNEL(128, 1) delta_scan(const Batch* batch, Recurrent memory, const KeyChunk* key_chunks, const ValueChunk* value_chunks, float* out) {
  const Span& span = batch->spans[0];
  const u32 head = blockIdx.x, first_value = (blockIdx.y * warp_count() + warp_id()) * 16;
  const u32 rows = span.rows, chunks = (rows + CHUNK - 1) / CHUNK, width = memory.value_heads * HEAD;
  key_chunks += memory.key_head(head) * chunks;
  value_chunks += head * chunks;
  out += head * HEAD + first_value + quad_id();
  ScanStage* stages = reinterpret_cast<ScanStage*>(dynamic_shared());
  const auto fetch = [&](u32 chunk) {
    block_copy_async(&stages[chunk % 2].key, key_chunks + chunk, sizeof(KeyChunk));
    block_copy_async(&stages[chunk % 2].value, value_chunks + chunk, sizeof(ValueChunk));
    commit_copies();
  };
  await_previous_kernel();
  fetch(0);
  float* state_rows = memory.state(span.slot, head) + first_value * HEAD;
  StateRows state;
  if (span.position > 0) state.load(state_rows);

  UNROLL_BY(1) for (u32 chunk = 0; chunk < chunks; chunk++) {
    await_copies<0>();
    sync_block();
    if (chunk + 1 < chunks) fetch(chunk + 1);
    const KeyChunk& key = stages[chunk % 2].key;
    const ValueChunk& value = stages[chunk % 2].value;

    Patch known = {}, output = {}, change = {};
    UNROLL for (u32 i = 0; i < HEAD / 16; i++) {
      multiply(known, state.patches[i], key.keys[i]);
      multiply(output, state.patches[i], key.queries[i]);
    }
    const float4 decay = at<float4>(value.decay_from_start + 4 * quad_lane());
    const Patch wanted = Patch::load(value.values[first_value], CHUNK);
    multiply(change, scale_columns(known, {-decay.x, -decay.y, -decay.z, -decay.w}, wanted), value.solve);
    output = scale_columns(output, decay);
    multiply(output, change, value.mix);

    change = scale_columns(change, at<float4>(value.decay_to_end + 4 * quad_lane()));
    const float whole = value.decay_from_start[CHUNK - 1];
    UNROLL for (u32 i = 0; i < HEAD / 16; i++) {
      state.patches[i] = scale_columns(state.patches[i], {whole, whole, whole, whole});
      multiply(state.patches[i], change, key.keys_transposed[i]);
    }

    const auto store = [&](u32 i, float upper, float lower) {
      const u32 row = chunk * CHUNK + 4 * quad_lane() + i;
      if (row < rows) out[u64(row) * width] = upper, out[u64(row) * width + 8] = lower;
    };
    store(0, output.upper.x, output.lower.x);
    store(1, output.upper.y, output.lower.y);
    store(2, output.upper.z, output.lower.z);
    store(3, output.upper.w, output.lower.w);
  }
  state.store(state_rows);
}

// Grid: rows by runs of value heads, one to a warp. The first row's blocks also move the window on.
KERNEL(256, 1) delta_finish(const Batch* batch, Recurrent memory, DeltaLayer layer) {
  const Span& span = batch->spans[0];
  const u32 row = blockIdx.x, head = blockIdx.y * warp_count() + warp_id();
  await_previous_kernel();
  if (head < memory.value_heads) {
    const auto gate = [&](u32 column) { return layer.output_gate(row, head, memory.value_heads, column); };
    layer.finish_head(layer.out + (u64(row) * memory.value_heads + head) * HEAD, gate, row, head, memory.value_heads, {});
  }
  if (row > 0) return;
  for (u32 channel = blockIdx.y * blockDim.x + threadIdx.x; channel < memory.channels(); channel += gridDim.y * blockDim.x) {
    for (u32 i = 0; i < WINDOW; i++) {
      const u32 line = span.rows + i;
      memory.window(span.slot, i)[channel] = line >= WINDOW    ? layer.qkv[u64(line - WINDOW) * memory.channels() + channel]
                                             : span.position > 0 ? memory.window(span.slot, line)[channel]
                                                                 : 0.0f;
    }
  }
}
