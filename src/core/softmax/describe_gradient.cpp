// Describes a gradient of softmax's family as passes that each have one output. The gradient of x takes one
// pass. The bias's is a sum over the logits' gradient, slab by slab, and the sink's a sum of products of two
// numbers a row; those terms wait in temporary memory.
#include "core/error.hpp"
#include "core/softmax/describe.hpp"
#include "core/softmax/options.hpp"
#include "core/softmax/slabs.hpp"

namespace softly::core {
namespace {

using Entry = Arrays::Entry;

const Layout& require(const Layout* array, const char* name, const char* reason) {
  if (!array) fail(SOFTLY_BAD_VALUE, name, " is NULL; it is needed ", reason);
  return *array;
}

class Describer {
 public:
  Describer(Operation operation, const softly_gradient& given, const softly_options& options, Arrays& arrays,
            GradientPasses& result)
      : result_(result),
        from_result_(operation != Operation::logsumexp),
        x_(given.x ? &arrays.read("x", given.x) : nullptr),
        out_(given.out ? &arrays.read("out", given.out) : nullptr),
        input_(from_result_ ? require(out_, "out", "by softmax and log_softmax")
                            : require(x_, "x", "by logsumexp")),
        rows_{input_, check_axes(options, input_.rank)},
        options_(operation, options, rows_, arrays),
        upstream_(arrays.read("out_gradient", given.out_gradient)),
        x_gradient_(arrays.written("x_gradient", given.x_gradient)) {
    for (const Entry* input : std::array<const Entry*, 3>{x_, out_, &upstream_}) {
      if (input) arrays.allow_in_place(x_gradient_, *input);
    }
    const Layout like_x = rows_.check_same_shape(x_gradient_);
    if (options.softcap > 0) require(x_, "x", "with softcap");
    if (x_) check_same_type(like_x, rows_.check_same_shape(*x_));
    if (from_result_) {
      check_output_type(like_x, input_);
      check_same_type(rows_.check_same_shape(upstream_), input_);
    } else {
      static_cast<Layout&>(upstream_) = rows_.check_one_each(upstream_);
    }
    if (given.bias_gradient)
      take_bias_gradient(arrays.written("bias_gradient", given.bias_gradient), options);
    if (given.sink_gradient)
      take_sink_gradient(arrays.written("sink_gradient", given.sink_gradient), options);
  }

  /// x's pass may overwrite any input, so it comes after all that read one.
  void add_passes() {
    const bool reuses = bias_gradient_ && x_gradient_can_be_summed();
    if (bias_gradient_ && !reuses) add_bias_gradient(false);
    if (!sink_gradient_) {
      add_gradient(Pass::gradient, x_gradient_, nullptr);
    } else if (!from_result_) {
      add_sum(add_sink_share(), &upstream_, 1, *sink_gradient_);
      add_gradient(Pass::gradient, x_gradient_, nullptr);
    } else if (input_.count == 0) {
      add_sum(temporary(input_), nullptr, 1, *sink_gradient_);
    } else {
      const Layout share = add_sink_share();
      const Layout total = temporary(rows_.kept());
      add_gradient(Pass::gradient, x_gradient_, &total);
      add_sum(share, &total, -1, *sink_gradient_);
    }
    if (reuses) add_bias_gradient(true);
  }

 private:
  void take_bias_gradient(const Layout& gradient, const softly_options& options) {
    if (!options.bias) fail(SOFTLY_BAD_VALUE, "bias_gradient is given without a bias; it must be NULL");
    bias_gradient_ =
        rows_.check_broadcast(Rows{check_layout("bias", options.bias), {}}.check_same_shape(gradient));
  }

  void take_sink_gradient(const Layout& gradient, const softly_options& options) {
    require(x_, "x", "for sink_gradient");
    const softly_array number{nullptr, SOFTLY_F64, 0, nullptr, nullptr};
    const Layout sink = check_layout("sink", options.sink.array ? options.sink.array : &number);
    sink_gradient_ = rows_.check_per_row(Rows{sink, {}}.check_same_shape(gradient));
  }

  [[nodiscard]] Dtype working_type() const { return input_.dtype == Dtype::f64 ? Dtype::f64 : Dtype::f32; }

  /// A dense array of the working type, in `like`'s shape.
  Layout temporary(const Layout& like) {
    const softly_array array{nullptr, int32_t(working_type()), like.rank, like.extents.data(), nullptr};
    Layout layout = check_layout("a temporary", &array);
    layout.data = reinterpret_cast<void*>(result_.temporary_bytes);  // an offset
    layout.temporary = true;
    result_.temporary_bytes += round_up<size_t>(layout.count * size_of(layout.dtype), 16);
    return layout;
  }

  void add(const Settings& settings, const Operands& operands, const Axes& axes) {
    if (operands[kOutput]->count == 0) return;
    arrange(*new (&result_.room.at(result_.count++)) RowProblem, settings, operands, axes);
  }

  /// Whether the bias's gradient is dz itself, in a type that a pass can write.
  [[nodiscard]] bool bias_gradient_is_dz() const {
    const Dtype dtype = bias_gradient_->dtype;
    return bias_gradient_->count == input_.count && !options_.operands()[kBiasScale] &&
           options_.settings().bias_scale == 1 && (dtype == working_type() || dtype == x_gradient_.dtype);
  }

