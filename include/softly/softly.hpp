// The C++17 interface of softly: a header-only layer over the C interface that throws on failure.
#pragma once

#include <softly/softly.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>

struct __half;         // NOLINT(bugprone-reserved-identifier): CUDA's name
struct __nv_bfloat16;  // NOLINT(bugprone-reserved-identifier): CUDA's name

namespace softly {

enum class Dtype : int32_t {
  f16 = SOFTLY_F16,
  bf16 = SOFTLY_BF16,
  f32 = SOFTLY_F32,
  f64 = SOFTLY_F64,
  boolean = SOFTLY_BOOL,
  i32 = SOFTLY_I32,
  i64 = SOFTLY_I64
};
enum class Backend : int32_t { cpu = SOFTLY_CPU, cuda = SOFTLY_CUDA };
enum class Operation : int32_t {
  softmax = SOFTLY_SOFTMAX,
  log_softmax = SOFTLY_LOG_SOFTMAX,
  logsumexp = SOFTLY_LOGSUMEXP
};
enum class Empty : int32_t {
  automatic = SOFTLY_EMPTY_DEFAULT,
  nan = SOFTLY_EMPTY_NAN,
  zero = SOFTLY_EMPTY_ZERO
};

/// Every failure. Nothing was written if the arguments were at fault.
class Error : public std::runtime_error {
 public:
  Error(softly_status status, const std::string& message) : std::runtime_error(message), status_(status) {}
  [[nodiscard]] softly_status status() const noexcept { return status_; }

 private:
  softly_status status_;
};

/// The element type that a C++ type stores. Specialise it for your own 16-bit types.
template <class T>
struct DtypeOf;
template <>
struct DtypeOf<__half> : std::integral_constant<Dtype, Dtype::f16> {};
template <>
struct DtypeOf<__nv_bfloat16> : std::integral_constant<Dtype, Dtype::bf16> {};
template <>
struct DtypeOf<float> : std::integral_constant<Dtype, Dtype::f32> {};
template <>
struct DtypeOf<double> : std::integral_constant<Dtype, Dtype::f64> {};
template <>
struct DtypeOf<bool> : std::integral_constant<Dtype, Dtype::boolean> {};
template <>
struct DtypeOf<int32_t> : std::integral_constant<Dtype, Dtype::i32> {};
template <>
struct DtypeOf<int64_t> : std::integral_constant<Dtype, Dtype::i64> {};

/// A shape, its strides or a set of axes: a braced list of integers of any types, or a container of them.
class Extents {
 public:
  Extents() = default;
  template <class... Ints, std::enable_if_t<(std::is_integral_v<Ints> && ...), int> = 0>
  Extents(Ints... values) : values_{static_cast<int64_t>(values)...}, size_(sizeof...(Ints)) {}
  template <class Range, class = decltype(std::begin(std::declval<const Range&>()))>
  Extents(const Range& values) : size_(static_cast<int32_t>(std::size(values))) {
    if (std::size(values) > values_.size()) {
      throw Error(SOFTLY_BAD_VALUE,
                  "a view has " + std::to_string(std::size(values)) + " axes; at most 16 are allowed");
    }
    std::copy(std::begin(values), std::end(values), values_.begin());
  }

  [[nodiscard]] const int64_t* data() const noexcept { return values_.data(); }
  [[nodiscard]] int32_t size() const noexcept { return size_; }
  [[nodiscard]] const int64_t* begin() const noexcept { return data(); }
  [[nodiscard]] const int64_t* end() const noexcept { return data() + size_; }

 private:
  std::array<int64_t, SOFTLY_MAX_RANK> values_{};
  int32_t size_ = 0;
};

/// An array that a call reads. It owns its shape and strides, but not its elements.
class ConstView {
 public:
  /// Strides count elements. Without them the array is dense and row-major.
  ConstView(const void* data, Dtype dtype, const Extents& shape, const Extents& strides = {})
      : data_(data), dtype_(dtype), shape_(shape), strides_(strides) {
    if (strides.size() != 0 && strides.size() != shape.size()) {
      throw Error(SOFTLY_BAD_VALUE, "a view has " + std::to_string(shape.size()) + " axes but " +
                                        std::to_string(strides.size()) + " strides");
    }
  }

  /// The same array for the C interface, valid while this view lives.
  [[nodiscard]] softly_array c_array() const noexcept {
    return {const_cast<void*>(data_), static_cast<int32_t>(dtype_), shape_.size(), shape_.data(),
            strides_.size() != 0 ? strides_.data() : nullptr};
  }

