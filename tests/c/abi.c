/* What programs that are already built rely on: values, places and functions. It fails to compile or link if
 * one changes. Lines are added here, and never edited. */
#include <softly/softly.h>
#include <softly/vulkan.h>

#define PIN(condition) _Static_assert(condition, #condition)
#define FIELD(type, name, offset, bytes) \
  PIN(offsetof(type, name) == (offset) && sizeof(((type*)0)->name) == (bytes))
#define FUNCTION(result, name, ...) \
  linked = (void (*)(void)) _Generic(&(name), result (*)(__VA_ARGS__): (name))

PIN(SOFTLY_OK == 0 && SOFTLY_BAD_TYPE == 1 && SOFTLY_BAD_VALUE == 2 && SOFTLY_OUT_OF_MEMORY == 3 &&
    SOFTLY_UNAVAILABLE == 4 && SOFTLY_FAILURE == 5);
PIN(SOFTLY_F16 == 1 && SOFTLY_BF16 == 2 && SOFTLY_F32 == 3 && SOFTLY_F64 == 4 && SOFTLY_BOOL == 5 &&
    SOFTLY_I32 == 6 && SOFTLY_I64 == 7);
PIN(SOFTLY_CPU == 0 && SOFTLY_CUDA == 1 && SOFTLY_VULKAN == 2);
PIN(SOFTLY_MAX_RANK == 16);
PIN(SOFTLY_SOFTMAX == 0 && SOFTLY_LOG_SOFTMAX == 1 && SOFTLY_LOGSUMEXP == 2);
PIN(SOFTLY_EMPTY_DEFAULT == 0 && SOFTLY_EMPTY_NAN == 1 && SOFTLY_EMPTY_ZERO == 2);
PIN(SOFTLY_LOGPROBS_RAW == 0 && SOFTLY_LOGPROBS_TEMPERED == 1 && SOFTLY_LOGPROBS_FILTERED == 2);
PIN(SOFTLY_MAX_TOKENS == 8388608 && SOFTLY_MAX_TOP_N == 1024);
PIN(SOFTLY_REDUCTION_MEAN == 0 && SOFTLY_REDUCTION_SUM == 1 && SOFTLY_REDUCTION_NONE == 2);
PIN(SOFTLY_KL == 0 && SOFTLY_JS == 1);

/* These have no size field, so they can never grow. */
PIN(sizeof(softly_array) == 32 && sizeof(softly_vulkan_data) == 24);
PIN(sizeof(softly_real_per_row) == 16 && sizeof(softly_count_per_row) == 16);

/* NOLINTBEGIN(bugprone-sizeof-expression): some fields are pointers */
FIELD(softly_array, data, 0, 8);
FIELD(softly_array, dtype, 8, 4);
FIELD(softly_array, rank, 12, 4);
FIELD(softly_array, shape, 16, 8);
FIELD(softly_array, strides, 24, 8);

FIELD(softly_real_per_row, array, 0, 8);
FIELD(softly_real_per_row, value, 8, 8);

FIELD(softly_count_per_row, array, 0, 8);
FIELD(softly_count_per_row, value, 8, 8);

FIELD(softly_target, size, 0, 8);
FIELD(softly_target, backend, 8, 4);
FIELD(softly_target, device, 12, 4);
FIELD(softly_target, stream, 16, 8);
FIELD(softly_target, scratch, 24, 8);
FIELD(softly_target, scratch_size, 32, 8);
FIELD(softly_target, recording, 40, 8);
FIELD(softly_target, threads, 48, 8);
FIELD(softly_target, host_scratch, 56, 8);
FIELD(softly_target, host_scratch_size, 64, 8);

