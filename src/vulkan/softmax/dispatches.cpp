#include "vulkan/softmax/dispatches.hpp"

#include <bit>
#include <cfloat>
#include <cmath>
#include <numbers>

#include "core/error.hpp"

namespace softly::vulkan {
namespace {

using core::ceil_div;
using core::Operand;
using core::RowProblem;

const char* name_of(const RowProblem& problem, size_t slot) {
  constexpr std::array<const char*, kArrayCount> kNames{
      "x", "out", "bias", "where", "scale", "bias_scale", "lengths", "query_start", "sink", "out_gradient"};
  if (kSlots[slot] == core::kOutput && problem.is_gradient()) return "x_gradient";
  if (!problem.from_result()) return kNames[slot];
  return kSlots[slot] == core::kInput    ? "out"
         : kSlots[slot] == core::kBias   ? "out_gradient"
         : kSlots[slot] == core::kSource ? "x"
                                         : kNames[slot];
}

/// kHeadroom in shaders/row.glsl.
constexpr int kHeadroom = 24;

const softly_vulkan_data& data_of(const RowProblem& problem, Operand operand) {
  return *static_cast<const softly_vulkan_data*>(problem.array[operand].data);
}

/// Bytes from a buffer's start.
struct Bytes {
  int64_t origin;
  int64_t begin;
  int64_t end;
};

/// What the shader touches of a box. It reads the options in whole words.
Bytes bytes_of(const RowProblem& problem, Operand operand, const Box& box) {
  const Reach reach = reach_of(problem, operand, box);
  const auto offset = int64_t(data_of(problem, operand).offset);
  const int64_t size = core::size_of(problem.array[operand].dtype);
  const int64_t unit = operand == core::kInput || operand == core::kOutput ? size : 4;
  return {offset + reach.origin * size, offset + reach.lowest * size,
          core::round_up(offset + (reach.highest + 1) * size, unit)};
}

/// Whether there is an array, and a box with rows of `length` touches it.
bool touches(const RowProblem& problem, size_t slot, int64_t length) {
  const bool per_element = slot < kStreamCount && !(kSlots[slot] == core::kOutput && problem.reduces());
  return problem.has(kSlots[slot]) && (length > 0 || !per_element);
}

Wide widen(double value) {
  int exponent = 0;
  const double fraction = std::frexp(value, &exponent);
  return {float(fraction), exponent};
}

Shift to_shift(__int128 value) { return {uint32_t(value), uint32_t(value >> 32), uint32_t(value >> 64), 0}; }

/// What all of a problem's dispatches share.
Parameters shared_parameters(const RowProblem& problem, const SoftmaxPlan& plan) {
  Parameters p{};
  p.axis_rank = problem.axis_rank;
  p.interleaved = plan.teams.interleaved;
  p.piece_length = plan.piece_length;
  p.sums_exactly = plan.sums_exactly;
  p.states_per_row = plan.states_per_row();
  p.whole_at = Parameters::kNowhere;
  p.operation = uint32_t(problem.operation);
  p.empty_is_zero = problem.empty_is_zero;
  p.caps = problem.softcap > 0;
  p.rounds = rounds_logits(problem);
  p.scale = widen(problem.scale);
  if (plan.kernel.form < Form::general) {
    p.rate = float((p.rounds ? std::ldexp(1, kHeadroom) : problem.scale) * -2 * std::numbers::log2e);
    p.widest_half_gap = float(kWeightBinades / -p.rate);
  }
  p.bias_scale = widen(problem.bias_scale);
  if (p.caps) {
    int exponent = 0;
    p.inverse_cap = {float(1 / std::frexp(problem.softcap, &exponent)), -exponent};
    p.cap = float(std::min(std::ldexp(problem.softcap, -kHeadroom), 0x1p126));
  }
  p.sink =
      float(std::isfinite(problem.sink) ? std::clamp<double>(problem.sink, -FLT_MAX, FLT_MAX) : problem.sink);
  return p;
}

class Builder {
 public:
  Builder(const RowProblem& problem, const SoftmaxPlan& plan, const Limits& limits,
          const softly_vulkan_data& scratch)
      : problem_(problem), plan_(plan), limits_(limits), scratch_(scratch) {}

