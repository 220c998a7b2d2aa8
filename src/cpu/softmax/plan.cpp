// Chooses the strategy, the threads and the layout of scratch memory for one pass of softmax's family.
#include "cpu/softmax/plan.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "core/error.hpp"
#include "core/row_options.hpp"
#include "cpu/rows/needs.hpp"
#include "cpu/softmax/tuning.hpp"

namespace softly::cpu {
namespace {

using core::ceil_div;
using core::kInput;
using core::kOutput;
using namespace tuning::softmax;

// Each `unit` is a power of two. Dividing by it would take a tenth of a small call on some processors.
int64_t round_down(int64_t value, int64_t unit) { return value & -unit; }
int64_t round_up(int64_t value, int64_t unit) { return round_down(value + unit - 1, unit); }
int64_t count_of(int64_t value, int64_t unit) {
  return (value + unit - 1) >> std::countr_zero(uint64_t(unit));
}

class Planner {
 public:
  Planner(const core::RowProblem& problem, const Machine& machine)
      : problem_(problem),
        vector_bytes_(machine.vector_bytes),
        work_bytes_(std::max(core::size_of(problem.array[kInput].dtype), 4)),
        output_bytes_(core::size_of(problem.array[kOutput].dtype)),
        lanes_(count_of(vector_bytes_, work_bytes_)),
        result_bytes_(problem.rows * (problem.reduces() ? 1 : problem.length) * output_bytes_),
        budget_(std::max(tuning::kScratchBytes, result_bytes_ / tuning::kResultBytesPerScratchByte)) {
    plan_.threads = int(
        std::clamp<int64_t>(problem.rows * problem.length / tuning::kElementsPerThread, 1, machine.threads));
    // A sum of one term is a scaled copy, whose lanes would all but one be idle along its rows.
    plan_.across =
        problem.inner >= tuning::kFewestColumns || (problem.pass == core::Pass::sum && problem.length == 1);
    plan_.piece_length = tuning::kPieceVectors * (plan_.across ? 1 : lanes_);
    plan_.pieces = count_of(problem.length, plan_.piece_length);
    plan_.levels = int(std::bit_width(uint64_t(plan_.pieces)));
    plan_.group_rows = plan_.parts = plan_.input_slots = 1;
    plan_.part_pieces = plan_.pieces;
    plan_.stream = !problem.reduces() && result_bytes_ >= tuning::kStreamBytes;
  }

  SoftmaxPlan plan() {
    const int64_t short_vectors = plan_.stream ? kShortStreamedRowVectors : tuning::kShortRowVectors;
    if (is_plain_gradient() && (plan_.across ? suits_line_by_line() : suits_row_by_row())) {
      choose_plain_gradient();
    } else if (plan_.across) {
      choose_columns();
    } else if (problem_.length <= short_vectors * lanes_) {
      choose_short_rows();
    } else {
      choose_long_rows();
    }
    plan_.lane_sets = count_of(plan_.group_rows, lanes_);
    plan_.groups = ceil_div(problem_.rows, plan_.group_rows);
    lay_out_scratch();
    if (plan_.threads == 1) return plan_;
    plan_.threads = int(std::clamp<int64_t>(budget_ / int64_t(plan_.thread_bytes), 1, plan_.threads));
    if (splits()) choose_parts();
    plan_.threads = int(std::min<int64_t>(plan_.threads, plan_.groups * plan_.parts));
    return plan_;
  }

