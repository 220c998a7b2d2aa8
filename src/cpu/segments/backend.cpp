// Checks the values that describe segments, groups the items if need be, and shares the segments among
// threads.
#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>
#include <vector>

#include "core/backend.hpp"
#include "core/error.hpp"
#include "cpu/backend.hpp"
#include "cpu/rows/tuning.hpp"
#include "cpu/runtime/instruction_set.hpp"
#include "cpu/runtime/scratch.hpp"
#include "cpu/segments/counting_sort.hpp"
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

/// For segments whose offsets and order have been checked.
void check_index_agrees(const core::Segments& segments) {
  for (int64_t position = 0, segment = 0; position < segments.items; ++position) {
    while (position == segments.offsets[segment + 1]) ++segment;
    const int64_t item = segments.order.given() ? segments.order[position] : position;
    if (segments.index[item] != segment) {
      fail(SOFTLY_BAD_VALUE, "index[", item, "] is ", segments.index[item],
           "; the offsets put that item in segment ", segment);
    }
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

/// `is_callers` says whether the grouping is the caller's, and so has to be checked.
void run_grouped(core::SegmentProblem problem, bool is_callers) {
  const InstructionSet& set = current_instruction_set();
  const int vector_heads = heads_per_vector(problem, set);
  core::Segments& segments = problem.segments;
  const Ranges ranges = balance_ranges(segments, vector_heads);
  if (is_callers) {
    // A sorted index's order would make the kernels gather for nothing.
    if (segments.order.given() && moves_no_item(segments.order, segments.items)) segments.order = {};
    if (segments.order.given()) check_order(segments.order, segments.items);
    if (segments.index.given()) check_index_agrees(segments);
  }

  const FloatMode mode(Subnormals::flush);
  run_kernels(set, SegmentJob{problem,
                              {get_num_threads(), Subnormals::flush},
                              vector_heads,
                              core::ceil_div<int64_t>(problem.heads, vector_heads),
                              ranges.starts.data(),
                              std::ssize(ranges.starts) - 1,
                              ranges.huge.data(),
                              std::ssize(ranges.huge)});
}

/// Runs one head in place on a sorted copy, and moves the results back. The sort steps through each segment's
/// part of the copy, which suits the caches better than gathering through an order does.
template <class Bits>
void run_on_sorted_copy(core::SegmentProblem problem, CountingSort& sort) {
  core::RowProblem& pass = problem.pass;
  const int64_t items = problem.segments.items;
  const bool has_pairs = pass.from_result();
  const Scratch scratch((has_pairs ? 2 : 1) * items * sizeof(Bits));
  auto* const copy = reinterpret_cast<Bits*>(scratch.data());
  const auto redirect = [&](core::Operand operand, Bits* to) {
    auto* const data = static_cast<Bits*>(pass.array[operand].data);
    const int64_t stride = pass.dims[0].stride[operand];
    core::use_copy(pass, operand, {to, pass.array[operand].dtype});
    return [=](int64_t item) { return data + item * stride; };
  };
  const auto move = [](Bits* to, const Bits* from) { std::memcpy(to, from, sizeof(Bits)); };

  const auto input = redirect(core::kInput, copy);
  const auto upstream = has_pairs ? redirect(core::kUpstream, copy + items) : input;
  sort.each([=](int64_t item, int64_t position) {
    move(copy + position, input(item));
    if (has_pairs) move(copy + items + position, upstream(item));
  });
  if (pass.reduces()) return run_grouped(problem, false);
  const auto output = redirect(core::kOutput, copy);
  run_grouped(problem, false);
  sort.each([=](int64_t item, int64_t position) { move(output(item), copy + position); });
}

void run(const core::SegmentProblem& given, const softly_target& /*target*/) {
  if (given.segments.offsets.given()) return run_grouped(given, true);
  CountingSort sort(given.segments);
  core::SegmentProblem problem = given;
  problem.segments.offsets = sort.offsets();
  if (!sort.moves_items()) return run_grouped(problem, false);
  if (problem.heads == 1) {
    switch (core::size_of(problem.pass.array[core::kInput].dtype)) {
      case 2: return run_on_sorted_copy<uint16_t>(problem, sort);
      case 4: return run_on_sorted_copy<uint32_t>(problem, sort);
      default: return run_on_sorted_copy<uint64_t>(problem, sort);
    }
  }
  const Scratch scratch(problem.segments.items * sizeof(int32_t));
  auto* const order = reinterpret_cast<int32_t*>(scratch.data());
  sort.each([=](int64_t item, int64_t position) { order[position] = int32_t(item); });
  problem.segments.order = {{order, Dtype::i32}, 1};
  run_grouped(problem, false);
}

void run(const core::Grouping& grouping, const softly_target& /*target*/) {
  const core::Segments segments = grouping.segments;
  CountingSort sort(segments);
  const core::Counts offsets = sort.offsets();
  for (int64_t segment = 0; segment <= segments.count; ++segment)
    segments.offsets.set(segment, offsets[segment]);
  sort.each([=](int64_t item, int64_t position) { segments.order.set(position, item); });
}

std::string explain(const core::SegmentProblem& problem, const softly_target& /*target*/) {
  const InstructionSet& set = current_instruction_set();
  const core::Segments& segments = problem.segments;
  const char* const items = !segments.offsets.given() ? "sorted"
                            : segments.order.given()  ? "gathered"
                                                      : "adjacent";
  return core::text("segments (", core::counted(heads_per_vector(problem, set), "head"), " in a vector, ",
                    items, " items); ", core::counted(segments.count, "segment"), ", threads: at most ",
                    get_num_threads(), ", ", set.name);
}

std::string explain(const core::Grouping& grouping, const softly_target& /*target*/) {
  return core::text("counting sort (one thread); ", core::counted(grouping.segments.items, "item"));
}

}  // namespace

const core::Cell<core::SegmentProblem> kSegments{run, explain};
const core::Cell<core::Grouping> kGrouping{run, explain};

}  // namespace softly::cpu
