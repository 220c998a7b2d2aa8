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

/* The last three are only for masks and counts. A SOFTLY_BOOL is one byte, and any but 0 is true. */
typedef enum softly_dtype {
  SOFTLY_F16 = 1,
  SOFTLY_BF16 = 2,
  SOFTLY_F32 = 3,
  SOFTLY_F64 = 4,
  SOFTLY_BOOL = 5,
  SOFTLY_I32 = 6,
  SOFTLY_I64 = 7
} softly_dtype;

typedef enum softly_backend { SOFTLY_CPU = 0, SOFTLY_CUDA = 1 } softly_backend;

typedef enum softly_operation {
  SOFTLY_SOFTMAX = 0,
  SOFTLY_LOG_SOFTMAX = 1,
  SOFTLY_LOGSUMEXP = 2
} softly_operation;

/* What a row with nothing above -inf gives. Its logsumexp is always -inf. */
typedef enum softly_empty {
  SOFTLY_EMPTY_DEFAULT = 0, /* zero if bias, where, lengths, causal or window is given; otherwise NaN */
  SOFTLY_EMPTY_NAN = 1,
  SOFTLY_EMPTY_ZERO = 2 /* softmax 0, log_softmax -inf */
} softly_empty;

/* The distribution that a sample's log-probabilities, rank and top tokens describe. */
typedef enum softly_logprobs {
  SOFTLY_LOGPROBS_RAW = 0,      /* that of the untouched logits */
  SOFTLY_LOGPROBS_TEMPERED = 1, /* after the bias, penalties, mask and temperature */
  SOFTLY_LOGPROBS_FILTERED = 2  /* after top_k, top_p and min_p too: the one that is drawn from */
} softly_logprobs;

enum { SOFTLY_MAX_RANK = 16, SOFTLY_MAX_TOKENS = 8388608, SOFTLY_MAX_TOP_N = 32 };

/* A view of the caller's memory. `shape` and `strides` are host memory, read during the call only. */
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

/* What to compute. Fill it with softly_default_options(), then change what you need. The fields from `scale`
 * on turn x into logits, in the order in which they stand. A scale in an array that is not finite gives NaN
 * for its row. */
typedef struct softly_options {
  size_t size;
  int32_t axis;        /* the axis that a row runs along; negative counts from the end. Default -1 */
  int32_t axis_count;  /* the length of `axes` */
  const int32_t* axes; /* if not NULL, a row spans all these axes and `axis` is ignored */
  int64_t empty;       /* a softly_empty */

  softly_real_per_row scale;      /* multiplies the finite inputs; any finite number. Default 1 */
  double softcap;                 /* c > 0 gives c * tanh(z / c), but -inf stays. Default 0, for none */
  const softly_array* bias;       /* added; of any float type, and broadcasts against x */
  softly_real_per_row bias_scale; /* first multiplies the bias's finite values. Default 1 */

  /* What these exclude counts as -inf, whatever it holds. `causal` and `window` read the last two axes as
   * [queries, keys], and query i has its diagonal at d = i + query_start. */
  const softly_array* where;        /* SOFTLY_BOOL, true keeps; broadcasts against x */
  softly_count_per_row lengths;     /* keeps j < lengths. Default INT64_MAX, for none */
  int64_t causal;                   /* 1 keeps j <= d. Default 0 */
  int64_t window;                   /* w >= 1 keeps d - w < j <= d. Default 0, for none */
  softly_count_per_row query_start; /* default INT64_MIN, for keys - queries; needed beside `lengths` */

  softly_real_per_row
      sink; /* one more logit, which joins the sum and has no output. Default -inf, for none */
} softly_options;

/* The arrays of a gradient. Fill it with softly_default_gradient(), which makes them all NULL. */
typedef struct softly_gradient {
  size_t size;
  const softly_array* x;             /* needed by logsumexp, with softcap, and for sink_gradient */
  const softly_array* out;           /* the operation's result; needed by softmax and log_softmax */
  const softly_array* out_gradient;  /* out's shape and type; for logsumexp, any float type */
  const softly_array* x_gradient;    /* written: x's shape and type */
  const softly_array* bias_gradient; /* written if not NULL: the bias's shape, and any float type */
  const softly_array* sink_gradient; /* written if not NULL: the sink's shape, and any float type */
} softly_gradient;

/* How to draw a token from each row of logits. Fill it with softly_default_sampling(), then change what you
 * need. Real values are finite, and are rounded to f32. A bad number is an error; a bad value in an array
 * gives invalid_token for its row. */
