// A host array's stand-in in the memory of the current CUDA device, or of softly's own Vulkan device.
#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "array.hpp"

namespace softly::python {

/// How `host` lies on the device: dense but for the axes that only repeat it, and as yet at no address.
Array staged_format(const Array& host, Backend backend);

/// Runs what `launch` asks of the device that staged arrays lie on. Staged::download() sees its results.
void launch_staged(Backend backend, const std::function<void(const softly_target&)>& launch);

/// That device, for a call that only plans.
softly_target staging_target(Backend backend);

/// It needs no GIL, and on CUDA uses the legacy default stream.
class Staged {
 public:
  Staged(const Array& host, Backend backend);

  /// Both have finished when they return.
  void upload() const;
  void download() const;

  [[nodiscard]] const Array& array() const { return whole_; }

 private:
  [[nodiscard]] bool host_is_dense() const;

  // The first two have extent 1 on each axis that only repeats the array. None keeps anything alive.
  Array host_;
  Array device_;
  Array whole_;
  std::shared_ptr<void> memory_;  // what device_.data points to
};

}  // namespace softly::python
