// What softmax's two operations share: their arguments, a row's options, and how results are written. Each
// result is a function of an element and its row's ending.
#pragma once

#include <algorithm>

#include "cuda/rows/column_share.cuh"
#include "cuda/rows/part.cuh"
#include "cuda/rows/pieces.cuh"
#include "cuda/rows/share.cuh"
#include "cuda/softmax/factors.cuh"

namespace softly::cuda {

/// Clamps a count to where any further makes no difference to rows that have short steps.
SOFTLY_INLINE int shortened(int64_t count) {
  constexpr int kMost = 2 * kMostShortIndex;
  return count < -kMost ? -kMost : count > kMost ? kMost : int(count);
}

/// `Short` promises that the problem has short steps.
template <class T, Reader R, bool Short, int Streams>
struct SoftmaxOperation {
  using Element = T;
  using W = Work<T>;
  static constexpr Reader kReader = R;
  static constexpr int kStreams = Streams;
  static constexpr int kMerges = 1;
  static constexpr bool kInRegisters = R >= Reader::usual;
  static constexpr bool kHasLayouts = R == Reader::plain || (R == Reader::usual && sizeof(W) == 4);
  static constexpr bool kEndsCheaply = R == Reader::plain;
  static constexpr int kArrays = Streams + (kInRegisters ? 1 : 0);

  // A launch takes longer the more arguments it has, so the plain reader leaves the options' arrays out.
  using Problem = core::BasicRowProblem<R == Reader::plain ? core::kPlainOperandCount : core::kOperandCount>;
  Indexed<Problem, Short> problem;
  Factors<W> factors;
  bool reduces;
  bool caps;
  bool spans;
  int short_lengths;
  int short_query_start;

  explicit SoftmaxOperation(const core::RowProblem& whole)
      : problem(first_operands(whole)),
        factors(whole, whole.scale, whole.bias_scale),
        reduces(whole.reduces()),
        caps(whole.softcap > 0),
        spans(has_spans(whole)),
        short_lengths(shortened(whole.lengths)),
        short_query_start(shortened(whole.query_start)) {}

  static SOFTLY_DEVICE bool reads_input() { return true; }
  static SOFTLY_DEVICE core::Span rows_to_read(int64_t /*first_row*/, int rows) { return {0, rows}; }

  [[nodiscard]] SOFTLY_DEVICE Dtype output_type() const { return problem.array[core::kOutput].dtype; }

 private:
  static Problem first_operands(const core::RowProblem& whole) {
    Problem some;
    static_cast<core::Settings&>(some) = whole;
    static_cast<core::Extents&>(some) = whole;
    some.evenly_spaced = whole.evenly_spaced;
    std::copy_n(whole.array, Problem::kOperands, some.array);
    for (int d = 0; d < whole.rank; ++d) {
      some.dims[d].extent = whole.dims[d].extent;
      std::copy_n(whole.dims[d].stride, Problem::kOperands, some.dims[d].stride);
    }
    return some;
  }
};

/// The base of an operation's `Row`, which adds finish(), result(), complete(), excluded() and for_part().
template <class Op, class Row>
class SoftmaxRow {
  using T = typename Op::Element;
  using W = typename Op::W;
  using State = typename Op::State;
  static constexpr bool kGeneral = Op::kReader == Reader::general;
  /// Only the general reader has factors of a row's own.
  using RowFactors = std::conditional_t<kGeneral, Factors<W>, const Factors<W>&>;

  friend Row;
  SOFTLY_DEVICE SoftmaxRow(const Op& op, int64_t index)
      : op_(op), index_(index), factors_(factors_of(op, index)) {}

 public:
  [[nodiscard]] SOFTLY_DEVICE core::Span span() const {
    const auto& problem = op_.problem;
    if constexpr (Op::kReader != Reader::usual) {
      return core::kept_span(problem, index_);
    } else {
      // The same in 32 bits.
      const auto count = [&](Operand operand, int number) {
        return problem.has(operand) ? shortened(core::row_count(problem, operand, index_, 0)) : number;
      };
      const int length = max(0, min(count(core::kLengths, op_.short_lengths), int(problem.length)));
      if (!problem.causal) return {0, length};
      const int past_diagonal =
          int(core::query_of(problem, index_)) + count(core::kQueryStart, op_.short_query_start) + 1;
      const int end = max(0, min(length, past_diagonal));
      return {problem.window > 0 ? max(0, min(end, past_diagonal - int(problem.window))) : 0, end};
    }
  }
  SOFTLY_DEVICE void prepare(Team /*team*/) const {}
  [[nodiscard]] SOFTLY_DEVICE State earlier_state(const Pieces& pieces) const {
    return merged_state<State>(pieces, index_);
  }

