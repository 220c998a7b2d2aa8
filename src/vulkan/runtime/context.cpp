#include "vulkan/runtime/context.hpp"

#include "core/error.hpp"
#include "vulkan/softmax/parameters.hpp"

namespace softly::vulkan {
namespace {

// The build compiles shaders/softmax.comp into these lists of words.
constexpr uint32_t kF32Code[] = {
#include "softmax_f32.inc"
};
constexpr uint32_t k16BitCode[] = {
#include "softmax_16_bit.inc"
};
constexpr uint32_t kFloat16Code[] = {
#include "softmax_float16.inc"
};

/// x's type, which is a gradient's output.
Dtype narrower(Dtype input, Dtype output) { return input == Dtype::f32 ? output : input; }

Properties usable_properties(const InstanceFunctions& instance, VkPhysicalDevice device) {
  Properties properties(instance, device);
  if (properties.lack.empty()) return properties;
  core::fail(SOFTLY_UNAVAILABLE, "the vulkan back end is unavailable on ", properties.general.deviceName,
             ": it lacks ", properties.lack);
}

}  // namespace

Context::Context(const softly_vulkan_device& device)
    : Context(device, {device.get_instance_proc_addr ? device.get_instance_proc_addr : system_loader(),
                       device.instance}) {}

Context::Context(const softly_vulkan_device& device, const InstanceFunctions& instance)
    : properties_(usable_properties(instance, device.physical_device)),
      vk_(instance, device.device),
      cache_(device.pipeline_cache),
      has_16_bit_storage_(device.storage_buffer_16bit_access == 1 && properties_.has_16_bit_storage),
      fills_subgroups_(device.full_subgroups == 1 && properties_.fills_subgroups),
      set_layout_(vk_.device, vk_.DestroyDescriptorSetLayout),
      pipeline_layout_(vk_.device, vk_.DestroyPipelineLayout) {
  if (device.shader_float16 == 1 && properties_.f16_modes)
    float16_code_ = with_modes(kFloat16Code, *properties_.f16_modes);

  std::array<VkDescriptorSetLayoutBinding, 1 + kStorageCount> bindings{};
  for (uint32_t i = 0; i < bindings.size(); ++i) {
    bindings[i] = {i, descriptor_type(i), 1, VK_SHADER_STAGE_COMPUTE_BIT, nullptr};
  }
  auto set = blank<VkDescriptorSetLayoutCreateInfo>(VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO);
  set.bindingCount = bindings.size();
  set.pBindings = bindings.data();
  set_layout_.create(vk_.CreateDescriptorSetLayout, set, "vkCreateDescriptorSetLayout");

  VkDescriptorSetLayout only_set = set_layout_;
  auto layout = blank<VkPipelineLayoutCreateInfo>(VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO);
  layout.setLayoutCount = 1;
  layout.pSetLayouts = &only_set;
  pipeline_layout_.create(vk_.CreatePipelineLayout, layout, "vkCreatePipelineLayout");
}

void Context::check_types(Dtype input, Dtype output) const {
  if (input == Dtype::f64 || output == Dtype::f64) {
    core::fail(SOFTLY_BAD_TYPE, "x has type f64; on the vulkan back end it must be f16, bf16 or f32");
  }
  if (const Dtype x = narrower(input, output); x != Dtype::f32 && !has_16_bit_storage_) {
    core::fail(SOFTLY_UNAVAILABLE, "x has type ", core::name_of(x),
               ", which needs the vulkan feature storageBuffer16BitAccess; ",
               properties_.has_16_bit_storage ? "enable it, and set storage_buffer_16bit_access"
                                              : "this device lacks it, so x must be f32");
  }
}

VkPipeline Context::pipeline(const Kernel& kernel) {
  const std::lock_guard lock(mutex_);
  Owned<VkPipeline>& pipeline = pipelines_.try_emplace(kernel, vk_.device, vk_.DestroyPipeline).first->second;
  if (pipeline != VK_NULL_HANDLE) return pipeline;

  const bool on_cpu = properties_.general.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
  // In the order of their ids in shaders/parameters.glsl.
  const std::array<int32_t, 8> constants{
      kernel.threads,       int32_t(kernel.input),  int32_t(kernel.output), kernel.packs,
      int32_t(kernel.form), int32_t(kernel.access), int32_t(kernel.fill),   on_cpu};
  std::array<VkSpecializationMapEntry, constants.size()> entries{};
  for (uint32_t i = 0; i < entries.size(); ++i)
    entries[i] = {i, i * uint32_t{sizeof(int32_t)}, sizeof(int32_t)};
  const VkSpecializationInfo specialization{entries.size(), entries.data(), sizeof constants,
                                            constants.data()};
  using Code = std::span<const uint32_t>;
  const Dtype x = narrower(kernel.input, kernel.output);
  const bool may_meet_f16 = x == Dtype::f16 || (kernel.form == Form::masked && has_16_bit_storage_);
  const Code in_integers = x == Dtype::f32 ? Code(kF32Code) : Code(k16BitCode);
  create_pipeline(pipeline, may_meet_f16 && !float16_code_.empty() ? Code(float16_code_) : in_integers,
                  &specialization);
  return pipeline;
}

void Context::create_pipeline(Owned<VkPipeline>& pipeline, std::span<const uint32_t> code,
                              const VkSpecializationInfo* constants) const {
  Owned<VkShaderModule> module(vk_.device, vk_.DestroyShaderModule);
  module.create(vk_.CreateShaderModule,
                VkShaderModuleCreateInfo{VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, nullptr, 0,
                                         code.size_bytes(), code.data()},
                "vkCreateShaderModule");
  auto info = blank<VkComputePipelineCreateInfo>(VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO);
  info.stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                nullptr,
                0,
                VK_SHADER_STAGE_COMPUTE_BIT,
                module,
                "main",
                constants};
  // A workgroup is a multiple of any subgroup, as this needs, since Vulkan allows none above 128 threads.
  if (fills_subgroups_) {
    info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_ALLOW_VARYING_SUBGROUP_SIZE_BIT |
                       VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
  }
  info.layout = pipeline_layout_;
  pipeline.create(
      [&](VkDevice device, auto... rest) { return vk_.CreateComputePipelines(device, cache_, 1, rest...); },
      info, "vkCreateComputePipelines");
}

}  // namespace softly::vulkan
