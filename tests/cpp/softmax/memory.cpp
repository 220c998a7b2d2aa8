// Arrays may lie anywhere and in any order, and nothing outside them is touched.
#include "harness/conformance.hpp"
#include "harness/random_calls.hpp"

namespace softly::test {
namespace {

TEST_P(Conformance, ReversedSlicedAndBroadcastInputsAreRight) {
  for (const Geometry geometry : strategies()) {
    for (const int64_t step : {-1, 2, 0}) {
      Call call = geometry.call(dtype());
      call.x.steps.assign(call.rank(), 1);
      call.x.steps[1] = step;
      check(call);
      if (geometry.size() > 1 << 14) continue;
      call.x.steps.assign(call.rank(), step);
      call.x.steps[1] = 1;
      check(call);
    }
  }
}

TEST_P(Conformance, EveryPermutationOfTheInputAndTheOutputIsRight) {
  std::vector<int> x_order{0, 1, 2};
  do {
    std::vector<Call> calls;
    std::vector<int> out_order{0, 1, 2};
    do {
      calls.push_back({dtype(), {6, 70, 19}, {.axis = 1}, {.order = x_order}, {.order = out_order}});
    } while (std::ranges::next_permutation(out_order).found);
    check_same_bits(calls);
  } while (std::ranges::next_permutation(x_order).found);
}

/// A small batch whose input fills its allocation. Fences watch that on the CPU, and compute-sanitizer on a
/// GPU.
Call tight_call(Geometry geometry, Dtype dtype) {
  Call call = geometry.call(dtype, geometry.length > 4096 ? 1 : 5);
  call.x.placement = Placement::flush_start;
  return call;
}

TEST_P(Conformance, SanitizersSeeNoStrayAccessInAnyLayout) {
  for (const Geometry geometry : layouts()) {
    Call shifted = tight_call(geometry, dtype());
    shifted.x = {.offset = 1, .placement = Placement::flush_end};
    shifted.out.offset = 2;
    check_same_bits({tight_call(geometry, dtype()), shifted});
  }
}

TEST_P(Conformance, SanitizersSeeNoStrayAccessWithAnyLoader) {
  for (const Geometry geometry : strategies()) {
    Call call = tight_call(geometry, dtype());
    call.options.scale = -0.5;
    check(call);
    if (geometry.length % 2 == 0) continue;
    call = tight_call(geometry, dtype());
    call.x = {.padding = 3, .placement = Placement::flush_end};
    call.in_place = true;
    check(call);
    call.x.steps = Shape(call.rank(), -1);
    call.out.steps = Shape(call.rank(), 2);
    call.in_place = false;
    check(call);
  }
}

TEST_P(Conformance, SmallRandomViewsAreRight) {
  RandomCalls calls(dtype(), 100 + int(dtype()));
  for (int i = 0; i < 200; ++i) check(calls.next(3000));
}

TEST_P(Conformance, LargeRandomViewsAreRight) {
  RandomCalls calls(dtype(), 200 + int(dtype()));
  for (int i = 0; i < 25; ++i) check(calls.next(150000));
}

}  // namespace
}  // namespace softly::test
