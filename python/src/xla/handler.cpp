#include "xla/handler.hpp"

#include "array.hpp"
#include "cuda/runtime/scratch_source.hpp"

namespace softly::python::xla {
namespace {

softly_array view_of(const Buffer& buffer) {
  const auto as = [&](softly_dtype dtype, int64_t rank) {
    return softly_array{buffer.data, dtype, int32_t(rank), buffer.shape, nullptr};
  };
  switch (buffer.type) {
    case ElementType::boolean: return as(SOFTLY_BOOL, buffer.rank);
    case ElementType::i32: return as(SOFTLY_I32, buffer.rank);
    case ElementType::i64: return as(SOFTLY_I64, buffer.rank);
    // JAX has no 64-bit integers by default, so seeds and steps come as pairs of words along a last axis.
    case ElementType::u32: return as(SOFTLY_I64, buffer.rank - 1);
    case ElementType::f16: return as(SOFTLY_F16, buffer.rank);
    case ElementType::bf16: return as(SOFTLY_BF16, buffer.rank);
    case ElementType::f32: return as(SOFTLY_F32, buffer.rank);
    case ElementType::f64: return as(SOFTLY_F64, buffer.rank);
  }
  fail(SOFTLY_BAD_TYPE, "XLA passed an array of its type ", int(buffer.type), ", which softly lacks");
}

/// XLA reuses memory in the order of its stream, so it has the scratch back once the call is enqueued.
class Scratch final : cuda::ScratchSource {
 public:
  explicit Scratch(const Frame& frame)
      : frame_(frame), before_(std::exchange(cuda::scratch_source, static_cast<ScratchSource*>(this))) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  ~Scratch() override {
    cuda::scratch_source = before_;
    for (FreeRequest& block : blocks_) frame_.api->free(&block);
  }

  Error* failure = nullptr;

 private:
  void* lend(size_t bytes) override {
    constexpr size_t kAlignment = 16;  // the most that XLA promises
    AllocateRequest request{{}, frame_.context, bytes, kAlignment, nullptr};
    failure = frame_.api->allocate(&request);
    if (failure) fail(SOFTLY_OUT_OF_MEMORY, "XLA gave no scratch");
    blocks_.push_back({{}, frame_.context, bytes, request.data});
    return request.data;
  }

  const Frame& frame_;
  ScratchSource* before_;
  std::vector<FreeRequest> blocks_;
};

Error* run(const Frame& frame, Backend backend, Replay* replay) {
  std::vector<softly_array> arrays;
  for (const Buffers& list : {frame.operands, frame.results}) {
    for (const Buffer* buffer : std::span(list.buffers, list.count)) arrays.push_back(view_of(*buffer));
  }
  const ArrayAttribute& transcript = *frame.attributes.values[0];
  Reader reader({static_cast<const int64_t*>(transcript.data), transcript.count}, arrays);

  StreamRequest request{{}, frame.context, nullptr};
  if (Error* const error = backend == Backend::cuda ? frame.api->get_stream(&request) : nullptr) return error;
  Scratch scratch(frame);
  const softly_status status = replay(reader, target_on({backend, kCurrentDevice}, request.stream));
  if (!scratch.failure) check(status);
  return scratch.failure;
}

ErrorCode code_of(softly_status status) {
  if (status == SOFTLY_BAD_TYPE || status == SOFTLY_BAD_VALUE) return ErrorCode::invalid_argument;
  return status == SOFTLY_OUT_OF_MEMORY ? ErrorCode::resource_exhausted : ErrorCode::internal;
}

}  // namespace

Error* serve(Frame& frame, Backend backend, Replay* replay) noexcept {
  const auto* const asked = static_cast<const MetadataRequest*>(frame.header.extensions);
  if (asked && asked->type == MetadataRequest::kType) {
    asked->metadata->version = {};
    asked->metadata->traits = 0;
    return nullptr;
  }
  const auto report = [&](const char* message, ErrorCode code) {
    ErrorRequest request{{}, message, code};
    return frame.api->create_error(&request);
  };
  try {
    return run(frame, backend, replay);
  } catch (const softly::Error& error) {
    return report(error.what(), code_of(error.status()));
  } catch (const std::exception& error) {
    return report(error.what(), ErrorCode::internal);
  }
}

}  // namespace softly::python::xla
