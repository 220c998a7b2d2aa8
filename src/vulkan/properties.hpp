// What a physical device is and can do.
#pragma once

#include <string>

#include "vulkan/functions.hpp"
#include "vulkan/limits.hpp"

namespace softly::vulkan {

struct Properties {
  Properties(const InstanceFunctions& vk, VkPhysicalDevice device);

  [[nodiscard]] Limits limits() const;

  VkPhysicalDeviceProperties general{};
  VkPhysicalDeviceMemoryProperties memory{};
  bool has_16_bit_storage = false;
  std::string lack;  // what it needs to run softly at all, or empty
};

}  // namespace softly::vulkan
