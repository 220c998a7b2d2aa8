// A plain gradient's size and layout decide whether it is staged, on which no bit may depend.
#include "harness/attention.hpp"

namespace softly::test {
namespace {

class CpuPlainGradient : public Attention {
 protected:
  /// Checks the call beside one whose upstream gradient has to be staged, and gives the plan of the first.
  static std::string check_against_staged(Call call) {
    call.threads = 1;
    const Scenario plain = scenario_of(call);
    Scenario staged = plain;
    staged.backward.out_gradient.steps = {1, 1, 2};
    const Result result{Operation::softmax, dtype()};
    EXPECT_NE(staged.explain(result, backend()).find("staged input"), std::string::npos);
    check_same_bits({plain, staged});
    return plain.explain(result, backend());
  }
};

TEST_P(CpuPlainGradient, RowsHaveTheBitsOfStagedOnes) {
  for (const int64_t length : {16, 32, 48, 64, 320, 333, 2051, 14001})
    EXPECT_TRUE(check_against_staged({dtype(), {1, 3, length}}).starts_with("row by row")) << length;
  for (const int64_t length : {2, 4, 6, 8, 12, 24})
    check_against_staged({dtype(), {1, 3, length}});  // for fewer lanes
  if (dtype() != Dtype::f32) return;
  EXPECT_TRUE(check_against_staged({dtype(), {1, 520, 2051}}).starts_with("long rows"));
}

TEST_P(CpuPlainGradient, ColumnsHaveTheBitsOfStagedOnes) {
  for (const Shape& shape :
       {Shape{3, 2, 531}, {2, 3, 40}, {2, 4, 77}, {2, 5, 77}, {5, 21, 77}, {2, 131, 16}, {2, 903, 5}}) {
    const std::string plan = check_against_staged({dtype(), shape, {.axis = 1}});
    EXPECT_TRUE(plan.starts_with("line by line") || !plan.ends_with("avx512")) << plan;
  }
}

std::vector<Setting> cpu_gradient_settings(Dtype dtype) { return for_gradients(cpu_settings(dtype)); }

SOFTLY_INSTANTIATE_FOR_EACH_TYPE(CpuPlainGradient, cpu_gradient_settings);

}  // namespace
}  // namespace softly::test
