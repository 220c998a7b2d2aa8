// Stands between softly and the driver as the caller's vkGetInstanceProcAddr: it counts calls, makes them
// fail, and changes what the device says of itself.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "vulkan/runtime/functions.hpp"

namespace softly::test {

/// It watches the functions that allocate, make shaders and pipelines, write descriptors and dispatch.
struct Spy {
  std::map<std::string, int> calls;
  std::map<std::string, VkResult> failures;  // each is returned once, in place of the call
  std::function<void(VkPhysicalDeviceProperties&)> edit;
  std::function<void(VkPhysicalDeviceFloatControlsProperties&)> edit_controls;
  VkSubgroupFeatureFlags hidden_subgroup_operations = 0;
  std::span<const uint32_t> posed_code;  // if any, it takes the place of each new shader's

  VkPipelineCache latest_cache = VK_NULL_HANDLE;
  std::vector<uint32_t> latest_code;
  VkPipelineShaderStageCreateFlags latest_stage_flags = 0;
  VkDeviceSize largest_binding = 0;
  uint32_t most_groups_across = 0;
};

Spy& spy();

PFN_vkVoidFunction spying_loader(VkInstance instance, const char* name);

}  // namespace softly::test
