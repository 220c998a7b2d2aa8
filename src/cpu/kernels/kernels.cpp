// Combines an operation, a strategy and the element types into a kernel. Compiled once per instruction set.
#include "cpu/instruction_set.hpp"
#include "cpu/kernels/columns.hpp"
#include "cpu/kernels/long_rows.hpp"
#include "cpu/kernels/operations.hpp"
#include "cpu/kernels/short_rows.hpp"
#include "cpu/kernels/split.hpp"

namespace softly::cpu::SOFTLY_ISA {
namespace {

/// With everything inlined, a kernel's members become registers that no store to an array can change.
template <class Kernel>
[[gnu::flatten]] void run_kernel(const Job& job, const Share& share) {
  Kernel(job, share).run();
}

template <class Op, class In, class Out>
void run_strategy(const Job& job) {
  using R = Reader<In>;
  using Wr = Writer<Out>;
  static_assert(sizeof(typename Op::Summary) <= size_t{kSummaryVectors} * kVectorBytes);
  const auto by_groups = [&](void (*kernel)(const Job&, const Share&)) {
    in_parallel(job, job.plan.groups, [&](const Share& share) { kernel(job, share); });
  };
  const Strategy strategy = job.plan.strategy;
  if (strategy == Strategy::short_rows) by_groups(run_kernel<ShortRows<Op, R, Wr>>);
  if (strategy == Strategy::long_rows) by_groups(run_kernel<LongRows<Op, R, Wr>>);
  if (strategy == Strategy::split_rows) split<Op, R, Wr, Along<typename Op::W>>(job);
  if constexpr (std::is_same_v<In, typename Op::W>) {  // columns are always staged
    if (strategy == Strategy::columns) by_groups(columns<Op, R, Wr>);
    if (strategy == Strategy::split_columns) split<Op, R, Wr, Down>(job);
  }
}

template <class In>
void run_operation(const Job& job) {
  using W = Work<In>;
  const bool keeps_type =
      job.plan.direct_output && core::size_of(job.problem.array[core::kOutput].dtype) == sizeof(In);
  switch (job.problem.operation) {
    case Operation::softmax:
      return keeps_type ? run_strategy<Softmax<W>, In, In>(job) : run_strategy<Softmax<W>, In, W>(job);
    case Operation::log_softmax:
      return keeps_type ? run_strategy<LogSoftmax<W>, In, In>(job) : run_strategy<LogSoftmax<W>, In, W>(job);
    case Operation::logsumexp: return run_strategy<Logsumexp<W>, In, W>(job);
  }
}

void run(const Job& job) {
  const Dtype dtype = job.problem.array[core::kInput].dtype;
  if (dtype == Dtype::f64) return run_operation<double>(job);
  if (dtype == Dtype::f32 || !job.plan.direct_input) return run_operation<float>(job);
  dtype == Dtype::f16 ? run_operation<F16>(job) : run_operation<Bf16>(job);
}

}  // namespace

const InstructionSet kInstructionSet{SOFTLY_ISA_NAME, kVectorBytes, run};

}  // namespace softly::cpu::SOFTLY_ISA
