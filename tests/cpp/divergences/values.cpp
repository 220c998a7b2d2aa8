// Both divergences and their gradients keep their error bound, their special values and their bits, on every
// strategy.
#include <cmath>
#include <random>
#include <set>

#include "core/error.hpp"
#include "divergences/call.hpp"
#include "harness/conformance.hpp"
#include "harness/numbers.hpp"

namespace softly::test {
namespace {

constexpr double kMasked = -HUGE_VAL;
constexpr std::array kKinds{Divergence::kl, Divergence::js};

bool same(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

std::string summary(const DivergenceCall& call) {
  return core::text(call.kind == Divergence::kl ? "KL" : "JS", " of ", call.rows(), " rows of ",
                    call.geometry.length, ", inner ", call.geometry.inner, ", in ", call.slices, " slices: ");
}

class Divergences : public OnBackend {
 protected:
  /// Some of each plan that the back end has, up to `most` elements in a table.
  static std::vector<Geometry> geometries(int64_t most) {
    std::vector<Geometry> all{{1}, {2}, {7}, {25}, {64}, {197}, {1024}, {4099}, {21, 3}, {67, 40}, {300, 5}};
    std::set<std::string> seen;
    for (const int64_t inner : {1, 3, 40}) {
      for (const Scan scan : scans(inner)) {
        const auto plan = [&](int64_t k) {
          std::string text = plan_of(Divergence::js, dtype(), {scan.length(k), inner}, backend());
          std::erase_if(text, [](char c) { return c >= '0' && c <= '9'; });
          return text;
        };
        for (const int64_t k : find_changes(plan, most / inner / scan.step)) {
          if (seen.insert(plan(k)).second) all.push_back({scan.length(k), inner});
        }
      }
    }
    return all;
  }

  /// q lies about `distance` from p. There are at least `rows` rows.
  static DivergenceCall random_call(Divergence kind, Geometry geometry, double distance, int64_t rows = 2) {
    rows = std::max<int64_t>(rows, std::min<int64_t>(2000 / geometry.length, 150));
    rows = (rows + geometry.inner - 1) / geometry.inner * geometry.inner;
    DivergenceCall call{kind, dtype(), geometry, {}};
    std::mt19937_64 generator(geometry.length);
    std::normal_distribution<double> normal;
    for (int64_t i = 0; i < rows * geometry.length; ++i) {
      call.logits[0].push_back(3 * normal(generator));
      call.logits[1].push_back(call.logits[0].back() + distance * normal(generator));
    }
    return call;
  }

  static std::vector<double> each_row(const DivergenceCall& call, const std::vector<double>& choices) {
    std::vector<double> values(call.rows());
    for (size_t row = 0; row < values.size(); ++row) values[row] = choices[row % choices.size()];
    return values;
  }

  static DivergenceResults check(const DivergenceCall& call) {
    const DivergenceResults got = run(call, backend());
    const auto [exact, bounds] = exact_results(call);
    std::vector<std::string> faults;
    const auto compare = [&](const char* name, const auto& ours, const auto& wanted, const auto& allowed) {
      for (size_t i = 0; i < ours.size(); ++i) {
        if (std::isfinite(wanted[i]) ? std::abs(ours[i] - wanted[i]) <= allowed[i] : same(ours[i], wanted[i]))
          continue;
        return faults.push_back(core::text(summary(call), name, " ", i, " is ", std::setprecision(17),
                                           ours[i], ", and not ", wanted[i], " within ", allowed[i]));
      }
    };
    compare("value", got.values, exact.values, bounds.values);
    compare("p's gradient", got.gradients[0], exact.gradients[0], bounds.gradients[0]);
    compare("q's gradient", got.gradients[1], exact.gradients[1], bounds.gradients[1]);
    if (std::ranges::any_of(got.values, [](double value) { return value < 0; }))
      faults.push_back(summary(call) + "a value is negative");
    report([&] { return faults; });
    return got;
  }

  /// Calls `test(kind, geometry)`.
  static void everywhere(const std::function<void(Divergence, Geometry)>& test, int64_t most = 40000) {
    for (const Geometry geometry : geometries(most)) {
      for (const Divergence kind : kKinds) test(kind, geometry);
    }
  }
};

TEST_P(Divergences, AreRightOnEveryStrategy) {
  everywhere([](Divergence kind, Geometry geometry) { check(random_call(kind, geometry, 2)); },
             backend() == Backend::cuda ? kLongest : 40000);
}

TEST_P(Divergences, KeepTheirDigitsWhereTheRowsNearlyAgree) {
  everywhere([](Divergence kind, Geometry geometry) {
    for (const double distance : {0.5, 1e-2, 1e-4, dtype() == Dtype::f64 ? 1e-9 : 1e-6}) {
      DivergenceCall call = random_call(kind, geometry, distance);
      if (distance == 1e-2) std::ranges::for_each(call.logits[1], [](double& logit) { logit += 4; });
      check(call);
    }
  });
}

TEST_P(Divergences, OfEqualRowsAreExactlyZeroAndSoAreTheirGradients) {
  everywhere([](Divergence kind, Geometry geometry) {
    DivergenceCall call = random_call(kind, geometry, 0);
    call.temperatures = each_row(call, {1, 0.3, 7});
    call.offsets = {0, 1, 2};
    const DivergenceResults got = run(call, backend());
    for (const auto& results : {got.values, got.gradients[0], got.gradients[1]})
      EXPECT_EQ(std::ranges::count(results, 0.0), std::ssize(results)) << summary(call);
  });
}

TEST_P(Divergences, TakeTheirOptions) {
  everywhere([](Divergence kind, Geometry geometry) {
    DivergenceCall call = random_call(kind, geometry, 1, 4);
    call.temperatures = each_row(call, {0.5, 2, 1e30});
    call.upstreams = each_row(call, {1, -0.25});
    if (kind == Divergence::js) call.options.beta = geometry.length % 2 == 0 ? 0.1 : 0.99;
    check(call);
    call.options.p_scale = 0.7;
    call.options.q_scale = 1.5;
    (geometry.length % 2 == 0 ? call.options.p_softcap : call.options.q_softcap) = 6;
    check(call);
  });
}

TEST_P(Divergences, LeaveOutARowThatIsNotCountedWhateverItHolds) {
  everywhere([](Divergence kind, Geometry geometry) {
    DivergenceCall call = random_call(kind, geometry, 1, 3);
    call.counted = each_row(call, {1, 0, 1});
    call.logits[0][geometry.length] = NAN;
    for (const Reduction reduction : {Reduction::none, Reduction::mean, Reduction::sum}) {
      call.options.reduction = reduction;
      check(call);
    }
  });
}

TEST_P(Divergences, HaveTheSpecialValuesOfTheirDefinition) {
  everywhere([](Divergence kind, Geometry geometry) {
    DivergenceCall call = random_call(kind, geometry, 1, 10);
    const int64_t n = geometry.length;
    const auto set = [&](int side, int64_t row, int64_t first, int64_t end, double value) {
      std::fill(call.logits[side].begin() + row * n + first, call.logits[side].begin() + row * n + end,
                value);
    };
    set(0, 0, n / 3, n, kMasked);  // in p alone, in q alone, and in both
    set(1, 1, n - 1, n, kMasked);
    for (int side = 0; side < 2; ++side) set(side, 2, 0, n / 2, kMasked);
    set(0, 3, n / 2, n, -2000);  // a probability that underflows is not 0, in either side
    set(1, 3, n - 1, n, kMasked);
    set(1, 4, n / 2, n, -2000);
    set(0, 5, n - 1, n, NAN);
    set(1, 6, 0, 1, HUGE_VAL);
    set(1, 7, 0, n, kMasked);
    call.temperatures.assign(call.rows(), 1);
    call.temperatures[8] = 0;
    call.temperatures[9] = 1e-3;
    check(call);
    call.slices = 3;
    check(call);
  });
}

TEST_P(Divergences, MayBeTakenInSlicesOfTheClasses) {
  everywhere([](Divergence kind, Geometry geometry) {
    for (const double distance : {2.0, 1e-3}) {
      DivergenceCall call = random_call(kind, geometry, distance);
      call.slices = distance > 1 ? 2 : 5;
      call.in_place = 1;
      check(call);
    }
  });
}

TEST_P(Divergences, HaveTheSameBitsInAnyBatchAlignmentAndOrderOfCalls) {
  everywhere([](Divergence kind, Geometry geometry) {
    DivergenceCall call = random_call(kind, geometry, geometry.length % 2 == 0 ? 0.1 : 2, 2 * geometry.inner);
    const DivergenceResults whole = run(call, backend());
    const auto is_the_end_of = [](const std::vector<double>& part, const std::vector<double>& all) {
      return std::equal(part.rbegin(), part.rend(), all.rbegin());
    };
    for (auto& side : call.logits) side.erase(side.begin(), side.end() - geometry.size());
    const auto calls = variants(
        call, [](DivergenceCall& c) { c.offsets = {1, 3, 2}; }, [](DivergenceCall& c) { c.in_place = 0; },
        [](DivergenceCall& c) { c.in_place = 1; }, [](DivergenceCall& c) { c.by_state = true; });
    for (size_t i = 0; i < calls.size(); ++i) {
      const DivergenceResults got = run(calls[i], backend());
      EXPECT_TRUE(is_the_end_of(got.values, whole.values) &&
                  is_the_end_of(got.gradients[0], whole.gradients[0]) &&
                  is_the_end_of(got.gradients[1], whole.gradients[1]))
          << summary(call) << "variant " << i;
    }
  });
}

TEST_P(Divergences, ASmallCallOfEachKindIsCleanUnderTheSanitizer) {
  for (const Geometry geometry : {Geometry{7}, {64}, {4099}, {20000}, {21, 3}, {67, 40}}) {
    for (const Divergence kind : kKinds) check(random_call(kind, geometry, 0.1));
  }
}

SOFTLY_INSTANTIATE_FOR_EACH_TYPE(Divergences, settings);

}  // namespace
}  // namespace softly::test
