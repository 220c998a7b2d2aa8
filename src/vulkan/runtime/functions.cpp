#include "vulkan/runtime/functions.hpp"

#include "core/error.hpp"
#include "core/system.hpp"

namespace softly::vulkan {
namespace {

template <class Function>
void set_function(Function& function, PFN_vkVoidFunction found, const char* name) {
  if (!found) {
    core::fail(SOFTLY_UNAVAILABLE, "the vulkan back end is unavailable: ", name,
               " is missing; it needs an instance and a device of Vulkan 1.1 or later");
  }
  function = reinterpret_cast<Function>(found);
}

}  // namespace

PFN_vkGetInstanceProcAddr system_loader() {
  return reinterpret_cast<PFN_vkGetInstanceProcAddr>(core::system::vulkan_entry_point());
}

InstanceFunctions::InstanceFunctions(PFN_vkGetInstanceProcAddr loader, VkInstance instance) {
#define SOFTLY_FIND(name) set_function(name, loader(instance, "vk" #name), "vk" #name);
  SOFTLY_INSTANCE_FUNCTIONS(SOFTLY_FIND)
#undef SOFTLY_FIND
}

DeviceFunctions::DeviceFunctions(const InstanceFunctions& instance, VkDevice device) : device(device) {
#define SOFTLY_FIND(name) set_function(name, instance.GetDeviceProcAddr(device, "vk" #name), "vk" #name);
  SOFTLY_DEVICE_FUNCTIONS(SOFTLY_FIND)
#undef SOFTLY_FIND
}

void check(VkResult result, const char* function) {
  switch (result) {
    case VK_SUCCESS: return;
    case VK_ERROR_OUT_OF_HOST_MEMORY: core::fail(SOFTLY_OUT_OF_MEMORY, "out of host memory in ", function);
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
      core::fail(SOFTLY_OUT_OF_MEMORY, "out of vulkan device memory in ", function);
    case VK_ERROR_DEVICE_LOST:
      core::fail(SOFTLY_FAILURE, "the vulkan device is lost, as ", function, " found");
    case VK_ERROR_INCOMPATIBLE_DRIVER:
    case VK_ERROR_INITIALIZATION_FAILED:
      core::fail(SOFTLY_UNAVAILABLE, "the vulkan back end is unavailable: ", function,
                 " found no working driver");
    case VK_ERROR_LAYER_NOT_PRESENT:
      core::fail(SOFTLY_UNAVAILABLE, function, " was given a layer that is not installed");
    default: core::fail(SOFTLY_FAILURE, function, " failed with VkResult ", int{result});
  }
}

void record_barrier(const DeviceFunctions& vk, VkCommandBuffer commands, VkPipelineStageFlags from,
                    VkAccessFlags written, VkPipelineStageFlags to, VkAccessFlags used) {
  const VkMemoryBarrier barrier{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, written, used};
  vk.CmdPipelineBarrier(commands, from, to, 0, 1, &barrier, 0, nullptr, 0, nullptr);
}

}  // namespace softly::vulkan
