// Kernels that copy, normalise or stage rows of activations. The grid's first dimension is the row.
#include "staging.cuh"
#include "tiles.cuh"

KERNEL(256, 1) gather(const Batch* batch, const float* from, float* out, u32 width) {
  const u32 row = blockIdx.x, column = blockIdx.y * blockDim.x + threadIdx.x;
  await_previous_kernel();
  if (row < batch->row_count && column < width) out[u64(row) * width + column] = from[u64(batch->row(row).source) * width + column];
}

// Of rows with one target the last wins, as if they were written in order.
KERNEL(256, 1) scatter(const Batch* batch, const float* input, float* to, u32 width) {
  const u32 row = blockIdx.x;
  await_previous_kernel();
  if (row >= batch->row_count) return;
  const u32 target = batch->row(row).target;
  u32 later = 0;
  for (u32 other = row + 1 + threadIdx.x; other < batch->row_count; other += blockDim.x) later += batch->row(other).target == target;
  if (block_reduce<Sum>(later)) return;
  for (u32 column = threadIdx.x; column < width; column += blockDim.x) to[u64(target) * width + column] = input[u64(row) * width + column];
}

KERNEL(1024, 1) normalize(const Batch* batch, const float* input, u32 width, const float* weight, float epsilon, float* out, u32 out_width) {
  const u32 row = blockIdx.x;
  await_previous_kernel();
  if (row >= batch->row_count) return;
  input += u64(row) * width;
  out += u64(row) * out_width;
  float squares = 0.0f;
  for (u32 i = threadIdx.x; i < width; i += blockDim.x) squares += input[i] * input[i];
  const float norm = inverse_rms(block_reduce<Sum>(squares), width, epsilon);
  for (u32 i = threadIdx.x; i < width; i += blockDim.x) out[i] = input[i] * norm * weight[i];
}

// For a step's matmul whose input no kernel has staged in passing.
KERNEL(256, 1) stage_step(const Batch* batch, const float* input, u32 width, Staging staging) {
  const u32 row = blockIdx.x, column = blockIdx.y * blockDim.x + threadIdx.x;
  await_previous_kernel();
  if (row < batch->row_count && column < width) staging.put(row, column, input[u64(row) * width + column]);
}

KERNEL(256, 4) stage_prefill(const float* input, u32 width, const float* norm_weight, float epsilon, TiledInput staged) {
  const u32 row = blockIdx.x;
  await_previous_kernel();
  input += u64(row) * width;
  const auto weighted = [&](float4 x, u32 column) {
    if (!norm_weight) return x;
    const float4 weight = at<float4>(norm_weight + column);
    return float4{x.x * weight.x, x.y * weight.y, x.z * weight.z, x.w * weight.w};
  };
  float squares = 0.0f, peak = 0.0f;
  UNROLL_BY(4) for (u32 column = threadIdx.x * 4; column < width; column += blockDim.x * 4) {
    const float4 x = at<float4>(input + column), y = weighted(x, column);
    squares += x.x * x.x + x.y * x.y + x.z * x.z + x.w * x.w;
    peak = fmaxf(peak, fmaxf(fmaxf(fabsf(y.x), fabsf(y.y)), fmaxf(fabsf(y.z), fabsf(y.w))));
  }
  const float scale = staging_scale(block_reduce<Max>(peak)), inverse = 1.0f / scale;
  const float norm = norm_weight ? inverse_rms(block_reduce<Sum>(squares), width, epsilon) : 1.0f;
  if (threadIdx.x == 0) staged.scales[row] = scale * norm;
  // A thread writes two pieces of a line.
  UNROLL_BY(1) for (u32 i = threadIdx.x; i < width / 16; i += blockDim.x) {
    half2 first[4], second[4];
    UNROLL for (u32 word = 0; word < 4; word++) {
      const u32 column = i / 2 * 32 + 8 * word + i % 2 * 4;
      const float4 y = weighted(at<float4>(input + column), column);
      first[word] = to_half2(y.x * inverse, y.y * inverse), second[word] = to_half2(y.z * inverse, y.w * inverse);
    }
    at<uint4>(staged.group(i / 2) + piece_offset(row, i % 2 * 2)) = {first[0], first[1], first[2], first[3]};
    at<uint4>(staged.group(i / 2) + piece_offset(row, i % 2 * 2 + 1)) = {second[0], second[1], second[2], second[3]};
  }
}

// Reads memory as fast as the device can. The store, which next to never happens, keeps the loads alive.
KERNEL(512, 2) read_memory(const uint4* from, u32 count, u32* sink) {
  await_previous_kernel();
  u32 mixed = 0;
  UNROLL_BY(8) for (u32 i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
    const uint4 words = from[i];
    mixed += words.x ^ words.y ^ words.z ^ words.w;
  }
  if (mixed == 0x9e3779b9) *sink = mixed;
}
