// The passes that the sampler makes over a row: extremes, sums, histograms and gathers. Every thread of the
// row's cluster calls each, and gets the same answer. They add only integers, so the number of blocks and
// warps changes no result.
//
// They reach the tokens through StagedTokens or StreamedTokens, whose functions a whole block calls:
//
// - open(meanwhile) comes first, and calls meanwhile() while the logits are on their way.
// - survey(questions) is the first pass.
// - each(body) calls body(quad, first id) with the warp's part, if it is staged.
// - each_from(floor, body) is the same, but may skip the quads that lie below `floor`.
// - each_in(set, body) calls body(z, id) with the block's tokens in a set, in any thread.
// - in_order(part, place, body) calls body(quad, first id) with a part from a place on, until it returns
//   false. Each turn is in the order of the threads.
// - visit(id, body) calls body(z) in one thread of the block that has the token.
// - reopen_raw() makes later passes see the logits without the bias, the penalties and the mask.
#pragma once

#include "cuda/sampling/exchange.cuh"
#include "cuda/sampling/keys.cuh"

namespace softly::cuda::sampling {

/// What the first pass finds.
struct Extremes {
  /// From the least finite z to the greatest z, or to a NaN if there is one.
  Levels levels;

  /// The maxima of SamplePlan::kGroups groups, spread over a warp's lanes. Neighbouring ids are in different
  /// groups, since a tokenizer gives the likely tokens low ids.
  Values<uint32_t, 4> groups;

  [[nodiscard]] SOFTLY_DEVICE float max() const { return detail::logit_at(levels.high); }

  /// A lower bound on the k-th token's key, which is usually close. If the maxima of k groups reach a level,
  /// at least k tokens do, and bisection finds such a level.
  [[nodiscard]] SOFTLY_DEVICE RankKey bound(uint32_t k) const {
    if (k > SamplePlan::kGroups) return kLeastKey;
    Levels open{warp_min(fold<1>(groups, Least{})[0]), levels.high + 1};  // reached by enough, and by too few
#pragma unroll 1
    for (uint32_t count = SamplePlan::kGroups; count > k + k / 16 && open.high - open.low > 1;) {
      const uint32_t middle = open.low + (open.high - open.low) / 2;
      uint32_t reaching = 0;
      unrolled<4>([&](int i) { reaching += __popc(__ballot_sync(kWholeWarp, groups[i] >= middle)); });
      (reaching >= k ? open.low : open.high) = middle;
      if (reaching >= k) count = reaching;
    }
    return ::max(bottom_of(open.low), kLeastKey);
  }
};

/// What gather() has found of a set. If `count` is within the plan's most_keys, each block has its own
/// tokens' keys in its workspace.
struct Gathered {
  Levels levels;
  int count;
  int own;    // this block's
  int place;  // the tokens in the blocks before it
};

/// An amount for a sum to reach. While `amount` is 0, it is `share` of the whole row's sum, which the first
/// histogram gives.
struct Goal {
  uint64_t amount;
  float share;
};

/// Where a warp lies in the launch.
struct Place {
  int64_t index;  // of its cluster
  int block;      // in the cluster
  int part;

  SOFTLY_DEVICE explicit Place(const SamplePlan& plan)
      : index(blockIdx.x / plan.blocks),
        block(int(blockIdx.x - unsigned(index) * plan.blocks)),
        part(block * plan.warps() + warp()) {}
};

template <class Tokens>
class Row : public Place {
 public:
  static constexpr bool kStreams = Tokens::kStreams;

  SOFTLY_DEVICE Row(const SampleJob& job, const Place& place, const Tokens& tokens)
      : Place(place), job(job), tokens(tokens), exchange(job.plan) {}

  /// The most candidates of a draw or of a cut-off: one for each thread.
  [[nodiscard]] SOFTLY_DEVICE int capacity() const { return job.plan.threads; }

  /// Shared memory that each pass uses in its own way: for the blocks' maxima, for keys, or for a histogram.
  [[nodiscard]] SOFTLY_DEVICE uint64_t* workspace() const {
    return shared_memory<uint64_t>(job.plan.workspace_offset);
  }

