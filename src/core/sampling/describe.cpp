// Checks the sampler's arguments, and lines its arrays up with the rows of the logits.
#include "core/sampling/describe.hpp"

#include <algorithm>
#include <iomanip>
#include <utility>

#include "core/arrange.hpp"
#include "core/error.hpp"
#include "core/rows.hpp"
#include "core/system.hpp"

namespace softly::core {
namespace {

// A token's count in the history has 31 bits.
constexpr int64_t kLongestTable = INT32_MAX;

const char* allowed_values(Role role) {
  switch (role) {
    case Role::temperature: return "at least 0, and finite in f32";
    case Role::filter_temperature: return "at least 1e-30, and finite in f32";
    case Role::repetition_penalty: return "positive and finite in f32";
    case Role::frequency_penalty:
    case Role::presence_penalty: return "finite in f32";
    default: return "from 0 to 1";
  }
}

/// A 0-d array is a row of one.
Layout with_an_axis(Layout array) {
  if (array.rank == 0) {
    array.rank = 1;
    array.extents[0] = 1;
    array.strides[0] = 0;
  }
  return array;
}

Axes position_axis(const Layout& logits) {
  if (logits.rank < 2 || logits.extents[logits.rank - 2] == 0)
    refuse_shape(logits, "it must be [requests..., k + 1, tokens] for k draft tokens");
  return Axes().set(logits.rank - 2);
}

class Describer {
 public:
  /// With `has_positions`, the rows along the logits' second-last axis are one request's.
  Describer(SampleProblem& problem, const softly_array* logits, Arrays& arrays, bool has_positions = false)
      : problem_(problem),
        arrays_(arrays),
        logits_(arrays_.read("logits", logits, Holds::logits)),
        lifted_(with_an_axis(logits_)),
        last_(lifted_.rank - 1),
        rows_{lifted_, Axes().set(last_)},
        positions_(has_positions ? position_axis(logits_) : Axes{}),
        of_one_position_(Rows{lifted_, positions_}.dropped()),
        requests_{of_one_position_, Axes().set(of_one_position_.rank - 1)} {
    if (has_positions) of_one_position_.name = "each position's logits";
    if (length() > SOFTLY_MAX_TOKENS) {
      fail(SOFTLY_BAD_VALUE, "logits has rows of ", length(), " tokens; at most ", int{SOFTLY_MAX_TOKENS},
           " are allowed");
    }
    problem_.length = int32_t(length());
    problem_.top_n = 0;
    problem_.logprobs = Logprobs::raw;
    problem_.positions = has_positions ? lifted_.extents[last_ - 1] : 1;
    give(Role::logits) = lifted_;
  }

  void take_parameters(const softly_sampling& sampling) {
    take(Role::temperature, "temperature", sampling.temperature);
    take(Role::top_k, "top_k", sampling.top_k);
    take(Role::top_p, "top_p", sampling.top_p);
    take(Role::min_p, "min_p", sampling.min_p);
    take(Role::repetition_penalty, "repetition_penalty", sampling.repetition_penalty);
    take(Role::frequency_penalty, "frequency_penalty", sampling.frequency_penalty);
    take(Role::presence_penalty, "presence_penalty", sampling.presence_penalty);
    if (sampling.bias) give(Role::bias) = check_each_token(arrays_.read("bias", sampling.bias));
    if (sampling.allowed) take_allowed(arrays_.read("allowed", sampling.allowed, Holds::flags_or_words));
    if (sampling.prompt) take_ids(Role::prompt, arrays_.read("prompt", sampling.prompt, Holds::counts));
    if (sampling.history) take_ids(Role::history, arrays_.read("history", sampling.history, Holds::counts));
    if (sampling.bias_ids || sampling.bias_values) take_sparse_bias(sampling);
    problem_.filters_apart = sampling.filter_temperature != nullptr;
    take(Role::filter_temperature, "filter_temperature",
         problem_.filters_apart ? *sampling.filter_temperature : softly_real_per_row{nullptr, 1});
  }

