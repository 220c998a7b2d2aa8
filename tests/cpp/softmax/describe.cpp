// core::describe turns any call into outer x axis x inner, with as few dims as its strides allow.
#include "core/softmax/describe.hpp"

#include <gtest/gtest.h>

#include <string>

#include "core/error.hpp"
#include "harness/call.hpp"

namespace softly::test {
namespace {

std::optional<core::RowProblem> problem_of(const Call& call, Operation operation = Operation::softmax) {
  std::optional<core::RowProblem> problem;
  const auto describe = [&](auto x, auto out, const softly_options* options, auto /*target*/) {
    problem = core::describe(operation, x, out, *options, *std::make_unique<core::Arrays>());
    return SOFTLY_OK;
  };
  detail::call(describe, call.x_view(nullptr), call.out_view({operation, call.dtype}, nullptr), call.options,
               {});
  return problem;
}

/// "row dims | inner dims | outer dims", each as extent(input stride,output stride).
std::string dims_of(const Call& call, Operation operation = Operation::softmax) {
  const std::optional<core::RowProblem> problem = problem_of(call, operation);
  if (!problem) return "nothing";
  int outer = problem->axis_rank;
  for (int64_t inner = 1; inner < problem->inner; ++outer) inner *= problem->dims[outer].extent;
  std::string text;
  for (int d = 0; d <= problem->rank; ++d) {
    if (d == problem->axis_rank) text += " |";
    if (d == outer) text += " |";
    if (d == problem->rank) break;
    const core::Dim& dim = problem->dims[d];
    text += core::text(" ", dim.extent, "(", dim.stride[core::kInput], ",", dim.stride[core::kOutput], ")");
  }
  return text.substr(1);
}

constexpr Dtype kF32 = Dtype::f32;

TEST(Describe, DenseAxesMergeOnEachSideOfTheRow) {
  EXPECT_EQ(dims_of({kF32, {2, 3, 5, 7}}), "7(1,1) | | 30(7,7)");
  EXPECT_EQ(dims_of({kF32, {2, 3, 5, 7}, {.axis = 1}}), "3(35,35) | 35(1,1) | 2(105,105)");
  EXPECT_EQ(dims_of({kF32, {2, 3, 5, 7}, {.axis = 0}}), "2(105,105) | 105(1,1) |");
}

TEST(Describe, ARowsAxesMergeWhenTheyAreNeighbours) {
  EXPECT_EQ(dims_of({kF32, {2, 3, 5}, {.axes = {{2, 1}}}}), "15(1,1) | | 2(15,15)");
  EXPECT_EQ(dims_of({kF32, {2, 3, 5}, {.axes = {{0, 2}}}}), "5(1,1) 2(15,15) | | 3(5,5)");
}

TEST(Describe, AxesOfExtentOneVanish) {
  EXPECT_EQ(dims_of({kF32, {2, 1, 3, 5, 1}, {.axis = 3}, {.steps = {1, 9, 1, 1, 1}}}),
            "5(1,1) | | 3(5,5) 2(135,15)");
  EXPECT_EQ(dims_of({kF32, {2, 1, 7}, {.axis = 1}}), "1(1,1) | | 14(1,1)");
  EXPECT_EQ(dims_of({kF32, {}}), "1(1,1) | | 1(0,0)");
}

TEST(Describe, DimsFollowTheInputsMemoryAndNotItsAxes) {
  const Arrangement column_major{.order = {2, 1, 0}};
  EXPECT_EQ(dims_of({kF32, {2, 3, 5}, {.axis = 0}, column_major, column_major}), "2(1,1) | | 15(2,2)");
  EXPECT_EQ(dims_of({kF32, {2, 3, 5}, {.axis = 0}, column_major}), "2(1,15) | | 3(2,5) 5(6,1)");
}

TEST(Describe, PaddingInEitherArrayKeepsDimsApart) {
  EXPECT_EQ(dims_of({kF32, {2, 3, 5}, {}, {.padding = 3}}), "5(1,1) | | 6(8,5)");
  EXPECT_EQ(dims_of({kF32, {2, 3, 5}, {.axis = 0}, {}, {.padding = 3}}), "2(15,24) | 5(1,1) 3(5,8) |");
}

TEST(Describe, ReversedAxesMergeAndBroadcastOnesAreOuter) {
  const Arrangement reversed{.steps = {-1, -1, -1}};
  EXPECT_EQ(dims_of({kF32, {2, 3, 5}, {}, reversed}), "5(-1,1) | | 6(-5,5)");
  EXPECT_EQ(dims_of({kF32, {2, 3, 5}, {.axis = 0}, {.steps = {1, 1, 0}}}), "2(3,15) | 3(1,5) | 5(0,1)");
}

TEST(Describe, LogsumexpsOutputTakesNoStepAlongTheRow) {
  for (const bool keep_axes : {false, true}) {
    EXPECT_EQ(dims_of({.dtype = kF32, .shape = {2, 3, 5}, .options = {.axis = 1}, .keep_axes = keep_axes},
                      Operation::logsumexp),
              "3(5,0) | 5(1,1) | 2(15,5)");
  }
}

TEST(Describe, OnlyAResultWithElementsIsAProblem) {
  EXPECT_EQ(dims_of({kF32, {4, 0}}), "nothing");
  EXPECT_EQ(dims_of({kF32, {0, 4}}, Operation::logsumexp), "nothing");
  EXPECT_EQ(dims_of({kF32, {4, 0}}, Operation::logsumexp), "0(1,0) | | 4(0,1)");
}

TEST(Describe, CountsAndOffsetsSpanAllOfAGroupsDims) {
  const std::optional<core::RowProblem> problem = problem_of({kF32, {2, 3, 5, 7}, {.axes = {{0, 2}}}});
  if (!problem) FAIL();
  EXPECT_EQ(std::tuple(problem->length, problem->rows, problem->inner), std::tuple(10, 21, 7));
  EXPECT_EQ(problem->element_offset(core::kInput, 8), 105 + 3 * 7);
  EXPECT_EQ(problem->row_offset(core::kOutput, 16), 2 * 35 + 2);
}

}  // namespace
}  // namespace softly::test
