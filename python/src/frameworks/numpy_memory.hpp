// Hands the memory of a large NumPy result that was freed to the next one. Fresh pages, which the system must
// first clear, would take as long as the softmax.
#pragma once

#include "array.hpp"

namespace softly::python {

/// While it lives, the arrays that this thread makes are ordinary ones whose memory is reused. It does
/// nothing for a small result, or if the program has given NumPy an allocator of its own.
class ReuseMemory {
 public:
  ReuseMemory(void* const* numpy_functions, size_t result_bytes);
  ReuseMemory(const ReuseMemory&) = delete;
  ReuseMemory& operator=(const ReuseMemory&) = delete;
  ~ReuseMemory();

 private:
  nb::object replaced_;
};

}  // namespace softly::python
