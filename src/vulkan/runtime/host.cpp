#include "vulkan/runtime/host.hpp"

#include <algorithm>
#include <cstring>
#include <map>

#include <softly/target.hpp>

#include "core/error.hpp"
#include "core/system.hpp"
#include "vulkan/runtime/own_device.hpp"

namespace softly::vulkan {
namespace {

/// Copies go through a mapped buffer of at most this size.
constexpr size_t kMostStagedBytes = 16 << 20;

struct OpenDevice {
  Instance instance;
  OwnDevice device{instance};
};

OwnDevice& own_device() {
  static const int64_t first_user = core::system::process_id();
  if (core::system::process_id() != first_user) {
    core::fail(SOFTLY_UNAVAILABLE,
               "the vulkan back end is unavailable: this process was forked from one that had used it");
  }
  // Never destroyed: at exit a driver may have gone first, or another thread may still be in a call.
  static auto& mutex = *new std::mutex;
  static auto& devices = *new std::map<std::string, OpenDevice>;
  const std::lock_guard lock(mutex);
  return devices[wanted_device()].device;
}

/// Calls `step(staging, done, count)` for each part of `bytes`.
template <class Step>
void in_stages(size_t bytes, Step step) {
  const Buffer staging(own_device().context(), std::min(bytes, kMostStagedBytes), Memory::host);
  for (size_t done = 0; done < bytes; done += staging.size())
    step(staging, done, std::min(bytes - done, staging.size()));
}

void copy(VkBuffer to, VkBuffer from, const VkBufferCopy& region) {
  OwnDevice& device = own_device();
  device.run(
      [&](VkCommandBuffer commands) { device.context().vk().CmdCopyBuffer(commands, from, to, 1, &region); });
}

}  // namespace

std::shared_ptr<softly_vulkan_data> allocate(size_t bytes) {
  struct Allocation {
    explicit Allocation(size_t size) : buffer(own_device().context(), size, Memory::device) {}

    Buffer buffer;
    softly_vulkan_data data = buffer.at(0);
  };
  const size_t whole_words = core::round_up<size_t>(bytes, 4);
  const auto allocation = std::make_shared<Allocation>(whole_words);
  return {allocation, &allocation->data};
}

void upload(const softly_vulkan_data& to, const void* from, size_t bytes) {
  in_stages(bytes, [&](const Buffer& staging, size_t done, size_t count) {
    std::memcpy(staging.mapped(), static_cast<const std::byte*>(from) + done, count);
    copy(to.buffer, staging.handle(), {0, to.offset + done, count});
  });
}

void download(void* to, const softly_vulkan_data& from, size_t bytes) {
  in_stages(bytes, [&](const Buffer& staging, size_t done, size_t count) {
    copy(staging.handle(), from.buffer, {from.offset + done, 0, count});
    std::memcpy(static_cast<std::byte*>(to) + done, staging.mapped(), count);
  });
}

void run_on_own_device(const std::function<void(const softly_target&)>& launch) {
  OwnDevice& device = own_device();
  device.run(
      [&](VkCommandBuffer commands) { launch(*Target(Vulkan{device.recording(), commands}).c_target()); });
}

softly_target own_target() { return *Target(Vulkan{own_device().recording()}).c_target(); }

}  // namespace softly::vulkan
