// Instructions that a whole warp runs together.
#pragma once
#include "scheduler.h"

namespace emulator {

void synchronise(Lane (&warp)[32]);
// result[0] is a[0] of lane b[0].
void shuffle(Lane (&warp)[32]);
// mma.sync: result += a * b
void multiply_f16(Lane (&warp)[32]);
void multiply_tf32(Lane (&warp)[32]);
// ldmatrix.x4, plain and transposed.
void load_rows(Lane (&warp)[32]);
void load_columns(Lane (&warp)[32]);

}  // namespace emulator
