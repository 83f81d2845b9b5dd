#pragma once
#include <cstddef>

namespace emulator {

// Memory that starts as NaN, whether read as f16 or f32, and lies against pages that fault.
class Guarded {
 public:
  explicit Guarded(size_t size);
  Guarded(const Guarded&) = delete;
  ~Guarded();

  char* data() const { return start; }
  size_t size() const { return length; }
  bool holds(const void* address, size_t bytes) const {
    const char* first = static_cast<const char*>(address);
    return first >= start && first + bytes <= start + length;
  }

 private:
  char *mapping, *start;
  size_t length, mapped;
};

}  // namespace emulator
