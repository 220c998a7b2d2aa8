// Lets the harness treat Vulkan as it does the other back ends: by addresses, and one call at a time.
#pragma once

#include <softly/softmax.hpp>

#include <cstddef>
#include <memory>
#include <span>

namespace softly::test {

/// A buffer that is mapped to `bytes` for as long as the result lives.
std::shared_ptr<void> allocate_on_vulkan(size_t size, std::span<std::byte>& bytes);

/// It has no command buffer: invoke() takes that as a request to supply one.
Target vulkan_target();

inline bool needs_commands(const Target& target) {
  return target.c_target()->backend == SOFTLY_VULKAN && !target.c_target()->stream;
}

/// The views hold addresses within allocations. It records, submits and waits.
void invoke_on_vulkan(Operation operation, const ConstView& x, const View& out, const Options& options);
void invoke_on_vulkan(Operation operation, const Gradient& gradient, const Options& options);

}  // namespace softly::test
