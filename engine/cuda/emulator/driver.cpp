// The calls of libcuda that src/driver uses. Work is put off until something waits for it, so a missing
// wait, or early reuse of pinned memory, gives wrong results here as it might on a GPU.
#include <unistd.h>

#include <chrono>
#include <cstring>
#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <sstream>

#include "memory.h"
#include "scheduler.h"
#include "settings.h"

using namespace emulator;

namespace {

enum Status {
  SUCCESS = 0,
  INVALID_VALUE = 1,
  OUT_OF_MEMORY = 2,
  NOT_INITIALIZED = 3,
  NO_DEVICE = 100,
  INVALID_DEVICE = 101,
  INVALID_CONTEXT = 201,
  NO_BINARY_FOR_GPU = 209,
  INVALID_HANDLE = 400,
  NOT_FOUND = 500,
  ILLEGAL_ADDRESS = 700,
  CAPTURE_UNSUPPORTED = 900,
};

// Those of sm_86, sm_89 and sm_120, the smallest that the kernels run on.
constexpr size_t SHARED_RESERVED = 1 << 10, SHARED_BY_DEFAULT = 48 << 10;

struct Device {
  size_t total, used = 0;
  bool has_faulted = false;
};

std::vector<Device>& devices() {
  static std::vector<Device> all = [] {
    std::vector<Device> all;
    std::istringstream sizes(setting("MEMORY", "8192"));
    for (std::string size; getline(sizes, size, ',') && size != "none";) all.push_back({std::stoull(size) << 20});
    return all;
  }();
  return all;
}

int capability() { return std::stoi(setting("CAPABILITY", "86")); }
size_t shared_per_processor() { return (capability() == 90 ? 228 : 100) << 10; }

using Work = std::function<void()>;
using Graph = std::vector<Work>;
using Clock = std::chrono::steady_clock;

struct Event {
  uint64_t after = 0;
  Clock::time_point time;
};

struct Context;
struct Function {
  const Context* context;
  const Kernel* kernel;
  size_t max_threads, static_shared, max_dynamic_shared;
};

class Allocations {
 public:
  char* add(size_t size) {
    auto memory = std::make_unique<Guarded>(size);
    char* start = memory->data();
    by_start[start] = std::move(memory);
    return start;
  }
  // Returns its size, or zero if there is none.
  size_t remove(const char* start) {
    const auto node = by_start.extract(start);
    return node ? node.mapped()->size() : 0;
  }
  bool hold(const char* address, size_t size) const {
    const auto next = by_start.upper_bound(address);
    return next != by_start.begin() && std::prev(next)->second->holds(address, size);
  }

 private:
  std::map<const char*, std::unique_ptr<Guarded>> by_start;
};

// It has a single stream, whose handle is the context's.
struct Context {
  Device* device;
  size_t used = 0;
  bool broken = false;
  Allocations memory, pinned;
  std::list<std::string> modules;
  std::list<Function> functions;
  std::list<Event> events;
  std::deque<Work> queue;
  uint64_t finished = 0;
  std::optional<Graph> capture;

  Status enqueue(Work work) {
    if (capture) capture->push_back(std::move(work));
    else queue.push_back(std::move(work));
    return SUCCESS;
  }
  Status finish(uint64_t count = ~0ull) {
    if (capture) return CAPTURE_UNSUPPORTED;
    for (; finished < count && !queue.empty() && !broken; finished++, queue.pop_front()) queue.front()();
    return broken ? ILLEGAL_ADDRESS : SUCCESS;
  }
  void fault() { broken = device->has_faulted = true; }
};

std::mutex driver_lock;
thread_local Context* current;

// The driver serves only the process that started it.
bool was_forked() {
  static const pid_t starter = getpid();
  return getpid() != starter;
}

Status inject_failure(bool is_graph) {
  static const std::string trigger = setting("FAIL_FILE");
  static long graphs_left = std::stol(setting("FAIL_AFTER", "0"));
  if ((is_graph && --graphs_left == 0) || (!trigger.empty() && unlink(trigger.c_str()) == 0)) current->fault();
  return current->broken ? ILLEGAL_ADDRESS : SUCCESS;
}

// The number after the next `marker` in PTX, from `position` on.
std::optional<size_t> number_after(const std::string& ptx, const char* marker, size_t position = 0) {
  position = ptx.find(marker, position);
  if (position == ptx.npos) return {};
  return atol(&ptx[position + strlen(marker)]);
}

struct LaunchConfig {
  Dimensions grid, block;
  unsigned shared_bytes;
  Context* stream;
  const void* attributes;
  unsigned attribute_count;
};

}  // namespace

