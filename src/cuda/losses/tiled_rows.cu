// Compiles the tiled rows for the losses.
#include "cuda/losses/operation.cuh"
#include "cuda/rows/tiled_rows.cuh"

namespace softly::cuda {

void launch(const TiledRows& shape, const LossLaunch& call) {
  losses::with_loss(call, [&](const auto& op) {
    using Op = std::decay_t<decltype(op)>;
    // token_stats seldom has short rows.
    if constexpr (Op::kStats) {
      launch<Op, false>(op, shape, call);
    } else {
      launch(op, shape, call);
    }
  });
}

}  // namespace softly::cuda
