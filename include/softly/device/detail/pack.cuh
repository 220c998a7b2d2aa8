// Packs, which are a few adjacent elements that one instruction moves: their loads and stores, and their
// conversion to and from the working type. The helpers that keep small arrays in registers are here too.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <cstring>
#include <type_traits>

#define SOFTLY_DEVICE __device__ __forceinline__

namespace softly::detail::device {

/// The type that elements of type T are computed in.
template <class T>
using Work = std::conditional_t<sizeof(T) == 8, double, float>;

/// The elements in the widest access, of 16 bytes.
template <class T>
constexpr int kPack = 16 / sizeof(T);

template <int N>
using Int = std::integral_constant<int, N>;

SOFTLY_DEVICE int value_of(int count) { return count; }

template <int N>
SOFTLY_DEVICE int value_of(Int<N> /*count*/) {
  return N;
}

/// The bits that `count` takes: floor(log2(count)) + 1.
constexpr int bits_in(int count) { return count == 0 ? 0 : 1 + bits_in(count / 2); }

template <bool Value>
struct Flag {
  SOFTLY_DEVICE constexpr operator bool() const { return Value; }
};

/// Calls `body` with a run-time flag as a compile-time one, to hoist the test out of a loop.
template <class Body>
SOFTLY_DEVICE void with_flag(bool flag, Body body) {
  if (flag) {
    body(Flag<true>{});
  } else {
    body(Flag<false>{});
  }
}

/// Calls `body(i)` for i in [0, N), unrolled, so that arrays indexed by i stay in registers.
template <int N, class Body>
SOFTLY_DEVICE void unrolled(Body body) {
#pragma unroll
  for (int i = 0; i < N; ++i) body(i);
}

template <class V, int N>
struct Values {
  static constexpr int kCount = N;

  V item[N];

  SOFTLY_DEVICE V& operator[](int i) { return item[i]; }
  SOFTLY_DEVICE const V& operator[](int i) const { return item[i]; }
};

/// {make(0), ..., make(N - 1)}.
template <int N, class Make>
SOFTLY_DEVICE auto generate(Make make) {
  Values<decltype(make(0)), N> values;
  unrolled<N>([&](int i) { values[i] = make(i); });
  return values;
}

/// By value, since a copy straight from memory would be made byte by byte.
template <class To, class From>
SOFTLY_DEVICE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), static_cast<const void*>(&from), sizeof to);
  return to;
}

/// N elements as they lie in memory. 16-bit elements are kept in pairs, as the hardware handles them.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  static constexpr bool kPaired = sizeof(T) == 2 && N > 1;
  static constexpr int kWords = kPaired ? N / 2 : N;

  std::conditional_t<kPaired, uint32_t, T> word[kWords];

  [[nodiscard]] SOFTLY_DEVICE T operator[](int i) const {
    if constexpr (kPaired) {
      return bit_cast<T>(uint16_t(word[i / 2] >> (i % 2 * 16)));
    } else {
      return word[i];
    }
  }
};

/// What one instruction moves of a pack of `Bytes`. The compiler may break up an access of any other type.
template <int Bytes>
using Access = std::conditional_t<
    Bytes >= 16, uint4,
    std::conditional_t<
        Bytes == 8, uint2,
        std::conditional_t<Bytes == 4, uint32_t, std::conditional_t<Bytes == 2, uint16_t, uint8_t>>>>;

/// `address` is aligned to the pack, here and in the stores.
template <int N, class T>
SOFTLY_DEVICE Pack<T, N> load(const T* address) {
  using Unit = Access<sizeof(T) * N>;
  return bit_cast<Pack<T, N>>(generate<sizeof(T) * N / sizeof(Unit)>(
      [&](int i) { return reinterpret_cast<const Unit*>(address)[i]; }));
}

template <class T, int N, class Write>
SOFTLY_DEVICE void store_with(T* address, const Pack<T, N>& pack, Write write) {
  using Unit = Access<sizeof pack>;
  constexpr int kUnits = sizeof pack / sizeof(Unit);
  unrolled<kUnits>(
      [&](int i) { write(reinterpret_cast<Unit*>(address) + i, bit_cast<Values<Unit, kUnits>>(pack)[i]); });
}

/// To shared memory, or to an address that may be either kind.
template <class T, int N>
SOFTLY_DEVICE void store_shared(T* address, const Pack<T, N>& pack) {
  store_with(address, pack, [](auto* to, auto unit) { *to = unit; });
}

template <class T, int N>
SOFTLY_DEVICE void store(T* address, const Pack<T, N>& pack) {
  store_with(address, pack, [](auto* to, auto unit) { __stwb(to, unit); });
}

