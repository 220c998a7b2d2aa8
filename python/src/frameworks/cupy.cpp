// CuPy arrays, read through their attributes: CuPy's DLPack export would round strides that are not whole.
#include "core/problem.hpp"
#include "frameworks/framework.hpp"

namespace softly::python {
namespace {

class Cupy final : public Framework {
 public:
  explicit Cupy(nb::handle cupy)
      : ndarray_(cupy.attr("ndarray")),
        float32_(cupy.attr("float32")),
        cuda_(cupy.attr("cuda")),
        is_rocm_(nb::bool_(nb::object(cuda_.attr("runtime").attr("is_hip")))) {}

  [[nodiscard]] const char* kind() const override { return "a CuPy array"; }

  [[nodiscard]] Array borrow(const char* name, nb::handle object, Access access) const override {
    if (is_rocm_) fail(SOFTLY_BAD_VALUE, name, " is on a ROCm device; it must be on an NVIDIA GPU");
    const nb::object dtype = object.attr("dtype");
    const auto known = nb::cast<bool>(dtype.attr("isnative")) ? from_numpy_dtype(dtype) : std::nullopt;

    Array array;
    array.object = nb::borrow(object);
    array.dtype = check_dtype(name, object, known, access);
    const nb::object memory = object.attr("data");
    array.data = address_in(memory.attr("ptr"));
    array.device = {Backend::cuda, nb::cast<int32_t>(memory.attr("device_id"))};
    const nb::object strides = object.attr("strides");
    array.set_shape(name, object.attr("shape"));
    for (int d = 0; d < array.rank; ++d) array.strides[d] = nb::cast<int64_t>(strides[d]);
    if (!array.divide_strides()) {
      fail(SOFTLY_BAD_VALUE, name, " has strides ", str_of(strides), "; they must be multiples of ",
           core::size_of(array.dtype), " bytes");
    }
    return array;
  }

  [[nodiscard]] Array allocate(const Array& like, const Format& format) const override {
    return borrow("the result",
                  ndarray_(format.shape_tuple(), result_dtype(like, format, float32_),
                           allocate_on(like.object.attr("device"), format.dense_bytes()),
                           format.stride_tuple(core::size_of(format.dtype))),
                  Access::write);
  }

  [[nodiscard]] void* current_stream(Device device) const override {
    return address_in(cuda_.attr("get_current_stream")(device.ordinal).attr("ptr"));
  }

 private:
  /// CuPy allocates on the current device.
  [[nodiscard]] nb::object allocate_on(const nb::object& device, size_t bytes) const {
    const auto leave = [&] { device.attr("__exit__")(nb::none(), nb::none(), nb::none()); };
    device.attr("__enter__")();
    nb::object memory;
    try {
      memory = cuda_.attr("alloc")(bytes);
    } catch (...) {
      leave();
      throw;
    }
    leave();
    return memory;
  }

  nb::object ndarray_, float32_, cuda_;
  bool is_rocm_;
};

}  // namespace

const Framework* make_cupy(nb::handle cupy) { return new Cupy(cupy); }

}  // namespace softly::python
