// Puts a thread in the floating-point mode that the kernels assume, whatever the caller's is.
#pragma once

#include <cfenv>
#include <cstdint>

namespace softly::cpu {

/// Flushing subnormal results to zero spares some processors a hundred cycles for each.
enum class Subnormals : uint8_t { keep, flush };

/// Rounds to nearest and traps nothing while it lives, then restores the mode and the exception flags.
class FloatMode {
 public:
  explicit FloatMode(Subnormals subnormals);
  ~FloatMode();
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;

 private:
#ifdef __x86_64__
  unsigned saved_;
#else
  std::fenv_t saved_;
#endif
};

}  // namespace softly::cpu