#define CALL extern "C" __attribute__((visibility("default"))) Status
#define LOCKED const std::lock_guard lock(driver_lock)
#define IN_CONTEXT                      \
  LOCKED;                               \
  if (!current) return INVALID_CONTEXT; \
  if (current->broken) return ILLEGAL_ADDRESS
#define ON_STREAM(stream) \
  IN_CONTEXT;             \
  if (stream != current) return INVALID_HANDLE

CALL cuInit(unsigned) { return was_forked() ? NOT_INITIALIZED : devices().empty() ? NO_DEVICE : SUCCESS; }
CALL cuDriverGetVersion(int* version) { return *version = std::stoi(setting("DRIVER", "12080")), SUCCESS; }
CALL cuGetErrorString(Status status, const char** text) {
  *text = status == ILLEGAL_ADDRESS ? "an illegal memory access was encountered" : "the emulator refused a call";
  return SUCCESS;
}

CALL cuDeviceGetCount(int* count) { return *count = devices().size(), SUCCESS; }
CALL cuDeviceGet(int* device, int ordinal) { return *device = ordinal, size_t(ordinal) < devices().size() ? SUCCESS : INVALID_DEVICE; }
CALL cuDeviceGetName(char* name, int size, int) { return snprintf(name, size, "Emulator, not a GPU"), SUCCESS; }
CALL cuDeviceGetUuid(char* uuid, int device) { return memset(uuid, device, 16), SUCCESS; }
CALL cuDeviceTotalMem_v2(size_t* bytes, int device) { return *bytes = devices()[device].total, SUCCESS; }
CALL cuDeviceGetAttribute(int* value, int attribute, int) {
  switch (attribute) {
    case 16: return *value = std::stoi(setting("PROCESSORS", "4")), SUCCESS;
    case 38: return *value = 256 << 10, SUCCESS;  // L2 bytes
    case 75: return *value = capability() / 10, SUCCESS;
    case 76: return *value = capability() % 10, SUCCESS;
    case 81: return *value = shared_per_processor(), SUCCESS;
    default: fail("device attribute %d is not modelled", attribute);
  }
}

CALL cuCtxCreate_v2(Context** context, unsigned, int device) {
  LOCKED;
  if (was_forked()) return NOT_INITIALIZED;
  if (devices()[device].has_faulted && setting("FAULTS") == "last") return ILLEGAL_ADDRESS;
  if (setting("CONTEXTS") == "logged") fprintf(stderr, "emulator: a context on device %d\n", device);
  return *context = current = new Context{&devices()[device]}, SUCCESS;
}
CALL cuCtxSetCurrent(Context* context) { return current = context, SUCCESS; }
CALL cuCtxDestroy_v2(Context* context) {
  LOCKED;
  context->device->used -= context->used;
  if (current == context) current = nullptr;
  delete context;
  return SUCCESS;
}

