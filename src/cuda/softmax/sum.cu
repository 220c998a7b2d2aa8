// The kernel for Pass::sum, which folds a gradient onto a broadcast bias or sink. Its order of additions
// follows from the shape alone.
#include "core/row_options.hpp"
#include "cuda/rows/range.cuh"
#include "cuda/softmax/dispatch.cuh"

namespace softly::cuda {
namespace {

/// Neumaier's variant of Kahan summation. It collects what each addition rounds away, so the error does not
/// grow with the number of terms.
template <class W>
struct NeumaierSum {
  W sum = 0;
  W lost = 0;

  SOFTLY_DEVICE void add(W term) {
    const W next = sum + term;
    lost += fabs(sum) >= fabs(term) ? sum - next + term : term - next + sum;
    sum = next;
  }

  [[nodiscard]] SOFTLY_DEVICE W value() const { return isfinite(sum) ? sum + lost : sum; }
};

SOFTLY_DEVICE void write_real(const core::Array& array, int64_t offset, double value) {
  switch (array.dtype) {
    case Dtype::f16: static_cast<__half*>(array.data)[offset] = __double2half(value); break;
    case Dtype::bf16: static_cast<__nv_bfloat16*>(array.data)[offset] = __double2bfloat16(value); break;
    case Dtype::f32: static_cast<float*>(array.data)[offset] = float(value); break;
    default: static_cast<double*>(array.data)[offset] = value;
  }
}

template <class W>
__global__ void __launch_bounds__(Sum::kMostThreads)
    sum_rows(const __grid_constant__ core::RowProblem problem, const Sum shape) {
  constexpr int kBatch = 4;       // loads in flight
  constexpr int kPlainBatch = 8;  // the same, where they need no arithmetic
  __shared__ W partials[Sum::kMostThreads];
  const int thread = int(threadIdx.x);
  const int across = int(blockDim.x) / shape.down;
  // Adjacent threads go the way that memory does.
  const bool columns = problem.inner > 1;
  const int place = columns ? thread / across : thread % shape.down;
  const int64_t row = int64_t(blockIdx.x) * across + (columns ? thread % across : thread / shape.down);
  const bool present = row < problem.rows;

  NeumaierSum<W> sum;
  if (present) {
    const W* const terms = row_start<const W>(problem, core::kInput, row);
    const int64_t weights = problem.row_offset(core::kScale, row);
    int64_t start = place;
    // Unweighted terms along one dim are a fixed step apart. They are added in the same order as the others.
    if (problem.axis_rank == 1 && !problem.has(core::kScale)) {
      const int64_t stride = problem.dims[0].stride[core::kInput];
#pragma unroll 1
      for (; start + (kPlainBatch - 1) * shape.down < problem.length; start += kPlainBatch * shape.down) {
        const W* const first = terms + start * stride;
        const auto batch = generate<kPlainBatch>([&](int b) { return first[b * (shape.down * stride)]; });
        unrolled<kPlainBatch>([&](int b) { sum.add(batch[b]); });
      }
    }
#pragma unroll 1
    for (; start < problem.length; start += kBatch * shape.down) {
      const auto position = [&](int b) { return start + b * shape.down; };
      const auto batch = generate<kBatch>([&](int b) {
        return position(b) < problem.length ? terms[problem.element_offset(core::kInput, position(b))] : 0;
      });
      unrolled<kBatch>([&](int b) {
        const bool weighted = problem.has(core::kScale) && position(b) < problem.length;
        sum.add(weighted ? W(batch[b] *
                             core::read_real(problem.array[core::kScale],
                                             weights + problem.element_offset(core::kScale, position(b))))
                         : batch[b]);
      });
    }
  }

  W total = sum.value();
  for (int step = shape.down / 2; step > 0; step /= 2) {
    if (place >= step && place < 2 * step) partials[thread] = total;
    __syncthreads();  // the lower half must not read the upper half's sums early; nobody writes them again
    if (place < step) total += partials[thread + step * (columns ? across : 1)];
  }
  if (present && place == 0)
    write_real(problem.array[core::kOutput], problem.row_offset(core::kOutput, row), total * problem.scale);
}

}  // namespace

void launch(const Sum& shape, const SoftmaxLaunch& call) {
  const bool wide = call.problem.array[core::kInput].dtype == Dtype::f64;
  enqueue(wide ? sum_rows<double> : sum_rows<float>, grid_of(call), call, call.problem, shape);
}

}  // namespace softly::cuda
