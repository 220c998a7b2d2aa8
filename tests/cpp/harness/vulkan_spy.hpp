// Stands between softly and the driver as the caller's vkGetInstanceProcAddr: it counts calls, makes them
// fail, and changes what the device says of itself.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "vulkan/functions.hpp"

namespace softly::test {

/// It watches the functions that allocate, make pipelines, write descriptors and dispatch.
struct Spy {
  std::map<std::string, int> calls;
  std::map<std::string, VkResult> failures;  // each is returned once, in place of the call
  std::function<void(VkPhysicalDeviceProperties&)> edit;
  VkSubgroupFeatureFlags hidden_subgroup_operations = 0;

  VkPipelineCache latest_cache = VK_NULL_HANDLE;
  VkDeviceSize largest_binding = 0;
  uint32_t most_groups_across = 0;
};

Spy& spy();

PFN_vkVoidFunction spying_loader(VkInstance instance, const char* name);

}  // namespace softly::test
