// The parts of XLA's foreign function interface that the handler uses, declared from its version 0.1. XLA
// only adds to the ends of these structs, so one build serves every later jaxlib and needs none of its
// headers.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace softly::python::xla {

/// What a struct `Self` leads with.
template <class Self>
struct Header {
  size_t size = sizeof(Self);
  void* extensions = nullptr;
};

struct Version {
  Header<Version> header;
  int major = 0;
  int minor = 1;
};

/// With this extension, a frame only asks which version the handler follows.
struct MetadataRequest {
  static constexpr int kType = 1;

  struct Metadata {
    size_t size;
    Version version;
    uint32_t traits;
  };

  size_t size;
  int type;
  void* next;
  Metadata* metadata;
};

enum class ElementType : int {
  boolean = 1,
  i32 = 4,
  i64 = 5,
  u32 = 8,
  f16 = 10,
  f32 = 11,
  f64 = 12,
  bf16 = 16
};

/// Dense and row-major.
struct Buffer {
  Header<Buffer> header;
  ElementType type;
  void* data;
  int64_t rank;
  const int64_t* shape;
};

struct Buffers {
  Header<Buffers> header;
  int64_t count;
  const int* kinds;
  const Buffer* const* buffers;
};

struct ArrayAttribute {
  ElementType type;
  size_t count;
  const void* data;
};

struct Attributes {
  Header<Attributes> header;
  int64_t count;
  const int* kinds;
  const void* names;
  const ArrayAttribute* const* values;
};

enum class ErrorCode : int { invalid_argument = 3, resource_exhausted = 8, internal = 13 };

struct Error;

struct ErrorRequest {
  Header<ErrorRequest> header;
  const char* message;
  ErrorCode code;
};

struct StreamRequest {
  Header<StreamRequest> header;
  void* context;
  void* stream;
};

struct AllocateRequest {
  Header<AllocateRequest> header;
  void* context;
  size_t bytes;
  size_t alignment;
  void* data;
};

struct FreeRequest {
  Header<FreeRequest> header;
  void* context;
  size_t bytes;
  void* data;
};

/// But for the first, its functions return null or an error, which the caller then owns.
struct Api {
  Header<Api> header;
  Version version;
  const void* internal;
  Error* (*create_error)(ErrorRequest*);
  std::array<const void*, 3> before_stream;
  Error* (*get_stream)(StreamRequest*);
  std::array<const void*, 4> before_allocate;
  Error* (*allocate)(AllocateRequest*);
  Error* (*free)(FreeRequest*);
};

struct Frame {
  Header<Frame> header;
  const Api* api;
  void* context;
  int stage;
  Buffers operands;
  Buffers results;
  Attributes attributes;
};

using Handler = Error*(Frame*);

}  // namespace softly::python::xla