  void take_draws(const softly_sampling& sampling) {
    if (sampling.uniform && (sampling.seed || sampling.step)) {
      fail(SOFTLY_BAD_VALUE, "uniform is given with ", sampling.seed ? "seed" : "step",
           "; give uniform, or seed and step, or none for fresh draws");
    }
    if (sampling.seed && !sampling.step) {
      fail(SOFTLY_BAD_VALUE, "seed is given without step; give both, and a new step for each draw");
    }
    if (sampling.step && !sampling.seed)
      fail(SOFTLY_BAD_VALUE, "step is given without seed; give both or neither");
    problem_.draws = sampling.uniform ? Draws::uniform : sampling.seed ? Draws::seeded : Draws::fresh;
    take(Role::uniform, "uniform", sampling.uniform ? *sampling.uniform : softly_real_per_row{});

    std::array<int64_t, 2> fresh{};
    if (problem_.draws == Draws::fresh) system::fill_with_random_bits(fresh);
    take(Role::seed, "seed", sampling.seed ? *sampling.seed : softly_count_per_row{nullptr, fresh[0]});
    take(Role::step, "step", sampling.step ? *sampling.step : softly_count_per_row{nullptr, fresh[1]});
    if (!sampling.row) return number_the_draws();
    if (!sampling.seed)
      fail(SOFTLY_BAD_VALUE, "row is given without seed; it tells apart rows that share one");
    give(Role::draw_index) =
        to_rows(requests_.check_per_row(arrays_.read("row", sampling.row, Holds::counts)));
  }

  void take_tokens(const softly_array* tokens, int64_t invalid_token) {
    const Layout& layout = give(Role::tokens) =
        rows_.check_one_each(arrays_.written("tokens", tokens, Holds::counts));
    if (layout.dtype == Dtype::i32 && !std::in_range<int32_t>(invalid_token)) {
      fail(SOFTLY_BAD_VALUE, "invalid_token is ", invalid_token, "; it must fit in the tokens' type, i32");
    }
    problem_.invalid_token = invalid_token;
    problem_.rows = layout.count;
  }

  void take_details(const softly_details& details) {
    if (details.logprobs < SOFTLY_LOGPROBS_RAW || details.logprobs > SOFTLY_LOGPROBS_FILTERED) {
      fail(SOFTLY_BAD_VALUE, "logprobs is ", details.logprobs,
           "; it must be a softly_logprobs: raw, tempered or filtered");
    }
    problem_.logprobs = Logprobs(details.logprobs);
    if (details.logprob)
      give(Role::logprob) = rows_.check_one_each(arrays_.written("logprob", details.logprob, Holds::f32));
    if (details.rank)
      give(Role::rank) = rows_.check_one_each(arrays_.written("rank", details.rank, Holds::counts));
    if (details.top_tokens)
      take_top(Role::top_tokens, arrays_.written("top_tokens", details.top_tokens, Holds::counts));
    if (details.top_logprobs)
      take_top(Role::top_logprobs, arrays_.written("top_logprobs", details.top_logprobs, Holds::f32));
    if (details.probs) {
      give(Role::probs) = with_an_axis(
          Rows{logits_, {}}.check_same_shape(arrays_.written("probs", details.probs, Holds::f32)));
    }
  }

  /// It comes last, and arranges both problems.
  void take_drafts(const DraftArguments& given, DraftProblem& drafts) {
    Layout shape = lifted_;
    const int64_t k = --shape.extents[last_ - 1];
    const auto check_shape = [&](const Layout& array, std::span<const int64_t> wanted) {
      if (std::ranges::equal(array.shape(), wanted)) return array;
      refuse_shape(array, "for ", logits_.named_shape(), " it must have shape ", list_text(wanted));
    };
    take_ids(Role::drafts, check_shape(arrays_.read("draft_tokens", given.draft_tokens, Holds::counts),
                                       shape.shape().first(last_)));
    give(Role::count) =
        to_rows(requests_.check_one_each(arrays_.written("count", given.count, Holds::counts)));
    arrange(problem_);
    drafts.has_draft_logits = given.draft_logits != nullptr;
    drafts.draft = problem_;
    if (!drafts.has_draft_logits) return;
    give(Role::logits) =
        check_shape(arrays_.read("draft_logits", given.draft_logits, Holds::logits), shape.shape());
    drafts.draft.positions = k;
    drafts.draft.rows = drafts.requests() * k;
    arrange(drafts.draft);
  }

