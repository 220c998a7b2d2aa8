// The way of every call: describe it, find its cell in the table of back ends, and run, explain or size it.
//
// `describe(arrays)` checks the arguments, enters each array in the list, and gives something that has the
// problem. A problem is too large to copy in a small call, so problem_in() finds it there.
#pragma once

#include <softly/softmax.h>

#include <optional>

#include "api/boundary.hpp"
#include "core/backend.hpp"
#include "cpu/runtime/float_mode.hpp"

namespace softly::api {

/// Rows and segments both take these arrays.
inline constexpr Growing<softly_gradient> kGradient{
    .name = "gradient",
    .defaults = {sizeof(softly_gradient), nullptr, nullptr, nullptr, nullptr, nullptr, nullptr}};

/// `target` may be null for the default. The result's `backend` is a softly_backend.
softly_target read_target(const softly_target* target);

/// Says why the target's back end has no cell for `what`.
[[noreturn]] void refuse(const char* what, const softly_target& target);

const auto* problem_in(const auto& problem) { return &problem; }

/// It is empty if there is nothing to compute.
template <class Problem>
const Problem* problem_in(const std::optional<Problem>& problem) {
  return problem ? &*problem : nullptr;
}

/// Calls `use(cell, problem, arrays, target)`, where `problem` is null if there is nothing to compute.
template <class Problem>
softly_status with_cell(const core::TableRow<Problem>& row, const softly_target* given, auto&& describe,
                        auto use) {
  return guarded([&] {
    // Checks and planners round numbers too, and no result may depend on the caller's mode.
    const cpu::FloatMode mode(cpu::Subnormals::keep);
    core::Arrays arrays;
    auto described = describe(arrays);
    const auto& problem = problem_in(described);
    const softly_target target = read_target(given);
    const core::Cell<Problem>* const cell = row.cells[target.backend];
    if (!cell) refuse(row.what, target);
    table::kBackends[target.backend]->check_target(target);
    use(*cell, problem ? &*problem : nullptr, arrays, target);
  });
}

softly_status run(const auto& row, const softly_target* given, auto&& describe) {
  return with_cell(
      row, given, describe,
      [](const auto& cell, const auto* problem, core::Arrays& arrays, const softly_target& target) {
        table::kBackends[target.backend]->check_memory(arrays, target);
        if (problem) cell.run(*problem, target);
      });
}

// These two never touch the elements, so the arrays' addresses may be null or overlap.

softly_status explain(const auto& row, const softly_target* given, const char** text, auto&& describe) {
  return with_cell(row, given, describe,
                   [&](const auto& cell, const auto* problem, core::Arrays&, const softly_target& target) {
                     give_text(text,
                               problem ? cell.explain(*problem, target) : "nothing; the result is empty");
                   });
}

softly_status scratch_size(const auto& row, const softly_target* given, size_t* bytes, auto&& describe) {
  return with_cell(row, given, describe,
                   [&](const auto& cell, const auto* problem, core::Arrays&, const softly_target& target) {
                     *not_null(bytes, "bytes", "point to the size to set") =
                         problem && cell.scratch_size ? cell.scratch_size(*problem, target) : 0;
                   });
}

}  // namespace softly::api
