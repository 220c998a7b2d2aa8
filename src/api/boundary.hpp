// The border between C and the library's C++: no exception crosses it, and structs of any age do.
#pragma once

#include <cstring>
#include <exception>
#include <new>
#include <string>

#include "core/error.hpp"

namespace softly::api {

/// Keeps `message` for softly_last_error() and returns `status`.
softly_status report(softly_status status, const char* message) noexcept;

/// Keeps `value` until the calling thread's next call, and points the caller's `text` at it.
void give_text(const char** text, std::string value);

/// `wanted` completes "it must ...".
template <class T>
T* not_null(T* pointer, const char* name, const auto&... wanted) {
  if (!pointer) core::fail(SOFTLY_BAD_VALUE, name, " is NULL; it must ", wanted...);
  return pointer;
}

template <class Body>
softly_status guarded(Body body) noexcept {
  try {
    body();
    return SOFTLY_OK;
  } catch (const Error& error) {
    return report(error.status(), error.what());
  } catch (const std::bad_alloc&) {
    return report(SOFTLY_OUT_OF_MEMORY, "out of host memory");
  } catch (const std::exception& error) {
    return report(SOFTLY_FAILURE, error.what());
  }
}

/// A struct of the C interface that leads with its size and only grows at the end. A caller may leave off
/// any of its last fields.
template <class Struct>
struct Growing {
  const char* name;
  Struct defaults;

  void fill(Struct* target, size_t size) const {
    not_null(target, name, "point to the struct to fill");
    check_size(size);
    std::memcpy(target, &defaults, size);
    target->size = size;
  }

  /// The caller's fields, and the defaults of those that it does not know.
  Struct read(const Struct* given) const {
    Struct result = defaults;
    if (given) {
      check_size(given->size);
      std::memcpy(&result, given, given->size);
    }
    return result;
  }

  /// The same for a struct that may not be left out.
  Struct require(const Struct* given) const {
    return read(not_null(given, name, "point to a softly_", name));
  }

  void check_size(size_t size) const {
    if (size > 0 && size <= sizeof(Struct) && size % alignof(Struct) == 0) return;
    core::fail(SOFTLY_BAD_VALUE, name, " has size ", size, "; this version of softly has ", sizeof(Struct),
               ". Fill the struct with softly_default_", name, "(), and use a library as new as its header");
  }
};

}  // namespace softly::api
