/* The C interface of softly. It needs no macros and no CUDA headers. */
#ifndef SOFTLY_SOFTLY_H
#define SOFTLY_SOFTLY_H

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
  SOFTLY_UNAVAILABLE = 4,   /* the back end is not built, or has no device */
  SOFTLY_FAILURE = 5        /* the device, its driver or the system reported an error */
} softly_status;

typedef enum softly_dtype { SOFTLY_F16 = 1, SOFTLY_BF16 = 2, SOFTLY_F32 = 3, SOFTLY_F64 = 4 } softly_dtype;

typedef enum softly_backend { SOFTLY_CPU = 0, SOFTLY_CUDA = 1 } softly_backend;

typedef enum softly_operation {
  SOFTLY_SOFTMAX = 0,
  SOFTLY_LOG_SOFTMAX = 1,
  SOFTLY_LOGSUMEXP = 2
} softly_operation;

/* What a row with nothing above -inf gives. Its logsumexp is always -inf. */
typedef enum softly_empty {
  SOFTLY_EMPTY_DEFAULT = 0, /* as SOFTLY_EMPTY_NAN */
  SOFTLY_EMPTY_NAN = 1,
  SOFTLY_EMPTY_ZERO = 2 /* softmax 0, log_softmax -inf */
} softly_empty;

enum { SOFTLY_MAX_RANK = 16 };

/* A view of the caller's memory. `shape` and `strides` are host memory, read during the call only. */
typedef struct softly_array {
  void* data;             /* the element at index (0, ..., 0), aligned to its own size */
  int32_t dtype;          /* a softly_dtype */
  int32_t rank;           /* 0 to SOFTLY_MAX_RANK */
  const int64_t* shape;   /* `rank` extents */
  const int64_t* strides; /* `rank` strides in elements, of any sign; NULL means dense and row-major */
} softly_array;

/* What to compute. Fill it with softly_default_options(), then change what you need. */
typedef struct softly_options {
  size_t size;
  int32_t axis;        /* the axis that a row runs along; negative counts from the end. Default -1 */
  int32_t axis_count;  /* the length of `axes` */
  const int32_t* axes; /* if not NULL, a row spans all these axes and `axis` is ignored */
  int64_t empty;       /* a softly_empty */
  double scale;        /* multiplies the finite inputs; any finite number. Default 1 */
} softly_options;

/* Where to compute. Fill it with softly_default_target(), then change what you need. */
typedef struct softly_target {
  size_t size;
  int32_t backend;     /* a softly_backend. Default SOFTLY_CPU */
  int32_t device;      /* CUDA: the device's ordinal. Default -1, the calling thread's current device */
  void* stream;        /* CUDA: a cudaStream_t of that device. Default NULL, the legacy default stream */
  void* scratch;       /* CUDA: device memory aligned to 16 bytes, or NULL to use the stream's pool */
  size_t scratch_size; /* its size in bytes, at least what softly_scratch_size() gives */
} softly_target;

/* `size` is the sizeof of the caller's struct. Structs only grow at the end, so a program built against an
 * older header keeps working: the fields that it does not know take their defaults. */
softly_status softly_default_options(softly_options* options, size_t size);
softly_status softly_default_target(softly_target* target, size_t size);

/* The three operations. `options` and `target` may be NULL for the defaults.
 *
 * `out` has x's type, or f32 when x has 16 bits. It has x's shape; for logsumexp, x's shape with the row's
 * axes either dropped or of extent 1. It may be exactly x, and must not overlap x or itself otherwise.
 *
 * CPU calls return when the result is written. CUDA calls are enqueued on the stream, never wait, and may be
 * captured in a graph. Any number of threads may call at once. */
softly_status softly_softmax(const softly_array* x, const softly_array* out, const softly_options* options,
                             const softly_target* target);
softly_status softly_log_softmax(const softly_array* x, const softly_array* out,
                                 const softly_options* options, const softly_target* target);
softly_status softly_logsumexp(const softly_array* x, const softly_array* out, const softly_options* options,
                               const softly_target* target);

/* What a call would do, without running it. `operation` is a softly_operation. The arrays' `data` is used
 * only for its alignment and may be NULL. The text is for people, and its wording may change. */
softly_status softly_explain(int32_t operation, const softly_array* x, const softly_array* out,
                             const softly_options* options, const softly_target* target, const char** text);
softly_status softly_scratch_size(int32_t operation, const softly_array* x, const softly_array* out,
                                  const softly_options* options, const softly_target* target, size_t* bytes);

/* Describes a softly_backend's devices, one a line. SOFTLY_UNAVAILABLE comes with the reason. */
softly_status softly_backend_info(int32_t backend, const char** text);

/* The most threads that a CPU call uses. 0 restores the default, which is OpenMP's. */
softly_status softly_set_num_threads(int32_t count);
int32_t softly_get_num_threads(void);

/* The message of the calling thread's latest failed call. Like every `text` above, it belongs to softly and
 * lasts until that thread's next call. */
const char* softly_last_error(void);

/* The library's version, as "major.minor.patch". */
const char* softly_version(void);

#ifdef __cplusplus
}
#endif

#endif /* SOFTLY_SOFTLY_H */
