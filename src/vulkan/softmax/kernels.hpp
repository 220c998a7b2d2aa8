// The shader's specialisations, and which of them serves rows of some length.
#pragma once

#include <compare>
#include <set>

#include "core/problem.hpp"
#include "vulkan/runtime/limits.hpp"

namespace softly::vulkan {

/// A kernel's arithmetic. The plain forms take one ordinary scale, and the others all that there is. Of the
/// gradients, only logsumexp's starts from the logits.
enum class Form : uint8_t {
  plain_softmax,
  plain_softmax_twice,  // it finds each weight for the sum, and again for the result
  plain_logarithm,
  plain_gradient,  // from a result of x's own type
  masked,          // the plain softmax, after those options that shaders/masked.glsl has
  general,
  gradient_from_result,
  gradient_from_logits
};

/// How a kernel reaches x and out. It never changes a result.
enum class Access : uint8_t {
  wide,       // 16 bytes at a time
  strided,    // by element; in the general forms also by pack, where that is aligned
  scattered,  // by element, in a row that spans dims that do not merge
  shifted,    // 16 aligned bytes at a time, in rows that are not whole packs
  paired      // a word of two adjacent 16-bit columns at a time
};

/// What a kernel knows of how rows fill its lanes. It never changes a result.
enum class Fill : uint8_t {
  any,
  fitted,   // rows are not split, and need more than all but two of its packs, if it has more than the fewest
  one_team  // a team is the whole workgroup
};

/// What a pipeline is specialised for. All else is decided at run time.
struct Kernel {
  Dtype input;
  Dtype output;
  int threads;
  int packs;  // of four elements, in each lane
  Form form;
  Access access;
  Fill fill = Fill::any;

  auto operator<=>(const Kernel&) const = default;
};

/// How the lanes of a workgroup share rows. It follows from the row's length, the extent inside it and
/// whether there are options, and it alone decides the order of additions.
struct Teams {
  int lanes;
  bool across;       // adjacent threads take adjacent rows; otherwise they share one row
  bool interleaved;  // adjacent lanes take adjacent elements, unless they are shifted; otherwise adjacent
                     // packs
};

/// All that the choice of teams and of a kernel knows of a problem.
class Rows {
 public:
  /// It chooses between the two forms of a plain softmax itself.
  Rows(int64_t length, int64_t inner, Dtype input, Dtype output, Form form, const Limits& limits);

  [[nodiscard]] bool is_general() const { return form_ >= Form::general; }

  /// The slots that a piece leaves free, so that its lanes may take the packs that memory has.
  [[nodiscard]] int slack() const;

  [[nodiscard]] int64_t piece_length(const Teams& teams) const;

  /// For ranges of `length`.
  [[nodiscard]] Teams teams(int64_t length) const;

  /// The quickest for those teams.
  [[nodiscard]] Kernel kernel(const Teams& teams, Access access, bool split) const;

  /// The access that suits arrays which are aligned and contiguous.
  [[nodiscard]] Access best_access() const;

 private:
  [[nodiscard]] int wide_length() const;
  [[nodiscard]] bool is_odd() const;
  [[nodiscard]] bool loads_two_arrays() const {
    return form_ == Form::plain_gradient || form_ == Form::masked;
  }
  [[nodiscard]] int most_packs() const;

  int64_t length_;
  int64_t inner_;
  Dtype input_;
  Dtype output_;
  Form form_;
  int most_threads_;
  int many_threads_;
};

/// The least power of two from `wanted` up, or `most`.
int lanes_for(int64_t wanted, int most);

/// Every kernel that a plan for these types of x and out can name.
std::set<Kernel> kernels_for(Dtype input, Dtype output, const Limits& limits);

}  // namespace softly::vulkan
