// The scratch memory of one call.
#pragma once

#include <softly/base.h>

#include <cstddef>
#include <cstdint>
#include <memory>

#include "core/error.hpp"
#include "cpu/runtime/machine.hpp"

namespace softly::cpu {

/// The target's memory, or else an allocation. It is uninitialised, and aligned to a cache line. That is done
/// by hand since glibc reuses aligned allocations poorly, and fresh pages cost more than a call.
class Scratch {
 public:
  /// What a target has to give for so many bytes.
  static size_t size_for(size_t bytes) { return bytes + kCacheLine; }

  Scratch(size_t bytes, const softly_target& target) : start_(static_cast<std::byte*>(target.host_scratch)) {
    if (!start_) {
      if (bytes > 0) own_ = std::make_unique_for_overwrite<std::byte[]>(size_for(bytes));
      start_ = own_.get();
    } else if (target.host_scratch_size < size_for(bytes)) {
      core::fail(SOFTLY_BAD_VALUE, "target.host_scratch_size is ", target.host_scratch_size,
                 "; this call needs ", size_for(bytes), " bytes");
    }
  }

  [[nodiscard]] std::byte* data() const { return start_ + -reinterpret_cast<uintptr_t>(start_) % kCacheLine; }

 private:
  std::byte* start_;
  std::unique_ptr<std::byte[]> own_;
};

}  // namespace softly::cpu
