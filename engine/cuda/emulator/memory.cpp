#include "memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <string>

#include "scheduler.h"
#include "settings.h"

namespace emulator {
namespace {

constexpr size_t GUARD = 1 << 20, PAGE = 4096, PATTERN = 8 << 20;

size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

// Private mappings of one file of NaNs take no memory until they are written.
int pattern_file() {
  static const int file = [] {
    const int file = memfd_create("nan", MFD_CLOEXEC);
    if (write(file, std::string(PATTERN, '\xff').data(), PATTERN) != PATTERN) fail("cannot make the fill pattern");
    return file;
  }();
  return file;
}

}  // namespace

Guarded::Guarded(size_t size) : length(size) {
  const size_t body = round_up(size, PAGE);
  mapped = body + 2 * GUARD;
  mapping = static_cast<char*>(mmap(nullptr, mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  if (mapping == MAP_FAILED) fail("cannot reserve %zu bytes", size);
  for (size_t offset = 0; offset < body; offset += PATTERN) {
    const void* piece = mmap(mapping + GUARD + offset, std::min(PATTERN, body - offset), PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, pattern_file(), 0);
    if (piece == MAP_FAILED) fail("cannot map %zu bytes", size);
  }
  start = mapping + GUARD + (reversed() ? 0 : body - round_up(size, 16));
}

Guarded::~Guarded() { munmap(mapping, mapped); }

}  // namespace emulator
