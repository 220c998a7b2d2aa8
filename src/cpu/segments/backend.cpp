// Checks the values that describe segments, groups the items if need be, and shares the segments among
// threads.
#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "core/backend.hpp"
#include "core/error.hpp"
#include "cpu/rows/tuning.hpp"
#include "cpu/runtime/instruction_set.hpp"
#include "cpu/segments/counting_sort.hpp"
#include "cpu/segments/job.hpp"

namespace softly::cpu {
namespace {

using core::fail;
using Memory = SegmentMemory;

/// What a segment costs beyond its elements, in elements.
constexpr int64_t kSegmentCost = 64;

bool moves_no_item(core::Counts order, int64_t items) {
  for (int64_t position = 0; position < items; ++position) {
    if (order[position] != position) return false;
  }
  return true;
}

void check_order(core::Counts order, int64_t items, uint8_t* seen) {
  std::fill_n(seen, items / 8 + 1, 0);
  for (int64_t position = 0; position < items; ++position) {
    const int64_t item = order[position];
    if (item < 0 || item >= items || (seen[item / 8] >> item % 8 & 1) != 0) {
      fail(SOFTLY_BAD_VALUE, "order[", position, "] is ", item, "; order must hold each of the ", items,
           " items once");
    }
    seen[item / 8] |= uint8_t(1 << item % 8);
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
  int64_t* starts;
  int64_t* huge;
  int64_t count = 0;
  int64_t huge_count = 0;
};

/// Checks the offsets, divides the segments into ranges of about equal work, and lists the huge ones apart.
Ranges balance_ranges(const core::Segments& segments, int vector_heads, const Memory& memory) {
  const core::Counts offsets = segments.offsets;
  if (offsets[0] != 0 || offsets[segments.count] != segments.items) {
    fail(SOFTLY_BAD_VALUE, "offsets runs from ", offsets[0], " to ", offsets[segments.count],
         "; it must run from 0 to the number of items, ", segments.items);
  }
  Ranges ranges{memory.list<int64_t>(Memory::kRangeStarts), memory.list<int64_t>(Memory::kHugeSegments)};
  ranges.starts[0] = 0;
  int64_t cost = 0;
  for (int64_t segment = 0, first = 0; segment < segments.count; ++segment) {
    const int64_t end = offsets[segment + 1];
    if (end < first || end > segments.items) {
      fail(SOFTLY_BAD_VALUE, "offsets[", segment + 1, "] is ", end, "; it must be from the one before, ",
           first, ", to the number of items, ", segments.items);
    }
    const int64_t elements = (end - std::exchange(first, end)) * vector_heads;
    if (elements > SegmentJob::kHugeElements) {
      ranges.huge[ranges.huge_count++] = segment;
    } else {
      cost += elements + kSegmentCost;
    }
    if (cost < tuning::kElementsPerThread && segment + 1 < segments.count) continue;
    // A range that overshoots is followed by empty ones, so that equal numbers of ranges are equal work.
    for (int64_t more = std::max<int64_t>(cost / tuning::kElementsPerThread, 1); more > 0; --more)
      ranges.starts[++ranges.count] = segment + 1;
    cost %= tuning::kElementsPerThread;
  }
  return ranges;
}

int heads_per_vector(const core::SegmentProblem& problem, const InstructionSet& set) {
  const int lanes = set.vector_bytes / (problem.pass.array[core::kInput].dtype == Dtype::f64 ? 8 : 4);
  return int(std::bit_ceil(uint64_t(std::clamp<int64_t>(problem.heads, 1, lanes))));
}

/// Enough for any operation or gradient, whatever the segments' lengths.
Memory::Bytes bytes_for(const core::SegmentProblem& problem) {
  const core::Segments& segments = problem.segments;
  const int64_t elements = segments.items * heads_per_vector(problem, current_instruction_set());
  const int64_t value_bytes = core::size_of(problem.pass.array[core::kInput].dtype);
  Memory::Bytes bytes{};
  if (!segments.offsets.given()) {
    bytes = CountingSort::bytes_for(segments);
    bytes[Memory::kSorted] = segments.items * (problem.heads == 1 ? 2 * value_bytes : 4);
  }
  bytes[Memory::kRangeStarts] =
      ((elements + segments.count * kSegmentCost) / tuning::kElementsPerThread + 2) * 8;
  bytes[Memory::kHugeSegments] = elements / SegmentJob::kHugeElements * 8;
  bytes[Memory::kSeenItems] = segments.order.given() ? segments.items / 8 + 1 : 0;
  return bytes;
}

Memory::Bytes bytes_for(const core::Grouping& grouping) { return CountingSort::bytes_for(grouping.segments); }

template <class Problem>
size_t scratch_size(const Problem& problem, const softly_target& /*target*/) {
  return Memory::size_for(bytes_for(problem));
}

/// `is_callers` says whether the grouping is the caller's, and so has to be checked.
void run_grouped(core::SegmentProblem problem, bool is_callers, const Memory& memory, int threads) {
  const InstructionSet& set = current_instruction_set();
  const int vector_heads = heads_per_vector(problem, set);
  core::Segments& segments = problem.segments;
  const Ranges ranges = balance_ranges(segments, vector_heads, memory);
  if (is_callers) {
    // A sorted index's order would make the kernels gather for nothing.
    if (segments.order.given() && moves_no_item(segments.order, segments.items)) segments.order = {};
    if (segments.order.given())
      check_order(segments.order, segments.items, memory.list<uint8_t>(Memory::kSeenItems));
    if (segments.index.given()) check_index_agrees(segments);
  }

  const FloatMode mode(Subnormals::flush);
  run_kernels(set, SegmentJob{problem,
                              {threads, Subnormals::flush},
                              vector_heads,
                              core::ceil_div<int64_t>(problem.heads, vector_heads),
                              ranges.starts,
                              ranges.count,
                              ranges.huge,
                              ranges.huge_count});
}

/// Runs one head in place on a sorted copy, and moves the results back. The sort steps through each segment's
/// part of the copy, which suits the caches better than gathering through an order does.
template <class Bits>
void run_on_sorted_copy(core::SegmentProblem problem, CountingSort& sort, const Memory& memory, int threads) {
  core::RowProblem& pass = problem.pass;
  const int64_t items = problem.segments.items;
  const bool has_pairs = pass.from_result();
  auto* const copy = memory.list<Bits>(Memory::kSorted);
  const auto redirect = [&](core::Operand operand, Bits* to) {
    auto* const data = static_cast<Bits*>(pass.array[operand].data);
    const int64_t stride = pass.dims[0].stride[operand];
    core::use_copy(pass, operand, {to, pass.array[operand].dtype});
    return [=](int64_t item) { return data + item * stride; };
  };
  const auto move = [](Bits* to, const Bits* from) { std::memcpy(to, from, sizeof(Bits)); };

  const auto input = redirect(core::kInput, copy);
  const auto upstream = has_pairs ? redirect(core::kUpstream, copy + items) : input;
  sort.each(copy, [=](int64_t item, int64_t position) {
    move(copy + position, input(item));
    if (has_pairs) move(copy + items + position, upstream(item));
  });
  if (pass.reduces()) return run_grouped(problem, false, memory, threads);
  const auto output = redirect(core::kOutput, copy);
  run_grouped(problem, false, memory, threads);
  sort.each(copy, [=](int64_t item, int64_t position) { move(output(item), copy + position); });
}

void run(const core::SegmentProblem& given, const softly_target& target) {
  const Memory memory(bytes_for(given), target);
  const int threads = threads_for(target.threads);
  if (given.segments.offsets.given()) return run_grouped(given, true, memory, threads);
  CountingSort sort(given.segments, memory);
  core::SegmentProblem problem = given;
  problem.segments.offsets = sort.offsets();
  if (!sort.moves_items()) return run_grouped(problem, false, memory, threads);
  if (problem.heads == 1) {
    switch (core::size_of(problem.pass.array[core::kInput].dtype)) {
      case 2: return run_on_sorted_copy<uint16_t>(problem, sort, memory, threads);
      case 4: return run_on_sorted_copy<uint32_t>(problem, sort, memory, threads);
      default: return run_on_sorted_copy<uint64_t>(problem, sort, memory, threads);
    }
  }
  auto* const order = memory.list<int32_t>(Memory::kSorted);
  sort.each(order, [=](int64_t item, int64_t position) { order[position] = int32_t(item); });
  problem.segments.order = {{order, Dtype::i32}, 1};
  run_grouped(problem, false, memory, threads);
}

void run(const core::Grouping& grouping, const softly_target& target) {
  const core::Segments segments = grouping.segments;
  const Memory memory(bytes_for(grouping), target);
  CountingSort sort(segments, memory);
  const core::Counts offsets = sort.offsets();
  for (int64_t segment = 0; segment <= segments.count; ++segment)
    segments.offsets.set(segment, offsets[segment]);
  sort.each<int32_t>(nullptr, [=](int64_t item, int64_t position) { segments.order.set(position, item); });
}

std::string explain(const core::SegmentProblem& problem, const softly_target& target) {
  const InstructionSet& set = current_instruction_set();
  const core::Segments& segments = problem.segments;
  const char* const items = !segments.offsets.given() ? "sorted"
                            : segments.order.given()  ? "gathered"
                                                      : "adjacent";
  return core::text("segments (", core::counted(heads_per_vector(problem, set), "head"), " in a vector, ",
                    items, " items); ", core::counted(segments.count, "segment"), ", threads: at most ",
                    threads_for(target.threads), ", ", set.name);
}

std::string explain(const core::Grouping& grouping, const softly_target& /*target*/) {
  return core::text("counting sort (one thread); ", core::counted(grouping.segments.items, "item"));
}

}  // namespace

const core::Cell<core::SegmentProblem> kSegments{run, explain, scratch_size};
const core::Cell<core::Grouping> kGrouping{run, explain, scratch_size};

}  // namespace softly::cpu
