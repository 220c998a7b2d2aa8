/* Cross-entropy and token statistics, over a whole vocabulary or one that is split into shards.
 * They run on the CPU and on CUDA.
 *
 * Results are of the working type: f64 for f64 logits, and otherwise f32. Nothing that a call writes may
 * overlap anything else, except that logits_gradient may be exactly the logits.
 *
 * A row's state is all that its results and its gradient need to know of its logits. States are an array of
 * the working type, with the logits' shape less the class axis, and then an axis of
 * softly_loss_state_length(). They are opaque, and only for calls with the same ids and options, on the same
 * version and back end.
 *
 *   For a gradient later     Write to_state beside the results. Then give it as from_state.
 *   For a split vocabulary   Write each shard's to_state alone, and merge them. Then give the merged state as
 *                            from_state, for the results and for each shard's gradient. */
#ifndef SOFTLY_LOSS_H
#define SOFTLY_LOSS_H

#include <softly/base.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum softly_reduction {
  SOFTLY_REDUCTION_MEAN = 0, /* the sum, over the counted rows' number or total weight; NaN for none */
  SOFTLY_REDUCTION_SUM = 1,
  SOFTLY_REDUCTION_NONE = 2
} softly_reduction;

/* One number, or, if `array` is not NULL, its only element. */
typedef softly_real_per_row softly_scalar;

/* With z the logits after scale and softcap, n classes, target t, weights w and label_smoothing s, a row's
 * loss is
 *
 *   -(1 - s) w[t] log_softmax(z)[t] - s / n sum(w log_softmax(z)) + z_loss logsumexp(z)^2
 *
 * Fill it with softly_default_loss_options(), then change what you need. */
typedef struct softly_loss_options {
  size_t size;
  int32_t axis;                 /* of the classes; negative counts from the end. Default -1 */
  int32_t reduction;            /* a softly_reduction. Default SOFTLY_REDUCTION_MEAN */
  const softly_array* weight;   /* of any float type: one for each class of the whole vocabulary */
  int64_t ignore_index;         /* a row with this target has loss 0 and gradient 0. Default -100 */
  double label_smoothing;       /* in [0, 1]. Default 0 */
  double z_loss;                /* >= 0. Default 0 */
  double scale;                 /* multiplies the finite logits; in [-1e30, 1e30]. Default 1 */
  double softcap;               /* c > 0 then gives c * tanh(z / c), but -inf stays. Default 0, for none */
  const softly_scalar* divisor; /* >= 0, of a float or integer type; replaces the mean's own. Default NULL */

  /* The logits hold the classes from vocab_start on. Those from vocab_size on are padding, which is not read
   * and gets gradient 0. Both are 0 by default, for logits that are exactly the vocabulary. */
  int64_t vocab_start;
  int64_t vocab_size;
} softly_loss_options;

/* Fill it with softly_default_loss_arrays(), which makes the arrays NULL. The first two are needed. */
typedef struct softly_loss_arrays {
  size_t size;
  const softly_array* logits;
  const softly_array* target;          /* SOFTLY_I32 or SOFTLY_I64: a class for each row */
  const softly_array* loss;            /* written: one element, or one for each row without a reduction */
  const softly_array* logits_gradient; /* written: the logits' shape and type */
  softly_real_per_row loss_gradient;   /* multiplies it; per row only without a reduction. Default 1 */
  const softly_array* to_state;        /* written */
  const softly_array* from_state;      /* the logits are then read only for their gradient */
} softly_loss_arrays;

/* Fill it with softly_default_stats_options(), then change what you need. */
typedef struct softly_stats_options {
  size_t size;
  double softcap; /* c > 0 gives c * tanh(logit / c), but -inf stays. Default 0, for none */
  /* Then divides them. It is rounded to the working type, and is in [0, 1e30]; any other value in an array
   * gives NaN for its row. Default 1.
   *
   * Under 1e-30 a row is greedy, as in softly_sample(). The largest logit with the lowest id has
   * log-probability 0, and all others -inf. The entropy, the logsumexp and the gradient are 0. With a NaN, or
   * with nothing above -inf, all are NaN. */
  softly_real_per_row temperature;
  int64_t ignore_index; /* this token has log-probability 0, and adds nothing to a gradient. Default -100 */
  int64_t vocab_start;  /* both as in softly_loss_options */
  int64_t vocab_size;
} softly_stats_options;

