// The parts of DLPack 1.3 that the binding uses, declared from the specification.
#pragma once

#include "frameworks/framework.hpp"

namespace softly::python::dlpack {

constexpr int32_t kCpu = 1;
constexpr int32_t kCuda = 2;

/// DLTensor.
struct Tensor {
  void* data;
  int32_t device_type;
  int32_t device_id;
  int32_t rank;
  uint8_t type_code;
  uint8_t type_bits;
  uint16_t type_lanes;
  const int64_t* shape;
  const int64_t* strides;
  uint64_t byte_offset;
};

/// DLPackExchangeAPI. Its functions return 0, or set a Python exception.
struct ExchangeApi {
  uint32_t major_version;
  uint32_t minor_version;
  const void* older_api;
  const void* allocate;
  const void* export_owned;
  const void* import_owned;
  int (*describe)(void* object, Tensor* tensor);  // may be null
  int (*current_stream)(int32_t device_type, int32_t device_id, void** stream);
};

/// The exchange API of an array type, or null if it has none that can describe a tensor.
const ExchangeApi* exchange_api(nb::handle type);

/// The tensor in an unversioned capsule, which stays the owner of it.
const Tensor& inside(nb::handle capsule);

/// `object`, which `tensor` describes. Types and devices that softly does not have are refused by `name`.
Array to_array(const char* name, nb::handle object, const Tensor& tensor, Access access);

}  // namespace softly::python::dlpack
