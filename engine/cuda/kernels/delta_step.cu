// Gated DeltaNet, a row at a time. Replayed and new rows go through the same instructions, so a row's
// bits do not depend on how the rows before it were committed.
#include "delta.cuh"

// A value head's channels: its query, key and value.
constexpr u32 HEAD_CHANNELS = 3 * HEAD;
constexpr u32 STATE_WARPS = HEAD / 16;

struct alignas(16) StepRows {
  // The window, the replayed rows, then the span's. A row's output replaces its value.
  float lines[WINDOW + 2 * STEP_ROWS][HEAD_CHANNELS];
  // The next window and log, as they were before the convolution.
  float kept[WINDOW + STEP_ROWS][HEAD_CHANNELS];
  float output_gates[STEP_ROWS][HEAD];
  Gates gates[2 * STEP_ROWS];
  u32 arrived_last;
};

// The state's product with a query or key, for the lane's two values.
DEVICE float2 project(const StateRows& state, const float* vector) {
  float2 sums[2] = {};
  UNROLL for (u32 i = 0; i < HEAD / 16; i++) {
    const float4 x = at<float4>(vector + 16 * i + 4 * quad_lane());
    sums[i % 2] = {dot(state.patches[i].upper, x, sums[i % 2].x), dot(state.patches[i].lower, x, sums[i % 2].y)};
  }
  return {warp_reduce<Sum, 4>(sums[0].x + sums[1].x), warp_reduce<Sum, 4>(sums[0].y + sums[1].y)};
}

DEVICE void advance(StateRows& state, float* line, Gates gates, bool has_output) {
  const float* key = line + HEAD;
  float* value = line + 2 * HEAD + 16 * warp_id() + quad_id();
  const float decay = fast_exp2(gates.log_decay * LOG2_E);
  const float2 wanted = {value[0], value[8]}, known = project(state, key);
  const float upper = gates.beta * fmaf(-decay, known.x, wanted.x), lower = gates.beta * fmaf(-decay, known.y, wanted.y);
  UNROLL for (u32 i = 0; i < HEAD / 16; i++) {
    const float4 k = at<float4>(key + 16 * i + 4 * quad_lane());
    const auto update = [&](float4& s, float change) {
      s = {fmaf(k.x, change, s.x * decay), fmaf(k.y, change, s.y * decay), fmaf(k.z, change, s.z * decay), fmaf(k.w, change, s.w * decay)};
    };
    update(state.patches[i].upper, upper);
    update(state.patches[i].lower, lower);
  }
  if (!has_output) return;
  const float2 output = project(state, line);
  sync_warp();
  if (quad_lane() == 0) value[0] = output.x, value[8] = output.y;
}