 private:
  const void* data_;
  Dtype dtype_;
  Extents shape_, strides_;
};

/// An array that a call may write.
class View : public ConstView {
 public:
  View(void* data, Dtype dtype, const Extents& shape, const Extents& strides = {})
      : ConstView(data, dtype, shape, strides) {}
};

/// A View of typed memory, or a ConstView if it is const.
template <class T>
auto view(T* data, const Extents& shape, const Extents& strides = {}) {
  using Result = std::conditional_t<std::is_const_v<T>, ConstView, View>;
  return Result(data, DtypeOf<std::remove_const_t<T>>::value, shape, strides);
}

/// One number for all rows, or an array with one for each; softly_real_per_row says how it broadcasts.
template <class Number>
struct PerRow {
  PerRow(Number all) : value(all) {}
  PerRow(const ConstView& each) : array(each) {}

  std::optional<ConstView> array;
  Number value{};
};

/// What to compute; softly_options describes each field.
struct Options {
  int32_t axis = -1;
  std::optional<Extents> axes = std::nullopt;
  Empty empty = Empty::automatic;
  PerRow<double> scale = 1;
  double softcap = 0;
  std::optional<ConstView> bias = std::nullopt;
  PerRow<double> bias_scale = 1;
  std::optional<ConstView> where = std::nullopt;
  std::optional<PerRow<int64_t>> lengths = std::nullopt;
  bool causal = false;
  int64_t window = 0;
  std::optional<PerRow<int64_t>> query_start = std::nullopt;
  std::optional<PerRow<double>> sink = std::nullopt;
};

/// The arrays of a gradient; softly_gradient says which are needed.
struct Gradient {
  std::optional<ConstView> x = std::nullopt;
  std::optional<ConstView> out = std::nullopt;
  std::optional<ConstView> out_gradient = std::nullopt;
  std::optional<View> x_gradient = std::nullopt;
  std::optional<View> bias_gradient = std::nullopt;
  std::optional<View> sink_gradient = std::nullopt;
};

/// Compute on host memory, and return when done.
struct Cpu {};

/// Enqueue on a CUDA stream; softly_target describes each field.
struct Cuda {
  void* stream = nullptr;
  int32_t device = -1;
  void* scratch = nullptr;
  size_t scratch_size = 0;
};

namespace detail {

inline void check(softly_status status) {
  if (status != SOFTLY_OK) throw Error(status, softly_last_error());
}

}  // namespace detail

/// Where to compute. Pass a Cpu or a Cuda.
class Target {
 public:
  Target(Cpu /*unused*/ = {}) { detail::check(softly_default_target(&target_, sizeof target_)); }
  Target(const Cuda& cuda) : Target() {
    target_.backend = SOFTLY_CUDA;
    target_.device = cuda.device;
    target_.stream = cuda.stream;
    target_.scratch = cuda.scratch;
    target_.scratch_size = cuda.scratch_size;
  }

  [[nodiscard]] const softly_target* c_target() const noexcept { return &target_; }

 private:
  softly_target target_{};
};

namespace detail {

/// Turns one call's arguments into their C forms, which live as long as it does.
class Arguments {
 public:
  const softly_array* array(const ConstView& view) { return &(arrays_[used_++] = view.c_array()); }

  template <class AnyView>
  const softly_array* array(const std::optional<AnyView>& view) {
    return view ? array(*view) : nullptr;
  }

  const softly_options* options(const Options& given) {
    check(softly_default_options(&options_, sizeof options_));
    options_.axis = given.axis;
    if (given.axes) {
      std::transform(given.axes->begin(), given.axes->end(), axes_.begin(), [](int64_t axis) {
        return static_cast<int32_t>(std::clamp<int64_t>(axis, INT32_MIN, INT32_MAX));
      });
      options_.axes = axes_.data();
      options_.axis_count = given.axes->size();
    }
    options_.empty = static_cast<int64_t>(given.empty);
    set(options_.scale, given.scale);
    options_.softcap = given.softcap;
    options_.bias = array(given.bias);
    set(options_.bias_scale, given.bias_scale);
    options_.where = array(given.where);
    if (given.lengths) set(options_.lengths, *given.lengths);
    options_.causal = given.causal ? 1 : 0;
    options_.window = given.window;
    if (given.query_start) set(options_.query_start, *given.query_start);
    if (given.sink) set(options_.sink, *given.sink);
    return &options_;
  }

