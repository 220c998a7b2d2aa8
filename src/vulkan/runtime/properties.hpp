// What a physical device is and can do.
#pragma once

#include <array>
#include <string>

#include "vulkan/runtime/float_modes.hpp"
#include "vulkan/runtime/functions.hpp"
#include "vulkan/runtime/limits.hpp"

namespace softly::vulkan {

/// Both are part of Vulkan 1.2.
inline constexpr std::array kFloat16Extensions{VK_KHR_SHADER_FLOAT16_INT8_EXTENSION_NAME,
                                               VK_KHR_SHADER_FLOAT_CONTROLS_EXTENSION_NAME};

/// Part of Vulkan 1.3.
inline constexpr const char* kSubgroupExtension = VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME;

struct Properties {
  Properties(const InstanceFunctions& vk, VkPhysicalDevice device);

  [[nodiscard]] Limits limits() const;

  VkPhysicalDeviceProperties general{};
  VkPhysicalDeviceMemoryProperties memory{};
  bool has_16_bit_storage = false;
  bool fills_subgroups = false;  // on request, with kSubgroupExtension and both its features
  /// If it converts f16 with shaderFloat16 and kFloat16Extensions, the modes that the shader needs for that.
  std::optional<std::vector<FloatMode>> f16_modes;
  std::string lack;  // what it needs to run softly at all, or empty
};

}  // namespace softly::vulkan
