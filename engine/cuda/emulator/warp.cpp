#include "warp.h"

#include <immintrin.h>

#include <cstring>

namespace emulator {
namespace {

// Where element `i` of a lane's fragment lies. PACKED is the number of elements in a register.
// tools/check_fragments.py holds these to NVIDIA's own definitions.
struct Place {
  int row, column;
};
constexpr Place place_in_a(int packed, int lane, int i) {
  return {lane / 4 + i / packed % 2 * 8, (lane % 4 + i / packed / 2 * 4) * packed + i % packed};
}
// B as [n][k].
constexpr Place place_in_b(int packed, int lane, int i) { return {lane / 4, (lane % 4 + i / packed * 4) * packed + i % packed}; }
constexpr Place place_in_c(int lane, int i) { return {lane / 4 + i / 2 * 8, lane % 4 * 2 + i % 2}; }
// The row is the lane that gave the address.
constexpr Place place_in_load(bool transposed, int lane, int i) {
  const int quad = lane / 4, element = lane % 4 * 2 + i % 2;
  return transposed ? Place{i / 2 * 8 + element, quad} : Place{i / 2 * 8 + quad, element};
}

template <int PACKED>
void widen(float* out, const uint32_t* registers) {
  const __m128i bits = _mm_loadu_si128(reinterpret_cast<const __m128i*>(registers));
  if constexpr (PACKED == 2) _mm256_storeu_ps(out, _mm256_cvtph_ps(bits));
  else _mm_storeu_si128(reinterpret_cast<__m128i*>(out), _mm_and_si128(bits, _mm_set1_epi32(~0x1fff)));
}

template <int PACKED>
void multiply(Lane (&warp)[32]) {
  constexpr int K = 8 * PACKED;
  alignas(32) float a[16][K], b[K][8], c[16][8];
#pragma GCC unroll 32
  for (int lane = 0; lane < 32; lane++) {
    float values[4 * PACKED];
    widen<PACKED>(values, warp[lane].a);
    for (int i = 0; i < 4 * PACKED; i += PACKED) {
      const Place place = place_in_a(PACKED, lane, i);
      memcpy(&a[place.row][place.column], values + i, 4 * PACKED);
    }
    // This takes in two registers after `b` as well, which go unused.
    widen<PACKED>(values, warp[lane].b);
    for (int i = 0; i < 2 * PACKED; i++) b[place_in_b(PACKED, lane, i).column][place_in_b(PACKED, lane, i).row] = values[i];
    for (int i = 0; i < 4; i += 2) memcpy(&c[place_in_c(lane, i).row][place_in_c(lane, i).column], warp[lane].result + i, 8);
  }
  for (int row = 0; row < 16; row++) {
    __m256 sums = _mm256_load_ps(c[row]);
#pragma GCC unroll 16
    for (int k = 0; k < K; k++) sums = _mm256_fmadd_ps(_mm256_set1_ps(a[row][k]), _mm256_load_ps(b[k]), sums);
    _mm256_store_ps(c[row], sums);
  }
#pragma GCC unroll 32
  for (int lane = 0; lane < 32; lane++) {
    for (int i = 0; i < 4; i += 2) memcpy(warp[lane].result + i, &c[place_in_c(lane, i).row][place_in_c(lane, i).column], 8);
  }
}

template <bool TRANSPOSED>
void load(Lane (&warp)[32]) {
  uint16_t rows[32][8];
  for (int matrix = 0; matrix < 32; matrix += 8) {
    unsigned banks = 0;
    for (int lane = matrix; lane < matrix + 8; lane++) {
      require_shared(warp[lane].address, "ldmatrix");
      banks |= 1 << reinterpret_cast<uintptr_t>(warp[lane].address) / 16 % 8;
      memcpy(rows[lane], warp[lane].address, 16);
    }
    if (banks != 255) fail("ldmatrix has a bank conflict");
  }
#pragma GCC unroll 32
  for (int lane = 0; lane < 32; lane++) {
    const auto element = [&](int i) { return rows[place_in_load(TRANSPOSED, lane, i).row][place_in_load(TRANSPOSED, lane, i).column]; };
    for (int i = 0; i < 4; i++) warp[lane].result[i] = element(2 * i) | uint32_t(element(2 * i + 1)) << 16;
  }
}

}  // namespace

void synchronise(Lane (&)[32]) {}
void shuffle(Lane (&warp)[32]) {
  for (Lane& lane : warp) lane.result[0] = warp[lane.b[0]].a[0];
}
void multiply_f16(Lane (&warp)[32]) { multiply<2>(warp); }
void multiply_tf32(Lane (&warp)[32]) { multiply<1>(warp); }
void load_rows(Lane (&warp)[32]) { load<false>(warp); }
void load_columns(Lane (&warp)[32]) { load<true>(warp); }

// `operand` is A, B or C of a product, or N or T for a plain or transposed load. Returns 256 * row + column.
extern "C" __attribute__((visibility("default"))) int fragment_place(char operand, int packed, int lane, int i) {
  const Place place = operand == 'A'   ? place_in_a(packed, lane, i)
                      : operand == 'B' ? place_in_b(packed, lane, i)
                      : operand == 'C' ? place_in_c(lane, i)
                                       : place_in_load(operand == 'T', lane, i);
  return 256 * place.row + place.column;
}

}  // namespace emulator
