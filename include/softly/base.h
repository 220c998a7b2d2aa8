/* What every call shares: statuses, arrays and targets. */
#ifndef SOFTLY_BASE_H
#define SOFTLY_BASE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* After any status but SOFTLY_OK, softly_last_error() says what was wrong. Arguments are checked before
 * anything is written. */
typedef enum softly_status {
  SOFTLY_OK = 0,
  SOFTLY_BAD_TYPE = 1,      /* an element type that the call does not take */
  SOFTLY_BAD_VALUE = 2,     /* any other bad argument */
  SOFTLY_OUT_OF_MEMORY = 3, /* on the host or the device; the next call may succeed */
  SOFTLY_UNAVAILABLE = 4,   /* the back end is not built, or has no device that can run it */
  SOFTLY_FAILURE = 5        /* the device, its driver or the system reported an error */
} softly_status;

/* The last three are only for masks, counts and ids. A SOFTLY_BOOL is one byte, and any but 0 is true. */
typedef enum softly_dtype {
  SOFTLY_F16 = 1,
  SOFTLY_BF16 = 2,
  SOFTLY_F32 = 3,
  SOFTLY_F64 = 4,
  SOFTLY_BOOL = 5,
  SOFTLY_I32 = 6,
  SOFTLY_I64 = 7
} softly_dtype;

typedef enum softly_backend { SOFTLY_CPU = 0, SOFTLY_CUDA = 1, SOFTLY_VULKAN = 2 } softly_backend;

enum { SOFTLY_MAX_RANK = 16 };

/* A view of the caller's memory. `shape` and `strides` are host memory, read during the call only. On Vulkan,
 * `data` points to a softly_vulkan_data. */
typedef struct softly_array {
  void* data;             /* the element at index (0, ..., 0), aligned to its own size */
  int32_t dtype;          /* a softly_dtype */
  int32_t rank;           /* 0 to SOFTLY_MAX_RANK */
  const int64_t* shape;   /* `rank` extents */
  const int64_t* strides; /* `rank` strides in elements, of any sign; NULL means dense and row-major */
} softly_array;

/* One number for all rows, or, if `array` is not NULL, one for each. The array broadcasts against the rows:
 * it has x's rank with extent 1 on the row's axes, or x's rank without them, or rank 0. */
typedef struct softly_real_per_row {
  const softly_array* array; /* of any float type */
  double value;
} softly_real_per_row;

typedef struct softly_count_per_row {
  const softly_array* array; /* SOFTLY_I32 or SOFTLY_I64 */
  int64_t value;
} softly_count_per_row;

/* Declared here for softly_target; vulkan.h describes it. */
typedef struct softly_vulkan_recording softly_vulkan_recording;

/* Where to compute. Fill it with softly_default_target(), then change what you need. */
typedef struct softly_target {
  size_t size;
  int32_t backend; /* a softly_backend. Default SOFTLY_CPU */
  int32_t device;  /* CUDA: the device's ordinal. Default -1, the calling thread's current device */

  /* CUDA: a cudaStream_t of that device. Default NULL, the legacy default stream.
   * Vulkan: a VkCommandBuffer that is being recorded. */
  void* stream;

  /* CUDA: device memory aligned to 16 bytes, or NULL to use memory that softly keeps.
   * Vulkan: a softly_vulkan_data at a multiple of 16 bytes, or NULL to use the recording's memory. */
  void* scratch;
  size_t scratch_size; /* its size in bytes, at least what the call's _scratch_size function gives */

  softly_vulkan_recording* recording; /* Vulkan: holds what the recorded commands refer to */

  /* The most threads for this call. 1 keeps it on the calling thread. Default 0, for the process's setting */
  int64_t threads;

  /* CPU: memory of any alignment, with which the call allocates nothing. It overlaps no array, and serves one
   * call at a time. Default NULL, for memory that the call allocates and frees. */
  void* host_scratch;
  size_t host_scratch_size; /* its size in bytes, at least what the call's _scratch_size function gives */
} softly_target;

/* Here and in every softly_default_ function, `size` is the sizeof of the caller's struct. Structs only grow
 * at the end, so a program built against an older header keeps working: the fields that it does not know take
 * their defaults. */
softly_status softly_default_target(softly_target* target, size_t size);

/* Describes a softly_backend's devices, one a line. If none can run this build, the status is
 * SOFTLY_UNAVAILABLE, with the reason. */
softly_status softly_backend_info(int32_t backend, const char** text);

/* The most threads that a CPU call uses. 0 restores the default, which is OpenMP's. */
softly_status softly_set_num_threads(int32_t count);
int32_t softly_get_num_threads(void);

/* The message of the calling thread's latest failed call. Like every `text`, it belongs to softly and
 * lasts until that thread's next call. */
const char* softly_last_error(void);

/* The library's version, as "major.minor.patch". */
const char* softly_version(void);

#ifdef __cplusplus
}
#endif

#endif /* SOFTLY_BASE_H */
