// From a Dtype to the type that kernels know it by.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "core/problem.hpp"

namespace softly::cuda {

/// Calls `body(T{})`.
template <class Body>
void with_element_type(Dtype dtype, Body body) {
  switch (dtype) {
    case Dtype::f16: return body(__half{});
    case Dtype::bf16: return body(__nv_bfloat16{});
    case Dtype::f32: return body(float{});
    default: return body(double{});
  }
}

}  // namespace softly::cuda
