/* Runs the manual's C, with the variables that it takes for granted. */
#include <math.h>
#include <softly/softly.h>
#include <stdio.h>

int main(void) {
  const int64_t rows = 2, columns = 2, position = 0;
  float data[] = {0, 0, 0, 0}, peaked[] = {0, 99, 99, 0}, ones[] = {1, 1};
  int64_t ids[] = {-1, -1};
#include "c_2.inc"

  const softly_array logits = {peaked, SOFTLY_F32, 2, shape, NULL};
  const softly_array temperatures = {ones, SOFTLY_F32, 1, shape, NULL};
  const softly_array tokens = {ids, SOFTLY_I64, 1, shape, NULL};
#include "c_3.inc"
  return !(fabsf(data[3] + logf(2)) < 1e-6F && ids[0] == 1 && ids[1] == 0);
}
