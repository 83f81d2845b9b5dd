// A batch as src/batch.rs encodes it. It lives in device memory, so that one graph serves every step.
#pragma once
#include "common.cuh"

constexpr u32 STEP_ROWS = 16;
constexpr u32 MAX_SPANS = 8;
constexpr u32 PAGE_TOKENS = 64;

struct Row {
  u32 token, token_is_register, source, target, result_register, span, position;

  DEVICE u32 resolve_token(const u32* registers) const { return token_is_register ? registers[token] : token; }
};

struct Adjustment {
  u32 token, count;
  float bias;
};

struct Span {
  u64 seed;
  u32 first_row, rows, position, slot, replay, commit;
  // Offsets in bytes from the start of the batch.
  u32 pages_at, adjustments_at;
  u32 adjustment_count, top_k;
  float temperature, top_p, min_p, repetition_penalty, presence_penalty, frequency_penalty;
};

// The rows follow directly.
struct Batch {
  u32 row_count, span_count;
  Span spans[MAX_SPANS];

  DEVICE const Row& row(u32 index) const { return behind<Row>(sizeof(Batch))[index]; }
  DEVICE const u32* pages(const Span& span) const { return behind<u32>(span.pages_at); }
  DEVICE const Adjustment* adjustments(const Span& span) const { return behind<Adjustment>(span.adjustments_at); }

  template <class T>
  DEVICE const T* behind(u32 offset) const {
    return reinterpret_cast<const T*>(reinterpret_cast<const u8*>(this) + offset);
  }
};
