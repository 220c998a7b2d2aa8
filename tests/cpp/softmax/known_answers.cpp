// Small inputs that break softmax kernels, with answers worked out apart from the reference.
#include <cfloat>
#include <cmath>

#include "harness/conformance.hpp"
#include "harness/reference.hpp"

namespace softly::test {
namespace {

struct KnownAnswer {
  const char* trap;
  Operation operation;
  Dtype dtype;
  Row row;
  int64_t position;
  double answer;  // to five digits or more
  double scale = 1;
};

std::vector<KnownAnswer> known_answers() {
  using enum Operation;
  using enum Dtype;
  return {
      {"wrong maximum", softmax, f16, {12, 0}, 1, 6.14417e-6},
      {"fixed buffer", softmax, f16, Row(1025, 0), 1024, 1.0 / 1025},
      {"grid rounded down", log_softmax, f64, {0, 0}, 1, -0.693147},
      {"log of an exponential", log_softmax, f64, {0, -800}, 1, -800},
      {"later rows misaligned", softmax, f16, Row(17, 0), 16, 1.0 / 17},
      {"later rows misaligned", log_softmax, f32, Row(30522, 0), 0, -10.326203},
      {"a thread sees only -inf", softmax, f32, with(Row(8192, -kInf), 8191, 0), 8191, 1},
      {"fused multiply-add", softmax, f32, {1e10, 1e10}, 0, 0.5},
      {"fused multiply-add", logsumexp, f32, {1e9, 1e9}, 0, 1e9},
      {"finite taken for masked", softmax, f32, {-1e30, -1e30}, 0, 0.5},
      {"finite taken for masked", softmax, f32, {-FLT_MAX, -FLT_MAX}, 1, 0.5},
      {"normaliser lost", log_softmax, f32, {1e8, 1e8}, 0, -0.693147},
      {"no log1p", log_softmax, f32, {0, -20}, 0, -2.0611536e-9},
      {"no log1p", logsumexp, f64, {0, -40}, 0, 4.248354255291589e-18},
      {"narrow accumulator", log_softmax, f16, Row(70000, 0), 69999, -11.15625},
      {"padding counted", logsumexp, f32, Row(3, -20), 0, -18.901388},
      {"subgroup size assumed", softmax, f32, Row(33, 0), 32, 1.0 / 33},
      {"subgroup size assumed", softmax, f32, Row(384, 0), 383, 1.0 / 384},
      {"difference overflows before the scale", log_softmax, f32, {3e38, -3e38}, 1, -7.5e37, 0.125},
      {"negative scale", softmax, f32, {1, -1, -kInf}, 0, 0.119203, -1},
      {"scale 0 times infinity", softmax, f32, {5, -kInf, -7}, 2, 0.5, 0},
  };
}

TEST(Reference, GivesTheKnownAnswers) {
  for (const KnownAnswer& known : known_answers()) {
    const Reference reference(known.row, known.dtype, {.scale = known.scale});
    EXPECT_NEAR(double(reference.expected(known.operation, known.position).value), known.answer,
                1e-5 * std::abs(known.answer))
        << known.trap;
  }
}

TEST_P(ConformanceOnce, TheKnownTrapsAreAvoided) {
  for (const KnownAnswer& known : known_answers()) {
    if (!takes(known.dtype)) continue;
    SCOPED_TRACE(known.trap);
    const int64_t length = std::ssize(known.row);
    check({known.dtype, {4, length}, {.scale = known.scale}}, {known.row});
    for (const int64_t inner : {1, 3}) {
      check({.dtype = known.dtype,
             .shape = {length, inner},
             .options = {.axis = 0, .scale = known.scale},
             .in_place = true},
            {known.row});
    }
  }
}

}  // namespace
}  // namespace softly::test
