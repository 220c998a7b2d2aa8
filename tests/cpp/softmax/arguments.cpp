// A bad argument to the C interface gets a status and a message that names it, and nothing is written.
#include <gtest/gtest.h>
#include <softly/softly.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <functional>
#include <string>
#include <thread>
#include <vector>

namespace softly::test {
namespace {

constexpr int64_t kHuge = int64_t{1} << 40;

/// A good call on [2, 3], for a test to spoil.
struct Arguments {
  Arguments() {
    memory.fill(7);
    softly_default_options(&options, sizeof options);
    softly_default_target(&target, sizeof target);
  }
  Arguments(const Arguments&) = delete;
  Arguments& operator=(const Arguments&) = delete;

  softly_status run() { return function(given_x, given_out, &options, &target); }

  /// Keeps a list for as long as the call needs it.
  const int64_t* list(std::vector<int64_t> values) { return lists.emplace_back(std::move(values)).data(); }

  void set_axes(std::vector<int32_t> values) {
    axes = std::move(values);
    options.axes = axes.data();
    options.axis_count = int32_t(axes.size());
  }

  alignas(8) std::array<float, 32> memory{};
  std::vector<std::vector<int64_t>> lists;
  std::vector<int32_t> axes;
  softly_array x{memory.data(), SOFTLY_F32, 2, list({2, 3}), nullptr};
  softly_array out{memory.data() + 16, SOFTLY_F32, 2, list({2, 3}), nullptr};
  const softly_array* given_x = &x;
  const softly_array* given_out = &out;
  softly_options options{};
  softly_target target{};
  decltype(&softly_softmax) function = softly_softmax;
};

void expect_error(softly_status got, softly_status status, const std::string& message) {
  EXPECT_EQ(got, status) << message;
  EXPECT_PRED_FORMAT2(testing::IsSubstring, message, softly_last_error());
}

/// Every operation refuses the spoilt call, unless `spoil` picks one.
void expect_refusal(const std::string& message, const std::function<void(Arguments&)>& spoil,
                    softly_status status = SOFTLY_BAD_VALUE) {
  for (const auto function : {softly_softmax, softly_log_softmax, softly_logsumexp}) {
    Arguments call;
    call.function = function;
    if (function == softly_logsumexp) call.out.shape = call.list({2, 1});
    spoil(call);
    expect_error(call.run(), status, message);
    EXPECT_EQ(std::ranges::count(call.memory, 7), std::ssize(call.memory)) << message;
  }
}

TEST(BadArguments, TheCallThatTheseTestsSpoilIsGood) {
  Arguments call;
  EXPECT_EQ(call.run(), SOFTLY_OK);
  EXPECT_FLOAT_EQ(call.memory[16], 1.0F / 3);
}

TEST(BadArguments, NullPointersAreRefused) {
  expect_refusal("x is NULL", [](Arguments& call) { call.given_x = nullptr; });
  expect_refusal("out is NULL", [](Arguments& call) { call.given_out = nullptr; });
  expect_refusal("x has 6 elements but its data is NULL", [](Arguments& call) { call.x.data = nullptr; });
  expect_refusal("elements but its data is NULL", [](Arguments& call) { call.out.data = nullptr; });
  expect_refusal("x has 2 axes but its shape is NULL", [](Arguments& call) { call.x.shape = nullptr; });
  expect_refusal("out has 2 axes but its shape is NULL", [](Arguments& call) { call.out.shape = nullptr; });

  const Arguments call;
  expect_error(softly_explain(SOFTLY_SOFTMAX, &call.x, &call.out, nullptr, nullptr, nullptr),
               SOFTLY_BAD_VALUE, "text is NULL");
  expect_error(softly_scratch_size(SOFTLY_SOFTMAX, &call.x, &call.out, nullptr, nullptr, nullptr),
               SOFTLY_BAD_VALUE, "bytes is NULL");
  expect_error(softly_backend_info(SOFTLY_CPU, nullptr), SOFTLY_BAD_VALUE, "text is NULL");
  expect_error(softly_default_options(nullptr, sizeof(softly_options)), SOFTLY_BAD_VALUE, "options is NULL");
  expect_error(softly_default_target(nullptr, sizeof(softly_target)), SOFTLY_BAD_VALUE, "target is NULL");
}

TEST(BadArguments, UnknownAndMismatchedTypesAreRefused) {
  expect_refusal(
      "x has dtype 0; it must be f16, bf16, f32 or f64", [](Arguments& call) { call.x.dtype = 0; },
      SOFTLY_BAD_TYPE);
  expect_refusal("out has dtype 8", [](Arguments& call) { call.out.dtype = 8; }, SOFTLY_BAD_TYPE);
  const std::array<std::string, 5> names{"", "f16", "bf16", "f32", "f64"};
  for (int32_t x = SOFTLY_F16; x <= SOFTLY_F64; ++x) {
    for (int32_t out = SOFTLY_F16; out <= SOFTLY_F64; ++out) {
      if (out == x || (x < SOFTLY_F32 && out == SOFTLY_F32)) continue;
      const auto spoil = [&](Arguments& call) {
        call.x.dtype = x;
        call.out.dtype = out;
      };
      expect_refusal("out has type " + names[out] + "; for " + names[x] + " x it must be " + names[x], spoil,
                     SOFTLY_BAD_TYPE);
    }
  }
}

TEST(BadArguments, ImpossibleShapesAndStridesAreRefused) {
  expect_refusal("x has -1 axes; 0 to 16", [](Arguments& call) { call.x.rank = -1; });
  expect_refusal("out has 17 axes; 0 to 16", [](Arguments& call) { call.out.rank = 17; });
  expect_refusal("x has shape [2, -3]; extents must not be negative",
                 [](Arguments& call) { call.x.shape = call.list({2, -3}); });
  expect_refusal("at most 2^56 elements", [](Arguments& call) { call.x.shape = call.list({kHuge, kHuge}); });
  expect_refusal("at most 2^56 elements", [](Arguments& call) { call.x.shape = call.list({0, INT64_MAX}); });
  for (const int64_t stride : {INT64_MAX, INT64_MIN, kHuge << 17, -(kHuge << 17)}) {
    expect_refusal("x has stride " + std::to_string(stride) + " on axis 0",
                   [&](Arguments& call) { call.x.strides = call.list({stride, 1}); });
  }
}

TEST(BadArguments, MisalignedElementsAreRefused) {
  const auto shift = [](softly_array& array) { array.data = static_cast<char*>(array.data) + 2; };
  expect_refusal("f32 data must be aligned to 4 bytes", [&](Arguments& call) { shift(call.x); });
  expect_refusal("out is at address", [&](Arguments& call) { shift(call.out); });
}

TEST(BadArguments, AnOutputOfAnotherShapeIsRefused) {
  expect_refusal("out has shape [3, 2]; ", [](Arguments& call) { call.out.shape = call.list({3, 2}); });
  expect_refusal("out has shape [2]; it must have x's shape [2, 3]", [](Arguments& call) {
    call.function = softly_softmax;
    call.out.rank = 1;
  });
  expect_refusal("it must have shape [2] or [2, 1]", [](Arguments& call) {
    call.function = softly_logsumexp;
    call.out.shape = call.x.shape;
  });
}

TEST(BadArguments, AxesOutOfRangeOrRepeatedAreRefused) {
  for (const int32_t axis : {2, -3, INT32_MAX, INT32_MIN}) {
    const std::string message =
        "axis is " + std::to_string(axis) + "; x has 2 axes, so it must be from -2 to 1";
    expect_refusal(message, [&](Arguments& call) { call.options.axis = axis; });
    expect_refusal(message, [&](Arguments& call) { call.set_axes({0, axis}); });
  }
  expect_refusal("axis 1 twice", [](Arguments& call) { call.set_axes({1, -1}); });
  for (const int32_t count : {-1, 17}) {
    expect_refusal("axis_count is " + std::to_string(count), [&](Arguments& call) {
      call.set_axes({0});
      call.options.axis_count = count;
    });
  }
}

TEST(BadArguments, ScalarsOutOfRangeAreRefused) {
  expect_refusal("scale is nan; it must be finite", [](Arguments& call) { call.options.scale.value = NAN; });
  expect_refusal("scale is -inf", [](Arguments& call) { call.options.scale.value = -HUGE_VAL; });
  expect_refusal("empty is 3", [](Arguments& call) { call.options.empty = 3; });
  expect_refusal("empty is -1", [](Arguments& call) { call.options.empty = -1; });
  expect_refusal("backend is 9", [](Arguments& call) { call.target.backend = 9; });

  const Arguments call;
  const char* text = nullptr;
  size_t bytes = 0;
  expect_error(softly_explain(3, &call.x, &call.out, nullptr, nullptr, &text), SOFTLY_BAD_VALUE,
               "operation is 3");
  expect_error(softly_scratch_size(-1, &call.x, &call.out, nullptr, nullptr, &bytes), SOFTLY_BAD_VALUE,
               "operation is -1");
  expect_error(softly_backend_info(-1, &text), SOFTLY_BAD_VALUE, "backend is -1");
  expect_error(softly_set_num_threads(-1), SOFTLY_BAD_VALUE, "count is -1");
}

TEST(BadArguments, OverlapIsRefused) {
  expect_refusal("out overlaps x", [](Arguments& call) { call.out.data = call.memory.data() + 5; });
  expect_refusal("out overlaps itself", [](Arguments& call) { call.out.strides = call.list({0, 1}); });
  expect_refusal("out overlaps x", [](Arguments& call) {
    call.out.data = call.x.data;
    call.out.strides = call.list({1, 2});
  });
  expect_refusal("out overlaps x", [](Arguments& call) {
    call.out.data = call.x.data;
    call.x.dtype = SOFTLY_F16;
  });
}

TEST(BadArguments, AnEmptyCallIsCheckedLikeAnyOther) {
  expect_refusal("backend is 9", [](Arguments& call) {
    call.x.shape = call.out.shape = call.list({0, 1});
    call.target.backend = 9;
  });
}

TEST(BadArguments, AnEmptyArrayNeedsNoData) {
  Arguments call;
  call.x.shape = call.out.shape = call.list({0, 3});
  call.x.data = call.out.data = nullptr;
  EXPECT_EQ(call.run(), SOFTLY_OK);
}

TEST(BadArguments, AMissingBackEndIsAnErrorAndNeverAFallback) {
  const char* text = nullptr;
  if (softly_backend_info(SOFTLY_CUDA, &text) == SOFTLY_OK) GTEST_SKIP() << "CUDA is available here";
  expect_refusal(
      "the cuda back end is unavailable", [](Arguments& call) { call.target.backend = SOFTLY_CUDA; },
      SOFTLY_UNAVAILABLE);
}

TEST(BadArguments, EachThreadHasItsOwnLastError) {
  softly_set_num_threads(-1);
  std::thread([] { expect_error(softly_set_num_threads(-2), SOFTLY_BAD_VALUE, "count is -2"); }).join();
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "count is -1", softly_last_error());
}

TEST(OptionStructs, ThatAreShorterGetTheDefaultsOfTheFieldsTheyLack) {
  struct Older {
    size_t size;
    int32_t axis, axis_count;
    std::array<std::byte, sizeof(softly_options)> unrelated;
  };
  Older older{};
  older.unrelated.fill(std::byte{0xff});
  const auto unrelated = older.unrelated;
  auto* const options = reinterpret_cast<softly_options*>(&older);
  ASSERT_EQ(softly_default_options(options, offsetof(Older, unrelated)), SOFTLY_OK);
  EXPECT_EQ(std::tuple(older.size, older.axis, older.unrelated), std::tuple(16U, -1, unrelated));

  older.axis = 0;
  std::array<float, 4> values{1, 2, 1, 2};
  const std::array<int64_t, 2> shape{2, 2};
  const softly_array x{values.data(), SOFTLY_F32, 2, shape.data(), nullptr};
  ASSERT_EQ(softly_softmax(&x, &x, options, nullptr), SOFTLY_OK) << softly_last_error();
  EXPECT_EQ(values, (std::array{0.5F, 0.5F, 0.5F, 0.5F}));
}

TEST(OptionStructs, AreFilledWithTheDocumentedDefaults) {
  softly_options options;
  std::memset(&options, 0xff, sizeof options);
  ASSERT_EQ(softly_default_options(&options, sizeof options), SOFTLY_OK);
  EXPECT_EQ(std::tuple(options.size, options.axis, options.axes, options.empty, options.scale.value),
            std::tuple(sizeof options, -1, nullptr, SOFTLY_EMPTY_DEFAULT, 1.0));
  softly_target target;
  std::memset(&target, 0xff, sizeof target);
  ASSERT_EQ(softly_default_target(&target, sizeof target), SOFTLY_OK);
  EXPECT_EQ(std::tuple(target.size, target.backend, target.device, target.stream, target.scratch),
            std::tuple(sizeof target, SOFTLY_CPU, -1, nullptr, nullptr));
}

TEST(OptionStructs, OfAnUnknownSizeAreRefused) {
  for (const size_t size : {size_t{0}, size_t{4}, size_t{41}, size_t{4096}}) {
    const std::string has_size = " has size " + std::to_string(size);
    expect_refusal("options" + has_size, [&](Arguments& call) { call.options.size = size; });
    expect_refusal("target" + has_size, [&](Arguments& call) { call.target.size = size; });
    softly_options options{};
    expect_error(softly_default_options(&options, size), SOFTLY_BAD_VALUE, "options" + has_size);
    EXPECT_EQ(options.axis, 0);
  }
}

}  // namespace
}  // namespace softly::test
