#include "vulkan/softmax/kernels.hpp"

#include <algorithm>
#include <bit>

#include "vulkan/softmax/tuning.hpp"

namespace softly::vulkan {

using core::ceil_div;
using namespace tuning;

int lanes_for(int64_t wanted, int most) {
  return int(std::bit_ceil(uint64_t(std::min<int64_t>(wanted, most))));
}

Rows::Rows(int64_t length, int64_t inner, Dtype input, Dtype output, Form form, const Limits& limits)
    : length_(length),
      inner_(inner),
      input_(input),
      output_(output),
      form_(form),
      most_threads_(limits.threads),
      many_threads_(std::min(limits.threads, kManyThreads)) {
  if (form == Form::plain_softmax && inner == 1 && input != Dtype::f32 &&
      length + slack() > kLongestWeighedOnce)
    form_ = Form::plain_softmax_twice;
}

/// The elements in 16 bytes, or in a pack of the general forms.
int Rows::wide_length() const { return is_general() ? 4 : 16 / core::size_of(input_); }

/// Such rows cannot all be aligned.
bool Rows::is_odd() const { return inner_ == 1 && length_ % wide_length() != 0; }

int Rows::slack() const { return is_odd() && form_ <= Form::plain_softmax_twice ? wide_length() : 0; }

/// That a lane holds.
int Rows::most_packs() const {
  if (is_general()) return kFewPacks;
  if (loads_two_arrays()) return inner_ == 1 && !is_odd() ? kManyPacks : kFewPacks;
  if (form_ == Form::plain_softmax_twice || (slack() > 0 && input_ != Dtype::f32)) return kMostPacks;
  const bool only_most_hold_it =
      length_ > 4 * kManyPacks * kManyThreads && length_ <= 4 * kMostPacks * most_threads_;
  return inner_ == 1 && !is_odd() && only_most_hold_it ? kMostPacks : kManyPacks;
}

int64_t Rows::piece_length(const Teams& teams) const {
  return int64_t{4} * most_packs() * teams.lanes - slack();
}

Teams Rows::teams(int64_t length) const {
  const int64_t packs = ceil_div<int64_t>(length + slack(), 4);
  const int64_t wanted = ceil_div<int64_t>(packs, most_packs());
  if (inner_ > 1) {
    const int most =
        (loads_two_arrays() ? most_threads_ : many_threads_) / lanes_for(inner_, kLeastColumnsAcross);
    return {.lanes = lanes_for(wanted, most), .across = true, .interleaved = true};
  }
  // Single elements coalesce best when they are interleaved, and leave the registers for few packs.
  const int size = core::size_of(input_);
  const int least = is_odd() && slack() == 0 ? lanes_for(ceil_div<int64_t>(packs, kFewPacks), kFewThreads)
                                             : lanes_for(packs * size / 4, least_row_lanes(size, is_odd()));
  const int threads = most_packs() == kMostPacks || loads_two_arrays() ? most_threads_ : many_threads_;
  const bool splits_finely = wanted > threads && length_ <= kLongestFineSplit;
  return {.lanes = std::max(lanes_for(wanted, splits_finely ? kFewThreads : threads), least),
          .across = false,
          .interleaved = is_odd()};
}

Access Rows::best_access() const {
  if (is_general()) return Access::strided;
  const bool may_pair = input_ == output_ && input_ != Dtype::f32 && !loads_two_arrays();
  if (inner_ > 1) return may_pair ? Access::paired : Access::strided;
  if (!is_odd()) return Access::wide;
  return slack() > 0 && input_ == output_ ? Access::shifted : Access::strided;
}

Kernel Rows::kernel(const Teams& teams, Access access, bool split) const {
  const int least_threads = teams.lanes * (teams.across ? lanes_for(inner_, kLeastColumnsAcross) : 1);
  Kernel kernel{input_, output_, std::max(least_threads, many_threads_), most_packs(), form_, access};
  if (is_general() || access == Access::scattered) return kernel;
  const int64_t needed = ceil_div<int64_t>(length_ + slack(), int64_t{4} * teams.lanes);
  const bool few_threads_do = teams.lanes * (teams.across ? kLeastColumnsAcross : 1) <= kFewThreads;
  const bool may_fit = teams.across || (access == Access::shifted && few_threads_do);
  if (may_fit && !split && form_ == Form::plain_softmax) {
    kernel.packs = std::max(kFewPacks, int(core::round_up<int64_t>(needed, 2)));
    kernel.fill = Fill::fitted;
    if (few_threads_do) kernel.threads = kFewThreads;
    return kernel;
  }
  if (teams.across) return kernel;
  if (few_threads_do && needed <= kFewPacks) kernel.packs = kFewPacks;
  if (few_threads_do && (access != Access::strided || kernel.packs == kFewPacks))
    kernel.threads = kFewThreads;
  if (access != Access::strided && teams.lanes == kernel.threads) kernel.fill = Fill::one_team;
  return kernel;
}

/// It asks for the kernels of each eighth of an octave of lengths, and of the odd length just below.
std::set<Kernel> kernels_for(Dtype input, Dtype output, const Limits& limits) {
  std::set<Kernel> kernels;
  const auto add = [&](int64_t length, int64_t inner, Dtype from, Dtype to, Form form) {
    const Rows rows(length, inner, from, to, form, limits);
    const Teams teams = rows.teams(length);
    for (const Access access : {rows.best_access(), Access::strided, Access::scattered})
      kernels.insert(rows.kernel(teams, access, length > rows.piece_length(teams)));
    kernels.insert(rows.kernel(rows.teams(1), Access::strided, true));  // where a binding holds little of it
  };
  for (int64_t length = 8; length <= 2 * kLongestFineSplit;
       length += std::max<int64_t>(std::bit_floor(uint64_t(length)) / 8, 8)) {
    for (const Form form : {Form::plain_softmax, Form::plain_logarithm, Form::plain_gradient, Form::masked}) {
      if (form == Form::plain_gradient && input != output) continue;
      for (const int64_t inner : {1, 2, kLeastColumnsAcross}) add(length, inner, input, output, form);
      add(length - 1, 1, input, output, form);
    }
  }
  add(1, 1, input, output, Form::general);
  add(1, 1, output, input, Form::gradient_from_result);
  add(1, 1, input, input, Form::gradient_from_logits);
  return kernels;
}

}  // namespace softly::vulkan