FIELD(softly_options, size, 0, 8);
FIELD(softly_options, axis, 8, 4);
FIELD(softly_options, axis_count, 12, 4);
FIELD(softly_options, axes, 16, 8);
FIELD(softly_options, empty, 24, 8);
FIELD(softly_options, scale, 32, 16);
FIELD(softly_options, softcap, 48, 8);
FIELD(softly_options, bias, 56, 8);
FIELD(softly_options, bias_scale, 64, 16);
FIELD(softly_options, where, 80, 8);
FIELD(softly_options, lengths, 88, 16);
FIELD(softly_options, causal, 104, 8);
FIELD(softly_options, window, 112, 8);
FIELD(softly_options, query_start, 120, 16);
FIELD(softly_options, sink, 136, 16);

FIELD(softly_gradient, size, 0, 8);
FIELD(softly_gradient, x, 8, 8);
FIELD(softly_gradient, out, 16, 8);
FIELD(softly_gradient, out_gradient, 24, 8);
FIELD(softly_gradient, x_gradient, 32, 8);
FIELD(softly_gradient, bias_gradient, 40, 8);
FIELD(softly_gradient, sink_gradient, 48, 8);

FIELD(softly_sampling, size, 0, 8);
FIELD(softly_sampling, temperature, 8, 16);
FIELD(softly_sampling, top_k, 24, 16);
FIELD(softly_sampling, top_p, 40, 16);
FIELD(softly_sampling, min_p, 56, 16);
FIELD(softly_sampling, bias, 72, 8);
FIELD(softly_sampling, allowed, 80, 8);
FIELD(softly_sampling, prompt, 88, 8);
FIELD(softly_sampling, history, 96, 8);
FIELD(softly_sampling, repetition_penalty, 104, 16);
FIELD(softly_sampling, frequency_penalty, 120, 16);
FIELD(softly_sampling, presence_penalty, 136, 16);
FIELD(softly_sampling, uniform, 152, 8);
FIELD(softly_sampling, seed, 160, 8);
FIELD(softly_sampling, step, 168, 8);
FIELD(softly_sampling, invalid_token, 176, 8);
FIELD(softly_sampling, bias_ids, 184, 8);
FIELD(softly_sampling, bias_values, 192, 8);
FIELD(softly_sampling, filter_temperature, 200, 8);
FIELD(softly_sampling, row, 208, 8);

FIELD(softly_details, size, 0, 8);
FIELD(softly_details, logprobs, 8, 8);
FIELD(softly_details, logprob, 16, 8);
FIELD(softly_details, rank, 24, 8);
FIELD(softly_details, top_tokens, 32, 8);
FIELD(softly_details, top_logprobs, 40, 8);
FIELD(softly_details, probs, 48, 8);

FIELD(softly_loss_options, size, 0, 8);
FIELD(softly_loss_options, axis, 8, 4);
FIELD(softly_loss_options, reduction, 12, 4);
FIELD(softly_loss_options, weight, 16, 8);
FIELD(softly_loss_options, ignore_index, 24, 8);
FIELD(softly_loss_options, label_smoothing, 32, 8);
FIELD(softly_loss_options, z_loss, 40, 8);
FIELD(softly_loss_options, scale, 48, 8);
FIELD(softly_loss_options, softcap, 56, 8);
FIELD(softly_loss_options, divisor, 64, 8);
FIELD(softly_loss_options, vocab_start, 72, 8);
FIELD(softly_loss_options, vocab_size, 80, 8);

FIELD(softly_loss_arrays, size, 0, 8);
FIELD(softly_loss_arrays, logits, 8, 8);
FIELD(softly_loss_arrays, target, 16, 8);
FIELD(softly_loss_arrays, loss, 24, 8);
FIELD(softly_loss_arrays, logits_gradient, 32, 8);
FIELD(softly_loss_arrays, loss_gradient, 40, 16);
FIELD(softly_loss_arrays, to_state, 56, 8);
FIELD(softly_loss_arrays, from_state, 64, 8);

FIELD(softly_stats_options, size, 0, 8);
FIELD(softly_stats_options, softcap, 8, 8);
FIELD(softly_stats_options, temperature, 16, 16);
FIELD(softly_stats_options, ignore_index, 32, 8);
FIELD(softly_stats_options, vocab_start, 40, 8);
FIELD(softly_stats_options, vocab_size, 48, 8);

