// A checked call to the sampler as every back end sees it. Plain data, so a kernel can take it whole.
#pragma once

#include <softly/detail/shares.hpp>
#include <softly/detail/weight.hpp>
#include <softly/sample.hpp>
#include "core/sampling/penalties.hpp"
#include "core/sampling/philox.hpp"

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
  filter_temperature,
  top_k,
  seed,
  step,
  // A list for each row.
  logits,
  bias,
  allowed,
  prompt,
  history,
  drafts,  // of the row's request. Those before the row's position follow its history
  bias_ids,
  bias_values,
  // The row's index among those that share its seed. Without data, its offset is that index.
  draw_index,
  // Written.
  count,  // of a request's verified tokens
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
    case Role::filter_temperature: return value >= detail::kLeastTemperature && value <= FLT_MAX;
    case Role::repetition_penalty: return value > 0 && value <= FLT_MAX;
    case Role::frequency_penalty:
    case Role::presence_penalty: return value >= -FLT_MAX && value <= FLT_MAX;
    default: return value >= 0 && value <= 1;
  }
}

/// Where a draw's uniform number comes from. Fresh draws have a seed and a step that were made up for this
/// call, which a captured graph would repeat.
enum class Draws : uint8_t { uniform, seeded, fresh };

/// An array's last axis. Element j of a row lies j * stride elements from the row's start.
struct List : Array {
  int64_t length;
  int64_t stride;
};

/// Lets a kernel divide a row's index, which is under 2^32, by a product. It cannot divide by 1.
struct Reciprocal {
  uint64_t times_2_64;

  static Reciprocal of(int64_t divisor) { return {divisor > 1 ? UINT64_MAX / uint64_t(divisor) + 1 : 0}; }

#ifdef __CUDACC__
  [[nodiscard]] __device__ int64_t quotient(int64_t row) const {
    return uint32_t(__umul64hi(uint32_t(row), times_2_64));
  }
#endif
};

struct SampleProblem {
  int32_t length;  // tokens in a row; may be 0
  int32_t top_n;
  int64_t rows;           // at least 1, in row-major order
  int64_t positions;      // the adjacent rows of one request, which take one step after another
  int64_t penalised_ids;  // the most in a row's prompt and history; 0 if no row can have a penalty
  int64_t invalid_token;
  Draws draws;
  bool filters_apart;  // it has a filter_temperature
  Logprobs logprobs;
  float reals[kRealRoles];
  int64_t counts[kCountRoles];
  Reciprocal by_fastest;  // of dims[0]'s extent
  Reciprocal by_positions;
  List lists[kRoles];
  int rank;                                    // at least 1
  BasicDim<kRoles> dims[SOFTLY_MAX_RANK - 1];  // the leading axes, merged where they can be, fastest first

  [[nodiscard]] SOFTLY_INLINE const List& list(Role role) const { return lists[int(role)]; }
  [[nodiscard]] SOFTLY_INLINE bool has(Role role) const { return list(role).dtype != kAbsent; }

  [[nodiscard]] SOFTLY_INLINE int64_t row_offset(Role role, int64_t row) const {
    if (__builtin_expect(rank == 1, 1)) return row * dims[0].stride[int(role)];
#ifdef __CUDA_ARCH__
    if (rank == 2) {
      const int64_t outer = by_fastest.quotient(row);
      return (row - outer * dims[0].extent) * dims[0].stride[int(role)] + outer * dims[1].stride[int(role)];
    }
#endif
    return offset_by_division(role, row);
  }

