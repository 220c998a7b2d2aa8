#include "harness/scenario_checker.hpp"

#include <map>
#include <utility>

#include "harness/fault.hpp"
#include "harness/gradient_reference.hpp"

namespace softly::test {
namespace {

using Table = std::vector<Bits>;
using Outputs = std::map<Slot, Table>;

/// One scenario in a back end's memory, with the reference of each row.
template <class Real>
class Trial {
 public:
  Trial(const Scenario& scenario, Backend backend, std::deque<RowArray>& arrays)
      : scenario_(scenario),
        call_(scenario.call),
        backend_(backend),
        arrays_(arrays),
        length_(call_.row_length()),
        rows_(count_of(call_.out_shape(Operation::logsumexp)), {.dtype = call_.dtype, .x = {}}) {
    const Result any{Operation::softmax, call_.dtype};  // x and the options are the same for every result
    for (const Slot slot : {kScale, kBiasScale, kWhere, kLengths, kQueryStart, kSink}) {
      if (scenario.fields[slot]) stage(slot, any, from(scenario.fields[slot]->values));
    }
    for (int64_t row = 0; row < std::ssize(rows_); ++row) read_options(row);
    stage(kX, any, from(scenario.x));
    if (scenario.fields[kBias]) stage(kBias, any, from(scenario.fields[kBias]->values));
    references_.reserve(rows_.size());
    for (int64_t row = 0; row < std::ssize(rows_); ++row) {
      rows_[row].x = arrays_[kX].row(row);
      if (scenario.fields[kBias]) rows_[row].bias = arrays_[kBias].row(row);
      references_.emplace_back(rows_[row]);
    }
  }

  Outputs run(Result result) {
    if (std::exchange(x_is_lost_, false)) stage(kX, result, from(scenario_.x));
    if (scenario_.gradient) stage_gradient_inputs(result);
    Outputs outputs;
    std::vector<Slot> inputs;
    Addresses addresses{};
    for (int index = 0; index < kSlotCount; ++index) {
      const auto slot = Slot(index);
      const std::optional<ArrayForm> form = scenario_.form(slot, result);
      if (!form) continue;
      if (scenario_.gradient ? slot < kXGradient || slot > kSinkGradient : slot != kOut) {
        inputs.push_back(slot);
      } else if (outputs[slot]; scenario_.home(slot, result) == slot) {
        arrays_[slot].lay_out(call_, *form, is_per_row(slot, result), kPoisonByte);
        arrays_[slot].staged().upload();
      } else {
        std::erase(inputs, scenario_.home(slot, result));
        x_is_lost_ = scenario_.home(slot, result) == kX;
        continue;
      }
      addresses[slot] = arrays_[slot].staged().data();
    }
    scenario_.run(result, addresses, backend_);
    for (auto& [slot, table] : outputs) table = arrays_[scenario_.home(slot, result)].collect(name_of(slot));
    for (const Slot slot : inputs) {
      if (const auto byte = arrays_[slot].staged().first_change())
        fault("the memory of ", name_of(slot), " changed, at byte ", *byte, " from its data");
    }
    return outputs;
  }

  /// `outputs` are those of the latest run.
  void verify(const Outputs& outputs, Result result) const {
    if (scenario_.gradient) return verify_gradient(outputs, result);
    const int64_t length = result.operation == Operation::logsumexp ? 1 : length_;
    for (int64_t row = 0; row < std::ssize(rows_); ++row) {
      verify_row(kOut, result.dtype, std::span(outputs.at(kOut)).subspan(row * length, length), row,
                 [&](int64_t j) { return references_[row].expected(result.operation, j); });
    }
  }

 private:
  [[nodiscard]] auto from(const Values& values) const {
    return [&values, first = scenario_.first_row](int64_t row, int64_t j) { return values(first + row, j); };
  }

  static bool is_per_row(Slot slot, Result result) {
    if (slot == kOut || slot == kOutGradient) return result.operation == Operation::logsumexp;
    return slot != kX && slot != kXGradient && slot != kBias && slot != kBiasGradient && slot != kWhere;
  }

  template <class Value>
  void stage(Slot slot, Result result, Value value) {
    const bool per_row = is_per_row(slot, result);
    arrays_[slot].lay_out(call_, *scenario_.form(slot, result), per_row, kNanByte);
    arrays_[slot].fill(value, [&](int64_t row, int64_t j) { return per_row || rows_[row].keeps(j); });
  }