  const softly_gradient* gradient(const Gradient& given) {
    check(softly_default_gradient(&gradient_, sizeof gradient_));
    gradient_.x = array(given.x);
    gradient_.out = array(given.out);
    gradient_.out_gradient = array(given.out_gradient);
    gradient_.x_gradient = array(given.x_gradient);
    gradient_.bias_gradient = array(given.bias_gradient);
    gradient_.sink_gradient = array(given.sink_gradient);
    return &gradient_;
  }

 private:
  template <class Field, class Number>
  void set(Field& field, const PerRow<Number>& given) {
    field = {array(given.array), given.value};
  }

  std::array<softly_array, 13> arrays_;  // the options' seven and a gradient's six
  size_t used_ = 0;
  std::array<int32_t, SOFTLY_MAX_RANK> axes_;
  softly_options options_;
  softly_gradient gradient_;
};

template <class Function>
void call(Function function, const ConstView& x, const ConstView& out, const Options& options,
          const Target& target) {
  Arguments c;
  check(function(c.array(x), c.array(out), c.options(options), target.c_target()));
}

template <class Function>
void call(Function function, const Gradient& gradient, const Options& options, const Target& target) {
  Arguments c;
  check(function(c.gradient(gradient), c.options(options), target.c_target()));
}

/// Calls a C function that takes an operation first and sets a Result last.
template <class Result, class Function, class... Call>
Result ask(Function function, Operation operation, const Call&... arguments) {
  Result result{};
  call([&](auto... c) { return function(static_cast<int32_t>(operation), c..., &result); }, arguments...);
  return result;
}

}  // namespace detail

inline void softmax(const ConstView& x, const View& out, const Options& options = {},
                    const Target& target = {}) {
  detail::call(softly_softmax, x, out, options, target);
}

inline void log_softmax(const ConstView& x, const View& out, const Options& options = {},
                        const Target& target = {}) {
  detail::call(softly_log_softmax, x, out, options, target);
}

/// `out` has x's shape with the row's axes either dropped or of extent 1.
inline void logsumexp(const ConstView& x, const View& out, const Options& options = {},
                      const Target& target = {}) {
  detail::call(softly_logsumexp, x, out, options, target);
}

/// `options` are those of the call that made `gradient.out`.
inline void softmax_gradient(const Gradient& gradient, const Options& options = {},
                             const Target& target = {}) {
  detail::call(softly_softmax_gradient, gradient, options, target);
}

inline void log_softmax_gradient(const Gradient& gradient, const Options& options = {},
                                 const Target& target = {}) {
  detail::call(softly_log_softmax_gradient, gradient, options, target);
}

inline void logsumexp_gradient(const Gradient& gradient, const Options& options = {},
                               const Target& target = {}) {
  detail::call(softly_logsumexp_gradient, gradient, options, target);
}

/// The strategy and launch shape that a call would use, for people to read.
inline std::string explain(Operation operation, const ConstView& x, const ConstView& out,
                           const Options& options = {}, const Target& target = {}) {
  return detail::ask<const char*>(softly_explain, operation, x, out, options, target);
}

inline std::string explain_gradient(Operation operation, const Gradient& gradient,
                                    const Options& options = {}, const Target& target = {}) {
  return detail::ask<const char*>(softly_explain_gradient, operation, gradient, options, target);
}

/// The bytes of Cuda::scratch that a call needs. Most need none.
inline size_t scratch_size(Operation operation, const ConstView& x, const ConstView& out,
                           const Options& options = {}, const Target& target = {}) {
  return detail::ask<size_t>(softly_scratch_size, operation, x, out, options, target);
}

inline size_t gradient_scratch_size(Operation operation, const Gradient& gradient,
                                    const Options& options = {}, const Target& target = {}) {
  return detail::ask<size_t>(softly_gradient_scratch_size, operation, gradient, options, target);
}

/// A back end's devices, one a line. Throws with the reason if it is unavailable.
inline std::string backend_info(Backend backend) {
  const char* text = nullptr;
  detail::check(softly_backend_info(static_cast<int32_t>(backend), &text));
  return text;
}

inline bool available(Backend backend) {
  const char* text = nullptr;
  return softly_backend_info(static_cast<int32_t>(backend), &text) == SOFTLY_OK;
}

/// The most threads that a CPU call uses. 0 restores the default, which is OpenMP's.
inline void set_num_threads(int32_t count) { detail::check(softly_set_num_threads(count)); }
inline int32_t get_num_threads() { return softly_get_num_threads(); }

inline const char* version() { return softly_version(); }

}  // namespace softly