  /// Whether summing x_gradient gives the very bits that a temporary would: it is dz, it lies as a temporary
  /// does, and the rows are the input's fastest axis, so that no cut changes their arithmetic.
  [[nodiscard]] bool x_gradient_can_be_summed() const {
    const Settings& settings = options_.settings();
    const int last = input_.rank - 1;
    if (x_gradient_.dtype != working_type() || options_.operands()[kScale] || settings.scale != 1 ||
        settings.softcap > 0 || last < 0 || rows_.axes != Axes().set(last) || input_.strides[last] != 1 ||
        bias_gradient_is_dz()) {
      return false;
    }
    for (int64_t d = last, dense = 1; d >= 0; dense *= input_.extents[d--]) {
      if (input_.extents[d] > 1 && x_gradient_.strides[d] != dense) return false;
    }
    return true;
  }

  /// The terms are dz, which is x_gradient if the call `reuses` that, and else goes through a temporary.
  void add_bias_gradient(bool reuses) {
    const Layout& gradient = *bias_gradient_;
    if (bias_gradient_is_dz()) return add_gradient(Pass::logit_gradient, gradient, nullptr);
    const Layout* const weights = options_.operands()[kBiasScale];
    const double scale = options_.settings().bias_scale;
    const std::optional<Cut> cut = choose_cut(rows_, gradient);
    const Layout dz = reuses ? x_gradient_ : temporary(cut ? cut->slab(0).of(input_) : input_);
    if (!cut) {
      if (!reuses) add_gradient(Pass::logit_gradient, dz, nullptr);
      return add_sum(dz, weights, scale, gradient);
    }

    const auto [axis, extent, thickness, run] = *cut;
    Layout sums = gradient;
    if (run > 0) {
      sums.extents[axis] = ceil_div(extent, run);
      sums = temporary(sums);
    }
    for (Slab slab = cut->slab(0); slab.count > 0; slab = cut->slab(slab.first + slab.count)) {
      Layout terms = Slab{axis, reuses ? slab.first : 0, slab.count}.of(dz);
      if (!reuses) add_gradient(Pass::logit_gradient, terms, nullptr, &slab);
      Layout own_weights = weights ? slab.of(*weights) : terms;
      Layout own_sums = (run > 0 ? Slab{axis, slab.first / run, ceil_div(slab.count, run)} : slab).of(sums);
      if (1 < run && run < slab.count) {
        terms = in_runs(terms, axis, run);
        own_weights = in_runs(own_weights, axis, run);
        own_sums = in_runs(own_sums, axis, 1);
      }
      add_sum(terms, weights ? &own_weights : nullptr, run > 0 ? 1 : scale, own_sums);
    }
    if (run > 0) add_sum(sums, nullptr, scale, gradient);
  }

  /// With a `slab`, the pass reads only that, and `output` has its shape.
  void add_gradient(Pass pass, const Layout& output, const Layout* total, const Slab* slab = nullptr) {
    Settings settings = options_.settings();
    Operands operands = options_.operands();
    settings.pass = pass;
    operands[kInput] = &input_;
    operands[kUpstream] = &upstream_;
    operands[kTotal] = total;
    if (pass == Pass::gradient && settings.softcap > 0) operands[kSource] = &require(x_, "x", "with softcap");
    if (from_result_) {
      operands[kBias] = operands[kBiasScale] = operands[kSink] = nullptr;
      settings.bias_scale = 1;
      settings.sink = Settings::kNoSink;
    }
    if (from_result_ && pass == Pass::logit_gradient) {
      operands[kScale] = nullptr;
      settings.scale = 1;
      settings.softcap = 0;
    }
    std::array<Layout, kOperandCount> parts;
    for (int o = 0; slab && o < kOperandCount; ++o) {
      if (operands[o]) operands[o] = &(parts[o] = slab->of(*operands[o]));
    }
    operands[kOutput] = &output;
    if (pass == Pass::gradient && output.count > 0) result_.main = result_.count;
    add(settings, operands, rows_.axes);
  }

  Layout add_sink_share() {
    const Layout share = temporary(rows_.kept());
    Settings settings = options_.settings();
    Operands operands = options_.operands();
    settings.operation = Operation::logsumexp;
    settings.pass = Pass::sink_share;
    operands[kInput] = &require(x_, "x", "for sink_gradient");
    operands[kOutput] = &share;
    add(settings, operands, rows_.axes);
    return share;
  }

  /// Sums `terms` over the axes that `output` broadcasts along.
  void add_sum(const Layout& terms, const Layout* weights, double scale, const Layout& output) {
    Axes axes;
    for (int d = 0; d < terms.rank; ++d) axes[d] = output.extents[d] != terms.extents[d];
    Operands operands{&terms, &output};
    operands[kScale] = weights;
    add({.operation = Operation::logsumexp, .pass = Pass::sum, .scale = scale}, operands, axes);
  }

  GradientPasses& result_;
  bool from_result_;
  const Entry* x_;
  const Entry* out_;
  const Layout& input_;
  Rows rows_;
  CheckedOptions options_;
  Entry& upstream_;
  Entry& x_gradient_;
  std::optional<Layout> bias_gradient_;
  std::optional<Layout> sink_gradient_;
};

}  // namespace

GradientPasses describe_gradient(Operation operation, const softly_gradient& gradient,
                                 const softly_options& options, Arrays& arrays) {
  GradientPasses result;
  Describer(operation, gradient, options, arrays, result).add_passes();
  return result;
}

}  // namespace softly::core
