// Reads the options of one row (its span, scales and sink) and of its elements (the bias and `where`).
#pragma once

#include "core/row_options.hpp"
#include "cuda/rows/factors.cuh"
#include "cuda/rows/range.cuh"

namespace softly::cuda {

/// N flags of a byte each, four to a word.
template <int N>
using Flags = Values<uint32_t, (N + 3) / 4>;

/// The options of N adjacent elements.
template <class W, int N>
struct ElementOptions {
  static constexpr int kCount = N;

  Values<W, N> bias;
  Flags<N> kept;  // meaningless unless `masked`
  bool masked;

  /// Puts `otherwise` in place of the values that `where` excludes.
  [[nodiscard]] SOFTLY_DEVICE Values<W, N> select(Values<W, N> values, W otherwise) const {
    if (masked)
      unrolled<N>(
          [&](int i) { values[i] = (kept[i / 4] & 0xffU << i % 4 * 8) != 0 ? values[i] : otherwise; });
    return values;
  }

  /// The same without widening. 16-bit elements are masked two at a time.
  template <class T>
  [[nodiscard]] SOFTLY_DEVICE Pack<T, N> select(Pack<T, N> pack, W otherwise) const {
    if constexpr (Pack<T, N>::kPaired) {
      const uint32_t other = repeat<2>(T(otherwise)).word[0];
      unrolled<N / 2>([&](int i) {
        const uint32_t bits = __byte_perm(__vcmpne4(kept[i / 2], 0), 0, i % 2 == 0 ? 0x1100 : 0x3322);
        pack.word[i] = (pack.word[i] & bits) | (other & ~bits);
      });
      return pack;
    } else {
      return narrow<T>(select(widen(pack), otherwise));
    }
  }
};

/// An operand's elements along a row that lies on one axis.
template <class E>
struct Line {
  const E* start;
  int64_t stride;

  SOFTLY_DEVICE Line(const core::RowProblem& problem, Operand operand, int64_t row, int64_t first)
      : start(nullptr), stride(problem.dims[0].stride[operand]) {
    if (problem.has(operand)) start = row_start<const E>(problem, operand, row) + first * stride;
  }

  /// Whether packs of N from element j are aligned. An absent operand is no obstacle.
  template <int N>
  [[nodiscard]] SOFTLY_DEVICE bool aligned(int j) const {
    return !start || (stride == 1 && misalignment(start + j, alignof(Pack<E, N>)) == 0);
  }

  template <int N>
  [[nodiscard]] SOFTLY_DEVICE Pack<E, N> read(int j, bool aligned) const {
    if (aligned) return load<N>(start + j);
    return gather<N>([&](int i) { return start[(j + i) * stride]; });
  }

  template <int N>
  [[nodiscard]] SOFTLY_DEVICE Flags<N> read_flags(int j, bool aligned) const {
    if constexpr (N >= 4) {
      if (aligned) return bit_cast<Flags<N>>(load<N / 4>(reinterpret_cast<const uint32_t*>(start + j)));
    }
    Flags<N> flags{};
    unrolled<N>([&](int i) { flags[i / 4] |= uint32_t{start[(j + i) * stride]} << i % 4 * 8; });
    return flags;
  }
};

template <class W, Reader R>
class RowOptions {
  /// Only the general reader has factors of a row's own.
  using RowFactors = std::conditional_t<R == Reader::general, Factors<W>, const Factors<W>&>;

 public:
  SOFTLY_DEVICE RowOptions(const core::RowProblem& problem, const Factors<W>& shared, int64_t row)
      : factors(factors_of(problem, shared, row)), problem_(problem), row_(row) {}

  [[nodiscard]] SOFTLY_DEVICE core::Span span() const { return core::kept_span(problem_, row_); }
  [[nodiscard]] SOFTLY_DEVICE bool masked() const { return problem_.has(core::kWhere); }

  /// The sink, as a held logit.
  [[nodiscard]] SOFTLY_DEVICE W sink() const {
    const double sink = core::row_real(problem_, core::kSink, row_, problem_.sink);
    return isfinite(sink) ? saturate<W>(sink * kQuarter) : W(sink);
  }

  /// The options of one element. It is slow, but takes any strides and types.
  [[nodiscard]] SOFTLY_DEVICE ElementOptions<W, 1> at(int64_t position) const {
    const double bias = problem_.has(core::kBias)
                            ? core::read_real(problem_.array[core::kBias], offset(core::kBias, position))
                            : 0;
    return {{isfinite(bias) ? saturate<W>(bias) : W(bias)},
            {masked() ? element<uint8_t>(core::kWhere, position) : 1U},
            masked()};
  }

  /// Calls `body(j, options)` for this lane's packs of N and loose elements of `packing`, where j counts from
  /// position `first`. A bias of type `Bias` or of the working type is read in packs, and any other by
  /// element. `Bias` is void if the call cannot have one.
  template <class Bias, int N, class Body>
  SOFTLY_DEVICE void each(Packing<N> packing, Team team, int64_t first, Body body) const {
    const Dtype type = problem_.array[core::kBias].dtype;
    bool packed = problem_.axis_rank == 1;
    if (packed && !problem_.has(core::kBias)) {
      each_pack<void>(packing, team, first, body);
    } else if constexpr (!std::is_void_v<Bias>) {
      if (packed && type == problem_.array[core::kInput].dtype) {
        each_pack<Bias>(packing, team, first, body);
      } else if (sizeof(Bias) == 2 && packed && type == Dtype::f32) {
        each_pack<W>(packing, team, first, body);
      } else {
        packed = false;
      }
    }
    if (!packed) packing = {packing.loose + packing.packs * N, 0, packing.loose + packing.packs * N};
    packing.each_loose(team, [&](int j) { body(j, at(first + j)); });
  }

