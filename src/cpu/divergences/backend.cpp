// Runs a divergence on the CPU, and does what concerns the whole batch: the mean's divisor and the sum.
#include "core/backend.hpp"

#include "core/divergences/problem.hpp"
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

GroupPlan plan_divergence(const DivergenceProblem& problem, const softly_target& target) {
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
                     machine_for(target));
}

double divisor_of(const DivergenceProblem& problem) {
  if (problem.reduction != Reduction::mean) return 1;
  if (problem.has_divisor) return problem.given_divisor();
  return sum_rows(0, problem.rows, [&](int64_t row) { return double(problem.counts(row)); });
}

int64_t values_to_sum(const DivergenceProblem& problem) {
  return problem.total.dtype == core::kAbsent ? 0 : problem.rows;
}

/// The threads' scratch is followed by those values.
size_t bytes_for(const DivergenceProblem& problem, const GroupPlan& plan) {
  return plan.threads * plan.thread_bytes +
         values_to_sum(problem) * (problem.array[kP].dtype == Dtype::f64 ? 8 : 4);
}

size_t scratch_size(const DivergenceProblem& problem, const softly_target& target) {
  return problem.rows > 0 ? Scratch::size_for(bytes_for(problem, plan_divergence(problem, target))) : 0;
}

/// Returns the sum of the rows' values, if the problem has a total. W is the working type.
template <class W>
double run_rows(const DivergenceProblem& problem, double divisor, const softly_target& target) {
  const InstructionSet& set = current_instruction_set();
  const GroupPlan plan = plan_divergence(problem, target);
  const Scratch memory(bytes_for(problem, plan), target);
  auto* const values = reinterpret_cast<W*>(memory.data() + plan.threads * plan.thread_bytes);
  const auto run_one = [&](const DivergenceProblem& one) {
    const FloatMode mode(Subnormals::flush);
    const Workers workers{plan.threads, Subnormals::flush};
    run_kernels(set, GroupJob<DivergenceProblem>{one, plan, workers, divisor, memory.data(), values});
  };
  run_one(problem);
  if (const auto second = problem.second()) run_one(*second);
  return sum_rows(0, values_to_sum(problem), [&](int64_t row) { return double{values[row]}; });
}

template <class W>
void run_in(const DivergenceProblem& problem, const softly_target& target) {
  const double divisor = divisor_of(problem);
  const double sum = problem.rows > 0 ? run_rows<W>(problem, divisor, target) : 0;
  if (problem.total.dtype != core::kAbsent) *static_cast<W*>(problem.total.data) = W(sum / divisor);
}

void run(const DivergenceProblem& problem, const softly_target& target) {
  problem.array[kP].dtype == Dtype::f64 ? run_in<double>(problem, target) : run_in<float>(problem, target);
}

std::string explain_call(const DivergenceProblem& problem, const softly_target& target) {
  if (problem.rows == 0) return "nothing; there are no rows";
  const InstructionSet& set = current_instruction_set();
  return explain(plan_divergence(problem, target), "divergences", set.name);
}

}  // namespace

const core::Cell<DivergenceProblem> kDivergences{run, explain_call, scratch_size};

}  // namespace softly::cpu
