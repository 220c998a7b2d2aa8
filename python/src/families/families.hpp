// The ops of each family, which softly/_ops declares.
#pragma once

#include <map>

#include "call.hpp"

namespace softly::python {

/// Takes a call of an op to the C interface.
using Entry = nb::object (*)(Call& call);

/// By the op's name.
using Entries = std::map<std::string_view, Entry>;

Entries softmax_entries();
Entries loss_entries();
Entries divergence_entries();
Entries sampling_entries();
Entries segment_entries();

inline constexpr std::array kFamilies{softmax_entries, loss_entries, divergence_entries, sampling_entries,
                                      segment_entries};

}  // namespace softly::python
