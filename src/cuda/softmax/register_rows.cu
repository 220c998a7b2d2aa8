// The kernel for short rows of whole aligned packs. A team loads a row straight into registers, transforms it
// there, and stores it.
#include "cuda/rows/held.cuh"
#include "cuda/rows/range.cuh"
#include "cuda/rows/tuning.hpp"
#include "cuda/softmax/dispatch.cuh"

namespace softly::cuda {
namespace {

template <class Op, int Lanes, int Packs>
__global__ void register_rows(const __grid_constant__ Op op) {
  using T = typename Op::Element;
  constexpr int kWidth = kPack<T>;
  const auto& problem = op.problem;
  const int first = Team{Lanes}.rank() * kWidth;
  const int64_t row = int64_t(blockIdx.x) * (blockDim.x / Lanes) + threadIdx.x / Lanes;
  // Lanes past the last row stay for the shuffles, with an empty row.
  const int left = row < problem.rows ? int(problem.length) - first : 0;

  HeldRow<Op, Lanes, kWidth, Packs * kWidth, kWidth> held({},
                                                          core::ceil_div<unsigned>(problem.length, Lanes));
  unrolled<Op::kStreams>([&](int s) {
    const T* const input = row_start<const T>(problem, Op::input(s), row) + first;
    auto packs = generate<Packs>([](int) { return repeat<kWidth>(T(Op::padding())); });
    unrolled<Packs>([&](int p) {
      if (p * kWidth * Lanes < left) packs[p] = load<kWidth>(input + p * kWidth * Lanes);
    });
    held.each([&](int i) { held.values[s][i] = widen(packs[i / kWidth])[i % kWidth]; });
  });

  op.with_form([&](auto form) {
    held.transform(typename Op::Row(op, row), form, first == 0 && left > 0);
    if (op.reduces) return;
    op.with_output_type([&](auto type) {
      using Out = decltype(type);
      Out* const output = row_start<Out>(problem, core::kOutput, row) + first;
      held.each_chunk([&](int slot) {
        if (slot * Lanes < left) store(output + slot * Lanes, held.template results<Out>(slot));
      });
    });
  });
}

}  // namespace

void launch(const RegisterRows& shape, const Launch& call) {
  with_operation<Reader::plain>(call.problem, [&](const auto& op) {
    using Op = std::decay_t<decltype(op)>;
    constexpr int kSize = sizeof(typename Op::Element);
    with_powers_of_two<1, tuning::longest_short_row(kSize) * kSize / 16>([&](auto capacity) {
      constexpr RegisterRows kLayout = tuning::register_layout(decltype(capacity)::value, kSize);
      if (shape.lanes * shape.packs == capacity) {
        enqueue(register_rows<Op, kLayout.lanes, kLayout.packs>, grid_of(call), call, op);
      }
    });
  });
}

}  // namespace softly::cuda
