// Groups items by their index, with CUB's radix sort, which is stable.
#include <cub/device/device_radix_sort.cuh>

#include "cuda/runtime/runtime.hpp"
#include "cuda/segments/launch.hpp"

namespace softly::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kBuffers = 4;  // of keys and of items, before and after a step of the sort

/// An index that is no segment sorts after them all.
__global__ void list_items(const core::Grouping grouping, uint32_t* keys, uint32_t* items) {
  const int64_t item = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (item >= grouping.segments.items) return;
  keys[item] = uint32_t(min(uint64_t(grouping.index[item]), uint64_t(grouping.segments.count)));
  items[item] = uint32_t(item);
}

__global__ void write_groups(const core::Segments segments, const uint32_t* keys, const uint32_t* items) {
  const int64_t place = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (place < segments.items) segments.order.set(place, items[place]);
  if (place > segments.count) return;
  int64_t first = 0;
  for (int64_t end = segments.items; first < end;) {
    const int64_t middle = (first + end) / 2;
    keys[middle] < place ? first = middle + 1 : end = middle;
  }
  segments.offsets.set(place, first);
}

size_t buffer_bytes(const core::Segments& segments) {
  return core::round_up<size_t>(segments.items * sizeof(uint32_t), 16);
}

using Buffers = cub::DoubleBuffer<uint32_t>;

/// With a null `room`, it only sets `bytes`.
void sort(const core::Segments& segments, void* room, size_t& bytes, Buffers& keys, Buffers& items,
          cudaStream_t stream) {
  const int bits = 64 - __builtin_clzll(segments.count | 1);
  check(cub::DeviceRadixSort::SortPairs(room, bytes, keys, items, uint32_t(segments.items), 0, bits, stream),
        "sorting the index");
}

size_t sort_bytes(const core::Segments& segments) {
  size_t bytes = 0;
  Buffers none;
  sort(segments, nullptr, bytes, none, none, nullptr);
  return bytes;
}

}  // namespace

size_t grouping_scratch_size(const core::Segments& segments) {
  return segments.items > 0 ? kBuffers * buffer_bytes(segments) + sort_bytes(segments) : 0;
}

void launch_grouping(const core::Grouping& grouping, std::byte* scratch, const Limits& limits,
                     cudaStream_t stream) {
  const core::Segments& segments = grouping.segments;
  const auto buffer = [&](int i) {
    return reinterpret_cast<uint32_t*>(scratch + i * buffer_bytes(segments));
  };
  Buffers keys(buffer(0), buffer(1));
  Buffers items(buffer(2), buffer(3));
  const auto for_each = [&](int64_t count, auto kernel, auto first) {
    uint32_t* arrays[] = {keys.Current(), items.Current()};
    void* arguments[] = {&first, static_cast<void*>(&arrays[0]), static_cast<void*>(&arrays[1])};
    launch_kernel(reinterpret_cast<const void*>(kernel), {core::ceil_div<int64_t>(count, kThreads), kThreads},
                  limits, stream, arguments);
  };
  if (segments.items > 0) {
    for_each(segments.items, list_items, grouping);
    size_t bytes = sort_bytes(segments);
    sort(segments, buffer(kBuffers), bytes, keys, items, stream);
  }
  for_each(std::max(segments.items, segments.count + 1), write_groups, segments);
}

}  // namespace softly::cuda
