// How the codes of a group (32 rows by 32 columns) are spread over the lanes of a warp.
//
// A lane holds rows 4 * quad .. + 4 and columns 8 * quad_lane .. + 8, which are the operands that it
// gives to the tensor cores. Below, `row` (0-3) and `column` (0-7) count within the lane's share.
// Each kind of code offers:
//   WORDS   32-bit words a lane, which is also bits a weight
//   field   where a code's bits are; `part` 1 is the high part of a code in two parts
//   value   a code as an exact number
//   pair    columns 2 * pair and 2 * pair + 1 as f16, from registers and in few instructions
#pragma once
#include "common.cuh"

struct Field {
  int word, shift, bits;
};

// A lane's words lie in runs of 4, 2 and 1, so that a warp reads each run with one coalesced load.
template <int WORDS>
DEVICE u32 word_offset(int word, u32 lane) {
  const int run = word < WORDS / 4 * 4 ? 4 : word < WORDS / 2 * 2 ? 2 : 1;
  return (word / run * run * 32 + lane * run + word % run) * 4;
}

template <int WORDS>
DEVICE void load_words(u32 (&words)[WORDS], const u8* group) {
  UNROLL for (int i = 0; i + 4 <= WORDS; i += 4) {
    const uint4 run = at<uint4>(group + word_offset<WORDS>(i, lane_id()));
    words[i] = run.x, words[i + 1] = run.y, words[i + 2] = run.z, words[i + 3] = run.w;
  }
  if constexpr (WORDS % 4 >= 2) {
    constexpr int i = WORDS / 4 * 4;
    const uint2 run = at<uint2>(group + word_offset<WORDS>(i, lane_id()));
    words[i] = run.x, words[i + 1] = run.y;
  }
  if constexpr (WORDS % 2) words[WORDS - 1] = at<u32>(group + word_offset<WORDS>(WORDS - 1, lane_id()));
}

// Integers of LOW + HIGH bits, less ZERO. Dropped into the mantissa of the f16 1024 at bit 0, or of 64
// at bit 4, a code adds itself to that number. Pairs alternate between the two, and so share shifts.
template <int LOW, int HIGH, int ZERO>
struct SmallIntegers {
  static constexpr int WORDS = LOW + HIGH, PARTS = HIGH ? 2 : 1;

  static DEVICE Field field(int row, int column, int part) {
    const int bits = part ? HIGH : LOW, pair = row * 4 + column / 2;
    const int slot = pair % (16 / bits), bit = slot / 2 * bits;
    return {part * LOW + pair / (16 / bits), column % 2 * 16 + bit / 4 * 8 + slot % 2 * 4 + bit % 4, bits};
  }
  static DEVICE float value(u32 code) { return int(code) - ZERO; }
  static DEVICE half2 pair(const u32 (&words)[WORDS], int row, int pair) {
    const int base = pair % 2 * 4;
    const half2 carrier = base ? 0x54005400 : 0x64006400;
    half2 result = carrier;
    UNROLL for (int part = 0; part < PARTS; part++) {
      const Field from = field(row, 2 * pair, part);
      const int to = base + part * LOW;
      const u32 word = words[from.word];
      const u32 moved = from.shift >= to ? word >> (from.shift - to) : word << (to - from.shift);
      result = and_or(moved, ((1u << from.bits) - 1) * 0x10001 << to, result);
    }
    return half2_subtract(result, carrier + (ZERO * 0x10001 << base));
  }
};

template <int BITS>
struct InOrder {
  static constexpr int WORDS = BITS, PARTS = 1;

  static DEVICE Field field(int row, int column, int) {
    const int bit = (row * 8 + column) * BITS;
    return {bit / 32, bit % 32, BITS};
  }
};

// Integers of 8 bits, less 128.
struct Bytes : InOrder<8> {
  static DEVICE float value(u32 code) { return int(code) - 128; }
  static DEVICE half2 pair(const u32 (&words)[8], int row, int pair) {
    return centred_bytes(words[row * 2 + pair / 2], pair % 2);
  }
};

// Indices into IQ4's 16 values.
struct Codebook : InOrder<4> {
  // threadIdx.y is zero. It keeps a constant in a register, which the assembler would refill before each use.
  static DEVICE u32 in_register(u32 constant) { return constant + threadIdx.y; }

  // The values, plus 128, of the four lowest indices in `codes`. A permute looks among 8 magnitudes, and for an
  // index from 8 on gives their sign, which is zero. The indices' complement serves the upper half; as a
  // product it stays off the integer pipe, which bounds this type.
  static DEVICE u32 look_up(u32 codes) {
    const u32 negative = permute_bytes(in_register(0x4153687f), 0x0a162331, codes);
    const u32 positive = permute_bytes(in_register(0x35455971), 0x010d1926, codes * in_register(~0u) - 1);
    return positive - negative + 0x80808080;
  }
  static DEVICE float value(u32 code) { return int(look_up(code) & 255) - 128; }
  static DEVICE half2 pair(const u32 (&words)[4], int row, int pair) {
    return centred_bytes(look_up(words[row] >> (pair / 2 * 16)), pair % 2, in_register(BYTE_CARRIER));
  }
};

struct Halves : InOrder<16> {
  static DEVICE float value(u32 code) { return from_half(code); }
  static DEVICE half2 pair(const u32 (&words)[16], int row, int pair) { return words[row * 4 + pair]; }
};

struct BrainFloats : InOrder<16> {
  static DEVICE float value(u32 code) { return float_of(code << 16); }
  static DEVICE half2 pair(const u32 (&words)[16], int row, int pair) {
    const u32 word = words[row * 4 + pair];
    return to_half2(float_of(word << 16), float_of(word & 0xffff0000));
  }
};

struct Floats : InOrder<32> {
  static DEVICE float value(u32 code) { return float_of(code); }
  static DEVICE half2 pair(const u32 (&words)[32], int row, int pair) {
    return to_half2(float_of(words[row * 8 + 2 * pair]), float_of(words[row * 8 + 2 * pair + 1]));
  }
};
