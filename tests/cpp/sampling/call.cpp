#include "sampling/call.hpp"

namespace softly::test {

Values number(double value) { return {Dtype::f64, {}, {encode(Dtype::f64, value)}, {}, true}; }

Values whole_number(int64_t value) { return {Dtype::i64, {}, {Bits(value)}, {}, true}; }

Values reals(const std::vector<double>& values, Dtype dtype, std::optional<Shape> shape) {
  Values result{dtype, std::move(shape).value_or(Shape{std::ssize(values)}),
                std::vector<Bits>(values.size())};
  with_type(dtype, [&]<Dtype kType> {
    std::ranges::transform(values, result.elements.begin(),
                           [](double value) { return encode(kType, value); });
  });
  return result;
}

Values integers(const std::vector<int64_t>& values, Dtype dtype, std::optional<Shape> shape) {
  return {dtype, std::move(shape).value_or(Shape{std::ssize(values)}), {values.begin(), values.end()}};
}

}  // namespace softly::test
