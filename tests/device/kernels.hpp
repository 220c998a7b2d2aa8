// Kernels that use the device API as a caller would, for the tests on the host to run.
#pragma once

#include <softly/softmax.hpp>
#include <vector>

namespace softly::test {

/// In device memory. Rows lie `stride` elements apart in the first five.
struct GroupCall {
  const void* logits;
  void* softmax;
  void* log_softmax;
  void* by_state;  // log_softmax, from states that one thread merged
  float* probs;
  double* logsumexp;
  const float* uniforms;
  int* tokens;  // [row][2][thread]: with the probabilities, and without
  int length;
  int stride;
  int rows;
  int invalid_token;
};

struct GroupKernel {
  const char* build;
  Dtype dtype;
  int threads;
  int items;
  void (*launch)(const GroupCall& call);
};

std::vector<GroupKernel> plain_kernels();
std::vector<GroupKernel> fast_math_kernels();

}  // namespace softly::test
