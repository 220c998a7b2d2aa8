#include "core/describe.hpp"

#include <algorithm>
#include <bitset>
#include <cmath>
#include <functional>
#include <tuple>

#include "core/error.hpp"
#include "core/layout.hpp"
#include "core/overlap.hpp"

namespace softly::core {
namespace {

using Axes = std::bitset<SOFTLY_MAX_RANK>;

/// The axes that a row spans. A 0-d array is a row of one, along axis 0 or -1.
Axes check_axes(const softly_options& options, int rank) {
  if (options.axes && (options.axis_count < 0 || options.axis_count > SOFTLY_MAX_RANK)) {
    fail(SOFTLY_BAD_VALUE, "axis_count is ", options.axis_count, "; 0 to 16 axes are allowed");
  }
  const int limit = std::max(rank, 1);
  Axes axes;
  for (const int32_t axis :
       options.axes ? std::span(options.axes, options.axis_count) : std::span(&options.axis, 1)) {
    if (axis < -limit || axis >= limit) {
      fail(SOFTLY_BAD_VALUE, "axis is ", axis, "; x has ", rank, rank == 1 ? " axis" : " axes",
           ", so it must be from ", -limit, " to ", limit - 1);
    }
    const int index = axis < 0 ? axis + limit : axis;
    if (axes[index]) fail(SOFTLY_BAD_VALUE, "axis names axis ", index, " twice; each may appear once");
    axes[index] = true;
  }
  return rank == 0 ? Axes{} : axes;
}

void check_scalars(const softly_options& options) {
  if (!std::isfinite(options.scale))
    fail(SOFTLY_BAD_VALUE, "scale is ", options.scale, "; it must be finite");
  if (options.empty < SOFTLY_EMPTY_DEFAULT || options.empty > SOFTLY_EMPTY_ZERO) {
    fail(SOFTLY_BAD_VALUE, "empty is ", options.empty, "; it must be a softly_empty: default, nan or zero");
  }
}

void check_output_type(const Layout& x, const Layout& out) {
  const bool narrow = size_of(x.dtype) == 2;
  if (out.dtype == x.dtype || (narrow && out.dtype == Dtype::f32)) return;
  fail(SOFTLY_BAD_TYPE, out.name, " has type ", name_of(out.dtype), "; for ", name_of(x.dtype), " ", x.name,
       " it must be ", name_of(x.dtype), narrow ? " or f32" : "");
}

void check_same_shape(const Layout& x, const Layout& other) {
  if (std::ranges::equal(x.shape(), other.shape())) return;
  fail(SOFTLY_BAD_VALUE, other.name, " has shape ", list_text(other.shape()), "; it must have ", x.name,
       "'s shape ", list_text(x.shape()));
}

/// `array` at x's rank, with an axis of extent 1 in place of each of the row's.
Layout with_row_axes(const Layout& array, const Axes& axes, int rank) {
  Layout result = array;
  result.rank = rank;
  for (int d = 0, from = 0; d < rank; ++d) {
    result.extents[d] = axes[d] ? 1 : array.extents[from];
    result.strides[d] = axes[d] ? 0 : array.strides[from++];
  }
  return result;
}

/// Checks that `array` has one value for each of x's rows, and returns it at x's rank.
Layout check_one_per_row(const Layout& x, const Layout& array, const Axes& axes) {
  Layout kept = x;
  Layout dropped = x;
  dropped.rank = 0;
  for (int d = 0; d < x.rank; ++d) {
    if (axes[d]) {
      kept.extents[d] = 1;
    } else {
      dropped.extents[dropped.rank++] = x.extents[d];
    }
  }
  if (std::ranges::equal(array.shape(), kept.shape())) return array;
  if (std::ranges::equal(array.shape(), dropped.shape())) return with_row_axes(array, axes, x.rank);
  fail(SOFTLY_BAD_VALUE, array.name, " has shape ", list_text(array.shape()), "; for ", x.name, " of shape ",
       list_text(x.shape()), " it must have shape ", list_text(dropped.shape()), " or ",
       list_text(kept.shape()));
}

void check_data(const Layout& array) {
  if (array.count > 0 && !array.data) {
    fail(SOFTLY_BAD_VALUE, array.name, " has ", array.count, " elements but its data is NULL");
  }
}

/// Whether every operand reaches the start of `slower`'s next step by running off the end of `faster`.
bool continues(const Dim& faster, const Dim& slower) {
  return std::ranges::equal(faster.stride, slower.stride,
                            [&](int64_t step, int64_t next) { return step * faster.extent == next; });
}

/// Appends those of `dims` that `belongs` picks as one group, merging neighbours. Returns their joint extent.
template <class Predicate>
int64_t append_group(Problem& problem, std::span<const Dim> dims, Predicate belongs) {
  const int first = problem.rank;
  int64_t size = 1;
  for (const Dim& dim : dims) {
    if (!belongs(dim)) continue;
    size *= dim.extent;
    if (problem.rank > first && continues(problem.dims[problem.rank - 1], dim)) {
      problem.dims[problem.rank - 1].extent *= dim.extent;
    } else {
      problem.dims[problem.rank++] = dim;
    }
  }
  return size;
}

/// The row's axes, or the others, without those of extent 1 and in the order of the input's memory.
class SortedDims {
 public:
  SortedDims(std::span<const Layout* const, kOperandCount> operands, const Axes& picked) {
    const Layout& x = *operands[kInput];
    std::array<int, SOFTLY_MAX_RANK> order;
    for (int d = 0; d < x.rank; ++d) {
      if (picked[d] && x.extents[d] != 1) order[count_++] = d;
    }
    std::ranges::sort(order.begin(), order.begin() + count_, {},
                      [&](int d) { return std::tuple(x.strides[d] == 0, std::abs(x.strides[d]), -d); });
    for (int i = 0; i < count_; ++i) {
      dims_[i].extent = x.extents[order[i]];
      for (int o = 0; o < kOperandCount; ++o) dims_[i].stride[o] = operands[o]->strides[order[i]];
    }
  }

