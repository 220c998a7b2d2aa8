// The vector types of the instruction set being compiled.
//
// Each kernels.cpp is compiled with its headers once per instruction set, into the namespace SOFTLY_ISA. That
// code must call no inline function or template from another namespace (std::min, say) unless it is
// SOFTLY_INLINE: the linker keeps one copy of such a function, and it may keep the AVX-512 one.
#pragma once

#include <softly/detail/host_device.hpp>

#include <cstdint>
#include <type_traits>

namespace softly::cpu::SOFTLY_ISA {

constexpr int kVectorBytes = SOFTLY_VECTOR_BYTES;

/// The bits of the 16-bit types.
enum class F16 : uint16_t {};
enum class Bf16 : uint16_t {};

/// The working type: that in which stored elements of type T are computed on. Templates call it W.
template <class T>
using Work = std::conditional_t<sizeof(T) == 8, double, float>;

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(Work<T>);

template <class Lane, int kCount>
struct VectorOf {
  using Type [[gnu::vector_size(kCount * sizeof(Lane))]] = Lane;
};

/// One register of working values.
template <class T>
using Vec = typename VectorOf<Work<T>, kLanes<T>>::Type;
using Floats = Vec<float>;
using Doubles = Vec<double>;
using Halves = VectorOf<uint16_t, kLanes<float>>::Type;

/// One Vec's worth of elements as they lie in memory.
template <class T>
using Stored = std::conditional_t<sizeof(T) == 2, Halves, Vec<T>>;

template <class V>
using LaneOf = std::remove_cvref_t<decltype(V{}[0])>;

/// Unsigned integers that hold the bits of a Vec.
template <class V>
using Bits = typename VectorOf<std::conditional_t<sizeof(LaneOf<V>) == 8, uint64_t, uint32_t>,
                               kLanes<LaneOf<V>>>::Type;

/// The two kinds of mask, which says what lanes a load or store touches: all, or only the first `count`.
struct Whole {};
struct First {
  int count;
};

}  // namespace softly::cpu::SOFTLY_ISA
