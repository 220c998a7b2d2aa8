// Calls on host arrays: memory and a queue on a device of softly's own. It needs none of Vulkan's headers.
#pragma once

#include <softly/vulkan.h>

#include <cstddef>
#include <functional>
#include <memory>

namespace softly::vulkan {

// Each uses the device that SOFTLY_VULKAN_DEVICE chooses, which is opened once and stays open. All have
// finished when they return.

/// The buffer lasts as long as the pointer.
std::shared_ptr<softly_vulkan_data> allocate(size_t bytes);
void upload(const softly_vulkan_data& to, const void* from, size_t bytes);
void download(void* to, const softly_vulkan_data& from, size_t bytes);

/// Runs what `launch` records.
void run_on_own_device(const std::function<void(const softly_target&)>& launch);

/// It serves only to plan.
softly_target own_target();

}  // namespace softly::vulkan
