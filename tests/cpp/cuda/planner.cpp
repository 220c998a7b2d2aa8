// The CUDA planner, which needs no GPU.
#include <gtest/gtest.h>

#include <random>

#include "core/softmax/describe.hpp"
#include "cuda/rows/plan.hpp"
#include "cuda/rows/tuning.hpp"
#include "harness/call.hpp"
#include "harness/gpus.hpp"

namespace softly::test {
namespace {

using cuda::RowPlan;

constexpr std::array kDevices{cuda::kTuring, cuda::kAmpere, cuda::kHopper, cuda::kSmallGreenContext,
                              cuda::kDesktopBlackwell};

/// A dense [outer, length, inner] along axis 1, `offset` elements past an aligned address.
struct Table {
  Dtype dtype;
  int64_t outer;
  int64_t length;
  int64_t inner = 1;
  int64_t offset = 0;
  Dtype out_dtype = dtype;
  double scale = 1;
  bool biased = false;
  bool gradient = false;

  [[nodiscard]] core::RowProblem problem() const {
    alignas(16) static std::array<std::byte, 128> memory;
    const Shape shape{outer, length, inner};
    const ConstView x(memory.data() + offset * core::size_of(dtype), dtype, shape);
    const ConstView out(nullptr, out_dtype, shape);
    softly_options options;
    softly_default_options(&options, sizeof options);
    options.axis = 1;
    options.scale.value = scale;
    const softly_array c_x = x.c_array();
    const softly_array c_out = out.c_array();
    if (biased) options.bias = &c_x;
    if (gradient) {
      const softly_gradient arrays{sizeof arrays, nullptr, &c_out, &c_out, &c_x, nullptr, nullptr};
      return core::describe_gradient(Operation::softmax, arrays, options, *std::make_unique<core::Arrays>())
          .room[0];
    }
    return core::describe(Operation::softmax, &c_x, &c_out, options, *std::make_unique<core::Arrays>())
        .value();
  }

