// A checked call to the sampler as every back end sees it. Plain data, so a kernel can take it whole.
#pragma once

#include <softly/detail/penalties.hpp>
#include <softly/detail/philox.hpp>
#include <softly/detail/shares.hpp>
#include <softly/sample.hpp>

#include <cfloat>

#include "core/row_options.hpp"

namespace softly::core {

/// The arrays of a call. All but the logits and the tokens may be absent.
enum class Role : uint8_t {
  // One value a row. Each stands in for its number in SampleProblem.
  temperature,
  top_p,
  min_p,
  repetition_penalty,
  frequency_penalty,
  presence_penalty,
  uniform,
  top_k,
  seed,
  step,
  // A list for each row.
  logits,
  bias,
  allowed,
  prompt,
  history,
  // Has no data: its offset is the row's index among those that share its seed.
  draw_index,
  // Written.
  tokens,
  logprob,
  rank,
  top_tokens,
  top_logprobs,
  probs
};

constexpr int kRealRoles = int(Role::top_k);
constexpr int kCountRoles = int(Role::logits) - kRealRoles;
constexpr int kRoles = int(Role::probs) + 1;

/// Whether a real parameter may have this value.
SOFTLY_INLINE bool is_allowed(Role role, float value) {
  switch (role) {
    case Role::temperature: return value >= 0 && value <= FLT_MAX;
    case Role::repetition_penalty: return value > 0 && value <= FLT_MAX;
    case Role::frequency_penalty:
    case Role::presence_penalty: return value >= -FLT_MAX && value <= FLT_MAX;
    default: return value >= 0 && value <= 1;
  }
}

/// Where a draw's u comes from. Fresh draws have a seed and a step that were made up for this call, which a
/// captured graph would repeat.
enum class Draws : uint8_t { uniform, seeded, fresh };

/// An array's last axis. Element j of a row lies j * stride elements from the row's start.
struct List : Array {
  int64_t length;
  int64_t stride;
};

struct SampleProblem {
  int32_t length;  // tokens in a row; may be 0
  int32_t top_n;
  int64_t rows;  // at least 1, in row-major order
  int64_t invalid_token;
  Draws draws;
  Logprobs logprobs;
  float reals[kRealRoles];
  int64_t counts[kCountRoles];
  List lists[kRoles];
  int rank;                                    // at least 1
  BasicDim<kRoles> dims[SOFTLY_MAX_RANK - 1];  // the leading axes, merged where they can be, fastest first

  [[nodiscard]] SOFTLY_INLINE const List& list(Role role) const { return lists[int(role)]; }
  [[nodiscard]] SOFTLY_INLINE bool has(Role role) const { return list(role).dtype != kAbsent; }

  [[nodiscard]] SOFTLY_INLINE int64_t row_offset(Role role, int64_t row) const {
    int64_t sum = 0;
    for (int d = 0; d < rank - 1; ++d) {
      sum += row % dims[d].extent * dims[d].stride[int(role)];
      row /= dims[d].extent;
    }
    return sum + row * dims[rank - 1].stride[int(role)];
  }

  /// Where a row's list starts. T is its element type.
  template <class T>
  [[nodiscard]] SOFTLY_INLINE T* row_start(Role role, int64_t row) const {
    return static_cast<T*>(list(role).data) + row_offset(role, row);
  }

  /// A row's value of a parameter, from its array if it has one.
  [[nodiscard]] SOFTLY_INLINE float real(Role role, int64_t row) const {
    return has(role) ? float(read_real(list(role), row_offset(role, row))) : reals[int(role)];
  }
  [[nodiscard]] SOFTLY_INLINE int64_t count(Role role, int64_t row) const {
    return has(role) ? read_count(list(role), row_offset(role, row)) : counts[int(role) - kRealRoles];
  }
};

static_assert(sizeof(SampleProblem) <= 4096 - 256, "a kernel's parameters hold 4 KiB, and it needs others");

/// What the parameters say about one row.
struct RowSettings {
  bool valid;  // if not, the row gives invalid_token
  float temperature;
  int32_t top_k;  // the row's length for all
  float top_p;
  float min_p;
  detail::Penalties penalties;
};

SOFTLY_INLINE RowSettings row_settings(const SampleProblem& problem, int64_t row) {
  float reals[kRealRoles];
  bool valid = true;
  for (int role = 0; role < kRealRoles; ++role) {
    reals[role] = problem.real(Role(role), row);
    valid = valid && is_allowed(Role(role), reals[role]);
  }
  const int64_t top_k = problem.count(Role::top_k, row);
  return {valid,
          reals[int(Role::temperature)],
          top_k > 0 && top_k < problem.length ? int32_t(top_k) : problem.length,
          reals[int(Role::top_p)],
          reals[int(Role::min_p)],
          {reals[int(Role::repetition_penalty)], reals[int(Role::frequency_penalty)],
           reals[int(Role::presence_penalty)]}};
}

/// A valid row's token is the first whose running weight exceeds this. `total` is the kept weight.
SOFTLY_INLINE uint64_t draw_point(const SampleProblem& problem, int64_t row, uint64_t total) {
  if (problem.draws == Draws::uniform)
    return detail::point_from_uniform(problem.real(Role::uniform, row), total);
  const uint64_t bits = detail::random_bits(problem.count(Role::seed, row), problem.count(Role::step, row),
                                            problem.row_offset(Role::draw_index, row));
  return detail::point_from_bits(bits, total);
}

}  // namespace softly::core
