// PyTorch tensors, read through DLPack, with the checks for all that DLPack does not carry.
#include <algorithm>

#include "core/problem.hpp"
#include "frameworks/dlpack.hpp"
#include "frameworks/framework.hpp"
#include "frameworks/pages.hpp"
#include "frameworks/torch_modes.hpp"

namespace softly::python {
namespace {

using NamedDtype = std::pair<nb::object, Dtype>;

bool is_true(const nb::object& flag) { return flag.is(Py_True); }

class Torch final : public Framework {
 public:
  explicit Torch(nb::handle torch)
      : torch_(nb::borrow(torch)),
        tensor_(torch.attr("Tensor")),
        increment_version_(torch.attr("autograd").attr("graph").attr("increment_version")),
        exchange_(dlpack::exchange_api(tensor_)),
        dtypes_{{{torch.attr("float32"), Dtype::f32},
                 {torch.attr("bfloat16"), Dtype::bf16},
                 {torch.attr("float16"), Dtype::f16},
                 {torch.attr("float64"), Dtype::f64},
                 {torch.attr("bool"), Dtype::boolean},
                 {torch.attr("int32"), Dtype::i32},
                 {torch.attr("int64"), Dtype::i64}}} {}

  [[nodiscard]] const char* kind() const override { return "a PyTorch tensor"; }

  [[nodiscard]] bool is_torch() const override { return true; }

  [[nodiscard]] Array borrow(const char* name, nb::handle object, Access access) const override {
    Array array = describe(name, object, access);
    check_storage(name, array);
    // Autograd passes some gradients that are all zero without any memory.
    if (!array.data && access != Access::write && !is_zero_.is_none() && is_true(is_zero_(object))) {
      return describe(name,
                      torch_.attr("zeros")(object.attr("shape"), nb::arg("dtype") = object.attr("dtype"),
                                           nb::arg("device") = object.attr("device")),
                      access);
    }
    if (!is_true(quick_call(is_neg_, object))) return array;
    if (access == Access::write) {
      fail(SOFTLY_BAD_VALUE, name, " is a negated view (is_neg); it must hold its values as they are");
    }
    return describe(name, object.attr("resolve_neg")(), access);
  }

  [[nodiscard]] Array outline(const char* name, nb::handle object, Access access) const override {
    return outline_of(name, object, parse_dtype(object.attr("dtype")), access);
  }

  [[nodiscard]] Array allocate(const Array& like, const Format& format) const override {
    const nb::object shape = format.shape_tuple();
    const nb::object strides = format.stride_tuple(1);
    const nb::handle dtype = std::ranges::find(dtypes_, format.dtype, &NamedDtype::second)->first;
    const nb::handle allocator = quick_allocator(like);
    Array result = describe(
        "the result",
        allocator.is_none() ? like.object.attr(new_empty_strided_)(shape, strides, nb::arg("dtype") = dtype)
                            : quick_call(allocator, shape, strides, dtype),
        Access::write);
    if (result.device.backend == Backend::cpu) ask_for_huge_pages(result.data, result.dense_bytes());
    return result;
  }

  [[nodiscard]] std::optional<Dtype> parse_dtype(nb::handle dtype) const override {
    for (const auto& [object, meaning] : dtypes_) {
      if (dtype.is(object)) return meaning;
    }
    return Framework::parse_dtype(dtype);
  }

  [[nodiscard]] void* current_stream(Device device) const override {
    if (!exchange_) {
      return address_in(torch_.attr("cuda").attr("current_stream")(device.ordinal).attr("cuda_stream"));
    }
    void* stream = nullptr;
    if (exchange_->current_stream(dlpack::kCuda, device.ordinal, &stream) != 0) nb::raise_python_error();
    return stream;
  }

  /// The CPU's generator serves every device, since reading its draw needs no wait.
  [[nodiscard]] std::optional<int64_t> draw_seed() const override {
    const nb::object seed =
        torch_.attr("empty")(nb::tuple(), nb::arg("dtype") = torch_.attr("int64"), nb::arg("device") = "cpu");
    return nb::cast<int64_t>(seed.attr("random_")().attr("item")());
  }

