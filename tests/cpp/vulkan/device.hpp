// The device that the Vulkan tests share. Any message from its validation layers fails the test that is
// running.
#pragma once

#include <softly/vulkan.hpp>

#include "vulkan/runtime/own_device.hpp"
#include "vulkan/spy.hpp"

namespace softly::test {

/// It outlives each test, and is closed, and checked for leaks, after the last.
vulkan::OwnDevice& test_device();

/// That device as a caller gives it to softly, seen through the spy.
VulkanDevice spied_device();

/// The context of invoke_on_vulkan(), unless a Pose is in force.
VulkanContext& shared_context();

/// While it lives, invoke_on_vulkan() has a context on a device whose limits are changed by `edit`.
class Pose {
 public:
  explicit Pose(const std::function<void(VkPhysicalDeviceLimits&)>& edit);
  Pose(const Pose&) = delete;
  Pose& operator=(const Pose&) = delete;
  ~Pose();
};

}  // namespace softly::test
