// Combines an operation, a strategy and the element types into a kernel. Compiled once per instruction set.
#include "cpu/rows/gradients.hpp"
#include "cpu/rows/operations.hpp"
#include "cpu/runtime/instruction_set.hpp"
#include "cpu/softmax/columns.hpp"
#include "cpu/softmax/lone_row.hpp"
#include "cpu/softmax/long_rows.hpp"
#include "cpu/softmax/plain_gradients.hpp"
#include "cpu/softmax/short_rows.hpp"
#include "cpu/softmax/split.hpp"
#include "cpu/softmax/sum.hpp"

namespace softly::cpu::SOFTLY_ISA {
namespace {

/// With everything inlined, a kernel's members become registers that no store to an array can change.
template <class Kernel>
[[gnu::flatten]] void run_kernel(const SoftmaxJob& job, const Share& share) {
  Kernel(job, share).run();
}

void run_groups(const SoftmaxJob& job, void (*kernel)(const SoftmaxJob&, const Share&)) {
  run_shares(job.workers, job.plan.groups, [&](const Share& share) { kernel(job, share); });
}

template <class Op, class In, class Out>
void run_strategy(const SoftmaxJob& job) {
  using R = std::conditional_t<Op::kNeedsMax, Reader<In>, PairReader<In>>;
  using Wr = Writer<Out>;
  static_assert(sizeof(typename Op::State) <= size_t{kStateVectors} * kVectorBytes);
  const Strategy strategy = job.plan.strategy;
  if constexpr (Op::kNeedsMax && !Op::kOneResult && !Op::kPerRow) {
    if (strategy == Strategy::lone_row) return run_lone_row<Op, In, Out>(job.problem);
  }
  if (strategy == Strategy::short_rows) run_groups(job, run_kernel<ShortRows<Op, R, Wr>>);
  if (strategy == Strategy::long_rows) {
    constexpr bool kMayBeStaged = std::is_same_v<In, typename Op::W>;
    constexpr bool kMustBeStaged = Op::kPerRow;
    run_groups(job, job.plan.direct_input ? run_kernel<LongRows<Op, R, Wr, kMustBeStaged>>
                                          : run_kernel<LongRows<Op, R, Wr, kMayBeStaged>>);
  }
  if (strategy == Strategy::split_rows) split<Op, R, Wr, Along<typename Op::W>>(job);
  if constexpr (std::is_same_v<In, typename Op::W>) {  // columns are always staged
    if (strategy == Strategy::columns) run_groups(job, run_kernel<Columns<Op, R, Wr>>);
    if (strategy == Strategy::split_columns) split<Op, R, Wr, Down>(job);
  }
}

template <class Op, class In>
void run_elementwise(const SoftmaxJob& job) {
  const bool keeps_type =
      job.plan.direct_output && core::size_of(job.problem.array[core::kOutput].dtype) == sizeof(In);
  keeps_type ? run_strategy<Op, In, In>(job) : run_strategy<Op, In, Work<In>>(job);
}

template <class In, bool kPerRow = false>
void run_operation(const SoftmaxJob& job) {
  using W = Work<In>;
  if (job.problem.reduces()) return run_strategy<Logsumexp<W, kPerRow>, In, W>(job);
  if (job.problem.operation == Operation::log_softmax)
    return run_elementwise<LogSoftmax<W, kPerRow>, In>(job);
  run_elementwise<Softmax<W, kPerRow>, In>(job);  // which logsumexp's gradient starts from too
}

template <class Op>
void run_gradient(const SoftmaxJob& job) {
  using W = typename Op::W;
  const Strategy strategy = job.plan.strategy;
  if (strategy != Strategy::row_by_row && strategy != Strategy::line_by_line)
    return run_strategy<Op, W, W>(job);
  with_elements<W>(job.problem.array[core::kInput], [&]<class T>(T* /*data*/) {
    if (job.plan.across) return run_groups(job, run_kernel<LineByLine<Op, T>>);
    constexpr decltype(&run_row_by_row<Op, T>) kByVectors[]{
        run_row_by_row<Op, T>, run_row_by_row<Op, T, 1>, run_row_by_row<Op, T, 2>, run_row_by_row<Op, T, 3>,
        run_row_by_row<Op, T, 4>};
    static_assert(std::extent_v<decltype(kByVectors)> == tuning::softmax::kRowByRowVectors + 1);
    const int64_t vectors = job.problem.length / kLanes<T>;
    const bool unrolls = job.problem.length % kLanes<T> == 0 && vectors <= tuning::softmax::kRowByRowVectors;
    run_groups(job, kByVectors[unrolls ? vectors : 0]);
  });
}

/// For all but the logits of 16 bits that are read directly.
template <class W>
void run_pass(const SoftmaxJob& job) {
  if (job.problem.pass == core::Pass::sum) return run_strategy<Sum<W>, W, W>(job);
  if (job.problem.from_result()) {
    return job.problem.operation == Operation::softmax ? run_gradient<Gradient<W, false>>(job)
                                                       : run_gradient<Gradient<W, true>>(job);
  }
  has_row_numbers(job.problem) ? run_operation<W, true>(job) : run_operation<W>(job);
}

}  // namespace

template <>
void run(const SoftmaxJob& job) {
  const Dtype dtype = job.problem.array[core::kInput].dtype;
  if (dtype == Dtype::f64) return run_pass<double>(job);
  if (dtype == Dtype::f32 || !job.plan.direct_input || job.problem.from_result()) return run_pass<float>(job);
  dtype == Dtype::f16 ? run_operation<F16>(job) : run_operation<Bf16>(job);
}

}  // namespace softly::cpu::SOFTLY_ISA
