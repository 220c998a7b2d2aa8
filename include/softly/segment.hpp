// The C++ interface of the operations on segments.
#pragma once

#include <softly/segment.h>

#include <softly/softmax.hpp>

namespace softly {

/// softly_segments describes each field.
struct Segments {
  ConstView offsets = {nullptr, static_cast<Dtype>(0), {}};  // by default there are none
  std::optional<ConstView> order = std::nullopt;
  std::optional<ConstView> index = std::nullopt;
  int64_t num_segments = -1;
  Empty empty = Empty::automatic;
};

namespace detail {

class SegmentArguments : public Arguments {
 public:
  const softly_segments* segments(const Segments& given) {
    check(softly_default_segments(&segments_, sizeof segments_));
    if (given.offsets.c_array().dtype != 0) segments_.offsets = array(given.offsets);
    segments_.order = array(given.order);
    segments_.index = array(given.index);
    segments_.num_segments = given.num_segments;
    segments_.empty = static_cast<int64_t>(given.empty);
    return &segments_;
  }

 private:
  softly_segments segments_;
};

}  // namespace detail

inline void segment_softmax(const ConstView& x, const View& out, const Segments& segments,
                            const Target& target = {}) {
  detail::SegmentArguments c;
  detail::check(softly_segment_softmax(c.array(x), c.array(out), c.segments(segments), target.c_target()));
}

inline void segment_softmax_gradient(const Gradient& gradient, const Segments& segments,
                                     const Target& target = {}) {
  detail::SegmentArguments c;
  detail::check(
      softly_segment_softmax_gradient(c.gradient(gradient), c.segments(segments), target.c_target()));
}

inline void segment_log_softmax(const ConstView& x, const View& out, const Segments& segments,
                                const Target& target = {}) {
  detail::SegmentArguments c;
  detail::check(
      softly_segment_log_softmax(c.array(x), c.array(out), c.segments(segments), target.c_target()));
}

inline void segment_log_softmax_gradient(const Gradient& gradient, const Segments& segments,
                                         const Target& target = {}) {
  detail::SegmentArguments c;
  detail::check(
      softly_segment_log_softmax_gradient(c.gradient(gradient), c.segments(segments), target.c_target()));
}

/// `out` is [segments, heads...].
inline void segment_logsumexp(const ConstView& x, const View& out, const Segments& segments,
                              const Target& target = {}) {
  detail::SegmentArguments c;
  detail::check(softly_segment_logsumexp(c.array(x), c.array(out), c.segments(segments), target.c_target()));
}

inline void segment_logsumexp_gradient(const Gradient& gradient, const Segments& segments,
                                       const Target& target = {}) {
  detail::SegmentArguments c;
  detail::check(
      softly_segment_logsumexp_gradient(c.gradient(gradient), c.segments(segments), target.c_target()));
}

/// Writes the arrays of Segments from each item's segment.
inline void group_segments(const ConstView& index, const View& offsets, const View& order,
                           const Target& target = {}) {
  detail::CArrays<3> c;
  detail::check(softly_group_segments(c.array(index), c.array(offsets), c.array(order), target.c_target()));
}

/// The bytes of Cuda::scratch that any operation or gradient on such an x needs.
inline size_t segment_scratch_size(const ConstView& x, const Segments& segments, const Target& target = {}) {
  detail::SegmentArguments c;
  size_t bytes = 0;
  detail::check(softly_segment_scratch_size(c.array(x), c.segments(segments), target.c_target(), &bytes));
  return bytes;
}

inline size_t group_segments_scratch_size(const ConstView& index, const View& offsets, const View& order,
                                          const Target& target = {}) {
  detail::CArrays<3> c;
  size_t bytes = 0;
  detail::check(softly_group_segments_scratch_size(c.array(index), c.array(offsets), c.array(order),
                                                   target.c_target(), &bytes));
  return bytes;
}

/// How any operation or gradient on such an x would run, for people.
inline std::string explain_segments(const ConstView& x, const Segments& segments, const Target& target = {}) {
  detail::SegmentArguments c;
  const char* text = nullptr;
  detail::check(softly_explain_segments(c.array(x), c.segments(segments), target.c_target(), &text));
  return text;
}

inline std::string explain_group_segments(const ConstView& index, const View& offsets, const View& order,
                                          const Target& target = {}) {
  detail::CArrays<3> c;
  const char* text = nullptr;
  detail::check(softly_explain_group_segments(c.array(index), c.array(offsets), c.array(order),
                                              target.c_target(), &text));
  return text;
}

}  // namespace softly
