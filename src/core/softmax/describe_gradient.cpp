// Describes a gradient as passes that each have one output. x's takes one. The bias's is a sum of the logits'
// gradient, and the sink's a sum of two numbers a row, each kept in temporary memory meanwhile.
#include "core/error.hpp"
#include "core/overlap.hpp"
#include "core/softmax/describe.hpp"
#include "core/softmax/options.hpp"

namespace softly::core {
namespace {

std::optional<Layout> check_if_given(const char* name, const softly_array* array) {
  return array ? std::optional(check_layout(name, array)) : std::nullopt;
}

const Layout& require(const std::optional<Layout>& array, const char* name, const char* reason) {
  if (!array) fail(SOFTLY_BAD_VALUE, name, " is NULL; it is needed ", reason);
  return *array;
}

class Describer {
 public:
  Describer(Operation operation, const softly_gradient& arrays, const softly_options& options)
      : from_result_(operation != Operation::logsumexp),
        x_(check_if_given("x", arrays.x)),
        out_(check_if_given("out", arrays.out)),
        input_(from_result_ ? require(out_, "out", "by softmax and log_softmax")
                            : require(x_, "x", "by logsumexp")),
        rows_{input_, check_axes(options, input_.rank)},
        options_(operation, options, rows_),
        upstream_(check_layout("out_gradient", arrays.out_gradient)),
        x_gradient_(rows_.check_same_shape(check_layout("x_gradient", arrays.x_gradient))),
        bias_gradient_(check_if_given("bias_gradient", arrays.bias_gradient)),
        sink_gradient_(check_if_given("sink_gradient", arrays.sink_gradient)) {
    if (options.softcap > 0) require(x_, "x", "with softcap");
    if (x_) check_same_type(x_gradient_, rows_.check_same_shape(*x_));
    if (from_result_) {
      check_output_type(x_gradient_, input_);
      check_same_type(rows_.check_same_shape(upstream_), input_);
    } else {
      upstream_ = rows_.check_one_each(upstream_);
    }
    check_distinct_elements(x_gradient_);
    if (bias_gradient_) check_bias_gradient(*bias_gradient_, options);
    if (sink_gradient_) check_sink_gradient(*sink_gradient_, options);
  }

  void check_memory() const {
    std::vector<const Layout*> earlier{&upstream_};
    for (const std::optional<Layout>* input : {&x_, &out_}) {
      if (*input) earlier.push_back(&**input);
    }
    for (const Layout* input : earlier) check_data(*input);
    const auto check_output = [&](const Layout& output, auto check_overlap) {
      check_data(output);
      options_.check_memory(output);
      for (const Layout* array : earlier) check_overlap(*array, output);
      earlier.push_back(&output);
    };
    check_output(x_gradient_, check_same_or_apart);
    if (bias_gradient_) check_output(*bias_gradient_, check_apart);
    if (sink_gradient_) check_output(*sink_gradient_, check_apart);
  }

  /// x's pass may overwrite any input, so it comes after all that read them.
  GradientPasses passes() {
    if (bias_gradient_) {
      const Layout logit_gradient = temporary(input_);
      add_gradient(Pass::logit_gradient, logit_gradient, nullptr);
      add_sum(logit_gradient, options_.operands()[kBiasScale], options_.settings().bias_scale,
              *bias_gradient_);
    }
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
    return std::move(result_);
  }

 private:
  void check_bias_gradient(Layout& gradient, const softly_options& options) const {
    if (!options.bias) fail(SOFTLY_BAD_VALUE, "bias_gradient is given without a bias; it must be NULL");
    check_distinct_elements(gradient);
    gradient = rows_.check_broadcast(Rows{check_layout("bias", options.bias), {}}.check_same_shape(gradient));
  }

  void check_sink_gradient(Layout& gradient, const softly_options& options) const {
    require(x_, "x", "for sink_gradient");
    check_distinct_elements(gradient);
    const softly_array number{nullptr, SOFTLY_F64, 0, nullptr, nullptr};
    const Layout sink = check_layout("sink", options.sink.array ? options.sink.array : &number);
    gradient = rows_.check_per_row(Rows{sink, {}}.check_same_shape(gradient));
  }

  /// A dense array of the working type, in `like`'s shape.
  Layout temporary(const Layout& like) {
    const softly_array array{nullptr, input_.dtype == Dtype::f64 ? SOFTLY_F64 : SOFTLY_F32, like.rank,
                             like.extents.data(), nullptr};
    Layout layout = check_layout("a temporary", &array);
    layout.data = reinterpret_cast<void*>(result_.temporary_bytes);  // an offset
    layout.temporary = true;
    result_.temporary_bytes += round_up<size_t>(layout.count * size_of(layout.dtype), 16);
    return layout;
  }

  void add(const Settings& settings, const Operands& operands, const Axes& axes) {
    if (operands[kOutput]->count > 0) arrange(result_.passes.emplace_back(), settings, operands, axes);
  }

  void add_gradient(Pass pass, const Layout& output, const Layout* total) {
    Settings settings = options_.settings();
    Operands operands = options_.operands();
    settings.pass = pass;
    operands[kInput] = &input_;
    operands[kOutput] = &output;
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
    if (pass == Pass::gradient && output.count > 0) result_.main = result_.passes.size();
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

  bool from_result_;
  std::optional<Layout> x_;
  std::optional<Layout> out_;
  const Layout& input_;
  Rows rows_;
  CheckedOptions options_;
  Layout upstream_;
  Layout x_gradient_;
  std::optional<Layout> bias_gradient_;
  std::optional<Layout> sink_gradient_;
  GradientPasses result_;
};

}  // namespace

GradientPasses describe_gradient(Operation operation, const softly_gradient& arrays,
                                 const softly_options& options, Purpose purpose) {
  Describer describer(operation, arrays, options);
  if (purpose == Purpose::run) describer.check_memory();
  return describer.passes();
}

}  // namespace softly::core