  void stage_gradient_inputs(Result result) {
    const bool from_result = result.operation != Operation::logsumexp;
    if (from_result) {
      stage(kOut, result, [&](int64_t row, int64_t j) {
        return double(references_[row].expected(result.operation, j).value);
      });
    }
    stage(kOutGradient, result, from(scenario_.backward.upstream));
    y_.resize(rows_.size());
    dy_.resize(rows_.size());
    for (int64_t row = 0; row < std::ssize(rows_); ++row) {
      if (from_result) y_[row] = arrays_[kOut].row(row);
      dy_[row] = arrays_[kOutGradient].row(row);
    }
  }

  template <class Number>
  [[nodiscard]] long double option(Slot slot, int64_t row, Number number) const {
    return scenario_.fields[slot] ? arrays_[slot].row(row)[0] : static_cast<long double>(number);
  }

  /// Counts are added as long doubles, which hold any int64_t and cannot overflow.
  void read_options(int64_t row) {
    const Options& options = call_.options;
    RowInput& input = rows_[row];
    input.scale = double(option(kScale, row, options.scale.value));
    input.softcap = options.softcap;
    input.bias_scale = double(option(kBiasScale, row, options.bias_scale.value));
    if (scenario_.has_sink()) input.sink = double(option(kSink, row, options.sink.value_or(0).value));
    input.exact_logits = scenario_.exact_logits;

    const bool causal = options.causal || options.window > 0;
    const bool masks = causal || options.lengths || scenario_.fields[kLengths] || scenario_.fields[kWhere] ||
                       scenario_.fields[kBias];
    input.empty_is_zero = options.empty == Empty::automatic ? masks : options.empty == Empty::zero;
    long double first = 0;
    long double last = option(kLengths, row, options.lengths.value_or(length_).value) - 1;
    if (causal) {
      const int64_t queries = call_.shape[call_.rank() - 2];
      const long double diagonal =
          row % queries + option(kQueryStart, row, options.query_start.value_or(length_ - queries).value);
      last = std::min(last, diagonal);
      if (options.window > 0) first = diagonal - options.window + 1;
    }
    const Row where = scenario_.fields[kWhere] ? arrays_[kWhere].row(row) : Row(length_, 1);
    input.kept.resize(length_);
    for (int64_t j = 0; j < length_; ++j) input.kept[j] = char(where[j] != 0 && j >= first && j <= last);
  }

  /// The gradient of an option, and which of its elements each of x's adds to.
  struct Sums {
    Offsets offsets;
    std::vector<GradientSum<Real>> sums;
  };

  [[nodiscard]] Sums sums_for(Slot slot, Result result) const {
    const std::optional<ArrayForm> form = scenario_.form(slot, result);
    if (!form) return {};
    Arrangement rows_first;
    for (const bool in_row : {false, true}) {
      for (int axis = 0; axis < call_.rank(); ++axis) {
        if (call_.in_row(axis) == in_row) rows_first.order.push_back(axis);
      }
    }
    return {{call_, form->shape, rows_first}, std::vector<GradientSum<Real>>(count_of(form->shape))};
  }

  void verify_gradient(const Outputs& outputs, Result result) const {
    Sums bias = sums_for(kBiasGradient, result);
    Sums sink = sums_for(kSinkGradient, result);
    for (int64_t row = 0; row < std::ssize(rows_); ++row) {
      const GradientReference<Real> reference(result.operation, rows_[row], references_[row], y_[row],
                                              dy_[row]);
      verify_row(kXGradient, call_.dtype, std::span(outputs.at(kXGradient)).subspan(row * length_, length_),
                 row, [&](int64_t j) {
                   const Expected<Real> dz = reference.of_logit(j);
                   if (!bias.sums.empty())
                     bias.sums[bias.offsets.rows[row] + bias.offsets.positions[j]].add(dz,
                                                                                       rows_[row].bias_scale);
                   return reference.of_x(j, dz);
                 });
      if (!sink.sums.empty()) sink.sums[sink.offsets.rows[row]].add(reference.of_sink(), 1);
    }
    const auto verify_sums = [&](Slot slot, const Sums& all) {
      if (all.sums.empty()) return;
      const Dtype dtype = scenario_.form(slot, result)->dtype;
      verify_row(slot, dtype, outputs.at(slot), std::nullopt,
                 [&](int64_t i) { return all.sums[i].expected(call_.dtype, dtype); });
    };
    verify_sums(kBiasGradient, bias);
    verify_sums(kSinkGradient, sink);
  }

