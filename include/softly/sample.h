/* Drawing tokens from logits, on the CPU and on CUDA. */
#ifndef SOFTLY_SAMPLE_H
#define SOFTLY_SAMPLE_H

#include <softly/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The distribution that a sample's log-probabilities, rank and top tokens describe. */
typedef enum softly_logprobs {
  SOFTLY_LOGPROBS_RAW = 0,      /* that of the untouched logits */
  SOFTLY_LOGPROBS_TEMPERED = 1, /* after the bias, penalties, mask and temperature */
  SOFTLY_LOGPROBS_FILTERED = 2  /* after top_k, top_p and min_p too: the one that is drawn from */
} softly_logprobs;

enum { SOFTLY_MAX_TOKENS = 8388608, SOFTLY_MAX_TOP_N = 1024 };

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
                                  words, in which token j is bit j % 32 of word j / 32. A word for each
                                  of two or more tokens is an error, as those would be flags */

  /* A table has one list along its last axis for each row, and its other axes broadcast against the rows. In
   * these two, of SOFTLY_I32 or SOFTLY_I64, whatever is not a token's id is padding. */
  const softly_array* prompt;
  const softly_array* history;
  softly_real_per_row repetition_penalty; /* > 0; acts once on each token in either table. Default 1 */
  softly_real_per_row frequency_penalty;  /* a token loses this times its count in history. Default 0 */
  softly_real_per_row presence_penalty;   /* a token in history then loses this. Default 0 */

  /* The draw comes from `uniform`, or from `seed` and `step`, which go together and count as unsigned. All
   * are NULL by default, for fresh draws. Rows that share one seed get different draws. A CUDA stream that is
   * being captured needs one of them in an array, or else every replay would repeat the draws. */
  const softly_real_per_row* uniform; /* in [0, 1] */
  const softly_count_per_row* seed;
  const softly_count_per_row* step;

  int64_t invalid_token; /* for a row that has a NaN, nothing allowed or a bad parameter. Default -1 */

  /* Two tables of one shape. After `bias`, each value is added to its id's token, in the tables' order. */
  const softly_array* bias_ids; /* SOFTLY_I32 or SOFTLY_I64. Whatever is not a token's id is padding */
  const softly_array* bias_values;
  /* >= 1e-30: the temperature of the weights that top_p and min_p see. Default NULL, for `temperature` */
  const softly_real_per_row* filter_temperature;
  /* With `seed`, SOFTLY_I32 or SOFTLY_I64 per row: its number among the rows that share the seed, modulo
   * 2^32. A part of a batch then draws what the whole would. Default NULL, which counts the rows from 0 */
  const softly_array* row;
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

softly_status softly_default_sampling(softly_sampling* sampling, size_t size);
softly_status softly_default_details(softly_details* details, size_t size);

/* Draws a token from each row along the last axis of `logits`, which are f16, bf16 or f32, and are never
 * changed. `tokens` is SOFTLY_I32 or SOFTLY_I64, with the logits' shape but for the last axis, which is
 * dropped or of extent 1. Nothing that is written may overlap anything else. `sampling` may be NULL. */
softly_status softly_sample(const softly_array* logits, const softly_array* tokens,
                            const softly_sampling* sampling, const softly_target* target);
softly_status softly_sample_details(const softly_array* logits, const softly_array* tokens,
                                    const softly_details* details, const softly_sampling* sampling,
                                    const softly_target* target);

/* The bytes of a target's scratch that such a call needs. `details` and the arrays' `data` may be NULL. */
softly_status softly_sample_scratch_size(const softly_array* logits, const softly_array* tokens,
                                         const softly_details* details, const softly_sampling* sampling,
                                         const softly_target* target, size_t* bytes);

/* What such a call would do, as for softly_explain(). */
softly_status softly_explain_sample(const softly_array* logits, const softly_array* tokens,
                                    const softly_details* details, const softly_sampling* sampling,
                                    const softly_target* target, const char** text);

/* Verifies the k tokens that a draft model has proposed for each request.
 *
 *   logits        [requests..., k + 1, tokens], the target model's, before each draft and after the last
 *   draft_tokens  [requests..., k], SOFTLY_I32 or SOFTLY_I64. A negative one ends its request's draft
 *   draft_logits  [requests..., k, tokens] for rejection sampling, or NULL
 *   tokens        [requests..., k + 1], written: the accepted drafts, one more token, and then -1
 *   count         one for each request, written: how many tokens it got
 *
 * Without draft_logits, a draft is accepted only if it is the token that softly_sample() would draw.
 *
 * The per-row settings and the tables of ids are per request. `bias` and `allowed` have one axis or the
 * logits' rank. Position j takes step + j, and its history includes the drafts before it. `uniform` is
 * refused. An invalid row, or a draft beyond the vocabulary, ends its request with invalid_token. */
softly_status softly_verify_draft(const softly_array* logits, const softly_array* draft_tokens,
                                  const softly_array* draft_logits, const softly_array* tokens,
                                  const softly_array* count, const softly_sampling* sampling,
                                  const softly_target* target);
softly_status softly_verify_draft_scratch_size(const softly_array* logits, const softly_array* draft_tokens,
                                               const softly_array* draft_logits, const softly_array* tokens,
                                               const softly_array* count, const softly_sampling* sampling,
                                               const softly_target* target, size_t* bytes);
softly_status softly_explain_verify_draft(const softly_array* logits, const softly_array* draft_tokens,
                                          const softly_array* draft_logits, const softly_array* tokens,
                                          const softly_array* count, const softly_sampling* sampling,
                                          const softly_target* target, const char** text);

#ifdef __cplusplus
}
#endif

#endif /* SOFTLY_SAMPLE_H */
