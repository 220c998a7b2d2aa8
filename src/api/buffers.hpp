// Describes a call whose arrays lie in Vulkan buffers.
#pragma once

#include "core/softmax/describe.hpp"

namespace softly::api {

/// As core::describe(). Here and in the result, an array's `data` points to a softly_vulkan_data.
std::optional<core::RowProblem> describe_in_buffers(Operation operation, const softly_array* x,
                                                    const softly_array* out, const softly_options& given,
                                                    core::Purpose purpose);

}  // namespace softly::api
