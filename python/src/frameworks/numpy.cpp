// NumPy arrays, read through NumPy's binary interface, declared here so that a build needs no NumPy headers.
#include <algorithm>
#include <bit>
#include <string_view>
#include <vector>

#include "core/problem.hpp"
#include "frameworks/framework.hpp"
#include "frameworks/numpy_memory.hpp"

namespace softly::python {
namespace {

/// The leading fields of a dtype and of an ndarray. Every compiled extension reads them at these offsets, so
/// they are the same in NumPy 1 and 2.
struct DtypeFields {
  PyObject head;
  PyObject* scalar_type;
  char kind;
  char code;
  char byte_order;
};

struct ArrayFields {
  static constexpr int kWritable = 0x400;

  PyObject head;
  void* data;
  int rank;
  const intptr_t* shape;
  const intptr_t* strides;
  PyObject* base;
  DtypeFields* dtype;
  int flags;
};

/// PyArray_NewFromDescr, and its place in NumPy's C interface. It takes over the reference to `dtype`.
using NewFromDescr = PyObject*(PyObject* type, PyObject* dtype, int rank, const int64_t* shape,
                               const int64_t* strides, void* data, int flags, PyObject* parent);
constexpr int kNewFromDescr = 94;
static_assert(sizeof(intptr_t) == sizeof(int64_t));

/// NumPy's C interface. Its first entry gives the version of the ABI, with which all the others may move.
void* const* functions_of(nb::handle numpy) {
  const nb::object capsule = numpy.attr("empty").attr("__self__").attr("_ARRAY_API");
  auto* const functions = static_cast<void* const*>(nb::cast<nb::capsule>(capsule).data());
  const unsigned abi = reinterpret_cast<unsigned (*)()>(functions[0])();
  constexpr unsigned kAbiOfNumpy1 = 0x01000009;
  constexpr unsigned kAbiOfNumpy2 = 0x02000000;
  if (abi == kAbiOfNumpy1 || abi == kAbiOfNumpy2) return functions;
  fail(SOFTLY_UNAVAILABLE, "NumPy ", str_of(numpy.attr("__version__")), " has the ABI 0x", std::hex, abi,
       "; this version of softly reads only those of NumPy 1 and 2");
}

std::optional<Dtype> from_type_name(std::string_view name) {
  if (name == "numpy.float32") return Dtype::f32;
  if (name == "numpy.float64") return Dtype::f64;
  if (name == "numpy.float16") return Dtype::f16;
  if (name.ends_with("bfloat16")) return Dtype::bf16;
  if (name == "numpy.bool" || name == "numpy.bool_") return Dtype::boolean;
  if (name == "numpy.int32") return Dtype::i32;
  if (name == "numpy.int64" || name == "numpy.longlong") return Dtype::i64;
  return std::nullopt;
}

/// Asking a type for its name takes a microsecond, so those that softly has are kept. The GIL guards them.
std::optional<Dtype> from_scalar_type(nb::handle scalar) {
  static auto& known = *new std::vector<std::pair<nb::object, Dtype>>;
  for (const auto& [type, dtype] : known) {
    if (type.is(scalar)) return dtype;
  }
  const auto dtype = from_type_name(name_of(scalar));
  if (dtype) known.emplace_back(nb::borrow(scalar), *dtype);
  return dtype;
}

class Numpy final : public Framework {
 public:
  explicit Numpy(nb::handle numpy)
      : ndarray_(numpy.attr("ndarray")),
        asarray_(numpy.attr("asarray")),
        make_dtype_(numpy.attr("dtype")),
        float32_(numpy.attr("float32")),
        functions_(functions_of(numpy)) {}

  [[nodiscard]] const char* kind() const override { return "a NumPy array"; }

