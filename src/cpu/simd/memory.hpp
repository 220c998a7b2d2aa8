// Loads and stores of all four element types, which convert to and from the working type.
#pragma once

#include "cpu/simd/math.hpp"

namespace softly::cpu::SOFTLY_ISA {

template <class H>
SOFTLY_INLINE Bits<Floats> zero_extend(H v) {
  return __builtin_convertvector(v, Bits<Floats>);
}

/// Each lane of `v` is below 2^16.
template <class B>
SOFTLY_INLINE Halves low_halves(B v) {
  return __builtin_convertvector(v, Halves);
}

template <class H>
SOFTLY_INLINE Floats from_f16(H v) {
  using B = Bits<Floats>;
  const B bits = zero_extend(v);
  const B magnitude = bits & 0x7fff;
  const B rebiased = (magnitude << 13) + ((127 - 15) << 23);
  // With an exponent one higher, a subnormal gains a leading 1 that is worth 2^-14.
  const B subnormal = B(Floats(rebiased + (1 << 23)) - 0x1p-14F);
  const B finite = magnitude < 0x0400 ? subnormal : rebiased;
  return Floats((magnitude < 0x7c00 ? finite : rebiased | 0x7f800000) | (bits & 0x8000) << 16);
}

template <class H>
SOFTLY_INLINE Floats from_bf16(H v) {
  return Floats(zero_extend(v) << 16);
}

/// Drops the low kCount bits, rounding to nearest even.
template <int kCount>
SOFTLY_INLINE Bits<Floats> round_off(Bits<Floats> bits) {
  return (bits + ((1 << (kCount - 1)) - 1) + (bits >> kCount & 1)) >> kCount;
}

template <class V>
SOFTLY_INLINE Halves to_f16(V v) {
  using B = Bits<V>;
  const V magnitude = V(B(v) & 0x7fffffff);
  const B normal = round_off<13>(B(magnitude) - ((127 - 15) << 23));
  const B subnormal = B(magnitude + 0.5F) & 0x7ff;  // the last place of 0.5 is that of f16's subnormals
  const B finite = magnitude < 0x1p-14F ? subnormal : normal;
  const B beyond = magnitude >= 0x1p16F ? B{} + 0x7c00 : B{} + 0x7e00;
  return low_halves((magnitude < 0x1p16F ? finite : beyond) | (B(v) >> 16 & 0x8000));
}

template <class V>
SOFTLY_INLINE Halves to_bf16(V v) {
  const auto is_number = v <= kInfinity<float>;  // rounding could carry a NaN's payload into its exponent
  return low_halves(is_number ? round_off<16>(Bits<V>(v)) : Bits<V>{} + 0x7fc0);
}

template <class T>
SOFTLY_INLINE Vec<T> widen(Stored<T> v) {
  if constexpr (std::is_same_v<T, F16>) {
    return from_f16(v);
  } else if constexpr (std::is_same_v<T, Bf16>) {
    return from_bf16(v);
  } else {
    return v;
  }
}

/// Rounds to nearest even.
template <class T>
SOFTLY_INLINE Stored<T> narrow(Vec<T> v) {
  if constexpr (std::is_same_v<T, F16>) {
    return to_f16(v);
  } else if constexpr (std::is_same_v<T, Bf16>) {
    return to_bf16(v);
  } else {
    return v;
  }
}

template <class T>
SOFTLY_INLINE Stored<T> minus_infinities() {
  if constexpr (sizeof(T) == 2) {
    return Halves{} + uint16_t{std::is_same_v<T, F16> ? 0xfc00 : 0xff80};
  } else {
    return splat(-kInfinity<T>);
  }
}

/// Copies `count` lanes, fewer than 2 * kLargest, with one copy of a fixed size for each bit of `count`. A
/// call to memcpy would make the surrounding loop spill its registers.
template <class Lane, int kLargest>
SOFTLY_INLINE void copy_lanes(void* to, const void* from, int count) {
  const size_t bytes = (count & kLargest) * sizeof(Lane);
  if (bytes != 0) __builtin_memcpy(to, from, kLargest * sizeof(Lane));
  if constexpr (kLargest > 1) {
    copy_lanes<Lane, kLargest / 2>(static_cast<char*>(to) + bytes, static_cast<const char*>(from) + bytes,
                                   count);
  }
}

template <class V>
SOFTLY_INLINE V load_first(const void* from, First mask, V fill) {
  copy_lanes<LaneOf<V>, kLanes<LaneOf<V>> / 2>(&fill, from, mask.count);
  return fill;
}

template <class V>
SOFTLY_INLINE void store_first(void* to, First mask, V v) {
  copy_lanes<LaneOf<V>, kLanes<LaneOf<V>> / 2>(to, &v, mask.count);
}

/// A non-temporal store bypasses the cache, and so does not first read its line from memory. This generic
/// form is an ordinary store. `to` is aligned to the vector's size.
template <class V>
SOFTLY_INLINE void store_non_temporal(void* to, V v) {
  __builtin_memcpy(to, &v, sizeof v);
}

template <class T>
SOFTLY_INLINE Vec<T> load(const T* from, Whole /*mask*/) {
  Stored<T> v;
  __builtin_memcpy(&v, from, sizeof v);
  return widen<T>(v);
}

/// The other lanes are -inf, which changes no maximum and has a weight of 0.
template <class T>
SOFTLY_INLINE Vec<T> load(const T* from, First mask) {
  return widen<T>(load_first(from, mask, minus_infinities<T>()));
}

template <class T>
SOFTLY_INLINE void store(T* to, Whole /*mask*/, Vec<T> v) {
  const Stored<T> stored = narrow<T>(v);
  __builtin_memcpy(to, &stored, sizeof stored);
}

template <class T>
SOFTLY_INLINE void store(T* to, First mask, Vec<T> v) {
  store_first(to, mask, narrow<T>(v));
}

/// A software prefetch of the cache line `bytes` past `near`. That address need not exist.
SOFTLY_INLINE void prefetch_line(const void* near, int64_t bytes) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(near) + bytes));
}

}  // namespace softly::cpu::SOFTLY_ISA
