// Seeded calls of any shape, axes and layout.
#pragma once

#include <algorithm>
#include <random>

#include "harness/call.hpp"

namespace softly::test {

class RandomCalls {
 public:
  RandomCalls(Dtype dtype, uint64_t seed) : dtype_(dtype), engine_(seed) {}

  /// At most about `most` elements.
  Call next(int64_t most) {
    Call call{.dtype = dtype_, .shape = Shape(1 + below(5))};
    for (int64_t& extent : call.shape) {
      extent = 1 + below(std::min(most, int64_t{2} << below(17)));
      most /= extent;
    }
    std::ranges::shuffle(call.shape, engine_);
    call.options.axis = int32_t(below(2 * int64_t{call.rank()})) - call.rank();
    if (below(4) == 0) {
      Shape axes;
      for (int32_t axis = 0; axis < call.rank(); ++axis) {
        if (below(2)) axes.push_back(axis);
      }
      call.options.axes = axes;
    }
    call.options.scale = one_of({1.0, 1.0, 0.125, -0.7, 2.5});
    call.options.empty = one_of({Empty::nan, Empty::zero});
    call.in_place = below(4) == 0;
    call.keep_axes = below(2);
    call.x = arrangement(call.rank(), !call.in_place);
    call.out = arrangement(call.rank(), false);
    return call;
  }

  int64_t below(int64_t limit) { return int64_t(engine_() % limit); }

  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }

  Arrangement arrangement(int rank, bool may_broadcast) {
    Arrangement result{
        .steps = Shape(rank, 1), .padding = one_of({0, 0, 1, 3, 8}), .offset = below(2) * below(33)};
    for (int axis = 0; axis < rank; ++axis) result.order.push_back(axis);
    if (below(2)) std::ranges::shuffle(result.order, engine_);
    for (int64_t changes = below(3); changes > 0; --changes) {
      result.steps[below(rank)] = one_of({-1, 2, -3, may_broadcast ? 0 : -1});
    }
    return result;
  }

 private:
  Dtype dtype_;
  std::mt19937_64 engine_;
};

}  // namespace softly::test
