#include "call.hpp"

#include <algorithm>
#include <list>

#include "core/arrays.hpp"
#include "core/problem.hpp"
#include "staging.hpp"

namespace softly::python {
namespace {

// The fields of an Op and of a Result, in softly/_ops/op.py.
constexpr size_t kOpResults = 1;
enum ResultField : uint8_t { kLike, kShape, kDtype, kAxes };

/// A shorter CPU call is over in about 10 us, and taking the GIL back from a busy thread can take 5 ms.
constexpr int64_t kLeastElementsToUnlock = 1 << 15;

/// Arrays of any rank have a length method, and so do lists. Numbers, NumPy's among them, have none.
bool is_array(nb::handle object) {
  return !PyFloat_Check(object.ptr()) && !PyLong_Check(object.ptr()) && !nb::isinstance<nb::str>(object) &&
         nb::hasattr(object, "__len__");
}

nb::handle field(nb::handle tuple, size_t place) { return nb::borrow<nb::tuple>(tuple)[place]; }

Dtype declared_dtype(const Framework& framework, const Array& like, nb::handle dtype) {
  if (dtype.is_none()) return like.dtype;
  if (nb::isinstance<nb::str>(dtype)) {
    const std::string_view name = view_of(dtype);
    if (name == "working") return like.dtype == Dtype::f64 ? Dtype::f64 : Dtype::f32;
    if (name == "float32") return Dtype::f32;
    if (name == "int64") return Dtype::i64;
  }
  return framework.parse_dtype(dtype).value();
}

}  // namespace

Call::Call(nb::handle op, NamedArguments& arguments, nb::handle blanks, Mode mode)
    : op_(op), arguments_(arguments), blanks_(blanks), mode_(mode) {
  slots_.reserve(kMostArrays);
}

void Call::refuse_unknown_arguments(const char* hint) const {
  for (const Named& argument : arguments_.all()) {
    if (!argument.was_read)
      fail(SOFTLY_BAD_TYPE, "unexpected keyword argument '", argument.name(), "'; ", hint);
  }
}

const Call::Slot& Call::take(const char* name, nb::handle object, Access access) {
  return slots_.emplace_back(name, access == Access::write ? Role::written : Role::read, object,
                             needs_only_outlines() ? framework_->outline(name, object, access)
                                                   : framework_->borrow(name, object, access));
}

const softly_array* Call::input(const char* name, Access access) {
  const nb::handle object = (*this)[name];
  framework_ = &framework_of(object);
  const Slot& slot = take(name, object, access);
  const Device device = slot.array.device;
  const nb::handle backend = (*this)["backend"];
  backend_ = backend.is_none() ? device.backend : parse_backend(backend);
  if (needs_only_outlines()) backend_ = device.backend;
  if (is_staged() && device.backend != Backend::cpu) {
    fail(SOFTLY_BAD_VALUE, "backend is ", repr_of(backend), "; ", name, " is on ", device.name(),
         ", so it must be 'cuda' or None");
  }
  return &slot.view;
}

const softly_array* Call::borrow(const char* name, nb::handle object, Access access) {
  if (object.is_none()) return nullptr;
  const char* const owner = slots_[0].name;
  if (&framework_of(object) != framework_) {
    fail(SOFTLY_BAD_TYPE, name, " is of type ", type_of(object), "; like ", owner, ", it must be ",
         framework_->kind());
  }
  const Slot& slot = take(name, object, access);
  if (slot.array.device != input().device) {
    fail(SOFTLY_BAD_VALUE, name, " is on ", slot.array.device.name(), "; it must be on ", owner,
         "'s device, ", input().device.name());
  }
  return &slot.view;
}

void Call::per_row(const char* name, softly_real_per_row& field, Access access) {
  const nb::handle value = find(name);
  if (!value.is_valid()) return;
  field = is_array(value) ? softly_real_per_row{borrow(name, value, access), 0}
                          : softly_real_per_row{nullptr, parse_real(name, value)};
}

void Call::per_row(const char* name, softly_count_per_row& field, int64_t (*parse)(const char*, nb::handle)) {
  const nb::handle value = find(name);
  if (!value.is_valid()) return;
  field = is_array(value) ? softly_count_per_row{borrow(name, value, Access::read_counts), 0}
                          : softly_count_per_row{nullptr, parse(name, value)};
}

nb::handle Call::declared(const char* name) {
  if (!declared_.is_valid()) declared_ = field(op_, kOpResults)(arguments_.as_dict());
  for (const auto& [key, result] : nb::borrow<nb::dict>(declared_)) {
    if (view_of(key) == name) return result;
  }
  fail(SOFTLY_FAILURE, "the op declares no result called ", name);
}

const Array& Call::like(nb::handle result) {
  const std::string_view name = view_of(field(result, kLike));
  for (const Slot& slot : slots_) {
    if (slot.name == name) return slot.array;
  }
  fail(SOFTLY_BAD_TYPE, name, " is None; it must be an array");
}

Format Call::declared_format(const char* name) {
  const nb::handle result = declared(name);
  const Array& model = like(result);
  Format format = model;
  format.dtype = declared_dtype(*framework_, model, field(result, kDtype));
  if (const nb::handle shape = field(result, kShape); !shape.is_none()) {
    const nb::handle axes = field(result, kAxes);
    format.set_shape(name, shape);
    for (int d = 0; d < format.rank && !axes.is_none(); ++d)
      format.strides[d] = model.strides.at(nb::cast<size_t>(axes[d]));
  }
  return format.dense();
}

const softly_array* Call::add_result(const Slot* slot) {
  results_.at(result_count_++) = slot;
  return slot ? &slot->view : nullptr;
}

const softly_array* Call::make(const char* name, const Array& like, const Format& format) {
  return add_result(&slots_.emplace_back(name, Role::made, nb::handle(),
                                         runs() || mode_ == Mode::transcribe
                                             ? framework_->allocate(like, format)
                                             : Array{format, {}, {}, nullptr, like.device}));
}

const softly_array* Call::result(const char* name, bool wanted) {
  if (blanks_.is_none()) {
    const nb::handle result = wanted ? declared(name) : Py_None;
    return result.is_none() ? add_result(nullptr) : make(name, like(result), declared_format(name));
  }
  const nb::object blank = blanks_[name];
  if (blank.is_none()) return add_result(nullptr);
  return add_result(
      &slots_.emplace_back(name, Role::made, nb::handle(), framework_->borrow(name, blank, Access::write)));
}

const softly_array* Call::result_like_input(const char* name, Dtype dtype) {
  if (!blanks_.is_none()) return result(name);
  Format format = input().dense();
  format.dtype = dtype;
  return make(name, input(), format);
}

const softly_array* Call::result_in(const char* argument, Access access) {
  return array(argument, access) ? add_result(&slots_.back()) : nullptr;
}

std::vector<const softly_array*> Call::arrays_for_xla() const {
  std::vector<const softly_array*> arrays;
  for (const Role role : {Role::read, Role::made}) {
    for (const Slot& slot : slots_) {
      if (slot.role == role) arrays.push_back(&slot.view);
    }
  }
  return arrays;
}

nb::object Call::transcript(std::span<const int64_t> words, xla::Handler* on_cpu, xla::Handler* on_cuda) {
  nb::list operands;
  const nb::dict results;
  for (const Slot& slot : slots_) {
    if (slot.role == Role::read) operands.append(slot.given);
    if (slot.role == Role::made) results[slot.name] = slot.array.object;
  }
  const auto capsule = [](xla::Handler* handler) { return nb::capsule(reinterpret_cast<void*>(handler)); };
  return nb::make_tuple(nb::bytes(words.data(), words.size_bytes()), operands, results, capsule(on_cpu),
                        capsule(on_cuda));
}

softly_target Call::prepare_plan() {
  if (!is_staged()) return target_on(input().device, nullptr);
  for (Slot& slot : slots_) {
    slot.array = staged_format(slot.array, backend_);
    slot.view = slot.array.c_array();
  }
  return staging_target(backend_);
}

softly_status Call::launch(const Launch& run) {
  const Device device = input().device;
  if (device.backend == Backend::cpu) {
    const auto is_large = [](const auto& slot) { return slot.array.count() >= kLeastElementsToUnlock; };
    std::optional<nb::gil_scoped_release> unlocked;
    if (std::ranges::any_of(slots_, is_large)) unlocked.emplace();
    return run(target_on(device, nullptr));
  }
  const softly_target target = target_on(device, framework_->current_stream(device));
  // A launch blocks when the stream's queue is full, perhaps behind a callback that wants the GIL.
  const nb::gil_scoped_release unlocked;
  cuda::ScratchSource* const before = std::exchange(cuda::scratch_source, static_cast<ScratchSource*>(this));
  const softly_status status = run(target);  // a C function, which throws nothing
  cuda::scratch_source = before;
  return status;
}

void Call::launch_staged(const Launch& run, const Launch& plan) {
  const nb::gil_scoped_release unlocked;
  // The copies on the device would hide an overlap of the caller's arrays.
  core::Arrays arrays;
  for (const Slot& slot : slots_) {
    if (slot.role == Role::read) {
      arrays.read(slot.name, &slot.view, core::Holds::anything);
    } else {
      core::Arrays::Entry& output = arrays.written(slot.name, &slot.view, core::Holds::anything);
      arrays.allow_in_place(output, arrays.entries().front());
    }
  }
  arrays.check_addresses();

  // What the back end refuses is refused before anything is copied.
  std::list<Array> planned;
  for (Slot& slot : slots_) {
    slot.view = planned.emplace_back(staged_format(slot.array, backend_)).c_array();
  }
  check_status(plan(staging_target(backend_)));

  std::list<Staged> copies;
  for (Slot& slot : slots_) {
    const Staged& copy = copies.emplace_back(slot.array, backend_);
    if (slot.role == Role::read) copy.upload();
    slot.view = copy.array().c_array();
  }
  python::launch_staged(backend_, [&](const softly_target& target) { check_status(run(target)); });
  auto copy = copies.begin();
  for (const Slot& slot : slots_) {
    if (slot.role != Role::read) copy->download();
    ++copy;
  }
}

/// The framework's own error, such as PyTorch's for a lack of memory, cannot cross the C interface.
void Call::check_status(softly_status status) const {
  if (scratch_failure_) std::rethrow_exception(scratch_failure_);
  check(status, renamings);
}

/// The framework reuses the memory in the order of its stream, so it may have it back once the call is
/// enqueued.
void* Call::lend(size_t bytes) {
  const nb::gil_scoped_acquire locked;
  try {
    const auto count = core::ceil_div<int64_t>(int64_t(bytes), sizeof(float));
    const Format format{.dtype = Dtype::f32, .rank = 1, .shape = {count}, .strides = {1}};
    return scratch_.emplace_back(framework_->allocate(input(), format)).data;
  } catch (const nb::python_error&) {
    scratch_failure_ = std::current_exception();
    fail(SOFTLY_OUT_OF_MEMORY, "the framework gave no scratch");
  }
}

nb::object Call::deliver() {
  for (const Slot& slot : slots_) {
    if (slot.role == Role::written) framework_->mark_written(slot.array);
  }
  nb::object tuple = nb::steal(PyTuple_New(Py_ssize_t(result_count_)));
  if (!tuple.is_valid()) nb::raise_python_error();
  for (size_t i = 0; i < result_count_; ++i) {
    const Slot* const slot = results_[i];
    nb::object result = !slot                      ? nb::none()
                        : slot->role == Role::made ? framework_->deliver(slot->array)
                                                   : nb::borrow(slot->given);
    PyTuple_SetItem(tuple.ptr(), Py_ssize_t(i), result.release().ptr());
  }
  return tuple;
}

}  // namespace softly::python
