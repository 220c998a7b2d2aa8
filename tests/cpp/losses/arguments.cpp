// A bad argument to the losses gets a status and a message that shows it, and nothing is written.
#include <gtest/gtest.h>
#include <softly/loss.hpp>

#include <cmath>
#include <functional>
#include <vector>

namespace softly::test {
namespace {

using enum Dtype;

/// Good arguments on [2, 3, 40], in arrays that lie apart, for a test to spoil. Every id is 7.
class BadLoss : public testing::Test {
 protected:
  View array(int place, const Extents& shape = {2, 3}, Dtype dtype = f32, const Extents& strides = {}) {
    return {&memory_[256 * place], dtype, shape, strides};
  }

  void refuse(const std::string& message, const std::function<void()>& call,
              softly_status status = SOFTLY_BAD_VALUE) {
    const std::vector<int64_t> before = memory_;
    softly_status got = SOFTLY_OK;
    try {
      call();
    } catch (const Error& error) {
      got = error.status();
      EXPECT_PRED_FORMAT2(testing::IsSubstring, message, error.what());
    }
    EXPECT_EQ(got, status) << message;
    EXPECT_TRUE(memory_ == before) << message;
  }

  /// Each refuses what the test has spoilt, and then mends it.
  void refuse_loss(const std::string& message, const LossOptions& options = {},
                   softly_status status = SOFTLY_BAD_VALUE) {
    refuse(message, [&] { cross_entropy(loss_, options); }, status);
    loss_ = good_loss_;
  }

  void refuse_stats(const std::string& message, const StatsOptions& options = {},
                    softly_status status = SOFTLY_BAD_VALUE) {
    refuse(message, [&] { token_stats(stats_, options); }, status);
    stats_ = good_stats_;
  }

