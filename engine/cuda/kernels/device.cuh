// What the kernels need from the hardware. All inline PTX is here or in hopper.cuh. emulator/twin.h is its CPU twin.
#pragma once

using u8 = unsigned char;
using i8 = signed char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
// Two f16 values, the first in the low half.
using half2 = u32;

#ifndef __CUDACC__
#include "twin.h"
#else

#define DEVICE __device__ __forceinline__
#define KERNEL(max_threads, min_blocks) extern "C" __global__ void __launch_bounds__(max_threads, min_blocks)
// A struct parameter that is indexed at run time, which would otherwise be copied to local memory.
#define IN_PLACE const __grid_constant__
#define SHARED(Type, name) __shared__ Type name
// The host reads a kernel's dynamic shared memory size from the PTX.
#define SHARED_BYTES(kernel, bytes) extern "C" __constant__ u32 kernel##_shared_bytes = bytes
#define UNROLL _Pragma("unroll")
#define PRAGMA(text) _Pragma(#text)
#define UNROLL_BY(count) PRAGMA(unroll count)

// A swizzle counts from a multiple of its period.
extern __shared__ __align__(512) u8 dynamic_shared_bytes[];
DEVICE u8* dynamic_shared() { return dynamic_shared_bytes; }
DEVICE u32 shared_address(const void* pointer) { return (u32)__cvta_generic_to_shared(pointer); }

DEVICE void sync_block() { __syncthreads(); }
DEVICE void sync_warp() { __syncwarp(); }
DEVICE u32 shuffle(u32 value, u32 lane) { return __shfl_sync(~0u, value, lane); }
DEVICE u32 shuffle_xor(u32 value, u32 mask) { return __shfl_xor_sync(~0u, value, mask); }
DEVICE u32 atomic_add(u32* counter, u32 value) { return atomicAdd(counter, value); }
DEVICE void fence() { __threadfence(); }
// Bypasses L1, for what another block of the same launch wrote.
DEVICE float load_coherent(const float* from) {
  float value;
  asm volatile("ld.global.cg.f32 %0, [%1];" : "=f"(value) : "l"(from) : "memory");
  return value;
}
DEVICE void prefetch(const void* from) { asm volatile("prefetch.global.L2 [%0];" ::"l"(from)); }

// From sm_90 on, a kernel may start while the one before it still runs. Until this call it may touch
// only weights and the batch. Every block makes the call, or a later kernel could overtake.
DEVICE void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

DEVICE u32 bits_of(float value) { return __float_as_uint(value); }
DEVICE float float_of(u32 bits) { return __uint_as_float(bits); }
// Each of the selector's four lowest nibbles picks a byte or, from 8 on, fills one with that byte's sign.
DEVICE u32 permute_bytes(u32 low, u32 high, u32 selector) {
  u32 result;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(selector));
  return result;
}
// (value & mask) | bits. The compiler spends two instructions on it when both are constants.
DEVICE u32 and_or(u32 value, u32 mask, u32 bits) {
  u32 result;
  asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(result) : "r"(value), "r"(mask), "r"(bits));
  return result;
}

DEVICE float fast_exp2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}
DEVICE float fast_reciprocal(float x) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}
// Accurate between -pi and pi.
DEVICE float fast_sin(float x) { return __sinf(x); }
DEVICE float fast_cos(float x) { return __cosf(x); }

DEVICE float from_half(u16 half) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
  return value;
}
DEVICE half2 to_half2(float first, float second) {
  half2 result;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(result) : "f"(second), "f"(first));
  return result;
}
DEVICE half2 half2_subtract(half2 a, half2 b) {
  half2 result;
  asm("sub.rn.f16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
  return result;
}
// Both values times the first half of `scale`, plus its second half.
DEVICE half2 half2_scale(half2 values, half2 scale) {
  half2 result;
  asm("{ .reg .f16 f, o; .reg .b32 factor, offset;\n"
      "  mov.b32 {f, o}, %2; mov.b32 factor, {f, f}; mov.b32 offset, {o, o};\n"
      "  fma.rn.f16x2 %0, %1, factor, offset; }"
      : "=r"(result)
      : "r"(values), "r"(scale));
  return result;
}

// sums (16 x 8) += a (16 x 16) * b (16 x 8)
DEVICE void mma_f16(float (&sums)[4], half2 a0, half2 a1, half2 a2, half2 a3, half2 b0, half2 b1) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
               : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}
// sums (16 x 8) += a (16 x 8) * b (8 x 8). The low 13 bits of each operand are ignored.
DEVICE void mma_tf32(float (&sums)[4], u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1) {
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
               : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}
// Four 8 x 8 matrices of f16. Lane 8j + r points at row r of matrix j.
DEVICE void load_matrices(half2 (&out)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
               : "r"(shared_address(row))
               : "memory");
}
DEVICE void load_matrices_transposed(half2 (&out)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
               : "r"(shared_address(row))
               : "memory");
}

// Starts to copy 16 bytes from global to shared memory.
DEVICE void copy_async(void* to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from) : "memory");
}
DEVICE void copy_async_or_zero(void* to, const void* from, bool copy) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from), "r"(copy ? 16 : 0)
               : "memory");
}
DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
// Waits for all but this thread's last PENDING commits.
template <int PENDING>
DEVICE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

#endif