  [[nodiscard]] RowPlan plan(const cuda::Limits& limits = cuda::kHopper) const {
    return cuda::plan(problem(), limits);
  }
  [[nodiscard]] std::string explain(const cuda::Limits& limits = cuda::kHopper) const {
    return cuda::explain(problem(), plan(limits));
  }
};

/// Seeded tables of every type, with each extent spread evenly over its orders of magnitude.
std::vector<Table> random_tables() {
  std::mt19937_64 random(1);
  const auto up_to = [&](double bits) {
    return int64_t(std::exp2(std::uniform_real_distribution(0.0, bits)(random)));
  };
  std::vector<Table> tables;
  for (int i = 0; i < 4000; ++i) {
    const auto dtype = Dtype(SOFTLY_F16 + random() % 4);
    const int64_t inner = i % 2 == 0 ? 1 : up_to(10) * (i % 4 == 1 ? 1 : 8);
    const bool widens = core::size_of(dtype) == 2 && random() % 4 == 0;
    tables.push_back({dtype, up_to(10), up_to(22), inner, int64_t(random() % 8), widens ? Dtype::f32 : dtype,
                      i % 7 == 0 ? -1.0 : 1.0, i % 5 == 0, i % 3 == 0});
  }
  return tables;
}

/// The numbers of a plan that set the order of additions. The kernels of short rows and of small tables share
/// one order.
std::vector<int64_t> order_of_additions(const RowPlan& plan) {
  if (const auto* rows = std::get_if<cuda::StagedRows>(&plan.strategy))
    return {1, rows->parts.count, rows->parts.length, plan.pieces, int64_t{plan.split}};
  if (const auto* rows = std::get_if<cuda::RegisterRows>(&plan.strategy); rows && rows->parts.count > 1)
    return {2, rows->parts.count, rows->parts.length, plan.pieces, int64_t{plan.split}};
  if (const auto* columns = std::get_if<cuda::StagedColumns>(&plan.strategy))
    return {3, columns->across, plan.threads, columns->turns, plan.pieces, int64_t{plan.split}};
  if (const auto* columns = std::get_if<cuda::RegisterColumns>(&plan.strategy))
    return {4, columns->down.value, columns->piece_length, plan.pieces, int64_t{plan.split}};
  return {};
}

TEST(CudaPlanner, EachKindOfShapeGetsItsStrategy) {
  const std::vector<std::pair<Table, std::string>> expected{
      {{Dtype::f32, 4096, 128}, "register rows"},
      {{Dtype::f32, 4096, 128, 1, 1}, "tiled rows"},
      {{Dtype::bf16, 4096, 197}, "tiled rows"},
      {{Dtype::bf16, 64, 50257}, "staged rows"},
      {{.dtype = Dtype::bf16, .outer = 64, .length = 4096, .biased = true}, "register rows"},
      {{.dtype = Dtype::bf16, .outer = 64, .length = 512, .biased = true}, "register rows"},
      {{.dtype = Dtype::bf16, .outer = 64, .length = 197, .biased = true}, "tiled rows"},
      {{.dtype = Dtype::f32, .outer = 8, .length = 21, .inner = 4096, .biased = true}, "register columns"},
      {{.dtype = Dtype::bf16, .outer = 8, .length = 150, .inner = 4096, .biased = true}, "staged columns"},
      {{Dtype::f32, 4096, 16, 3}, "tiled tables"},
      {{Dtype::f32, 1, int64_t{1} << 32}, "split rows"},
      {{Dtype::f32, 1, 8192, 8192}, "staged columns"},
      {{Dtype::f32, 1, 100000, 1024}, "split columns"},
      {{Dtype::f32, 8, 19, int64_t{513} * 513}, "register columns"},
      {{Dtype::f64, 1, 4000000, 10}, "split register columns"},
      {{Dtype::f64, 1, 1000, 10}, "register columns"}};
  for (const auto& [table, strategy] : expected)
    EXPECT_TRUE(table.explain().starts_with(strategy)) << table.explain();
}

TEST(CudaPlanner, ADeviceWithoutClustersSplitsRowsSooner) {
  const Table vocabulary{Dtype::f32, 8, 50257};
  EXPECT_FALSE(vocabulary.plan(cuda::kHopper).split);
  EXPECT_TRUE(vocabulary.plan(cuda::kAmpere).split);
}

TEST(CudaPlanner, NoPlanAsksMoreThanItsDeviceHas) {
  for (const Table& table : random_tables()) {
    for (const cuda::Limits& limits : kDevices) {
      const RowPlan plan = table.plan(limits);
      const std::string words = table.explain(limits);
      ASSERT_LE(plan.shared_bytes,
                cuda::tuning::most_shared_bytes(limits) * (plan.pieces > 1 && !plan.split ? 1 : 2))
          << words;
      ASSERT_TRUE(plan.split || plan.pieces <= limits.cluster_size) << words;
      ASSERT_TRUE(plan.threads % cuda::kWarp == 0 && plan.threads <= cuda::tuning::kMostHoldingThreads)
          << words;
      ASSERT_TRUE(limits.architecture >= 90 || words.find("bulk") == std::string::npos) << words;
      ASSERT_TRUE(limits.architecture >= 80 || words.find("asynchronous") == std::string::npos) << words;
    }
  }
}

TEST(CudaPlanner, TheOrderOfAdditionsIgnoresTheBatchTheAlignmentAndTheOutput) {
  for (const Table& table : random_tables()) {
    Table plain = table;
    plain.outer = 1;
    plain.offset = 0;
    if (!table.gradient) plain.out_dtype = table.dtype;
    for (const cuda::Limits& limits : kDevices) {
      ASSERT_EQ(order_of_additions(table.plan(limits)), order_of_additions(plain.plan(limits)))
          << table.explain(limits);
    }
  }
}

TEST(CudaPlanner, ScratchIsSmallBesideTheResult) {
  for (const Table& table : random_tables()) {
    const int64_t bytes = table.outer * table.length * table.inner * core::size_of(table.out_dtype);
    for (const cuda::Limits& limits : kDevices) {
      ASSERT_LE(int64_t(table.plan(limits).scratch_bytes), std::max<int64_t>(bytes / 50, 4 << 20))
          << table.explain(limits);
    }
  }
}

}  // namespace
}  // namespace softly::test
