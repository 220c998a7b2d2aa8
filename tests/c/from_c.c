/* A C99 program reaches every function of softly.h through the shared library. */
#include <softly/softly.h>

#include <math.h>
#include <stdio.h>
#include <string.h>

static int failures = 0;

static void expect(int holds, const char* promise) {
  if (holds) return;
  printf("failed: %s (last error: %s)\n", promise, softly_last_error());
  ++failures;
}

static int near(double got, double expected) { return fabs(got - expected) < 1e-6; }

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
  options.scale = 0.5;
  expect(softly_log_softmax(&x, &x, &options, &target) == SOFTLY_OK && near(logits[0][1], -1.3132617),
         "log_softmax takes an axis and a scale, in place");
  expect(softly_explain(SOFTLY_SOFTMAX, &x, &out, &options, &target, &text) == SOFTLY_OK && strchr(text, ';'),
         "explain gives a strategy and its sizes");
  expect(softly_scratch_size(SOFTLY_SOFTMAX, &x, &out, &options, &target, &bytes) == SOFTLY_OK && bytes == 0,
         "the CPU asks for no scratch memory");

  options.axis = 2;
  expect(softly_softmax(&x, &out, &options, NULL) == SOFTLY_BAD_VALUE &&
             strstr(softly_last_error(), "axis is 2"),
         "a bad argument gives a status and a message");

  expect(softly_backend_info(SOFTLY_CPU, &text) == SOFTLY_OK && text[0] != '\0', "the CPU describes itself");
  expect(softly_set_num_threads(3) == SOFTLY_OK && softly_get_num_threads() == 3, "the thread count is kept");
  expect(strchr(softly_version(), '.') != NULL, "the version is dotted");
  return failures != 0;
}
