#include "sampling/reference.hpp"

#include <softly/detail/weight.hpp>

#include <array>
#include <numeric>

namespace softly::test {
namespace {

using Wide = unsigned __int128;
using Logits = std::vector<float>;

/// share * total, rounded down and up.
std::pair<uint64_t, uint64_t> share_of(float share, uint64_t total) {
  int exponent = 0;
  Wide down = Wide(std::ldexp(std::frexp(share, &exponent), 24)) * total;
  Wide up = down;
  for (; exponent < 24; ++exponent) {
    down /= 2;
    up = (up + 1) / 2;
  }
  return {down, up};
}

uint64_t philox_bits(uint64_t seed, uint64_t step, uint32_t row) {
  std::array<uint32_t, 4> x{uint32_t(step), uint32_t(step >> 32), row, 0};
  for (uint32_t round = 0; round < 10; ++round) {
    const uint64_t a = x[0] * 0xD2511F53ULL;
    const uint64_t b = x[2] * 0xCD9E8D57ULL;
    x = {uint32_t(b >> 32 ^ x[1] ^ (seed + round * 0x9E3779B9ULL)), uint32_t(b),
         uint32_t(a >> 32 ^ x[3] ^ ((seed >> 32) + round * 0xBB67AE85ULL)), uint32_t(a)};
  }
  return uint64_t{x[0]} << 32 | x[1];
}

/// NaN ranks as -inf.
std::vector<int32_t> ranking(const Logits& z) {
  std::vector<std::pair<float, int32_t>> pairs(z.size());
  for (size_t id = 0; id < z.size(); ++id) pairs[id] = {std::isnan(z[id]) ? INFINITY : -z[id], id};
  std::ranges::sort(pairs);
  std::vector<int32_t> order(z.size());
  std::ranges::transform(pairs, order.begin(), &std::pair<float, int32_t>::second);
  return order;
}

class RowReference {
 public:
  RowReference(const SampleCall& call, int64_t row)
      : call_(call), batch_(call.batch()), row_(row), n_(call.length()) {}

  void add_to(Samples& samples) const {
    const Logits raw = list(call_.logits);
    const Logits z = adjusted(raw);
    if (!is_valid(z)) return add_invalid(samples);

    const std::vector<int32_t> order = ranking(z);
    const bool greedy = real(call_.temperature) < 1e-30F || z[order[0]] == INFINITY;
    std::vector<uint64_t> weights(n_);
    std::vector<char> kept(n_);
    weights[order[0]] = 1;
    kept[order[0]] = 1;
    if (!greedy) filter(z, order, weights, kept);
    const uint64_t total = std::reduce(weights.begin(), weights.end());
    const int64_t token = draw(weights, total);
    samples.tokens.push_back(token);
    for (const uint64_t weight : weights) samples.probs.push_back(double(weight) / double(total));

    if (call_.logprobs == Logprobs::raw) return add_details(samples, token, raw, ranking(raw), 1, {});
    if (call_.logprobs == Logprobs::tempered && !greedy) kept.clear();
    add_details(samples, token, z, order, greedy ? 0 : real(call_.temperature), kept);
  }

 private:
  /// The row's row-major index along the leading axes that `picks`, given the extent of `values` there.
  template <class Picks>
  [[nodiscard]] int64_t index_along(const Shape& extents, Picks picks) const {
    int64_t index = 0;
    int64_t unit = 1;
    int64_t rest = row_;
    for (size_t axis = batch_.size(); axis-- > 0; rest /= batch_[axis]) {
      if (!picks(extents.empty() ? 1 : extents[axis])) continue;
      index += rest % batch_[axis] * unit;
      unit *= batch_[axis];
    }
    return index;
  }

  [[nodiscard]] int64_t place(const Shape& extents) const {
    return index_along(extents, [](int64_t extent) { return extent != 1; });
  }
  [[nodiscard]] float real(const Values& values) const { return float(values.real(place(values.shape))); }
  [[nodiscard]] int64_t integer(const Values& values) const { return values.integer(place(values.shape)); }
  [[nodiscard]] int64_t start(const Values& lists) const {
    return lists.shape.size() == 1 ? 0 : place(lists.shape) * lists.shape.back();
  }

  [[nodiscard]] Logits list(const Values& lists) const {
    Logits result(n_);
    for (int64_t id = 0, first = start(lists); id < n_; ++id) {
      result[id] = float(lists.real(first + (lists.shape.back() == 1 ? 0 : id)));
    }
    return result;
  }

  [[nodiscard]] std::vector<int> counts(const std::optional<Values>& table) const {
    std::vector<int> result(n_);
    for (int64_t i = 0, first = table ? start(*table) : 0; table && i < table->shape.back(); ++i) {
      const int64_t id = table->integer(first + i);
      if (id >= 0 && id < n_) ++result[id];
    }
    return result;
  }

