// Runs a loss on the CPU, and does what concerns the whole batch: it checks the ids, finds the mean's divisor
// and sums the rows' losses.
#include <algorithm>

#include "core/backend.hpp"
#include "core/error.hpp"
#include "cpu/losses/job.hpp"
#include "cpu/rows/batch.hpp"
#include "cpu/rows/tuning.hpp"
#include "cpu/runtime/counts.hpp"
#include "cpu/runtime/instruction_set.hpp"
#include "cpu/runtime/scratch.hpp"

namespace softly::cpu {
namespace {

using namespace core::loss;

int64_t id_of(const LossProblem& problem, int64_t row, int64_t item) {
  return core::read_count(problem.array[kIds], problem.item_offset(kIds, row, item));
}

const char* name_of_ids(const LossProblem& problem) {
  return problem.task == Task::cross_entropy ? "target" : "tokens";
}

/// Fails on the first id that is out of range.
void name_bad_id(const LossProblem& problem) {
  for (int64_t i = 0; i < problem.rows * problem.ids; ++i) {
    const int64_t id = id_of(problem, i / problem.ids, i % problem.ids);
    if (id == problem.ignore_index || (id >= 0 && id < problem.vocab_size)) continue;
    core::fail(SOFTLY_BAD_VALUE, name_of_ids(problem), " holds ", id, "; with ", problem.vocab_size,
               " classes, each must be from 0 to ", problem.vocab_size - 1, ", or ignore_index, ",
               problem.ignore_index);
  }
}

/// Fails unless each row of a table has met all of its ids in `from_state`.
template <class W, class Id>
void check_held(const LossProblem& problem, const Id* ids, int64_t table) {
  const auto rows = problem.dims[1];
  const int64_t items = problem.ids, step = problem.step[kIds], ignored = problem.ignore_index;
  const W* held = static_cast<const W*>(problem.array[kFromState].data) +
                  problem.table_offset(kFromState, table) + kStateHeld * problem.step[kFromState];
  for (int64_t row = 0; row < rows.extent; ++row, ids += rows.stride[kIds], held += rows.stride[kFromState]) {
    int64_t counted = items > 0 && *ids != ignored ? 1 : 0;
    for (int64_t item = 1; item < items; ++item) counted += int{ids[item * step] != ignored};
    if (*held == W(counted)) continue;
    core::fail(SOFTLY_BAD_VALUE, "from_state has met a row's ", name_of_ids(problem), " ", double{*held},
               " times, and not ", counted,
               "; by their vocab_start the shards must hold each class once, and all need the same ",
               name_of_ids(problem));
  }
}

/// Fails on an id that is out of range. Returns how many ids are not ignored.
template <class W>
int64_t check_ids(const LossProblem& problem) {
  Census census{};
  run_kernels(current_instruction_set(), CensusJob{problem, census});
  if (census.bad > 0) name_bad_id(problem);
  for (int64_t table = 0; problem.has(kFromState) && table * problem.dims[1].extent < problem.rows; ++table) {
    with_counts(problem.array[kIds], [&](const auto* ids) {
      check_held<W>(problem, ids + problem.table_offset(kIds, table), table);
    });
  }
  return census.counted;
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

GroupPlan plan_loss(const LossProblem& problem, const softly_target& target) {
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
                     machine_for(target));
}

/// The threads' scratch is followed by the weights of the smoothing, and by the rows' losses if there is a
/// total.
struct Memory {
  Memory(const LossProblem& problem, const GroupPlan& plan)
      : weights_vary(problem.label_smoothing > 0 && problem.weight.dtype != core::kAbsent),
        weights(weights_vary ? problem.classes : std::min(problem.classes, plan.piece_length)),
        losses(problem.total.dtype == core::kAbsent ? 0 : problem.rows),
        thread_bytes(plan.threads * plan.thread_bytes),
        bytes(thread_bytes + (weights + losses) * (problem.array[kLogits].dtype == Dtype::f64 ? 8 : 4)) {}

  bool weights_vary;
  int64_t weights;
  int64_t losses;
  size_t thread_bytes;
  size_t bytes;
};

size_t scratch_size(const LossProblem& problem, const softly_target& target) {
  return problem.rows > 0 ? Scratch::size_for(Memory(problem, plan_loss(problem, target)).bytes) : 0;
}

/// Returns the sum of the rows' losses, if the problem has a total. W is the working type.
template <class W>
double run_rows(const LossProblem& problem, double divisor, const softly_target& target) {
  const InstructionSet& set = current_instruction_set();
  const GroupPlan plan = plan_loss(problem, target);
  const Memory needed(problem, plan);
  const bool weights_vary = needed.weights_vary;
  const int64_t weights = needed.weights;

  // This is the last thing that can throw.
  const Scratch memory(needed.bytes, target);
  std::byte* const scratch = memory.data();

  auto* const smoothing = reinterpret_cast<W*>(scratch + needed.thread_bytes);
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
  return sum_rows(0, needed.losses, [&](int64_t row) { return double{row_losses[row]}; });
}

template <class W>
void run_in(const LossProblem& problem, const softly_target& target) {
  const double divisor = divisor_of(problem, problem.has(kIds) ? check_ids<W>(problem) : 0);
  const double sum = problem.rows > 0 ? run_rows<W>(problem, divisor, target) : 0;
  if (problem.total.dtype != core::kAbsent) *static_cast<W*>(problem.total.data) = W(sum / divisor);
}

/// Checks the ids before it writes anything.
void run(const LossProblem& problem, const softly_target& target) {
  problem.array[kLogits].dtype == Dtype::f64 ? run_in<double>(problem, target)
                                             : run_in<float>(problem, target);
}

std::string explain_call(const LossProblem& problem, const softly_target& target) {
  if (problem.rows == 0) return "nothing; there are no rows";
  const InstructionSet& set = current_instruction_set();
  return cpu::explain(plan_loss(problem, target), "losses", set.name);
}

}  // namespace

const core::Cell<LossProblem> kLosses{run, explain_call, scratch_size};

}  // namespace softly::cpu
