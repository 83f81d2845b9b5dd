// The weight types. In each, a weight is `value(code) * factor + offset`.
//
// On the device a matrix is cut into panels of 32 rows, and kept as two arrays:
//   codes    [panel][group of 32 columns], laid out as codes.cuh describes
//   headers  [panel][chunk of 256 columns][word][row]: the file's own scale bytes, end to end
// Each type offers:
//   code          weight `e` of a block of the file
//   scale_source  where in that block its i-th scale byte is
//   scale         factor and offset of the i-th run of RUN columns, from a chunk's header
#pragma once
#include "codes.cuh"

constexpr int PANEL_ROWS = 32, GROUP_COLUMNS = 32, CHUNK_COLUMNS = 256;
constexpr int CHUNK_GROUPS = CHUNK_COLUMNS / GROUP_COLUMNS;

struct Scale {
  float factor, offset;
};

struct FileBlock {
  const u8* bytes;
  // IQ3_S's 512 entries of 4 magnitudes.
  const u8* grid;

  // The n-th field of BITS bits in a byte.
  template <int BITS>
  DEVICE u32 field(int byte, int n) const { return bytes[byte] >> (n * BITS) & ((1 << BITS) - 1); }
};

template <int STRIDE>
struct Header {
  const u32* words;

  DEVICE u32 bits(int byte, int shift, int count) const {
    return words[byte / 4 * STRIDE] >> (byte % 4 * 8 + shift) & ((1 << count) - 1);
  }
  DEVICE float half(int byte) const { return from_half(bits(byte, 0, 16)); }
};

template <class C, int LEN, int BYTES, int SCALES, int RUN_ = 32>
struct Format {
  using Codes = C;
  static constexpr int BLOCK_LEN = LEN, BLOCK_BYTES = BYTES, SCALE_BYTES = SCALES, RUN = RUN_;
  static constexpr int GROUP_BYTES = C::WORDS * 128;
  static constexpr int HEADER_WORDS = (SCALES * (CHUNK_COLUMNS / LEN) + 3) / 4;

  static DEVICE int scale_source(int i) { return i; }
};

template <class C, class Stored>
struct Unscaled : Format<C, 1, sizeof(Stored), 0> {
  static DEVICE u32 code(FileBlock block, int) { return at<Stored>(block.bytes); }
};

// Blocks of 32 that start with a factor and, if SCALES is 4, an offset.
template <class C, int SCALES>
struct Simple : Format<C, 32, SCALES + 4 * C::WORDS, SCALES> {
  static DEVICE u32 code(FileBlock block, int e) {
    if constexpr (C::WORDS == 8) return block.bytes[SCALES + e] ^ 128;
    if constexpr (C::WORDS == 5) return block.field<4>(SCALES + 4 + e % 16, e / 16) | block.field<1>(SCALES + e / 8, e % 8) << 4;
    return block.field<4>(SCALES + e % 16, e / 16);
  }
  template <class H>
  static DEVICE Scale scale(H header, int i) {
    return {header.half(SCALES * i), SCALES == 4 ? header.half(SCALES * i + 2) : 0.0f};
  }
};

struct Q2K : Format<SmallIntegers<2, 0, 0>, 256, 84, 20, 16> {
  static DEVICE u32 code(FileBlock block, int e) { return block.field<2>(16 + e / 128 * 32 + e % 32, e % 128 / 32); }
  static DEVICE int scale_source(int i) { return i < 16 ? i : i + 64; }
  template <class H>
  static DEVICE Scale scale(H header, int i) {
    return {header.half(16) * header.bits(i, 0, 4), -header.half(18) * header.bits(i, 4, 4)};
  }
};

struct Q3K : Format<SmallIntegers<2, 1, 4>, 256, 110, 14, 16> {
  static DEVICE u32 code(FileBlock block, int e) {
    return block.field<2>(32 + e / 128 * 32 + e % 32, e % 128 / 32) | block.field<1>(e % 32, e / 32) << 2;
  }
  static DEVICE int scale_source(int i) { return 96 + i; }
  template <class H>
  static DEVICE Scale scale(H header, int i) {
    const int steps = header.bits(i % 8, i / 8 * 4, 4) | header.bits(8 + i % 4, i / 4 * 2, 2) << 4;
    return {header.half(12) * (steps - 32), 0.0f};
  }
};