  [[nodiscard]] Logits adjusted(Logits z) const {
    if (call_.bias) std::ranges::transform(z, list(*call_.bias), z.begin(), std::plus{});
    for (int64_t i = 0; call_.bias_ids && i < call_.bias_ids->shape.back(); ++i) {
      const int64_t id = call_.bias_ids->integer(start(*call_.bias_ids) + i);
      if (id >= 0 && id < n_) z[id] += float(call_.bias_values->real(start(*call_.bias_values) + i));
    }
    const std::vector<int> prompt = counts(call_.prompt);
    const std::vector<int> history = counts(call_.history);
    const float repetition = real(call_.repetition_penalty);
    const float frequency = real(call_.frequency_penalty);
    const float presence = real(call_.presence_penalty);
    for (int64_t id = 0; id < n_; ++id) {
      if (prompt[id] + history[id] > 0) z[id] = z[id] > 0 ? z[id] / repetition : z[id] * repetition;
      if (history[id] > 0) z[id] = std::fma(-frequency, float(history[id]), z[id]) - presence;
    }
    if (!call_.allowed) return z;
    const Values& mask = *call_.allowed;
    for (int64_t id = 0, first = start(mask), size = mask.shape.back(); id < n_; ++id) {
      const bool allowed = mask.dtype == Dtype::boolean
                               ? mask.integer(first + (size == 1 ? 0 : id)) != 0
                               : id / 32 < size && (mask.integer(first + id / 32) >> id % 32 & 1) != 0;
      if (!allowed) z[id] = -INFINITY;
    }
    return z;
  }

  [[nodiscard]] bool is_valid(const Logits& z) const {
    const auto finite = [&](const Values& values) { return std::isfinite(real(values)); };
    const auto share = [&](const Values& values) { return real(values) >= 0 && real(values) <= 1; };
    return finite(call_.temperature) && real(call_.temperature) >= 0 && finite(call_.repetition_penalty) &&
           real(call_.repetition_penalty) > 0 && finite(call_.frequency_penalty) &&
           finite(call_.presence_penalty) && share(call_.top_p) && share(call_.min_p) &&
           (!call_.filter_temperature || real(call_.temperature) < 1e-30F ||
            (finite(*call_.filter_temperature) && real(*call_.filter_temperature) >= 1e-30F)) &&
           (!call_.uniform || share(*call_.uniform)) &&
           std::ranges::none_of(z, [](float value) { return std::isnan(value); }) &&
           std::ranges::any_of(z, [](float value) { return value > -INFINITY; });
  }

  void filter(const Logits& z, const std::vector<int32_t>& order, std::vector<uint64_t>& weights,
              std::vector<char>& kept) const {
    const detail::Weigher weigher(z[order[0]], real(call_.filter_temperature.value_or(call_.temperature)));
    const detail::Weigher for_the_draw(z[order[0]], real(call_.temperature));
    const int64_t k = integer(call_.top_k) <= 0 ? n_ : std::min(integer(call_.top_k), n_);
    for (int64_t i = 0; i < k; ++i) weights[order[i]] = weigher.weight(z[order[i]]);
    const bool all = real(call_.top_p) == 1;
    const uint64_t nucleus = share_of(real(call_.top_p), std::reduce(weights.begin(), weights.end())).second;
    const uint64_t least = share_of(real(call_.min_p), std::ranges::max(weights)).second;
    uint64_t before = 0;
    for (int64_t i = 0; i < k; ++i) {
      uint64_t& weight = weights[order[i]];
      const bool stays = i == 0 || ((all || before < nucleus) && weight >= least);
      kept[order[i]] = char(stays);
      before += weight;
      weight = stays ? for_the_draw.weight(z[order[i]]) : 0;
    }
  }

  [[nodiscard]] int64_t draw(const std::vector<uint64_t>& weights, uint64_t total) const {
    uint64_t point = 0;
    if (call_.uniform) {
      point = share_of(real(*call_.uniform), total).first;
    } else {
      const int64_t row = index_along(call_.seed->shape, [](int64_t extent) { return extent == 1; });
      point = uint64_t(Wide{philox_bits(integer(*call_.seed), integer(*call_.step), uint32_t(row))} * total >>
                       64);
    }
    int64_t last = -1;
    uint64_t running = 0;
    for (int64_t id = 0; id < n_ && running <= point; ++id) {
      running += weights[id];
      if (weights[id] > 0) last = id;
    }
    return last;
  }

  /// An empty `kept` keeps all. A temperature of 0 gives what is kept all the probability.
  void add_details(Samples& samples, int64_t token, const Logits& z, const std::vector<int32_t>& order,
                   double temperature, const std::vector<char>& kept) const {
    const auto exponent = [&](int64_t id) {
      if (!kept.empty() && kept[id] == 0) return -double(INFINITY);
      return temperature == 0 ? 0 : (double{z[id]} - z[order[0]]) / temperature;
    };
    double others = exponent(order[0]);  // 0, or NaN beside +inf
    for (int64_t i = 1; i < n_; ++i) others += std::exp(exponent(order[i]));
    samples.logprob.push_back(exponent(token) - std::log1p(others));
    samples.rank.push_back(std::ranges::find(order, token) - order.begin() + 1);
    for (int64_t i = 0; i < call_.tops(); ++i) {
      samples.top_tokens.push_back(order[i]);
      samples.top_logprobs.push_back(exponent(order[i]) - std::log1p(others));
    }
  }

  void add_invalid(Samples& samples) const {
    samples.tokens.push_back(call_.invalid_token);
    samples.logprob.push_back(NAN);
    samples.rank.push_back(-1);
    samples.top_tokens.insert(samples.top_tokens.end(), call_.tops(), -1);
    samples.top_logprobs.insert(samples.top_logprobs.end(), call_.tops(), NAN);
    samples.probs.insert(samples.probs.end(), n_, NAN);
  }

  const SampleCall& call_;
  Shape batch_;
  int64_t row_;
  int64_t n_;
};

}  // namespace

Samples reference_samples(const SampleCall& call) {
  Samples samples;
  for (int64_t row = 0; row < call.rows(); ++row) RowReference(call, row).add_to(samples);
  return samples;
}

}  // namespace softly::test