FIELD(softly_stats_arrays, size, 0, 8);
FIELD(softly_stats_arrays, logits, 8, 8);
FIELD(softly_stats_arrays, tokens, 16, 8);
FIELD(softly_stats_arrays, logprob, 24, 8);
FIELD(softly_stats_arrays, entropy, 32, 8);
FIELD(softly_stats_arrays, logsumexp, 40, 8);
FIELD(softly_stats_arrays, logits_gradient, 48, 8);
FIELD(softly_stats_arrays, logprob_gradient, 56, 8);
FIELD(softly_stats_arrays, entropy_gradient, 64, 8);
FIELD(softly_stats_arrays, logsumexp_gradient, 72, 8);
FIELD(softly_stats_arrays, to_state, 80, 8);
FIELD(softly_stats_arrays, from_state, 88, 8);

FIELD(softly_segments, size, 0, 8);
FIELD(softly_segments, offsets, 8, 8);
FIELD(softly_segments, order, 16, 8);
FIELD(softly_segments, index, 24, 8);
FIELD(softly_segments, num_segments, 32, 8);
FIELD(softly_segments, empty, 40, 8);

FIELD(softly_vulkan_data, buffer, 0, 8);
FIELD(softly_vulkan_data, buffer_size, 8, 8);
FIELD(softly_vulkan_data, offset, 16, 8);

FIELD(softly_divergence_options, size, 0, 8);
FIELD(softly_divergence_options, axis, 8, 4);
FIELD(softly_divergence_options, reduction, 12, 4);
FIELD(softly_divergence_options, beta, 16, 8);
FIELD(softly_divergence_options, temperature, 24, 16);
FIELD(softly_divergence_options, divisor, 40, 8);
FIELD(softly_divergence_options, p_scale, 48, 8);
FIELD(softly_divergence_options, p_softcap, 56, 8);
FIELD(softly_divergence_options, q_scale, 64, 8);
FIELD(softly_divergence_options, q_softcap, 72, 8);
FIELD(softly_divergence_arrays, size, 0, 8);
FIELD(softly_divergence_arrays, p, 8, 8);
FIELD(softly_divergence_arrays, q, 16, 8);
FIELD(softly_divergence_arrays, counted, 24, 8);
FIELD(softly_divergence_arrays, value, 32, 8);
FIELD(softly_divergence_arrays, p_gradient, 40, 8);
FIELD(softly_divergence_arrays, q_gradient, 48, 8);
FIELD(softly_divergence_arrays, value_gradient, 56, 16);
FIELD(softly_divergence_arrays, to_state, 72, 8);
FIELD(softly_divergence_arrays, from_state, 80, 8);
FIELD(softly_divergence_arrays, earlier_state, 88, 8);
FIELD(softly_vulkan_device, size, 0, 8);
FIELD(softly_vulkan_device, instance, 8, 8);
FIELD(softly_vulkan_device, physical_device, 16, 8);
FIELD(softly_vulkan_device, device, 24, 8);
FIELD(softly_vulkan_device, get_instance_proc_addr, 32, 8);
FIELD(softly_vulkan_device, pipeline_cache, 40, 8);
FIELD(softly_vulkan_device, storage_buffer_16bit_access, 48, 8);
FIELD(softly_vulkan_device, shader_float16, 56, 8);
FIELD(softly_vulkan_device, full_subgroups, 64, 8);
/* NOLINTEND(bugprone-sizeof-expression) */

static void (*volatile linked)(void);

