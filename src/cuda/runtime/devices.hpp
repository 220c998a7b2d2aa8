// Says which GPUs can run this build. It reasons from the build's images, because asking the driver would
// create a context on each GPU.
#pragma once

#include <cstddef>
#include <span>
#include <string>

namespace softly::cuda {

/// One compiled form of the kernels.
struct Image {
  enum class Kind { elf, ptx };  // machine code, or code that the driver compiles

  Kind kind;
  int architecture;    // as in 90
  std::string suffix;  // "a" for this architecture alone, "f" for its family, or ""
};

struct DeviceFacts {
  std::string name;
  int architecture;
  int multiprocessors;
  size_t memory_bytes;
};

/// A line for each device. Throws with the reason if none can run any of the images. A driver compiles PTX
/// only if it is as new as the compiler that made it.
std::string describe_devices(std::span<const DeviceFacts> devices, std::span<const Image> images,
                             bool driver_compiles_ptx);

}  // namespace softly::cuda
