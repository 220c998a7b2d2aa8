// A device and a queue of softly's own, for callers that have none.
#pragma once

#include <functional>
#include <memory>

#include "vulkan/runtime/instance.hpp"
#include "vulkan/runtime/recording.hpp"

namespace softly::vulkan {

class OwnDevice {
 public:
  /// The instance must outlive it.
  explicit OwnDevice(const Instance& instance);

  /// As a caller would describe it.
  [[nodiscard]] const softly_vulkan_device& handles() const { return handles_; }
  [[nodiscard]] Context& context() { return context_; }

  /// Its recording serves explain() at any time, and calls only inside run().
  [[nodiscard]] softly_vulkan_recording* recording() { return &recording_; }

  /// Has `record` fill a command buffer, submits that, and waits. The commands see all that earlier ones
  /// wrote, and the host sees what they write. Threads take turns.
  void run(const std::function<void(VkCommandBuffer)>& record);

  /// Submits the latest command buffer again, and waits. It is for a device that has one thread to itself.
  void repeat();

 private:
  uint32_t family_;
  softly_vulkan_device handles_;
  std::unique_ptr<VkDevice_T, std::function<void(VkDevice)>> device_;
  softly_vulkan_context context_;
  softly_vulkan_recording recording_;
  Owned<VkCommandPool> pool_;
  VkCommandBuffer commands_ = VK_NULL_HANDLE;
  VkQueue queue_ = VK_NULL_HANDLE;
  std::mutex mutex_;
};

}  // namespace softly::vulkan