  /// Where ranked() leaves all the keys.
  [[nodiscard]] SOFTLY_DEVICE uint64_t* sorted() const { return workspace() + capacity(); }

  /// The first pass. Unless it is asked for the bottom, the levels start at the lowest finite float.
  SOFTLY_DEVICE Extremes extremes(const Questions& questions) {
    const bool finds_bottom = !kStreams && questions.bottom;
    uint32_t* const block_maxima = header().group_maxima;
    if (warp() == 0) store_shared(block_maxima + 4 * lane(), repeat<4>(0U));
    const Survey own = tokens.survey(questions);
    __syncthreads();  // no thread may raise a maximum before it is cleared
    unrolled<4>([&](int i) { atomicMax(block_maxima + i * kWarp + lane(), detail::level_of(own.tops[i])); });
    if (finds_bottom) exchange.send(Team{kWarp}, part, warp_min(detail::level_of(own.bottom)));
    __syncthreads();  // no warp may send the maxima before all have raised them

    // They are too many for the exchange's buffer, and go to the workspace, which no pass uses yet.
    auto* const all_maxima = reinterpret_cast<Pack<uint32_t, 4>*>(workspace()) + lane();
    exchange.send_to({warp(), job.plan.warps()}, job.plan.blocks, all_maxima + block * kWarp,
                     load<4>(block_maxima + 4 * lane()));
    const int bottoms = finds_bottom ? job.plan.parts() : 0;
    const uint64_t* const received = exchange.receive(bottoms + job.plan.blocks * SamplePlan::kGroups / 2);

    Extremes found{{finds_bottom ? ~0U : detail::level_in(kLeastKey), 0}, {}};
#pragma unroll 4
    for (int from = 0; from < job.plan.blocks; ++from) {
      const auto theirs = load<4>(all_maxima[from * kWarp].word);
      unrolled<4>([&](int i) { found.groups[i] = max(found.groups[i], theirs[i]); });
    }
#pragma unroll 1
    for (int i = lane(); i < bottoms; i += kWarp)
      found.levels.low = min(found.levels.low, uint32_t(received[i]));
    found.levels = {warp_min(found.levels.low), warp_max(fold<1>(found.groups, Greatest{})[0])};
    return found;
  }

  /// The greatest of all threads' keys.
  SOFTLY_DEVICE RankKey greatest(RankKey key) {
    exchange.send(Team{kWarp}, part, warp_max(key));
    const uint64_t* const received = exchange.receive(job.plan.parts());
#pragma unroll 1
    for (int i = lane(); i < job.plan.parts(); i += kWarp) key = max(key, received[i]);
    return warp_max(key);
  }

  /// Adds up the threads' sums. Thread i gets the interval of part i within the whole.
  SOFTLY_DEVICE Interval add_up(uint64_t sum) {
    exchange.send(Team{kWarp}, part, warp_sum(sum));
    const uint64_t* const received = exchange.receive(job.plan.parts());
    return block_scan(ThisBlock::rank() < job.plan.parts() ? received[threadIdx.x] : 0);
  }

  /// The same for a measure of the tokens from `least` up.
  template <class Measure>
  SOFTLY_DEVICE Interval measure(const Measure& measure, RankKey least) {
    uint64_t sum = 0;
    const From kept(least);
    if (kStreams || least > kLeastKey) {
      tokens.each_from(fmaxf(measure.floor(), kept.floor()), [&](const Quad& z, int id) {
        unrolled<4>([&](int i) { sum += measure(opaque(kept.has(z[i], id + i) ? z[i] : kMinusInfinity)); });
      });
    } else if constexpr (!kStreams) {
      tokens.each([&](const Quad& z, int) { unrolled<4>([&](int i) { sum += measure(z[i]); }); });
    }
    return add_up(sum);
  }

