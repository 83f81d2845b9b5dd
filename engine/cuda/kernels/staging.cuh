// The input of a step's matmul. Whichever kernel computes the values also writes them in this form.
#pragma once
#include "batch.cuh"

// f16 inputs are scaled to this largest magnitude, so that none overflows and small ones keep their bits.
constexpr float STAGED_PEAK = 16384.0f;
DEVICE float staging_scale(float peak) { return fmaxf(peak, 1e-30f) * (1.0f / STAGED_PEAK); }

// 32 columns of every row. A norm's weight is in the values already; its divisor, which needs the
// whole row, is applied to the product.
struct alignas(16) StagedGroup {
  u16 values[STEP_ROWS][32];
  struct {
    float scale, squares;
  } rows[STEP_ROWS];
};

struct Staging {
  // Null if no matmul follows.
  StagedGroup* groups;
  // Null if it has no norm.
  const float* norm_weight;

  // A step streams all weights through L2, so nothing is left there from the step before.
  DEVICE void prefetch_weight(u32 column) const {
    if (norm_weight) prefetch(norm_weight + column);
  }

  // A whole warp calls this, with the columns of one group.
  DEVICE void put(u32 row, u32 column, float value) const {
    if (!groups) return;
    const float weighted = norm_weight ? value * norm_weight[column] : value;
    const float scale = staging_scale(warp_reduce<Max>(fabsf(weighted)));
    const float squares = warp_reduce<Sum>(value * value);
    StagedGroup& group = groups[column / 32];
    group.values[row][lane_id()] = (u16)to_half2(weighted * fast_reciprocal(scale), 0.0f);
    if (lane_id() == 0) group.rows[row] = {scale, squares};
  }
};
