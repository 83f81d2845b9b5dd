// Puts weights into the layout of formats.cuh, and looks rows up in it.
#include "batch.cuh"
#include "formats.cuh"

template <class F>
struct FileRows {
  const u8 *bytes, *grid;
  u32 rows, columns;

  DEVICE FileBlock block(u32 row, u32 column) const {
    return {bytes + (u64(row) * (columns / F::BLOCK_LEN) + column / F::BLOCK_LEN) * F::BLOCK_BYTES, grid};
  }
};

template <class F>
DEVICE void repack_codes(FileRows<F> file, u32 first_row, u32 first_column, u8* group) {
  using Codes = typename F::Codes;
  u32 words[Codes::WORDS] = {};
  UNROLL for (int row = 0; row < 4; row++) {
    // The last row stands in for those that pad the panel, whose products nobody stores.
    const u32 file_row = smaller(first_row + 4 * quad_id() + row, file.rows - 1);
    UNROLL for (int column = 0; column < 8; column++) {
      const u32 file_column = first_column + 8 * quad_lane() + column;
      u64 code = F::code(file.block(file_row, file_column), file_column % F::BLOCK_LEN);
      UNROLL for (int part = 0; part < Codes::PARTS; part++) {
        const Field to = Codes::field(row, column, part);
        words[to.word] |= u32(code & ((1ull << to.bits) - 1)) << to.shift;
        code >>= to.bits;
      }
    }
  }
  UNROLL for (int i = 0; i < Codes::WORDS; i++) at<u32>(group + word_offset<Codes::WORDS>(i, lane_id())) = words[i];
}

template <class F>
DEVICE void repack_header_word(FileRows<F> file, u32 row, u32 first_column, u32 word, u32* header) {
  u32 value = 0;
  UNROLL for (u32 i = 0; i < 4; i++) {
    const u32 byte = word * 4 + i, offset = byte / F::SCALE_BYTES * F::BLOCK_LEN;
    if (offset < CHUNK_COLUMNS && first_column + offset < file.columns) {
      const FileBlock block = file.block(smaller(row, file.rows - 1), first_column + offset);
      value |= u32(block.bytes[F::scale_source(byte % F::SCALE_BYTES)]) << (8 * i);
    }
  }
  header[word * PANEL_ROWS] = value;
}

// Grid: chunks by panels. `bytes` holds `rows` of the file's rows, from panel `first_panel` on.
KERNEL(256, 1) repack(const u8* bytes, const u8* grid, u32 rows, u32 first_panel, Matrix matrix) {
  const u32 chunk = blockIdx.x, panel = first_panel + blockIdx.y, first_row = blockIdx.y * PANEL_ROWS;
  const u32 group = chunk * CHUNK_GROUPS + warp_id();
  await_previous_kernel();
  with_format(matrix.format, [&](auto format) {
    using F = decltype(format);
    const FileRows<F> file = {bytes, grid, rows, matrix.groups * GROUP_COLUMNS};
    if (group < matrix.groups) repack_codes(file, first_row, group * GROUP_COLUMNS, matrix.group<F>(panel, group));
    if constexpr (F::HEADER_WORDS > 0) {
      if (warp_id() < F::HEADER_WORDS) {
        repack_header_word(file, first_row + lane_id(), chunk * CHUNK_COLUMNS, warp_id(), matrix.header<F>(panel, chunk, lane_id()));
      }
    }
  });
}

template <class F>
DEVICE float exact_weight(const Matrix& matrix, u32 row, u32 column) {
  using Codes = typename F::Codes;
  const u32 panel = row / PANEL_ROWS, lane = row % PANEL_ROWS / 4 * 4 + column % GROUP_COLUMNS / 8;
  const u8* group = matrix.group<F>(panel, column / GROUP_COLUMNS);
  u64 code = 0;
  UNROLL for (int part = Codes::PARTS - 1; part >= 0; part--) {
    const Field from = Codes::field(row % 4, column % 8, part);
    const u32 word = at<u32>(group + word_offset<Codes::WORDS>(from.word, lane));
    code = code << from.bits | (word >> from.shift & ((1ull << from.bits) - 1));
  }
  if constexpr (F::HEADER_WORDS > 0) {
    const Header<PANEL_ROWS> header = {matrix.header<F>(panel, column / CHUNK_COLUMNS, row % PANEL_ROWS)};
    const Scale scale = F::scale(header, column % CHUNK_COLUMNS / F::RUN);
    return Codes::value(code) * scale.factor + scale.offset;
  }
  return Codes::value(code);
}

// Grid: batch rows by chunks.
KERNEL(256, 1) embed(const Batch* batch, const u32* registers, Matrix table, float* out) {
  const u32 row = blockIdx.x, column = blockIdx.y * CHUNK_COLUMNS + threadIdx.x, width = table.groups * GROUP_COLUMNS;
  await_previous_kernel();
  if (row >= batch->row_count || column >= width) return;
  const u32 token = smaller(batch->row(row).resolve_token(registers), table.rows - 1);
  with_format(table.format, [&](auto format) {
    out[u64(row) * width + column] = exact_weight<decltype(format)>(table, token, column);
  });
}
