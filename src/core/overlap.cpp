// Decides whether strided arrays overlap, as a bounded linear Diophantine equation in their indices.
#include "core/overlap.hpp"

#include <algorithm>
#include <numeric>

#include "core/error.hpp"
#include "core/problem.hpp"

namespace softly::core {
namespace {

/// The set of all sums of step * k, with one k in [0, most] for each term. An array's offsets are such a set,
/// and so are the differences between two arrays' offsets.
class Sums {
 public:
  /// Adds the term step * k for k in [low, high].
  void add(int64_t step, int64_t low, int64_t high) {
    if (step == 0) return;
    base_ += std::min(step * low, step * high);
    if (low == high) return;
    reach_ += std::abs(step) * (high - low);
    terms_[count_++] = {std::abs(step), high - low, 0, 0};
  }

  /// The search is a bounded subset sum. It is instant for slices and transposes of one array; strides
  /// contrived to exhaust its budget count as a hit.
  bool contains(int64_t value) {
    if (value < base_ || value > base_ + reach_) return false;
    simplify();
    return search(count_ - 1, value - base_);
  }

 private:
  struct Term {
    int64_t step, most;
    int64_t reach_below;  // the largest sum of the smaller terms
    int64_t gcd;          // of this step and the smaller ones
  };

  /// Sorts the terms by step, and joins two when the smaller fills the gaps of the larger.
  void simplify() {
    std::ranges::sort(terms_.begin(), terms_.begin() + count_, {}, &Term::step);
    int kept = 0;
    for (int i = 0; i < count_; ++i) {
      const Term term = terms_[i];
      Term* const last = kept > 0 ? &terms_[kept - 1] : nullptr;
      if (!last) {
        terms_[kept++] = {term.step, term.most, 0, term.step};
      } else if (term.step % last->step == 0 && term.step / last->step <= last->most + 1) {
        last->most += term.step / last->step * term.most;
      } else {
        terms_[kept++] = {term.step, term.most, last->reach_below + last->step * last->most,
                          std::gcd(last->gcd, term.step)};
      }
    }
    count_ = kept;
  }

  bool search(int index, int64_t value) {  // NOLINT(misc-no-recursion): one level a term
    if (index < 0) return value == 0;
    const Term& term = terms_[index];
    if (value % term.gcd != 0) return false;
    const int64_t fewest = ceil_div(std::max<int64_t>(value - term.reach_below, 0), term.step);
    for (int64_t k = std::min(term.most, value / term.step); k >= fewest; --k) {
      if (--budget_ < 0 || search(index - 1, value - k * term.step)) return true;
    }
    return false;
  }

  std::array<Term, 2 * SOFTLY_MAX_RANK + 1> terms_;
  int count_ = 0;
  int64_t base_ = 0;
  int64_t reach_ = 0;
  int64_t budget_ = 1 << 22;
};

/// Whether two indices that first differ on axis `first` can meet.
bool repeats_from(const Layout& array, int first) {
  Sums differences;
  differences.add(array.strides[first], 1, array.extents[first] - 1);
  for (int d = first + 1; d < array.rank; ++d) {
    differences.add(array.strides[d], 1 - array.extents[d], array.extents[d] - 1);
  }
  return differences.contains(0);
}

bool same_array(const Layout& a, const Layout& b) {
  return a.data == b.data && a.dtype == b.dtype && std::ranges::equal(a.shape(), b.shape()) &&
         std::equal(a.strides.begin(), a.strides.begin() + a.rank, b.strides.begin());
}

bool share_bytes(const Layout& a, const Layout& b) {
  // Every address is a multiple of the smaller element, so that is the unit.
  const int64_t unit = std::min(size_of(a.dtype), size_of(b.dtype));
  const int64_t a_units = size_of(a.dtype) / unit;
  const int64_t b_units = size_of(b.dtype) / unit;
  Sums differences;
  differences.add(1, 1 - b_units, a_units - 1);
  for (int d = 0; d < a.rank; ++d) differences.add(a.strides[d] * a_units, 0, a.extents[d] - 1);
  for (int d = 0; d < b.rank; ++d) differences.add(-b.strides[d] * b_units, 0, b.extents[d] - 1);
  const auto distance = int64_t(reinterpret_cast<uintptr_t>(b.data) - reinterpret_cast<uintptr_t>(a.data));
  return differences.contains(distance / unit);
}

}  // namespace

void check_distinct_elements(const Layout& output) {
  if (output.count == 0) return;
  for (int d = 0; d < output.rank; ++d) {
    if (output.extents[d] > 1 && repeats_from(output, d)) {
      fail(SOFTLY_BAD_VALUE, output.name, " overlaps itself: it has shape ", list_text(output.shape()),
           " and strides ", list_text({output.strides.data(), size_t(output.rank)}),
           "; each element needs its own address");
    }
  }
}

void check_apart(const Layout& input, const Layout& output, bool may_be_same) {
  if (input.count == 0 || output.count == 0 || (may_be_same && same_array(input, output))) return;
  if (!share_bytes(input, output)) return;
  fail(SOFTLY_BAD_VALUE, output.name, " overlaps ", input.name, "; it must ",
       may_be_same ? text("be exactly ", input.name, " (the same address, type, shape and strides) or ") : "",
       "share no memory with it");
}

}  // namespace softly::core