  /// Without a `row`, `got` is a whole array.
  template <class Expectation>
  void verify_row(Slot slot, Dtype dtype, std::span<const Bits> got, std::optional<int64_t> row,
                  Expectation expected) const {
    int64_t count = 0;
    int64_t first = 0;
    int64_t last = 0;
    for (int64_t j = 0; j < std::ssize(got); ++j) {
      if (expected(j).accepts(dtype, decode(dtype, got[j]))) continue;
      if (count++ == 0) first = j;
      last = j;
    }
    if (count == 0) return;
    const Expected<Real> right = expected(first);
    fault(name_of(slot), row ? core::text(", row ", *row, ", position ") : ", element ", first, ": got ",
          value_text(dtype, got[first]), ", expected ", right.value, " +- ", right.tolerance, "; ", count,
          " of ", got.size(), " are wrong, the last at ", last, row ? describe_row(rows_[*row], first) : "");
  }

  static std::string describe_row(const RowInput& row, int64_t position) {
    if (row.x.empty()) return "";
    const auto& kept = row.kept;
    return core::text("\n  there: ", row.keeps(position) ? "kept" : "excluded", ", x ", row.x[position],
                      ", bias ", row.bias.empty() ? 0 : row.bias[position], "; the row has scale ", row.scale,
                      ", bias_scale ", row.bias_scale, ", sink ", row.sink.value_or(-kInf), " and keeps ",
                      std::ranges::count(kept, 1), " in [", std::ranges::find(kept, 1) - kept.begin(), ", ",
                      kept.rend() - std::find(kept.rbegin(), kept.rend(), 1), ")");
  }

  const Scenario& scenario_;
  const Call& call_;
  Backend backend_;
  std::deque<RowArray>& arrays_;
  int64_t length_;
  std::vector<RowInput> rows_;
  std::vector<Reference<Real>> references_;
  Rows y_;
  Rows dy_;
  bool x_is_lost_ = false;
};

/// A part of the first scenario's batch has a part of each of its outputs.
void compare(const Scenario& scenario, Result result, const Outputs& outputs, const Outputs& known) {
  const int64_t rows = count_of(scenario.call.out_shape(Operation::logsumexp));
  for (const auto& [slot, table] : outputs) {
    const int64_t length = std::ssize(table) / rows;
    const Table& first = known.at(slot);
    const Dtype dtype = scenario.form(slot, result)->dtype;
    for (size_t i = 0; i < table.size(); ++i) {
      const Bits expected = first.at(scenario.first_row * length + i);
      if (table[i] != expected)
        fault(name_of(slot), ", element ", i, ": got ", value_text(dtype, table[i]),
              ", expected the first call's bits, ", value_text(dtype, expected));
    }
  }
}

template <class Real>
std::vector<std::string> find_faults(std::span<const Scenario> scenarios, Backend backend,
                                     std::deque<RowArray>& arrays) {
  const Scenario& first = scenarios.front();
  const std::vector<Result> results = results_of(first.call.dtype);
  std::vector<Outputs> known(results.size());
  std::vector<std::string> found(results.size());
  for (const Scenario& scenario : scenarios) {
    Trial<Real> trial(scenario, backend, arrays);
    for (size_t r = 0; r < results.size(); ++r) {
      if (!found[r].empty()) continue;
      try {
        if (&scenario == &first) {
          trial.verify(known[r] = trial.run(results[r]), results[r]);
        } else {
          compare(scenario, results[r], trial.run(results[r]), known[r]);
        }
      } catch (const std::runtime_error& error) {
        found[r] = core::text(error.what(), "\n  call: ", scenario.describe(results[r]),
                              "\n  plan: ", scenario.explain(results[r], backend));
        if (&scenario == &first) continue;
        found[r] += core::text("\n  the first call: ", first.describe(results[r]),
                               "\n  plan: ", first.explain(results[r], backend));
      }
    }
  }
  std::erase(found, "");
  return found;
}

}  // namespace

ScenarioChecker::ScenarioChecker(Backend backend) : backend_(backend) {
  for (int slot = 0; slot < kSlotCount; ++slot) arrays_.emplace_back(backend);
}

std::vector<std::string> ScenarioChecker::faults(std::span<const Scenario> scenarios) {
  return scenarios.front().call.dtype == Dtype::f64 ? find_faults<long double>(scenarios, backend_, arrays_)
                                                    : find_faults<double>(scenarios, backend_, arrays_);
}

}  // namespace softly::test
