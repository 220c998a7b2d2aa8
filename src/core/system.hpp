// All that softly asks of the operating system, which is Linux, macOS or Windows.
#pragma once

#include <atomic>
#include <cstdint>
#include <span>

namespace softly::core::system {

/// From the system's own generator, which leaves no state for a forked child to share with its parent.
void fill_with_random_bits(std::span<int64_t> words);

/// The address of vkGetInstanceProcAddr in the system's Vulkan loader, which stays loaded.
void* vulkan_entry_point();

int64_t process_id();

/// Tells whether the library that holds `function` may have been loaded before a fork. Make one as softly is
/// loaded: a handler sees any later fork, and an earlier one is looked for then.
struct ForkWatch {
  explicit ForkWatch(int (*function)());

  static inline std::atomic<bool> has_seen_a_fork{false};
};

}  // namespace softly::core::system
