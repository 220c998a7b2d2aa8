// What XLA calls to run one of the C functions. It needs no Python: the call's only attribute is a
// transcript.
#pragma once

#include <tuple>

#include "xla/ffi.hpp"
#include "xla/transcript.hpp"

namespace softly::python::xla {

/// Reads a C function's arguments, and calls it.
using Replay = softly_status(Reader& reader, const softly_target& target);

/// The call's arrays are the frame's operands, and then its results.
Error* serve(Frame& frame, Backend backend, Replay* replay) noexcept;

template <Backend kBackend, auto kRun, class... Arguments>
Error* handler(Frame* frame) {
  return serve(*frame, kBackend, [](Reader& reader, const softly_target& target) {
    const std::tuple<Arguments...> arguments{reader.read<Arguments>()...};
    return std::apply([&](auto... each) { return kRun(each..., &target); }, arguments);
  });
}

}  // namespace softly::python::xla
