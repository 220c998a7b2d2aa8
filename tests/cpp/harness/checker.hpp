// Runs calls on one back end and holds them to the contract.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "harness/call.hpp"
#include "harness/numbers.hpp"
#include "harness/rows.hpp"
#include "harness/staged_array.hpp"

namespace softly::test {

class Checker {
 public:
  /// The checker's own tests pass a faulty `library`.
  explicit Checker(Backend backend, std::function<decltype(invoke)> library = invoke)
      : backend_(backend), library_(std::move(library)), x_(backend), out_(backend) {}

  /// Runs each call for every operation and output type, and describes the first fault of each such result.
  /// The first call must be within the bound. The rest must give its bits, so they have its type, options
  /// and row length. No call may write anything but its output's elements.
  std::vector<std::string> faults(std::span<const Call> calls, const Rows& rows);

 private:
  /// The rows' elements or results, one row after another.
  using Table = std::vector<Bits>;

  void stage_input(const Call& call, const Table& input);
  void run(const Call& call, Result result);
  void collect(const Call& call, Result result, int64_t distinct, Table& known);

  Backend backend_;
  std::function<decltype(invoke)> library_;
  StagedArray x_;
  StagedArray out_;
};

}  // namespace softly::test
