// Softmax and selection inside your own kernel, by any group of whole warps. It needs nvcc and C++17, and
// nothing to link.
#pragma once

#include <cstddef>
#include <softly/device/detail/rows.cuh>
#include <softly/device/detail/select.cuh>
#include <softly/device/state.cuh>

namespace softly::device {

/// The type that logits of type V are worked on in: double for double, and otherwise float.
template <class V>
using Work = detail::device::Work<V>;

/// `Threads` threads that hold rows in their registers, up to `MostRows` at a time. With `Items` values a
/// thread, the thread of rank r has a row's elements from r * Items on, and -inf stands for those that the
/// row lacks. Values are __half, __nv_bfloat16, float or double.
///
/// Every thread of the group makes the same calls, but for load() and store(), which a thread does alone. Any
/// call may follow any other with no barrier between, also on a new Group with the same scratch.
template <int Threads, int MostRows = 1>
class Group {
  static_assert(Threads >= 32 && Threads <= 1024 && Threads % 32 == 0,
                "softly: a Group is whole warps, so Threads must be a multiple of 32, from 32 to 1024");
  static_assert(MostRows >= 1, "softly: a Group's MostRows must be at least 1");

  using Exchange = detail::device::Exchange<Threads / 32, MostRows>;

 public:
  /// Shared memory that only this group uses. It needs no initialising. Before it serves anything else, or
  /// other threads, they must pass a barrier with the group.
  using Scratch = detail::device::Slots<Threads / 32, MostRows>;

  /// `rank` is from 0 to Threads - 1, and rank % 32 is the thread's lane. `barrier` is from 0 to 15, and no
  /// other threads use it meanwhile. __syncthreads() uses 0.
  SOFTLY_DEVICE Group(Scratch& scratch, int rank, int barrier) : group_{&scratch, rank, barrier} {}

  /// The whole block, which has exactly `Threads`.
  SOFTLY_DEVICE explicit Group(Scratch& scratch) : Group(scratch, rank_in_block(), 0) {}

  /// The calling warp, which needs no scratch and no barrier, and takes any number of rows.
  SOFTLY_DEVICE Group() : group_{nullptr, rank_in_block() % 32, 0} {
    static_assert(Threads == 32, "softly: a Group of more than one warp needs its Scratch");
  }

  // Several rows at a time, which hides each one's latency.

  /// From global or shared memory, at any alignment. Rows lie `stride` elements apart. Only the first `rows`
  /// are read, and the others become -inf. A row longer than Threads * Items becomes NaN.
  template <class T, class V, int Rows, int Items>
  SOFTLY_DEVICE void load(const T* first, int length, ptrdiff_t stride, int rows,
                          V (&values)[Rows][Items]) const {
    const bool fits = length <= Threads * Items;
    detail::device::unrolled<Rows>([&](int row) {
      detail::device::load_items(
          first + row * stride + first_item<Items>(), fits && row < rows ? length - first_item<Items>() : 0,
          fits ? -detail::device::kInfinity<float> : detail::device::kNan<float>, values[row]);
    });
  }

  /// Writes up to `length` elements of the first `rows`, and nothing else.
  template <class T, class V, int Rows, int Items>
  SOFTLY_DEVICE void store(T* first, int length, ptrdiff_t stride, int rows,
                           const V (&values)[Rows][Items]) const {
    detail::device::unrolled<Rows>([&](int row) {
      detail::device::store_items(first + row * stride + first_item<Items>(),
                                  row < rows ? length - first_item<Items>() : 0, values[row]);
    });
  }

  /// These two work in place.
  template <class V, int Rows, int Items>
  SOFTLY_DEVICE void softmax(V (&values)[Rows][Items]) const {
    reduce<false>(values).write(values);
  }

  template <class V, int Rows, int Items>
  SOFTLY_DEVICE void log_softmax(V (&values)[Rows][Items]) const {
    reduce<true>(values).write(values);
  }

  /// Every thread gets the results, here and below.
  template <class V, int Rows, int Items>
  SOFTLY_DEVICE void logsumexp(const V (&logits)[Rows][Items], Work<V> (&results)[Rows]) const {
    const auto held = reduce<true>(logits);
    detail::device::unrolled<Rows>([&](int row) { results[row] = held.states[row].logsumexp(); });
  }

  /// For rows that are longer than the registers: merge the states of their parts.
  template <class V, int Rows, int Items>
  SOFTLY_DEVICE void state(const V (&logits)[Rows][Items], SoftmaxState<Work<V>> (&states)[Rows]) const {
    const auto held = reduce<true>(logits);
    detail::device::unrolled<Rows>([&](int row) { states[row] = held.states[row]; });
  }