  SOFTLY_DEVICE void write_reduction(const State& total) const {
    op_.with_form([&](auto form) { derived().finish(total, form, true); });
  }

  /// Replaces what reduce_held() has left with the results. `own` is the team's state, if that is not the
  /// whole row's.
  template <class Share, class Held, class Form>
  SOFTLY_DEVICE void conclude(const Share& share, Held& held, Form form, const State& total,
                              const State* own) {
    const auto ending = derived().finish(total, form, share.owner());
    if (op_.reduces) return;
    held.complete(derived(), form, own ? derived().for_part(*own, form, ending) : ending);
    if (Op::kInRegisters && Share::kSkipsPacks) excluded_ = derived().excluded(form, ending);
  }

  template <class Share, class Held>
  SOFTLY_DEVICE void put(const Share& share, Held& held) const {
    if constexpr (Op::kInRegisters) {
      const bool gradient = Op::kStreams > 1 || (kGeneral && op_.problem.is_gradient());
      if (gradient) fix_up_gradient(share, held);
      held.used = share.used;
      if (gradient ? op_.spans || masked() : op_.spans && Share::kSkipsPacks) held.fill(~kept_, excluded_);
    }
    op_.with_output_type([&](auto type) { share.template put<decltype(type)>(held); });
  }

  /// Writes the results for a staged part, and for the positions of its `place` that lie outside the span.
  template <class Place>
  SOFTLY_DEVICE void write(const Place& place, const Part<T, Op::kStreams>& part, const State& total) const {
    W excluded = 0;
    const auto output = [&](auto type, int64_t first, int count) {
      return row_range<decltype(type)>(op_.problem, core::kOutput, index_, first, count);
    };
    op_.with_form([&](auto form) {
      const auto ending = derived().finish(total, form, place.leads() && place.team.rank() == 0);
      if (op_.reduces) return;
      excluded = derived().excluded(form, ending);
      op_.with_output_type([&](auto type) {
        part.template map<2>(output(type, part.position, part.count), [&](const auto& streams, int /*j*/) {
          return generate<std::decay_t<decltype(streams[0])>::kCount>([&](int i) {
            return derived().result(generate<Op::kStreams>([&](int s) { return streams[s][i]; }), form,
                                    ending);
          });
        });
      });
    });
    const int sides = Op::kReader == Reader::plain || op_.reduces ? 0 : 2;
#pragma unroll 1
    for (int side = 0; side < sides; ++side) {
      const int64_t from = side == 0 ? place.first : part.position + part.count;
      const int count = int((side == 0 ? part.position : place.first + place.count) - from);
      if (count > 0)
        op_.with_output_type(
            [&](auto type) { fill(output(type, from, count), place.team, decltype(type)(excluded)); });
    }
  }

  /// What reduce() and write_columns() pass over.
  [[nodiscard]] SOFTLY_DEVICE auto take_columns(const ColumnPacks<Op>& own) const {
    return std::conditional_t<Op::kInRegisters, TakenColumns<Op>, ColumnPacks<Op>>(own);
  }

  [[nodiscard]] SOFTLY_DEVICE auto end_column(const State& total, const ColumnPlace<Op>& place) const {
    typename Op::Ending ending;
    op_.with_form([&](auto form) { ending = derived().finish(total, form, place.leads); });
    return ending;
  }

  template <class EndingOf>
  SOFTLY_DEVICE void write_columns(const ColumnPacks<Op>& own, EndingOf ending_of) const {
    op_.with_form([&](auto form) {
      op_.with_output_type([&](auto type) {
        const auto output = own.template of<decltype(type)>(core::kOutput);
        with_flag(output.is_aligned(), [&](auto aligned) {
          output.template each<(decltype(aligned){} ? 4 : 1)>([&](int turn, auto* to) {
            const auto streams = generate<Op::kStreams>([&](int s) { return widen(own.packs(turn)[s]); });
            const auto results = generate<kPack<T>>([&](int i) {
              return derived().result(generate<Op::kStreams>([&](int s) { return streams[s][i]; }), form,
                                      ending_of(i));
            });
            const auto pack = narrow<decltype(type)>(results);
            aligned ? store(to, pack) : output.write(turn, pack);
          });
        });
      });
    });
  }