  /// Whether a gradient needs fix_up_gradient(). An element that `where` excludes has y = dy = 0, which gives
  /// it the gradient 0 unless the row's `total` is not finite.
  [[nodiscard]] SOFTLY_DEVICE bool needs_fix_up(W total) const {
    return problem_.is_gradient() &&
           (problem_.has(core::kSource) || factors.rare_gradient != 1 || (masked() && !isfinite(total)));
  }

  /// Applies what few gradients need: the softcap's slope, the scale's sign and boost, and exact zeros where
  /// `where` excludes. `X` is x's type. N > 1 needs a row that lies on one axis.
  template <class X, int N>
  [[nodiscard]] SOFTLY_DEVICE Values<W, N> fix_up_gradient(Values<W, N> values, int64_t position) const {
    const bool capped = problem_.has(core::kSource);
    ElementOptions<W, N> options{{}, {}, masked()};
    Pack<X, N> source{};
    if constexpr (N == 1) {
      if (masked()) options.kept = {element<uint8_t>(core::kWhere, position)};
      if (capped) source = {{element<X>(core::kSource, position)}};
    } else {
      if (masked())
        options.kept = Line<uint8_t>(problem_, core::kWhere, row_, position).read_flags<N>(0, false);
      if (capped) source = Line<X>(problem_, core::kSource, row_, position).template read<N>(0, false);
    }
    if (capped) unrolled<N>([&](int i) { values[i] *= factors.cap_slope(W(widen(source)[i])); });
    unrolled<N>([&](int i) { values[i] *= factors.rare_gradient; });
    return options.select(values, 0);
  }

  RowFactors factors;

 private:
  static SOFTLY_DEVICE RowFactors factors_of(const core::RowProblem& problem, const Factors<W>& shared,
                                             int64_t row) {
    if constexpr (R == Reader::general) {
      if (problem.has(core::kScale) || problem.has(core::kBiasScale)) {
        return {problem, shared.rounds, core::row_real(problem, core::kScale, row, problem.scale),
                core::row_real(problem, core::kBiasScale, row, problem.bias_scale)};
      }
    }
    return shared;  // NOLINT(bugprone-return-const-ref-from-parameter): it is the kernel's argument
  }
  [[nodiscard]] SOFTLY_DEVICE int64_t offset(Operand operand, int64_t position) const {
    return problem_.row_offset(operand, row_) + problem_.element_offset(operand, position);
  }

  template <class E>
  [[nodiscard]] SOFTLY_DEVICE E element(Operand operand, int64_t position) const {
    return static_cast<const E*>(problem_.array[operand].data)[offset(operand, position)];
  }

  template <class Bias, int N, class Body>
  SOFTLY_DEVICE void each_pack(const Packing<N>& packing, Team team, int64_t first, Body body) const {
    using E = std::conditional_t<std::is_void_v<Bias>, W, Bias>;
    const Line<E> bias(problem_, core::kBias, row_, first);
    const Line<uint8_t> where(problem_, core::kWhere, row_, first);
    const int step = team.size * N;
    const int end = packing.head + packing.packs * N;
    const bool both_aligned =
        bias.template aligned<N>(packing.head) && where.template aligned<N>(packing.head);
    with_flag(both_aligned, [&](auto aligned) {
      // Loads go in batches, so that their latencies overlap. An unaligned pack is several loads already.
      constexpr int kBatch = decltype(aligned){} ? (R == Reader::masked ? 4 : 2) : 1;
#pragma unroll 1
      for (int start = packing.head + team.rank() * N; start < end; start += kBatch * step) {
        Values<Pack<E, N>, kBatch> added{};
        Values<Flags<N>, kBatch> kept{};
        unrolled<kBatch>([&](int b) {
          const int j = start + b * step;
          if (!std::is_void_v<Bias> && j < end) added[b] = bias.template read<N>(j, aligned);
          if (masked() && j < end) kept[b] = where.template read_flags<N>(j, aligned);
        });
        unrolled<kBatch>([&](int b) {
          if (start + b * step < end)
            body(start + b * step, ElementOptions<W, N>{widen(added[b]), kept[b], masked()});
        });
      }
    });
  }

  const core::RowProblem& problem_;
  int64_t row_;
};

/// Stands in for RowOptions in the plain reader.
template <class W>
struct NoOptions {
  template <class RowProblem>
  SOFTLY_DEVICE NoOptions(const RowProblem& /*problem*/, const Factors<W>& shared, int64_t /*row*/)
      : factors(shared) {}

  const Factors<W>& factors;
};

template <class W, Reader R>
using OptionsOf = std::conditional_t<R == Reader::plain, NoOptions<W>, RowOptions<W, R>>;

}  // namespace softly::cuda
