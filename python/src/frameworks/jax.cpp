// JAX arrays, of which the binding sees only the shapes and types. Their elements reach it through xla/.
#include "frameworks/framework.hpp"

namespace softly::python {
namespace {

class Jax final : public Framework {
 public:
  [[nodiscard]] const char* kind() const override { return "a JAX array"; }

  [[nodiscard]] nb::handle router() const override { return enter_; }

  [[nodiscard]] Array borrow(const char* name, nb::handle object, Access access) const override {
    Array array = outline(name, object, access);
    if (const nb::object gpu = arrays_.attr("gpu_of")(object); !gpu.is_none())
      array.device = {Backend::cuda, nb::cast<int32_t>(gpu)};
    return array;
  }

  [[nodiscard]] Array outline(const char* name, nb::handle object, Access access) const override {
    if (access == Access::write) {
      fail(SOFTLY_BAD_TYPE, name,
           " is a JAX array, which cannot be changed; leave it out and use the result");
    }
    return describe(name, arrays_.attr("as_read")(name, object), access);
  }

  /// It only says what XLA is to allocate.
  [[nodiscard]] Array allocate(const Array& like, const Format& format) const override {
    return describe("the result",
                    arrays_.attr("planned")(format.shape_tuple(), result_dtype(like, format, float32_)),
                    Access::write);
  }

 private:
  [[nodiscard]] static Array describe(const char* name, nb::handle object, Access access) {
    return outline_of(name, object, from_numpy_dtype(object.attr("dtype")), access);
  }

  nb::object enter_ = nb::module_::import_("softly._jax.route").attr("enter");
  nb::object arrays_ = nb::module_::import_("softly._jax.arrays");
  nb::object float32_ = interned("float32");
};

}  // namespace

const Framework* make_jax(nb::handle /*jax*/) { return new Jax; }

}  // namespace softly::python
