/* softmax, log_softmax and logsumexp over segments of uneven length, and their gradients. They run on the CPU
 * and on CUDA.
 *
 * x is [items] or [items, heads...], and each head of each segment is a row. */
#ifndef SOFTLY_SEGMENT_H
#define SOFTLY_SEGMENT_H

#include <softly/softmax.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Segment s has the items order[offsets[s]], ..., order[offsets[s + 1] - 1]. Without `offsets` it has those
 * whose `index` is s, and the call groups them as softly_group_segments() does. An index may also come with
 * its grouping, which lets CUDA write the results in the items' own order.
 *
 * The arrays are SOFTLY_I32 or SOFTLY_I64. Values that break their rules are an error on the CPU. On CUDA
 * they cause no stray access, but the results mean nothing, except that an index that is no segment only
 * gives its item NaN.
 *
 * Fill it with softly_default_segments(), which makes the arrays NULL and num_segments -1. */
typedef struct softly_segments {
  size_t size;
  const softly_array* offsets; /* [segments + 1], from 0 to the number of items, and never falling */
  const softly_array* order;   /* [items], each of them once; or NULL for 0, 1, 2... */
  const softly_array* index;   /* [items]: each one's segment, in any order */
  int64_t num_segments;        /* needed without `offsets`; with them, their number or -1 */
  int64_t empty; /* a softly_empty: what a segment with nothing above -inf gives. The default is NaN */
} softly_segments;

softly_status softly_default_segments(softly_segments* segments, size_t size);

/* `out` has x's type. It has x's shape, and may be exactly x; for logsumexp it is [segments, heads...], and
 * -inf for an empty segment. `target` may be NULL for the CPU. */
softly_status softly_segment_softmax(const softly_array* x, const softly_array* out,
                                     const softly_segments* segments, const softly_target* target);
softly_status softly_segment_log_softmax(const softly_array* x, const softly_array* out,
                                         const softly_segments* segments, const softly_target* target);
softly_status softly_segment_logsumexp(const softly_array* x, const softly_array* out,
                                       const softly_segments* segments, const softly_target* target);

/* The first two read `out`, and the third x. All the arrays have one type, and there is no bias or sink.
 * x_gradient may be exactly an input of its shape. */
softly_status softly_segment_softmax_gradient(const softly_gradient* gradient,
                                              const softly_segments* segments, const softly_target* target);
softly_status softly_segment_log_softmax_gradient(const softly_gradient* gradient,
                                                  const softly_segments* segments,
                                                  const softly_target* target);
softly_status softly_segment_logsumexp_gradient(const softly_gradient* gradient,
                                                const softly_segments* segments, const softly_target* target);

/* Writes `offsets` and `order` from each item's segment, which `index` has. A segment's items keep their
 * order. There may be up to INT32_MAX items and segments. An index that is no segment is an error on the CPU.
 * On CUDA its item joins none, and gets NaN from the calls above. */
softly_status softly_group_segments(const softly_array* index, const softly_array* offsets,
                                    const softly_array* order, const softly_target* target);

/* The bytes of a target's scratch that any operation or gradient on such an x needs, and that grouping does.
 * The arrays' `data` may be NULL. */
softly_status softly_segment_scratch_size(const softly_array* x, const softly_segments* segments,
                                          const softly_target* target, size_t* bytes);
softly_status softly_group_segments_scratch_size(const softly_array* index, const softly_array* offsets,
                                                 const softly_array* order, const softly_target* target,
                                                 size_t* bytes);

/* What such a call would do, as for softly_explain(). */
softly_status softly_explain_segments(const softly_array* x, const softly_segments* segments,
                                      const softly_target* target, const char** text);
softly_status softly_explain_group_segments(const softly_array* index, const softly_array* offsets,
                                            const softly_array* order, const softly_target* target,
                                            const char** text);

#ifdef __cplusplus
}
#endif

#endif /* SOFTLY_SEGMENT_H */
