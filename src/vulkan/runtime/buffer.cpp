#include "vulkan/runtime/buffer.hpp"

#include "core/error.hpp"

namespace softly::vulkan {
namespace {

constexpr VkMemoryPropertyFlags kMapped =
    VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;

/// The first memory type that can serve and is all that is preferred, or else all that is needed.
uint32_t choose_type(const VkPhysicalDeviceMemoryProperties& types, const VkMemoryRequirements& wanted,
                     Memory memory) {
  const VkMemoryPropertyFlags needed = memory == Memory::device ? 0 : kMapped;
  const VkMemoryPropertyFlags preferred =
      memory == Memory::host ? VK_MEMORY_PROPERTY_HOST_CACHED_BIT : VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
  for (const VkMemoryPropertyFlags flags : {needed | preferred, needed}) {
    for (uint32_t i = 0; i < types.memoryTypeCount; ++i) {
      const VkMemoryType& type = types.memoryTypes[i];
      if ((wanted.memoryTypeBits >> i & 1) != 0 && (type.propertyFlags & flags) == flags &&
          wanted.size <= types.memoryHeaps[type.heapIndex].size) {
        return i;
      }
    }
  }
  core::fail(SOFTLY_OUT_OF_MEMORY, "out of vulkan device memory: no heap holds ", wanted.size, " bytes");
}

}  // namespace

Buffer::Buffer(const Context& context, size_t size, Memory memory)
    : memory_(context.vk().device, context.vk().FreeMemory),
      buffer_(context.vk().device, context.vk().DestroyBuffer),
      size_(size) {
  const DeviceFunctions& vk = context.vk();
  auto info = blank<VkBufferCreateInfo>(VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO);
  info.size = size;
  info.usage = VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT | VK_BUFFER_USAGE_STORAGE_BUFFER_BIT |
               VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT;
  buffer_.create(vk.CreateBuffer, info, "vkCreateBuffer");

  VkMemoryRequirements wanted;
  vk.GetBufferMemoryRequirements(vk.device, buffer_, &wanted);
  const VkMemoryAllocateInfo allocation{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, nullptr, wanted.size,
                                        choose_type(context.properties().memory, wanted, memory)};
  memory_.create(vk.AllocateMemory, allocation, "vkAllocateMemory");
  check(vk.BindBufferMemory(vk.device, buffer_, memory_, 0), "vkBindBufferMemory");
  if (memory != Memory::device) check(vk.MapMemory(vk.device, memory_, 0, size, 0, &mapped_), "vkMapMemory");
}

}  // namespace softly::vulkan
