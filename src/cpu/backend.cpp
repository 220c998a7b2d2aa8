// The CPU back end: one row at a time, in f64.
#include "cpu/backend.hpp"

#include <atomic>
#include <bit>
#include <cmath>

#include "core/error.hpp"

namespace softly::cpu {
namespace {

std::atomic<int> thread_limit{0};

long double load(const core::Array& array, int64_t i) {
  switch (array.dtype) {
    case Dtype::f16: return static_cast<_Float16*>(array.data)[i];
    case Dtype::bf16: return std::bit_cast<float>(uint32_t(static_cast<uint16_t*>(array.data)[i]) << 16);
    case Dtype::f32: return static_cast<float*>(array.data)[i];
    default: return static_cast<double*>(array.data)[i];
  }
}

void store(const core::Array& array, int64_t i, double value) {
  const auto bits = std::bit_cast<uint32_t>(float(value));
  switch (array.dtype) {
    case Dtype::f16: static_cast<_Float16*>(array.data)[i] = _Float16(value); break;
    case Dtype::bf16: static_cast<uint16_t*>(array.data)[i] = (bits + 0x7fff + (bits >> 16 & 1)) >> 16; break;
    case Dtype::f32: static_cast<float*>(array.data)[i] = float(value); break;
    default: static_cast<double*>(array.data)[i] = value;
  }
}

void run(const core::Problem& p, const softly_target&) {
  const long double sign = p.scale < 0 ? -1 : p.scale > 0, slope = p.scale ? std::abs(p.scale) : 1;
  for (int64_t row = 0; row < p.rows; ++row) {
    const int64_t from = p.row_offset(core::kInput, row), to = p.row_offset(core::kOutput, row);
    const auto u = [&](int64_t j) {
      const long double x = load(p.array[core::kInput], from + p.element_offset(core::kInput, j));
      return std::isinf(x) ? x : x * sign;
    };
    long double max = -INFINITY, rest = 0;
    int64_t top = -1;
    for (int64_t j = 0; j < p.length; ++j) {
      if (u(j) > max || std::isnan(u(j))) max = u(top = j);
    }
    for (int64_t j = 0; j < p.length; ++j) rest += j == top ? 0 : std::exp((u(j) - max) * slope);
    if (p.reduces()) {
      store(p.array[core::kOutput], to, std::isinf(max) ? max : max * slope + std::log1p(rest));
      continue;
    }
    for (int64_t j = 0; j < p.length; ++j) {
      long double y = (u(j) - max) * slope - std::log1p(rest);
      if (max == INFINITY) y = NAN;
      if (max == -INFINITY && p.empty_is_zero) y = -INFINITY;
      store(p.array[core::kOutput], to + p.element_offset(core::kOutput, j),
            p.operation == Operation::softmax ? std::exp(y) : y);
    }
  }
}

}  // namespace

const core::BackendFunctions kBackend{
    [] { return std::string("portable"); }, [](const softly_target&) {}, run,
    [](const core::Problem&, const softly_target&) { return std::string("rows (scalar); any size"); },
    [](const core::Problem&, const softly_target&) { return size_t{0}; }};

void set_num_threads(int count) { thread_limit = count; }
int get_num_threads() { return thread_limit ? thread_limit.load() : 1; }
std::vector<std::string> instruction_sets() { return {"portable"}; }
void use_instruction_set(std::string_view name) {
  if (name != "portable") core::fail(SOFTLY_BAD_VALUE, "the instruction set is ", name, "; it must be portable");
}

}  // namespace softly::cpu
