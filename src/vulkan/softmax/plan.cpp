#include "vulkan/softmax/plan.hpp"

#include <bit>

#include "core/error.hpp"
#include "vulkan/softmax/parameters.hpp"
#include "vulkan/softmax/tuning.hpp"

namespace softly::vulkan {
namespace {

using core::ceil_div;
using core::RowProblem;

/// Shaders count a dispatch's positions, rows and workgroups in 32 bits.
constexpr int64_t kMostInDispatch = 1 << 30;

constexpr auto kReadStreams = std::to_array<core::Operand>({core::kInput, core::kBias, core::kWhere});

/// The least power of two from `wanted` up, or `most`.
int lanes_for(int64_t wanted, int most) {
  return int(std::bit_ceil(uint64_t(std::min<int64_t>(wanted, most))));
}

/// The plain kernel takes the scales that has_ordinary_slope() in logits.glsl would pass.
bool is_general(const RowProblem& problem) {
  return core::has_options(problem) || problem.scale < 0x1p-59 || problem.scale > 0x1p59;
}

int size_in(const RowProblem& problem, core::Operand operand) {
  return core::size_of(problem.array[operand].dtype);
}

/// The most that a lane holds.
int packs_of(const RowProblem& problem) {
  return is_general(problem) ? tuning::kFewPacks : tuning::kManyPacks;
}

/// For ranges of `length`.
Teams choose_teams(const RowProblem& problem, int64_t length, const Limits& limits) {
  const int64_t packs = ceil_div<int64_t>(length, 4);
  const int64_t wanted = ceil_div<int64_t>(packs, packs_of(problem));
  if (problem.inner > 1) {
    const int most = limits.threads / lanes_for(problem.inner, tuning::kLeastColumnsAcross);
    return {.lanes = lanes_for(wanted, most), .across = true, .interleaved = true};
  }
  // Rows that are not whole packs cannot all be aligned. Single elements coalesce best when they are
  // interleaved, and leave the registers for few packs.
  const int size = size_in(problem, core::kInput);
  const bool interleaved = length * (is_general(problem) ? 4 : size) % 16 != 0;
  const int least =
      interleaved ? lanes_for(ceil_div<int64_t>(packs, tuning::kFewPacks), tuning::kFewThreads) : 1;
  const bool splits_finely = wanted > limits.threads && problem.length <= tuning::kLongestFineSplit;
  return {.lanes = std::max({lanes_for(wanted, splits_finely ? tuning::kFewThreads : limits.threads), least,
                             lanes_for(packs * size / 4, tuning::least_row_lanes(size))}),
          .across = false,
          .interleaved = interleaved};
}

/// Whether the rows of an array are contiguous and in whole packs of 16 bytes, given that the first starts
/// with one.
bool in_wide_packs(const RowProblem& problem, core::Operand operand) {
  int64_t strides = 0;
  for (int d = problem.axis_rank; d < problem.rank; ++d) strides |= problem.dims[d].stride[operand];
  return problem.contiguous_rows(operand) && strides * size_in(problem, operand) % 16 == 0;
}

/// The quickest kernel for those teams. `aligned` says that bindings hold whole rows, and that x and out
/// start at multiples of 16 bytes.
Kernel choose_kernel(const RowProblem& problem, const Teams& teams, const Limits& limits, bool aligned) {
  const Form plain = problem.operation == Operation::softmax ? Form::plain_softmax : Form::plain_logarithm;
  Kernel kernel{problem.array[core::kInput].dtype,
                problem.array[core::kOutput].dtype,
                limits.threads,
                packs_of(problem),
                is_general(problem) ? Form::general : plain,
                problem.axis_rank > 1 ? Access::scattered : Access::strided};
  if (kernel.form == Form::general || kernel.access == Access::scattered || teams.across) return kernel;
  if (aligned && !teams.interleaved && in_wide_packs(problem, core::kInput) &&
      (problem.reduces() || in_wide_packs(problem, core::kOutput))) {
    kernel.access = Access::wide;
  }
  if (teams.lanes > tuning::kFewThreads) return kernel;
  if (problem.length <= int64_t{4} * tuning::kFewPacks * teams.lanes) kernel.packs = tuning::kFewPacks;
  if (kernel.access == Access::wide || kernel.packs == tuning::kFewPacks)
    kernel.threads = tuning::kFewThreads;
  return kernel;
}

}  // namespace

std::vector<Kernel> kernels_for(Dtype input, Dtype output, const Limits& limits) {
  using namespace tuning;
  std::vector<Kernel> kernels;
  const auto add = [&](Form form, int threads, int packs, std::initializer_list<Access> accesses) {
    for (const Access access : accesses) kernels.push_back({input, output, threads, packs, form, access});
  };
  for (const Form form : {Form::plain_softmax, Form::plain_logarithm}) {
    add(form, kFewThreads, kFewPacks, {Access::wide, Access::strided});
    add(form, kFewThreads, kManyPacks, {Access::wide});
    add(form, limits.threads, kManyPacks, {Access::wide, Access::strided, Access::scattered});
  }
  add(Form::general, limits.threads, kFewPacks, {Access::strided, Access::scattered});
  return kernels;
}

SoftmaxPlan make_plan(const RowProblem& problem, const Limits& limits, uint64_t offsets) {
  const Dims row = row_dims(problem);
  const Dims batch = batch_dims(problem);
  const Box whole = whole_box(problem);
  // A binding starts at an aligned byte before the box, and ends with a whole word.
  const int64_t room = limits.binding_bytes - limits.binding_alignment - 4;

  // A range leaves half of a binding to the batch. The output has no say in the first reading, so its
  // layout cannot change a sum.
  Box read = whole;
  std::fill(read.extent.begin() + batch.first, read.extent.begin() + batch.end, 1);
  fit_count(read, row, kMostInDispatch);
  fit_bytes(read, row, problem, kReadStreams, room / 2);
  Box written = read;
  fit_bytes(written, row, problem, kSlots, room / 2);

  SoftmaxPlan plan{};  // NOLINT(bugprone-invalid-enum-default-initialization): the kernel is chosen below
  plan.teams = choose_teams(problem, read.count(row), limits);
  plan.kernel.packs = packs_of(problem);
  each_box(whole, row, read.extent, [&](const Box& box) { plan.pieces += plan.pieces_in(box.count(row)); });
  plan.split = plan.pieces > 1 || written.extent != read.extent;
  plan.merging_lanes = lanes_for(ceil_div<int64_t>(plan.pieces, tuning::kStatesPerLane), tuning::kFewThreads);

  const int64_t row_bytes = plan.split ? plan.states_per_row() * SoftmaxPlan::kStateBytes : 0;
  const auto take_batch = [&](Box& to, const Box& from) {
    std::copy(from.extent.begin() + batch.first, from.extent.begin() + batch.end,
              to.extent.begin() + batch.first);
  };
  take_batch(read, whole);
  fit_bytes(read, batch, problem, kReadStreams, room);
  take_batch(written, read);
  fit_bytes(written, batch, problem, kSlots, room);
  fit_count(written, batch,
            plan.split ? std::min(tuning::kMostScratchBytes, room) / row_bytes : kMostInDispatch);
  take_batch(read, written);
  if (row_bytes > room) {
    core::fail(SOFTLY_BAD_VALUE, "x has rows of ", problem.length, " elements in ", plan.pieces,
               " pieces; this vulkan device can merge at most ", room / SoftmaxPlan::kStateBytes);
  }
  plan.kernel =
      choose_kernel(problem, plan.teams, limits, offsets % 16 == 0 && written.count(row) == problem.length);
  plan.read = read.extent;
  plan.written = written.extent;
  plan.scratch_bytes = core::round_up<size_t>(row_bytes * written.count(batch), 16);
  return plan;
}

std::string explain(const SoftmaxPlan& plan, const RowProblem& problem) {
  constexpr std::array kAccessNames{"wide", "strided", "scattered"};
  int64_t rounds = 1;
  for (int d = problem.axis_rank; d < problem.rank; ++d)
    rounds *= ceil_div(problem.dims[d].extent, plan.read[d]);
  return core::text(plan.split ? "split " : "held ", plan.teams.across ? "columns" : "rows", " (teams of ",
                    plan.teams.lanes, " with ", plan.kernel.packs, " packs a lane",
                    plan.teams.interleaved ? ", interleaved" : "",
                    plan.kernel.form == Form::general ? ", general" : "", ", ",
                    kAccessNames[size_t(plan.kernel.access)], "); pieces a row: ", plan.pieces,
                    ", rounds: ", rounds, ", bytes of scratch: ", plan.scratch_bytes);
}

}  // namespace softly::vulkan
