// One pass over rows as every back end sees it: outer x axis x inner. Plain data, so a kernel can take it
// whole. Softmax's calls are made of such passes, and losses and segments build on them.
#pragma once

#include <softly/detail/host_device.hpp>
#include <softly/softmax.hpp>

#include <cstdint>
#include <limits>

namespace softly::core {

SOFTLY_INLINE constexpr int size_of(Dtype dtype) {
  if (dtype == Dtype::f64 || dtype == Dtype::i64) return 8;
  if (dtype == Dtype::f32 || dtype == Dtype::i32) return 4;
  return dtype == Dtype::boolean ? 1 : 2;
}

constexpr const char* name_of(Dtype dtype) {
  switch (dtype) {
    case Dtype::f16: return "f16";
    case Dtype::bf16: return "bf16";
    case Dtype::f32: return "f32";
    case Dtype::f64: return "f64";
    case Dtype::boolean: return "bool";
    case Dtype::i32: return "i32";
    case Dtype::i64: return "i64";
  }
  return "unknown";
}

template <class Int>
SOFTLY_INLINE constexpr Int ceil_div(Int a, Int b) {
  return (a + b - 1) / b;
}

template <class Int>
SOFTLY_INLINE constexpr Int round_up(Int value, Int step) {
  return ceil_div(value, step) * step;
}

/// What one traversal of the rows computes. Below, z are the logits, p = exp(z) / (sum of exp(z) +
/// exp(sink)), y is the operation's result, dy its gradient, and g the gradient of logsumexp's result.
enum class Pass : uint8_t {
  /// kInput is x.
  forward,
  /// As logsumexp's forward pass, but the result is the sink's own p (0 for a sink of -inf).
  sink_share,
  /// As logsumexp's forward pass, but the result is what log_softmax subtracts from z - max; NaN where the
  /// maximum is infinite. Only CUDA has it, for its sampler.
  log_total,
  /// The gradient of x: dz * scale * softcap'(scale * x), with x from kSource, and 0 where excluded.
  /// softmax:     kInput is y, and dz = y * (dy - total), with total = the sum of y * dy over what is kept.
  /// log_softmax: kInput is y, and dz = dy - exp(y) * total, with total = the sum of dy over what is kept.
  /// logsumexp:   kInput is x, and dz = p * g. A row with nothing above -inf follows `empty_is_zero`.
  /// The first two have no bias or sink, since y holds all that they did.
  gradient,
  /// The same, but the result is dz itself.
  logit_gradient,
  /// Each row's sum of kInput * kScale, or of kInput if there is no kScale, times `scale`. kInput is f32 or
  /// f64, kScale may vary along a row, and kOutput has any float type. The shape alone fixes the order.
  sum
};

/// The number of an array in a RowLayout. Each family has its own list, which starts with the input and the
/// output.
using Operand = uint8_t;

/// The arrays of a pass. All but the first two may be absent.
enum : Operand {
  kInput,
  kOutput,    // of kInput's type; or f32 for a 16-bit kInput; or, for a gradient from an f32 y, 16-bit
  kUpstream,  // dy, of kInput's type; or g, one a row, of any float type
  kTotal,     // written: each row's total, in the working type
  kPlainOperandCount,
  kSource = kPlainOperandCount,  // only in a Pass::gradient with softcap
  kBias,
  kWhere,
  // One value a row. Each stands in for its number in Settings.
  kScale,
  kBiasScale,
  kLengths,
  kQueryStart,
  kSink,
  kQuery,  // has no elements: its `data` plus a row's offset is the row's index among the queries
  kOperandCount
};

constexpr auto kAbsent = static_cast<Dtype>(0);

struct Array {
  void* data = nullptr;
  Dtype dtype = kAbsent;
  bool temporary = false;  // `data` is an offset into the job's temporaries, until they are placed
};

/// One or more of the caller's axes that every operand steps through evenly. Strides count elements; an
/// operand with one value a row, such as logsumexp's output, has stride 0 along the row.
template <int Operands>
struct BasicDim {
  int64_t extent;
  int64_t stride[Operands];
};

/// What a pass computes, and those of its options that are plain numbers.
struct Settings {
  static constexpr int64_t kAnyLength = std::numeric_limits<int64_t>::max();
  static constexpr double kNoSink = -std::numeric_limits<double>::infinity();

  Operation operation = Operation::softmax;
  Pass pass = Pass::forward;
  bool empty_is_zero = false;
  bool causal = false;  // also set by a window
  double scale = 1;
  double softcap = 0;
  double bias_scale = 1;
  double sink = kNoSink;
  int64_t lengths = kAnyLength;
  int64_t query_start = 0;
  int64_t window = 0;

  [[nodiscard]] SOFTLY_INLINE bool is_gradient() const {
    return pass == Pass::gradient || pass == Pass::logit_gradient;
  }

