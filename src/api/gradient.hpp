// The arrays of a gradient, which rows and segments both take.
#pragma once

#include <softly/softmax.h>

#include "api/boundary.hpp"

namespace softly::api {

inline constexpr Growing<softly_gradient> kGradient{
    .name = "gradient",
    .defaults = {sizeof(softly_gradient), nullptr, nullptr, nullptr, nullptr, nullptr, nullptr}};

}  // namespace softly::api
