/* The Kullback-Leibler and Jensen-Shannon divergences of two softmaxes, straight from their logits. They run
 * on the CPU and on CUDA. With P = softmax(p / temperature), Q likewise, and M = beta P + (1 - beta) Q:
 *
 *   KL   sum(P log(P / Q))
 *   JS   beta KL(P, M) + (1 - beta) KL(Q, M)
 *
 * Values are of the working type: f64 for f64 logits, and otherwise f32. Nothing that a call writes may
 * overlap anything else, except that one gradient may be exactly its own logits, and to_state exactly
 * earlier_state.
 *
 * A row's state is all that its value and its gradients need to know of its logits. States are an array of
 * the working type, with the logits' shape less the class axis, and then an axis of
 * softly_divergence_state_length(). They are opaque, and only for calls of the same kind with the same
 * options and `counted`, on the same version and back end.
 *
 *   For a gradient later   Write to_state beside the value. Then give it as from_state.
 *   For slices of classes  Write each slice's to_state, with the one before as earlier_state. JS then needs a
 *                          second such round, in which each slice also gets the first round's last state as
 *                          from_state. Give the last state as from_state, for the value and for each slice's
 *                          gradients. */
#ifndef SOFTLY_DIVERGENCE_H
#define SOFTLY_DIVERGENCE_H

#include <softly/loss.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum softly_divergence_kind { SOFTLY_KL = 0, SOFTLY_JS = 1 } softly_divergence_kind;

/* Fill it with softly_default_divergence_options(), then change what you need. */
typedef struct softly_divergence_options {
  size_t size;
  int32_t axis;      /* of the classes; negative counts from the end. Default -1 */
  int32_t reduction; /* a softly_reduction, over the counted rows. Default SOFTLY_REDUCTION_MEAN */
  double beta;       /* above 0 and below 1, and only for JS. Default 0.5 */
  /* In [1e-30, 1e30]; any other value in an array gives NaN for its row. Default 1 */
  softly_real_per_row temperature;
  const softly_scalar* divisor; /* >= 0, of a float or integer type; replaces the mean's own. Default NULL */

  /* What a model does to its logits, before the temperature. A scale is in [1e-30, 1e30], and 1 by default. A
   * softcap c > 0 then gives c * tanh(z / c), but -inf stays. It is 0 by default, for none. */
  double p_scale;
  double p_softcap;
  double q_scale;
  double q_softcap;
} softly_divergence_options;

/* Fill it with softly_default_divergence_arrays(), which makes the arrays NULL. The first two are needed. */
typedef struct softly_divergence_arrays {
  size_t size;
  const softly_array* p;
  const softly_array* q;              /* p's shape and type */
  const softly_array* counted;        /* SOFTLY_BOOL, per row. Any other row has value 0 and gradient 0 */
  const softly_array* value;          /* written: one element, or one for each row without a reduction */
  const softly_array* p_gradient;     /* written: p's shape and type */
  const softly_array* q_gradient;     /* likewise */
  softly_real_per_row value_gradient; /* multiplies both; per row only without a reduction. Default 1 */
  const softly_array* to_state;       /* written */
  const softly_array* from_state;
  const softly_array* earlier_state;
} softly_divergence_arrays;

softly_status softly_default_divergence_options(softly_divergence_options* options, size_t size);
softly_status softly_default_divergence_arrays(softly_divergence_arrays* arrays, size_t size);

/* Each writes all the arrays that it is given to write. A value and one gradient take one reading of the
 * logits, and a second gradient takes another. `options` and `target` may be NULL for the defaults. */
softly_status softly_kl_divergence(const softly_divergence_arrays* arrays,
                                   const softly_divergence_options* options, const softly_target* target);
softly_status softly_js_divergence(const softly_divergence_arrays* arrays,
                                   const softly_divergence_options* options, const softly_target* target);

/* The bytes of a target's scratch that a call of this softly_divergence_kind needs. The arrays' `data` may be
 * NULL. */
softly_status softly_divergence_scratch_size(int32_t kind, const softly_divergence_arrays* arrays,
                                             const softly_divergence_options* options,
                                             const softly_target* target, size_t* bytes);

/* What such a call would do, as for softly_explain(). */
softly_status softly_explain_divergence(int32_t kind, const softly_divergence_arrays* arrays,
                                        const softly_divergence_options* options, const softly_target* target,
                                        const char** text);

/* The elements in a row's state. */
int64_t softly_divergence_state_length(void);

#ifdef __cplusplus
}
#endif

#endif /* SOFTLY_DIVERGENCE_H */
