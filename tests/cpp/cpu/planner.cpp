// The CPU's plans, for machines and sizes that the tests cannot run.
#include <gtest/gtest.h>

#include "core/softmax/describe.hpp"
#include "cpu/softmax/plan.hpp"
#include "harness/call.hpp"

namespace softly::test {
namespace {

core::RowProblem problem_of(Operation operation, Dtype dtype, const Shape& shape, int32_t axis) {
  Shape out_shape = shape;
  if (operation == Operation::logsumexp) out_shape[axis] = 1;
  const ConstView x(nullptr, dtype, shape);
  const ConstView out(nullptr, dtype, out_shape);
  detail::Arguments c;
  softly_options options;
  detail::check(softly_default_options(&options, sizeof options));
  options.axis = axis;
  return core::describe(operation, c.array(x), c.array(out), options, *std::make_unique<core::Arrays>())
      .value();
}

template <class Check>
void for_each_plan(const Shape& shape, Check check) {
  for (const Operation operation : {Operation::softmax, Operation::log_softmax, Operation::logsumexp}) {
    for (const Dtype dtype : {Dtype::bf16, Dtype::f32, Dtype::f64}) {
      const core::RowProblem problem = problem_of(operation, dtype, shape, 1);
      for (const int vector_bytes : {16, 32, 64}) {
        for (const int threads : {1, 2, 16, 256}) {
          const cpu::SoftmaxPlan plan = cpu::make_plan(problem, {vector_bytes, threads});
          SCOPED_TRACE(cpu::explain(plan));
          check(plan, problem.rows * problem.length * core::size_of(dtype));
        }
      }
    }
  }
}

TEST(CpuPlanner, ScratchIsAFewMebibytesOrUnderTwoPercentOfTheInput) {
  for (const int64_t length : {1, 10, 129, 1024, 4097, 50257, 1 << 20, 10 << 25}) {
    for (const int64_t inner : {1, 3, 10, 257, 65536}) {
      for (const int64_t outer : {1, 17, 327680}) {
        if (outer * length > (int64_t{1} << 50) / inner) continue;
        for_each_plan({outer, length, inner}, [](const cpu::SoftmaxPlan& plan, int64_t input_bytes) {
          ASSERT_LE(plan.threads * plan.thread_bytes + plan.shared_bytes,
                    size_t(std::max<int64_t>(6 << 20, input_bytes / 50)));
        });
      }
    }
  }
}

TEST(CpuPlanner, ASmallCallStaysOnTheCallingThread) {
  for (const Shape& shape : {Shape{8, 128}, Shape{1, 1000, 10}, Shape{1, 16384}}) {
    for_each_plan(shape,
                  [](const cpu::SoftmaxPlan& plan, int64_t /*input_bytes*/) { EXPECT_EQ(plan.threads, 1); });
  }
}

TEST(CpuPlanner, SixteenThreadsShareRowsColumnsOrOneHugeRow) {
  for (const Shape& shape : {Shape{32768, 1024}, Shape{1 << 21, 10}, Shape{1, 1 << 25}, Shape{1, 4096, 4096},
                             Shape{16, 21, 65536}, Shape{1, 4000000, 10}}) {
    const core::RowProblem problem = problem_of(Operation::softmax, Dtype::f32, shape, 1);
    EXPECT_EQ(cpu::make_plan(problem, {64, 16}).threads, 16) << shape[0] << " x " << shape[1];
  }
}

}  // namespace
}  // namespace softly::test
