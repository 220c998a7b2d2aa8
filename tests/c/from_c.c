/* A C99 program reaches every function of softly.h and vulkan.h through the shared library. */
#include <softly/softly.h>
#include <softly/vulkan.h>

#include <math.h>
#include <stdio.h>
#include <string.h>

#ifndef SOFTLY_HAS_OPENMP
#define SOFTLY_HAS_OPENMP 1
#endif

static int failures = 0;

static void expect(int holds, const char* promise) {
  if (holds) return;
  printf("failed: %s (last error: %s)\n", promise, softly_last_error());
  ++failures;
}

static int near(double got, double expected) { return fabs(got - expected) < 1e-6; }

static void refuse_vulkan_without_a_device(void) {
  softly_vulkan_device device;
  softly_vulkan_context* context = NULL;
  softly_vulkan_recording* recording = NULL;

  expect(softly_default_vulkan_device(&device, sizeof device) == SOFTLY_OK &&
             softly_vulkan_create_context(&device, &context) == SOFTLY_BAD_VALUE &&
             strstr(softly_last_error(), "device.instance is NULL"),
         "a Vulkan context needs the caller's handles");
  expect(softly_vulkan_prepare(context, SOFTLY_F32, SOFTLY_F32) == SOFTLY_BAD_VALUE &&
             softly_vulkan_create_recording(context, &recording) == SOFTLY_BAD_VALUE &&
             softly_vulkan_reset_recording(recording) == SOFTLY_BAD_VALUE,
         "a NULL context or recording is refused");
  softly_vulkan_destroy_recording(recording);
  softly_vulkan_destroy_context(context);
}

static void attend_and_differentiate(void) {
  float scores[2][2] = {{1, NAN}, {2, 0}};
  float offsets[2] = {0, 1};
  float weights[2][2] = {{7, 7}, {7, 7}};
  float upstream[2][2] = {{1, NAN}, {1, 0}};
  float offset_gradients[2] = {7, 7};
  const int64_t shape[] = {2, 2};
  const softly_array x = {scores, SOFTLY_F32, 2, shape, NULL};
  const softly_array bias = {offsets, SOFTLY_F32, 1, shape, NULL};
  const softly_array out = {weights, SOFTLY_F32, 2, shape, NULL};
  const softly_array out_gradient = {upstream, SOFTLY_F32, 2, shape, NULL};
  const softly_array bias_gradient = {offset_gradients, SOFTLY_F32, 1, shape, NULL};
  softly_options options;
  softly_gradient gradient;
  const char* text = NULL;
  size_t bytes = 1;

  softly_default_options(&options, sizeof options);
  options.scale.value = 0.5;
  options.bias = &bias;
  options.causal = 1;
  expect(softly_softmax(&x, &out, &options, NULL) == SOFTLY_OK && near(weights[0][0], 1) &&
             weights[0][1] == 0 && near(weights[1][1], 0.5),
         "softmax takes a scale, a bias and a causal mask");

  expect(softly_default_gradient(&gradient, sizeof gradient) == SOFTLY_OK,
         "the library knows the gradient's size");
  gradient.out = &out;
  gradient.out_gradient = gradient.x_gradient = &out_gradient;
  gradient.bias_gradient = &bias_gradient;
  expect(softly_softmax_gradient(&gradient, &options, NULL) == SOFTLY_OK && upstream[0][1] == 0 &&
             near(upstream[1][0], 0.125) && near(offset_gradients[1], -0.25),
         "the gradient of softmax reaches x, in place, and the bias");
  expect(softly_explain_gradient(SOFTLY_SOFTMAX, &gradient, &options, NULL, &text) == SOFTLY_OK &&
             strchr(text, ';'),
         "a gradient is explained");

  gradient.bias_gradient = NULL;
  expect(softly_gradient_scratch_size(SOFTLY_SOFTMAX, &gradient, &options, NULL, &bytes) == SOFTLY_OK &&
             bytes > 0 && bytes < 4096,
         "x's gradient asks for a little scratch memory on the CPU");
  upstream[1][1] = 0;
  expect(softly_log_softmax(&x, &out, &options, NULL) == SOFTLY_OK &&
             softly_log_softmax_gradient(&gradient, &options, NULL) == SOFTLY_OK &&
             near(upstream[1][1], -0.03125),
         "log_softmax has a gradient");
  gradient.x = &x;
  gradient.out = NULL;
  gradient.out_gradient = &bias;
  expect(softly_logsumexp_gradient(&gradient, &options, NULL) == SOFTLY_OK && near(upstream[1][1], 0.25),
         "logsumexp has a gradient");
}