  void arrange(SampleProblem& problem) const {
    for (int role = 0; role < kRoles; ++role) {
      const Layout* const array = find(Role(role));
      problem.lists[role] =
          array ? List{{array->data, array->dtype}, array->extents[last_], array->strides[last_]} : List{};
    }
    const bool penalises = !problem.is_always(Role::repetition_penalty, 1) ||
                           !problem.is_always(Role::frequency_penalty, 0) ||
                           !problem.is_always(Role::presence_penalty, 0);
    problem.penalised_ids = 0;
    for (const Role role : {Role::prompt, Role::history, Role::drafts})
      problem.penalised_ids += penalises ? problem.list(role).length : 0;
    problem.rank = 0;
    const auto& extents = find(Role::logits)->extents;
    for (int d = last_ - 1; d >= 0; --d) {
      if (extents[d] == 1) continue;
      BasicDim<kRoles> dim{extents[d], {}};
      for (int role = 0; role < kRoles; ++role)
        dim.stride[role] = find(Role(role)) ? find(Role(role))->strides[d] : 0;
      append(problem, dim);
    }
    if (problem.rank == 0) append(problem, {1, {}});
    problem.by_fastest = Reciprocal::of(problem.dims[0].extent);
    problem.by_positions = Reciprocal::of(problem.positions);
  }

 private:
  [[nodiscard]] int64_t length() const { return lifted_.extents[last_]; }

  Layout& give(Role role) { return lined_up_.give(size_t(role)); }
  [[nodiscard]] const Layout* find(Role role) const { return lined_up_.given()[size_t(role)]; }

  void take(Role role, const char* name, const softly_real_per_row& given) {
    problem_.reals[int(role)] = float(given.value);
    if (given.array) {
      give(role) = to_rows(requests_.check_per_row(arrays_.read(name, given.array)));
    } else if (!is_allowed(role, float(given.value))) {
      fail(SOFTLY_BAD_VALUE, name, " is ", std::setprecision(9), given.value, "; it must be ",
           allowed_values(role));
    }
  }

  void take(Role role, const char* name, const softly_count_per_row& given) {
    problem_.counts[int(role) - kRealRoles] = given.value;
    if (given.array)
      give(role) = to_rows(requests_.check_per_row(arrays_.read(name, given.array, Holds::counts)));
  }

  /// From the rank of the requests to that of the logits.
  [[nodiscard]] Layout to_rows(const Layout& array) const {
    return with_axes(array, positions_, lifted_.rank);
  }

  /// Broadcasting would take a list for each request as one for each position.
  [[nodiscard]] Layout check_each_token(const Layout& array) const {
    if (positions_.any() && array.rank > 1 && array.rank < lifted_.rank) {
      refuse_shape(array, "for ", logits_.named_shape(), " it must have one axis or ", lifted_.rank,
                   ", in which any extent may be 1");
    }
    return rows_.check_broadcast(array);
  }

  void take_sparse_bias(const softly_sampling& sampling) {
    if (!sampling.bias_ids || !sampling.bias_values) {
      fail(SOFTLY_BAD_VALUE,
           sampling.bias_ids ? "bias_ids is given without bias_values"
                             : "bias_values is given without bias_ids",
           "; give both or neither");
    }
    const Layout& ids = arrays_.read("bias_ids", sampling.bias_ids, Holds::counts);
    const Layout values = Rows{ids, {}}.check_same_shape(arrays_.read("bias_values", sampling.bias_values));
    take_ids(Role::bias_ids, ids);
    give(Role::bias_values) = to_rows(requests_.check_table(values));
  }