CALL cuMemGetInfo_v2(size_t* free, size_t* total) {
  IN_CONTEXT;
  *total = current->device->total, *free = *total - current->device->used;
  return SUCCESS;
}
CALL cuMemAlloc_v2(char** address, size_t size) {
  IN_CONTEXT;
  if (current->capture) return CAPTURE_UNSUPPORTED;
  if (size == 0) return INVALID_VALUE;
  if (size > current->device->total - current->device->used) return OUT_OF_MEMORY;
  current->device->used += size, current->used += size;
  return *address = current->memory.add(size), SUCCESS;
}
CALL cuMemFree_v2(char* address) {
  IN_CONTEXT;
  if (const Status status = current->finish()) return status;
  const size_t size = current->memory.remove(address);
  current->device->used -= size, current->used -= size;
  return size ? SUCCESS : INVALID_VALUE;
}
CALL cuMemHostAlloc(char** address, size_t size, unsigned) {
  IN_CONTEXT;
  return *address = current->pinned.add(size), SUCCESS;
}

CALL cuMemsetD8Async(char* to, unsigned char value, size_t size, Context* stream) {
  ON_STREAM(stream);
  return current->memory.hold(to, size) ? current->enqueue([=] { memset(to, value, size); }) : INVALID_VALUE;
}
CALL cuMemcpyDtoDAsync_v2(char* to, const char* from, size_t size, Context* stream) {
  ON_STREAM(stream);
  if (!current->memory.hold(to, size) || !current->memory.hold(from, size)) return INVALID_VALUE;
  return current->enqueue([=] { memmove(to, from, size); });
}
CALL cuMemcpyHtoDAsync_v2(char* to, const char* from, size_t size, Context* stream) {
  ON_STREAM(stream);
  if (!current->pinned.hold(from, size)) fail("copies from memory that is not pinned are not modelled");
  return current->memory.hold(to, size) ? current->enqueue([=] { memcpy(to, from, size); }) : INVALID_VALUE;
}
CALL cuMemcpyDtoHAsync_v2(char* to, const char* from, size_t size, Context* stream) {
  ON_STREAM(stream);
  return current->memory.hold(from, size) ? current->enqueue([=] { memcpy(to, from, size); }) : INVALID_VALUE;
}

CALL cuStreamCreate(Context** stream, unsigned) {
  IN_CONTEXT;
  return *stream = current, SUCCESS;
}
CALL cuStreamSynchronize(Context* stream) {
  ON_STREAM(stream);
  return current->finish();
}

CALL cuEventCreate(Event** event, unsigned) {
  IN_CONTEXT;
  return *event = &current->events.emplace_back(), SUCCESS;
}
CALL cuEventRecord(Event* event, Context* stream) {
  ON_STREAM(stream);
  event->after = current->finished + current->queue.size() + 1;
  return current->enqueue([=] { event->time = Clock::now(); });
}
CALL cuEventSynchronize(Event* event) {
  IN_CONTEXT;
  return current->finish(event->after);
}
CALL cuEventElapsedTime(float* milliseconds, Event* start, Event* end) {
  IN_CONTEXT;
  if (!start->after || !end->after || end->after > current->finished) return INVALID_HANDLE;
  return *milliseconds = std::chrono::duration<float, std::milli>(end->time - start->time).count(), SUCCESS;
}

CALL cuStreamBeginCapture_v2(Context* stream, int) {
  ON_STREAM(stream);
  return current->capture ? CAPTURE_UNSUPPORTED : (current->capture.emplace(), SUCCESS);
}
CALL cuStreamEndCapture(Context* stream, Graph** graph) {
  ON_STREAM(stream);
  if (!current->capture) return INVALID_VALUE;
  *graph = new Graph(std::move(*current->capture));
  return current->capture.reset(), SUCCESS;
}
CALL cuGraphInstantiateWithFlags(Graph** executable, Graph* graph, uint64_t) { return *executable = new Graph(*graph), SUCCESS; }
CALL cuGraphDestroy(Graph* graph) { return delete graph, SUCCESS; }
CALL cuGraphExecDestroy(Graph* graph) { return delete graph, SUCCESS; }
CALL cuGraphLaunch(Graph* graph, Context* stream) {
  ON_STREAM(stream);
  if (const Status status = inject_failure(true)) return status;
  for (const Work& work : *graph) current->enqueue(work);
  return SUCCESS;
}