static void draw_tokens(void) {
  float logits[2][3] = {{0, 0, -INFINITY}, {1, 5, 2}};
  float temperatures[2] = {1, 0};
  int32_t tokens[2] = {7, 7};
  float logprobs[2] = {7, 7};
  const int64_t shape[] = {2, 3};
  const softly_array x = {logits, SOFTLY_F32, 2, shape, NULL};
  const softly_array temperature = {temperatures, SOFTLY_F32, 1, shape, NULL};
  const softly_array out = {tokens, SOFTLY_I32, 1, shape, NULL};
  const softly_array logprob = {logprobs, SOFTLY_F32, 1, shape, NULL};
  const softly_count_per_row zero = {NULL, 0};
  softly_sampling sampling;
  softly_details details;

  expect(softly_sample(&x, &out, NULL, NULL) == SOFTLY_OK && (tokens[0] == 0 || tokens[0] == 1),
         "sampling needs no settings");
  expect(softly_default_sampling(&sampling, sizeof sampling) == SOFTLY_OK &&
             softly_default_details(&details, sizeof details) == SOFTLY_OK,
         "the library knows the sizes of the sampler's structs");
  sampling.temperature.array = &temperature;
  sampling.seed = sampling.step = &zero; /* which makes the first row's u about 0.4 */
  details.logprob = &logprob;
  expect(softly_sample_details(&x, &out, &details, &sampling, NULL) == SOFTLY_OK && tokens[0] == 0 &&
             tokens[1] == 1 && near(logprobs[0], -0.6931472),
         "a seeded row and a greedy one share a call, with their log-probabilities");
}

static void score_a_split_vocabulary(void) {
  float logits[4] = {0, 0, 0, 0};
  float gradient[2] = {7, 7};
  float states[3][16]; /* of two shards, and merged */
  float results[2] = {7, 7};
  int32_t id = 3;
  const int64_t whole[] = {4};
  const int64_t half[] = {2};
  const int64_t state_shape[] = {2, softly_loss_state_length(1)};
  const int64_t state_strides[] = {16, 1};
  const softly_array x = {logits, SOFTLY_F32, 1, whole, NULL};
  const softly_array target = {&id, SOFTLY_I32, 0, NULL, NULL};
  const softly_array loss = {&results[0], SOFTLY_F32, 0, NULL, NULL};
  const softly_array entropy = {&results[1], SOFTLY_F32, 0, NULL, NULL};
  const softly_array shard_gradient = {gradient, SOFTLY_F32, 1, half, NULL};
  const softly_array both = {states, SOFTLY_F32, 2, state_shape, state_strides};
  const softly_array merged = {states[2], SOFTLY_F32, 1, &state_shape[1], NULL};
  const softly_real_per_row one = {NULL, 1};
  const softly_real_per_row four = {NULL, 4};
  softly_array shard = {logits, SOFTLY_F32, 1, half, NULL};
  softly_array state = merged;
  softly_loss_options options;
  softly_loss_arrays arrays;
  softly_stats_options stats_options;
  softly_stats_arrays stats;

  expect(softly_default_loss_options(&options, sizeof options) == SOFTLY_OK &&
             softly_default_loss_arrays(&arrays, sizeof arrays) == SOFTLY_OK &&
             softly_default_stats_options(&stats_options, sizeof stats_options) == SOFTLY_OK &&
             softly_default_stats_arrays(&stats, sizeof stats) == SOFTLY_OK && state_shape[1] <= 16,
         "the library knows the sizes of the losses' structs");
  stats.logits = &x;
  stats.tokens = &target;
  stats.entropy = &entropy;
  expect(softly_token_stats(&stats, &stats_options, NULL) == SOFTLY_OK && near(results[1], 1.3862944),
         "token_stats gives the entropy");

  arrays.logits = &shard;
  arrays.target = &target;
  arrays.to_state = &state;
  options.vocab_size = 4;
  for (int64_t i = 0; i < 2; ++i) {
    options.vocab_start = 2 * i;
    shard.data = &logits[2 * i];
    state.data = states[i];
    expect(softly_cross_entropy(&arrays, &options, NULL) == SOFTLY_OK, "a shard gives its state");
  }
  arrays.to_state = NULL;
  arrays.from_state = &merged;
  arrays.loss = &loss;
  arrays.logits_gradient = &shard_gradient;
  expect(softly_merge_loss_states(&both, &merged, NULL) == SOFTLY_OK &&
             softly_cross_entropy(&arrays, &options, NULL) == SOFTLY_OK && near(results[0], 1.3862944) &&
             near(gradient[0], 0.25) && near(gradient[1], -0.75),
         "the merged state gives the loss, and the last shard's gradient");
  expect(softly_rescale_loss_gradient(&shard_gradient, 0, &one, &four, NULL) == SOFTLY_OK &&
             near(gradient[1], -3),
         "a gradient is rescaled");
}

