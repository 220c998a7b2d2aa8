// Makes the results of the losses, and hands each step to the C interface.
#include "loss.hpp"

#include <softly/loss.h>

#include <algorithm>
#include <string_view>

#include "arguments.hpp"
#include "borrower.hpp"
#include "core/rows.hpp"

namespace softly::python {
namespace {

constexpr Access kWriteReals{Access::write, kReals};
constexpr Access kReadAnyNumber{Access::read_as_typed, kResults};

/// As check(), with the names that the caller knows for the arrays of a gradient in place.
void check_loss(softly_status status) {
  check(status, {{"logits_gradient", "logits"}, {"loss_gradient", "gradient_scale"}});
}

/// The fields of a named tuple, one after another.
class Fields {
 public:
  explicit Fields(nb::handle tuple) : tuple_(tuple) {}

  nb::handle next() {
    PyObject* const field = PyTuple_GetItem(tuple_.ptr(), place_++);
    if (!field) nb::raise_python_error();
    return field;
  }

 private:
  nb::handle tuple_;
  Py_ssize_t place_ = 0;
};

struct Step {
  explicit Step(Fields fields)
      : wants_results(fields.next().is(Py_True)),
        wants_state(fields.next().is(Py_True)),
        state(fields.next()),
        gradient(fields.next()),
        upstreams(fields.next()) {}

  bool wants_results;
  bool wants_state;
  nb::handle state;
  nb::handle gradient;
  Fields upstreams;
};

/// A row-major array's.
Format with_shape(const Format& format) { return {.rank = format.rank, .shape = format.shape}; }

Format without_axis(Format format, int axis) {
  if (format.rank == 0) return format;
  std::shift_left(format.shape.begin() + axis, format.shape.begin() + format.rank--, 1);
  return format;
}

/// The arrays of a call: those that it borrows beside its input, and those that it makes.
class Arrays {
 public:
  Arrays(const char* name, nb::handle input, bool is_written)
      : framework_(framework_of(input)),
        input_(framework_.borrow(name, input, is_written ? kWriteReals : Access(Access::read))),
        view_(input_.c_array()),
        borrower_(framework_, input_, name) {}

  [[nodiscard]] const softly_array* input() const { return &view_; }
  [[nodiscard]] Format shape() const { return with_shape(input_); }
  [[nodiscard]] Borrower& borrower() { return borrower_; }

  /// Gives the ids, and their shape.
  std::pair<const softly_array*, Format> borrow_ids(const char* name, nb::handle ids) {
    if (ids.is_none()) fail(SOFTLY_BAD_TYPE, name, " is None; it must be an array of int32 or int64");
    const softly_array* view = borrower_.borrow(name, ids, Access::read_counts);
    return {view, with_shape(borrower_.arrays().back().array)};
  }

  /// A new array of the working type, which run() gives.
  const softly_array* make(Format format) {
    format.dtype = input_.dtype == Dtype::f64 ? Dtype::f64 : Dtype::f32;
    made_.push_back({framework_.allocate(input_, format.dense()), {}});
    return &(made_.back().view = made_.back().array.c_array());
  }

  /// Sets what both calls' arrays have. The state comes after the results.
  void take(const Step& step, int axis, int64_t ids, auto& arrays) {
    arrays.logits = input();
    arrays.logits_gradient = borrower_.borrow("logits_gradient", step.gradient, kWriteReals);
    if (arrays.logits_gradient) written_ = &borrower_.arrays().back().array;
    arrays.from_state = borrower_.borrow("state", step.state, Access::read_reals);
    if (!step.wants_state) return;
    Format state = without_axis(shape(), axis);
    state.shape[state.rank++] = softly_loss_state_length(ids);
    arrays.to_state = make(state);
  }

  void write_input() { written_ = &input_; }

  /// Runs launch(target), and gives the arrays that were made.
  nb::tuple run(auto launch) {
    launch_on(framework_, input_.device, input_.count(),
              [&](const softly_target& target) { check_loss(launch(&target)); });
    if (written_) framework_.mark_written(*written_);
    nb::list results;
    for (const Borrower::Borrowed& result : made_) results.append(framework_.deliver(result.array));
    return nb::tuple(results);
  }

