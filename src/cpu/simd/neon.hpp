// Overloads of simd/'s generic templates, for what NEON does better.
#pragma once

#include <arm_neon.h>

#include "cpu/simd/types.hpp"

namespace softly::cpu::SOFTLY_ISA {

SOFTLY_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
SOFTLY_INLINE Doubles multiply_add(Doubles a, Doubles b, Doubles c) { return vfmaq_f64(c, a, b); }

SOFTLY_INLINE Floats from_f16(Halves v) { return vcvt_f32_f16(vreinterpret_f16_u16(v)); }
SOFTLY_INLINE Halves to_f16(Floats v) { return vreinterpret_u16_f16(vcvt_f16_f32(v)); }

}  // namespace softly::cpu::SOFTLY_ISA