  /// Whether the gradient starts from the result: kInput is y, and kUpstream has an element for each of y's.
  [[nodiscard]] SOFTLY_INLINE bool from_result() const {
    return is_gradient() && operation != Operation::logsumexp;
  }

  /// Whether the result has one value a row.
  [[nodiscard]] SOFTLY_INLINE bool reduces() const {
    return operation == Operation::logsumexp && !is_gradient();
  }
};

struct Extents {
  int64_t length;  // elements in a row; 0 only if the pass reduces
  int64_t rows;    // outer * inner, at least 1
  int64_t inner;   // 1 when the row is the input's fastest axis
  int axis_rank;   // at least 1; more only when a row spans axes that do not merge
  int rank;        // greater than axis_rank: a lone row has an outer dim of extent 1
};

/// Where the rows lie in each of a family's arrays. `dims` lists the row's dims, then the inner ones, then
/// the outer ones, each group fastest first. Inner dims are those that step through the input in smaller
/// strides than the row does.
///
/// `length`, `inner` and the order of a row's elements follow from the input alone, so a back end may choose
/// its order of additions from them. How the dims are merged depends on the other operands too: that may
/// choose how elements are fetched and stored, never the arithmetic.
template <int Operands>
struct RowLayout : Extents {
  static constexpr int kOperands = Operands;

  /// A bit for each operand whose rows lie one stride apart, even if the dims do not merge.
  uint32_t evenly_spaced;
  Array array[Operands];
  BasicDim<Operands> dims[SOFTLY_MAX_RANK + 2];

  [[nodiscard]] SOFTLY_INLINE bool has(Operand operand) const { return array[operand].dtype != kAbsent; }

  /// Where row `row` starts in an operand. Rows count through the inner dims first.
  [[nodiscard]] SOFTLY_INLINE int64_t row_offset(Operand operand, int64_t row) const {
    if (__builtin_expect(evenly_spaced >> operand & 1, 1)) return row * dims[axis_rank].stride[operand];
    return offset_by_division(operand, row, axis_rank, rank);
  }

  /// Where table `table` starts in an operand. A table is the rows that differ only in dims[axis_rank].
  [[nodiscard]] SOFTLY_INLINE int64_t table_offset(Operand operand, int64_t table) const {
    return rank == axis_rank + 1 ? 0 : offset(operand, table, axis_rank + 1, rank);
  }

  /// How far element `position` of a row lies from the row's start.
  [[nodiscard]] SOFTLY_INLINE int64_t element_offset(Operand operand, int64_t position) const {
    return offset(operand, position, 0, axis_rank);
  }

  /// Whether each row is adjacent elements, in ascending order of address.
  [[nodiscard]] SOFTLY_INLINE bool contiguous_rows(Operand operand) const {
    return axis_rank == 1 && dims[0].stride[operand] == 1;
  }

 private:
  [[nodiscard]] SOFTLY_INLINE int64_t offset(Operand operand, int64_t index, int first, int end) const {
    if (__builtin_expect(end - first == 1, 1)) return index * dims[first].stride[operand];
    return offset_by_division(operand, index, first, end);
  }

  [[nodiscard]] SOFTLY_INLINE int64_t offset_by_division(Operand operand, int64_t index, int first,
                                                         int end) const {
    int64_t sum = 0;
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
    for (int d = first; d < end - 1; ++d) {
      const auto above = static_cast<int64_t>(uint64_t(index) / uint64_t(dims[d].extent));
      sum += (index - above * dims[d].extent) * dims[d].stride[operand];
      index = above;
    }
    return sum + index * dims[end - 1].stride[operand];
  }
};

/// A kernel with no options can take a smaller form, with only the first operands.
template <int Operands>
struct BasicRowProblem : Settings, RowLayout<Operands> {};

using Dim = BasicDim<kOperandCount>;
using RowProblem = BasicRowProblem<kOperandCount>;

/// Whether kept_span() may be less than the whole row.
SOFTLY_INLINE bool has_spans(const RowProblem& problem) {
  return problem.causal || problem.has(kLengths) || problem.lengths != Settings::kAnyLength;
}

SOFTLY_INLINE bool has_sink(const RowProblem& problem) {
  return problem.has(kSink) || problem.sink != Settings::kNoSink;
}

/// Whether the logits are formed, scale and all, before their maximum is taken. Otherwise the scale waits
/// until that has been subtracted, which rounds less.
SOFTLY_INLINE bool rounds_logits(const RowProblem& problem) {
  return problem.softcap > 0 || problem.has(kBias) || has_sink(problem);
}

/// Whether anything is asked beyond one scale for all rows.
inline bool has_options(const RowProblem& problem) {
  for (int operand = kPlainOperandCount; operand < kOperandCount; ++operand) {
    if (problem.has(Operand(operand))) return true;
  }
  return problem.causal || problem.softcap > 0 || problem.lengths != Settings::kAnyLength ||
         problem.sink != Settings::kNoSink || problem.pass == Pass::sink_share;
}

}  // namespace softly::core
