#include "frameworks/numpy_memory.hpp"

#include <atomic>

#include "frameworks/pages.hpp"

namespace softly::python {
namespace {

/// A larger block is too much to hold on to.
bool is_worth_keeping(size_t bytes) { return bytes >= kFreshBytes && bytes <= size_t{1} << 30; }

/// Version 1 of NumPy's PyDataMem_Handler.
struct Handler {
  char name[127];
  uint8_t version;
  void* context;
  void* (*allocate)(void* context, size_t bytes);
  void* (*allocate_zeros)(void* context, size_t count, size_t size);
  void* (*resize)(void* context, void* block, size_t bytes);
  void (*release)(void* context, void* block, size_t bytes);
};

constexpr const char* kCapsuleName = "mem_handler";

/// NumPy's own allocator, from which every block comes.
const Handler* standard = nullptr;
std::atomic<void*> spare{nullptr};

void release_spare(void* block) {
  if (block) standard->release(standard->context, block, SIZE_MAX);  // the size only matters to small blocks
}

void* allocate(void* context, size_t bytes) {
  void* const block = spare.exchange(nullptr);
  // Resizing a block this large remaps its pages, and copies none.
  if (void* const resized = block ? standard->resize(context, block, bytes) : nullptr) return resized;
  release_spare(block);
  return standard->allocate(context, bytes);
}

void release(void* context, void* block, size_t bytes) {
  if (!is_worth_keeping(bytes)) return standard->release(context, block, bytes);
  advise_pages(block, bytes, MADV_FREE);  // the system may now take them back when it runs short
  release_spare(spare.exchange(block));
}

/// The entries of NumPy's C interface that choose an allocator, and the allocator above.
struct Interface {
  explicit Interface(void* const* table) {
    set_handler = reinterpret_cast<decltype(set_handler)>(table[304]);
    get_handler = reinterpret_cast<decltype(get_handler)>(table[305]);
    standard_capsule = *static_cast<PyObject**>(table[306]);
    standard = static_cast<const Handler*>(PyCapsule_GetPointer(standard_capsule.ptr(), kCapsuleName));
    handler = {"softly", 1, standard->context, allocate, standard->allocate_zeros, standard->resize, release};
    capsule = nb::capsule(&handler, kCapsuleName).release();
  }

  PyObject* (*set_handler)(PyObject* capsule);
  PyObject* (*get_handler)();
  nb::handle standard_capsule;
  Handler handler{};
  nb::handle capsule;
};

/// Arrays point into it until the process ends. The GIL guards it.
const Interface* interface = nullptr;

}  // namespace

ReuseMemory::ReuseMemory(void* const* numpy_functions, size_t result_bytes) {
  if (!is_worth_keeping(result_bytes)) return;
  if (!interface) interface = new Interface(numpy_functions);
  if (!nb::steal(interface->get_handler()).is(interface->standard_capsule)) return;
  replaced_ = nb::steal(interface->set_handler(interface->capsule.ptr()));
  if (!replaced_.is_valid()) nb::raise_python_error();
}

ReuseMemory::~ReuseMemory() {
  if (replaced_.is_valid()) nb::steal(interface->set_handler(replaced_.ptr()));
}

}  // namespace softly::python