 private:
  [[nodiscard]] bool keeps_terms() const {
    return !problem_.reduces() && !reads_pairs(problem_) && problem_.operation != Operation::log_softmax;
  }
  [[nodiscard]] bool has_partner() const { return reads_pairs(problem_) && partner(problem_) != kInput; }
  [[nodiscard]] bool needs_spare() const { return problem_.has(core::kBias) || problem_.has(core::kSource); }
  [[nodiscard]] int64_t staged_arrays() const { return 1 + int{has_partner()} + int{needs_spare()}; }
  /// For a thread's one large buffer. The rest of the budget is left for its small ones.
  [[nodiscard]] int64_t thread_budget() const { return budget_ / 4 * 3 / plan_.threads; }
  [[nodiscard]] int64_t rows_per_thread() const {
    return round_up(ceil_div<int64_t>(problem_.rows, plan_.threads), lanes_);
  }
  [[nodiscard]] int64_t batch_rows() const { return std::min<int64_t>(kBatchRows, lanes_); }
  [[nodiscard]] int64_t state_bytes() const { return kStateVectors * vector_bytes_; }
  [[nodiscard]] bool splits() const {
    return plan_.strategy == Strategy::split_rows || plan_.strategy == Strategy::split_columns;
  }

  /// Whether it starts from a result, and has arrays of one type with adjacent elements where the lanes lie.
  [[nodiscard]] bool is_plain_gradient() const {
    const auto is_plain = [&](core::Operand operand) {
      return problem_.dims[plan_.across ? 1 : 0].stride[operand] == 1 &&
             problem_.array[operand].dtype == problem_.array[kInput].dtype;
    };
    return problem_.from_result() && !excludes(problem_) && !finishes_gradient(problem_) &&
           problem_.axis_rank == 1 && is_plain(kInput) && is_plain(core::kUpstream) && is_plain(kOutput);
  }

  /// Whether part of a vector of the output's type moves in one instruction, as in AVX-512 and from 32 bits
  /// up in AVX2.
  [[nodiscard]] bool has_masks() const { return vector_bytes_ >= (output_bytes_ < work_bytes_ ? 64 : 32); }

  /// The other strategies would stage 16-bit rows, which takes about twice as long at any size.
  [[nodiscard]] bool suits_row_by_row() const {
    if (problem_.rows < plan_.threads) return false;
    if (!has_masks() && problem_.length % lanes_ != 0 && problem_.length < kUnmaskedRowVectors * lanes_)
      return false;
    if (output_bytes_ < work_bytes_) return true;
    const bool is_short = problem_.length <= tuning::kShortRowVectors * lanes_;
    const bool is_whole = problem_.length > 0 && problem_.length % lanes_ == 0;
    return (is_whole || problem_.length >= kRowByRowVectors * lanes_) &&
           (is_short ? !plan_.stream : result_bytes_ <= kPlainGradientBytes);
  }

  [[nodiscard]] bool suits_line_by_line() const {
    return has_masks() && result_bytes_ <= kPlainGradientBytes &&
           count_of(problem_.rows * work_bytes_, kShortestTileLineBytes) >= plan_.threads;
  }

  void choose_plain_gradient() {
    plan_.strategy = plan_.across ? Strategy::line_by_line : Strategy::row_by_row;
    plan_.direct_input = plan_.direct_output = true;
    plan_.stream = false;
    if (plan_.across) plan_.group_rows = std::min(kTileLineBytes / output_bytes_, rows_per_thread());
  }

  void choose_short_rows() {
    plan_.strategy = Strategy::short_rows;
    plan_.pitch = round_up(std::max<int64_t>(problem_.length, 1), lanes_);
    const int64_t fitting =
        (core::has_options(problem_) ? kGroupBytesWithOptions : kGroupBytes) / (plan_.pitch * work_bytes_);
    const int64_t unit = fitting >= lanes_ ? lanes_ : batch_rows();
    plan_.group_rows = std::min(std::max(round_down(fitting, unit), unit), problem_.rows);
    plan_.slot_size = plan_.group_rows * plan_.pitch;
    choose_access();
    // Short rows fill whole cache lines only together.
    if (problem_.dims[problem_.axis_rank].stride[kOutput] != problem_.length) plan_.stream = false;
  }

