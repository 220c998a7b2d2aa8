#include "harness/call.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>

#include "core/error.hpp"
#include "core/layout.hpp"
#include "core/problem.hpp"
#include "harness/memory.hpp"
#include "harness/numbers.hpp"
#include "harness/vulkan.hpp"

namespace softly::test {

std::string describe_array(Dtype dtype, const Shape& shape, const Arrangement& arrangement) {
  constexpr std::array kPlacements{"", ", flush with its allocation's start",
                                   ", flush with its allocation's end"};
  return core::text(core::name_of(dtype), " ", core::list_text(shape), ", strides ",
                    core::list_text(arrangement.strides(shape)), ", offset ", arrangement.offset,
                    kPlacements[size_t(arrangement.placement)]);
}

int64_t count_of(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies{});
}

Shape Arrangement::strides(const Shape& shape) const {
  const int rank = int(shape.size());
  Shape result(rank);
  int64_t unit = 1;
  for (int i = rank - 1; i >= 0; --i) {
    const int axis = order.empty() ? i : order[i];
    const int64_t step = steps.empty() ? 1 : steps[axis];
    result[axis] = unit * step;
    unit *= std::max<int64_t>(std::abs(step) * shape[axis], 1);
    if (i == rank - 1) unit += padding;
  }
  return result;
}

std::vector<Result> results_of(Dtype input) {
  std::vector<Result> results;
  for (const Operation operation : {Operation::softmax, Operation::log_softmax, Operation::logsumexp}) {
    results.push_back({operation, input});
    if (format_of(input).bytes == 2) results.push_back({operation, Dtype::f32});
  }
  return results;
}

bool Call::in_row(int axis) const {
  const auto names_it = [&](int64_t given) { return given == axis || given == axis - rank(); };
  return options.axes ? std::ranges::any_of(*options.axes, names_it) : names_it(options.axis);
}

int64_t Call::row_length() const {
  int64_t length = 1;
  for (int axis = 0; axis < rank(); ++axis) length *= in_row(axis) ? shape[axis] : 1;
  return length;
}

Shape Call::out_shape(Operation operation) const {
  Shape result = shape;
  for (int axis = 0; axis < rank(); ++axis) {
    if (operation == Operation::logsumexp && in_row(axis)) result[axis] = 1;
  }
  return result;
}

bool Call::runs_in_place(Result result) const {
  return in_place && result.dtype == dtype && out_shape(result.operation) == shape;
}

const Arrangement& Call::out_arrangement(Result result) const { return runs_in_place(result) ? x : out; }

ConstView Call::x_view(const void* data) const { return {data, dtype, shape, x.strides(shape)}; }

View Call::out_view(Result result, void* data) const {
  Shape extents = out_shape(result.operation);
  Shape strides = out_arrangement(result).strides(extents);
  for (int axis = rank() - 1; axis >= 0; --axis) {
    if (result.operation != Operation::logsumexp || keep_axes || !in_row(axis)) continue;
    extents.erase(extents.begin() + axis);
    strides.erase(strides.begin() + axis);
  }
  return {data, result.dtype, extents, strides};
}

std::string Call::explain(Result result, Backend backend) const {
  return softly::explain(result.operation, x_view(nullptr), out_view(result, nullptr), options,
                         target_of(backend));
}

std::string Call::summary(Operation operation) const {
  constexpr std::array kOperations{"softmax", "log_softmax", "logsumexp"};
  constexpr std::array kEmpties{"default", "nan", "zero"};
  const Shape axes = options.axes ? Shape(options.axes->begin(), options.axes->end()) : Shape{options.axis};
  return core::text(kOperations[size_t(operation)], " over axes ", core::list_text(axes), ", scale ",
                    options.scale.value, ", empty ", kEmpties[size_t(options.empty)],
                    threads ? core::text(", ", threads, " threads") : "");
}

std::string Call::describe(Result result) const {
  return core::text(
      summary(result.operation), "\n  x:    ", describe_array(dtype, shape, x), "\n  out:  ",
      runs_in_place(result) ? "in place" : describe_array(result.dtype, out_shape(result.operation), out));
}

void invoke(Operation operation, const ConstView& x, const View& out, const Options& options,
            const Target& target) {
  constexpr std::array kFunctions{softmax, log_softmax, logsumexp};
  if (needs_commands(target)) return invoke_on_vulkan(operation, x, out, options);
  kFunctions[size_t(operation)](x, out, options, target);
}

void invoke_gradient(Operation operation, const Gradient& gradient, const Options& options,
                     const Target& target) {
  constexpr std::array kFunctions{softmax_gradient, log_softmax_gradient, logsumexp_gradient};
  if (needs_commands(target)) return invoke_on_vulkan(operation, gradient, options);
  kFunctions[size_t(operation)](gradient, options, target);
}

}  // namespace softly::test