  /// The inverse CDF: finds the token at which the running sum, in the order of the ids, passes `point`.
  /// `parts` is what measure() gave. One thread gets the token's key, and the others 0. If `parts` errs by up
  /// to `margin` in all, no thread gets it unless the point lies that far inside the token.
  template <class Measure>
  SOFTLY_DEVICE RankKey locate(const Measure& measure, RankKey least, const Interval& parts, uint64_t point,
                               uint64_t margin = 0) const {
    struct Landing {
      int part;
      uint64_t point;
    };
    const Landing landing = broadcast(parts.contains(point), Landing{ThisBlock::rank(), point - parts.begin});
    if (unsigned(landing.part - block * job.plan.warps()) >= unsigned(job.plan.warps())) return 0;

    // The whole block scans that part. `point` counts down, and is negative once the token is found.
    const From kept(least);
    RankKey token = 0;
    point = landing.point;
    int start = 0;
    if constexpr (kStreams) {
      if (margin > 0) start = tokens.estimate.narrow(landing.part, point);
    }
    tokens.in_order(landing.part, start, [&](const Quad& z, int id) {
      const auto amounts =
          generate<4>([&](int i) { return measure(kept.has(z[i], id + i) ? z[i] : kMinusInfinity); });
      const Interval own = block_scan(fold<1>(amounts, Plus{})[0]);
      uint64_t rest = point - own.begin;
      unrolled<4>([&](int i) {
        if (rest < amounts[i] && rest >= margin && rest + margin < amounts[i])
          token = detail::rank_key(z[i], id + i);
        rest -= amounts[i];
      });
      point -= own.total;
      return int64_t(point) >= 0;
    });
    return token;
  }

  /// Counts a set, finds its levels, and keeps its keys as far as they fit. The set has at least one token.
  template <class Set>
  SOFTLY_DEVICE Gathered gather(const Set& set) {
    SampleHeader::Tally& tally = header().tally;
    if (threadIdx.x == 0) tally = {0, ~0U, 0};
    __syncthreads();  // no thread may count into an old tally, or overwrite a workspace that is still read
    Levels own{~0U, 0};
    tokens.each_in(set, [&](float z, int id) {
      const int place = atomicAdd(&tally.count, 1);
      if (place < job.plan.most_keys) workspace()[place] = detail::rank_key(z, id);
      own = {min(own.low, detail::level_of(z)), max(own.high, detail::level_of(z))};
    });
    own = {warp_min(own.low), warp_max(own.high)};
    if (lane() == 0) {
      atomicMin(&tally.low, own.low);
      atomicMax(&tally.high, own.high);
    }
    __syncthreads();  // the tally must not be sent before every warp has added to it
    if (warp() == 0) {
      const bool second = lane() >= kWarp / 2;
      exchange.send(Team{kWarp / 2}, 2 * block + int(second),
                    second ? uint64_t{tally.high} << 32 | tally.low : tally.count);
    }
    const uint64_t* const received = exchange.receive(2 * job.plan.blocks);
    const uint32_t count = lane() < job.plan.blocks ? uint32_t(received[2 * lane()]) : 0;
    const uint64_t levels = received[2 * min(lane(), job.plan.blocks - 1) + 1];
    return {{warp_min(uint32_t(levels)), warp_max(uint32_t(levels >> 32))},
            int(warp_sum(count)),
            int(received[2 * block]),
            int(warp_sum(lane() < block ? count : 0))};
  }

  /// Sends the gathered keys to the first `blocks`, which then call ranked(). That is all of them, or else 1,
  /// and then the others may exit.
  SOFTLY_DEVICE void send_keys(const Gathered& gathered, int blocks) const {
    const Team team{kWarp / 2};
#pragma unroll 1
    for (int i = ThisBlock::rank() / team.size; i < gathered.own; i += capacity() / team.size)
      exchange.send(team, gathered.place + i, workspace()[i], blocks);
    if (blocks == 1) return;  // no round follows
    // Not every warp has sent a key, so the block sends one more word, once all have read the last round.
    __syncthreads();
    if (warp() == 0) exchange.send(Team{kWarp}, gathered.count + block, 0);
  }

