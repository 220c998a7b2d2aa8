// What the shader is told of one dispatch, laid out as its uniform block in shaders/parameters.glsl.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "core/problem.hpp"

namespace softly::vulkan {

/// The operands in the shader's order. The first kStreamCount have an element for each of x's, and all but
/// the last have memory.
constexpr auto kSlots = std::to_array<core::Operand>(
    {core::kInput, core::kOutput, core::kBias, core::kWhere, core::kScale, core::kBiasScale, core::kLengths,
     core::kQueryStart, core::kSink, core::kSource, core::kQuery});
constexpr size_t kStreamCount = 4;
constexpr size_t kArrayCount = kSlots.size() - 1;

/// Binding 0 is the parameters. Then come the arrays, and then the states.
constexpr size_t kStorageCount = kArrayCount + 1;

using PerSlot = std::array<uint32_t, 12>;

/// fraction * 2^exponent.
struct Wide {
  float fraction;
  int32_t exponent;
};

/// A signed integer, low word first. The shader reads three words.
using Shift = std::array<uint32_t, 4>;

/// kBinades in shaders/math.glsl.
constexpr double kWeightBinades = 191;

struct Parameters {
  static constexpr uint32_t kNowhere = ~0U;

  struct alignas(16) Dim {
    PerSlot stride;  // modulo 2^32
    uint32_t extent;
  };

  PerSlot origin;  // the box's first element, in elements from the binding's start
  PerSlot type;    // a softly_dtype, or 0 for an array that is not bound
  std::array<uint32_t, kStreamCount> in_packs;  // whether every pack is adjacent and aligned

  // What turns a row's count, or 0 if there is no array of them, into a position within the range.
  Shift lengths_shift;   // from lengths to the end of what is kept
  Shift diagonal_shift;  // from query_start + query to the end
  Shift window_shift;    // and to the beginning

  uint32_t rows;
  uint32_t row_length;  // of the range; 0 in a dispatch that only merges states
  uint32_t axis_rank;
  uint32_t rank;

  uint32_t row_groups;  // the workgroups that cover the rows
  uint32_t pieces;      // in the range, each with its own row_groups
  uint32_t lane_bits;   // log2 of a team's lanes
  uint32_t lane_shift;  // log2 of the threads from one lane to the next
  uint32_t interleaved;
  uint32_t piece_length;
  uint32_t sums_exactly;  // see exact_team_sum() in shaders/team.glsl

  uint32_t first_state;  // of the first row, from the binding's start
  uint32_t states_per_row;
  uint32_t merged_states;  // how many of the row's states are merged
  uint32_t whole_at;       // where a second reading finds the whole row's state, or kNowhere
  uint32_t saves_at;       // where the first piece's state goes, or kNowhere to write results
  uint32_t takes_sink;     // whether the first piece does

  uint32_t operation;
  uint32_t empty_is_zero;
  uint32_t rounds;  // see kHeadroom in shaders/row.glsl
  uint32_t caps;
  Wide scale;
  Wide bias_scale;
  Wide inverse_cap;
  float cap;  // as a held logit
  float sink;
  float rate;             // from half of a gap between held logits to the base-2 logarithm of a weight
  float widest_half_gap;  // at which that is -kWeightBinades

  std::array<Dim, SOFTLY_MAX_RANK + 2> dims;  // the box's
};

static_assert(offsetof(Parameters, dims) == 288 && sizeof(Parameters::Dim) == 64, "as std140 lays them out");

}  // namespace softly::vulkan