  [[nodiscard]] Array borrow(const char* name, nb::handle object, Access access) const override {
    Array array;
    array.object = object.type().is(ndarray_) ? nb::borrow(object) : as_plain_array(name, object, access);
    const auto& fields = *reinterpret_cast<const ArrayFields*>(array.object.ptr());
    const nb::object dtype = nb::borrow(&fields.dtype->head);
    const auto known = from_scalar_type(fields.dtype->scalar_type);
    if (access == Access::read && !accepts(access, known) && is_integer_or_boolean(dtype)) {
      return borrow(name, array.object.attr("astype")("float64"), access);
    }
    array.dtype = check_dtype(name, array.object, known, access);

    array.set_rank(name, fields.rank);
    std::copy_n(fields.shape, array.rank, array.shape.begin());
    std::copy_n(fields.strides, array.rank, array.strides.begin());
    array.data = fields.data;

    const bool native = fields.dtype->byte_order != (std::endian::native == std::endian::little ? '>' : '<');
    const int item_size = core::size_of(array.dtype);
    const bool aligned = array.divide_strides() &&
                         (reinterpret_cast<uintptr_t>(array.data) % item_size == 0 || array.count() == 0);
    if (access != Access::write) {
      if (native && aligned) return array;
      return borrow(name, array.object.attr("astype")(dtype.attr("newbyteorder")("=")), access);
    }
    if ((fields.flags & ArrayFields::kWritable) == 0) {
      fail(SOFTLY_BAD_VALUE, name, " is read-only; it must be writable");
    }
    if (!native)
      fail(SOFTLY_BAD_TYPE, name, " has dtype ", str_of(dtype), "; it must have native byte order");
    if (!aligned) {
      fail(SOFTLY_BAD_VALUE, name, " is not aligned; its address and strides must be multiples of ",
           item_size, " bytes");
    }
    return array;
  }

  [[nodiscard]] Array allocate(const Array& like, const Format& format) const override {
    nb::object dtype = result_dtype(like, format, float32_);
    if (format.dtype != like.dtype) dtype = make_dtype_(dtype);
    auto strides = format.strides;
    for (int64_t& stride : std::span(strides).first(format.rank)) stride *= core::size_of(format.dtype);
    const ReuseMemory reuse(functions_, format.dense_bytes());
    const nb::object result = nb::steal(reinterpret_cast<NewFromDescr*>(functions_[kNewFromDescr])(
        ndarray_.ptr(), dtype.release().ptr(), format.rank, format.shape.data(), strides.data(), nullptr, 0,
        nullptr));
    if (!result.is_valid()) nb::raise_python_error();
    return borrow("the result", result, Access::write);
  }

  [[nodiscard]] nb::object deliver(const Array& result) const override {
    return result.rank == 0 ? result.object[nb::tuple()] : result.object;
  }

 private:
  [[nodiscard]] nb::object as_plain_array(const char* name, nb::handle object, Access access) const {
    const nb::object masked = nb::getattr(imported("numpy.ma"), "MaskedArray", nb::none());
    if (!masked.is_none() && nb::isinstance(object, masked)) {
      fail(SOFTLY_BAD_TYPE, name,
           " is a masked array, and its mask would be ignored; pass a plain array, such as ", name,
           ".filled(-numpy.inf)");
    }
    if (nb::isinstance(object, ndarray_)) return asarray_(object);
    if (access == Access::write) {
      fail(SOFTLY_BAD_TYPE, name, " is of type ", type_of(object), "; it must be ", kind());
    }
    try {
      nb::object array = asarray_(object);
      if (!array.attr(dtype_).attr("kind").equal(nb::str("O"))) return array;
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_ValueError)) throw;
      fail(SOFTLY_BAD_VALUE, name, " cannot be made an array: ", str_of(error.value()));
    }
    fail(SOFTLY_BAD_TYPE, name, " is ", repr_of(object),
         "; it must be a NumPy, PyTorch, CuPy or JAX array, or real numbers that NumPy can hold");
  }

  static bool is_integer_or_boolean(nb::handle dtype) {
    const std::string kind = str_of(dtype.attr("kind"));
    return kind == "b" || kind == "i" || kind == "u";
  }

  nb::object ndarray_, asarray_, make_dtype_, float32_;
  void* const* functions_;  // NumPy's C interface
  nb::object dtype_ = interned("dtype");
};

}  // namespace

const Framework* make_numpy(nb::handle numpy) { return new Numpy(numpy); }

std::optional<Dtype> from_numpy_dtype(nb::handle dtype) {
  // The scalar type is at hand, while `dtype.name` takes microseconds to compute.
  static const nb::handle attribute = interned("type").release();
  const nb::object scalar = dtype.attr(attribute);
  return scalar.is_type() ? from_scalar_type(scalar) : std::nullopt;
}

std::optional<Dtype> Framework::parse_dtype(nb::handle dtype) const {
  try {
    const nb::object parsed = nb::module_::import_("numpy").attr("dtype")(dtype);
    return nb::cast<bool>(parsed.attr("isnative")) ? from_numpy_dtype(parsed) : std::nullopt;
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError) && !error.matches(PyExc_ValueError)) throw;
    return std::nullopt;
  }
}

}  // namespace softly::python
