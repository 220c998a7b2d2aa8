#include "vulkan/runtime/own_device.hpp"

#include <algorithm>

#include "core/error.hpp"

namespace softly::vulkan {
namespace {

uint32_t compute_family(const InstanceFunctions& vk, VkPhysicalDevice device) {
  uint32_t count = 0;
  vk.GetPhysicalDeviceQueueFamilyProperties(device, &count, nullptr);
  std::vector<VkQueueFamilyProperties> families(count);
  vk.GetPhysicalDeviceQueueFamilyProperties(device, &count, families.data());
  const auto found = std::ranges::find_if(families, [](const VkQueueFamilyProperties& family) {
    return (family.queueFlags & VK_QUEUE_COMPUTE_BIT) != 0;
  });
  if (found == families.end()) {
    core::fail(SOFTLY_UNAVAILABLE, "the vulkan back end is unavailable: its device has no compute queue");
  }
  return found - families.begin();
}

softly_vulkan_device create_device(const Instance& instance, VkPhysicalDevice physical, uint32_t family) {
  const float priority = 1;
  const VkDeviceQueueCreateInfo queue{
      VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, nullptr, 0, family, 1, &priority};
  auto storage =
      blank<VkPhysicalDevice16BitStorageFeatures>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_16BIT_STORAGE_FEATURES);
  auto float16 = blank<VkPhysicalDeviceShaderFloat16Int8Features>(
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_FLOAT16_INT8_FEATURES);
  const Properties properties(instance.vk(), physical);
  storage.storageBuffer16BitAccess = properties.has_16_bit_storage ? VK_TRUE : VK_FALSE;
  std::vector<const char*> extensions;
  if (properties.f16_modes) {
    extend(storage, float16);
    float16.shaderFloat16 = VK_TRUE;
    extensions.assign(kFloat16Extensions.begin(), kFloat16Extensions.end());
  }
  auto sizes = blank<VkPhysicalDeviceSubgroupSizeControlFeatures>(
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES);
  if (properties.fills_subgroups) {
    extend(storage, sizes);
    sizes.subgroupSizeControl = sizes.computeFullSubgroups = VK_TRUE;
    extensions.push_back(kSubgroupExtension);
  }
  auto info = blank<VkDeviceCreateInfo>(VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO);
  info.pNext = &storage;
  info.enabledExtensionCount = extensions.size();
  info.ppEnabledExtensionNames = extensions.data();
  info.queueCreateInfoCount = 1;
  info.pQueueCreateInfos = &queue;
  VkDevice device = VK_NULL_HANDLE;
  check(instance.vk().CreateDevice(physical, &info, nullptr, &device), "vkCreateDevice");
  return {sizeof(softly_vulkan_device),
          instance.handle(),
          physical,
          device,
          system_loader(),
          VK_NULL_HANDLE,
          storage.storageBuffer16BitAccess,
          float16.shaderFloat16,
          sizes.computeFullSubgroups};
}

}  // namespace

OwnDevice::OwnDevice(const Instance& instance)
    : family_(compute_family(instance.vk(), instance.choose_device())),
      handles_(create_device(instance, instance.choose_device(), family_)),
      device_(handles_.device,
              [&instance](VkDevice device) {
                DeviceFunctions(instance.vk(), device).DestroyDevice(device, nullptr);
              }),
      context_(handles_),
      recording_(context_),
      pool_(handles_.device, context_.vk().DestroyCommandPool) {
  const DeviceFunctions& vk = context_.vk();
  vk.GetDeviceQueue(vk.device, family_, 0, &queue_);
  pool_.create(vk.CreateCommandPool,
               VkCommandPoolCreateInfo{VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, nullptr, 0, family_},
               "vkCreateCommandPool");
  const VkCommandBufferAllocateInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr, pool_,
                                         VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
  check(vk.AllocateCommandBuffers(vk.device, &info, &commands_), "vkAllocateCommandBuffers");
}

void OwnDevice::run(const std::function<void(VkCommandBuffer)>& record) {
  constexpr VkPipelineStageFlags kStages =
      VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
  constexpr VkAccessFlags kWrites = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
  constexpr VkAccessFlags kReads = VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT;
  const DeviceFunctions& vk = context_.vk();
  const std::lock_guard lock(mutex_);
  check(vk.ResetCommandPool(vk.device, pool_, 0), "vkResetCommandPool");
  recording_.reset();
  const auto begin = blank<VkCommandBufferBeginInfo>(VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO);
  check(vk.BeginCommandBuffer(commands_, &begin), "vkBeginCommandBuffer");
  record(commands_);
  record_barrier(vk, commands_, kStages, kWrites, kStages | VK_PIPELINE_STAGE_HOST_BIT,
                 kWrites | kReads | VK_ACCESS_HOST_READ_BIT);
  check(vk.EndCommandBuffer(commands_), "vkEndCommandBuffer");
  repeat();
}

void OwnDevice::repeat() {
  auto submission = blank<VkSubmitInfo>(VK_STRUCTURE_TYPE_SUBMIT_INFO);
  submission.commandBufferCount = 1;
  submission.pCommandBuffers = &commands_;
  check(context_.vk().QueueSubmit(queue_, 1, &submission, VK_NULL_HANDLE), "vkQueueSubmit");
  check(context_.vk().QueueWaitIdle(queue_), "vkQueueWaitIdle");
}

}  // namespace softly::vulkan
