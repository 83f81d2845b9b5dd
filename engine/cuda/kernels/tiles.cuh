// The input of a prefill's matmul, as `stage_prefill` writes it.
#pragma once
#include "common.cuh"

// A row's 32 columns of one group, as f16.
constexpr u32 LINE_BYTES = 64;

// A line has four pieces of 16 bytes. Word q of piece p holds columns 8 * q + 2 * p and the next, which is
// the order in which tensor cores meet the weights. The swizzle puts a piece of 8 lines into different banks.
DEVICE u32 piece_offset(u32 row, u32 piece) { return row * LINE_BYTES + (piece ^ row / 2 % 4) * 16; }

struct TiledInput {
  // [group][padded_rows] lines. A tile may reach past a group's last, and past the last group's.
  u8* lines;
  // For each row, with the norm's divisor.
  float* scales;
  u32 rows, padded_rows;

  DEVICE u8* group(u32 index) const { return lines + u64(index) * padded_rows * LINE_BYTES; }
};
