#include "losses/call.hpp"

#include <gtest/gtest.h>

#include <deque>

#include "harness/operand.hpp"

namespace softly::test {
namespace {

Shape joined(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

class Runner {
 public:
  Runner(const LossCall& call, Backend backend)
      : call_(call),
        backend_(backend),
        inner_(std::max<int64_t>(call.inner, 1)),
        batch_(call.inner > 0 ? Shape{call.count() / inner_, inner_} : Shape{call.count()}),
        ids_shape_(call.ids_per_row() == 1 ? batch_ : joined(batch_, {call.ids_per_row()})),
        state_shape_(joined(batch_, {loss_state_length(call.ids_per_row())})) {}

  LossValues run() {
    set_num_threads(call_.threads);
    std::vector<Shard> shards;
    int64_t start = 0;
    for (const int64_t width : call_.shards.empty() ? Shape{call_.length()} : call_.shards) {
      shards.push_back(make_shard(start, width));
      start += width;
    }
    Operand& result = output(call_.stats || call_.reduction == Reduction::none ? ids_shape_ : Shape{});
    Operand& entropy = output(batch_);
    Operand& logsumexp = output(batch_);
    const Results results{result.view(), entropy.view(), logsumexp.view()};
    const View state = output(state_shape_).view();

    if (!call_.shards.empty()) {
      merge(shards, state);
      invoke(shards.back(), results, false, std::nullopt, state);
      for (const Shard& shard : shards) invoke(shard, {}, true, std::nullopt, state);
    } else if (call_.from_state) {
      invoke(shards[0], results, false, state, std::nullopt);
      invoke(shards[0], {}, true, std::nullopt, state);
    } else {
      invoke(shards[0], results, true, std::nullopt, std::nullopt);
    }

    LossValues values{result.collect(), {}, {}, Row(call_.count() * call_.length())};
    if (call_.stats) {
      values.entropy = entropy.collect();
      values.logsumexp = logsumexp.collect();
    }
    for (const Shard& shard : shards) collect_gradient(shard, values.gradient);
    for (Operand* input : inputs_) input->expect_unchanged();
    return values;
  }

 private:
  struct Shard {
    int64_t start;
    int64_t width;
    Operand& logits;
    Operand& gradient;
  };

  struct Results {
    std::optional<View> result, entropy, logsumexp;
  };

  Operand& output(const Shape& shape) {
    return operands_.emplace_back(backend_, call_.working_type(), shape, Arrangement{}, kPoisonByte);
  }

  std::optional<ConstView> input(const Row& values, const Shape& shape, std::optional<Dtype> dtype = {}) {
    if (values.empty() && count_of(shape) > 0) return std::nullopt;
    Operand& operand = operands_.emplace_back(backend_, dtype.value_or(call_.working_type()), shape,
                                              Arrangement{}, kNanByte);
    operand.set(values);
    inputs_.push_back(&operand);
    return operand.view();
  }

  /// Calls visit(index in a shard, row, class).
  void for_each_element(int64_t start, int64_t width, auto visit) const {
    for (int64_t row = 0; row < call_.count(); ++row) {
      const int64_t first = row / inner_ * width * inner_ + row % inner_;
      for (int64_t j = 0; j < width; ++j) visit(first + j * inner_, row, start + j);
    }
  }

  Shard make_shard(int64_t start, int64_t width) {
    Shape shape = batch_;
    shape.insert(shape.begin() + 1, width);
    Row values(count_of(shape));
    for_each_element(start, width, [&](int64_t index, int64_t row, int64_t id) {
      values[index] = id < call_.length() ? call_.rows[row][id] : kNan;
    });
    Operand& logits = operands_.emplace_back(backend_, call_.dtype, shape, call_.logits, kNanByte);
    logits.set(values);
    if (call_.in_place) return {start, width, logits, logits};
    inputs_.push_back(&logits);
    return {start, width, logits,
            operands_.emplace_back(backend_, call_.dtype, shape, call_.gradient, kPoisonByte)};
  }

  void collect_gradient(const Shard& shard, Row& gradient) const {
    const Row values = shard.gradient.collect();
    for_each_element(shard.start, shard.width, [&](int64_t index, int64_t row, int64_t id) {
      if (id < call_.length()) {
        gradient[row * call_.length() + id] = values[index];
      } else if (values[index] != 0) {
        ADD_FAILURE() << "the padding of row " << row << " has gradient " << values[index];
      }
    });
  }

  void merge(const std::vector<Shard>& shards, const View& merged) {
    const View states = output(joined({std::ssize(shards)}, state_shape_)).view();
    auto* slot = static_cast<std::byte*>(states.c_array().data);
    for (size_t i = 0; i < shards.size(); ++i) {
      const Shard& shard = shards[call_.merges_backwards ? shards.size() - 1 - i : i];
      invoke(shard, {}, false, View(slot, call_.working_type(), state_shape_), std::nullopt);
      slot += count_of(state_shape_) * core::size_of(call_.working_type());
    }
    merge_loss_states(states, merged, target_of(backend_));
  }

  void invoke(const Shard& shard, const Results& results, bool writes_gradient,
              const std::optional<View>& to_state, const std::optional<ConstView>& from_state) {
    const ConstView ids = *input({call_.ids.begin(), call_.ids.end()}, ids_shape_, call_.id_type);
    const auto gradient = writes_gradient ? std::optional(shard.gradient.view()) : std::nullopt;
    const auto upstream = [&](const Row& values, const Shape& shape) {
      return writes_gradient ? input(values, shape) : std::nullopt;
    };
    const auto or_one = [](const std::optional<ConstView>& array) {
      return array ? PerRow<double>(*array) : PerRow<double>(1);
    };
    const int64_t vocab_size = call_.shards.empty() ? 0 : call_.length();
    if (call_.stats) {
      const PerRow<double> temperature = call_.temperature.size() == 1
                                             ? PerRow<double>(call_.temperature[0])
                                             : or_one(input(call_.temperature, batch_));
      return token_stats(
          {shard.logits.view(), ids, results.result, results.entropy, results.logsumexp, gradient,
           upstream(call_.upstream, ids_shape_), upstream(call_.entropy_upstream, batch_),
           upstream(call_.logsumexp_upstream, batch_), to_state, from_state},
          {call_.softcap, temperature, kIgnored, shard.start, vocab_size}, target_of(backend_));
    }
    const Shape loss_shape = call_.reduction == Reduction::none ? batch_ : Shape{};
    cross_entropy({shard.logits.view(), ids, results.result, gradient,
                   or_one(upstream(call_.upstream, loss_shape)), to_state, from_state},
                  {1, call_.reduction, input(call_.weight, {call_.length()}), kIgnored, call_.label_smoothing,
                   call_.z_loss, call_.scale, call_.softcap, call_.divisor, shard.start, vocab_size},
                  target_of(backend_));
  }

  const LossCall& call_;
  Backend backend_;
  int64_t inner_;
  Shape batch_;
  Shape ids_shape_;
  Shape state_shape_;
  std::deque<Operand> operands_;
  std::vector<Operand*> inputs_;
};

}  // namespace

LossValues run(const LossCall& call, Backend backend) { return Runner(call, backend).run(); }

}  // namespace softly::test
