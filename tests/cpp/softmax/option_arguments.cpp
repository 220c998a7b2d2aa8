// A bad option or gradient array gets a status and a message that shows it, and nothing is written.
#include <gtest/gtest.h>
#include <softly/softmax.hpp>

#include <algorithm>
#include <cmath>

#include "core/layout.hpp"
#include "harness/call.hpp"

namespace softly::test {
namespace {

using enum Dtype;

/// Good arguments on [2, 3, 4], in arrays that lie apart, for a test to spoil.
class BadOptions : public testing::Test {
 protected:
  View array(int place, const Extents& shape = {2, 3, 4}, Dtype dtype = f32, const Extents& strides = {}) {
    return {&memory_[32 * place], dtype, shape, strides};
  }

  Gradient good(Operation operation) {
    return {.x = array(0),
            .out = array(1),
            .out_gradient = operation == Operation::logsumexp ? array(2, {2, 3}) : array(2),
            .x_gradient = array(3)};
  }

  template <class Body>
  void expect_refusal(const std::string& message, softly_status status, Body body) {
    try {
      body();
      ADD_FAILURE() << "nothing was thrown; expected: " << message;
    } catch (const Error& error) {
      EXPECT_EQ(error.status(), status) << message;
      EXPECT_PRED_FORMAT2(testing::IsSubstring, message, error.what());
    }
    EXPECT_EQ(std::ranges::count(memory_, 7), std::ssize(memory_)) << message;
  }

  /// Every operation and every gradient refuses `options`. Each writes to array 3.
  void refuse(const std::string& message, const Options& options, softly_status status = SOFTLY_BAD_VALUE) {
    for (const Operation operation : {Operation::softmax, Operation::log_softmax, Operation::logsumexp}) {
      const View out = operation == Operation::logsumexp ? array(3, {2, 3}) : array(3);
      expect_refusal(message, status, [&] { invoke(operation, array(0), out, options, {}); });
      expect_refusal(message, status, [&] { invoke_gradient(operation, good(operation), options, {}); });
    }
  }

