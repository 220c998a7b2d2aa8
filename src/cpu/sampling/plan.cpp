// Divides the sampler's rows among threads, and its budget of memory among their buffers.
#include "cpu/sampling/plan.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "cpu/runtime/machine.hpp"
#include "cpu/sampling/tuning.hpp"

namespace softly::cpu {
namespace {

using core::ceil_div;
using core::Role;
using namespace tuning::sampling;

constexpr int64_t kCandidateBytes = 2 * sizeof(float) + sizeof(int32_t);
constexpr int64_t kBinsBytes = sizeof(uint64_t) << kBinBits;
constexpr int64_t kFixedBytes = kPartBytes + kBinsBytes;

constexpr auto round_up = core::round_up<int64_t>;

/// All that a plan follows from.
struct Demands {
  int32_t length;
  int64_t rows;
  int64_t logit_bytes;
  int64_t ids;        // in a row's prompt and history
  bool keeps_staged;  // staging is more than a conversion of adjacent elements, so passes share it
};

Demands demands_of(const core::SampleProblem& problem) {
  constexpr std::array kAdjustments{Role::bias, Role::bias_ids, Role::allowed, Role::prompt, Role::history};
  const core::List& logits = problem.list(Role::logits);
  return {problem.length, problem.rows, problem.rows * problem.length * core::size_of(logits.dtype),
          problem.penalised_ids, logits.stride != 1 || std::ranges::any_of(kAdjustments, [&](Role role) {
                                   return problem.has(role);
                                 })};
}

void share_out(SamplePlan& plan, const Demands& problem, int64_t most_for_rows, int64_t most_for_parts) {
  const int64_t length = std::max(problem.length, 1);
  const int64_t parts = std::min(length / kTokensPerPart, most_for_parts);
  // Even the shortest row costs as much as a piece.
  const int64_t worthwhile =
      problem.rows / ceil_div<int64_t>(tuning::kElementsPerThread, round_up(length, kPieceLength));
  const bool splits = parts >= 2 * std::min(problem.rows, most_for_rows);
  plan.part_length = int32_t(round_up(ceil_div(length, splits ? parts : 1), kTileLength));
  plan.parts = int(ceil_div<int64_t>(length, plan.part_length));
  plan.threads = splits ? plan.parts : int(std::clamp<int64_t>(worthwhile, 1, most_for_rows));
}

void lay_out_thread(SamplePlan& plan) {
  plan.thread_bytes = kPartBytes;
  const auto take = [&](size_t bytes) { return std::exchange(plan.thread_bytes, plan.thread_bytes + bytes); };
  plan.bins_offset = take(kBinsBytes);
  plan.z_offset = take(plan.capacity * sizeof(float));
  plan.ids_offset = take(plan.capacity * sizeof(int32_t));
  plan.weights_offset = take(plan.capacity * sizeof(float));
  plan.buffer_offset = take(plan.buffer_length * sizeof(float));
}

SamplePlan plan_for(const Demands& problem, int threads) {
  SamplePlan plan{};
  plan.pieces = ceil_div(problem.length, kPieceLength);
  plan.maxima_offset = plan.pieces * sizeof(uint64_t);
  const int64_t table_bytes = round_up(int64_t(plan.maxima_offset + plan.pieces * sizeof(float)), kCacheLine);
  plan.table_bytes = table_bytes;

  const int64_t budget = std::max(kScratchBytes, problem.logit_bytes / kLogitBytesPerScratchByte);
  const int64_t padded = round_up(std::max(problem.length, 1), kTileLength);
  const int64_t least_buffer =
      problem.keeps_staged ? std::min<int64_t>(padded, kShortestBuffer) : kTileLength;
  const int64_t least_capacity = std::min<int64_t>(padded, kFewestCandidates);
  const int64_t least_bytes =
      kFixedBytes + least_buffer * int64_t{sizeof(float)} + least_capacity * kCandidateBytes;
  share_out(plan, problem, std::min<int64_t>(threads, budget / (least_bytes + table_bytes)),
            std::min<int64_t>(threads, (budget - table_bytes) / least_bytes));

  // What is left of a thread's share goes first to its candidates, then to its Reader's buffer.
  int64_t spare = (budget - plan.threads / plan.parts * table_bytes) / plan.threads - least_bytes;
  const auto grow = [&](int64_t least, int64_t most, int64_t bytes_each) {
    const int64_t more = std::min(most - least, spare / bytes_each / kTileLength * kTileLength);
    spare -= more * bytes_each;
    return int32_t(least + more);
  };
  plan.capacity = grow(least_capacity, std::min<int64_t>(padded, kMostCandidates), kCandidateBytes);
  plan.buffer_length =
      grow(least_buffer, problem.keeps_staged ? plan.part_length : kTileLength, sizeof(float));
  if (plan.buffer_length < plan.part_length) {
    // Every pass stages such a row again. A short buffer stays in the cache, but each refill reads the prompt
    // and the history.
    plan.buffer_length = int32_t(
        std::min<int64_t>(plan.buffer_length, round_up(problem.ids * kBufferTokensPerId + 1, kTileLength)));
  }
  lay_out_thread(plan);

  // A subsample of about length^(2/3) costs as much as the candidates that it leaves. It must fit the list.
  const auto last = uint32_t(padded - 1);
  plan.stratum_bits = int(
      std::max(ceil_div<uint32_t>(std::bit_width(last), 3), uint32_t(std::bit_width(last / plan.capacity))));
  return plan;
}

}  // namespace

SamplePlan plan_sampling(const core::SampleProblem& problem, int threads) {
  return plan_for(demands_of(problem), threads);
}

SamplePlan plan_sampling(const core::DraftProblem& problem, int threads) {
  Demands demands = demands_of(problem.target);
  demands.rows = problem.requests();
  demands.keeps_staged |= problem.has_draft_logits && demands_of(problem.draft).keeps_staged;
  return plan_for(demands, threads);
}

}  // namespace softly::cpu
