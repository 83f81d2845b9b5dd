#include "scheduler.h"

#include <signal.h>
#include <unistd.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <utility>

#include "memory.h"
#include "settings.h"

// Saves the registers that a callee must keep, and continues on another stack. swapcontext would make a
// system call each time.
extern "C" void switch_stack(void** saved, void* next);
asm(R"(
  .text
  .local switch_stack
switch_stack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
)");

namespace emulator {

Dimensions threadIdx, blockIdx, blockDim, gridDim;
Lane* running_lane;

namespace {

constexpr size_t STACK_BYTES = 64 << 10;

struct Copy {
  void* to;
  const void* from;
  unsigned commit;
};

struct Fiber {
  void* stack_pointer = nullptr;
  // What it waits at: an instruction of the warp, or one of the marks below.
  Instruction stopped_at;
  unsigned commits;
  std::vector<Copy> copies;
};
const Instruction BARRIER = reinterpret_cast<Instruction>(1), FINISHED = reinterpret_cast<Instruction>(2),
                  YIELDED = reinterpret_cast<Instruction>(3);

Fiber fibers[1024];
Lane lanes[32][32];
void* scheduler_stack;
// +1 or -1, from one lane to the next.
int direction;

const Kernel* running;
void* const* running_arguments;
uint64_t block_serial;
bool awaited_previous, progressed;
unsigned char* block_shared;
size_t block_shared_bytes;

// The lane that starts or continues: the first from `lane` on that has not finished.
void resume_from(int lane, void** saved) {
  const unsigned warp = threadIdx.x / 32;
  while (unsigned(lane) < 32 && fibers[warp * 32 + lane].stopped_at == FINISHED) lane += direction;
  if (unsigned(lane) >= 32) return switch_stack(saved, scheduler_stack);
  threadIdx.x = warp * 32 + lane;
  running_lane = &lanes[warp][lane];
  switch_stack(saved, fibers[threadIdx.x].stack_pointer);
}

void stop_at(Instruction instruction) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.stopped_at = instruction;
  resume_from(int(threadIdx.x % 32) + direction, &fiber.stack_pointer);
}

[[noreturn]] void fiber_main() {
  for (;;) {
    running->call(running_arguments);
    stop_at(FINISHED);
  }
}

void give_stack(unsigned thread) {
  // Staggered, or the tops of a warp's stacks would share a few cache sets.
  void** top = reinterpret_cast<void**>((new Guarded(STACK_BYTES))->data() + STACK_BYTES - thread % 32 * 448);
  top[-2] = reinterpret_cast<void*>(fiber_main);
  fibers[thread].stack_pointer = top - 8;
}

// A warp runs alone up to the next barrier, which is the largest skew that hardware may have. Returns
// the mark that it stopped at.
Instruction run_warp(unsigned warp) {
  Fiber* const first = fibers + warp * 32;
  const auto count = [&](Instruction at) { return std::count_if(first, first + 32, [&](Fiber& f) { return f.stopped_at == at; }); };
  if (count(FINISHED) == 32) return FINISHED;
  for (;;) {
    threadIdx.x = warp * 32;
    resume_from(direction > 0 ? 0 : 31, &scheduler_stack);
    const Instruction instruction = first->stopped_at;
    if (instruction == BARRIER || instruction == FINISHED) {
      if (count(BARRIER) + count(FINISHED) < 32) fail("only some lanes reach an instruction of the whole warp");
      return count(BARRIER) > 0 ? BARRIER : FINISHED;
    }
    if (count(instruction) < 32) fail("only some lanes reach an instruction of the whole warp");
    if (instruction == YIELDED) return YIELDED;
    instruction(lanes[warp]);
  }
}

void run_block() {
  for (unsigned thread = 0; thread < blockDim.x; thread++) {
    Fiber& fiber = fibers[thread];
    if (!fiber.stack_pointer) give_stack(thread);
    fiber.stopped_at = nullptr, fiber.commits = 0;
    fiber.copies.clear();
  }
  awaited_previous = false;
  const unsigned warps = blockDim.x / 32;
  for (;;) {
    std::vector<Instruction> marks(warps, YIELDED);
    for (progressed = true; std::ranges::count(marks, YIELDED);) {
      if (!std::exchange(progressed, false)) fail("the warps wait for each other for ever");
      for (unsigned i = 0; i < warps; i++) {
        if (marks[i] == YIELDED) marks[i] = run_warp(direction > 0 ? i : warps - 1 - i);
      }
    }
    const unsigned waiting = std::ranges::count(marks, BARRIER);
    if (waiting == 0) break;
    if (waiting < warps) fail("only some warps reach a barrier");
  }
  if (!awaited_previous) fail("the block never awaited the previous kernel");
}

// While it lives, a fault is reported as the running kernel's.
class FaultReporter {
 public:
  FaultReporter() {
    // The host's own signal stack is too small to print from.
    static Guarded* const memory = new Guarded(256 << 10);
    const stack_t stack = {memory->data(), 0, memory->size()};
    sigaltstack(&stack, &host_stack);
    struct sigaction action = {};
    action.sa_sigaction = [](int, siginfo_t* info, void*) { fail("invalid access at %p", info->si_addr); };
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGSEGV, &action, &host_action);
  }
  ~FaultReporter() {
    sigaction(SIGSEGV, &host_action, nullptr);
    sigaltstack(&host_stack, nullptr);
  }

