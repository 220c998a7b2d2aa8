// What Vulkan cannot do is refused by name, and nothing is recorded.
#include <softly/sample.hpp>

#include <cstdio>

#include "vulkan/fixture.hpp"

namespace softly::test {
namespace {

using enum Dtype;

class VulkanArguments : public VulkanCaller {
 protected:
  void expect_refusal(softly_status status, const char* message, const ConstView& x, const View& out,
                      const Options& options = {}) {
    expect_failure(status, message,
                   [&] { submit([&](const Vulkan& target) { softmax(x, out, options, target); }); });
  }
};

TEST_F(VulkanArguments, ArraysMustLieInsideTheirBuffersAndApart) {
  const MappedBuffer<uint8_t> buffer(66);
  VulkanData start = buffer.at(0);
  VulkanData other = buffer.at(16);
  const View x(&start, f32, {4});
  const View moved(&other, f32, {4});
  expect_refusal(SOFTLY_BAD_VALUE, "x needs bytes -12 to 4 of a buffer", View(&start, f32, {4}, {-1}), moved);
  other.offset = 52;
  expect_refusal(SOFTLY_BAD_VALUE, "out needs bytes 52 to 68 of a buffer whose buffer_size is 66", x, moved);
  expect_refusal(SOFTLY_BAD_VALUE, "bias needs bytes 52 to 68", x, x, {.bias = moved});
  other.offset = 62;
  expect_refusal(SOFTLY_BAD_VALUE, "where needs bytes 62 to 68, in whole words", x, x,
                 {.where = View(&other, boolean, {4})});
  expect_refusal(SOFTLY_BAD_VALUE, "out is at offset 62; it must be", x, moved);
  other.offset = ~uint64_t{3};
  expect_refusal(SOFTLY_BAD_VALUE, "sink is at offset", x, x, {.sink = View(&other, f32, {})});
  other.offset = 12;
  expect_refusal(SOFTLY_BAD_VALUE, "out overlaps x", x, moved);
  expect_refusal(SOFTLY_BAD_VALUE, "out overlaps scale", x, x, {.scale = View(&other, f32, {})});
  other.buffer = nullptr;
  expect_refusal(SOFTLY_BAD_VALUE, "out has 4 elements but its data is NULL", x, moved);
  expect_refusal(SOFTLY_BAD_VALUE, "x has 4 elements but its data is NULL", View(nullptr, f32, {4}), x);
}

TEST_F(VulkanArguments, F64ASinksGradientAndSamplingAreRefused) {
  const MappedBuffer<double> buffer(4);
  VulkanData data = buffer.at(0);
  const View wide(&data, f64, {4});
  expect_refusal(SOFTLY_BAD_TYPE, "x has type f64; on the vulkan back end", wide, wide);
  expect_failure(SOFTLY_BAD_TYPE, "x has type f64", [] { shared_context().prepare(f64, f64); });
  expect_failure(SOFTLY_BAD_TYPE, "out has type f16", [] { shared_context().prepare(f32, f16); });
  expect_failure(SOFTLY_BAD_TYPE, "x has dtype i32", [] { shared_context().prepare(i32, f32); });
  const View x(&data, f32, {4});
  submit([&](const Vulkan& target) {
    VulkanData apart = buffer.at(3);
    expect_failure(
        SOFTLY_UNAVAILABLE, "the gradient of a bias or a sink is unavailable on the vulkan back end",
        [&] { softmax_gradient({x, x, x, x, std::nullopt, View(&apart, f32, {})}, {.sink = 1}, target); });
    expect_failure(SOFTLY_UNAVAILABLE, "sampling is unavailable on the vulkan back end",
                   [&] { sample(x, View(&data, i32, {}), {}, target); });
  });
}

TEST_F(VulkanArguments, ATargetNeedsARecordingAndToRunACommandBuffer) {
  const MappedBuffer<float> buffer(4);
  VulkanData data = buffer.at(0);
  const View x(&data, f32, {4});
  expect_failure(SOFTLY_BAD_VALUE, "target.recording is NULL", [&] { softmax(x, x, {}, Vulkan{}); });
  expect_failure(SOFTLY_BAD_VALUE, "target.stream is NULL", [&] { softmax(x, x, {}, Vulkan{recording()}); });
  expect_failure(SOFTLY_BAD_VALUE, "context is NULL", [] { return VulkanRecording(nullptr); });
}

TEST_F(VulkanArguments, SixteenBitTypesNeedTheFeatureToBeEnabled) {
  VulkanDevice device = spied_device();
  device.storage_buffer_16bit_access = false;
  const VulkanContext context(device);
  const VulkanRecording own(context);
  const View x(nullptr, bf16, {4});
  expect_failure(SOFTLY_UNAVAILABLE,
                 "x has type bf16, which needs the vulkan feature storageBuffer16BitAccess",
                 [&] { explain(Operation::softmax, x, x, {}, Vulkan{own}); });
}

TEST_F(VulkanArguments, ADeviceThatLacksSomethingIsRefusedWithIt) {
  const auto open = [] { return VulkanContext(spied_device()); };
  spy().edit = [](VkPhysicalDeviceProperties& properties) { properties.apiVersion = VK_API_VERSION_1_0; };
  expect_failure(SOFTLY_UNAVAILABLE, "it lacks Vulkan 1.1", open);
  spy().edit = [](VkPhysicalDeviceProperties& properties) {
    properties.limits.maxPerStageDescriptorStorageBuffers = 4;
  };
  expect_failure(SOFTLY_UNAVAILABLE, "it lacks 11 storage buffers", open);
  spy().hidden_subgroup_operations = VK_SUBGROUP_FEATURE_SHUFFLE_BIT;
  expect_failure(SOFTLY_UNAVAILABLE, "it lacks subgroup shuffles", open);
}

TEST_F(VulkanArguments, ARealGpuIsPreferredUnlessAnotherDeviceIsNamed) {
  const auto device = [](VkPhysicalDeviceType type, const char* name, const char* lack = "") {
    vulkan::Properties properties = test_device().context().properties();
    properties.general.deviceType = type;
    std::snprintf(properties.general.deviceName, VK_MAX_PHYSICAL_DEVICE_NAME_SIZE, "%s", name);
    properties.lack = lack;
    return properties;
  };
  const std::array devices{device(VK_PHYSICAL_DEVICE_TYPE_CPU, "Software 3"),
                           device(VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU, "Old card", "Vulkan 1.1"),
                           device(VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU, "Laptop"),
                           device(VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU, "New card")};
  EXPECT_EQ(vulkan::choose_among(devices, ""), 3);
  EXPECT_EQ(vulkan::choose_among(std::span(devices).first(3), ""), 2);
  EXPECT_EQ(vulkan::choose_among(devices, "0"), 0);
  EXPECT_EQ(vulkan::choose_among(devices, "3"), 3);
  EXPECT_EQ(vulkan::choose_among(devices, "Lap"), 2);
  expect_failure(SOFTLY_UNAVAILABLE, "lacks Vulkan 1.1", [&] { vulkan::choose_among(devices, "Old"); });
  expect_failure(SOFTLY_UNAVAILABLE, "there is no device", [] { vulkan::choose_among({}, ""); });
}

}  // namespace
}  // namespace softly::test
