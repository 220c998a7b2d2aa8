// The C++17 interface of softly: a header-only layer over the C interface that throws on failure.
#pragma once

#include <softly/divergence.hpp>
#include <softly/loss.hpp>
#include <softly/sample.hpp>
#include <softly/segment.hpp>
#include <softly/softmax.hpp>

namespace softly {

inline const char* version() { return softly_version(); }

}  // namespace softly
