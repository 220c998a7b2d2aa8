// Stands in for the Vulkan back end in a build without it: everything says why it is unavailable.
#include "core/backend.hpp"
#include "core/error.hpp"
#include "vulkan/backend.hpp"
#include "vulkan/runtime/host.hpp"

namespace softly::vulkan {
namespace {

template <class Result = void, class... Arguments>
Result not_built(Arguments... /*unused*/) {
  core::fail(SOFTLY_UNAVAILABLE,
             "the vulkan back end is unavailable: softly was built without it (rebuild with Vulkan's headers "
             "and glslc)");
}

}  // namespace

const core::Backend kBackend{not_built, not_built, not_built};

softly_vulkan_context* create_context(const softly_vulkan_device& /*device*/) {
  return not_built<softly_vulkan_context*>();
}
void prepare(softly_vulkan_context* /*context*/, Dtype /*input*/, Dtype /*output*/) { not_built(); }
void destroy(softly_vulkan_context* /*context*/) noexcept {}

softly_vulkan_recording* create_recording(softly_vulkan_context* /*context*/) {
  return not_built<softly_vulkan_recording*>();
}
void reset(softly_vulkan_recording* /*recording*/) { not_built(); }
void destroy(softly_vulkan_recording* /*recording*/) noexcept {}

std::shared_ptr<softly_vulkan_data> allocate(size_t /*bytes*/) {
  return not_built<std::shared_ptr<softly_vulkan_data>>();
}
void upload(const softly_vulkan_data& /*to*/, const void* /*from*/, size_t /*bytes*/) { not_built(); }
void download(void* /*to*/, const softly_vulkan_data& /*from*/, size_t /*bytes*/) { not_built(); }
void run_on_own_device(const std::function<void(const softly_target&)>& /*launch*/) { not_built(); }
softly_target own_target() { return not_built<softly_target>(); }

}  // namespace softly::vulkan
