// Sets the floating-point mode through MXCSR on x86, and through <cfenv> elsewhere.
#include "cpu/runtime/float_mode.hpp"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace softly::cpu {

#ifdef __x86_64__

// <cfenv> cannot ask for flushing, and would spend longer on the x87's state than a small call takes.
FloatMode::FloatMode(Subnormals subnormals) : saved_(_mm_getcsr()) {
  const unsigned wanted =
      (saved_ & _MM_EXCEPT_MASK) | _MM_MASK_MASK | (subnormals == Subnormals::flush ? _MM_FLUSH_ZERO_ON : 0);
  if (wanted != saved_) _mm_setcsr(wanted);
}

FloatMode::~FloatMode() { _mm_setcsr(saved_); }

#else

// Arm's processors handle subnormals at full speed, so they are always kept.
FloatMode::FloatMode(Subnormals /*subnormals*/) {
  std::fegetenv(&saved_);
  std::fesetenv(FE_DFL_ENV);
}

FloatMode::~FloatMode() { std::fesetenv(&saved_); }

#endif

}  // namespace softly::cpu