  template <class EndingOf>
  SOFTLY_DEVICE void write_columns(const TakenColumns<Op>& columns, EndingOf ending_of) const {
    columns.each_share([&](const Row& row, const auto& share, auto& held) {
      op_.with_form([&](auto form) {
        held.each(
            [&](int i) { held.values[0][i] = row.result(held.slot(i), form, ending_of(i % kPack<T>)); });
      });
      row.put(share, held);
    });
  }

 protected:
  [[nodiscard]] SOFTLY_DEVICE bool masked() const { return op_.problem.has(core::kWhere); }

  /// The slots in the row's span, which are all that may be read. Whole packs outside it in every lane are
  /// skipped from here on.
  template <class Share, class Held>
  [[nodiscard]] SOFTLY_DEVICE SlotSet readable_slots(const Share& share, Held& held) const {
    SlotSet slots = share.slots;
    if constexpr (Op::kInRegisters && Share::kAlongRow) {
      if (op_.spans) {
        const core::Span kept = span();
        slots &= share.slots_before(IndexOf<Op>(kept.end));
        if (op_.problem.window > 0) slots &= ~share.slots_before(IndexOf<Op>(kept.begin));
      }
      if (Share::kSkipsPacks) held.used = 32 - __clz(int(warp_max(slots)));
    }
    return slots;
  }

  /// Notes which slots count.
  template <class Share>
  SOFTLY_DEVICE void keep(const Share& share, SlotSet readable) {
    kept_ = readable;
    if constexpr (Op::kInRegisters) {
      if (masked()) kept_ = share.fetch_flags(core::kWhere, readable);
    }
  }

  /// Puts the padding in the slots that do not count. `changed` says that those that were not fetched have
  /// lost it.
  template <class Share, class Held>
  SOFTLY_DEVICE void pad(Held& held, bool changed) const {
    bool anywhere = false;
    if constexpr (Op::kInRegisters)
      anywhere = masked() || (op_.spans && (Share::kWidth > 1 || !Share::kFills || changed));
    if (anywhere || (Share::kFilled == 0 && (changed || !Share::kFills))) {
      unrolled<Op::kStreams>([&](int s) { held.fill(~kept_, Op::padding(), s); });
    } else if (Share::kFilled > 0 && !Share::kFills) {
      unrolled<Op::kStreams>([&](int s) { held.template fill<Share::kFilled>(~kept_, Op::padding(), s); });
    }
  }

  const Op& op_;
  int64_t index_;
  RowFactors factors_;
  SlotSet kept_ = 0;

 private:
  [[nodiscard]] SOFTLY_DEVICE const Row& derived() const { return static_cast<const Row&>(*this); }

  static SOFTLY_DEVICE RowFactors factors_of(const Op& op, int64_t index) {
    const auto& problem = op.problem;
    if constexpr (kGeneral) {
      if (problem.has(core::kScale) || problem.has(core::kBiasScale)) {
        return {problem, core::row_real(problem, core::kScale, index, problem.scale),
                core::row_real(problem, core::kBiasScale, index, problem.bias_scale)};
      }
    }
    return op.factors;  // NOLINT(bugprone-return-const-ref-from-parameter): it is the kernel's argument
  }

  /// Applies what few gradients need: the softcap's slope, and the scale's sign and boost.
  template <class Share, class Held>
  SOFTLY_DEVICE void fix_up_gradient(const Share& share, Held& held) const {
    if (op_.problem.has(core::kSource)) {
      op_.with_output_type([&](auto type) {
        using X = decltype(type);  // x has its gradient's type, which is never wider than the input's
        if constexpr (sizeof(X) <= sizeof(T)) {
          if constexpr (Op::kStreams > 1) {
            factors_.softcap.apply_slopes(held, share.template fetch_option<X>(core::kSource, kept_));
          } else {
            factors_.softcap.apply_slopes(held, share.fetch(core::kInput, kept_, X(W{0})));
          }
        }
      });
    }
    if (kGeneral && factors_.rare_gradient != 1)
      held.each([&](int i) { held.values[0][i] *= factors_.rare_gradient; });
  }

  W excluded_ = 0;
};

}  // namespace softly::cuda
