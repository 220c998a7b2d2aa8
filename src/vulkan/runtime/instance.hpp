// An instance of softly's own, and the choice among its devices.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "vulkan/runtime/properties.hpp"

namespace softly::vulkan {

/// The value of SOFTLY_VULKAN_DEVICE: an index, a part of a name, or empty for the best.
std::string wanted_device();

/// The index of the best wanted device that can run softly: a discrete GPU, then an integrated one, and a CPU
/// last.
size_t choose_among(std::span<const Properties> devices, const std::string& wanted);

class Instance {
 public:
  /// The layers, the extensions and the pNext of `extras` are used.
  explicit Instance(const VkInstanceCreateInfo& extras = {});
  Instance(const Instance&) = delete;
  Instance& operator=(const Instance&) = delete;
  ~Instance() { vk_.DestroyInstance(handle_, nullptr); }

  [[nodiscard]] VkInstance handle() const { return handle_; }
  [[nodiscard]] const InstanceFunctions& vk() const { return vk_; }

  /// As choose_among() does, for wanted_device().
  [[nodiscard]] VkPhysicalDevice choose_device() const;

  /// One a line. It fails as choose_device() does.
  [[nodiscard]] std::string describe_devices() const;

 private:
  [[nodiscard]] std::vector<VkPhysicalDevice> devices() const;
  [[nodiscard]] std::vector<Properties> properties() const;

  VkInstance handle_;
  InstanceFunctions vk_;
};

}  // namespace softly::vulkan
