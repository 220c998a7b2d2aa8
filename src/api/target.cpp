// The C entry points that choose, describe and configure back ends.
#include "api/call.hpp"
#include "cpu/backend.hpp"

namespace softly::api {
namespace {

constexpr Growing<softly_target> kTarget{.name = "target",
                                         .defaults = {.size = sizeof(softly_target),
                                                      .backend = SOFTLY_CPU,
                                                      .device = -1,
                                                      .stream = nullptr,
                                                      .scratch = nullptr,
                                                      .scratch_size = 0,
                                                      .recording = nullptr,
                                                      .threads = 0,
                                                      .host_scratch = nullptr,
                                                      .host_scratch_size = 0}};

int32_t check_backend(int32_t backend) {
  if (backend >= 0 && backend < std::ssize(table::kBackends)) return backend;
  core::fail(SOFTLY_BAD_VALUE, "backend is ", backend,
             "; it must be SOFTLY_CPU, SOFTLY_CUDA or SOFTLY_VULKAN");
}

}  // namespace

softly_target read_target(const softly_target* target) {
  const softly_target settings = kTarget.read(target);
  check_backend(settings.backend);
  if (settings.threads < 0) {
    core::fail(SOFTLY_BAD_VALUE, "target.threads is ", settings.threads,
               "; it must be positive, or 0 for the process's setting");
  }
  if (settings.host_scratch && settings.backend != SOFTLY_CPU) {
    core::fail(SOFTLY_BAD_VALUE, "target.host_scratch is given; it serves only the cpu back end, so on ",
               table::kNames[settings.backend], " it must be NULL");
  }
  return settings;
}

void refuse(const char* what, const softly_target& target) {
  if (!table::kIsBuilt[target.backend]) table::kBackends[target.backend]->info();  // which throws its reason
  core::fail(SOFTLY_UNAVAILABLE, what, " is unavailable on the ", table::kNames[target.backend],
             " back end, which has no kernels for it");
}

}  // namespace softly::api

using softly::api::guarded;

softly_status softly_default_target(softly_target* target, size_t size) {
  return guarded([&] { softly::api::kTarget.fill(target, size); });
}

softly_status softly_backend_info(int32_t backend, const char** text) {
  return guarded([&] {
    softly::api::give_text(text, softly::table::kBackends[softly::api::check_backend(backend)]->info());
  });
}

softly_status softly_set_num_threads(int32_t count) {
  return guarded([&] {
    if (count < 0) {
      softly::core::fail(SOFTLY_BAD_VALUE, "count is ", count, "; it must be positive, or 0 for the default");
    }
    softly::cpu::set_num_threads(count);
  });
}

int32_t softly_get_num_threads() { return softly::cpu::get_num_threads(); }

const char* softly_version() { return SOFTLY_VERSION; }
