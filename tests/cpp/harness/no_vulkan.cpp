// In a build without Vulkan, its tests are skipped before they reach these.
#include <stdexcept>

#include "harness/vulkan.hpp"

namespace softly::test {
namespace {

[[noreturn]] void not_built() { throw std::logic_error("a Vulkan test ran in a build without Vulkan"); }

}  // namespace

std::shared_ptr<void> allocate_on_vulkan(size_t /*size*/, std::span<std::byte>& /*bytes*/) { not_built(); }
Target vulkan_target() { not_built(); }
void invoke_on_vulkan(Operation /*operation*/, const ConstView& /*x*/, const View& /*out*/,
                      const Options& /*options*/) {
  not_built();
}
void invoke_on_vulkan(Operation /*operation*/, const Gradient& /*gradient*/, const Options& /*options*/) {
  not_built();
}

}  // namespace softly::test
