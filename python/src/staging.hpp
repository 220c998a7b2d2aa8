// A host array's stand-in in the memory of the current CUDA device, for backend="cuda".
#pragma once

#include <utility>

#include "array.hpp"

namespace softly::python {

/// How `host` lies on the device: dense, and as yet at no address.
Array staged_format(const Array& host);

/// The same memory, with extent 1 on each axis that only repeats it. It keeps nothing alive.
Array without_repeats(const Array& host);

/// It needs no GIL, and uses the legacy default stream.
class Staged {
 public:
  explicit Staged(const Array& host);
  ~Staged();
  Staged(const Staged&) = delete;
  Staged& operator=(const Staged&) = delete;

  /// Both have finished when they return.
  void upload() const;
  void download() const;

  [[nodiscard]] const Array& array() const { return device_; }

 private:
  [[nodiscard]] bool host_is_dense() const;
  void copy(void* to, const void* from) const;

  Array host_;  // keeps nothing alive
  Array device_;
};

/// For the demo: the seconds that softmax of `host`'s last axis, and that a copy, take in device memory.
std::pair<double, double> time_on_device(const Array& host, int repeats);

}  // namespace softly::python
