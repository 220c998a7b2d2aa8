// What the tests ask of the operating system, which is Linux or Windows.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>

namespace softly::test {

/// A whole number of pages on every processor.
constexpr size_t kFence = 64 << 10;

/// Wine hands a program no layers of Vulkan's.
#ifdef _WIN32
constexpr bool kHasVulkanLayers = false;
#else
constexpr bool kHasVulkanLayers = true;
#endif

/// Whole fences of memory that is zero, between two that fault.
std::span<std::byte> map_fenced(size_t size);
void unmap_fenced(std::span<std::byte> bytes);

/// Freed memory is kept: faulting in fresh pages for each case would take longer than checking it.
void keep_freed_memory();

/// The bytes that the heap has given out, if the system tells.
std::optional<size_t> heap_in_use();

/// Runs `body` in a forked child, and gives its result. Gives nothing if the system cannot fork.
std::optional<bool> in_a_forked_child(const std::function<bool()>& body);

}  // namespace softly::test
