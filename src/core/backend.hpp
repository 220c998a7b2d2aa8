// The table of back ends: a row for each kind of problem, and in it a cell for each back end that runs it.
#pragma once

#include <softly/base.h>

#include <array>
#include <cstddef>
#include <string>

#include "core/arrays.hpp"

namespace softly::core {

/// What a back end does for every kind of problem. Each function throws an Error with SOFTLY_UNAVAILABLE, and
/// the reason, if the back end cannot run here.
struct Backend {
  /// The devices, one a line.
  std::string (*info)();

  /// Checks the fields of the target that this back end reads. It is called before check_memory and any Cell.
  void (*check_target)(const softly_target& target);

  /// Checks the addresses of a call's arrays, before the call runs.
  void (*check_memory)(Arrays& arrays, const softly_target& target);
};

/// What one back end does with one kind of problem.
template <class Problem>
struct Cell {
  /// Checks and allocates before it writes anything.
  void (*run)(const Problem& problem, const softly_target& target);

  /// "strategy (layout); sizes". The part before the semicolon changes only at the planner's thresholds,
  /// which is how the tests find them.
  std::string (*explain)(const Problem& problem, const softly_target& target);

  /// Null if the back end takes no scratch from its caller.
  size_t (*scratch_size)(const Problem& problem, const softly_target& target) = nullptr;
};

template <class Problem>
struct TableRow {
  const char* what;                           // completes "... is unavailable"
  std::array<const Cell<Problem>*, 3> cells;  // in the order of softly_backend; null where there is none
};

struct SoftmaxProblem;
struct SampleProblem;
struct DraftProblem;
struct SegmentProblem;
struct Grouping;
namespace loss {
struct LossProblem;
}
namespace divergence {
struct DivergenceProblem;
}

}  // namespace softly::core

// Each cell is defined by the backend.cpp of its family's folder.

namespace softly::cpu {
extern const core::Backend kBackend;
extern const core::Cell<core::SoftmaxProblem> kSoftmax;
extern const core::Cell<core::loss::LossProblem> kLosses;
extern const core::Cell<core::divergence::DivergenceProblem> kDivergences;
extern const core::Cell<core::SampleProblem> kSampling;
extern const core::Cell<core::DraftProblem> kDrafts;
extern const core::Cell<core::SegmentProblem> kSegments;
extern const core::Cell<core::Grouping> kGrouping;
}  // namespace softly::cpu

namespace softly::cuda {
extern const core::Backend kBackend;
extern const core::Cell<core::SoftmaxProblem> kSoftmax;
extern const core::Cell<core::loss::LossProblem> kLosses;
extern const core::Cell<core::divergence::DivergenceProblem> kDivergences;
extern const core::Cell<core::SampleProblem> kSampling;
extern const core::Cell<core::DraftProblem> kDrafts;
extern const core::Cell<core::SegmentProblem> kSegments;
extern const core::Cell<core::Grouping> kGrouping;
}  // namespace softly::cuda

namespace softly::vulkan {
extern const core::Backend kBackend;
extern const core::Cell<core::SoftmaxProblem> kSoftmax;
}  // namespace softly::vulkan

namespace softly::table {

inline constexpr std::array kNames{"cpu", "cuda", "vulkan"};
inline constexpr std::array kBackends{&cpu::kBackend, &cuda::kBackend, &vulkan::kBackend};
inline constexpr std::array kIsBuilt{true, bool(SOFTLY_HAS_CUDA), bool(SOFTLY_HAS_VULKAN)};

/// The cells of a back end that is not built are left empty.
template <class Problem>
constexpr core::TableRow<Problem> row(const char* what, const core::Cell<Problem>* on_cpu,
                                      const core::Cell<Problem>* on_cuda,
                                      const core::Cell<Problem>* on_vulkan = nullptr) {
  return {what,
          {on_cpu, kIsBuilt[SOFTLY_CUDA] ? on_cuda : nullptr, kIsBuilt[SOFTLY_VULKAN] ? on_vulkan : nullptr}};
}

inline constexpr auto kSoftmax = row("softmax", &cpu::kSoftmax, &cuda::kSoftmax, &vulkan::kSoftmax);
inline constexpr auto kLosses = row("a loss", &cpu::kLosses, &cuda::kLosses);
inline constexpr auto kDivergences = row("a divergence", &cpu::kDivergences, &cuda::kDivergences);
inline constexpr auto kSampling = row("sampling", &cpu::kSampling, &cuda::kSampling);
inline constexpr auto kDrafts = row("verifying a draft", &cpu::kDrafts, &cuda::kDrafts);
inline constexpr auto kSegments = row("a call on segments", &cpu::kSegments, &cuda::kSegments);
inline constexpr auto kGrouping = row("grouping segments", &cpu::kGrouping, &cuda::kGrouping);

}  // namespace softly::table
