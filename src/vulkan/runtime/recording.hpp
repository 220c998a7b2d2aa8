// Records dispatches, and holds what they refer to until it is reset.
#pragma once

#include <list>
#include <span>

#include "vulkan/runtime/buffer.hpp"
#include "vulkan/softmax/dispatches.hpp"

namespace softly::vulkan {

/// Hands out parts of buffers that it keeps, until it is rewound.
class Arena {
 public:
  struct Part {
    const Buffer& buffer;
    size_t offset;
  };

  Arena(const Context& context, Memory memory, size_t block_size)
      : context_(context), memory_(memory), block_size_(block_size) {}

  /// Aligned for any binding.
  Part take(size_t size);
  void rewind();

 private:
  const Context& context_;
  Memory memory_;
  size_t block_size_;
  std::list<Buffer> used_;  // the last is being filled
  std::list<Buffer> spare_;
  size_t filled_ = 0;
};

class Recording {
 public:
  explicit Recording(Context& context);

  [[nodiscard]] Context& context() const { return context_; }

  softly_vulkan_data take_scratch(size_t size);

  /// Records all of them, with a barrier between each two, or else none.
  void record(VkCommandBuffer commands, VkPipeline pipeline, std::span<const Dispatch> dispatches);

  void reset();

 private:
  VkDescriptorSet take_set();
  VkDescriptorSet describe(const Dispatch& dispatch);

  Context& context_;
  Arena parameters_;
  Arena scratch_;
  std::list<Owned<VkDescriptorPool>> pools_;
  std::vector<VkDescriptorSet> sets_;  // rewritten after a reset, so that no pool is ever fragmented
  size_t used_sets_ = 0;
};

}  // namespace softly::vulkan

struct softly_vulkan_recording : softly::vulkan::Recording {
  using Recording::Recording;
};