  std::vector<Dispatch> build() && {
    each_box(whole_box(problem_), batch_dims(problem_), plan_.read, [&](const Box& rows) {
      if (plan_.split) return add_split(rows);
      add(rows, plan_.teams).takes_sink = 1;
    });
    return std::move(dispatches_);
  }

 private:
  void add_split(const Box& rows) {
    uint32_t saved = 0;
    each_box(rows, row_dims(problem_), plan_.read, [&](const Box& range) {
      add(range, plan_.teams, saved).takes_sink = saved == 0;
      saved += dispatches_.back().parameters.pieces;
    });

    Box states_only = rows;
    std::fill_n(states_only.extent.begin(), problem_.axis_rank, 0);
    add(states_only, {plan_.merging_lanes, false, false}, problem_.reduces() ? Parameters::kNowhere : saved)
        .merged_states = saved;
    if (problem_.reduces()) return;
    each_box(rows, row_dims(problem_), plan_.written,
             [&](const Box& range) { add(range, plan_.teams).whole_at = saved; });
  }

  /// Adds a dispatch that saves states from `saves_at` on, or else writes results.
  Parameters& add(const Box& box, const Teams& teams, uint32_t saves_at = Parameters::kNowhere) {
    Dispatch& dispatch = dispatches_.emplace_back(Dispatch{shared_parameters(problem_, plan_), {}, {}});
    Parameters& p = dispatch.parameters;
    p.saves_at = saves_at;
    set_dims(p, box);
    set_span(p, box);
    set_teams(dispatch, teams);
    for (size_t slot = 0; slot < kArrayCount; ++slot) {
      const bool unwritten = kSlots[slot] == core::kOutput && saves_at != Parameters::kNowhere;
      if (touches(problem_, slot, p.row_length) && !unwritten) bind_array(dispatch, slot, box);
    }
    if (plan_.split) bind_states(dispatch);
    return p;
  }

  /// The batch's dims of extent 1 are left out, which spares each lane a division.
  void set_dims(Parameters& p, const Box& box) const {
    p.rows = box.count(batch_dims(problem_));
    p.row_length = box.count(row_dims(problem_));
    for (int d = 0; d < problem_.rank; ++d) {
      if (d >= problem_.axis_rank && box.extent[d] == 1) continue;
      Parameters::Dim& dim = p.dims[p.rank++];
      dim.extent = std::max<int64_t>(box.extent[d], 1);
      for (size_t slot = 0; slot < kSlots.size(); ++slot)
        dim.stride[slot] = problem_.dims[d].stride[kSlots[slot]];
    }
    if (p.rank == p.axis_rank) p.dims[p.rank++].extent = 1;
    if (plan_.kernel.access != Access::paired) return;
    Parameters::Dim& columns = p.dims[p.axis_rank];
    p.rows /= 2;
    columns.extent /= 2;
    for (uint32_t& stride : columns.stride) stride *= 2;
  }

  /// Only a row along one dim has positions that matter.
  void set_span(Parameters& p, const Box& box) const {
    const int64_t first_position = box.first[0];
    const int64_t first_query = reach_of(problem_, core::kQuery, box).origin;
    constexpr __int128 kFar = __int128{1} << 80;
    const auto number = [&](Operand operand, int64_t value) -> __int128 {
      return problem_.has(operand) ? 0 : value;
    };
    const __int128 past_diagonal =
        number(core::kQueryStart, problem_.query_start) + first_query + 1 - first_position;
    p.lengths_shift = to_shift(number(core::kLengths, problem_.lengths) - first_position);
    p.diagonal_shift = to_shift(problem_.causal ? past_diagonal : kFar);
    p.window_shift = to_shift(problem_.window > 0 ? past_diagonal - problem_.window : -kFar);
  }

