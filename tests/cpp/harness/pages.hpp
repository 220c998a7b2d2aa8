// For tests of what is not read.
#pragma once

#include "cuda/runtime/memory.hpp"
#include "harness/memory.hpp"

namespace softly::test {

/// Host memory between pages that fault, which the back end can reach.
class Pages : public Allocation {
 public:
  Pages(Backend backend, size_t size)
      : Allocation(Backend::cpu, size),
        shared_(backend == Backend::cuda ? cuda::share(bytes().data(), bytes().size()) : nullptr) {}

  template <class T>
  [[nodiscard]] T* as() const {
    return reinterpret_cast<T*>(bytes().data());
  }

 private:
  std::shared_ptr<void> shared_;
};

}  // namespace softly::test