// Q4_K, and with a HIGH bit Q5_K.
template <int HIGH>
struct Q4K : Format<SmallIntegers<4, HIGH, 0>, 256, 144 + 32 * HIGH, 16> {
  static DEVICE u32 code(FileBlock block, int e) {
    const u32 low = block.field<4>(16 + 32 * HIGH + e / 64 * 32 + e % 32, e / 32 % 2);
    return HIGH ? low | block.field<1>(16 + e % 32, e / 32) << 4 : low;
  }
  template <class H>
  static DEVICE Scale scale(H header, int i) {
    const u32 factor = i < 4 ? header.bits(4 + i, 0, 6) : header.bits(8 + i, 0, 4) | header.bits(i, 6, 2) << 4;
    const u32 offset = i < 4 ? header.bits(8 + i, 0, 6) : header.bits(8 + i, 4, 4) | header.bits(4 + i, 6, 2) << 4;
    return {header.half(0) * factor, -header.half(2) * offset};
  }
};

struct Q6K : Format<SmallIntegers<4, 2, 32>, 256, 210, 18, 16> {
  static DEVICE u32 code(FileBlock block, int e) {
    const int half = e / 128, rest = e % 128;
    return block.field<4>(64 * half + rest % 64, rest / 64) | block.field<2>(128 + 32 * half + rest % 32, rest / 32) << 4;
  }
  static DEVICE int scale_source(int i) { return 192 + i; }
  template <class H>
  static DEVICE Scale scale(H header, int i) { return {header.half(16) * i8(header.bits(i, 0, 8)), 0.0f}; }
};

struct Iq4Xs : Format<Codebook, 256, 136, 8> {
  static DEVICE u32 code(FileBlock block, int e) { return block.field<4>(8 + e / 32 * 16 + e % 16, e % 32 / 16); }
  template <class H>
  static DEVICE Scale scale(H header, int i) {
    const int steps = header.bits(4 + i / 2, i % 2 * 4, 4) | header.bits(2, 2 * i, 2) << 4;
    return {header.half(0) * (steps - 32), 0.0f};
  }
};

// Its values are the odd numbers from -15 to 15, so 4 bits hold one with no grid: 2 * (code - 8) + 1.
struct Iq3S : Format<SmallIntegers<4, 0, 8>, 256, 110, 6> {
  static DEVICE u32 code(FileBlock block, int e) {
    const u32 entry = block.bytes[2 + e / 4] | block.field<1>(66 + e / 32, e / 4 % 8) << 8;
    const u32 magnitude = block.grid[entry * 4 + e % 4];
    return (block.field<1>(74 + e / 8, e % 8) ? 15 - magnitude : 15 + magnitude) / 2;
  }
  static DEVICE int scale_source(int i) { return i < 2 ? i : 104 + i; }
  template <class H>
  static DEVICE Scale scale(H header, int i) {
    const float step = header.half(0) * (1 + 2 * header.bits(2 + i / 2, i % 2 * 4, 4));
    return {2.0f * step, step};
  }
};

// Calls `body` with a value of the type that src/layout.rs numbers `format`.
template <class Body>
DEVICE void with_format(u32 format, Body body) {
  switch (format) {
    case 0: return body(Unscaled<Floats, u32>());
    case 1: return body(Unscaled<Halves, u16>());
    case 2: return body(Unscaled<BrainFloats, u16>());
    case 3: return body(Simple<Bytes, 2>());
    case 4: return body(Simple<SmallIntegers<4, 0, 8>, 2>());
    case 5: return body(Simple<SmallIntegers<4, 0, 0>, 4>());
    case 6: return body(Simple<SmallIntegers<4, 1, 16>, 2>());
    case 7: return body(Simple<SmallIntegers<4, 1, 0>, 4>());
    case 8: return body(Q2K());
    case 9: return body(Q3K());
    case 10: return body(Q4K<0>());
    case 11: return body(Q4K<1>());
    case 12: return body(Q6K());
    case 13: return body(Simple<Codebook, 2>());
    case 14: return body(Iq4Xs());
    default: return body(Iq3S());
  }
}

struct Matrix {
  u8* codes;
  u32* headers;
  u32 format, rows, groups, chunks;

  template <class F>
  DEVICE u8* group(u32 panel, u32 index) const { return codes + (u64(panel) * groups + index) * F::GROUP_BYTES; }
  template <class F>
  DEVICE u32* header(u32 panel, u32 chunk, u32 row) const {
    return headers + (u64(panel) * chunks + chunk) * (F::HEADER_WORDS * PANEL_ROWS) + row;
  }
};
