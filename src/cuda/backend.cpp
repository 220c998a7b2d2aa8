// What the CUDA back end does for every family: it describes its devices, and checks a target and its memory.
#include "cuda/backend.hpp"

#include <vector>

#include "core/backend.hpp"
#include "cuda/runtime/context.hpp"
#include "cuda/runtime/devices.hpp"

namespace softly::cuda {
namespace {

using core::fail;

bool skips_memory_checks = false;

std::string info() {
  std::vector<DeviceFacts> devices;
  for (int device = 0; device < count_devices(); ++device) {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, device), "asking about the device");
    devices.push_back({properties.name, properties.major * 10 + properties.minor,
                       properties.multiProcessorCount, properties.totalGlobalMem});
  }
  int driver = 0;
  check(cudaDriverGetVersion(&driver), "asking about the driver");
  using enum Image::Kind;
  const std::vector<Image> images{SOFTLY_CUDA_IMAGES};
  return describe_devices(devices, images, driver >= CUDART_VERSION);
}

void check_target(const softly_target& target) {
  check_device(target.device);
  if (reinterpret_cast<uintptr_t>(target.scratch) % 16 != 0) {
    fail(SOFTLY_BAD_VALUE, "scratch is at address ", target.scratch, "; it must be aligned to 16 bytes");
  }
}

void check_memory(core::Arrays& arrays, const softly_target& target) {
  arrays.check_addresses();
  if (skips_memory_checks) return;
  const Context context(target);
  for (const core::Layout& array : arrays.entries()) {
    if (array.count > 0) context.check_reachable(array.name, array.data);
  }
}

}  // namespace

const core::Backend kBackend{info, check_target, check_memory};

void skip_memory_checks() { skips_memory_checks = true; }

}  // namespace softly::cuda
