/* softmax, log_softmax and logsumexp, and their gradients. */
#ifndef SOFTLY_SOFTMAX_H
#define SOFTLY_SOFTMAX_H

#include <softly/base.h>

#ifdef __cplusplus
extern "C" {
#endif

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

  /* One more logit, which joins the sum and has no output. Default -inf, for none */
  softly_real_per_row sink;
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

softly_status softly_default_options(softly_options* options, size_t size);
softly_status softly_default_gradient(softly_gradient* gradient, size_t size);

/* The three operations. `options` and `target` may be NULL for the defaults.
 *
 * `out` has x's type, or f32 when x has 16 bits. It has x's shape; for logsumexp, x's shape with the row's
 * axes either dropped or of extent 1. It may be exactly x, and must not overlap itself or any input
 * otherwise.
 *
 * CPU calls return when the result is written. CUDA calls are enqueued on the stream, never wait, and may be
 * captured in a graph. Vulkan calls are recorded; see vulkan.h. Any number of threads may call at once. */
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

#ifdef __cplusplus
}
#endif

#endif /* SOFTLY_SOFTMAX_H */