  std::vector<int64_t> memory_ = std::vector<int64_t>(256 * 8, 7);
  const LossArrays good_loss_{array(0, {2, 3, 40}), array(1, {2, 3}, i64), array(2, {}),
                              array(3, {2, 3, 40})};
  const StatsArrays good_stats_{array(0, {2, 3, 40}), array(1, {2, 3}, i64), array(2)};
  LossArrays loss_ = good_loss_;
  StatsArrays stats_ = good_stats_;
};

TEST_F(BadLoss, TheUnspoiltArgumentsAreAccepted) {
  EXPECT_NO_THROW(cross_entropy(loss_));
  EXPECT_NO_THROW(token_stats(stats_));
}

TEST_F(BadLoss, NumbersOutOfRangeAreRefused) {
  refuse_loss("axis is 3; logits has 3 axes", {.axis = 3});
  refuse_loss("reduction is 3", {.reduction = Reduction{3}});
  refuse_loss("label_smoothing is 1.5; it must be from 0 to 1", {.label_smoothing = 1.5});
  refuse_loss("label_smoothing is nan", {.label_smoothing = NAN});
  refuse_loss("z_loss is -1", {.z_loss = -1});
  refuse_loss("scale is 1e+31", {.scale = 1e31});
  refuse_loss("softcap is inf", {.softcap = INFINITY});
  refuse_loss("divisor is -2", {.divisor = -2});
  refuse_loss("divisor is given, but the reduction", {.reduction = Reduction::sum, .divisor = 2});
  refuse_loss("vocab_start is -1", {.vocab_start = -1, .vocab_size = 40});
  refuse_loss("vocab_size is -1", {.vocab_size = -1});
  refuse_loss("vocab_start is given without vocab_size", {.vocab_start = 1});
  loss_.loss_gradient = INFINITY;
  refuse_loss("loss_gradient is inf");
  refuse_stats("temperature is -1e-40; it must be from 0 to 1e30", {.temperature = -1e-40});
  refuse_stats("temperature is nan", {.temperature = NAN});
  refuse_stats("temperature is inf", {.temperature = INFINITY});
  refuse_stats("softcap is -1", {.softcap = -1});
}

TEST_F(BadLoss, AnIdThatIsNoClassIsRefusedInTheLastRowToo) {
  memory_[256 + 5] = 40;
  refuse_loss("target holds 40; with 40 classes, each must be from 0 to 39, or ignore_index, -100");
  memory_[256 + 5] = -100;
  refuse_stats("tokens holds -100", {.ignore_index = -1});
  refuse_loss("target holds 7; with 5 classes", {.vocab_size = 5});
}

TEST_F(BadLoss, AnIdThatIsNoClassIsFoundAnywhereInALongBatch) {
  constexpr int64_t kRows = 150;
  loss_ = {array(0, {kRows, 3}), array(1, {kRows}, i64), array(2, {})};
  std::fill_n(&memory_[256], kRows, -100);
  for (int64_t row = 0; row < kRows; ++row) {
    for (const int64_t id : {int64_t{3}, int64_t{-1}, int64_t{1} << 32, INT64_MIN}) {
      memory_[256 + row] = id;
      refuse("target holds " + std::to_string(id) + "; with 3 classes", [&] { cross_entropy(loss_); });
    }
    memory_[256 + row] = row % 3;
  }
  EXPECT_NO_THROW(cross_entropy(loss_));
}

TEST_F(BadLoss, WrongTypesAreRefused) {
  loss_.target = array(1);
  refuse_loss("target has dtype f32; it must be i32 or i64", {}, SOFTLY_BAD_TYPE);
  loss_.loss = array(2, {}, f64);
  refuse_loss("loss has type f64; for f32 logits it must be f32", {}, SOFTLY_BAD_TYPE);
  loss_.logits_gradient = array(3, {2, 3, 40}, f16);
  refuse_loss("logits_gradient has type f16; it must have logits's type f32", {}, SOFTLY_BAD_TYPE);
  refuse_loss("weight has dtype i32", {.weight = array(4, {40}, i32)}, SOFTLY_BAD_TYPE);
  stats_.from_state = array(4, {2, 3, loss_state_length()}, f64);
  refuse_stats("from_state has type f64", {}, SOFTLY_BAD_TYPE);
}

TEST_F(BadLoss, WrongShapesAreRefused) {
  refuse_loss("target has shape [2, 3]; for logits of shape [2, 3, 40] it must have shape [2, 40]",
              {.axis = 1});
  refuse_loss("loss has shape []", {.reduction = Reduction::none});
  loss_.loss = array(2);
  refuse_loss("loss has shape [2, 3]; it must have one element for a mean or a sum");
  loss_.loss_gradient = array(4);
  refuse_loss("loss_gradient has shape [2, 3]; it must have one element");
  refuse_loss("weight has shape [39]; it must have shape [40]", {.weight = array(4, {39})});
  refuse_loss("divisor has shape [2]", {.divisor = array(4, {2})});
  loss_.to_state = array(4, {2, 3, 2});
  refuse_loss("to_state has shape [2, 3, 2]; for logits of shape [2, 3, 40] it must have shape [2, 3, 9]");
  stats_.tokens = array(1, {3, 2}, i64);
  refuse_stats("tokens has shape [3, 2]; for logits of shape [2, 3, 40] it must have shape [2, 3], or");
  stats_.tokens = array(1, {2, 3, 4}, i64);
  refuse_stats("logprob has shape [2, 3]; it must have tokens's shape [2, 3, 4]");
  refuse_stats("temperature has shape [2]", {.temperature = array(4, {2})});
}

TEST_F(BadLoss, OverlapsAndMissingDataAreRefused) {
  loss_.logits_gradient = array(0, {2, 3, 40}, f32, {40, 80, 1});
  refuse_loss("logits_gradient overlaps logits; it must be exactly logits");
  loss_.logits_gradient = array(3, {2, 3, 40}, f32, {0, 40, 1});
  refuse_loss("logits_gradient overlaps itself");
  loss_.loss = array(1, {});
  refuse_loss("loss overlaps target");
  refuse_loss("logits_gradient overlaps weight", {.weight = array(3, {40})});
  stats_.entropy = array(2);
  refuse_stats("entropy overlaps logprob");
  stats_.tokens = ConstView(nullptr, i64, {2, 3});
  refuse_stats("tokens has 6 elements but its data is NULL");
}

TEST_F(BadLoss, RequestsThatMakeNoSenseAreRefused) {
  stats_.logprob = std::nullopt;
  refuse_stats("arrays has nothing to write");
  stats_.entropy_gradient = array(4);
  refuse_stats("entropy_gradient is given without logits_gradient");
  stats_.from_state = stats_.to_state = array(4, {2, 3, loss_state_length()});
  refuse_stats("to_state is given with from_state");
  refuse_loss("logits holds 40 of the 80 classes", {.vocab_size = 80});
}

TEST_F(BadLoss, ShardsThatOverlapOrLeaveAGapAtAnIdAreRefused) {
  const int64_t length = loss_state_length();
  for (const auto& [start, message] : {std::pair{0, "target 2 times, and not 1"}, {40, "target 0 times"}}) {
    const LossOptions options{.vocab_start = start, .vocab_size = 80};
    cross_entropy({.logits = loss_.logits, .target = loss_.target, .to_state = array(4, {2, 3, length})},
                  options);
    merge_loss_states(array(4, {2, 2, 3, length}, f32, {0, 3 * length, length, 1}), array(5, {2, 3, length}));
    loss_.from_state = array(5, {2, 3, length});
    refuse_loss(message, options);
  }
}

TEST_F(BadLoss, MergingAndRescalingCheckTheirArguments) {
  refuse("states has shape [0, 9]", [&] { merge_loss_states(array(0, {0, 9}), array(1, {9})); });
  refuse("states has shape [2, 3]", [&] { merge_loss_states(array(0), array(1, {3})); });
  refuse("merged has shape [3, 9]", [&] { merge_loss_states(array(0, {2, 2, 9}), array(1, {3, 9})); });
  refuse("merged overlaps states", [&] { merge_loss_states(array(0, {2, 9}), array(0, {9})); });
  refuse(
      "states has type f16", [&] { merge_loss_states(array(0, {2, 9}, f16), array(1, {9})); },
      SOFTLY_BAD_TYPE);
  refuse("assumed is 0", [&] { rescale_loss_gradient(array(0), -1, 0, 1); });
  refuse("actual has shape [3]", [&] { rescale_loss_gradient(array(0), -1, 1, array(1, {3})); });
  EXPECT_EQ(loss_state_length(-1), -1);
}

TEST_F(BadLoss, NullPointersAndStructsOfAnUnknownSizeAreRefused) {
  softly_loss_arrays arrays;
  ASSERT_EQ(softly_default_loss_arrays(&arrays, sizeof arrays), SOFTLY_OK);
  refuse("arrays is NULL", [] { detail::check(softly_token_stats(nullptr, nullptr, nullptr)); });
  refuse("logits is NULL", [&] { detail::check(softly_cross_entropy(&arrays, nullptr, nullptr)); });
  arrays.size += 8;
  refuse("softly_default_loss_arrays()",
         [&] { detail::check(softly_cross_entropy(&arrays, nullptr, nullptr)); });
  const View gradient = array(0);
  const softly_array c_gradient = gradient.c_array();
  refuse("assumed is NULL",
         [&] { detail::check(softly_rescale_loss_gradient(&c_gradient, 0, nullptr, nullptr, nullptr)); });
}

}  // namespace
}  // namespace softly::test
