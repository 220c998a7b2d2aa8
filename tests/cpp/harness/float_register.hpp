// The register that holds the floating-point mode, and its bits that flush subnormal numbers to zero.
#pragma once

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include <cfenv>
#include <cstdint>

namespace softly::test {

#ifdef __x86_64__
constexpr uint64_t kFlush = 0x8040;
inline uint64_t read_mode() { return _mm_getcsr() & ~0x3fU; }  // without the exception flags
inline void write_mode(uint64_t mode) { _mm_setcsr(unsigned(mode)); }
inline void trap() {
  write_mode(read_mode() & ~uint64_t{_MM_MASK_INVALID | _MM_MASK_DIV_ZERO | _MM_MASK_OVERFLOW});
}
#else
constexpr uint64_t kFlush = 1 << 24 | 1 << 19;
inline uint64_t read_mode() {
  uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
inline void write_mode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
inline void trap() { feenableexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW); }
#endif

/// MinGW-w64's fesetenv leaves that register alone.
inline void reset_mode() {
  std::fesetenv(FE_DFL_ENV);
#ifdef __x86_64__
  write_mode(_MM_MASK_MASK);
#endif
}

}  // namespace softly::test
