// The Vulkan back end, as code without Vulkan's headers sees it.
#pragma once

#include <softly/vulkan.h>

#include <softly/view.hpp>

namespace softly::vulkan {

/// What vulkan.h declares, once the arguments are checked.
softly_vulkan_context* create_context(const softly_vulkan_device& device);
void prepare(softly_vulkan_context* context, Dtype input, Dtype output);
void destroy(softly_vulkan_context* context) noexcept;

softly_vulkan_recording* create_recording(softly_vulkan_context* context);
void reset(softly_vulkan_recording* recording);
void destroy(softly_vulkan_recording* recording) noexcept;

}  // namespace softly::vulkan
