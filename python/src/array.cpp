// Arithmetic on shapes and strides, and the words that messages use for Python objects.
#include "array.hpp"

#include <algorithm>
#include <functional>
#include <numeric>

#include "core/problem.hpp"

namespace softly::python {
namespace {

nb::object scaled_tuple(std::span<const int64_t> values, int64_t unit) {
  nb::object tuple = nb::steal(PyTuple_New(std::ssize(values)));
  if (!tuple) nb::raise_python_error();
  for (Py_ssize_t i = 0; i < std::ssize(values); ++i) {
    PyTuple_SetItem(tuple.ptr(), i, nb::int_(values[i] * unit).release().ptr());
  }
  return tuple;
}

}  // namespace

std::string Device::name() const { return backend == Backend::cpu ? "cpu" : core::text("cuda:", ordinal); }

softly_target target_on(Device device, void* stream) {
  softly_target target;
  check(softly_default_target(&target, sizeof target));
  if (device.backend == Backend::cpu) return target;
  target.backend = static_cast<int32_t>(device.backend);
  target.device = device.ordinal;
  target.stream = stream;
  return target;
}

void Format::set_rank(const char* name, int64_t axes) {
  if (axes > SOFTLY_MAX_RANK) fail(SOFTLY_BAD_VALUE, name, " has ", axes, " axes; 0 to 16 are allowed");
  rank = static_cast<int32_t>(axes);
}

void Format::set_shape(const char* name, nb::handle extents) {
  set_rank(name, int64_t(nb::len(extents)));
  for (int d = 0; d < rank; ++d) shape[d] = nb::cast<int64_t>(extents[d]);
  strides = {};
}

bool Format::divide_strides() {
  const int size = core::size_of(dtype);
  bool whole = true;
  for (int d = 0; d < rank; ++d) {
    whole &= shape[d] <= 1 || strides[d] % size == 0;
    strides[d] /= size;
  }
  return whole || count() == 0;
}

int64_t Format::count() const {
  return std::accumulate(shape.begin(), shape.begin() + rank, int64_t{1}, std::multiplies());
}

size_t Format::dense_bytes() const { return static_cast<size_t>(count()) * core::size_of(dtype); }

int64_t Format::reach() const {
  int64_t elements = 0;
  for (int d = 0; d < rank; ++d) elements += std::max<int64_t>((shape[d] - 1) * strides[d], 0);
  return elements;
}

Format Format::dense() const {
  // An axis of extent 1 or stride 0 says nothing about order. It keeps its place, and the others trade
  // theirs.
  const auto has_order = [&](int d) { return shape[d] > 1 && strides[d] != 0; };
  std::array<int, SOFTLY_MAX_RANK> slowest_first;
  int ordered = 0;
  for (int d = 0; d < rank; ++d) {
    if (has_order(d)) slowest_first[ordered++] = d;
  }
  std::ranges::sort(slowest_first.begin(), slowest_first.begin() + ordered, {},
                    [&](int d) { return std::pair(-std::abs(strides[d]), d); });

  Format result = *this;
  int64_t step = 1;
  for (int place = rank - 1; place >= 0; --place) {
    const int d = has_order(place) ? slowest_first[--ordered] : place;
    result.strides[d] = step;
    step *= std::max<int64_t>(shape[d], 1);
  }
  return result;
}

nb::object Format::shape_tuple() const { return scaled_tuple(std::span(shape).first(rank), 1); }
nb::object Format::stride_tuple(int64_t unit) const {
  return scaled_tuple(std::span(strides).first(rank), unit);
}

softly_array Array::c_array() const {
  return {data, static_cast<int32_t>(dtype), rank, shape.data(), strides.data()};
}

void* address_in(const nb::object& integer) {
  void* pointer = PyLong_AsVoidPtr(integer.ptr());
  if (PyErr_Occurred()) nb::raise_python_error();
  return pointer;
}

void check(softly_status status, std::span<const Renaming> names) {
  if (status == SOFTLY_OK) return;
  std::string message = softly_last_error();
  for (const auto& [in_c, here] : names) {
    if (message.starts_with(in_c)) message.replace(0, in_c.size(), here);
  }
  fail(status, message);
}

std::string_view view_of(nb::handle string) {
  Py_ssize_t size = 0;
  const char* const characters = PyUnicode_AsUTF8AndSize(string.ptr(), &size);
  if (!characters) nb::raise_python_error();
  return {characters, size_t(size)};
}

std::string str_of(nb::handle object) { return nb::str(object).c_str(); }

std::string repr_of(nb::handle object) {
  constexpr int kMostCharacters = 60;
  const nb::str whole = nb::repr(object);
  const std::string start = str_of(whole[nb::slice(kMostCharacters)].attr("partition")("\n")[0]);
  return start == whole.c_str() ? start : start + "...";
}

std::string name_of(nb::handle type) {
  const std::string module = str_of(type.attr("__module__"));
  return (module == "builtins" ? "" : module + ".") + str_of(type.attr("__name__"));
}

std::string type_of(nb::handle object) { return name_of(object.type()); }

}  // namespace softly::python
