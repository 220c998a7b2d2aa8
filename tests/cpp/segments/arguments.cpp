// Bad arguments to the calls on segments get a message, and nothing is written.
#include <softly/segment.hpp>

#include <gtest/gtest.h>

#include <array>
#include <functional>
#include <vector>

namespace softly::test {
namespace {

class BadSegments : public testing::Test {
 protected:
  void refuse(const std::string& message, const std::function<void()>& call) {
    try {
      call();
      ADD_FAILURE() << "accepted, and did not say: " << message;
    } catch (const Error& error) {
      EXPECT_NE(std::string(error.what()).find(message), std::string::npos) << error.what();
    }
    EXPECT_EQ(floats_, decltype(floats_){});
  }

  static ConstView list(const std::vector<int64_t>& values) {
    return view(values.data(), {std::ssize(values)});
  }

  std::array<float, 24> floats_{};
  View x_ = view(floats_.data(), {4, 2});
  View out_ = view(&floats_[8], {4, 2});
  std::vector<int64_t> offsets_{0, 1, 4};
};

TEST_F(BadSegments, OffsetsAndOrdersAreCheckedOnTheCpu) {
  const auto run = [&](const std::vector<int64_t>& offsets) { segment_softmax(x_, out_, {list(offsets)}); };
  refuse("offsets runs from 1 to 4", [&] { run({1, 4}); });
  refuse("offsets runs from 0 to 3; it must run from 0 to the number of items, 4", [&] { run({0, 3}); });
  refuse("offsets[2] is 1; it must be from the one before, 3", [&] { run({0, 3, 1, 4}); });
  refuse("offsets[1] is 9223372036854775807", [&] { run({0, INT64_MAX, 4}); });
  refuse("offsets has shape [0]", [&] { run({}); });
  for (const int64_t bad : {-1, 0, 4}) {
    refuse("order[3] is " + std::to_string(bad),
           [&] { segment_softmax(x_, out_, {list(offsets_), list({0, 1, 2, bad})}); });
  }
  refuse("order has shape [2]; it must have shape [4]",
         [&] { segment_softmax(x_, out_, {list(offsets_), list({0, 1})}); });
}

TEST_F(BadSegments, ShapesTypesAndOverlapsAreChecked) {
  const Segments segments{list(offsets_)};
  refuse("x has shape []", [&] { segment_softmax(view(floats_.data(), {}), out_, segments); });
  refuse("in 2 segments it must have shape [2, 2]", [&] { segment_logsumexp(x_, out_, segments); });
  refuse("out has type f16", [&] { segment_softmax(x_, {&floats_[8], Dtype::f16, {4, 2}}, segments); });
  refuse("offsets has dtype f32", [&] { segment_softmax(x_, out_, {x_}); });
  refuse("overlap", [&] { segment_softmax(x_, view(&floats_[1], {4, 2}), segments); });
  refuse("overlap", [&] { segment_logsumexp(x_, x_, {list({0, 0, 0, 0, 4})}); });
  refuse("overlap", [&] { segment_softmax(x_, {offsets_.data(), Dtype::f32, {4, 2}}, segments); });
  refuse("out is NULL",
         [&] { segment_softmax_gradient({.x = x_, .out_gradient = x_, .x_gradient = out_}, segments); });
  refuse("bias_gradient is given", [&] { segment_softmax_gradient({x_, x_, x_, out_, out_}, segments); });
  refuse("out_gradient has shape [4, 2]", [&] { segment_logsumexp_gradient({x_, x_, x_, out_}, segments); });
  refuse("offsets is NULL", [&] {
    detail::CArrays<2> c;
    detail::check(softly_segment_softmax(c.array(x_), c.array(out_), nullptr, nullptr));
  });
}

TEST_F(BadSegments, AnIndexThatIsNoSegmentIsRefusedOnTheCpu) {
  const View offsets(floats_.data(), Dtype::i32, {3});
  const View order(&floats_[8], Dtype::i32, {2});
  refuse("index[1] is 2; it must be at least 0, and under the number of segments, 2",
         [&] { group_segments(list({1, 2}), offsets, order); });
  refuse("index[0] is -1", [&] { group_segments(list({-1, 0}), offsets, order); });
  refuse("overlap", [&] { group_segments(list({1, 0}), offsets, {floats_.data(), Dtype::i32, {2}}); });
  refuse("grouping takes at most 2147483647",
         [&] { group_segments(list({1, 0}), {nullptr, Dtype::i64, {int64_t{1} << 32}}, order); });
}

TEST_F(BadSegments, AnIndexMustFitTheItemsAndAnyGroupingBesideIt) {
  const std::vector<int64_t> ids{1, 0, 1, 1};
  const auto run = [&](const Segments& segments) { segment_softmax(x_, out_, segments); };
  refuse("num_segments is -1; without offsets", [&] { run({.index = list(ids)}); });
  refuse("index[0] is 1; it must be at least 0", [&] { run({.index = list(ids), .num_segments = 1}); });
  refuse("index has shape [2]; it must have shape [4]",
         [&] { run({.index = list({0, 0}), .num_segments = 1}); });
  refuse("at most 2147483647", [&] { run({.index = list(ids), .num_segments = INT64_MAX}); });
  refuse("offsets is NULL", [&] { run({.order = list(ids), .index = list(ids), .num_segments = 2}); });
  refuse("num_segments is 3; with offsets of 2",
         [&] { run({.offsets = list(offsets_), .num_segments = 3}); });
  refuse("index[0] is 1; the offsets put that item in segment 0",
         [&] { run({.offsets = list(offsets_), .index = list(ids)}); });
  refuse("overlap", [&] { run({.index = ConstView(&floats_[8], Dtype::i32, {4}), .num_segments = 1}); });
}

}  // namespace
}  // namespace softly::test
