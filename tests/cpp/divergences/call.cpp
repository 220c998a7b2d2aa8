#include "divergences/call.hpp"

#include <cstring>

#include "core/problem.hpp"
#include "harness/memory.hpp"
#include "harness/numbers.hpp"

namespace softly::test {
namespace {

/// An array of shape [outer, items, inner] in a back end's memory, between two guards.
class Stored {
 public:
  /// `values` has the items of each row in turn.
  Stored(Backend backend, Dtype dtype, const Shape& shape, int64_t offset,
         const std::vector<double>& values = {})
      : backend_(backend),
        dtype_(dtype),
        shape_(shape),
        size_(core::size_of(dtype)),
        start_(kGuard + offset * size_),
        image_(start_ + count() * size_ + kGuard, kFiller),
        memory_(backend, image_.size()) {
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      const Bits bits = dtype == Dtype::boolean ? Bits(values[i]) : encode(dtype, values[i]);
      std::memcpy(&image_[place(i)], &bits, size_);
    }
    copy(backend, memory_.bytes().data(), image_.data(), image_.size());
  }

  /// The items from `first` to `end`. Without an inner extent, it has two axes.
  [[nodiscard]] View view(int64_t first, int64_t end) const {
    const int64_t inner = shape_[2];
    std::byte* const data = memory_.bytes().data() + start_ + first * inner * size_;
    return inner == 1 ? View(data, dtype_, {shape_[0], end - first}, {shape_[1], 1})
                      : View(data, dtype_, {shape_[0], end - first, inner}, {shape_[1] * inner, inner, 1});
  }
  [[nodiscard]] View view() const { return view(0, shape_[1]); }

  /// With the items along the last axis, as a state has them.
  [[nodiscard]] View lists() const {
    const int64_t inner = shape_[2];
    if (inner == 1) return view();
    return {memory_.bytes().data() + start_,
            dtype_,
            {shape_[0], inner, shape_[1]},
            {shape_[1] * inner, 1, inner}};
  }

  [[nodiscard]] std::vector<double> values() {
    copy(backend_, image_.data(), memory_.bytes().data(), image_.size());
    const auto is_filler = [](std::byte byte) { return byte == kFiller; };
    if (!std::all_of(image_.begin(), image_.begin() + start_, is_filler) ||
        !std::all_of(image_.end() - kGuard, image_.end(), is_filler)) {
      throw std::runtime_error("a byte beside an array was written");
    }
    std::vector<double> all(count());
    for (int64_t i = 0; i < count(); ++i) {
      Bits bits = 0;
      std::memcpy(&bits, &image_[place(i)], size_);
      all[i] = decode(dtype_, bits);
    }
    return all;
  }

 private:
  static constexpr int64_t kGuard = 256;
  static constexpr std::byte kFiller{0x7b};

  [[nodiscard]] int64_t count() const { return shape_[0] * shape_[1] * shape_[2]; }
  [[nodiscard]] int64_t place(int64_t i) const {
    const int64_t row = i / shape_[1];
    return start_ + ((row / shape_[2] * shape_[1] + i % shape_[1]) * shape_[2] + row % shape_[2]) * size_;
  }

  Backend backend_;
  Dtype dtype_;
  Shape shape_;
  int64_t size_;
  int64_t start_;
  std::vector<std::byte> image_;
  Allocation memory_;
};

}  // namespace

DivergenceResults run(const DivergenceCall& call, Backend backend) {
  const int64_t length = call.geometry.length;
  const Dtype working = call.dtype == Dtype::f64 ? Dtype::f64 : Dtype::f32;
  const auto shape = [&](int64_t items) {
    return Shape{call.rows() / call.geometry.inner, items, call.geometry.inner};
  };
  const auto logits = [&](int64_t offset, const std::vector<double>& values) {
    return Stored(backend, call.dtype, shape(length), offset, values);
  };
  std::array sides{logits(call.offsets[0], call.logits[0]), logits(call.offsets[1], call.logits[1])};
  std::array apart{logits(call.offsets[2], {}), logits(call.offsets[2], {})};
  const auto gradient = [&](int side) -> Stored& { return (side == call.in_place ? sides : apart)[side]; };
  Stored values(backend, working, call.options.reduction == Reduction::none ? shape(1) : Shape{1, 1, 1}, 1);
  const Stored temperatures(backend, Dtype::f64, shape(1), 0, call.temperatures);
  const Stored counted(backend, Dtype::boolean, shape(1), 3, call.counted);
  const Stored upstreams(backend, Dtype::f64, shape(1), 0, call.upstreams);
  const auto state = [&] { return Stored(backend, working, shape(divergence_state_length()), 1); };
  const std::array states{state(), state()};

  DivergenceOptions options = call.options;
  options.axis = 1;
  if (!call.temperatures.empty()) options.temperature = temperatures.view();
  const auto on = [&](int64_t first, int64_t end, const auto& give) {
    DivergenceArrays arrays{sides[0].view(first, end), sides[1].view(first, end)};
    if (!call.counted.empty()) arrays.counted = counted.view();
    give(arrays);
    (call.kind == Divergence::kl ? kl_divergence : js_divergence)(arrays, options, target_of(backend));
  };
  const auto give_gradients = [&](DivergenceArrays& arrays, int64_t first, int64_t end) {
    arrays.p_gradient = gradient(0).view(first, end);
    arrays.q_gradient = gradient(1).view(first, end);
    if (!call.upstreams.empty()) arrays.value_gradient = upstreams.view();
  };
  const auto cut = [&](int64_t slice) { return length * slice / call.slices; };

  const int rounds = call.slices == 1 ? 0 : call.kind == Divergence::js ? 2 : 1;
  const View last = states[rounds / 2].lists();
  for (int round = 0; round < rounds; ++round) {
    for (int64_t slice = 0; slice < call.slices; ++slice) {
      on(cut(slice), cut(slice + 1), [&](DivergenceArrays& arrays) {
        arrays.to_state = states[round].lists();
        if (slice > 0) arrays.earlier_state = states[round].lists();
        if (round > 0) arrays.from_state = states[0].lists();
      });
    }
  }
  on(0, rounds > 0 ? 0 : length, [&](DivergenceArrays& arrays) {
    arrays.value = values.view();
    if (rounds > 0) {
      arrays.from_state = last;
    } else if (call.by_state) {
      arrays.to_state = last;
    } else {
      give_gradients(arrays, 0, length);
    }
  });
  for (int64_t slice = 0; slice < call.slices && (rounds > 0 || call.by_state); ++slice) {
    on(cut(slice), cut(slice + 1), [&](DivergenceArrays& arrays) {
      arrays.from_state = last;
      give_gradients(arrays, cut(slice), cut(slice + 1));
    });
  }
  return {values.values(), {gradient(0).values(), gradient(1).values()}};
}

std::string plan_of(Divergence kind, Dtype dtype, Geometry geometry, Backend backend) {
  const View x(nullptr, dtype,
               geometry.inner == 1 ? Shape{2, geometry.length} : Shape{1, geometry.length, geometry.inner});
  const std::string text =
      explain_divergence(kind, {.p = x, .q = x, .q_gradient = x}, {.axis = 1}, target_of(backend));
  return text.substr(0, text.find(';'));
}

}  // namespace softly::test
