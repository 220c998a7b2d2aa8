// Borrows a gradient's arrays and hands them to the C interface.
#include "gradient.hpp"

#include "options.hpp"

namespace softly::python {

void run_gradient(nb::handle operation, nb::handle axis, nb::handle empty, const nb::tuple& logit_options,
                  nb::handle x, nb::handle out, nb::handle out_gradient, nb::handle x_gradient,
                  nb::handle bias_gradient, nb::handle sink_gradient) {
  constexpr std::array kEntryPoints{softly_softmax_gradient, softly_log_softmax_gradient,
                                    softly_logsumexp_gradient};
  const auto entry_point = kEntryPoints[static_cast<size_t>(parse_operation(operation))];
  const Framework& framework = framework_of(x_gradient);
  const Array like_x = framework.borrow("x_gradient", x_gradient, Access::write);
  const softly_array c_x_gradient = like_x.c_array();
  Options options(framework, like_x, axis, empty, logit_options);

  softly_gradient gradient;
  check(softly_default_gradient(&gradient, sizeof gradient));
  gradient.x = options.borrow("x", x, Access::read_reals);
  gradient.out = options.borrow("out", out, Access::read_reals);
  gradient.out_gradient = options.borrow("out_gradient", out_gradient, Access::read_reals);
  gradient.x_gradient = &c_x_gradient;
  gradient.bias_gradient = options.borrow("bias_gradient", bias_gradient, Access::write);
  gradient.sink_gradient = options.borrow("sink_gradient", sink_gradient, Access::write);
  launch_on(framework, like_x.device, like_x.count(), [&](const softly_target& target) {
    check(entry_point(&gradient, &options.c_options(), &target));
  });
}

}  // namespace softly::python
