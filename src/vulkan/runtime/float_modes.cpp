#include "vulkan/runtime/float_modes.hpp"

namespace softly::vulkan {

std::optional<std::vector<FloatMode>> tied_modes(const VkPhysicalDeviceFloatControlsProperties& controls) {
  VkBool32 possible = controls.shaderDenormPreserveFloat16 & controls.shaderRoundingModeRTEFloat16 &
                      controls.shaderSignedZeroInfNanPreserveFloat16 &
                      controls.shaderSignedZeroInfNanPreserveFloat32;
  std::vector<FloatMode> modes;
  const auto add = [&](FloatMode mode, VkBool32 supported) {
    modes.push_back(mode);
    possible &= supported;
  };
  // Keeping subnormal f32 could give this shader other bits than the one that converts in integers.
  if (controls.denormBehaviorIndependence == VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE) return std::nullopt;
  if (controls.denormBehaviorIndependence != VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL)
    add({FloatMode::kDenormPreserve, 64}, controls.shaderDenormPreserveFloat64);
  if (controls.roundingModeIndependence != VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL)
    add({FloatMode::kRoundingModeRte, 64}, controls.shaderRoundingModeRTEFloat64);
  if (controls.roundingModeIndependence == VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE)
    add({FloatMode::kRoundingModeRte, 32}, controls.shaderRoundingModeRTEFloat32);
  return possible == VK_TRUE ? std::optional(modes) : std::nullopt;
}

std::vector<uint32_t> with_modes(std::span<const uint32_t> code, std::span<const FloatMode> modes) {
  // An instruction's first word holds its length in words above its opcode.
  constexpr size_t kHeaderWords = 5;
  constexpr uint32_t kOpExecutionMode = 16;
  size_t first = kHeaderWords;
  while ((code[first] & 0xffff) != kOpExecutionMode) first += code[first] >> 16;
  const uint32_t entry_point = code[first + 1];

  std::vector<uint32_t> result(code.begin(), code.end());
  for (const FloatMode& mode : modes) {
    result.insert(result.begin() + ptrdiff_t(first),
                  {4U << 16 | kOpExecutionMode, entry_point, mode.kind, mode.bits});
  }
  return result;
}

}  // namespace softly::vulkan
