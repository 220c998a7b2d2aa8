// The arrays of a gradient, which rows and segments both take.
#pragma once

#include <softly/softmax.h>

#include "api/boundary.hpp"

namespace softly::api {

inline constexpr Growing<softly_gradient> kGradient{
    .name = "gradient",
    .defaults = {sizeof(softly_gradient), nullptr, nullptr, nullptr, nullptr, nullptr, nullptr}};

inline softly_gradient read_gradient(const softly_gradient* gradient) {
  if (!gradient) core::fail(SOFTLY_BAD_VALUE, "gradient is NULL; it must point to a softly_gradient");
  return kGradient.read(gradient);
}

}  // namespace softly::api
