// What the two forms of Gated DeltaNet share.
#pragma once
#include "staging.cuh"

constexpr u32 HEAD = 128;
// The inputs before a row that its convolution sees.
constexpr u32 WINDOW = 3;

// One layer's memory. A slot is:
//   state   [value head][value][key]
//   window  [WINDOW][channel], before the convolution
//   log     [STEP_ROWS][channels, then a Gates for each value head, padded to 16 bytes]
struct Recurrent {
  float* slots;
  u32 key_heads, value_heads, tiled, slot_floats;

  DEVICE u32 channels() const { return (2 * key_heads + value_heads) * HEAD; }
  DEVICE u32 heads_per_key() const { return value_heads / key_heads; }
  DEVICE u32 key_head(u32 value_head) const { return tiled ? value_head % key_heads : value_head / heads_per_key(); }
  DEVICE u32 value_head(u32 key_head, u32 i) const { return tiled ? i * key_heads + key_head : key_head * heads_per_key() + i; }

  DEVICE float* state(u32 slot, u32 head) const { return slots + u64(slot) * slot_floats + head * (HEAD * HEAD); }
  DEVICE float* window(u32 slot, u32 row) const { return state(slot, value_heads) + row * channels(); }
  DEVICE float* log(u32 slot, u32 row) const { return window(slot, WINDOW) + row * (channels() + (value_heads + 1) / 2 * 4); }
};

struct Gates {
  float log_decay, beta;
};

struct DeltaLayer {
  const float *qkv, *z, *a, *b, *conv, *decay, *dt_bias, *norm_weight;
  float* out;
  float epsilon;
  u32 padding;

  DEVICE Gates gates(u32 row, u32 head, u32 heads) const {
    const float x = a[row * heads + head] + dt_bias[head];
    return {decay[head] * (x > 20.0f ? x : log1pf(expf(x))), sigmoid(b[row * heads + head])};
  }

  DEVICE float output_gate(u32 row, u32 head, u32 heads, u32 column) const {
    return norm_weight[column] * silu(z[(u64(row) * heads + head) * HEAD + column]);
  }

  // A warp normalises and gates one head of one row. Lane l has columns l, l + 32 and so on.
  template <class Gate>
  DEVICE void finish_head(const float* values, Gate gate_of, u32 row, u32 head, u32 heads, Staging staging) const {
    const u64 start = (u64(row) * heads + head) * HEAD;
    float x[HEAD / 32], gate[HEAD / 32], squares = 0.0f;
    UNROLL for (u32 i = 0; i < HEAD / 32; i++) {
      const u32 column = 32 * i + lane_id();
      x[i] = values[column];
      gate[i] = gate_of(column);
      squares = fmaf(x[i], x[i], squares);
    }
    const float norm = inverse_rms(warp_reduce<Sum>(squares), HEAD, epsilon);
    UNROLL for (u32 i = 0; i < HEAD / 32; i++) {
      const u32 column = 32 * i + lane_id();
      const float value = x[i] * norm * gate[i];
      out[start + column] = value;
      staging.put(row, head * HEAD + column, value);
    }
  }
};

DEVICE float dot(float4 a, float4 b, float sum) { return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum)))); }

// One channel's convolution, fed a row at a time.
struct Convolution {
  float4 taps, inputs;

  DEVICE void push(float input) { inputs = {inputs.y, inputs.z, inputs.w, input}; }
  DEVICE float output() const { return silu(dot(taps, inputs, 0.0f)); }
};

// A warp gives a query or key in shared memory its length: 1 for a key, 1 / sqrt(HEAD) for a query.
DEVICE void normalize_head(float* head, bool is_query) {
  float4& x = at<float4>(head + 4 * lane_id());
  const float factor = rsqrtf(warp_reduce<Sum>(dot(x, x, 0.0f)) + 1e-6f) * (is_query ? 0.0883883476f : 1.0f);
  x = {x.x * factor, x.y * factor, x.z * factor, x.w * factor};
}

// A 16 x 16 block in a warp's registers. A lane has columns 4 * quad_lane .. + 4 of rows `quad` and `quad + 8`.
struct Patch {
  float4 upper, lower;

  static DEVICE Patch load(const float* corner, u32 stride) {
    const float* mine = corner + quad_id() * stride + 4 * quad_lane();
    return {at<float4>(mine), at<float4>(mine + 8 * stride)};
  }
  DEVICE void store(float* corner, u32 stride) const {
    float* mine = corner + quad_id() * stride + 4 * quad_lane();
    at<float4>(mine) = upper;
    at<float4>(mine + 8 * stride) = lower;
  }
};

// A warp's 16 values of a head's state, by all keys.
struct StateRows {
  Patch patches[HEAD / 16] = {};

  DEVICE void load(const float* rows) {
    UNROLL for (u32 i = 0; i < HEAD / 16; i++) patches[i] = Patch::load(rows + 16 * i, HEAD);
  }
  DEVICE void store(float* rows) const {
    UNROLL for (u32 i = 0; i < HEAD / 16; i++) patches[i].store(rows + 16 * i, HEAD);
  }
};
