#include "sampling/fixture.hpp"

#include <cfloat>
#include <cstring>
#include <deque>
#include <random>

#include "core/layout.hpp"
#include "core/problem.hpp"
#include "harness/staged_array.hpp"
#include "sampling/reference.hpp"

namespace softly::test {
namespace {

/// Calls visit(index, address) for each element of an array's image, in row-major order.
template <class Visit>
void for_each_element(StagedArray& array, const Values& values, Visit visit) {
  const Shape strides = values.arrangement.strides(values.shape);
  const int64_t size = core::size_of(values.dtype);
  Shape position(strides.size());
  for (int64_t index = 0, offset = 0, count = count_of(values.shape); index < count; ++index) {
    visit(index, static_cast<std::byte*>(array.image()) + offset * size);
    for (size_t axis = strides.size(); axis-- > 0; position[axis] = 0) {
      offset += strides[axis];
      if (++position[axis] < values.shape[axis]) break;
      offset -= strides[axis] * values.shape[axis];
    }
  }
}

/// Puts a call's arrays in a back end's memory, runs it, and reads the results.
class SampleRunner {
 public:
  explicit SampleRunner(Backend backend) : backend_(backend) {}

  Samples run(const SampleCall& call, bool with_details) {
    inputs_ = 0;
    outputs_.clear();
    set_num_threads(call.threads);
    const ConstView logits = input(call.logits);
    const Sampling sampling = stage_sampling(call);
    const auto output = [&](Dtype dtype, std::optional<int64_t> last = {}) {
      Shape shape = call.batch();
      if (last) shape.push_back(*last);
      return stage_output(dtype, shape, call.output_step);
    };
    const View tokens = output(call.ids);
    if (with_details) {
      Details details{call.logprobs,
                      output(Dtype::f32),
                      output(call.ids),
                      output(call.ids, call.tops()),
                      output(Dtype::f32, call.tops()),
                      output(Dtype::f32, call.length())};
      if (!call.has_probs) details.probs.reset();
      sample_details(logits, tokens, details, sampling, target_of(backend_));
    } else {
      sample(logits, tokens, sampling, target_of(backend_));
    }
    for (size_t i = 0; i < inputs_; ++i) EXPECT_EQ(arrays_[i].first_change(), std::nullopt) << "input " << i;
    if (!with_details) return {fetch<int64_t>(0), {}, {}, {}, {}, {}};
    return {fetch<int64_t>(0), fetch<double>(1), fetch<int64_t>(2),
            fetch<int64_t>(3), fetch<double>(4), fetch<double>(5)};
  }

  std::vector<int64_t> verify(const SampleCall& call, const Drafts& drafts) {
    inputs_ = 0;
    outputs_.clear();
    const Sampling sampling = stage_sampling(call);
    verify_draft({.logits = input(call.logits),
                  .draft_tokens = input(drafts.tokens),
                  .draft_logits = drafts.logits ? std::optional(input(*drafts.logits)) : std::nullopt,
                  .tokens = stage_output(call.ids, call.batch(), call.output_step),
                  .count = stage_output(call.ids, {call.batch()[0]}, call.output_step)},
                 sampling, target_of(backend_));
    std::vector<int64_t> all = fetch<int64_t>(0);
    for (const int64_t count : fetch<int64_t>(1)) all.push_back(count);
    return all;
  }

 private:
  StagedArray& lay_out(size_t index, const Values& values, std::byte filler) {
    if (index == arrays_.size()) arrays_.emplace_back(backend_);
    arrays_[index].lay_out(values.dtype, values.shape, values.arrangement, filler);
    return arrays_[index];
  }

  static View view_of(const StagedArray& array, const Values& values) {
    array.upload();
    return {array.data(), values.dtype, values.shape, values.arrangement.strides(values.shape)};
  }

  ConstView input(const Values& values) {
    StagedArray& array = lay_out(inputs_++, values, kNanByte);
    for_each_element(array, values, [&](int64_t index, std::byte* address) {
      std::memcpy(address, &values.elements[index], core::size_of(values.dtype));
    });
    return view_of(array, values);
  }

  Sampling stage_sampling(const SampleCall& call) {
    const auto real = [&](const Values& v) { return v.is_number ? PerRow<double>(v.real(0)) : input(v); };
    const auto count = [&](const Values& v) {
      return v.is_number ? PerRow<int64_t>(v.integer(0)) : input(v);
    };
    const auto list = [&](const std::optional<Values>& v) {
      return v ? std::optional(input(*v)) : std::nullopt;
    };
    Sampling sampling{real(call.temperature),
                      count(call.top_k),
                      real(call.top_p),
                      real(call.min_p),
                      list(call.bias),
                      list(call.allowed),
                      list(call.prompt),
                      list(call.history),
                      real(call.repetition_penalty),
                      real(call.frequency_penalty),
                      real(call.presence_penalty)};
    if (call.uniform) sampling.uniform = real(*call.uniform);
    if (call.seed && !call.uniform) sampling.seed = count(*call.seed);
    if (call.step && !call.uniform) sampling.step = count(*call.step);
    sampling.invalid_token = call.invalid_token;
    sampling.bias_ids = list(call.bias_ids);
    sampling.bias_values = list(call.bias_values);
    if (call.filter_temperature) sampling.filter_temperature = real(*call.filter_temperature);
    sampling.row = list(call.row);
    return sampling;
  }

