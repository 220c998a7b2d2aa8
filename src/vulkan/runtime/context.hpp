// A device as softly uses it: its functions, its limits, and the pipelines made for it.
#pragma once

#include <softly/vulkan.h>

#include <map>
#include <mutex>
#include <span>
#include <vector>

#include "vulkan/runtime/properties.hpp"
#include "vulkan/softmax/plan.hpp"

namespace softly::vulkan {

/// Of a binding in the shader's one descriptor set.
constexpr VkDescriptorType descriptor_type(uint32_t binding) {
  return binding == 0 ? VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER : VK_DESCRIPTOR_TYPE_STORAGE_BUFFER;
}

class Context {
 public:
  explicit Context(const softly_vulkan_device& device);

  /// Fails unless this device takes an x of `input` and an out of `output`.
  void check_types(Dtype input, Dtype output) const;

  /// Makes it on first use.
  VkPipeline pipeline(const Kernel& kernel);

  /// Of any shader that has this context's layout.
  void create_pipeline(Owned<VkPipeline>& pipeline, std::span<const uint32_t> code,
                       const VkSpecializationInfo* constants) const;

  [[nodiscard]] const DeviceFunctions& vk() const { return vk_; }
  [[nodiscard]] const Properties& properties() const { return properties_; }
  [[nodiscard]] VkDescriptorSetLayout set_layout() const { return set_layout_; }
  [[nodiscard]] VkPipelineLayout pipeline_layout() const { return pipeline_layout_; }

 private:
  Context(const softly_vulkan_device& device, const InstanceFunctions& instance);

  Properties properties_;
  DeviceFunctions vk_;
  VkPipelineCache cache_;
  bool has_16_bit_storage_;
  bool fills_subgroups_;
  std::vector<uint32_t> float16_code_;  // empty unless the device converts f16
  Owned<VkDescriptorSetLayout> set_layout_;
  Owned<VkPipelineLayout> pipeline_layout_;
  std::mutex mutex_;
  std::map<Kernel, Owned<VkPipeline>> pipelines_;
};

}  // namespace softly::vulkan

struct softly_vulkan_context : softly::vulkan::Context {
  using Context::Context;
};