  std::vector<double> memory_ = std::vector<double>(32 * 8, 7);
};

TEST_F(BadOptions, AMaskOrBiasOfTheWrongShapeShowsBothShapes) {
  for (const Shape& shape : {Shape{3}, {2, 4}, {1, 2, 3, 4}, {0}}) {
    const std::string shapes = " has shape " + core::list_text(shape) + "; it must broadcast to ";
    refuse("bias" + shapes, {.bias = array(4, shape)});
    refuse("where" + shapes, {.where = array(4, shape, boolean)});
    refuse("'s shape [2, 3, 4]", {.bias = array(4, shape)});
  }
}

TEST_F(BadOptions, AValueForEachRowNeedsTheRowsRank) {
  refuse("scale has shape [3]; for ", {.scale = array(4, {3})});
  refuse("bias_scale has shape [2, 3, 4]", {.bias = array(5), .bias_scale = array(4)});
  refuse("lengths has shape [2]", {.lengths = array(4, {2}, i32)});
  refuse("query_start has shape [3, 2]", {.causal = true, .query_start = array(4, {3, 2}, i64)});
  refuse("must be one number, or have the shape [2, 3] or [2, 3, 1]", {.sink = array(4, {2})});
}

TEST_F(BadOptions, AnArrayOfTheWrongTypeShowsBothTypes) {
  refuse("where has dtype f32; it must be bool", {.where = array(4)}, SOFTLY_BAD_TYPE);
  refuse("bias has dtype bool; it must be f16, bf16, f32 or f64", {.bias = array(4, {4}, boolean)},
         SOFTLY_BAD_TYPE);
  refuse("lengths has dtype f32; it must be i32 or i64", {.lengths = array(4, {})}, SOFTLY_BAD_TYPE);
  refuse("query_start has dtype bool", {.causal = true, .query_start = array(4, {}, boolean)},
         SOFTLY_BAD_TYPE);
  refuse("scale has dtype i32", {.scale = array(4, {}, i32)}, SOFTLY_BAD_TYPE);
  refuse("sink has dtype i64", {.sink = array(4, {}, i64)}, SOFTLY_BAD_TYPE);
}

TEST_F(BadOptions, NumbersOutOfRangeAreRefused) {
  refuse("softcap is -1; it must be positive", {.softcap = -1});
  refuse("softcap is inf", {.softcap = HUGE_VAL});
  refuse("softcap is nan", {.softcap = NAN});
  refuse("bias_scale is inf", {.bias = array(4), .bias_scale = HUGE_VAL});
  refuse("window is -1; it must be at least 1", {.window = -1});
}

TEST_F(BadOptions, ThoseThatDoNotGoTogetherAreRefused) {
  refuse("bias_scale is given without a bias", {.bias_scale = 2});
  refuse("query_start is given without causal or window", {.query_start = 0});
  refuse("causal is given with lengths but no query_start", {.lengths = 2, .causal = true});
  refuse("window is given with lengths but no query_start", {.lengths = 2, .window = 1});
  refuse("along another axis", {.axis = 1, .causal = true});
  refuse("lengths is given for rows that span 2 axes", {.axes = {{1, 2}}, .lengths = 2});
  expect_refusal("causal is given for x of shape [4]", SOFTLY_BAD_VALUE,
                 [&] { softmax(array(0, {4}), array(1, {4}), {.causal = true}); });
}

TEST_F(BadOptions, AnArrayNeedsDataThatIsNotWritten) {
  refuse("bias has 4 elements but its data is NULL", {.bias = ConstView(nullptr, f32, {4})});
  refuse("overlaps bias; it must share no memory", {.bias = array(3)});
  refuse("overlaps where", {.where = array(3, {4}, boolean)});
  refuse("overlaps lengths", {.lengths = array(3, {}, i32)});
  refuse("overlaps sink", {.sink = array(3, {2, 3})});
}

class BadGradient : public BadOptions {
 protected:
  /// Good arrays with `value` in the place of one are refused.
  template <class AnyView>
  void refuse(const std::string& message, std::optional<AnyView> Gradient::* member,
              const std::optional<View>& value, const Options& options = {},
              softly_status status = SOFTLY_BAD_VALUE, Operation operation = Operation::softmax) {
    Gradient gradient = good(operation);
    gradient.*member = value;
    expect_refusal(message, status, [&] { invoke_gradient(operation, gradient, options, {}); });
  }
};

TEST_F(BadGradient, TheCallsThatTheseTestsSpoilAreGood) {
  for (const Operation operation : {Operation::softmax, Operation::log_softmax, Operation::logsumexp}) {
    EXPECT_NO_THROW(invoke_gradient(operation, good(operation), {.bias = array(4), .causal = true}, {}));
  }
}

TEST_F(BadGradient, AMissingArrayIsNamedWithWhatNeedsIt) {
  refuse("out is NULL; it is needed by softmax", &Gradient::out, {});
  refuse("out_gradient is NULL", &Gradient::out_gradient, {});
  refuse("x_gradient is NULL", &Gradient::x_gradient, {});
  refuse("x is NULL; it is needed with softcap", &Gradient::x, {}, {.softcap = 1});
  refuse("x is NULL; it is needed by logsumexp", &Gradient::x, {}, {}, SOFTLY_BAD_VALUE,
         Operation::logsumexp);
  refuse("bias_gradient is given without a bias", &Gradient::bias_gradient, array(4));
  expect_refusal("x is NULL; it is needed for sink_gradient", SOFTLY_BAD_VALUE, [&] {
    softmax_gradient(
        {.out = array(1), .out_gradient = array(2), .x_gradient = array(3), .sink_gradient = array(4, {})},
        {.sink = 1});
  });
  expect_refusal("gradient is NULL", SOFTLY_BAD_VALUE,
                 [] { detail::check(softly_softmax_gradient(nullptr, nullptr, nullptr)); });
}

TEST_F(BadGradient, TheWrongShapeShowsBothShapes) {
  refuse("out_gradient has shape [3, 4]; it must have out's shape [2, 3, 4]", &Gradient::out_gradient,
         array(2, {3, 4}));
  refuse("x_gradient has shape [24]; it must have out's shape [2, 3, 4]", &Gradient::x_gradient,
         array(3, {24}));
  refuse("x has shape [2, 4, 3]", &Gradient::x, array(0, {2, 4, 3}));
  refuse("it must have shape [2, 3] or [2, 3, 1]", &Gradient::out_gradient, array(2), {}, SOFTLY_BAD_VALUE,
         Operation::logsumexp);
  refuse("bias_gradient has shape [2, 3, 4]; it must have bias's shape [4]", &Gradient::bias_gradient,
         array(5), {.bias = array(4, {4})});
  refuse("sink_gradient has shape [2, 3]; it must have sink's shape []", &Gradient::sink_gradient,
         array(5, {2, 3}), {.sink = 1});
}

TEST_F(BadGradient, TheWrongTypeShowsBothTypes) {
  const Shape shape{2, 3, 4};
  refuse("out_gradient has type f16; it must have out's type f32", &Gradient::out_gradient,
         array(2, shape, f16), {}, SOFTLY_BAD_TYPE);
  refuse("x_gradient has type f64; it must have x's type f32", &Gradient::x_gradient, array(3, shape, f64),
         {}, SOFTLY_BAD_TYPE);
  refuse("out has type f64; for f32 ", &Gradient::out, array(1, shape, f64), {}, SOFTLY_BAD_TYPE);
  refuse("bias_gradient has dtype i32", &Gradient::bias_gradient, array(5, shape, i32), {.bias = array(4)},
         SOFTLY_BAD_TYPE);
}

TEST_F(BadGradient, OnlyAnExactOverlapOfXsGradientIsAllowed) {
  const Options options{.bias = array(4), .sink = array(5, {2, 3})};
  refuse("x_gradient overlaps itself", &Gradient::x_gradient, array(3, {2, 3, 4}, f32, {0, 4, 1}));
  refuse("x_gradient overlaps x;", &Gradient::x_gradient, array(0, {2, 3, 4}, f32, {1, 2, 6}));
  refuse("x_gradient overlaps out;", &Gradient::x_gradient, array(1, {2, 3, 4}, f32, {1, 2, 6}));
  refuse("x_gradient overlaps out_gradient", &Gradient::x_gradient, array(2, {2, 3, 4}, f32, {1, 2, 6}));
  refuse("bias_gradient overlaps itself", &Gradient::bias_gradient, array(6, {2, 3, 4}, f32, {0, 4, 1}),
         options);
  refuse("bias_gradient overlaps out_gradient", &Gradient::bias_gradient, array(2), options);
  refuse("bias_gradient overlaps x_gradient", &Gradient::bias_gradient, array(3), options);
  refuse("bias_gradient overlaps bias", &Gradient::bias_gradient, array(4), options);
  refuse("sink_gradient overlaps x;", &Gradient::sink_gradient, array(0, {2, 3}), options);
  refuse("sink_gradient overlaps sink", &Gradient::sink_gradient, array(5, {2, 3}), options);
}

}  // namespace
}  // namespace softly::test
