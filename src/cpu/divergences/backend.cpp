// Runs a divergence on the CPU, and does what concerns the whole batch: the mean's divisor and the sum.
#include "core/backend.hpp"

#include "core/divergences/problem.hpp"
#include "cpu/backend.hpp"
#include "cpu/rows/batch.hpp"
#include "cpu/rows/plan_groups.hpp"
#include "cpu/rows/tuning.hpp"
#include "cpu/runtime/instruction_set.hpp"
#include "cpu/runtime/scratch.hpp"

namespace softly::cpu {
namespace {

using namespace core::divergence;

/// A row this short would leave most of a vector idle, so it takes a lane, as a column does.
constexpr int64_t kLongestInALane = 24;

GroupPlan plan_divergence(const DivergenceProblem& problem, const InstructionSet& set) {
  const bool has_columns = !problem.along_last_axis && problem.inner >= tuning::kFewestColumns;
  const void* const gradient = problem.array[problem.has(kSecondGradient) ? kSecondGradient : kGradient].data;
  return plan_groups(problem,
                     {.across = has_columns || problem.length <= kLongestInALane,
                      .in_place = gradient == problem.array[kP].data || gradient == problem.array[kQ].data,
                      .dtype = problem.array[kP].dtype,
                      .classes = problem.length,
                      .table_rows = problem.dims[1].extent,
                      .staged_tiles = 3,
                      .state_vectors = kStateLength},
                     {set.vector_bytes, get_num_threads()});
}

double divisor_of(const DivergenceProblem& problem) {
  if (problem.reduction != Reduction::mean) return 1;
  if (problem.has_divisor) return problem.given_divisor();
  return sum_rows(0, problem.rows, [&](int64_t row) { return double(problem.counts(row)); });
}

/// Returns the sum of the rows' values, if the problem has a total. W is the working type.
template <class W>
double run_rows(const DivergenceProblem& problem, double divisor) {
  const InstructionSet& set = current_instruction_set();
  const GroupPlan plan = plan_divergence(problem, set);
  const int64_t count = problem.total.dtype == core::kAbsent ? 0 : problem.rows;
  const size_t scratch_bytes = plan.threads * plan.thread_bytes;
  const Scratch memory(scratch_bytes + count * sizeof(W));
  auto* const values = reinterpret_cast<W*>(memory.data() + scratch_bytes);
  const auto run_one = [&](const DivergenceProblem& one) {
    const FloatMode mode(Subnormals::flush);
    const Workers workers{plan.threads, Subnormals::flush};
    run_kernels(set, GroupJob<DivergenceProblem>{one, plan, workers, divisor, memory.data(), values});
  };
  run_one(problem);
  if (const auto second = problem.second()) run_one(*second);
  return sum_rows(0, count, [&](int64_t row) { return double{values[row]}; });
}

template <class W>
void run_in(const DivergenceProblem& problem) {
  const double divisor = divisor_of(problem);
  const double sum = problem.rows > 0 ? run_rows<W>(problem, divisor) : 0;
  if (problem.total.dtype != core::kAbsent) *static_cast<W*>(problem.total.data) = W(sum / divisor);
}

void run(const DivergenceProblem& problem, const softly_target& /*target*/) {
  problem.array[kP].dtype == Dtype::f64 ? run_in<double>(problem) : run_in<float>(problem);
}

std::string explain_call(const DivergenceProblem& problem, const softly_target& /*target*/) {
  if (problem.rows == 0) return "nothing; there are no rows";
  const InstructionSet& set = current_instruction_set();
  return explain(plan_divergence(problem, set), "divergences", set.name);
}

}  // namespace

const core::Cell<DivergenceProblem> kDivergences{run, explain_call};

}  // namespace softly::cpu