// A module is the real PTX, which gives each kernel's launch bounds and static shared memory.
CALL cuModuleLoadData(std::string** module, const char* ptx) {
  IN_CONTEXT;
  *module = &current->modules.emplace_back(ptx);
  if ((*module)->find(".target sm_90a") != std::string::npos && capability() != 90) return NO_BINARY_FOR_GPU;
  return number_after(**module, ".target sm_").value_or(~0ull) <= size_t(capability()) ? SUCCESS : NO_BINARY_FOR_GPU;
}
CALL cuModuleGetFunction(Function** function, const std::string* module, const char* name) {
  IN_CONTEXT;
  const size_t start = module->find(std::string(".entry ") + name + "(");
  if (start == module->npos || !kernels().contains(name)) return NOT_FOUND;
  const std::string body = module->substr(start, module->find(".entry ", start + 1) - start);
  size_t shared = 0;
  for (size_t at = 0; (at = body.find(".shared .align", at + 1)) != body.npos;) {
    shared += number_after(body.substr(at, body.find(';', at) - at), "[").value_or(16);
  }
  const size_t max_threads = number_after(body, ".maxntid ").value_or(1024);
  *function = &current->functions.emplace_back(Function{current, &kernels()[name], max_threads, shared, SHARED_BY_DEFAULT - shared});
  return SUCCESS;
}
CALL cuFuncGetAttribute(int* value, int attribute, const Function* function) {
  if (attribute != 1) fail("function attribute %d is not modelled", attribute);
  return *value = function->static_shared, SUCCESS;
}
CALL cuFuncSetAttribute(Function* function, int attribute, int value) {
  if (attribute != 8) fail("function attribute %d is not modelled", attribute);
  if (function->static_shared + value + SHARED_RESERVED > shared_per_processor()) return INVALID_VALUE;
  return function->max_dynamic_shared = value, SUCCESS;
}

CALL cuLaunchKernelEx(const LaunchConfig* launch, const Function* function, void** arguments, void**) {
  ON_STREAM(launch->stream);
  if (function->context != current) return INVALID_HANDLE;
  const Dimensions grid = launch->grid, block = launch->block;
  if (!grid.x || !grid.y || !grid.z || grid.x >> 31 || grid.y >> 16 || grid.z >> 16) return INVALID_VALUE;
  if (!block.x || block.x > function->max_threads || launch->shared_bytes > function->max_dynamic_shared) return INVALID_VALUE;
  if (block.x % 32 || block.y != 1 || block.z != 1) fail("only blocks of whole warps in one dimension are modelled");
  if (launch->attribute_count && capability() < 90) fail("a launch overlaps the one before it, but its PTX does not wait");
  if (const Status status = current->capture ? SUCCESS : inject_failure(false)) return status;

  // Every kernel's first argument starts with an address. A null one is how a fault is provoked on purpose.
  if (!*static_cast<void**>(arguments[0])) return current->enqueue([context = current] { context->fault(); });

  if (setting("KERNELS") == "skipped") return SUCCESS;

  // Arguments are frozen at the launch, as in a real graph.
  std::vector<std::vector<char>> frozen;
  for (const size_t size : function->kernel->parameter_sizes) {
    const char* argument = static_cast<const char*>(*arguments++);
    frozen.emplace_back(argument, argument + size);
  }
  return current->enqueue([=, kernel = function->kernel, shared_bytes = launch->shared_bytes]() mutable {
    std::vector<void*> pointers;
    for (auto& argument : frozen) pointers.push_back(argument.data());
    run_grid(*kernel, grid, block.x, shared_bytes, pointers.data());
  });
}
