#include "cuda/runtime/devices.hpp"

#include <algorithm>

#include "core/error.hpp"

namespace softly::cuda {
namespace {

/// Machine code runs on the later GPUs of its own generation, and PTX on all later ones.
bool runs_on(const Image& image, int architecture) {
  if (image.suffix == "a") return architecture == image.architecture;
  const bool portable = image.kind == Image::Kind::ptx && image.suffix.empty();
  return architecture >= image.architecture && (portable || architecture / 10 == image.architecture / 10);
}

/// Why a device cannot run the build, or nothing.
std::string obstacle(int architecture, std::span<const Image> images, bool driver_compiles_ptx) {
  const auto has = [&](Image::Kind kind) {
    return std::ranges::any_of(
        images, [&](const Image& image) { return image.kind == kind && runs_on(image, architecture); });
  };
  if (has(Image::Kind::elf)) return "";
  if (!has(Image::Kind::ptx))
    return core::text("this build has no code for it (rebuild with ", architecture,
                      " in CMAKE_CUDA_ARCHITECTURES)");
  return driver_compiles_ptx ? "" : "the driver is too old to compile this build's PTX for it";
}

}  // namespace

std::string describe_devices(std::span<const DeviceFacts> devices, std::span<const Image> images,
                             bool driver_compiles_ptx) {
  std::string lines;
  bool any_runs = false;
  for (size_t ordinal = 0; ordinal < devices.size(); ++ordinal) {
    const DeviceFacts& device = devices[ordinal];
    const std::string reason = obstacle(device.architecture, images, driver_compiles_ptx);
    any_runs |= reason.empty();
    lines += core::text(ordinal > 0 ? "\n" : "", device.name, " (device ", ordinal, ", sm_",
                        device.architecture, ", ", device.multiprocessors, " multiprocessors, ",
                        device.memory_bytes >> 20, " MiB)", reason.empty() ? "" : ": ", reason);
  }
  if (!any_runs) core::fail(SOFTLY_UNAVAILABLE, "the cuda back end is unavailable: ", lines);
  return lines;
}

}  // namespace softly::cuda
