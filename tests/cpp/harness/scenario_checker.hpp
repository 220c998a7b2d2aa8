// Runs scenarios on one back end and holds them to the contract.
#pragma once

#include <deque>
#include <span>
#include <string>

#include "harness/row_array.hpp"
#include "harness/scenario.hpp"

namespace softly::test {

class ScenarioChecker {
 public:
  explicit ScenarioChecker(Backend backend);

  /// Runs each scenario for every operation and output type, and describes the first fault of each such
  /// result. The first scenario must be within the bound, and the rest must give its bits for the rows that
  /// they share with it. None may write anything but its outputs' elements.
  std::vector<std::string> faults(std::span<const Scenario> scenarios);

 private:
  Backend backend_;
  std::deque<RowArray> arrays_;  // one for each Slot
};

}  // namespace softly::test
