// Runs a loss on the CPU, and does what concerns the whole batch: it checks the ids, finds the mean's divisor
// and sums the rows' losses.
#include <algorithm>

#include "core/backend.hpp"
#include "core/error.hpp"
#include "cpu/backend.hpp"
#include "cpu/losses/job.hpp"
#include "cpu/rows/batch.hpp"
#include "cpu/rows/tuning.hpp"
#include "cpu/runtime/instruction_set.hpp"
#include "cpu/runtime/scratch.hpp"

namespace softly::cpu {
namespace {

using namespace core::loss;

int64_t id_of(const LossProblem& problem, int64_t row, int64_t item) {
  return core::read_count(problem.array[kIds], problem.item_offset(kIds, row, item));
}

/// Fails on an id that is out of range. Returns how many ids are not ignored.
int64_t check_ids(const LossProblem& problem) {
  const char* const name = problem.task == Task::cross_entropy ? "target" : "tokens";
  int64_t total = 0;
  for (int64_t row = 0; row < problem.rows; ++row) {
    int64_t counted = 0;
    for (int64_t item = 0; item < problem.ids; ++item) {
      const int64_t id = id_of(problem, row, item);
      const bool counts = id != problem.ignore_index;
      counted += int{counts};
      if (uint64_t(id) >= uint64_t(problem.vocab_size) && counts) {
        core::fail(SOFTLY_BAD_VALUE, name, " holds ", id, "; with ", problem.vocab_size,
                   " classes, each must be from 0 to ", problem.vocab_size - 1, ", or ignore_index, ",
                   problem.ignore_index);
      }
    }
    total += counted;
    if (!problem.has(kFromState)) continue;
    const double held =
        core::read_real(problem.array[kFromState], problem.item_offset(kFromState, row, kStateHeld));
    if (held != double(counted)) {
      core::fail(SOFTLY_BAD_VALUE, "from_state has met a row's ", name, " ", held, " times, and not ",
                 counted,
                 "; by their vocab_start the shards must hold each class once, and all need the same ", name);
    }
  }
  return total;
}

double divisor_of(const LossProblem& problem, int64_t counted) {
  if (problem.reduction != Reduction::mean) return 1;
  if (problem.has_divisor) return problem.given_divisor();
  if (problem.weight.dtype == core::kAbsent) return double(counted);
  return sum_rows(0, problem.rows, [&](int64_t row) {
    const int64_t id = id_of(problem, row, 0);
    return id == problem.ignore_index ? 0 : problem.weight_of(id);
  });
}

GroupPlan plan_loss(const LossProblem& problem, const InstructionSet& set) {
  // A rescaling adds nothing up, so it may follow the memory whichever the axis is.
  const bool may_go_across = !problem.along_last_axis || problem.task == Task::rescale;
  return plan_groups(problem,
                     {.across = may_go_across && problem.inner >= tuning::kFewestColumns,
                      .in_place = problem.array[kGradient].data == problem.array[kLogits].data,
                      .dtype = problem.array[kLogits].dtype,
                      .classes = problem.classes,
                      .table_rows = problem.dims[1].extent,
                      .staged_tiles = 2,
                      .state_vectors = kStatePicked},
                     {set.vector_bytes, get_num_threads()});
}

/// Returns the sum of the rows' losses, if the problem has a total. W is the working type.
template <class W>
double run_rows(const LossProblem& problem, double divisor) {
  const InstructionSet& set = current_instruction_set();
  const GroupPlan plan = plan_loss(problem, set);
  const bool weights_vary = problem.label_smoothing > 0 && problem.weight.dtype != core::kAbsent;
  const int64_t weights = weights_vary ? problem.classes : std::min(problem.classes, plan.piece_length);
  const int64_t losses = problem.total.dtype == core::kAbsent ? 0 : problem.rows;

  // The one allocation, and so the last thing that can throw.
  const size_t scratch_bytes = plan.threads * plan.thread_bytes;
  const Scratch memory(scratch_bytes + (weights + losses) * sizeof(W));
  std::byte* const scratch = memory.data();

  auto* const smoothing = reinterpret_cast<W*>(scratch + scratch_bytes);
  W* const row_losses = smoothing + weights;
  if (weights_vary) {
    for (int64_t i = 0; i < weights; ++i) smoothing[i] = W(problem.weight_of(problem.vocab_start + i));
  } else {
    std::fill_n(smoothing, weights, W{1});
  }
  {
    // As in log_softmax, whose bits the log-probabilities have.
    const FloatMode mode(Subnormals::flush);
    const Workers workers{plan.threads, Subnormals::flush};
    run_kernels(set,
                LossJob{{problem, plan, workers, divisor, scratch, row_losses}, smoothing, weights_vary});
  }
  return sum_rows(0, losses, [&](int64_t row) { return double{row_losses[row]}; });
}

template <class W>
void run_in(const LossProblem& problem) {
  const double divisor = divisor_of(problem, problem.has(kIds) ? check_ids(problem) : 0);
  const double sum = problem.rows > 0 ? run_rows<W>(problem, divisor) : 0;
  if (problem.total.dtype != core::kAbsent) *static_cast<W*>(problem.total.data) = W(sum / divisor);
}

/// Checks the ids before it writes anything.
void run(const LossProblem& problem, const softly_target& /*target*/) {
  problem.array[kLogits].dtype == Dtype::f64 ? run_in<double>(problem) : run_in<float>(problem);
}

std::string explain_call(const LossProblem& problem, const softly_target& /*target*/) {
  if (problem.rows == 0) return "nothing; there are no rows";
  const InstructionSet& set = current_instruction_set();
  return cpu::explain(plan_loss(problem, set), "losses", set.name);
}

}  // namespace

const core::Cell<LossProblem> kLosses{run, explain_call};

}  // namespace softly::cpu
