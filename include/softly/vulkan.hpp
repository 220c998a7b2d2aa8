// The C++ interface of the Vulkan back end: owners of what vulkan.h describes.
#pragma once

#include <softly/vulkan.h>

#include <softly/softmax.hpp>

#include <memory>

namespace softly {

/// What a view's data points to: {buffer, its size, offset}.
using VulkanData = softly_vulkan_data;

/// The caller's device; softly_vulkan_device describes each field.
struct VulkanDevice {
  VkInstance_T* instance = nullptr;
  VkPhysicalDevice_T* physical_device = nullptr;
  VkDevice_T* device = nullptr;
  decltype(softly_vulkan_device::get_instance_proc_addr) get_instance_proc_addr = nullptr;
  VkPipelineCache_T* pipeline_cache = nullptr;
  bool storage_buffer_16bit_access = false;
  bool shader_float16 = false;
  bool full_subgroups = false;
};

/// The pipelines of one device. It must outlive its recordings.
class VulkanContext {
 public:
  explicit VulkanContext(const VulkanDevice& given) {
    softly_vulkan_device device;
    detail::check(softly_default_vulkan_device(&device, sizeof device));
    device.instance = given.instance;
    device.physical_device = given.physical_device;
    device.device = given.device;
    device.get_instance_proc_addr = given.get_instance_proc_addr;
    device.pipeline_cache = given.pipeline_cache;
    device.storage_buffer_16bit_access = given.storage_buffer_16bit_access ? 1 : 0;
    device.shader_float16 = given.shader_float16 ? 1 : 0;
    device.full_subgroups = given.full_subgroups ? 1 : 0;
    softly_vulkan_context* context = nullptr;
    detail::check(softly_vulkan_create_context(&device, &context));
    context_.reset(context);
  }

  /// Makes now every pipeline that a call with these types can need.
  void prepare(Dtype x, Dtype out) const {
    detail::check(softly_vulkan_prepare(*this, static_cast<int32_t>(x), static_cast<int32_t>(out)));
  }

  operator softly_vulkan_context*() const noexcept { return context_.get(); }

 private:
  std::unique_ptr<softly_vulkan_context, void (*)(softly_vulkan_context*)> context_{
      nullptr, softly_vulkan_destroy_context};
};

/// What recorded calls refer to. Pass it in a target, as Vulkan{recording, commands}.
class VulkanRecording {
 public:
  explicit VulkanRecording(softly_vulkan_context* context) {
    softly_vulkan_recording* recording = nullptr;
    detail::check(softly_vulkan_create_recording(context, &recording));
    recording_.reset(recording);
  }

  /// Forgets its calls, which must have finished, and keeps their memory for the next.
  void reset() { detail::check(softly_vulkan_reset_recording(*this)); }

  operator softly_vulkan_recording*() const noexcept { return recording_.get(); }

 private:
  std::unique_ptr<softly_vulkan_recording, void (*)(softly_vulkan_recording*)> recording_{
      nullptr, softly_vulkan_destroy_recording};
};

}  // namespace softly