  View stage_output(Dtype dtype, const Shape& shape, int64_t step) {
    Values& values = outputs_.emplace_back(Values{dtype, shape, {}, {.steps = Shape(shape.size(), 1)}});
    if (!shape.empty()) values.arrangement.steps.back() = step;
    return view_of(lay_out(inputs_ + outputs_.size() - 1, values, kPoisonByte), values);
  }

  template <class T>
  std::vector<T> fetch(size_t output) {
    const Values& values = outputs_[output];
    StagedArray& array = arrays_[inputs_ + output];
    array.download();
    std::vector<T> result(count_of(values.shape));
    const auto take = [&]<class Element>(Element element) {
      for_each_element(array, values, [&](int64_t index, std::byte* address) {
        std::memcpy(&element, address, sizeof element);
        std::fill_n(address, sizeof element, kPoisonByte);
        result[index] = T(element);
      });
    };
    values.dtype == Dtype::f32   ? take(float{})
    : values.dtype == Dtype::i32 ? take(int32_t{})
                                 : take(int64_t{});
    EXPECT_EQ(array.first_stray(), std::nullopt) << "output " << output;
    return result;
  }

  Backend backend_;
  std::deque<StagedArray> arrays_;  // the inputs, then the outputs
  size_t inputs_ = 0;
  std::vector<Values> outputs_;
};

auto* const runners = Checkers<SampleRunner>::add();

/// Reports the first value that is further from its reference than bound(reference).
template <class Bound>
void expect_near(const char* name, const std::vector<double>& got, const std::vector<double>& expected,
                 Bound bound) {
  ASSERT_EQ(got.size(), expected.size());
  for (size_t i = 0; i < got.size(); ++i) {
    const double exact = std::abs(expected[i]) > FLT_MAX ? expected[i] * INFINITY : expected[i];
    const bool near = std::isfinite(exact) ? std::abs(got[i] - exact) <= bound(exact)
                                           : got[i] == exact || (std::isnan(got[i]) && std::isnan(exact));
    if (!near) FAIL() << name << "[" << i << "] is " << got[i] << "; it should be " << exact;
  }
}

}  // namespace

std::vector<int64_t> Sampler::tokens(const SampleCall& call) {
  return runners->of(backend()).run(call, false).tokens;
}

Samples Sampler::details(const SampleCall& call) { return runners->of(backend()).run(call, true); }

std::vector<int64_t> Sampler::verified(const SampleCall& call, const Drafts& drafts, Backend on) {
  return runners->of(on).verify(call, drafts);
}

void Sampler::check(const SampleCall& call) {
  if (HasFailure()) return;  // which keeps the report short
  SCOPED_TRACE(describe_array(call.logits.dtype, call.logits.shape, call.logits.arrangement));
  const Samples expected = reference_samples(call);
  EXPECT_EQ(tokens(call), expected.tokens);
  const auto log_bound = [slack = 16 + 2 * std::log2(std::max<int64_t>(call.length(), 1))](double exact) {
    return (slack + 2 * std::abs(exact)) * FLT_EPSILON;
  };
  const auto check_details = [&](const Samples& got) {
    EXPECT_EQ(got.tokens, expected.tokens);
    EXPECT_EQ(got.rank, expected.rank);
    EXPECT_EQ(got.top_tokens, expected.top_tokens);
    expect_near("logprob", got.logprob, expected.logprob, log_bound);
    expect_near("top_logprobs", got.top_logprobs, expected.top_logprobs, log_bound);
  };
  const Samples got = details(call);
  check_details(got);
  expect_near("probs", got.probs, expected.probs, [](double exact) { return 1.01 * FLT_EPSILON * exact; });
  if (backend() != Backend::cuda) return;
  SCOPED_TRACE("without probs, so that its rows may be streamed");
  SampleCall lighter = call;
  lighter.has_probs = false;
  check_details(details(lighter));
}

Row spread_row(Spread spread, int64_t length, uint64_t seed) {
  std::mt19937_64 random(seed);
  Row row(length);
  for (double& value : row) {
    // The standard's distributions differ between libraries. This sum of four uniforms is nearly normal.
    const uint64_t bits = random();
    const double normal =
        double((bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48)) / 37837 -
        3.464;
    switch (spread) {
      case Spread::peaked: value = random() % length < 12 ? 18 + 2 * normal : 2 * normal; break;
      case Spread::flat: value = normal / 100; break;
      case Spread::equal: value = std::copysign(0, normal); break;
      case Spread::tied: value = std::round(normal); break;
      case Spread::masked: value = random() % 16 == 0 ? 3 * normal : -kInf; break;
      case Spread::wide: value = 40 * normal; break;
      default: value = 3 * normal;
    }
  }
  if (spread == Spread::rising || spread == Spread::falling) std::ranges::sort(row);
  if (spread == Spread::falling) std::ranges::reverse(row);
  return row;
}

Values spread_logits(const Shape& shape, const std::vector<Spread>& spreads, Dtype dtype) {
  Row all;
  for (size_t row = 0; std::ssize(all) < count_of(shape); ++row) {
    const Row one = spread_row(spreads[row % spreads.size()], shape.back(), row);
    all.insert(all.end(), one.begin(), one.end());
  }
  return reals(all, dtype, shape);
}

Values repeated(const Row& row, int64_t rows) {
  const Values one = reals(row);
  Values all{one.dtype, {rows, std::ssize(row)}, {}, {.steps = {0, 1}}};
  for (int64_t r = 0; r < rows; ++r)
    all.elements.insert(all.elements.end(), one.elements.begin(), one.elements.end());
  return all;
}

SOFTLY_INSTANTIATE(any, Sampler, settings(Dtype::f32));

}  // namespace softly::test
