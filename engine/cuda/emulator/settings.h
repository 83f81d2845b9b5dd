// The INBOARD_EMULATOR_* variables, which docs/cuda.md describes.
#pragma once
#include <cstdlib>
#include <string>

namespace emulator {

inline std::string setting(const std::string& name, const char* otherwise = "") {
  const char* value = getenv(("INBOARD_EMULATOR_" + name).c_str());
  return value && *value ? value : otherwise;
}

// Blocks, warps and lanes run last to first, and guard pages touch the start of a buffer instead of its end.
inline bool reversed() {
  static const bool value = setting("ORDER") == "reverse";
  return value;
}

}  // namespace emulator
