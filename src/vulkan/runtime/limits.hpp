// What the planner knows of a device.
#pragma once

#include <cstdint>

namespace softly::vulkan {

struct Limits {
  int threads;                // the most in a workgroup; a power of two
  int64_t groups_across;      // on a dispatch's first axis
  int64_t binding_bytes;      // the most that one storage buffer binding spans
  int64_t binding_alignment;  // of its start; a power of two, and at least a pack's 16 bytes
};

}  // namespace softly::vulkan
