// Lists a call's arrays, and checks their addresses against each other.
#include "core/arrays.hpp"

#include "core/error.hpp"
#include "core/overlap.hpp"

namespace softly::core {

Arrays::Entry& Arrays::read(const char* name, const softly_array* array, Holds holds) {
  Entry& entry = entries_.at(count_);
  check_layout(entry, name, array, holds);
  entry.is_written = false;
  entry.may_replace = 0;
  entry.buffer = nullptr;
  ++count_;
  return entry;
}

Arrays::Entry& Arrays::written(const char* name, const softly_array* array, Holds holds) {
  Entry& entry = read(name, array, holds);
  check_distinct_elements(entry);
  entry.is_written = true;
  return entry;
}

void Arrays::allow_in_place(Entry& output, const Entry& input) const {
  output.may_replace |= 1U << (&input - entries_.data());
}

void Arrays::check_addresses() const {
  for (const Entry& array : std::span(entries_).first(count_)) {
    if (array.count > 0 && !array.data) {
      fail(SOFTLY_BAD_VALUE, array.name, " has ", array.count, " elements but its data is NULL");
    }
  }
  for (size_t w = 0; w < count_; ++w) {
    const Entry& output = entries_[w];
    for (size_t i = 0; output.is_written && i < count_; ++i) {
      const Entry& other = entries_[i];
      // Of two outputs, the later one is blamed.
      if ((other.is_written && i >= w) || other.buffer != output.buffer) continue;
      check_apart(other, output, (output.may_replace >> i & 1) != 0);
    }
  }
}

}  // namespace softly::core
