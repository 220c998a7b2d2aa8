// Vulkan's functions, found at run time, and its failures as errors. Each device has its own table, since the
// caller may have several, and each through a loader of its own.
#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

// clang-format off
#define SOFTLY_INSTANCE_FUNCTIONS(X) \
  X(CreateDevice) X(DestroyInstance) X(EnumerateDeviceExtensionProperties) X(EnumeratePhysicalDevices) \
  X(GetDeviceProcAddr) X(GetPhysicalDeviceFeatures2) X(GetPhysicalDeviceMemoryProperties) \
  X(GetPhysicalDeviceProperties) X(GetPhysicalDeviceProperties2) X(GetPhysicalDeviceQueueFamilyProperties)

#define SOFTLY_DEVICE_FUNCTIONS(X) \
  X(AllocateCommandBuffers) X(AllocateDescriptorSets) X(AllocateMemory) X(BeginCommandBuffer) X(BindBufferMemory) \
  X(CmdBindDescriptorSets) X(CmdBindPipeline) X(CmdCopyBuffer) X(CmdDispatch) X(CmdPipelineBarrier) \
  X(CreateBuffer) X(CreateCommandPool) X(CreateComputePipelines) X(CreateDescriptorPool) \
  X(CreateDescriptorSetLayout) X(CreatePipelineLayout) X(CreateShaderModule) X(DestroyBuffer) \
  X(DestroyCommandPool) X(DestroyDescriptorPool) X(DestroyDescriptorSetLayout) X(DestroyDevice) \
  X(DestroyPipeline) X(DestroyPipelineLayout) X(DestroyShaderModule) X(EndCommandBuffer) X(FreeMemory) \
  X(GetBufferMemoryRequirements) X(GetDeviceQueue) X(MapMemory) X(QueueSubmit) X(QueueWaitIdle) \
  X(ResetCommandPool) X(UpdateDescriptorSets)
// clang-format on

#define SOFTLY_DECLARE_FUNCTION(name) PFN_vk##name name = nullptr;

namespace softly::vulkan {

/// Opens the system's loader, for good.
PFN_vkGetInstanceProcAddr system_loader();

struct InstanceFunctions {
  InstanceFunctions(PFN_vkGetInstanceProcAddr loader, VkInstance instance);

  SOFTLY_INSTANCE_FUNCTIONS(SOFTLY_DECLARE_FUNCTION)
};

struct DeviceFunctions {
  DeviceFunctions(const InstanceFunctions& instance, VkDevice device);

  VkDevice device;
  SOFTLY_DEVICE_FUNCTIONS(SOFTLY_DECLARE_FUNCTION)
};

/// Throws unless `function` succeeded.
void check(VkResult result, const char* function);

/// One of Vulkan's structs, with its sType set and all else zero.
template <class Struct>
Struct blank(VkStructureType type) {
  Struct result{};  // NOLINT(bugprone-invalid-enum-default-initialization): the caller sets the enums
  result.sType = type;
  return result;
}

/// Puts `extension` into the pNext chain of `head`.
template <class Head, class Extension>
void extend(Head& head, Extension& extension) {
  extension.pNext = head.pNext;
  head.pNext = &extension;
}

/// Owns an object of a device.
template <class Handle>
class Owned {
 public:
  using Destroy = void (*)(VkDevice, Handle, const VkAllocationCallbacks*);

  Owned(VkDevice device, Destroy destroy) : device_(device), destroy_(destroy) {}
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() { destroy_(device_, handle_, nullptr); }

  /// Calls one of the functions that make an object from its create info.
  template <class Create, class Info>
  void create(Create create, const Info& info, const char* function) {
    Handle made = VK_NULL_HANDLE;
    check(create(device_, &info, nullptr, &made), function);
    handle_ = made;
  }

  operator Handle() const { return handle_; }

 private:
  VkDevice device_;
  Destroy destroy_;
  Handle handle_ = VK_NULL_HANDLE;
};

/// Makes what `from` wrote, by `written`, visible to what `to` does, by `used`.
void record_barrier(const DeviceFunctions& vk, VkCommandBuffer commands, VkPipelineStageFlags from,
                    VkAccessFlags written, VkPipelineStageFlags to, VkAccessFlags used);

}  // namespace softly::vulkan
