// Compiled twice: as it is, and with --use_fast_math, PyTorch's flags and SOFTLY_FAST_MATH.
#include "kernels.hpp"

#include <softly/device/group.cuh>

#ifdef SOFTLY_FAST_MATH
#define SOFTLY_KERNELS fast_math_kernels
#define SOFTLY_BUILD "fast"
#else
#define SOFTLY_KERNELS plain_kernels
#define SOFTLY_BUILD "plain"
#endif

namespace softly::test {
namespace {

using detail::device::convert;
using device::Group;

/// log_softmax by one thread, from a tree of merged states.
template <class T, class W>
__device__ void merge_row(const T* row, int length, T* out) {
  using State = device::SoftmaxState<W>;
  State levels[16];
  int depth = 0;
  for (int j = 0; j < length; ++j) {
    levels[depth++] = State::of(convert<W>(row[j]));
    for (int done = j + 1; done % 2 == 0; done /= 2, --depth)
      levels[depth - 2] = levels[depth - 2].merged(levels[depth - 1]);
  }
  State whole = State::empty();
  while (depth > 0) whole = whole.merged(levels[--depth]);
  for (int j = 0; j < length; ++j) out[j] = convert<T>(whole.log_softmax(convert<W>(row[j])));
}

/// Every call follows the last with no barrier, on a group that `make` constructs anew. `V` is the registers'
/// type.
template <class T, class V, int Threads, int Items, int Rows, class Make>
__device__ void run_batch(const GroupCall& call, int first, int rank, T* staged, Make make) {
  const int rows = min(Rows, call.rows - first);
  const auto at = [&](auto* array) { return array + ptrdiff_t{first} * call.stride; };
  const T* const input = at(static_cast<const T*>(call.logits));
  V logits[Rows][Items];
  V values[Rows][Items];
  make().load(input, call.length, call.stride, rows, logits);
  const int staged_length = min(call.length, Threads * Items);
  make().store(staged, staged_length, Threads * Items, rows, logits);
  const auto reload = [&] { make().load(staged, call.length, Threads * Items, rows, values); };

  device::Work<V> sums[Rows];
  if constexpr (Rows == 1) {
    make().load(staged, call.length, values[0]);
    make().softmax(values[0]);
    make().store(at(static_cast<T*>(call.softmax)), call.length, values[0]);
    reload();
    make().log_softmax(values[0]);
    sums[0] = make().logsumexp(logits[0]);
  } else {
    reload();
    if (first / Rows % 3 == 1) {
      device::SoftmaxState<device::Work<V>> states[Rows];
      make().state(values, states);
      for (int row = 0; row < Rows; ++row) {
        for (V& value : values[row]) value = convert<V>(states[row].softmax(convert<device::Work<V>>(value)));
      }
    } else {
      make().softmax(values);
    }
    make().store(at(static_cast<T*>(call.softmax)), call.length, call.stride, rows, values);
    reload();
    make().log_softmax(values);
    make().logsumexp(logits, sums);
  }
  make().store(at(static_cast<T*>(call.log_softmax)), call.length, call.stride, rows, values);

  int tokens[2][Rows] = {};
  if constexpr (!std::is_same_v<V, double>) {
    float uniforms[Rows];
    float probs[Rows][Items];
    for (int row = 0; row < Rows; ++row) uniforms[row] = call.uniforms[first + min(row, rows - 1)];
    if constexpr (Rows == 1) {
      tokens[0][0] = make().select(logits[0], uniforms[0], probs[0], call.invalid_token);
      tokens[1][0] = make().select(logits[0], uniforms[0], call.invalid_token);
    } else {
      make().select(logits, uniforms, tokens[0], probs, call.invalid_token);
      make().select(logits, uniforms, tokens[1], call.invalid_token);
    }
    make().store(at(call.probs), call.length, call.stride, rows, probs);
  }
  for (int row = 0; row < Rows; ++row) {
    if (row >= rows) break;
    for (int kind = 0; kind < 2; ++kind)
      call.tokens[((first + row) * 2 + kind) * Threads + rank] = tokens[kind][row];
    if (rank == Threads - 1) call.logsumexp[first + row] = sums[row];
  }
}

/// A block's first warp takes no part, unless it is needed: it merges the states.
template <class T, class V, int Threads, int Items, int Rows, int Groups>
__global__ void __launch_bounds__(1024) run_groups(const GroupCall call) {
  __shared__ typename Group<Threads, Rows>::Scratch scratch[Groups];
  __shared__ __align__(16) T staged[Groups][Rows * Threads * Items];
  const int thread = int(threadIdx.y * blockDim.x + threadIdx.x);
  for (int row = thread; thread < 32 && row < call.rows; row += 32) {
    merge_row<T, device::Work<V>>(static_cast<const T*>(call.logits) + row * call.stride, call.length,
                                  static_cast<T*>(call.by_state) + row * call.stride);
  }
  const int place = thread - (int(blockDim.x * blockDim.y) - Groups * Threads);
  if (place < 0) return;
  constexpr int kRun = Items == 2 ? 32 : Threads;  // some groups take turns, a warp at a time
  const int group = place / kRun % Groups;
  const int rank = place / (kRun * Groups) * kRun + place % kRun;
  const auto make = [&] {
    if constexpr (Threads == 32) {
      return device::Warp();
    } else if constexpr (Threads == 1024) {
      return Group<Threads, Rows>(scratch[0]);
    } else {
      return Group<Threads, Rows>(scratch[group], rank, 15 - group);
    }
  };
  for (int first = group * Rows; first < call.rows; first += Groups * Rows)
    run_batch<T, V, Threads, Items, Rows>(call, first, rank, staged[group], make);
}

template <class T, class V, int Threads, int Items, int Rows, int Groups>
GroupKernel kernel() {
  return {SOFTLY_BUILD, DtypeOf<T>::value, Threads, Items, [](const GroupCall& call) {
            constexpr int kThreads = Groups * Threads < 1024 ? Groups * Threads + 32 : 1024;
            run_groups<T, V, Threads, Items, Rows, Groups><<<1, dim3(16, kThreads / 16)>>>(call);
          }};
}

}  // namespace

std::vector<GroupKernel> SOFTLY_KERNELS() {
  return {kernel<float, float, 32, 1, 1, 4>(),         kernel<__half, __half, 32, 8, 2, 2>(),
          kernel<__nv_bfloat16, float, 64, 4, 2, 2>(), kernel<float, float, 96, 3, 3, 2>(),
          kernel<double, double, 128, 2, 2, 2>(),      kernel<__half, float, 288, 6, 1, 2>(),
          kernel<float, float, 512, 2, 2, 2>(),        kernel<__nv_bfloat16, __nv_bfloat16, 1024, 1, 1, 1>(),
          kernel<double, double, 1024, 1, 1, 1>()};
}

}  // namespace softly::test