  operator std::span<const Dim>() const { return {dims_.data(), size_t(count_)}; }

 private:
  std::array<Dim, SOFTLY_MAX_RANK> dims_;
  int count_ = 0;
};

/// Fills in the dims. Every operand has the input's rank.
void arrange(Problem& problem, std::span<const Layout* const, kOperandCount> operands, const Axes& axes) {
  problem.rank = 0;
  problem.length = append_group(problem, SortedDims(operands, axes), [](const Dim&) { return true; });
  if (problem.length <= 1) {
    // No step is taken along such a row, so any stride is true; 1 leads to the plainest kernels.
    problem.dims[0] = {problem.length, {}};
    problem.dims[0].stride[kInput] = 1;
    problem.dims[0].stride[kOutput] = problem.reduces() ? 0 : 1;
    problem.rank = 1;
  }
  problem.axis_rank = problem.rank;

  const SortedDims batch(operands, ~axes);
  const auto inside = [row_step = std::abs(problem.dims[0].stride[kInput])](const Dim& dim) {
    return dim.stride[kInput] != 0 && std::abs(dim.stride[kInput]) < row_step;
  };
  problem.inner = append_group(problem, batch, inside);
  problem.inner_rank = problem.rank - problem.axis_rank;
  problem.rows = problem.inner * append_group(problem, batch, std::not_fn(inside));
  if (problem.rank == problem.axis_rank) problem.dims[problem.rank++] = {1, {}};
}

}  // namespace

std::optional<Problem> describe(Operation operation, const softly_array* x, const softly_array* out,
                                const softly_options& options, Purpose purpose) {
  const Layout input = check_layout("x", x);
  Layout output = check_layout("out", out);
  const Axes axes = check_axes(options, input.rank);
  check_scalars(options);
  check_output_type(input, output);
  check_distinct_elements(output);
  if (operation == Operation::logsumexp) {
    output = check_one_per_row(input, output, axes);
  } else {
    check_same_shape(input, output);
  }
  if (purpose == Purpose::run) {
    check_data(input);
    check_data(output);
    check_same_or_apart(input, output);
  }
  if (output.count == 0) return std::nullopt;

  Problem problem;
  problem.operation = operation;
  problem.empty_is_zero = options.empty == SOFTLY_EMPTY_ZERO;
  problem.scale = options.scale;
  const std::array<const Layout*, kOperandCount> operands{&input, &output};
  for (int o = 0; o < kOperandCount; ++o) problem.array[o] = {operands[o]->data, operands[o]->dtype};
  arrange(problem, operands, axes);
  return problem;
}

}  // namespace softly::core
