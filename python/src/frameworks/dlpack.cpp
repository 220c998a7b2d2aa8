// From DLPack's description of an array to the binding's.
#include "frameworks/dlpack.hpp"

#include <algorithm>

namespace softly::python::dlpack {
namespace {

std::optional<Dtype> dtype_of(const Tensor& tensor) {
  constexpr int kInteger = 0;
  constexpr int kFloat = 2;
  constexpr int kBrainFloat = 4;
  constexpr int kBoolean = 6;
  if (tensor.type_lanes != 1) return std::nullopt;
  if (tensor.type_code == kBoolean && tensor.type_bits == 8) return Dtype::boolean;
  if (tensor.type_code == kInteger && tensor.type_bits == 32) return Dtype::i32;
  if (tensor.type_code == kInteger && tensor.type_bits == 64) return Dtype::i64;
  if (tensor.type_code == kBrainFloat && tensor.type_bits == 16) return Dtype::bf16;
  if (tensor.type_code != kFloat) return std::nullopt;
  switch (tensor.type_bits) {
    case 16: return Dtype::f16;
    case 32: return Dtype::f32;
    case 64: return Dtype::f64;
    default: return std::nullopt;
  }
}

}  // namespace

const ExchangeApi* exchange_api(nb::handle type) {
  constexpr const char* kName = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), kName) == 0) return nullptr;
  const auto* api = static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), kName));
  return api->major_version == 1 && api->describe ? api : nullptr;
}

const Tensor& inside(nb::handle capsule) {
  const void* managed = PyCapsule_GetPointer(capsule.ptr(), "dltensor");
  if (!managed) nb::raise_python_error();
  return *static_cast<const Tensor*>(managed);  // the first member of a DLManagedTensor
}

Array to_array(const char* name, nb::handle object, const Tensor& tensor, Access access) {
  const Dtype dtype = check_dtype(name, object, dtype_of(tensor), access);
  if (tensor.device_type != kCpu && tensor.device_type != kCuda) {
    fail(SOFTLY_BAD_VALUE, name, " is on ", str_of(object.attr("device")), " (DLPack device type ",
         tensor.device_type, "); it must be in the memory of the CPU or of an NVIDIA GPU");
  }
  Array array;
  array.object = nb::borrow(object);
  array.data = static_cast<char*>(tensor.data) + tensor.byte_offset;
  if (tensor.device_type == kCuda) array.device = {Backend::cuda, tensor.device_id};
  array.dtype = dtype;
  array.set_rank(name, tensor.rank);
  std::copy_n(tensor.shape, array.rank, array.shape.begin());
  if (tensor.strides) {
    std::copy_n(tensor.strides, array.rank, array.strides.begin());
  } else {
    array.strides = {};
    array.strides = array.dense().strides;
  }
  return array;
}

}  // namespace softly::python::dlpack
