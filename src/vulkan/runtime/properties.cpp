#include "vulkan/runtime/properties.hpp"

#include <algorithm>
#include <bit>
#include <span>
#include <string_view>
#include <vector>

#include "core/error.hpp"
#include "vulkan/softmax/parameters.hpp"
#include "vulkan/softmax/tuning.hpp"

namespace softly::vulkan {
namespace {

bool has_extensions(const InstanceFunctions& vk, VkPhysicalDevice device,
                    std::span<const char* const> names) {
  uint32_t count = 0;
  check(vk.EnumerateDeviceExtensionProperties(device, nullptr, &count, nullptr),
        "vkEnumerateDeviceExtensionProperties");
  std::vector<VkExtensionProperties> offered(count);
  check(vk.EnumerateDeviceExtensionProperties(device, nullptr, &count, offered.data()),
        "vkEnumerateDeviceExtensionProperties");
  return std::ranges::all_of(names, [&](std::string_view name) {
    return std::ranges::any_of(offered,
                               [&](const VkExtensionProperties& one) { return name == one.extensionName; });
  });
}

}  // namespace

Properties::Properties(const InstanceFunctions& vk, VkPhysicalDevice device) {
  vk.GetPhysicalDeviceProperties(device, &general);
  vk.GetPhysicalDeviceMemoryProperties(device, &memory);
  if (general.apiVersion < VK_API_VERSION_1_1) {
    lack = "Vulkan 1.1";
    return;
  }
  auto subgroups =
      blank<VkPhysicalDeviceSubgroupProperties>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES);
  auto controls = blank<VkPhysicalDeviceFloatControlsProperties>(
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FLOAT_CONTROLS_PROPERTIES);
  auto float16 = blank<VkPhysicalDeviceShaderFloat16Int8Features>(
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_FLOAT16_INT8_FEATURES);
  const bool may_ask = has_extensions(vk, device, kFloat16Extensions);
  if (may_ask) subgroups.pNext = &controls;
  VkPhysicalDeviceProperties2 properties{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &subgroups, {}};
  vk.GetPhysicalDeviceProperties2(device, &properties);
  auto storage =
      blank<VkPhysicalDevice16BitStorageFeatures>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_16BIT_STORAGE_FEATURES);
  auto sizes = blank<VkPhysicalDeviceSubgroupSizeControlFeatures>(
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES);
  if (may_ask) extend(storage, float16);
  if (has_extensions(vk, device, std::array{kSubgroupExtension})) extend(storage, sizes);
  VkPhysicalDeviceFeatures2 features{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &storage, {}};
  vk.GetPhysicalDeviceFeatures2(device, &features);
  has_16_bit_storage = storage.storageBuffer16BitAccess == VK_TRUE;
  fills_subgroups = (sizes.subgroupSizeControl & sizes.computeFullSubgroups) == VK_TRUE;
  if (float16.shaderFloat16 == VK_TRUE) f16_modes = tied_modes(controls);

  if ((subgroups.supportedStages & VK_SHADER_STAGE_COMPUTE_BIT) == 0 ||
      (subgroups.supportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT) == 0) {
    lack = "subgroup shuffles in compute shaders";
  } else if (general.limits.maxPerStageDescriptorStorageBuffers < kStorageCount) {
    lack = core::text(kStorageCount, " storage buffers in a shader");
  }
}

Limits Properties::limits() const {
  const VkPhysicalDeviceLimits& given = general.limits;
  const uint32_t threads = std::min({uint32_t{tuning::kMostThreads}, given.maxComputeWorkGroupInvocations,
                                     given.maxComputeWorkGroupSize[0]});
  return {.threads = int(std::bit_floor(threads)),
          .groups_across = given.maxComputeWorkGroupCount[0],
          .binding_bytes = std::min<int64_t>(given.maxStorageBufferRange, INT32_MAX),  // some drivers sign it
          .binding_alignment = int64_t(std::max<VkDeviceSize>(given.minStorageBufferOffsetAlignment, 16))};
}

}  // namespace softly::vulkan
