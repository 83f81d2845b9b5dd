// Arithmetic and reductions that several kernels share.
#pragma once
#include "device.cuh"

constexpr float LOG2_E = 1.44269504f;
constexpr float LARGEST_HALF = 65504.0f;

DEVICE u32 lane_id() { return threadIdx.x % 32; }
DEVICE u32 warp_id() { return threadIdx.x / 32; }
DEVICE u32 warp_count() { return blockDim.x / 32; }
// Tensor cores see a warp as 8 quads of 4 lanes.
DEVICE u32 quad_id() { return lane_id() / 4; }
DEVICE u32 quad_lane() { return threadIdx.x % 4; }

template <class T>
DEVICE constexpr T smaller(T a, T b) { return a < b ? a : b; }
template <class T>
DEVICE constexpr T larger(T a, T b) { return a < b ? b : a; }

template <class T>
DEVICE T& at(void* address) { return *static_cast<T*>(address); }
template <class T>
DEVICE const T& at(const void* address) { return *static_cast<const T*>(address); }

DEVICE float minus_infinity() { return float_of(0xff800000); }
DEVICE float sigmoid(float x) { return fast_reciprocal(1.0f + fast_exp2(-LOG2_E * x)); }
DEVICE float silu(float x) { return x * sigmoid(x); }
DEVICE float inverse_rms(float squares, u32 count, float epsilon) { return rsqrtf(squares / count + epsilon); }
DEVICE u16 to_half(float value) { return (u16)to_half2(fminf(fmaxf(value, -LARGEST_HALF), LARGEST_HALF), 0.0f); }

// A byte under 0x64 is the f16 1024 + byte.
constexpr u32 BYTE_CARRIER = 0x64646464;
// Bytes 2 * pair and 2 * pair + 1 of `word`, each less 128.
DEVICE half2 centred_bytes(u32 word, int pair, u32 carrier = BYTE_CARRIER) {
  return half2_subtract(permute_bytes(word, carrier, pair ? 0x4342 : 0x4140), 0x64806480);
}

DEVICE float shuffle_xor(float value, u32 mask) { return float_of(shuffle_xor(bits_of(value), mask)); }
DEVICE u64 shuffle_xor(u64 value, u32 mask) {
  const u32 high = shuffle_xor(u32(value >> 32), mask);
  return u64(high) << 32 | shuffle_xor(u32(value), mask);
}

struct Sum {
  template <class T>
  DEVICE T operator()(T a, T b) const { return a + b; }
};
struct Max {
  DEVICE float operator()(float a, float b) const { return fmaxf(a, b); }
  template <class T>
  DEVICE T operator()(T a, T b) const { return larger(a, b); }
};

// Over each run of LANES lanes, all of which get the result.
template <class Op, int LANES = 32, class T>
DEVICE T warp_reduce(T value) {
  UNROLL for (int mask = LANES / 2; mask; mask /= 2) value = Op()(value, shuffle_xor(value, mask));
  return value;
}

// Zero must be neutral for the values.
template <class Op, class T>
DEVICE T block_reduce(T value) {
  using PerWarp = T[32];
  SHARED(PerWarp, of_warp);
  value = warp_reduce<Op>(value);
  if (lane_id() == 0) of_warp[warp_id()] = value;
  sync_block();
  value = lane_id() < warp_count() ? of_warp[lane_id()] : T(0);
  sync_block();
  return warp_reduce<Op>(value);
}

// True in the last of `blocks` blocks to get here, which may then read what the others wrote before
// and overwrite what they read. Nobody waits. The counter is zero again afterwards.
// One thread calls it for its block, between two barriers.
DEVICE bool arrive(u32* counter, u32 blocks) {
  fence();
  const bool last = atomic_add(counter, 1) == blocks - 1;
  if (last) *counter = 0;
  fence();
  return last;
}

DEVICE bool last_to_arrive(u32* counter, u32 blocks) {
  SHARED(u32, last);
  sync_block();
  if (threadIdx.x == 0) last = arrive(counter, blocks);
  sync_block();
  return last;
}

// The whole block starts to copy `bytes` from global to shared memory.
DEVICE void block_copy_async(void* to, const void* from, u32 bytes) {
  UNROLL_BY(1) for (u32 offset = threadIdx.x * 16; offset < bytes; offset += blockDim.x * 16) {
    copy_async(static_cast<u8*>(to) + offset, static_cast<const u8*>(from) + offset);
  }
}