int main(void) {
  FUNCTION(softly_status, softly_default_target, softly_target*, size_t);
  FUNCTION(softly_status, softly_backend_info, int32_t, const char**);
  FUNCTION(softly_status, softly_set_num_threads, int32_t);
  FUNCTION(int32_t, softly_get_num_threads, void);
  FUNCTION(const char*, softly_last_error, void);
  FUNCTION(const char*, softly_version, void);
  FUNCTION(softly_status, softly_default_options, softly_options*, size_t);
  FUNCTION(softly_status, softly_default_gradient, softly_gradient*, size_t);
  FUNCTION(softly_status, softly_softmax, const softly_array*, const softly_array*, const softly_options*,
           const softly_target*);
  FUNCTION(softly_status, softly_log_softmax, const softly_array*, const softly_array*, const softly_options*,
           const softly_target*);
  FUNCTION(softly_status, softly_logsumexp, const softly_array*, const softly_array*, const softly_options*,
           const softly_target*);
  FUNCTION(softly_status, softly_softmax_gradient, const softly_gradient*, const softly_options*,
           const softly_target*);
  FUNCTION(softly_status, softly_log_softmax_gradient, const softly_gradient*, const softly_options*,
           const softly_target*);
  FUNCTION(softly_status, softly_logsumexp_gradient, const softly_gradient*, const softly_options*,
           const softly_target*);
  FUNCTION(softly_status, softly_explain, int32_t, const softly_array*, const softly_array*,
           const softly_options*, const softly_target*, const char**);
  FUNCTION(softly_status, softly_scratch_size, int32_t, const softly_array*, const softly_array*,
           const softly_options*, const softly_target*, size_t*);
  FUNCTION(softly_status, softly_explain_gradient, int32_t, const softly_gradient*, const softly_options*,
           const softly_target*, const char**);
  FUNCTION(softly_status, softly_gradient_scratch_size, int32_t, const softly_gradient*,
           const softly_options*, const softly_target*, size_t*);
  FUNCTION(softly_status, softly_default_sampling, softly_sampling*, size_t);
  FUNCTION(softly_status, softly_default_details, softly_details*, size_t);
  FUNCTION(softly_status, softly_sample, const softly_array*, const softly_array*, const softly_sampling*,
           const softly_target*);
  FUNCTION(softly_status, softly_sample_details, const softly_array*, const softly_array*,
           const softly_details*, const softly_sampling*, const softly_target*);
  FUNCTION(softly_status, softly_explain_cross_entropy, const softly_loss_arrays*, const softly_loss_options*,
           const softly_target*, const char**);
  FUNCTION(softly_status, softly_explain_token_stats, const softly_stats_arrays*, const softly_stats_options*,
           const softly_target*, const char**);
  FUNCTION(softly_status, softly_explain_sample, const softly_array*, const softly_array*,
           const softly_details*, const softly_sampling*, const softly_target*, const char**);
  FUNCTION(softly_status, softly_explain_segments, const softly_array*, const softly_segments*,
           const softly_target*, const char**);
  FUNCTION(softly_status, softly_explain_group_segments, const softly_array*, const softly_array*,
           const softly_array*, const softly_target*, const char**);
  FUNCTION(softly_status, softly_sample_scratch_size, const softly_array*, const softly_array*,
           const softly_details*, const softly_sampling*, const softly_target*, size_t*);
  FUNCTION(softly_status, softly_default_loss_options, softly_loss_options*, size_t);
  FUNCTION(softly_status, softly_default_loss_arrays, softly_loss_arrays*, size_t);
  FUNCTION(softly_status, softly_default_stats_options, softly_stats_options*, size_t);
  FUNCTION(softly_status, softly_default_stats_arrays, softly_stats_arrays*, size_t);
  FUNCTION(softly_status, softly_cross_entropy, const softly_loss_arrays*, const softly_loss_options*,
           const softly_target*);
  FUNCTION(softly_status, softly_token_stats, const softly_stats_arrays*, const softly_stats_options*,
           const softly_target*);
  FUNCTION(softly_status, softly_cross_entropy_scratch_size, const softly_loss_arrays*,
           const softly_loss_options*, const softly_target*, size_t*);
  FUNCTION(softly_status, softly_token_stats_scratch_size, const softly_stats_arrays*,
           const softly_stats_options*, const softly_target*, size_t*);
  FUNCTION(int64_t, softly_loss_state_length, int64_t);
  FUNCTION(softly_status, softly_merge_loss_states, const softly_array*, const softly_array*,
           const softly_target*);
  FUNCTION(softly_status, softly_rescale_loss_gradient, const softly_array*, int32_t,
           const softly_real_per_row*, const softly_real_per_row*, const softly_target*);
  FUNCTION(softly_status, softly_round_gradient, const softly_array*, const softly_real_per_row*,
           const softly_array*, const softly_target*);
  FUNCTION(softly_status, softly_default_divergence_options, softly_divergence_options*, size_t);
  FUNCTION(softly_status, softly_default_divergence_arrays, softly_divergence_arrays*, size_t);
  FUNCTION(softly_status, softly_kl_divergence, const softly_divergence_arrays*,
           const softly_divergence_options*, const softly_target*);
  FUNCTION(softly_status, softly_js_divergence, const softly_divergence_arrays*,
           const softly_divergence_options*, const softly_target*);
  FUNCTION(softly_status, softly_divergence_scratch_size, int32_t, const softly_divergence_arrays*,
           const softly_divergence_options*, const softly_target*, size_t*);
  FUNCTION(softly_status, softly_explain_divergence, int32_t, const softly_divergence_arrays*,
           const softly_divergence_options*, const softly_target*, const char**);
  FUNCTION(int64_t, softly_divergence_state_length, void);
  FUNCTION(softly_status, softly_verify_draft, const softly_array*, const softly_array*, const softly_array*,
           const softly_array*, const softly_array*, const softly_sampling*, const softly_target*);
  FUNCTION(softly_status, softly_verify_draft_scratch_size, const softly_array*, const softly_array*,
           const softly_array*, const softly_array*, const softly_array*, const softly_sampling*,
           const softly_target*, size_t*);
  FUNCTION(softly_status, softly_explain_verify_draft, const softly_array*, const softly_array*,
           const softly_array*, const softly_array*, const softly_array*, const softly_sampling*,
           const softly_target*, const char**);
  FUNCTION(softly_status, softly_default_segments, softly_segments*, size_t);
  FUNCTION(softly_status, softly_segment_softmax, const softly_array*, const softly_array*,
           const softly_segments*, const softly_target*);
  FUNCTION(softly_status, softly_segment_log_softmax, const softly_array*, const softly_array*,
           const softly_segments*, const softly_target*);
  FUNCTION(softly_status, softly_segment_logsumexp, const softly_array*, const softly_array*,
           const softly_segments*, const softly_target*);
  FUNCTION(softly_status, softly_segment_softmax_gradient, const softly_gradient*, const softly_segments*,
           const softly_target*);
  FUNCTION(softly_status, softly_segment_log_softmax_gradient, const softly_gradient*, const softly_segments*,
           const softly_target*);
  FUNCTION(softly_status, softly_segment_logsumexp_gradient, const softly_gradient*, const softly_segments*,
           const softly_target*);
  FUNCTION(softly_status, softly_group_segments, const softly_array*, const softly_array*,
           const softly_array*, const softly_target*);
  FUNCTION(softly_status, softly_segment_scratch_size, const softly_array*, const softly_segments*,
           const softly_target*, size_t*);
  FUNCTION(softly_status, softly_group_segments_scratch_size, const softly_array*, const softly_array*,
           const softly_array*, const softly_target*, size_t*);
  FUNCTION(softly_status, softly_default_vulkan_device, softly_vulkan_device*, size_t);
  FUNCTION(softly_status, softly_vulkan_create_context, const softly_vulkan_device*, softly_vulkan_context**);
  FUNCTION(void, softly_vulkan_destroy_context, softly_vulkan_context*);
  FUNCTION(softly_status, softly_vulkan_prepare, softly_vulkan_context*, int32_t, int32_t);
  FUNCTION(softly_status, softly_vulkan_create_recording, softly_vulkan_context*, softly_vulkan_recording**);
  FUNCTION(softly_status, softly_vulkan_reset_recording, softly_vulkan_recording*);
  FUNCTION(void, softly_vulkan_destroy_recording, softly_vulkan_recording*);
  return !linked;
}
