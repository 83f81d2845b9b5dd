// Runs a grid on the CPU. Each CUDA thread is a fiber, and blocks run one after another.
#pragma once
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace emulator {

struct Dimensions {
  unsigned x, y, z;
};
extern Dimensions threadIdx, blockIdx, blockDim, gridDim;

struct Kernel {
  std::string name;
  void (*call)(void* const* arguments);
  std::vector<size_t> parameter_sizes;
};
std::map<std::string, Kernel>& kernels();

void run_grid(const Kernel& kernel, Dimensions grid, unsigned threads, size_t shared_bytes, void* const* arguments);

// Ends the process over something that a GPU would get silently wrong, naming the running thread.
[[noreturn]] void fail(const char* format, ...) __attribute__((format(printf, 1, 2)));

// A lane's part in an instruction of the whole warp.
struct Lane {
  uint32_t a[4], b[2], result[4];
  const void* address;
};
using Instruction = void (*)(Lane (&warp)[32]);

extern Lane* running_lane;
inline Lane& this_lane() { return *running_lane; }
// Returns once all 32 lanes have asked for the instruction, and it has run.
void warp_instruction(Instruction instruction);
void sync_block();
// For a warp that waits for what another one does. A round in which none notes progress is a deadlock.
void let_other_warps_run();
void note_progress();
void await_previous_kernel();

class Guarded;
// One declaration of shared memory. It is NaN again for each block.
class SharedSite {
 public:
  void* get(size_t bytes);

 private:
  Guarded* memory = nullptr;
  uint64_t block = 0;
};
unsigned char* dynamic_shared();
void require_shared(const void* address, const char* instruction);

// The target of a copy is garbage from its start until the wait that covers it.
void start_copy(void* to, const void* from);
void commit_copies();
void finish_copies(unsigned pending);

}  // namespace emulator