  void set_teams(Dispatch& dispatch, const Teams& teams) const {
    Parameters& p = dispatch.parameters;
    const uint32_t across = plan_.kernel.threads / teams.lanes;
    p.lane_bits = std::countr_zero(uint32_t(teams.lanes));
    p.lane_shift = teams.across ? std::countr_zero(across) : 0;
    p.row_groups = ceil_div(p.rows, across);
    p.pieces = plan_.pieces_in(p.row_length);
    const int64_t groups = int64_t{p.row_groups} * p.pieces;
    const int64_t down = ceil_div(groups, limits_.groups_across);
    dispatch.groups = {uint32_t(ceil_div(groups, down)), uint32_t(down)};
  }

  [[nodiscard]] Binding binding_for(VkBuffer_T* buffer, int64_t begin, int64_t end) const {
    const int64_t start = begin & -limits_.binding_alignment;
    return {buffer, uint64_t(start), uint64_t(end - start)};
  }

  void bind_array(Dispatch& dispatch, size_t slot, const Box& box) const {
    Parameters& p = dispatch.parameters;
    const Dtype dtype = problem_.array[kSlots[slot]].dtype;
    Bytes bytes = bytes_of(problem_, kSlots[slot], box);
    if (plan_.kernel.access == Access::shifted && kSlots[slot] == core::kInput)
      bytes.end = core::round_up<int64_t>(bytes.end, 16);
    dispatch.bindings[slot] = binding_for(data_of(problem_, kSlots[slot]).buffer, bytes.begin, bytes.end);
    p.type[slot] = uint32_t(dtype);
    p.origin[slot] = (bytes.origin - dispatch.bindings[slot].offset) / core::size_of(dtype);
    if (slot >= kStreamCount) return;
    uint32_t starts = p.origin[slot];
    for (uint32_t d = p.axis_rank; d < p.rank; ++d) starts |= p.dims[d].stride[slot];
    p.in_packs[slot] =
        !p.interleaved && p.dims[0].stride[slot] == 1 && starts % 4 == 0 && dtype != Dtype::f64;
  }

  void bind_states(Dispatch& dispatch) const {
    const auto begin = int64_t(scratch_.offset);
    dispatch.bindings.back() = binding_for(scratch_.buffer, begin, begin + int64_t(plan_.scratch_bytes));
    dispatch.parameters.first_state = (begin - dispatch.bindings.back().offset) / SoftmaxPlan::kStateBytes;
  }

  const RowProblem& problem_;
  const SoftmaxPlan& plan_;
  const Limits& limits_;
  const softly_vulkan_data& scratch_;
  std::vector<Dispatch> dispatches_;
};

}  // namespace

Placement placement_of(const RowProblem& problem) {
  if (problem.length == 0) return {};
  const softly_vulkan_data& x = data_of(problem, core::kInput);
  const auto end = uint64_t(bytes_of(problem, core::kInput, whole_box(problem)).end);
  const auto offset_of = [&](Operand operand) {
    return problem.has(operand) ? data_of(problem, operand).offset : 0;
  };
  return {x.offset, problem.reduces() ? 0 : offset_of(core::kOutput), offset_of(core::kBias),
          offset_of(core::kWhere), core::round_up<uint64_t>(end, 16) <= x.buffer_size};
}

void check_bounds(const RowProblem& problem) {
  for (size_t slot = 0; slot < kArrayCount; ++slot) {
    if (!touches(problem, slot, problem.length)) continue;
    const Bytes bytes = bytes_of(problem, kSlots[slot], whole_box(problem));
    const uint64_t size = data_of(problem, kSlots[slot]).buffer_size;
    if (bytes.begin >= 0 && uint64_t(bytes.end) <= size) continue;
    core::fail(SOFTLY_BAD_VALUE, name_of(problem, slot), " needs bytes ", bytes.begin, " to ", bytes.end,
               slot >= 2 ? ", in whole words of 4 bytes," : "", " of a buffer whose buffer_size is ", size,
               "; it must lie inside its buffer");
  }
}

std::vector<Dispatch> make_dispatches(const RowProblem& problem, const SoftmaxPlan& plan,
                                      const Limits& limits, const softly_vulkan_data& scratch) {
  return Builder(problem, plan, limits, scratch).build();
}

}  // namespace softly::vulkan