  void choose_long_rows() {
    plan_.slot_size = plan_.pitch = plan_.piece_length;
    choose_access();
    const int64_t row_bytes = problem_.length * work_bytes_;
    const bool output_can_keep =
        keeps_terms() && plan_.direct_output && !plan_.stream && output_bytes_ == work_bytes_;
    plan_.terms_in_output = output_can_keep && row_bytes >= kTermsInOutputBytes;
    const bool room = !keeps_terms() || plan_.terms_in_output || row_bytes <= thread_budget();
    if (room && problem_.rows >= plan_.threads) {
      plan_.strategy = Strategy::long_rows;
      plan_.input_slots = 3;  // one for each pass
    } else {
      plan_.strategy = Strategy::split_rows;
    }
  }

  void choose_access() {
    const auto in_lines = [&](core::Operand operand) {
      const bool evenly_spaced = (problem_.evenly_spaced >> operand & 1) != 0;
      return problem_.contiguous_rows(operand) && (plan_.group_rows == 1 || evenly_spaced);
    };
    const auto in_working_type = [&](core::Operand operand) {
      return core::size_of(problem_.array[operand].dtype) == work_bytes_;
    };
    if (reads_pairs(problem_)) {
      const core::Operand second = partner(problem_);
      plan_.direct_input = in_lines(kInput) && in_lines(second) && in_working_type(kInput) &&
                           in_working_type(second) && !excludes(problem_);
    } else {
      plan_.direct_input = in_lines(kInput) && is_ordinary(problem_.scale) && !core::has_options(problem_);
    }
    // No kernel reads the working type and writes a 16-bit one, so such an output is staged.
    const bool narrows = (!plan_.direct_input || in_working_type(kInput)) && !in_working_type(kOutput);
    plan_.direct_output =
        !problem_.reduces() && in_lines(kOutput) && !narrows && !finishes_gradient(problem_);
  }

  void choose_columns() {
    const int64_t widest = std::min(kTileLineBytes / work_bytes_, round_up(problem_.rows, lanes_));
    const int64_t narrowest = std::min(kShortestTileLineBytes / work_bytes_, widest);
    const int64_t tile_bytes = std::min(kTileBytes, thread_budget()) / staged_arrays();
    const int64_t fitting = tile_bytes / (problem_.length * work_bytes_) / narrowest * narrowest;
    const bool whole_columns =
        fitting > 0 && (plan_.pieces == 1 || ceil_div(problem_.rows, narrowest) >= plan_.threads);
    plan_.strategy = whole_columns ? Strategy::columns : Strategy::split_columns;
    plan_.group_rows = widest;
    if (whole_columns) {
      const auto near = int64_t(std::bit_floor(uint64_t(kNearTileBytes / staged_arrays() / problem_.length)));
      const int64_t line_bytes = std::clamp(near, kTileLineBytes, kLongestTileLineBytes);
      plan_.group_rows = std::min({line_bytes / work_bytes_, fitting, rows_per_thread()});
    }
    // A pitch of a large power of two would put a whole column in a few sets of the cache.
    const int64_t line = kCacheLine / work_bytes_;
    plan_.pitch = plan_.group_rows + (plan_.group_rows % (4 * line) == 0 ? line : 0);
    plan_.slot_size = plan_.pitch * std::min(problem_.length, plan_.piece_length);
    if (whole_columns) plan_.input_slots = int(plan_.pieces);
  }

  /// A part is a power of two of pieces, which makes it a subtree of the row's MergeTree.
  void choose_parts() {
    if (plan_.threads == 1) return;
    const int64_t wanted = ceil_div(kTasksPerThread * plan_.threads, plan_.groups);
    if (wanted == 1) return;
    plan_.part_pieces = int64_t(std::bit_floor(uint64_t(std::max<int64_t>(plan_.pieces / wanted, 1))));
    plan_.parts = ceil_div(plan_.pieces, plan_.part_pieces);
    if (plan_.parts > 1) plan_.shared_bytes = plan_.groups * plan_.parts * plan_.lane_sets * state_bytes();
  }

