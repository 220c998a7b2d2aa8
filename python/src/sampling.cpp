// Parses each sampling keyword. The library checks ranges, shapes and combinations.
#include "sampling.hpp"

#include <string_view>

#include "arguments.hpp"

namespace softly::python {
namespace {

constexpr Access kReadMask{Access::read_as_typed,
                           {bits_of(Dtype::boolean, Dtype::i32), "bool, or int32 words of 32 tokens each"}};

int64_t parse_top_k(const char* name, nb::handle value) {
  return parse_count(name, value, "an integer or an array of them");
}

bool is_empty_list(nb::handle object) { return nb::isinstance<nb::list>(object) && nb::len(object) == 0; }

}  // namespace

Sampling::Sampling(const Framework& framework, const Array& logits, const nb::dict& settings)
    : Borrower(framework, logits, "logits") {
  check(softly_default_sampling(&sampling_, sizeof sampling_));
  for (const auto& [keyword, value] : settings) set(keyword, value);
  if (sampling_.uniform || sampling_.seed || sampling_.step) return;
  if (const auto seed = framework.draw_seed()) {
    seed_.value = *seed;
    sampling_.seed = &seed_;
    sampling_.step = &step_;
  }
}

void Sampling::set(nb::handle keyword, nb::handle value) {
  const char* name = nb::borrow<nb::str>(keyword).c_str();
  if (!name) nb::raise_python_error();
  const auto is = [name = std::string_view(name)](std::string_view known) { return name == known; };

  if (is("temperature")) {
    sampling_.temperature = real_per_row(name, value);
  } else if (is("top_k")) {
    sampling_.top_k = count_per_row(name, value, parse_top_k);
  } else if (is("top_p")) {
    sampling_.top_p = real_per_row(name, value);
  } else if (is("min_p")) {
    sampling_.min_p = real_per_row(name, value);
  } else if (is("bias")) {
    sampling_.bias = borrow(name, value, Access::read_reals);
  } else if (is("allowed")) {
    sampling_.allowed = borrow(name, value, kReadMask);
  } else if (is("prompt")) {
    sampling_.prompt = token_table(name, value);
  } else if (is("history")) {
    sampling_.history = token_table(name, value);
  } else if (is("repetition_penalty")) {
    sampling_.repetition_penalty = real_per_row(name, value);
  } else if (is("frequency_penalty")) {
    sampling_.frequency_penalty = real_per_row(name, value);
  } else if (is("presence_penalty")) {
    sampling_.presence_penalty = real_per_row(name, value);
  } else if (is("uniform")) {
    if (!value.is_none()) sampling_.uniform = &(uniform_ = real_per_row(name, value));
  } else if (is("seed")) {
    if (!value.is_none()) sampling_.seed = &(seed_ = count_per_row(name, value, parse_bits));
  } else if (is("step")) {
    if (!value.is_none()) sampling_.step = &(step_ = count_per_row(name, value, parse_bits));
  } else if (is("invalid_token")) {
    sampling_.invalid_token = parse_count(name, value, "an integer");
  } else {
    fail(SOFTLY_BAD_TYPE, "unexpected keyword argument ", repr_of(keyword),
         "; help(softly.sample) lists the settings");
  }
}

/// A decoding loop starts with an empty list, which NumPy would take for floats.
const softly_array* Sampling::token_table(const char* name, nb::handle object) {
  return is_empty_list(object) ? nullptr : borrow(name, object, Access::read_counts);
}

}  // namespace softly::python
