// softly.hpp carries views and options to the C interface, and its failures back as exceptions.
#include <gtest/gtest.h>
#include <softly/softly.hpp>

#include <array>
#include <cmath>
#include <span>
#include <type_traits>
#include <vector>

namespace {

struct Half {
  uint16_t bits;
};

}  // namespace

template <>
struct softly::DtypeOf<Half> : std::integral_constant<Dtype, Dtype::f16> {};

namespace softly::test {
namespace {

static_assert(std::is_same_v<decltype(view(std::declval<float*>(), {1})), View>);
static_assert(std::is_same_v<decltype(view(std::declval<const double*>(), {1})), ConstView>);
static_assert(!std::is_convertible_v<ConstView, View>, "const memory cannot be an output");

std::vector<int64_t> shape_of(const ConstView& given) {
  const softly_array array = given.c_array();
  return {array.shape, array.shape + array.rank};
}

template <class Body>
void expect_throw(softly_status status, const char* message, Body body) {
  try {
    body();
    ADD_FAILURE() << "nothing was thrown; expected: " << message;
  } catch (const Error& error) {
    EXPECT_EQ(error.status(), status);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, message, error.what());
  }
}

TEST(CppHeader, AShapeIsAnyListOrContainerOfIntegers) {
  float data = 0;
  const std::vector<int64_t> expected{2, 3};
  EXPECT_EQ(shape_of(view(&data, {size_t{2}, short{3}})), expected);
  EXPECT_EQ(shape_of(view(&data, std::vector<int>{2, 3})), expected);
  EXPECT_EQ(shape_of(view(&data, std::array<size_t, 2>{2, 3})), expected);
  EXPECT_EQ(shape_of(view(&data, {5})), std::vector<int64_t>{5});
  EXPECT_EQ(shape_of(view(&data, {})), std::vector<int64_t>{});
}

TEST(CppHeader, ACopyOfAViewOwnsItsShape) {
  float data = 0;
  View original = view(&data, {2, 3});
  const View copy = original;
  original = view(&data, {7});
  EXPECT_EQ(shape_of(copy), (std::vector<int64_t>{2, 3}));
}

TEST(CppHeader, AViewTakesItsTypeFromThePointer) {
  const std::array<Half, 2> x{{{0x4000}, {0x4000}}};  // 2
  std::array<Half, 2> half{};
  std::array<float, 2> single{};
  softmax(view(x.data(), {2}), view(half.data(), {2}));
  softmax(view(x.data(), {2}), view(single.data(), {2}));
  EXPECT_EQ(half[1].bits, 0x3800);  // 0.5
  EXPECT_EQ(single[1], 0.5F);
}

TEST(CppHeader, ABadViewThrowsWhenItIsMade) {
  float data = 0;
  expect_throw(SOFTLY_BAD_VALUE, "17 axes", [&] { view(&data, std::vector<int>(17, 1)); });
  expect_throw(SOFTLY_BAD_VALUE, "2 axes but 1 strides", [&] { view(&data, {1, 1}, {1}); });
}

TEST(CppHeader, AViewOfASpanStaysWithinIt) {
  std::array<float, 6> data{};
  const std::span span(data);
  EXPECT_EQ(view(span).c_array().shape[0], 6);
  EXPECT_EQ(view(span, {2, 2}, {4, 1}).c_array().data, data.data());
  EXPECT_EQ(view(span.first(0), {0, 9}).c_array().rank, 2);
  static_assert(std::is_same_v<decltype(view(std::span<const float>(data))), ConstView>);
  expect_throw(SOFTLY_BAD_VALUE, "outside its span of 6", [&] { view(span, {7}); });
  expect_throw(SOFTLY_BAD_VALUE, "outside its span of 6", [&] { view(span, {2, 2}, {5, 1}); });
  expect_throw(SOFTLY_BAD_VALUE, "outside its span of 6", [&] { view(span, {2}, {-1}); });
}

TEST(CppHeader, AFailedCallThrowsItsStatusAndMessage) {
  float single = 0;
  double wide = 0;
  const View x = view(&single, {1});
  expect_throw(SOFTLY_BAD_TYPE, "out has type f64", [&] { softmax(x, view(&wide, {1})); });
  expect_throw(SOFTLY_BAD_VALUE, "axis is 1", [&] { log_softmax(x, x, {.axis = 1}); });
  expect_throw(SOFTLY_BAD_VALUE, "scale is inf", [&] { logsumexp(x, x, {.scale = HUGE_VAL}); });
  expect_throw(SOFTLY_BAD_VALUE, "axis is 1", [&] { explain(Operation::softmax, x, x, {.axis = 1}); });
  expect_throw(SOFTLY_BAD_VALUE, "axis is 1", [&] { scratch_size(Operation::softmax, x, x, {.axis = 1}); });
  expect_throw(SOFTLY_BAD_VALUE, "count is -1", [] { set_num_threads(-1); });
  expect_throw(SOFTLY_BAD_VALUE, "backend is 9", [] { backend_info(Backend{9}); });
}

TEST(CppHeader, AnEmptyListOfAxesMakesEachElementARow) {
  std::array<double, 2> data{1, 2};
  const View x = view(data.data(), {2});
  softmax(x, x, {.axes = std::vector<int32_t>{}});
  EXPECT_EQ(data, (std::array<double, 2>{1, 1}));
}

TEST(CppHeader, ACudaTargetCarriesEachField) {
  std::array<int, 2> places{};
  const Target target = Cuda{.stream = places.data(), .device = 3, .scratch = &places[1], .scratch_size = 4};
  const softly_target& c = *target.c_target();
  EXPECT_EQ(std::tuple(c.backend, c.stream, c.device, c.scratch, c.scratch_size),
            std::tuple(SOFTLY_CUDA, places.data(), 3, &places[1], size_t{4}));
}

TEST(CppHeader, TheCpuIsAlwaysAvailableAndZeroRestoresItsThreadCount) {
  EXPECT_TRUE(available(Backend::cpu));
  const int32_t usual = get_num_threads();
  set_num_threads(usual + 3);
  EXPECT_EQ(get_num_threads(), SOFTLY_HAS_OPENMP ? usual + 3 : 1);
  set_num_threads(0);
  EXPECT_EQ(get_num_threads(), usual);
}

}  // namespace
}  // namespace softly::test