 private:
  stack_t host_stack;
  struct sigaction host_action;
};

}  // namespace

std::map<std::string, Kernel>& kernels() {
  static std::map<std::string, Kernel> all;
  return all;
}

void run_grid(const Kernel& kernel, Dimensions grid, unsigned threads, size_t shared_bytes, void* const* arguments) {
  static std::map<size_t, SharedSite> dynamic_sites;
  static const std::string sabotaged = setting("WRONG_KERNEL");
  const bool skips_first_block = !sabotaged.empty() && kernel.name.starts_with(sabotaged);
  const FaultReporter reporter;
  direction = reversed() ? -1 : 1;
  running = &kernel, running_arguments = arguments;
  gridDim = grid, blockDim = {threads, 1, 1};
  const size_t blocks = size_t(grid.x) * grid.y * grid.z;
  for (size_t i = 0; i < blocks; i++) {
    const size_t block = direction > 0 ? i : blocks - 1 - i;
    if (block == 0 && skips_first_block) continue;
    blockIdx = {unsigned(block % grid.x), unsigned(block / grid.x % grid.y), unsigned(block / grid.x / grid.y)};
    block_serial++;
    block_shared_bytes = shared_bytes;
    block_shared = shared_bytes ? static_cast<unsigned char*>(dynamic_sites[shared_bytes].get(shared_bytes)) : nullptr;
    run_block();
  }
  running = nullptr;
}

void fail(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fputs("CUDA emulator: ", stderr);
  vfprintf(stderr, format, arguments);
  if (running) {
    fprintf(stderr, " (%s, block %u,%u,%u, thread %u)", running->name.c_str(), blockIdx.x, blockIdx.y, blockIdx.z, threadIdx.x);
  }
  fputc('\n', stderr);
  _exit(86);
}

void warp_instruction(Instruction instruction) { stop_at(instruction); }
void sync_block() { stop_at(BARRIER); }
void let_other_warps_run() { stop_at(YIELDED); }
void note_progress() { progressed = true; }
void await_previous_kernel() { awaited_previous = true; }

void* SharedSite::get(size_t bytes) {
  if (!memory) memory = new Guarded(bytes);
  if (block != block_serial) memset(memory->data(), 0xff, bytes);
  block = block_serial;
  return memory->data();
}

unsigned char* dynamic_shared() { return block_shared; }

void require_shared(const void* address, const char* instruction) {
  const size_t offset = static_cast<const unsigned char*>(address) - block_shared;
  if (offset % 16 || offset >= block_shared_bytes) fail("%s needs an aligned address in dynamic shared memory", instruction);
}

void start_copy(void* to, const void* from) {
  require_shared(to, "cp.async");
  if (reinterpret_cast<uintptr_t>(from) % 16) fail("cp.async needs an aligned source");
  // Faults now if the source is out of bounds, even if nobody waits for the copy.
  (void)*static_cast<const volatile char*>(from);
  memset(to, 0xff, 16);
  Fiber& fiber = fibers[threadIdx.x];
  fiber.copies.push_back({to, from, fiber.commits});
}

void commit_copies() { fibers[threadIdx.x].commits++; }

void finish_copies(unsigned pending) {
  Fiber& fiber = fibers[threadIdx.x];
  auto copy = fiber.copies.begin();
  for (; copy != fiber.copies.end() && copy->commit + pending < fiber.commits; ++copy) memcpy(copy->to, copy->from, 16);
  fiber.copies.erase(fiber.copies.begin(), copy);
}

}  // namespace emulator