  /// A kernel runs most of its code once, so what lies in its way costs time even if it is skipped.
#ifdef __CUDACC__
  __host__ __device__ __noinline__
#else
  SOFTLY_INLINE
#endif
      int64_t offset_by_division(Role role, int64_t row) const {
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

  template <class T>
  [[nodiscard]] SOFTLY_INLINE T* element(Role role, int64_t row, int64_t position) const {
    return row_start<T>(role, row) + position * list(role).stride;
  }

  [[nodiscard]] SOFTLY_INLINE int64_t position(int64_t row) const {
    if (positions == 1) return 0;
#ifdef __CUDA_ARCH__
    return row - by_positions.quotient(row) * positions;
#else
    return row % positions;
#endif
  }

  /// A row's own list, which is empty if the call has none.
  [[nodiscard]] SOFTLY_INLINE List table(Role role, int64_t row) const {
    List own = list(role);
    if (own.length == 0) return own;
    own.data = static_cast<char*>(own.data) + row_offset(role, row) * size_of(own.dtype);
    if (role == Role::drafts) own.length = position(row);
    return own;
  }

  /// The draft that a row is to verify. It is negative if there is none.
  [[nodiscard]] SOFTLY_INLINE int64_t drafted(int64_t row) const {
    const List& drafts = list(Role::drafts);
    const int64_t j = position(row);
    return j < drafts.length ? read_count(drafts, row_offset(Role::drafts, row) + j * drafts.stride) : -1;
  }

  // These two write an element of an output, and do nothing if it is absent.

  SOFTLY_INLINE void put_integer(Role role, int64_t row, int64_t position, int64_t value) const {
    if (list(role).dtype == Dtype::i32) *element<int32_t>(role, row, position) = int32_t(value);
    if (list(role).dtype == Dtype::i64) *element<int64_t>(role, row, position) = value;
  }

  SOFTLY_INLINE void put_real(Role role, int64_t row, int64_t position, float value) const {
    if (has(role)) *element<float>(role, row, position) = value;
  }

  [[nodiscard]] bool is_always(Role role, float value) const {
    return !has(role) && reals[int(role)] == value;
  }

  /// A row's value of a parameter, from its array if it has one.
  [[nodiscard]] SOFTLY_INLINE float real(Role role, int64_t row) const {
    return has(role) ? float(read_real(list(role), row_offset(role, row))) : reals[int(role)];
  }
  [[nodiscard]] SOFTLY_INLINE int64_t count(Role role, int64_t row) const {
    return has(role) ? read_count(list(role), row_offset(role, row)) : counts[int(role) - kRealRoles];
  }

  [[nodiscard]] SOFTLY_INLINE uint64_t draw_index(int64_t row) const {
    const int64_t offset = row_offset(Role::draw_index, row);
    return has(Role::draw_index) ? uint32_t(read_count(list(Role::draw_index), offset)) : uint64_t(offset);
  }
};

/// The uniform number u from which a row's token is drawn.
struct Chance {
  bool is_given;
  uint64_t bits;  // of the caller's f32, or u times 2^64

  /// A valid row's token is the first whose running weight exceeds this. `total` is the kept weight.
  [[nodiscard]] SOFTLY_INLINE uint64_t point(uint64_t total) const {
    return is_given ? detail::point_from_uniform(detail::same_bits<float>(uint32_t(bits)), total)
                    : detail::point_from_bits(bits, total);
  }
};

/// What the parameters say about one row.
struct RowSettings {
  bool valid;  // if not, the row gives invalid_token
  float temperature;
  float filter_temperature;
  int32_t top_k;  // the row's length if all tokens are kept
  float top_p;
  float min_p;
  detail::Penalties penalties;
  Chance chance;
};

/// `real(role)` and `count(role)` give the row's values.
template <class Real, class Count>
SOFTLY_INLINE RowSettings row_settings(const SampleProblem& problem, int64_t row, Real real, Count count) {
  float reals[kRealRoles];
  bool valid = true;
  for (int role = 0; role < kRealRoles; ++role) {
    reals[role] = real(Role(role));
    valid = valid && (Role(role) == Role::filter_temperature || is_allowed(Role(role), reals[role]));
  }
  const float temperature = reals[int(Role::temperature)];
  const bool filters_apart = problem.filters_apart && temperature >= detail::kLeastTemperature;
  const float filter_temperature = filters_apart ? reals[int(Role::filter_temperature)] : temperature;
  const int64_t top_k = count(Role::top_k);
  const bool is_given = problem.draws == Draws::uniform;
  return {valid && (!filters_apart || is_allowed(Role::filter_temperature, filter_temperature)),
          temperature,
          filter_temperature,
          top_k > 0 && top_k < problem.length ? int32_t(top_k) : problem.length,
          reals[int(Role::top_p)],
          reals[int(Role::min_p)],
          {reals[int(Role::repetition_penalty)], reals[int(Role::frequency_penalty)],
           reals[int(Role::presence_penalty)]},
          {is_given, is_given ? detail::same_bits<uint32_t>(reals[int(Role::uniform)])
                              : detail::random_bits(count(Role::seed),
                                                    uint64_t(count(Role::step)) + problem.position(row),
                                                    problem.draw_index(row))}};
}

}  // namespace softly::core
