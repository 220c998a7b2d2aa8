// One call of softmax, log_softmax or logsumexp, from its Python arguments to its result.
#pragma once

#include <optional>

#include "options.hpp"

namespace softly::python {

class Call {
 public:
  /// Borrows the arrays and parses the rest. The arguments are those of the functions in softly/_softmax.py.
  Call(nb::handle operation, nb::handle x, nb::handle axis, nb::handle out, nb::handle dtype,
       nb::handle empty, nb::handle backend, nb::handle keepdims, const nb::tuple& logit_options);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  [[nodiscard]] nb::object run();
  [[nodiscard]] std::string explain() const;

 private:
  void check_out() const;
  [[nodiscard]] Dtype parse_result_dtype(nb::handle dtype) const;
  [[nodiscard]] Format result_format() const;
  [[nodiscard]] bool is_staged() const { return backend_ != x_.device.backend; }
  void run_directly(const Array& out) const;
  void run_staged(const Array& out);
  void launch(const Array& x, const Array& out, const softly_target& target) const;

  Operation operation_;
  const Framework& framework_;
  Array x_;
  std::optional<Array> out_;
  nb::handle out_argument_;
  Options options_;
  bool keepdims_;
  Dtype result_dtype_;
  Backend backend_;
};

}  // namespace softly::python
