// Tensors that outgrow a binding or a dispatch. A device that poses as a tiny one makes small tensors do so.
#include "harness/attention.hpp"
#include "harness/random_calls.hpp"
#include "harness/reference.hpp"
#include "vulkan/fixture.hpp"

namespace softly::test {
namespace {

constexpr uint32_t kTinyBinding = 16 << 10;
constexpr uint32_t kFewGroups = 3;

void make_tiny(VkPhysicalDeviceLimits& limits) {
  limits.maxStorageBufferRange = kTinyBinding;
  limits.minStorageBufferOffsetAlignment = 256;
  limits.maxComputeWorkGroupCount[0] = kFewGroups;
  limits.maxComputeWorkGroupInvocations = 128;
}

class VulkanTiny : public Attention {};

/// One test, since each pose makes its pipelines anew.
TEST_P(VulkanTiny, EveryCallIsCutToFitTheDevice) {
  const Pose pose(make_tiny);
  spy() = {};
  std::vector<Recipe> recipes = option_sets(backend());
  if (GetParam().gradient) recipes = {with_everything, {}};
  RandomCalls random(dtype(), 400);
  for (int i = 0; i < 30; ++i) {
    Call call = random.next(12000);
    call.options.axes.reset();
    OnBackend::check(call);
  }
  OnBackend::check({dtype(), {9, 4, 300}, {.axes = {{0, 2}}}});
  for (const Geometry geometry : {Geometry{100}, {3001}, {20000}, {700, 49}, {5, 5000}}) {
    // Transposed, even one row of the output outgrows a binding.
    const auto transpose = [](Call& call) {
      call.out.order = call.rank() == 2 ? std::vector{1, 0} : std::vector{2, 0, 1};
    };
    const auto shift = [](Call& call) {
      call.in_place = true;
      call.x.offset = 3;
    };
    OnBackend::check_same_bits(variants(geometry.call(dtype()), transpose, shift));
    for (const Recipe& recipe : recipes) check(scenario_of(geometry, recipe));
  }
  for (const Recipe& recipe : recipes) {
    check_same_bits(variants(scenario_of({dtype(), {3, 150, 136}}, recipe), [](Scenario& s) {
      (s.gradient ? s.backward.x_gradient.order : s.call.out.order) = {2, 0, 1};
    }));
  }
  EXPECT_LE(spy().largest_binding, kTinyBinding);
  EXPECT_GT(spy().largest_binding, kTinyBinding / 2);
  EXPECT_EQ(spy().most_groups_across, kFewGroups);
}

SOFTLY_INSTANTIATE(f32, VulkanTiny, std::vector{softmax_settings(Dtype::f32).back()});
SOFTLY_INSTANTIATE(Gradient_f32, VulkanTiny, std::vector{gradient_settings(Dtype::f32).back()});

class VulkanLimits : public VulkanCaller {};

/// Vulkan promises only 128 MiB in a binding, and lavapipe gives no more.
TEST_F(VulkanLimits, ATensorMaySpanMoreThan128MiB) {
  constexpr int64_t kStride = 17 << 20;
  constexpr int64_t kSide = 3;
  const MappedBuffer<float> buffer(2 * kStride + kSide);
  VulkanData data = buffer.at(0);
  const View x(&data, Dtype::f32, {kSide, kSide}, {kStride, 1});
  const Row row{0.5, -2, 3};
  const Reference<double> reference(row, Dtype::f32, {});
  for (const int32_t axis : {0, 1}) {
    const auto element = [&](int64_t line, int64_t j) -> float& {
      return buffer.elements()[axis == 0 ? j * kStride + line : line * kStride + j];
    };
    for (int64_t i = 0; i < kSide * kSide; ++i) element(i / kSide, i % kSide) = float(row[i % kSide]);
    submit([&](const Vulkan& target) { softmax(x, x, {.axis = axis}, target); });
    for (int64_t i = 0; i < kSide * kSide; ++i) {
      EXPECT_TRUE(reference.expected(Operation::softmax, i % kSide)
                      .accepts(Dtype::f32, element(i / kSide, i % kSide)))
          << "axis " << axis << ", element " << i;
    }
  }
}

TEST_F(VulkanLimits, ScratchMemoryStaysSmallForAnyBatch) {
  for (const Shape& shape :
       {Shape{1 << 20, 1 << 20, 1}, {1, int64_t{1} << 32, 1}, {1, 1 << 16, 1 << 16}, {4, 21, 1 << 28}}) {
    const View x(nullptr, Dtype::f16, shape);
    const size_t bytes = scratch_size(Operation::softmax, x, x, {.axis = 1}, Vulkan{recording()});
    EXPECT_GT(bytes, 0);
    EXPECT_LE(bytes, 5 << 20);
  }
}

}  // namespace
}  // namespace softly::test
