// The CPU twin of kernels/device.cuh.
#pragma once
#include <immintrin.h>
#include <math.h>

#include <bit>
#include <cstring>
#include <utility>

#include "scheduler.h"
#include "settings.h"
#include "warp.h"

#define DEVICE inline
#define KERNEL(max_threads, min_blocks) static void
#define IN_PLACE const
#define SHARED(Type, name)                 \
  static emulator::SharedSite name##_site; \
  Type& name = *static_cast<Type*>(name##_site.get(sizeof(Type)))
#define SHARED_BYTES(kernel, bytes) static_assert((bytes) > 0)
// Enough to fold the bit positions of weight codes into constants.
#define UNROLL _Pragma("GCC unroll 4")
#define UNROLL_BY(count)

// Makes a kernel known to the driver.
#define EXPORT_KERNEL(name) static const bool name##_exported = emulator::export_kernel<name>(#name, name);

namespace emulator {
template <auto FUNCTION, class... Parameters>
bool export_kernel(const char* name, void (*)(Parameters...)) {
  const auto call = [](void* const* arguments) {
    [&]<size_t... I>(std::index_sequence<I...>) {
      FUNCTION(*static_cast<Parameters*>(arguments[I])...);
    }(std::index_sequence_for<Parameters...>());
  };
  kernels()[name] = {name, call, {sizeof(Parameters)...}};
  return true;
}
}  // namespace emulator

struct alignas(8) uint2 { u32 x, y; };
struct alignas(16) uint4 { u32 x, y, z, w; };
struct alignas(8) float2 { float x, y; };
struct alignas(16) float4 { float x, y, z, w; };
using emulator::blockDim, emulator::blockIdx, emulator::gridDim, emulator::threadIdx;
using emulator::await_previous_kernel, emulator::commit_copies, emulator::dynamic_shared, emulator::sync_block;

inline void sync_warp() { emulator::warp_instruction(emulator::synchronise); }
inline u32 shuffle(u32 value, u32 from) {
  emulator::Lane& lane = emulator::this_lane();
  lane.a[0] = value, lane.b[0] = from % 32;
  emulator::warp_instruction(emulator::shuffle);
  return lane.result[0];
}
inline u32 shuffle_xor(u32 value, u32 mask) { return shuffle(value, threadIdx.x ^ mask); }
inline u32 atomic_add(u32* counter, u32 value) { return std::exchange(*counter, *counter + value); }
inline void fence() {}
inline float load_coherent(const float* from) {
  static const bool stale = emulator::setting("BLOCKS") == "stale";
  return stale ? 0.0f : *from;
}
inline void prefetch(const void* from) { (void)*static_cast<const volatile char*>(from); }

inline u32 bits_of(float value) { return std::bit_cast<u32>(value); }
inline float float_of(u32 bits) { return std::bit_cast<float>(bits); }
inline u32 permute_bytes(u32 low, u32 high, u32 selector) {
  const u64 bytes = u64(high) << 32 | low;
  const auto byte = [&](int i) {
    const i8 chosen = bytes >> (selector >> 4 * i & 7) * 8;
    return u32(u8(selector >> 4 * i & 8 ? chosen >> 7 : chosen)) << 8 * i;
  };
  return byte(0) | byte(1) | byte(2) | byte(3);
}
inline u32 and_or(u32 value, u32 mask, u32 bits) { return (value & mask) | bits; }

inline float rsqrtf(float x) { return 1.0f / sqrtf(x); }
inline float fast_exp2(float x) { return x < -126.0f ? 0.0f : exp2f(x); }
inline float fast_reciprocal(float x) {
  const auto flush = [](float y) { return fabsf(y) < 0x1p-126f ? copysignf(0.0f, y) : y; };
  return flush(1.0f / flush(x));
}
inline float fast_sin(float x) { return fabsf(x) > 4.0f ? NAN : sinf(x); }
inline float fast_cos(float x) { return fabsf(x) > 4.0f ? NAN : cosf(x); }

inline __m128 widen(half2 pair) { return _mm_cvtph_ps(_mm_cvtsi32_si128(pair)); }
inline half2 narrow(__m128 values) { return _mm_cvtsi128_si32(_mm_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT)); }
inline float from_half(u16 half) { return _cvtsh_ss(half); }
inline half2 to_half2(float first, float second) { return narrow(_mm_setr_ps(first, second, 0, 0)); }
inline half2 half2_subtract(half2 a, half2 b) { return narrow(widen(a) - widen(b)); }
inline half2 half2_scale(half2 values, half2 scale) {
  const __m128 both = widen(scale);
  return narrow(_mm_fmadd_ps(widen(values), _mm_permute_ps(both, 0x00), _mm_permute_ps(both, 0x55)));
}

inline void mma(emulator::Instruction instruction, float (&sums)[4], u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1) {
  emulator::Lane& lane = emulator::this_lane();
  lane.a[0] = a0, lane.a[1] = a1, lane.a[2] = a2, lane.a[3] = a3, lane.b[0] = b0, lane.b[1] = b1;
  memcpy(lane.result, sums, sizeof sums);
  emulator::warp_instruction(instruction);
  memcpy(sums, lane.result, sizeof sums);
}
inline void mma_f16(float (&sums)[4], auto... operands) { mma(emulator::multiply_f16, sums, operands...); }
inline void mma_tf32(float (&sums)[4], auto... operands) { mma(emulator::multiply_tf32, sums, operands...); }

inline void load_with(emulator::Instruction instruction, half2 (&out)[4], const void* row) {
  emulator::Lane& lane = emulator::this_lane();
  lane.address = row;
  emulator::warp_instruction(instruction);
  memcpy(out, lane.result, sizeof out);
}
inline void load_matrices(half2 (&out)[4], const void* row) { load_with(emulator::load_rows, out, row); }
inline void load_matrices_transposed(half2 (&out)[4], const void* row) { load_with(emulator::load_columns, out, row); }

inline void copy_async(void* to, const void* from) { emulator::start_copy(to, from); }
inline void copy_async_or_zero(void* to, const void* from, bool copy) {
  alignas(16) static const char zeros[16] = {};
  emulator::start_copy(to, copy ? from : zeros);
}
template <int PENDING>
inline void await_copies() { emulator::finish_copies(PENDING); }