/* Fill it with softly_default_stats_arrays(), which makes the arrays NULL. The first two are needed. */
typedef struct softly_stats_arrays {
  size_t size;
  const softly_array* logits;    /* a row lies along the last axis */
  const softly_array* tokens;    /* SOFTLY_I32 or SOFTLY_I64: [rows...], or [rows..., k] for k in each row */
  const softly_array* logprob;   /* written: the tokens' shape */
  const softly_array* entropy;   /* written: one for each row, in nats */
  const softly_array* logsumexp; /* written: one for each row */

  /* The first is written, with the logits' shape and type. It follows from the gradients of the three
   * results, which have their shapes and any float type. One that is NULL counts as 0. */
  const softly_array* logits_gradient;
  const softly_array* logprob_gradient;
  const softly_array* entropy_gradient;
  const softly_array* logsumexp_gradient;

  const softly_array* to_state; /* both as in softly_loss_arrays */
  const softly_array* from_state;
} softly_stats_arrays;

softly_status softly_default_loss_options(softly_loss_options* options, size_t size);
softly_status softly_default_loss_arrays(softly_loss_arrays* arrays, size_t size);
softly_status softly_default_stats_options(softly_stats_options* options, size_t size);
softly_status softly_default_stats_arrays(softly_stats_arrays* arrays, size_t size);

/* Each writes all the arrays that it is given to write, a row at a time, so that a row comes from memory
 * once. `options` and `target` may be NULL for the defaults. An id that is neither a class nor
 * ignore_index is an error on the CPU. On CUDA it gives NaN for its row. */
softly_status softly_cross_entropy(const softly_loss_arrays* arrays, const softly_loss_options* options,
                                   const softly_target* target);
softly_status softly_token_stats(const softly_stats_arrays* arrays, const softly_stats_options* options,
                                 const softly_target* target);

/* The bytes of a target's scratch that such a call needs. The arrays' `data` may be NULL. */
softly_status softly_cross_entropy_scratch_size(const softly_loss_arrays* arrays,
                                                const softly_loss_options* options,
                                                const softly_target* target, size_t* bytes);
softly_status softly_token_stats_scratch_size(const softly_stats_arrays* arrays,
                                              const softly_stats_options* options,
                                              const softly_target* target, size_t* bytes);

/* What such a call would do, as for softly_explain(). */
softly_status softly_explain_cross_entropy(const softly_loss_arrays* arrays,
                                           const softly_loss_options* options, const softly_target* target,
                                           const char** text);
softly_status softly_explain_token_stats(const softly_stats_arrays* arrays,
                                         const softly_stats_options* options, const softly_target* target,
                                         const char** text);

/* The elements in the state of a row that has `ids` tokens. A row of cross-entropy has one. It is -1 for a
 * count that no array can have. */
int64_t softly_loss_state_length(int64_t ids);

/* Merges the shards' states, which lie along a further first axis of `states`, in that order. A merged
 * state may be merged again. */
softly_status softly_merge_loss_states(const softly_array* states, const softly_array* merged,
                                       const softly_target* target);

/* Turns a logits_gradient that was written for the loss_gradient `assumed` into that for `actual`, in place.
 * Where the two agree in the working type, it is not touched. Zeros stay zeros, but a row that was written
 * for 0 becomes NaN. */
softly_status softly_rescale_loss_gradient(const softly_array* logits_gradient, int32_t axis,
                                           const softly_real_per_row* assumed,
                                           const softly_real_per_row* actual, const softly_target* target);

/* Writes sums * factor to `gradient`, with one rounding, as when a head's gradient has been summed from
 * chunks of logits. `sums` has the working type of `gradient` and its shape, and may be the same array. The
 * factor is per row along the last axis. Zeros stay zeros, whatever it is. */
softly_status softly_round_gradient(const softly_array* sums, const softly_real_per_row* factor,
                                    const softly_array* gradient, const softly_target* target);

#ifdef __cplusplus
}
#endif

#endif /* SOFTLY_LOSS_H */