  /// Gives thread i the i-th of those keys in rank, or 0 past the last.
  SOFTLY_DEVICE RankKey ranked(const Gathered& gathered, int blocks) {
    return sort(exchange.receive(gathered.count + (blocks == 1 ? 0 : blocks)), gathered.count, sorted());
  }

  /// One step of the radix select. Builds a histogram of the measure over `levels`, and gives the bin in
  /// which the sum from the top reaches the goal. The goal becomes what is left of it for that bin.
  template <class Measure>
  SOFTLY_DEVICE InBin select_bin(const Measure& measure, Levels levels, Goal& goal) {
    const int count = job.plan.bins();
    const Bins bins(levels, count);
    // Shared memory has no native atomic add of 64 bits, so a bin has two halves. Past the bins, each lane
    // has one more for the tokens that are in none, since atomics on one address queue up.
    auto* const lows = reinterpret_cast<uint32_t*>(workspace());
    uint32_t* const highs = lows + count + kWarp;
    const auto amount_in = [&](int bin) { return uint64_t{highs[bin]} << 32 | lows[bin]; };
    __syncthreads();  // no thread may clear a workspace that the last pass still reads
#pragma unroll 1
    for (int i = ThisBlock::rank(); i < count + kWarp; i += capacity()) workspace()[i] = 0;
    __syncthreads();  // no thread may add to a bin before it is cleared
    const auto add = [&](const Quad& z, int) {
      const auto places = generate<4>([&](int i) { return min(bins.of(z[i]), uint32_t(count + lane())); });
      const auto amounts = generate<4>([&](int i) { return measure(z[i]); });
      const auto before =
          generate<4>([&](int i) { return atomicAdd(lows + places[i], uint32_t(amounts[i])); });
      unrolled<4>([&](int i) {
        if (const auto high = uint32_t((amounts[i] + before[i]) >> 32); high != 0)
          atomicAdd(highs + places[i], high);
      });
    };
    if constexpr (kStreams) {
      tokens.each_from(detail::logit_at(levels.low), add);  // they only count, so the goal is no share
    } else {
      tokens.each(add);
    }
    __syncthreads();  // no warp may sum bins that others still add to

    // The blocks exchange the histogram in two rounds: the sums of each kWarp bins, and then the bins of the
    // one sum that reaches the goal.
    const int sums = count / kWarp + 1;
#pragma unroll 1
    for (int i = warp(); i < sums; i += job.plan.warps())
      exchange.send(Team{kWarp}, block * sums + i, warp_sum(amount_in(i * kWarp + lane())));
    const int coarse = find_goal(sums, goal);
    const int fine = ThisBlock::rank() >> log2_of(job.plan.warps());
    exchange.send(Team{job.plan.warps()}, block * kWarp + fine, amount_in(coarse * kWarp + fine));
    return {bins, uint32_t(coarse * kWarp + find_goal(kWarp, goal)), levels.low};
  }

  const SampleJob& job;
  Tokens tokens;
  ClusterExchange exchange;

 private:
  /// Receives `count` amounts from each block, and adds them across the blocks. Gives the index at which
  /// their running sum reaches the goal, and takes the amounts before it off the goal.
  SOFTLY_DEVICE int find_goal(int count, Goal& goal) {
    const uint64_t* const received = exchange.receive(count * job.plan.blocks);
    uint64_t amount = 0;
#pragma unroll 4
    for (int from = 0; from < job.plan.blocks; ++from)
      amount += lane() < count ? received[from * count + lane()] : 0;
    const uint64_t before = warp_exclusive_sum(amount, lane());
    if (goal.amount == 0)
      goal.amount = detail::least_weight(goal.share, __shfl_sync(kWholeWarp, before + amount, kWarp - 1));
    const int found = __ffs(int(__ballot_sync(kWholeWarp, before + amount >= goal.amount))) - 1;
    goal.amount -= __shfl_sync(kWholeWarp, before, found);
    return found;
  }
};

}  // namespace softly::cuda::sampling
