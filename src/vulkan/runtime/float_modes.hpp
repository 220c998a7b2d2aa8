// The execution modes that make a device convert f16 as the results need it: subnormal numbers and special
// values are kept, and rounding is to nearest even. The same shader counts on f32 to keep special values.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "vulkan/runtime/functions.hpp"

namespace softly::vulkan {

/// One of SPIR-V's float controls, for the floats of one width.
struct FloatMode {
  enum Kind : uint32_t { kDenormPreserve = 4459, kRoundingModeRte = 4462 };

  Kind kind;
  uint32_t bits;
};

/// A device may tie one width's modes to those of others, which a shader must then set alike (Vulkan's rules
/// RuntimeSpirv-06289 to 06292). These are the modes to set beside the shader's own, for 16 bits. There is no
/// answer if the device cannot set them all, or if they would change f32 results.
std::optional<std::vector<FloatMode>> tied_modes(const VkPhysicalDeviceFloatControlsProperties& controls);

/// A SPIR-V module with `modes` added to its entry point, which must have an execution mode already.
std::vector<uint32_t> with_modes(std::span<const uint32_t> code, std::span<const FloatMode> modes);

}  // namespace softly::vulkan
