// JAX arrays. JAX lends no stream, so a call waits for its input, and for its own result before it returns.
#include "cuda/runtime/memory.hpp"
#include "frameworks/dlpack.hpp"
#include "frameworks/framework.hpp"

namespace softly::python {
namespace {

class Jax final : public Framework {
 public:
  explicit Jax(nb::handle jax)
      : helpers_(nb::module_::import_("softly._jax")), float32_(jax.attr("numpy").attr("float32")) {}

  [[nodiscard]] const char* kind() const override { return "a JAX array"; }

  [[nodiscard]] Array borrow(const char* name, nb::handle object, Access access) const override {
    if (access == Access::write) {
      fail(SOFTLY_BAD_TYPE, name,
           " is a JAX array, which cannot be changed; leave it out and use the result");
    }
    check_dtype(name, object, from_numpy_dtype(object.attr("dtype")), access);
    return describe(name, object, access);
  }

  [[nodiscard]] Array allocate(const Array& like, const Format& format) const override {
    return describe(
        "the result",
        helpers_.attr("allocate")(like.object, format.shape_tuple(), result_dtype(like, format, float32_)),
        Access::write);
  }

  [[nodiscard]] nb::object deliver(const Array& result) const override {
    if (result.device.backend == Backend::cuda) {
      const nb::gil_scoped_release unlocked;
      cuda::synchronize(result.device.ordinal, current_stream(result.device));
    }
    return result.object;
  }

 private:
  [[nodiscard]] Array describe(const char* name, nb::handle object, Access access) const {
    nb::object capsule = helpers_.attr("export")(name, object);
    Array array = dlpack::to_array(name, object, dlpack::inside(capsule), access);
    array.hold = std::move(capsule);
    return array;
  }

  nb::object helpers_, float32_;
};

}  // namespace

const Framework* make_jax(nb::handle jax) { return new Jax(jax); }

}  // namespace softly::python
