/* The C interface of softly. It needs no macros and no CUDA headers. */
#ifndef SOFTLY_SOFTLY_H
#define SOFTLY_SOFTLY_H

#include <softly/divergence.h>
#include <softly/loss.h>
#include <softly/sample.h>
#include <softly/segment.h>
#include <softly/softmax.h>

#endif /* SOFTLY_SOFTLY_H */
