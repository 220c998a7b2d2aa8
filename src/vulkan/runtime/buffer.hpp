// A buffer with memory of its own.
#pragma once

#include <cstddef>

#include "vulkan/runtime/context.hpp"

namespace softly::vulkan {

/// Where a buffer's memory should lie. The last two are mapped and coherent.
enum class Memory : uint8_t {
  device,
  device_mapped,  // for what the host writes and the device reads; on the host if it must be
  host
};

/// It can be a uniform buffer, a storage buffer, and either end of a copy.
class Buffer {
 public:
  Buffer(const Context& context, size_t size, Memory memory);

  [[nodiscard]] VkBuffer handle() const { return buffer_; }
  [[nodiscard]] size_t size() const { return size_; }
  [[nodiscard]] std::byte* mapped() const { return static_cast<std::byte*>(mapped_); }
  [[nodiscard]] softly_vulkan_data at(size_t offset) const { return {buffer_, size_, offset}; }

 private:
  Owned<VkDeviceMemory> memory_;
  Owned<VkBuffer> buffer_;
  size_t size_;
  void* mapped_ = nullptr;
};

}  // namespace softly::vulkan