 private:
  const Framework& framework_;
  Array input_;
  softly_array view_;
  Borrower borrower_;
  std::list<Borrower::Borrowed> made_;
  const Array* written_ = nullptr;
};

/// The fields that end both calls.
void take_common(Fields& call, auto& options) {
  if (const nb::handle softcap = call.next(); !softcap.is_none()) {
    options.softcap = positive("softcap", parse_real("softcap", softcap));
  }
  options.ignore_index = parse_count("ignore_index", call.next(), "an integer");
  options.vocab_start = parse_count("vocab_start", call.next(), "an integer");
  if (const nb::handle size = call.next(); !size.is_none()) {
    options.vocab_size = parse_count("vocab_size", size, "an integer");
    if (options.vocab_size == 0) fail(SOFTLY_BAD_VALUE, "vocab_size is 0; it must be positive");
  }
}

}  // namespace

nb::tuple cross_entropy(nb::handle logits, nb::handle call, nb::handle step) {
  Step wanted{Fields(step)};
  Arrays held("logits", logits, wanted.gradient.is(logits));
  Fields fields(call);
  const auto [target, target_shape] = held.borrow_ids("target", fields.next());

  softly_loss_options options;
  softly_scalar divisor{};
  check(softly_default_loss_options(&options, sizeof options));
  options.weight = held.borrower().borrow("weight", fields.next(), Access::read);
  if (const nb::handle given = fields.next(); !given.is_none()) {
    options.divisor = &(divisor = held.borrower().real_per_row("divisor", given, kReadAnyNumber));
  }
  options.axis = parse_integer("axis", fields.next(), "an integer");
  options.reduction = parse_reduction(fields.next());
  options.label_smoothing = parse_real("label_smoothing", fields.next());
  options.z_loss = parse_real("z_loss", fields.next());
  options.scale = parse_real("scale", fields.next());
  take_common(fields, options);

  softly_loss_arrays arrays;
  check(softly_default_loss_arrays(&arrays, sizeof arrays));
  arrays.target = target;
  if (wanted.wants_results) {
    arrays.loss = held.make(options.reduction == SOFTLY_REDUCTION_NONE ? target_shape : Format{});
  }
  held.take(wanted, core::check_axis(options.axis, "logits", held.input()->rank), 1, arrays);
  if (arrays.logits_gradient) {
    arrays.loss_gradient = held.borrower().real_per_row("gradient_scale", wanted.upstreams.next());
    if (!arrays.loss_gradient.array && arrays.loss_gradient.value == 0) {
      fail(SOFTLY_BAD_VALUE, "gradient_scale is 0; it must be another number, or the gradient would be lost");
    }
  }
  return held.run([&](const softly_target* on) { return softly_cross_entropy(&arrays, &options, on); });
}

nb::tuple token_stats(nb::handle logits, nb::handle call, nb::handle step) {
  Step wanted{Fields(step)};
  Arrays held("logits", logits, false);
  Fields fields(call);
  const auto [tokens, tokens_shape] = held.borrow_ids("tokens", fields.next());

  softly_stats_options options;
  check(softly_default_stats_options(&options, sizeof options));
  options.temperature = held.borrower().real_per_row("temperature", fields.next());
  take_common(fields, options);

  softly_stats_arrays arrays;
  check(softly_default_stats_arrays(&arrays, sizeof arrays));
  arrays.tokens = tokens;
  const int last = std::max(held.input()->rank - 1, 0);
  if (wanted.wants_results) {
    arrays.logprob = held.make(tokens_shape);
    arrays.entropy = held.make(without_axis(held.shape(), last));
    arrays.logsumexp = held.make(without_axis(held.shape(), last));
  }
  held.take(wanted, last, tokens_shape.rank == last + 1 ? tokens_shape.shape[last] : 1, arrays);
  if (arrays.logits_gradient) {
    const auto upstream = [&](const char* name) {
      return held.borrower().borrow(name, wanted.upstreams.next(), Access::read_reals);
    };
    arrays.logprob_gradient = upstream("logprob_gradient");
    arrays.entropy_gradient = upstream("entropy_gradient");
    arrays.logsumexp_gradient = upstream("logsumexp_gradient");
  }
  return held.run([&](const softly_target* on) { return softly_token_stats(&arrays, &options, on); });
}

nb::object merge_loss_states(nb::handle states) {
  Arrays held("states", states, false);
  const softly_array* merged = held.make(without_axis(held.shape(), 0));
  return held.run(
      [&](const softly_target* on) { return softly_merge_loss_states(held.input(), merged, on); })[0];
}

void rescale_loss_gradient(nb::handle gradient, nb::handle axis, nb::handle assumed, nb::handle actual) {
  Arrays held("logits", gradient, true);
  const int32_t along = parse_integer("axis", axis, "an integer");
  const softly_real_per_row from = held.borrower().real_per_row("gradient_scale", assumed);
  const softly_real_per_row to = held.borrower().real_per_row("the loss's gradient", actual);
  held.write_input();
  held.run([&](const softly_target* on) {
    return softly_rescale_loss_gradient(held.input(), along, &from, &to, on);
  });
}

}  // namespace softly::python
