// What the Vulkan back end does for every family: its devices, contexts and recordings, and a call's buffers.
#include "vulkan/backend.hpp"

#include <utility>

#include "core/backend.hpp"
#include "core/error.hpp"
#include "vulkan/runtime/instance.hpp"
#include "vulkan/runtime/recording.hpp"

namespace softly::vulkan {
namespace {

using core::fail;

std::string info() { return Instance().describe_devices(); }

void check_target(const softly_target& target) {
  if (!target.recording) {
    fail(SOFTLY_BAD_VALUE,
         "target.recording is NULL; on vulkan it must come from softly_vulkan_create_recording()");
  }
}

/// Overlap is found from addresses, so each array's `data` gives way to one that stands for its offset.
void check_memory(core::Arrays& arrays, const softly_target& /*target*/) {
  constexpr uint64_t kStartOfBuffer = uint64_t{1} << 60;  // no array reaches from here to 0
  constexpr uint64_t kLargestOffset = uint64_t{1} << 56;
  for (core::Arrays::Entry& array : arrays.entries()) {
    const auto* const data = static_cast<const softly_vulkan_data*>(std::exchange(array.data, nullptr));
    if (!data || !data->buffer) continue;
    if (data->offset % core::size_of(array.dtype) != 0 || data->offset > kLargestOffset) {
      fail(SOFTLY_BAD_VALUE, array.name, " is at offset ", data->offset,
           "; it must be inside its buffer, at a multiple of ", core::size_of(array.dtype), " bytes");
    }
    array.buffer = data->buffer;
    array.data = reinterpret_cast<void*>(kStartOfBuffer + data->offset);
  }
  arrays.check_addresses();
}

}  // namespace

const core::Backend kBackend{info, check_target, check_memory};

softly_vulkan_context* create_context(const softly_vulkan_device& device) {
  return new softly_vulkan_context(device);
}

void prepare(softly_vulkan_context* context, Dtype input, Dtype output) {
  context->check_types(input, output);
  for (const Kernel& kernel : kernels_for(input, output, context->properties().limits()))
    context->pipeline(kernel);
}

void destroy(softly_vulkan_context* context) noexcept { delete context; }

softly_vulkan_recording* create_recording(softly_vulkan_context* context) {
  return new softly_vulkan_recording(*context);
}

void reset(softly_vulkan_recording* recording) { recording->reset(); }

void destroy(softly_vulkan_recording* recording) noexcept { delete recording; }

}  // namespace softly::vulkan
