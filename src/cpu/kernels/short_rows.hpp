// Rows of a few vectors, a group at a time. Alone, such a row would spend most of its time folding lanes and
// dividing. Here one transposing fold gives each row a lane, and one ending serves them all.
#pragma once

#include "cpu/kernels/access.hpp"

namespace softly::cpu::SOFTLY_ISA {

template <class Op, class Reader, class Writer>
[[gnu::flatten]] void short_rows(const Job& job, const Share& share) {
  using W = typename Op::W;
  using Source = typename Reader::Source;
  using Out = typename Writer::Element;
  constexpr Along<W> kAlong;

  const Op op(job.problem);
  const Reader reader(job, share.thread);
  const Writer writer(job, share.thread);
  const int64_t length = job.problem.length;
  const Lines<W> kept{region<W>(job, share.thread, kKeptTerms), job.plan.pitch};
  Vec<W> maxima[kLanes<W>]{};
  typename Op::Sums sums[kLanes<W>]{};

  for (int64_t group = share.first; group < share.end; ++group) {
    const Block block = whole_group(job, group);
    const Source in = reader.read(block);
    const int rows = int(block.rows);

    for (int r = 0; r < rows; ++r) maxima[r] = find_max<W>(kAlong, in.at(r), length);
    const Vec<W> max = fold_each<W>([&](int r) { return maxima[r]; }, Larger{});

    [[maybe_unused]] Lines<Out> out;
    if constexpr (!Op::kReduces) out = writer.open(block);
    const int64_t ahead = core::ceil_div<int64_t>(tuning::kPrefetchBytes / sizeof(W), block.rows * job.plan.pitch) * rows;
    for (int r = 0; r < rows; ++r) {
      SumTerms<Op, Source> sum{op, in.at(r), length, splat<W>(max[r]), Op::kKeepsTerms ? kept.at(r).data : nullptr};
      Prefetch<Source> next_input{in.at(r), length, ahead * in.pitch};
      if constexpr (Op::kReduces) {
        sweep(kAlong, sum, next_input);
      } else {
        sweep(kAlong, sum, next_input, Prefetch<Lines<Out>>{out.at(r), length, (ahead - rows) * out.pitch});
      }
      sums[r] = sum.sums;
    }
    const typename Op::Summary summary{max, Op::Sums::totals(sums)};

    if constexpr (Op::kReduces) {
      writer.write_per_row(block, [&](int64_t /*strip*/) { return op.result(summary); });
    } else {
      const auto ending = op.ending(summary);
      const auto values = terms_or_elements<Op>(kept, in);
      for (int r = 0; r < rows; ++r) {
        sweep(kAlong, write_results(op, ending.lane(r), values.at(r), out.at(r).data, length));
      }
      writer.close(block);
    }
  }
}

}  // namespace softly::cpu::SOFTLY_ISA