  /// Draws the tokens that softly::sample() would with these `uniforms`, which are the same in every thread.
  /// A row with a NaN, with nothing above -inf, or whose uniform is outside [0, 1] gives `invalid_token`.
  template <class V, int Rows, int Items>
  SOFTLY_DEVICE void select(const V (&logits)[Rows][Items], const float (&uniforms)[Rows],
                            int (&tokens)[Rows], int invalid_token = -1) const {
    auto selection = begin_selection(logits, uniforms);
    if (!selection.estimate()) selection.draw();
    detail::device::unrolled<Rows>([&](int row) { tokens[row] = selection.token(row, invalid_token); });
  }

  /// Also gives each token's chance of being drawn. `probs` may be the logits.
  template <class V, int Rows, int Items>
  SOFTLY_DEVICE void select(const V (&logits)[Rows][Items], const float (&uniforms)[Rows],
                            int (&tokens)[Rows], float (&probs)[Rows][Items], int invalid_token = -1) const {
    auto selection = begin_selection(logits, uniforms);
    selection.draw();
    detail::device::unrolled<Rows>([&](int row) {
      tokens[row] = selection.token(row, invalid_token);
      detail::device::unrolled<Items>([&](int i) { probs[row][i] = selection.probability(row, i); });
    });
  }

  // The same for one row.

  template <class T, class V, int Items>
  SOFTLY_DEVICE void load(const T* row, int length, V (&values)[Items]) const {
    load(row, length, 0, 1, lone(values));
  }

  template <class T, class V, int Items>
  SOFTLY_DEVICE void store(T* row, int length, const V (&values)[Items]) const {
    store(row, length, 0, 1, lone(values));
  }

  template <class V, int Items>
  SOFTLY_DEVICE void softmax(V (&values)[Items]) const {
    softmax(lone(values));
  }

  template <class V, int Items>
  SOFTLY_DEVICE void log_softmax(V (&values)[Items]) const {
    log_softmax(lone(values));
  }

  template <class V, int Items>
  [[nodiscard]] SOFTLY_DEVICE Work<V> logsumexp(const V (&logits)[Items]) const {
    return state(logits).logsumexp();
  }

  template <class V, int Items>
  [[nodiscard]] SOFTLY_DEVICE SoftmaxState<Work<V>> state(const V (&logits)[Items]) const {
    return reduce<true>(lone(logits)).states[0];
  }

  template <class V, int Items>
  [[nodiscard]] SOFTLY_DEVICE int select(const V (&logits)[Items], float uniform,
                                         int invalid_token = -1) const {
    int token[1];
    select(lone(logits), {uniform}, token, invalid_token);
    return token[0];
  }

  template <class V, int Items>
  [[nodiscard]] SOFTLY_DEVICE int select(const V (&logits)[Items], float uniform, float (&probs)[Items],
                                         int invalid_token = -1) const {
    int token[1];
    select(lone(logits), {uniform}, token, lone(probs), invalid_token);
    return token[0];
  }

 private:
  static SOFTLY_DEVICE int rank_in_block() {
    return int((threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x);
  }

  template <int Items>
  [[nodiscard]] SOFTLY_DEVICE int first_item() const {
    return group_.rank * Items;
  }

  /// A batch of one row.
  template <class Row>
  static SOFTLY_DEVICE Row (&lone(Row& row))[1] {
    return reinterpret_cast<Row(&)[1]>(row);
  }

  template <class V, int Rows>
  static SOFTLY_DEVICE void check() {
    static_assert(detail::device::kIsElement<V>,
                  "softly: values must be __half, __nv_bfloat16, float or double");
    static_assert(Rows <= MostRows || Threads == 32,
                  "softly: the call has more rows than the Group's MostRows");
  }

  template <bool Logarithmic, class V, int Rows, int Items>
  [[nodiscard]] SOFTLY_DEVICE auto reduce(const V (&logits)[Rows][Items]) const {
    check<V, Rows>();
    return detail::device::GroupRows<Exchange, V, Rows, Items, Logarithmic>(group_, logits);
  }

  template <class V, int Rows, int Items>
  SOFTLY_DEVICE auto begin_selection(const V (&logits)[Rows][Items], const float (&uniforms)[Rows]) const {
    check<V, Rows>();
    static_assert(!std::is_same_v<V, double>,
                  "softly: select takes __half, __nv_bfloat16 or float, as sampling does; load double logits "
                  "into float");
    return detail::device::Selection<Exchange, Rows, Items>(group_, logits, uniforms);
  }

  Exchange group_;
};

using Warp = Group<32>;

}  // namespace softly::device