  /// Autograd notices by the version that a tensor it saved has changed.
  void mark_written(const Array& out) const override { increment_version_(out.object); }

 private:
  /// What Inductor's generated code allocates with, or None. It skips PyTorch's parser and dispatcher, and so
  /// is quicker, but makes only plain tensors, on the current device.
  [[nodiscard]] nb::handle quick_allocator(const Array& like) const {
    if (!like.object.type().is(tensor_)) return Py_None;
    if (like.device.backend == Backend::cpu) return allocate_on_cpu_;
    return is_current(like.device) ? nb::handle(allocate_on_cuda_) : Py_None;
  }

  /// The GPUs are counted only once a tensor lies on one. After that their number never changes.
  [[nodiscard]] bool is_current(Device gpu) const {
    if (gpu_count_ == 0) gpu_count_ = nb::cast<int>(torch_.attr("cuda").attr("device_count")());
    if (gpu_count_ == 1) return true;
    return !current_device_.is_none() && nb::cast<int32_t>(quick_call(current_device_)) == gpu.ordinal;
  }

  /// A tensor keeps its shape when its storage shrinks, as FSDP's parameters do once they are freed.
  void check_storage(const char* name, const Array& array) const {
    if (array.count() == 0) return;
    const auto first = nb::cast<int64_t>(quick_call(storage_offset_, array.object));
    const auto has = int64_t(nb::len(quick_call(untyped_storage_, array.object)));
    const int64_t needs = (first + array.reach() + 1) * core::size_of(array.dtype);
    if (has >= needs) return;
    fail(SOFTLY_BAD_VALUE, name, " has a storage of ", has,
         " bytes, which has been freed or shrunk; it needs ", needs);
  }

  [[nodiscard]] Array describe(const char* name, nb::handle object, Access access) const {
    if (takes_over_dispatch(object, tensor_)) {
      fail(SOFTLY_BAD_TYPE, name, " is of type ", type_of(object), "; it must be a plain tensor");
    }
    try {
      if (!exchange_) {
        return dlpack::to_array(name, object,
                                dlpack::inside(torch_.attr("to_dlpack")(object.attr("detach")())), access);
      }
      dlpack::Tensor tensor{};
      if (exchange_->describe(object.ptr(), &tensor) != 0) nb::raise_python_error();
      return dlpack::to_array(name, object, tensor, access);
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_RuntimeError) && !error.matches(PyExc_BufferError)) throw;
      check_dtype(name, object, parse_dtype(object.attr("dtype")), access);
      fail(SOFTLY_BAD_TYPE, name, " is a ", str_of(object.attr("layout")), " tensor on ",
           str_of(object.attr("device")),
           " with no strided memory of its own; it must be a dense CPU or CUDA ",
           "tensor, not sparse or nested");
    }
  }

  nb::object torch_, tensor_, increment_version_;
  const dlpack::ExchangeApi* exchange_;  // null before PyTorch 2.11
  std::array<NamedDtype, 7> dtypes_;
  mutable int gpu_count_ = 0;  // the GIL guards it
  nb::object allocate_on_cpu_ = private_names().attr("EMPTY_ON_CPU");
  nb::object allocate_on_cuda_ = private_names().attr("EMPTY_ON_CUDA");
  nb::object current_device_ = private_names().attr("CURRENT_DEVICE");
  nb::object is_zero_ = private_names().attr("IS_ZERO_TENSOR");
  nb::object storage_offset_ = tensor_.attr("storage_offset");
  nb::object untyped_storage_ = tensor_.attr("untyped_storage");
  nb::object is_neg_ = tensor_.attr("is_neg");
  nb::object new_empty_strided_ = interned("new_empty_strided");
};

}  // namespace

const Framework* make_torch(nb::handle torch) { return new Torch(torch); }

}  // namespace softly::python
