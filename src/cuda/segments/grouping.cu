// Groups items by their index, with CUB's radix sort, which is stable. Beside each key the sort carries a
// word: the item's number, or the value that is to be reduced.
#include <cub/device/device_radix_sort.cuh>

#include "cuda/rows/dispatch.cuh"
#include "cuda/runtime/runtime.hpp"
#include "cuda/segments/launch.hpp"

namespace softly::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kBuffers = 4;  // of keys and of words, before and after a step of the sort

struct ItemNumber {
  SOFTLY_DEVICE uint32_t operator()(int64_t item) const { return uint32_t(item); }
};

/// An item's x, in the word's first bytes. For a gradient from the result it is the item's term of the sum,
/// in f32: y * dy, or for log_softmax dy.
template <class T>
struct ItemValue {
  const T* input;
  const T* upstream;  // null for x
  int64_t input_stride;
  int64_t upstream_stride;
  bool logarithmic;

  SOFTLY_DEVICE uint32_t operator()(int64_t item) const {
    using Bits = std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t>;
    if (!upstream) return bit_cast<Bits>(input[item * input_stride]);
    const float dy = widen(upstream[item * upstream_stride]);
    return bit_cast<uint32_t>(logarithmic ? dy : widen(input[item * input_stride]) * dy);
  }
};

/// An index that is no segment sorts after them all.
template <class Word>
__global__ void list_items(const core::Segments segments, uint32_t* keys, uint32_t* words,
                           const Word word_of) {
  const int64_t item = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (item >= segments.items) return;
  const int64_t segment = segments.index[item];
  words[item] = word_of(item);
  keys[item] = uint32_t(min(uint64_t(segment), uint64_t(segments.count)));
}

/// Writes the offsets, and the order if there is one.
__global__ void write_groups(const core::Segments segments, uint32_t* keys, uint32_t* items) {
  const int64_t place = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (segments.order.given() && place < segments.items) segments.order.set(place, items[place]);
  if (place > segments.count) return;
  int64_t first = 0;
  for (int64_t end = segments.items; first < end;) {
    const int64_t middle = (first + end) / 2;
    keys[middle] < place ? first = middle + 1 : end = middle;
  }
  segments.offsets.set(place, first);
}

size_t buffer_bytes(int64_t words) { return core::round_up<size_t>(words * sizeof(uint32_t), 16); }

using Buffers = cub::DoubleBuffer<uint32_t>;

/// With a null `room`, it only sets `bytes`.
void sort(const core::Segments& segments, void* room, size_t& bytes, Buffers& keys, Buffers& words,
          cudaStream_t stream) {
  const int bits = 64 - __builtin_clzll(segments.count | 1);
  check(cub::DeviceRadixSort::SortPairs(room, bytes, keys, words, uint32_t(segments.items), 0, bits, stream),
        "sorting the index");
}

size_t sort_bytes(const core::Segments& segments) {
  size_t bytes = 0;
  Buffers none;
  sort(segments, nullptr, bytes, none, none, nullptr);
  return bytes;
}

/// Writes the arrays of `segments`, and gives the sorted words, which lie in `scratch`.
template <class Word>
uint32_t* group(const core::Segments& segments, const Word& word_of, std::byte* scratch, const Limits& limits,
                cudaStream_t stream) {
  const auto buffer = [&](int i) {
    return reinterpret_cast<uint32_t*>(scratch + i * buffer_bytes(segments.items));
  };
  Buffers keys(buffer(0), buffer(1));
  Buffers words(buffer(2), buffer(3));
  const auto for_each = [&](int64_t count, auto kernel, auto... more) {
    core::Segments first = segments;
    uint32_t* arrays[] = {keys.Current(), words.Current()};
    void* arguments[] = {&first, static_cast<void*>(&arrays[0]), static_cast<void*>(&arrays[1]), &more...};
    launch_kernel(reinterpret_cast<const void*>(kernel), {core::ceil_div<int64_t>(count, kThreads), kThreads},
                  limits, stream, arguments);
  };
  if (segments.items > 0) {
    for_each(segments.items, list_items<Word>, word_of);
    size_t bytes = sort_bytes(segments);
    sort(segments, buffer(kBuffers), bytes, keys, words, stream);
  }
  for_each(std::max(segments.order.given() ? segments.items : 0, segments.count + 1), write_groups);
  return words.Current();
}

}  // namespace

size_t grouping_scratch_size(const core::Segments& segments) {
  return segments.items > 0 ? kBuffers * buffer_bytes(segments.items) + sort_bytes(segments) : 0;
}

void launch_grouping(const core::Grouping& grouping, std::byte* scratch, const Limits& limits,
                     cudaStream_t stream) {
  group(grouping.segments, ItemNumber{}, scratch, limits, stream);
}

size_t sorting_scratch_size(const core::Segments& segments) {
  return segments.offsets.given() ? 0 : buffer_bytes(segments.count + 1) + grouping_scratch_size(segments);
}

void launch_sorting(core::RowProblem& pass, SegmentPlan& plan, std::byte* scratch, const Limits& limits,
                    cudaStream_t stream) {
  core::Segments& segments = plan.segments;
  segments.offsets = {{scratch, Dtype::i32}, 1};
  scratch += buffer_bytes(segments.count + 1);
  if (!plan.sorts_values) {
    segments.order = {{group(segments, ItemNumber{}, scratch, limits, stream), Dtype::i32}, 1};
    return;
  }

  const Dtype dtype = pass.array[core::kInput].dtype;
  uint32_t* words = nullptr;
  with_element_type(dtype, [&](auto type) {
    using T = decltype(type);
    if constexpr (sizeof(T) <= sizeof(uint32_t)) {
      const ItemValue<T> value{
          static_cast<const T*>(pass.array[core::kInput].data),
          static_cast<const T*>(pass.from_result() ? pass.array[core::kUpstream].data : nullptr),
          pass.dims[0].stride[core::kInput], pass.dims[0].stride[core::kUpstream],
          pass.operation == Operation::log_softmax};
      words = group(segments, value, scratch, limits, stream);
    }
  });
  if (!pass.from_result())
    return core::use_copy(pass, core::kInput, {words, dtype}, int(sizeof *words) / core::size_of(dtype));
  // log_softmax's gradient is the one that sums its upstream as it is.
  pass.operation = Operation::log_softmax;
  for (const core::Operand operand : {core::kInput, core::kUpstream})
    core::use_copy(pass, operand, {words, Dtype::f32});
}

}  // namespace softly::cuda