  void take_allowed(const Layout& allowed) {
    if (allowed.dtype == Dtype::boolean) {
      give(Role::allowed) = check_each_token(allowed);
      return;
    }
    // An integer for each token is surely meant as a flag, and not as a word of bits. For a single token, the
    // two say the same.
    if (length() > 1 && allowed.rank > 0 && allowed.shape().back() >= length()) {
      fail(SOFTLY_BAD_VALUE, "allowed has dtype i32 and shape ", list_text(allowed.shape()),
           ", which is a word for each of the ", length(),
           " tokens; pass booleans for a flag a token, or words of 32 tokens each, of which a row needs ",
           ceil_div<int64_t>(length(), 32));
    }
    give(Role::allowed) = rows_.check_table(allowed);
  }

  void take_ids(Role role, const Layout& ids) {
    const Layout& table = give(role) = to_rows(requests_.check_table(ids));
    if (table.extents[last_] > kLongestTable) {
      fail(SOFTLY_BAD_VALUE, ids.name, " has lists of ", table.extents[last_], " ids; at most ",
           kLongestTable, " are allowed");
    }
  }

  void take_top(Role role, const Layout& array) {
    const int64_t most = std::min<int64_t>(SOFTLY_MAX_TOP_N, length());
    if (array.rank != lifted_.rank ||
        !std::ranges::equal(array.shape().first(last_), rows_.dropped().shape()) ||
        array.extents[last_] > most) {
      refuse_shape(array, "for ", logits_.named_shape(), " it must have the shape ",
                   list_text(rows_.dropped().shape()), " and then an axis of top_n, which is at most ", most);
    }
    if (find(Role::top_tokens) && array.extents[last_] != problem_.top_n) {
      fail(SOFTLY_BAD_VALUE, array.name, " has ", array.extents[last_],
           " values a row; it must have top_tokens's ", problem_.top_n);
    }
    problem_.top_n = int32_t(array.extents[last_]);
    give(role) = array;
  }

  /// Counts, in row-major order, through the requests' axes along which the seed does not vary.
  void number_the_draws() {
    Layout& index = give(Role::draw_index) = {"the draws", nullptr, kAbsent, false, lifted_.rank, 0, {}, {}};
    int64_t count = 1;
    for (int d = last_ - 1; d >= 0; --d) {
      if (positions_[d] || (find(Role::seed) && find(Role::seed)->extents[d] != 1)) continue;
      index.strides[d] = count;
      count *= lifted_.extents[d];
    }
  }

  static void append(SampleProblem& problem, const BasicDim<kRoles>& dim) {
    BasicDim<kRoles>* const faster = problem.rank > 0 ? &problem.dims[problem.rank - 1] : nullptr;
    if (faster && continues(*faster, dim)) {
      faster->extent *= dim.extent;
    } else {
      problem.dims[problem.rank++] = dim;
    }
  }

  SampleProblem& problem_;
  Arrays& arrays_;
  Layout logits_;
  Layout lifted_;  // the same, with at least one axis
  int last_;
  Rows rows_;
  Axes positions_;
  Layout of_one_position_;
  Rows requests_;             // without positions, the same as rows_
  LinedUp<kRoles> lined_up_;  // at the rank of lifted_
};

}  // namespace

std::optional<SampleProblem> describe_sampling(const softly_array* logits, const softly_array* tokens,
                                               const softly_details& details, const softly_sampling& sampling,
                                               Arrays& arrays) {
  SampleProblem problem;
  Describer describer(problem, logits, arrays);
  describer.take_tokens(tokens, sampling.invalid_token);
  describer.take_parameters(sampling);
  describer.take_draws(sampling);
  describer.take_details(details);
  if (problem.rows == 0) return std::nullopt;
  describer.arrange(problem);
  return problem;
}

std::optional<DraftProblem> describe_drafts(const DraftArguments& given, const softly_sampling& sampling,
                                            Arrays& arrays) {
  if (sampling.uniform) {
    fail(SOFTLY_BAD_VALUE,
         "uniform is given; verifying a draft takes several random numbers, so give seed and step");
  }
  DraftProblem problem;
  Describer describer(problem.target, given.logits, arrays, true);
  describer.take_tokens(given.tokens, sampling.invalid_token);
  describer.take_parameters(sampling);
  describer.take_draws(sampling);
  describer.take_drafts(given, problem);
  if (problem.target.rows == 0) return std::nullopt;
  return problem;
}

}  // namespace softly::core
