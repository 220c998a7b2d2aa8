// A call's arrays by name, read or written. Whatever concerns their memory is checked over this list.
#pragma once

#include <array>
#include <span>

#include "core/layout.hpp"

namespace softly::core {

class Arrays {
 public:
  /// An entry never moves, so a family may keep a reference to it, and reshape it to line up with the rows.
  struct Entry : Layout {
    bool is_written;
    uint32_t may_replace;  // a bit for each input that it may overwrite in place
    const void* buffer;    // arrays in different buffers never overlap. Only Vulkan has more than one
  };

  Arrays() {}  // NOLINT(modernize-use-equals-default): clearing the entries would slow a small call
  Arrays(const Arrays&) = delete;
  Arrays& operator=(const Arrays&) = delete;

  // Both check all that the array must satisfy by itself, except that `data` may be null.
  Entry& read(const char* name, const softly_array* array, Holds holds = Holds::reals);
  Entry& written(const char* name, const softly_array* array, Holds holds = Holds::reals);

  /// Lets `output` be exactly `input`: the same address, type, shape and strides.
  void allow_in_place(Entry& output, const Entry& input) const;

  /// Fails if an array has elements but no address, or if a written one shares memory with another.
  void check_addresses() const;

  [[nodiscard]] std::span<Entry> entries() { return std::span(entries_).first(count_); }

 private:
  std::array<Entry, 32> entries_;
  size_t count_ = 0;
};

}  // namespace softly::core
