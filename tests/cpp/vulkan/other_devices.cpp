// What Vulkan allows of a device, and the one that runs the tests does not do.
#include <bit>
#include <cfloat>
#include <cmath>
#include <map>
#include <set>

#include "vulkan/fixture.hpp"

namespace softly::test {
namespace {

using Controls = VkPhysicalDeviceFloatControlsProperties;
using Widths = std::set<uint32_t>;

constexpr auto kAll = VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL;
constexpr auto kOnly32 = VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_32_BIT_ONLY;
constexpr auto kNone = VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE;

constexpr uint32_t kUnevenSubgroupsCode[] = {
#include "uneven_subgroups.inc"
};

class VulkanOtherDevices : public VulkanCaller {
 protected:
  /// The widths that keep subnormal numbers, and those that round to nearest even, in the f16 shader that
  /// such a device is given. The real driver never sees it.
  static std::pair<Widths, Widths> modes_for(VkShaderFloatControlsIndependence denorms,
                                             VkShaderFloatControlsIndependence rounding,
                                             VkBool32 Controls::* lacking = nullptr) {
    spy().edit_controls = [&](Controls& c) {
      c.denormBehaviorIndependence = denorms;
      c.roundingModeIndependence = rounding;
      c.shaderSignedZeroInfNanPreserveFloat16 = c.shaderSignedZeroInfNanPreserveFloat32 = VK_TRUE;
      c.shaderDenormPreserveFloat16 = c.shaderDenormPreserveFloat32 = c.shaderDenormPreserveFloat64 = VK_TRUE;
      c.shaderRoundingModeRTEFloat16 = c.shaderRoundingModeRTEFloat32 = c.shaderRoundingModeRTEFloat64 =
          VK_TRUE;
      if (lacking) c.*lacking = VK_FALSE;
    };
    VulkanDevice device = spied_device();
    device.shader_float16 = true;
    const VulkanContext context(device);
    spy().failures["vkCreateShaderModule"] = VK_ERROR_OUT_OF_HOST_MEMORY;
    EXPECT_THROW(context.prepare(Dtype::f16, Dtype::f16), Error);

    const std::vector<uint32_t>& code = spy().latest_code;
    std::map<uint32_t, Widths> widths;
    for (size_t i = 5; i < code.size(); i += code[i] >> 16) {
      if (code[i] == (4 << 16 | 16))
        widths[code[i + 2]].insert(code[i + 3]);  // OpExecutionMode of one operand
    }
    return {widths[4459], widths[4462]};
  }

  static constexpr int64_t kRows = 5;

  std::vector<uint32_t> softmax_bits(const VulkanContext& context, int64_t length, const Options& options) {
    const MappedBuffer<float> buffer(kRows * length);
    for (int64_t i = 0; i < kRows * length; ++i) buffer.elements()[i] = 4 * std::sin(float(i));
    VulkanData data = buffer.at(0);
    const View x(&data, Dtype::f32, options.axis == 0 ? Shape{length, kRows} : Shape{kRows, length});
    const VulkanRecording own(context);
    submit([&](const Vulkan& target) { softmax(x, x, options, Vulkan{own, target.commands}); });
    std::vector<uint32_t> bits;
    for (const float each : buffer.elements()) bits.push_back(std::bit_cast<uint32_t>(each));
    return bits;
  }
};

TEST_F(VulkanOtherDevices, FloatModesAreSetAlikeForTheWidthsThatADeviceTies) {
  EXPECT_EQ(modes_for(kAll, kAll), std::pair(Widths{16}, Widths{16}));
  EXPECT_EQ(modes_for(kOnly32, kOnly32), std::pair(Widths{16, 64}, Widths{16, 64}));
  EXPECT_EQ(modes_for(kAll, kNone), std::pair(Widths{16}, Widths{16, 32, 64}));
  EXPECT_EQ(modes_for(kAll, kAll, &Controls::shaderDenormPreserveFloat64), std::pair(Widths{16}, Widths{16}));
}

TEST_F(VulkanOtherDevices, ThoseThatCannotSetTheModesConvertInIntegers) {
  const std::pair<Widths, Widths> no_modes;
  EXPECT_EQ(modes_for(kNone, kAll), no_modes);
  EXPECT_EQ(modes_for(kOnly32, kAll, &Controls::shaderDenormPreserveFloat64), no_modes);
  EXPECT_EQ(modes_for(kAll, kOnly32, &Controls::shaderRoundingModeRTEFloat64), no_modes);
  EXPECT_EQ(modes_for(kAll, kNone, &Controls::shaderRoundingModeRTEFloat32), no_modes);
  EXPECT_EQ(modes_for(kAll, kAll, &Controls::shaderDenormPreserveFloat16), no_modes);
  EXPECT_EQ(modes_for(kAll, kAll, &Controls::shaderSignedZeroInfNanPreserveFloat32), no_modes);
}

TEST_F(VulkanOtherDevices, AMaskGivesTheSameBitsWithoutFloatControls) {
  if (!spied_device().shader_float16) GTEST_SKIP() << "the device has no float controls";
  VulkanDevice device = spied_device();
  device.shader_float16 = false;
  const VulkanContext in_integers(device);
  for (const int64_t length : {200, 20000}) {
    const MappedBuffer<float> mask(kRows * length);
    constexpr std::array<float, kRows> kOddOnes{-INFINITY, INFINITY, NAN, -FLT_MAX, FLT_MAX};
    for (int64_t i = 0; i < kRows * length; ++i)
      mask.elements()[i] = i % 3 == 0 ? kOddOnes[i / length] / float(1 + i % 2) : std::cos(float(i));
    VulkanData data = mask.at(0);
    for (const double bias_scale : {0.3, 4.0}) {
      const Options options{
          .scale = 0.7, .bias = View(&data, Dtype::f32, {kRows, length}), .bias_scale = bias_scale};
      EXPECT_EQ(softmax_bits(in_integers, length, options), softmax_bits(shared_context(), length, options));
    }
  }
}

TEST_F(VulkanOtherDevices, PartialAndUnevenSubgroupsGiveTheSameBits) {
  const VulkanContext posed(spied_device());
  for (const int64_t length : {7, 200, 3000, 20000}) {
    for (const Options& options : {Options{}, {.axis = 0}, {.sink = 1}}) {
      const std::vector<uint32_t> expected = softmax_bits(shared_context(), length, options);
      spy().posed_code = kUnevenSubgroupsCode;
      EXPECT_EQ(softmax_bits(posed, length, options), expected) << length;
      spy().posed_code = {};
    }
  }
}

TEST_F(VulkanOtherDevices, FullSubgroupsAreRequiredOnlyIfTheCallerEnabledThem) {
  for (const bool enabled : {false, spied_device().full_subgroups}) {
    VulkanDevice device = spied_device();
    device.full_subgroups = enabled;
    const std::vector<uint32_t> expected = softmax_bits(shared_context(), 200, {});
    EXPECT_EQ(softmax_bits(VulkanContext(device), 200, {}), expected);
    EXPECT_EQ((spy().latest_stage_flags & VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT) != 0,
              enabled);
  }
}

}  // namespace
}  // namespace softly::test