int main(void) {
  float logits[2][2] = {{0, 1}, {3, 3}};
  float result[2][2] = {{0, 0}, {0, 0}};
  const int64_t shape[] = {2, 2};
  const softly_array x = {logits, SOFTLY_F32, 2, shape, NULL};
  const softly_array out = {result, SOFTLY_F32, 2, shape, NULL};
  const softly_array totals = {result, SOFTLY_F32, 1, shape, NULL};
  softly_options options;
  softly_target target;
  const char* text = NULL;
  size_t bytes = 1;

  expect(softly_softmax(&x, &out, NULL, NULL) == SOFTLY_OK && near(result[0][1], 0.7310586) &&
             near(result[1][0], 0.5),
         "softmax runs along the last axis by default");
  expect(softly_logsumexp(&x, &totals, NULL, NULL) == SOFTLY_OK && near(result[0][1], 3.6931472),
         "logsumexp gives one value a row");

  expect(softly_default_options(&options, sizeof options) == SOFTLY_OK,
         "the library knows the options' size");
  expect(softly_default_target(&target, sizeof target) == SOFTLY_OK, "the library knows the target's size");
  options.axis = 0;
  options.scale.value = 0.5;
  expect(softly_log_softmax(&x, &x, &options, &target) == SOFTLY_OK && near(logits[0][1], -1.3132617),
         "log_softmax takes an axis and a scale, in place");
  expect(softly_explain(SOFTLY_SOFTMAX, &x, &out, &options, &target, &text) == SOFTLY_OK && strchr(text, ';'),
         "explain gives a strategy and its sizes");
  expect(softly_scratch_size(SOFTLY_SOFTMAX, &x, &out, &options, &target, &bytes) == SOFTLY_OK && bytes > 0 &&
             bytes < 65536,
         "the CPU asks for a little scratch memory");

  options.axis = 2;
  expect(softly_softmax(&x, &out, &options, NULL) == SOFTLY_BAD_VALUE &&
             strstr(softly_last_error(), "axis is 2"),
         "a bad argument gives a status and a message");

  expect(softly_backend_info(SOFTLY_CPU, &text) == SOFTLY_OK && text[0] != '\0', "the CPU describes itself");
  expect(softly_set_num_threads(3) == SOFTLY_OK && softly_get_num_threads() == (SOFTLY_HAS_OPENMP ? 3 : 1),
         "the thread count is kept");
  expect(strchr(softly_version(), '.') != NULL, "the version is dotted");
  refuse_vulkan_without_a_device();
  attend_and_differentiate();
  draw_tokens();
  score_a_split_vocabulary();
  return failures != 0;
}
