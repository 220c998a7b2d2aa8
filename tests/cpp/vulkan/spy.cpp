#include "vulkan/spy.hpp"

#include <algorithm>
#include <span>
#include <string_view>
#include <type_traits>

namespace softly::test {
namespace {

/// The driver's function of each type.
template <class Function>
Function real = nullptr;

void observe(auto... /*arguments*/) {}

void observe(VkDevice /*device*/, VkPipelineCache cache, uint32_t /*count*/,
             const VkComputePipelineCreateInfo* info, auto... /*rest*/) {
  spy().latest_cache = cache;
  spy().latest_stage_flags = info->stage.flags;
}

void observe(VkCommandBuffer /*commands*/, uint32_t across, auto... /*rest*/) {
  spy().most_groups_across = std::max(spy().most_groups_across, across);
}

void observe(VkDevice /*device*/, uint32_t count, const VkWriteDescriptorSet* writes, auto... /*rest*/) {
  for (const VkWriteDescriptorSet& write : std::span(writes, count)) {
    spy().largest_binding = std::max(spy().largest_binding, write.pBufferInfo->range);
  }
}

template <class Function>
struct Counted;

template <class Result, class... Arguments>
struct Counted<Result (*)(Arguments...)> {
  static inline std::string name;

  static Result call(Arguments... arguments) {
    ++spy().calls[name];
    observe(arguments...);
    if constexpr (!std::is_void_v<Result>) {
      if (const auto failure = spy().failures.extract(name)) return failure.mapped();
    }
    return real<Result (*)(Arguments...)>(arguments...);
  }
};

template <class Function>
PFN_vkVoidFunction replace(PFN_vkVoidFunction found, Function stand_in) {
  real<Function> = reinterpret_cast<Function>(found);
  return reinterpret_cast<PFN_vkVoidFunction>(stand_in);
}

template <class Function>
PFN_vkVoidFunction count(PFN_vkVoidFunction found, std::string_view name) {
  Counted<Function>::name = name;
  return replace(found, Counted<Function>::call);
}

VkResult create_shader(VkDevice device, const VkShaderModuleCreateInfo* given,
                       const VkAllocationCallbacks* allocator, VkShaderModule* shader) {
  VkShaderModuleCreateInfo info = *given;
  const std::span code(info.pCode, info.codeSize / sizeof(uint32_t));
  spy().latest_code.assign(code.begin(), code.end());
  if (!spy().posed_code.empty()) {
    info.pCode = spy().posed_code.data();
    info.codeSize = spy().posed_code.size_bytes();
  }
  Counted<PFN_vkCreateShaderModule>::name = "vkCreateShaderModule";
  return Counted<PFN_vkCreateShaderModule>::call(device, &info, allocator, shader);
}

PFN_vkVoidFunction device_function(VkDevice device, const char* wanted) {
  const std::string_view name = wanted;
  const PFN_vkVoidFunction found = real<PFN_vkGetDeviceProcAddr>(device, wanted);
  if (name == "vkAllocateMemory") return count<PFN_vkAllocateMemory>(found, name);
  if (name == "vkCreateDescriptorPool") return count<PFN_vkCreateDescriptorPool>(found, name);
  if (name == "vkCreateShaderModule") return replace(found, create_shader);
  if (name == "vkCreateComputePipelines") return count<PFN_vkCreateComputePipelines>(found, name);
  if (name == "vkUpdateDescriptorSets") return count<PFN_vkUpdateDescriptorSets>(found, name);
  if (name == "vkCmdDispatch") return count<PFN_vkCmdDispatch>(found, name);
  return found;
}

void edited_properties(VkPhysicalDevice device, VkPhysicalDeviceProperties* properties) {
  real<PFN_vkGetPhysicalDeviceProperties>(device, properties);
  if (spy().edit) spy().edit(*properties);
}

void edited_extensions(VkPhysicalDevice device, VkPhysicalDeviceProperties2* properties) {
  real<PFN_vkGetPhysicalDeviceProperties2>(device, properties);
  auto& subgroups = *static_cast<VkPhysicalDeviceSubgroupProperties*>(properties->pNext);
  subgroups.supportedOperations &= ~spy().hidden_subgroup_operations;
  if (spy().edit_controls)
    spy().edit_controls(*static_cast<VkPhysicalDeviceFloatControlsProperties*>(subgroups.pNext));
}

}  // namespace

Spy& spy() {
  static Spy only;
  return only;
}

PFN_vkVoidFunction spying_loader(VkInstance instance, const char* name) {
  const PFN_vkVoidFunction found = vulkan::system_loader()(instance, name);
  if (name == std::string_view("vkGetDeviceProcAddr")) return replace(found, device_function);
  if (name == std::string_view("vkGetPhysicalDeviceProperties")) return replace(found, edited_properties);
  if (name == std::string_view("vkGetPhysicalDeviceProperties2")) return replace(found, edited_extensions);
  return found;
}

}  // namespace softly::test
