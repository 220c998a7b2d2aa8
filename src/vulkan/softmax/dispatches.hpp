// Turns a plan into the dispatches that carry it out. It needs no Vulkan.
#pragma once

#include <softly/vulkan.h>

#include <vector>

#include "vulkan/softmax/parameters.hpp"
#include "vulkan/softmax/plan.hpp"

namespace softly::vulkan {

/// A range of a buffer. No buffer means that the dispatch does not touch this binding.
struct Binding {
  VkBuffer_T* buffer;
  uint64_t offset;
  uint64_t size;
};

struct Dispatch {
  Parameters parameters;
  std::array<Binding, kStorageCount> bindings;
  std::array<uint32_t, 2> groups;
};

Placement placement_of(const core::RowProblem& problem);

/// Each of the problem's arrays has a softly_vulkan_data as its `data`. Fails if one leaves its buffer.
void check_bounds(const core::RowProblem& problem);

/// They must run one after another. `scratch` matters only to a plan that needs some.
std::vector<Dispatch> make_dispatches(const core::RowProblem& problem, const SoftmaxPlan& plan,
                                      const Limits& limits, const softly_vulkan_data& scratch);

}  // namespace softly::vulkan
