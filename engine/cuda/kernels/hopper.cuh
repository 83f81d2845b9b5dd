// What only sm_90a has: products by groups of four warps, fed by bulk copies. emulator/hopper_twin.h is its CPU twin.
#pragma once
#include "device.cuh"

#ifndef __CUDACC__
#include "hopper_twin.h"
#else

// Counts arrivals and copied bytes. When all have come, its phase flips and it starts again.
struct alignas(8) Barrier {
  u64 state;

  DEVICE void init(u32 arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;\n fence.proxy.async;" ::"r"(shared_address(this)), "r"(arrivals) : "memory");
  }
  DEVICE void arrive() { asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared_address(this)) : "memory"); }
  // Arrives, and holds the phase open until the copy from global to shared memory has ended.
  DEVICE void arrive_with_copy(void* to, const void* from, u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %3;\n"
                 "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%1], [%2], %3, [%0];"
                 ::"r"(shared_address(this)), "r"(shared_address(to)), "l"(from), "r"(bytes) : "memory");
  }
  // Returns once the phase of this number has ended. The next one must not have.
  DEVICE void await(u32 phase) {
    asm volatile("{ .reg .pred ended;\n"
                 "  again: mbarrier.try_wait.parity.shared.b64 ended, [%0], %1;\n"
                 "  @!ended bra again; }" ::"r"(shared_address(this)), "r"(phase % 2) : "memory");
  }
};

// Keeps the compiler from moving a register's uses past the instructions around it.
DEVICE void pin(float& value) { asm volatile("" : "+f"(value)::"memory"); }
DEVICE void pin(u32& value) { asm volatile("" : "+r"(value)::"memory"); }

DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
DEVICE void await_products() { asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory"); }

#define SUMS_8(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define MORE_SUMS(i) SUMS_8(i), SUMS_8(i + 1), SUMS_8(i + 2), SUMS_8(i + 3)
#define SUMS_32 MORE_SUMS(0)
#define SUMS_64 SUMS_32, MORE_SUMS(4)
#define SUMS_96 SUMS_64, MORE_SUMS(8)
#define SUMS_128 SUMS_96, MORE_SUMS(12)
#define SUMS_160 SUMS_128, MORE_SUMS(16)
#define NAMES_32 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define NAMES_64 NAMES_32 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define NAMES_96 NAMES_64 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define NAMES_128 NAMES_96 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define NAMES_160 NAMES_128 ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79"

// Starts sums (16 x N) += a (16 x 16) * b (16 x N) in each of four warps, with the fragments of `mma_f16`.
// `b` is in shared memory, as N lines of 64 bytes whose 16-byte pieces are swizzled: see tiles.cuh.
// The descriptor gives that swizzle, and 512 bytes from one 8 lines to the next.
#define START_PRODUCT(n, operands)                                                                            \
  DEVICE void start_product(float (&sums)[n / 8][4], half2 a0, half2 a1, half2 a2, half2 a3, const void* b) { \
    const u64 descriptor = 2ull << 62 | 512ull / 16 << 32 | 1 << 16 | shared_address(b) / 16 % (1 << 14);     \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32.f16.f16 {" NAMES_##n "}, " operands ", 1, 1, 1, 0;" \
                 : SUMS_##n                                                                                   \
                 : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "l"(descriptor));                                      \
  }
START_PRODUCT(32, "{%16,%17,%18,%19}, %20")
START_PRODUCT(64, "{%32,%33,%34,%35}, %36")
START_PRODUCT(96, "{%48,%49,%50,%51}, %52")
START_PRODUCT(128, "{%64,%65,%66,%67}, %68")
START_PRODUCT(160, "{%80,%81,%82,%83}, %84")

#endif
