// What a physical device is and can do.
#pragma once

#include <array>
#include <string>

#include "vulkan/functions.hpp"
#include "vulkan/limits.hpp"

namespace softly::vulkan {

/// Both are part of Vulkan 1.2.
inline constexpr std::array kFloat16Extensions{VK_KHR_SHADER_FLOAT16_INT8_EXTENSION_NAME,
                                               VK_KHR_SHADER_FLOAT_CONTROLS_EXTENSION_NAME};

struct Properties {
  Properties(const InstanceFunctions& vk, VkPhysicalDevice device);

  [[nodiscard]] Limits limits() const;

  VkPhysicalDeviceProperties general{};
  VkPhysicalDeviceMemoryProperties memory{};
  bool has_16_bit_storage = false;
  bool converts_f16 = false;  // with shaderFloat16 and kFloat16Extensions, as the results need it
  std::string lack;           // what it needs to run softly at all, or empty
};

}  // namespace softly::vulkan
