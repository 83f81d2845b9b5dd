// The CPU twin of kernels/hopper.cuh. Copies and products happen as late as they may, at the wait that covers them.
#pragma once
#include <functional>

struct alignas(8) Barrier {
  u16 arrivals, missing;
  u32 phases_ended;

  void init(u32 count) { *this = {u16(count), u16(count), 0}; }
  void arrive() {
    emulator::note_progress();
    if (--missing == 0) missing = arrivals, phases_ended++;
  }
  void arrive_with_copy(void* to, const void* from, u32 bytes) {
    emulator::require_shared(to, "cp.async.bulk");
    if ((reinterpret_cast<uintptr_t>(from) | bytes) % 16) emulator::fail("cp.async.bulk needs an aligned source and length");
    memset(to, 0xff, bytes);
    copies[this] = [=] { memcpy(to, from, bytes); };
    arrive();
  }
  void await(u32 phase) {
    sync_warp();
    while (phases_ended <= phase) emulator::let_other_warps_run();
    if (phases_ended > phase + 1) emulator::fail("a barrier is awaited after its next phase has ended");
    if (const auto copy = copies.extract(this)) copy.mapped()();
  }

  static inline std::map<Barrier*, std::function<void()>> copies;
};

inline void pin(auto&) {}

inline std::vector<std::function<void()>> started_products[1024];

inline void begin_products() {}
inline void commit_products() {}
inline void await_products() {
  for (const auto& product : std::exchange(started_products[threadIdx.x], {})) product();
}

template <int TILES>
void start_product(float (&sums)[TILES][4], half2 a0, half2 a1, half2 a2, half2 a3, const void* b) {
  emulator::require_shared(b, "wgmma");
  started_products[threadIdx.x].push_back([=, &sums] {
    for (u32 tile = 0; tile < TILES; tile++) {
      // The swizzle of 64 bytes: bits 7 and 8 of an address flip bits 4 and 5.
      const auto word = [&](u32 piece) {
        const u32 at = static_cast<const u8*>(b) - dynamic_shared() + 512 * tile + threadIdx.x % 32 / 4 * 64 + 16 * piece + threadIdx.x % 4 * 4;
        return *reinterpret_cast<const u32*>(dynamic_shared() + (at ^ (at >> 3 & 0x30)));
      };
      mma_f16(sums[tile], a0, a1, a2, a3, word(0), word(1));
    }
  });
}
