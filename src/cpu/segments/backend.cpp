// Checks the values that describe segments, and shares the segments among threads.
#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>
#include <vector>

#include "core/backend.hpp"
#include "core/error.hpp"
#include "cpu/backend.hpp"
#include "cpu/rows/tuning.hpp"
#include "cpu/runtime/instruction_set.hpp"
#include "cpu/segments/job.hpp"

namespace softly::cpu {
namespace {

using core::fail;

/// What a segment costs beyond its elements, in elements.
constexpr int64_t kSegmentCost = 64;

bool moves_no_item(core::Counts order, int64_t items) {
  for (int64_t position = 0; position < items; ++position) {
    if (order[position] != position) return false;
  }
  return true;
}

void check_order(core::Counts order, int64_t items) {
  std::vector<bool> seen(items);
  for (int64_t position = 0; position < items; ++position) {
    const int64_t item = order[position];
    if (item < 0 || item >= items || seen[item]) {
      fail(SOFTLY_BAD_VALUE, "order[", position, "] is ", item, "; order must hold each of the ", items,
           " items once");
    }
    seen[item] = true;
  }
}

struct Ranges {
  std::vector<int64_t> starts{0};
  std::vector<int64_t> huge;
};

/// Checks the offsets, divides the segments into ranges of about equal work, and lists the huge ones apart.
Ranges balance_ranges(const core::Segments& segments, int vector_heads) {
  const core::Counts offsets = segments.offsets;
  if (offsets[0] != 0 || offsets[segments.count] != segments.items) {
    fail(SOFTLY_BAD_VALUE, "offsets runs from ", offsets[0], " to ", offsets[segments.count],
         "; it must run from 0 to the number of items, ", segments.items);
  }
  Ranges ranges;
  int64_t cost = 0;
  for (int64_t segment = 0, first = 0; segment < segments.count; ++segment) {
    const int64_t end = offsets[segment + 1];
    if (end < first || end > segments.items) {
      fail(SOFTLY_BAD_VALUE, "offsets[", segment + 1, "] is ", end, "; it must be from the one before, ",
           first, ", to the number of items, ", segments.items);
    }
    const int64_t elements = (end - std::exchange(first, end)) * vector_heads;
    if (elements > SegmentJob::kHugeElements) {
      ranges.huge.push_back(segment);
    } else {
      cost += elements + kSegmentCost;
    }
    if (cost < tuning::kElementsPerThread && segment + 1 < segments.count) continue;
    // A range that overshoots is followed by empty ones, so that equal numbers of ranges are equal work.
    ranges.starts.resize(ranges.starts.size() + std::max<int64_t>(cost / tuning::kElementsPerThread, 1),
                         segment + 1);
    cost %= tuning::kElementsPerThread;
  }
  return ranges;
}

int heads_per_vector(const core::SegmentProblem& problem, const InstructionSet& set) {
  const int lanes = set.vector_bytes / (problem.pass.array[core::kInput].dtype == Dtype::f64 ? 8 : 4);
  return int(std::bit_ceil(uint64_t(std::clamp<int64_t>(problem.heads, 1, lanes))));
}

void run(const core::SegmentProblem& problem, const softly_target& /*target*/) {
  const InstructionSet& set = current_instruction_set();
  const int vector_heads = heads_per_vector(problem, set);
  const Ranges ranges = balance_ranges(problem.segments, vector_heads);
  core::SegmentProblem simplest = problem;
  core::Counts& order = simplest.segments.order;
  // A sorted index's order would make the kernels gather for nothing.
  if (order.given() && moves_no_item(order, problem.segments.items)) order.array.dtype = core::kAbsent;
  if (order.given()) check_order(order, problem.segments.items);

  const FloatMode mode(Subnormals::flush);
  run_kernels(set, SegmentJob{simplest,
                              {get_num_threads(), Subnormals::flush},
                              vector_heads,
                              core::ceil_div<int64_t>(problem.heads, vector_heads),
                              ranges.starts.data(),
                              std::ssize(ranges.starts) - 1,
                              ranges.huge.data(),
                              std::ssize(ranges.huge)});
}

/// A counting sort. The counts give the offsets, which say where each segment's items go, so one more pass
/// sorts them stably, in a fifteenth of std::stable_sort's time.
void run(const core::Grouping& grouping, const softly_target& /*target*/) {
  const core::Segments segments = grouping.segments;
  const core::Counts index = grouping.index;
  std::vector<int32_t> next(segments.count + 1);
  bool sorted = true;
  for (int64_t item = 0, before = 0; item < segments.items; ++item) {
    const int64_t segment = index[item];
    if (segment < 0 || segment >= segments.count) {
      fail(SOFTLY_BAD_VALUE, "index[", item, "] is ", segment,
           "; it must be at least 0, and under the number of segments, ", segments.count);
    }
    sorted &= std::exchange(before, segment) <= segment;
    ++next[segment + 1];
  }
  std::partial_sum(next.begin(), next.end(), next.begin());
  for (int64_t segment = 0; segment <= segments.count; ++segment)
    segments.offsets.set(segment, next[segment]);
  for (int64_t item = 0; item < segments.items; ++item)
    segments.order.set(sorted ? item : next[index[item]]++, item);
}

std::string explain(const core::SegmentProblem& problem, const softly_target& /*target*/) {
  const InstructionSet& set = current_instruction_set();
  return core::text("segments (", core::counted(heads_per_vector(problem, set), "head"), " in a vector, ",
                    problem.segments.order.given() ? "gathered" : "adjacent", " items); ",
                    core::counted(problem.segments.count, "segment"), ", threads: at most ",
                    get_num_threads(), ", ", set.name);
}

std::string explain(const core::Grouping& grouping, const softly_target& /*target*/) {
  return core::text("counting sort (one thread); ", core::counted(grouping.segments.items, "item"));
}

}  // namespace

const core::Cell<core::SegmentProblem> kSegments{run, explain};
const core::Cell<core::Grouping> kGrouping{run, explain};

}  // namespace softly::cpu