/// For data that passes once, and should not push what is read again out of the L2 cache.
template <class T>
SOFTLY_DEVICE Pack<T, kPack<T>> load_once(const T* address) {
  return bit_cast<Pack<T, kPack<T>>>(__ldcs(reinterpret_cast<const uint4*>(address)));
}

template <class T, int N>
SOFTLY_DEVICE void store_once(T* address, const Pack<T, N>& pack) {
  store_with(address, pack, [](auto* to, auto unit) { __stcs(to, unit); });
}

/// The pack of element(0), ..., element(N - 1).
template <int N, class Element>
SOFTLY_DEVICE auto gather(Element element) {
  using Result = Pack<decltype(element(0)), N>;
  Result pack;
  unrolled<Result::kWords>([&](int i) {
    if constexpr (Result::kPaired) {
      pack.word[i] = bit_cast<uint16_t>(element(2 * i)) | uint32_t(bit_cast<uint16_t>(element(2 * i + 1)))
                                                              << 16;
    } else {
      pack.word[i] = element(i);
    }
  });
  return pack;
}

template <int N, class T>
SOFTLY_DEVICE Pack<T, N> repeat(T value) {
  return gather<N>([&](int) { return value; });
}

template <class T>
SOFTLY_DEVICE Work<T> widen(T element) {
  if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    return __uint_as_float(uint32_t(bit_cast<uint16_t>(element)) << 16);
  } else if constexpr (std::is_same_v<T, __half>) {
    return __half2float(element);
  } else {
    return element;
  }
}

/// To nearest even. PyTorch's extensions are compiled without the 16-bit types' own conversions.
template <class T, class W>
SOFTLY_DEVICE T round_to(W value) {
  if constexpr (std::is_same_v<T, __half>) {
    return sizeof(W) == 8 ? __double2half(value) : __float2half_rn(value);
  } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    return sizeof(W) == 8 ? __double2bfloat16(value) : __float2bfloat16_rn(value);
  } else {
    return T(value);
  }
}

template <class T, int N>
SOFTLY_DEVICE Values<Work<T>, N> widen(const Pack<T, N>& pack) {
  return generate<N>([&](int i) -> Work<T> {
    if constexpr (N > 1 && std::is_same_v<T, __nv_bfloat16>) {
      return __uint_as_float(i % 2 == 0 ? pack.word[i / 2] << 16 : pack.word[i / 2] & 0xffff0000U);
    } else if constexpr (N > 1 && std::is_same_v<T, __half>) {
      const auto pair = bit_cast<__half2>(pack.word[i / 2]);
      return i % 2 == 0 ? __low2float(pair) : __high2float(pair);
    } else {
      return widen(pack[i]);
    }
  });
}

/// Rounds once, to nearest even.
template <class T, class W, int N>
SOFTLY_DEVICE Pack<T, N> narrow(const Values<W, N>& values) {
  Pack<T, N> pack;
  unrolled<Pack<T, N>::kWords>([&](int i) {
    if constexpr (!Pack<T, N>::kPaired) {
      pack.word[i] = T(values[i]);
    } else if constexpr (std::is_same_v<T, __half>) {
      pack.word[i] = bit_cast<uint32_t>(__floats2half2_rn(values[2 * i], values[2 * i + 1]));
    } else {
      pack.word[i] = bit_cast<uint32_t>(__floats2bfloat162_rn(values[2 * i], values[2 * i + 1]));
    }
  });
  return pack;
}

/// The larger of two values, of which only `b` may be NaN. A NaN loses.
SOFTLY_DEVICE float larger(float a, float b) { return fmaxf(a, b); }
SOFTLY_DEVICE double larger(double a, double b) { return b > a ? b : a; }

template <class T, int N>
SOFTLY_DEVICE Pack<T, N> larger(Pack<T, N> a, const Pack<T, N>& b) {
  using Pair = std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>;
  unrolled<Pack<T, N>::kWords>([&](int i) {
    if constexpr (Pack<T, N>::kPaired) {
      a.word[i] = bit_cast<uint32_t>(__hmax2(bit_cast<Pair>(a.word[i]), bit_cast<Pair>(b.word[i])));
    } else {
      a.word[i] = larger(a.word[i], b.word[i]);
    }
  });
  return a;
}

/// How many bytes `address` lies past a multiple of `bytes`.
SOFTLY_DEVICE int misalignment(const void* address, int bytes = 16) {
  return int(reinterpret_cast<uintptr_t>(address)) & (bytes - 1);
}

}  // namespace softly::detail::device