  void lay_out_scratch() {
    std::array<int64_t, kRegionCount> bytes{};
    if (!plan_.direct_input) bytes[kStagedInput] = plan_.input_slots * plan_.slot_size * work_bytes_;
    if (has_partner()) bytes[kStagedPartner] = bytes[kStagedInput];
    if (needs_spare()) bytes[kSpare] = plan_.slot_size * work_bytes_;
    if (has_spans(problem_)) bytes[kSpans] = plan_.group_rows * int64_t{sizeof(core::Span)};
    if (problem_.reduces()) {
      bytes[kStagedOutput] = plan_.lane_sets * vector_bytes_;
    } else if (!plan_.across) {  // results replace the elements in a tile of columns
      bytes[kStagedOutput] = plan_.slot_size * work_bytes_ + 2 * kCacheLine;  // a WriteCombiner's margins
    }
    if (keeps_terms() && !splits()) {
      if (!plan_.across && !plan_.terms_in_output) {
        const int64_t rows =
            plan_.strategy == Strategy::short_rows ? round_up(plan_.group_rows, batch_rows()) : 1;
        bytes[kKeptTerms] = rows * round_up(problem_.length, lanes_) * work_bytes_;
      }
      bytes[kMaxima] = plan_.lane_sets * plan_.pieces * vector_bytes_;
    }
    bytes[kStates] = (plan_.levels + 1) * plan_.lane_sets * state_bytes();
    for (int region = 0; region < kRegionCount; ++region) {
      plan_.region_offset[region] = plan_.thread_bytes;
      plan_.thread_bytes += round_up(bytes[region], kCacheLine);
    }
  }

  const core::RowProblem& problem_;
  int64_t vector_bytes_;
  int64_t work_bytes_;    // of one element in the working type
  int64_t output_bytes_;  // of one element
  int64_t lanes_;
  int64_t result_bytes_;
  int64_t budget_;  // for scratch
  SoftmaxPlan plan_{};
};

/// Whether the call is one row of one piece, which is read and written where it lies.
bool is_lone_row(const core::RowProblem& problem, const Machine& machine) {
  const int64_t work_bytes = std::max(core::size_of(problem.array[kInput].dtype), 4);
  return problem.rows == 1 && problem.pass == core::Pass::forward && !problem.reduces() &&
         problem.length * work_bytes <= tuning::kPieceVectors * machine.vector_bytes &&
         problem.contiguous_rows(kInput) && problem.contiguous_rows(kOutput) && is_ordinary(problem.scale) &&
         !core::has_options(problem);
}

const char* name_of(Strategy strategy) {
  switch (strategy) {
    case Strategy::lone_row: return "lone row";
    case Strategy::row_by_row: return "row by row";
    case Strategy::line_by_line: return "line by line";
    case Strategy::short_rows: return "short rows";
    case Strategy::long_rows: return "long rows";
    case Strategy::split_rows: return "split rows";
    case Strategy::columns: return "columns";
    case Strategy::split_columns: return "split columns";
  }
  return "unknown";
}

}  // namespace

SoftmaxPlan make_plan(const core::RowProblem& problem, const Machine& machine) {
  static constexpr SoftmaxPlan kLoneRow = [] {
    SoftmaxPlan plan{};
    plan.strategy = Strategy::lone_row;
    plan.direct_input = plan.direct_output = true;
    plan.pieces = plan.group_rows = plan.parts = plan.threads = 1;
    return plan;
  }();
  return is_lone_row(problem, machine) ? kLoneRow : Planner(problem, machine).plan();
}

std::string explain(const SoftmaxPlan& plan) {
  return core::text(name_of(plan.strategy), " (", plan.pieces > 1 ? "in pieces, " : "",
                    plan.direct_input ? "direct" : "staged", " input, ",
                    plan.direct_output ? "direct" : "staged", " output", plan.stream ? ", streamed" : "",
                    "); rows at a time: ", plan.group_rows, ", pieces: ", plan.pieces,
                    ", parts: ", plan.parts, ", threads: ", plan.threads);
}

}  // namespace softly::cpu
