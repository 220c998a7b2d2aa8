// The scratch memory of one call.
#pragma once

#include <cstddef>
#include <memory>

#include "cpu/runtime/machine.hpp"

namespace softly::cpu {

/// Uninitialised, and aligned to a cache line. That is done by hand since glibc reuses aligned allocations
/// poorly, and fresh pages cost more than a call.
class Scratch {
 public:
  explicit Scratch(size_t bytes) : memory_(std::make_unique_for_overwrite<std::byte[]>(bytes + kCacheLine)) {}

  [[nodiscard]] std::byte* data() const {
    return memory_.get() + -reinterpret_cast<uintptr_t>(memory_.get()) % kCacheLine;
  }

 private:
  std::unique_ptr<std::byte[]> memory_;
};

}  // namespace softly::cpu
