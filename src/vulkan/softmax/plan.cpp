#include "vulkan/softmax/plan.hpp"

#include <functional>
#include <utility>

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

/// The plain forms take the scales that has_ordinary_slope() in logits.glsl would pass.
Form form_of(RowProblem problem) {
  const bool has_ordinary_scale = problem.scale >= 0x1p-59 && problem.scale <= 0x1p59;
  if (problem.from_result()) {
    problem.array[core::kBias] = {};  // it is dy
    const bool has_one_type = problem.array[core::kInput].dtype == problem.array[core::kOutput].dtype;
    const bool is_plain = has_ordinary_scale && has_one_type && !core::has_options(problem);
    return is_plain ? Form::plain_gradient : Form::gradient_from_result;
  }
  if (problem.is_gradient()) return Form::gradient_from_logits;
  if (!has_ordinary_scale) return Form::general;
  const bool is_softmax = problem.operation == Operation::softmax;
  if (!core::has_options(problem)) return is_softmax ? Form::plain_softmax : Form::plain_logarithm;
  const bool has_rare_option = problem.softcap > 0 || problem.has(core::kScale) ||
                               (problem.has(core::kBias) && problem.array[core::kBias].dtype == Dtype::f64);
  return is_softmax && !has_rare_option ? Form::masked : Form::general;
}

/// Whether a bias, dy or mask is absent, or has contiguous rows that start where its packs do.
bool lies_in_packs(const RowProblem& problem, core::Operand operand, uint64_t offset) {
  if (!problem.has(operand)) return true;
  const int size = core::size_of(problem.array[operand].dtype);
  for (int d = 1; d < problem.rank; ++d) offset |= problem.dims[d].stride[operand] * size;
  return problem.contiguous_rows(operand) && offset % (problem.from_result() ? 16 : 4 * size) == 0;
}

/// Whether the arrays lie as an access needs them to.
bool suits(Access access, const RowProblem& problem, const SoftmaxPlan& plan, const Placement& placement) {
  const int size = core::size_of(problem.array[core::kInput].dtype);
  const int out_size = problem.reduces() ? 0 : core::size_of(problem.array[core::kOutput].dtype);
  // Whether combine(x's bytes, out's) is a multiple of `unit`, for their starts and all strides but one
  // dim's.
  const auto keeps_to = [&](uint64_t unit, int but_dim, auto combine) {
    uint64_t bytes = combine(placement.x_offset, placement.out_offset);
    for (int d = 0; d < problem.rank; ++d) {
      const auto& stride = problem.dims[d].stride;
      if (d != but_dim) bytes |= combine(stride[core::kInput] * size, stride[core::kOutput] * out_size);
    }
    return bytes % unit == 0;
  };
  if (access == Access::paired) {
    const core::Dim& columns = problem.dims[1];
    return !problem.reduces() && columns.stride[core::kInput] == 1 && columns.stride[core::kOutput] == 1 &&
           (columns.extent | plan.read[1]) % 2 == 0 && keeps_to(4, 1, std::bit_or());
  }
  if (!problem.contiguous_rows(core::kInput) ||
      !(problem.reduces() || problem.contiguous_rows(core::kOutput)))
    return false;
  if (access == Access::shifted) return placement.x_has_whole_packs && keeps_to(16, 0, std::minus());
  return keeps_to(16, 0, std::bit_or()) && lies_in_packs(problem, core::kBias, placement.bias_offset) &&
         lies_in_packs(problem, core::kWhere, placement.where_offset);
}

}  // namespace

RowProblem for_the_shader(const RowProblem& pass) {
  RowProblem problem = pass;
  if (!pass.is_gradient()) return problem;
  const core::Operand home = pass.from_result() ? core::kBias : core::kSource;
  problem.array[home] = std::exchange(problem.array[core::kUpstream], {});
  for (core::Dim& dim : std::span(problem.dims).first(problem.rank))
    dim.stride[home] = dim.stride[core::kUpstream];
  return problem;
}

SoftmaxPlan make_plan(const RowProblem& problem, const Limits& limits, const Placement& placement) {
  const Dims row = row_dims(problem);
  const Dims batch = batch_dims(problem);
  const Box whole = whole_box(problem);
  // A binding starts at an aligned byte before the box, and ends with a whole pack.
  const int64_t room = limits.binding_bytes - limits.binding_alignment - 16;

  // A range leaves half of a binding to the batch. The output has no say in the first reading, so its
  // layout cannot change a sum.
  Box read = whole;
  std::fill(read.extent.begin() + batch.first, read.extent.begin() + batch.end, 1);
  fit_count(read, row, kMostInDispatch);
  fit_bytes(read, row, problem, kReadStreams, room / 2);
  Box written = read;
  fit_bytes(written, row, problem, kSlots, room / 2);

  SoftmaxPlan plan{};  // NOLINT(bugprone-invalid-enum-default-initialization): the kernel is chosen below
  const Rows rows(problem.length, problem.inner, problem.array[core::kInput].dtype,
                  problem.array[core::kOutput].dtype, form_of(problem), limits);
  plan.teams = rows.teams(read.count(row));
  plan.sums_exactly = rows.slack() > 0;
  plan.piece_length = rows.piece_length(plan.teams);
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
  plan.read = read.extent;
  plan.written = written.extent;
  const bool may_be_best =
      written.count(row) == problem.length && suits(rows.best_access(), problem, plan, placement);
  const Access access = problem.axis_rank > 1 ? Access::scattered
                        : may_be_best         ? rows.best_access()
                                              : Access::strided;
  plan.kernel = rows.kernel(plan.teams, access, plan.split);
  plan.scratch_bytes = core::round_up<size_t>(row_bytes * written.count(batch), 16);
  return plan;
}

std::string explain(const SoftmaxPlan& plan, const RowProblem& problem) {
  constexpr std::array kAccessNames{"wide", "strided", "scattered", "shifted", "paired"};
  int64_t rounds = 1;
  for (int d = problem.axis_rank; d < problem.rank; ++d)
    rounds *= ceil_div(problem.dims[d].extent, plan.read[d]);
  return core::text(plan.split ? "split " : "held ", plan.teams.across ? "columns" : "rows", " (teams of ",
                    plan.teams.lanes, " with ", plan.kernel.packs, " packs a lane",
                    plan.teams.interleaved ? ", interleaved" : "",
                    plan.kernel.form >= Form::general  ? ", general"
                    : plan.kernel.form == Form::masked ? ", masked"
                                                       : "",
                    ", ", kAccessNames[size_t(plan.kernel.access)], "); pieces a row: ", plan.pieces,
                    ", rounds: ", rounds, ", bytes of scratch: ", plan.scratch_bytes);
}

}  // namespace softly::vulkan