typedef struct softly_sampling {
  size_t size;
  softly_real_per_row temperature; /* >= 0; under 1e-30 takes the first token in rank. Default 1 */
  softly_count_per_row top_k;      /* keeps the first k in rank; all if k <= 0. Default 0 */
  softly_real_per_row top_p;       /* in [0, 1]: the share of top_k's weight to keep. Default 1 */
  softly_real_per_row min_p;       /* in [0, 1]: keeps weights of this share of the largest. Default 0 */

  const softly_array* bias;    /* added to the logits; of any float type, and broadcasts against them */
  const softly_array* allowed; /* SOFTLY_BOOL that broadcasts against the logits, or a table of SOFTLY_I32
                                  words, in which token j is bit j % 32 of word j / 32 */

  /* A table has one list along its last axis for each row, and its other axes broadcast against the rows. In
   * these two, of SOFTLY_I32 or SOFTLY_I64, whatever is not a token's id is padding. */
  const softly_array* prompt;
  const softly_array* history;
  softly_real_per_row repetition_penalty; /* > 0; acts once on each token in either table. Default 1 */
  softly_real_per_row frequency_penalty;  /* a token loses this times its count in history. Default 0 */
  softly_real_per_row presence_penalty;   /* a token in history then loses this. Default 0 */

  /* The draw comes from `uniform`, or from `seed` and `step`, which go together and count as unsigned. All
   * are NULL by default, for fresh draws. Rows that share one seed get different draws. */
  const softly_real_per_row* uniform; /* in [0, 1] */
  const softly_count_per_row* seed;
  const softly_count_per_row* step;

  int64_t invalid_token; /* for a row that has a NaN, nothing allowed or a bad parameter. Default -1 */
} softly_sampling;

/* What to report besides the tokens. Fill it with softly_default_details(), which makes the arrays NULL. Each
 * that is not NULL is written. A row without a valid token gets NaN and -1. */
typedef struct softly_details {
  size_t size;
  int64_t logprobs;                 /* a softly_logprobs. Default SOFTLY_LOGPROBS_RAW */
  const softly_array* logprob;      /* SOFTLY_F32, one for each row: the token's log-probability */
  const softly_array* rank;         /* SOFTLY_I32 or SOFTLY_I64, one for each row: 1 is the first */
  const softly_array* top_tokens;   /* SOFTLY_I32 or SOFTLY_I64 [rows..., top_n]: the first in rank */
  const softly_array* top_logprobs; /* SOFTLY_F32 [rows..., top_n] */
  const softly_array* probs;        /* SOFTLY_F32, of the logits' shape: the filtered distribution */
} softly_details;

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
softly_status softly_default_gradient(softly_gradient* gradient, size_t size);
softly_status softly_default_sampling(softly_sampling* sampling, size_t size);
softly_status softly_default_details(softly_details* details, size_t size);
softly_status softly_default_target(softly_target* target, size_t size);

/* The three operations. `options` and `target` may be NULL for the defaults.
 *
 * `out` has x's type, or f32 when x has 16 bits. It has x's shape; for logsumexp, x's shape with the row's
 * axes either dropped or of extent 1. It may be exactly x, and must not overlap itself or any input
 * otherwise.
 *
 * CPU calls return when the result is written. CUDA calls are enqueued on the stream, never wait, and may be
 * captured in a graph. Any number of threads may call at once. */
softly_status softly_softmax(const softly_array* x, const softly_array* out, const softly_options* options,
                             const softly_target* target);
softly_status softly_log_softmax(const softly_array* x, const softly_array* out,
                                 const softly_options* options, const softly_target* target);
softly_status softly_logsumexp(const softly_array* x, const softly_array* out, const softly_options* options,
                               const softly_target* target);

/* Their gradients, given the options of the call that made `out`. Excluded elements get 0. x_gradient may be
 * exactly x, out or out_gradient; no other overlap with what is written is allowed. */
softly_status softly_softmax_gradient(const softly_gradient* gradient, const softly_options* options,
                                      const softly_target* target);
softly_status softly_log_softmax_gradient(const softly_gradient* gradient, const softly_options* options,
                                          const softly_target* target);
softly_status softly_logsumexp_gradient(const softly_gradient* gradient, const softly_options* options,
                                        const softly_target* target);

/* Draws a token from each row along the last axis of `logits`, which are f16, bf16 or f32, and are never
 * changed. `tokens` is SOFTLY_I32 or SOFTLY_I64, with the logits' shape but for the last axis, which is
 * dropped or of extent 1. Nothing that is written may overlap anything else. `sampling` may be NULL. */
softly_status softly_sample(const softly_array* logits, const softly_array* tokens,
                            const softly_sampling* sampling, const softly_target* target);
softly_status softly_sample_details(const softly_array* logits, const softly_array* tokens,
                                    const softly_details* details, const softly_sampling* sampling,
                                    const softly_target* target);

/* What a call would do, without running it. `operation` is a softly_operation. The arrays' `data` is used
 * only for its alignment and may be NULL. The text is for people, and its wording may change. */
softly_status softly_explain(int32_t operation, const softly_array* x, const softly_array* out,
                             const softly_options* options, const softly_target* target, const char** text);
softly_status softly_scratch_size(int32_t operation, const softly_array* x, const softly_array* out,
                                  const softly_options* options, const softly_target* target, size_t* bytes);
softly_status softly_explain_gradient(int32_t operation, const softly_gradient* gradient,
                                      const softly_options* options, const softly_target* target,
                                      const char** text);
softly_status softly_gradient_scratch_size(int32_t operation, const softly_gradient* gradient,
                                           const softly_options* options, const softly_target* target,
                                           size_t* bytes);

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
