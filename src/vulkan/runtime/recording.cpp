#include "vulkan/runtime/recording.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "vulkan/softmax/tuning.hpp"

namespace softly::vulkan {
namespace {

/// No device may ask more of a binding's offset.
constexpr size_t kAlignment = 256;

constexpr uint32_t kSetsPerPool = 64;

constexpr size_t aligned(size_t size) { return core::round_up(size, kAlignment); }

}  // namespace

Arena::Part Arena::take(size_t size) {
  size = aligned(size);
  if (used_.empty() || filled_ + size > used_.back().size()) {
    const auto spare =
        std::ranges::find_if(spare_, [&](const Buffer& buffer) { return buffer.size() >= size; });
    if (spare != spare_.end()) {
      used_.splice(used_.end(), spare_, spare);
    } else {
      used_.emplace_back(context_, std::max(std::bit_ceil(size), block_size_), memory_);
    }
    filled_ = 0;
  }
  return {used_.back(), std::exchange(filled_, filled_ + size)};
}

void Arena::rewind() { spare_.splice(spare_.begin(), used_); }

Recording::Recording(Context& context)
    : context_(context),
      parameters_(context, Memory::device_mapped, kSetsPerPool * aligned(sizeof(Parameters))),
      scratch_(context, Memory::device, tuning::kMostScratchBytes) {}

softly_vulkan_data Recording::take_scratch(size_t size) {
  const Arena::Part part = scratch_.take(size);
  return part.buffer.at(part.offset);
}

void Recording::record(VkCommandBuffer commands, VkPipeline pipeline, std::span<const Dispatch> dispatches) {
  std::vector<VkDescriptorSet> sets;
  sets.reserve(dispatches.size());
  for (const Dispatch& dispatch : dispatches) sets.push_back(describe(dispatch));

  const DeviceFunctions& vk = context_.vk();
  vk.CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
  for (size_t i = 0; i < dispatches.size(); ++i) {
    if (i > 0) {
      record_barrier(vk, commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_ACCESS_SHADER_WRITE_BIT,
                     VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                     VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT);
    }
    vk.CmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, context_.pipeline_layout(), 0, 1,
                             &sets[i], 0, nullptr);
    vk.CmdDispatch(commands, dispatches[i].groups[0], dispatches[i].groups[1], 1);
  }
}

void Recording::reset() {
  parameters_.rewind();
  scratch_.rewind();
  used_sets_ = 0;
}

VkDescriptorSet Recording::take_set() {
  if (used_sets_ < sets_.size()) return sets_[used_sets_++];
  const DeviceFunctions& vk = context_.vk();
  const std::array<VkDescriptorPoolSize, 2> sizes{
      {{VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER, kSetsPerPool},
       {VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, kSetsPerPool * uint32_t{kStorageCount}}}};
  std::list<Owned<VkDescriptorPool>> pool;
  pool.emplace_back(vk.device, vk.DestroyDescriptorPool)
      .create(vk.CreateDescriptorPool,
              VkDescriptorPoolCreateInfo{VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO, nullptr, 0,
                                         kSetsPerPool, sizes.size(), sizes.data()},
              "vkCreateDescriptorPool");

  const std::vector layouts(kSetsPerPool, context_.set_layout());
  const VkDescriptorSetAllocateInfo info{VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, nullptr, pool.back(),
                                         kSetsPerPool, layouts.data()};
  std::array<VkDescriptorSet, kSetsPerPool> sets{};
  check(vk.AllocateDescriptorSets(vk.device, &info, sets.data()), "vkAllocateDescriptorSets");
  sets_.insert(sets_.end(), sets.begin(), sets.end());
  pools_.splice(pools_.end(), pool);
  return sets_[used_sets_++];
}

VkDescriptorSet Recording::describe(const Dispatch& dispatch) {
  VkDescriptorSet set = take_set();
  const Arena::Part part = parameters_.take(sizeof(Parameters));
  std::memcpy(part.buffer.mapped() + part.offset, &dispatch.parameters, sizeof(Parameters));

  // Every binding needs a buffer. One that is not touched gets the parameters, which no other dispatch binds.
  std::array<VkDescriptorBufferInfo, 1 + kStorageCount> buffers{};
  buffers.fill({part.buffer.handle(), part.offset, sizeof(Parameters)});
  std::array<VkWriteDescriptorSet, buffers.size()> writes{};
  for (uint32_t i = 0; i < writes.size(); ++i) {
    if (i > 0 && dispatch.bindings[i - 1].buffer) {
      const Binding& binding = dispatch.bindings[i - 1];
      buffers[i] = {binding.buffer, binding.offset, binding.size};
    }
    writes[i] = blank<VkWriteDescriptorSet>(VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET);
    writes[i].dstSet = set;
    writes[i].dstBinding = i;
    writes[i].descriptorCount = 1;
    writes[i].descriptorType = descriptor_type(i);
    writes[i].pBufferInfo = &buffers[i];
  }
  context_.vk().UpdateDescriptorSets(context_.vk().device, writes.size(), writes.data(), 0, nullptr);
  return set;
}

}  // namespace softly::vulkan
