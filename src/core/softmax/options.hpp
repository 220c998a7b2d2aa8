// The options of a softmax, checked against its rows.
#pragma once

#include "core/arrange.hpp"
#include "core/arrays.hpp"

namespace softly::core {

class CheckedOptions {
 public:
  CheckedOptions(Operation operation, const softly_options& options, const Rows& rows, Arrays& arrays);

  /// The settings of the forward pass.
  [[nodiscard]] const Settings& settings() const { return settings_; }
  [[nodiscard]] const Operands& operands() const { return lined_up_.given(); }

 private:
  void take_logit_options(const softly_options& options, const Rows& rows);
  void take_exclusions(const softly_options& options, const Rows& rows);
  void take_diagonal(const softly_options& options, const Rows& rows);

  /// Takes a per-row option. Returns its number, or `neutral` if it is given as an array.
  template <class PerRow, class Number>
  Number take_per_row(Operand operand, const char* name, const PerRow& given, Number neutral,
                      const Rows& rows);

  Arrays& arrays_;
  Settings settings_;
  LinedUp<kOperandCount> lined_up_;
};

}  // namespace softly::core