// Grid: value heads by spans. With no `layer.qkv` it only settles, and needs only `layer.conv`.
SHARED_BYTES(delta_step, sizeof(StepRows));
KERNEL(HEAD_CHANNELS, 1) delta_step(const Batch* batch, Recurrent memory, DeltaLayer layer, u32* arrivals, Staging staging) {
  if (blockIdx.y >= batch->span_count) return await_previous_kernel();
  const Span& span = batch->spans[blockIdx.y];
  const u32 head = blockIdx.x, key_head = memory.key_head(head), slot = span.slot, thread = threadIdx.x;
  const bool fresh = layer.qkv && span.position == 0;
  const u32 rows = layer.qkv ? span.rows : 0, replayed = fresh ? 0 : span.replay, total = replayed + rows;
  const u32 committed = span.commit ? total : replayed;
  const bool changes = fresh || committed > 0, is_value = thread >= 2 * HEAD;
  const u32 channel = (thread / HEAD * memory.key_heads + (is_value ? head : key_head)) * HEAD + thread % HEAD;
  float* state_rows = memory.state(slot, head) + warp_id() * 16 * HEAD;
  // While the projection before it ends, ask for everything that has left L2 since the last step.
  if (total > 0) {
    for (u32 i = thread * 16; i < HEAD * HEAD; i += HEAD_CHANNELS * 16) prefetch(memory.state(slot, head) + i);
    for (u32 i = 0; i < WINDOW + replayed; i++) prefetch((i < WINDOW ? memory.window(slot, i) : memory.log(slot, i - WINDOW)) + channel);
  }
  if (rows > 0 && thread < HEAD) prefetch(layer.norm_weight + thread);
  if (rows > 0 && thread == 0) prefetch(layer.decay + head), prefetch(layer.dt_bias + head);
  Convolution convolution = {at<float4>(layer.conv + 4 * channel), {}};
  await_previous_kernel();
  if (total == 0 && !fresh) return;

  StepRows& shared = at<StepRows>(dynamic_shared());
  StateRows state;
  if (warp_id() < STATE_WARPS && !fresh) state.load(state_rows);
  const auto logged_gates = [&](u32 row) -> Gates& { return at<Gates>(memory.log(slot, row) + memory.channels() + 2 * head); };
  const auto source = [&](u32 line) -> const float* {
    if (line < WINDOW) return memory.window(slot, line);
    if (line < WINDOW + replayed) return memory.log(slot, line - WINDOW);
    return layer.qkv + u64(span.first_row + line - WINDOW - replayed) * memory.channels();
  };
  for (u32 i = thread; i < (WINDOW + total) * (HEAD_CHANNELS / 4); i += HEAD_CHANNELS) {
    const u32 line = i / (HEAD_CHANNELS / 4), column = i % (HEAD_CHANNELS / 4) * 4;
    const u32 from = (column / HEAD * memory.key_heads + (column >= 2 * HEAD ? head : key_head)) * HEAD + column % HEAD;
    copy_async_or_zero(&shared.lines[line][column], source(line) + from, !fresh || line >= WINDOW);
  }
  commit_copies();
  if (thread < total) {
    shared.gates[thread] = thread < replayed ? logged_gates(thread) : layer.gates(span.first_row + thread - replayed, head, memory.value_heads);
  }
  await_copies<0>();
  sync_block();

  const u32 logged = span.commit ? 0 : rows;
  for (u32 i = 0; i < WINDOW + logged; i++) shared.kept[i][thread] = shared.lines[committed + i][thread];
  if (thread < logged) logged_gates(thread) = shared.gates[replayed + thread];
  UNROLL_BY(1) for (u32 line = 0; line < WINDOW + total; line++) {
    convolution.push(shared.lines[line][thread]);
    shared.lines[line][thread] = convolution.output();
  }
  sync_block();
  UNROLL_BY(1) for (u32 i = warp_id(); i < 2 * total; i += warp_count()) normalize_head(shared.lines[WINDOW + i / 2] + i % 2 * HEAD, i % 2 == 0);
  sync_block();

  if (warp_id() < STATE_WARPS) {
    UNROLL_BY(1) for (u32 row = 0;; row++) {
      if (row == committed && changes) state.store(state_rows);
      if (row == total) break;
      advance(state, shared.lines[WINDOW + row], shared.gates[row], row >= replayed);
    }
  } else {
    // The other warps use the time for what has to wait on memory.
    const u32 column = thread - 2 * HEAD;
    UNROLL_BY(4) for (u32 row = 0; row < rows; row++) {
      shared.output_gates[row][column] = layer.output_gate(span.first_row + row, head, memory.value_heads, column);
    }
    if (column == 0) shared.arrived_last = arrive(arrivals + blockIdx.y * memory.key_heads + key_head, memory.heads_per_key());
  }
  sync_block();
  // Several value heads read a key head's window and log, so the last to have done so rewrites them.
  if (shared.arrived_last || is_value) {
    for (u32 i = 0; changes && i < WINDOW; i++) memory.window(slot, i)[channel] = shared.kept[i][thread];
    for (u32 i = 0; i < logged; i++) memory.log(slot, i)[channel] = shared.kept[WINDOW + i][thread];
  }
  UNROLL_BY(1) for (u32 row = warp_id(); row < rows; row += warp_count()) {
    const auto gate = [&](u32 column) { return shared.output_gates[row][column]; };
    layer.finish_head(shared.lines[WINDOW + replayed + row] + 2 * HEAD, gate, span.first_row + row, head, memory.value_heads, staging);
  }
}
