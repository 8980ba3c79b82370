#include "trainer/run/metrics/roc_auc.h"

#include <algorithm>

#include "runtime/comm/collect.h"
#include "runtime/math/random.h"

namespace tutti {
namespace {

// A class is not thinned out below about half of this.
constexpr std::int64_t kFewestScores = 64;

}  // namespace

PositiveScores::PositiveScores(std::int64_t classes, std::int64_t most)
    : kept_(classes), steps_(classes), most_(std::max(most, 2 * kFewestScores * classes)) {}

double PositiveScores::draw() { return math::uniform(0, draws_++); }

void PositiveScores::add(std::int64_t index, double score) {
  Kept& kept = kept_[index];
  if (kept.weight > 1 && draw() * kept.weight >= 1) return;
  kept.scores.push_back(score);
  if (++held_ > most_) thin_out();
}

// The classes that it halves hold at least half of the scores.
void PositiveScores::thin_out() {
  const std::int64_t fair_share = most_ / 2 / std::ssize(kept_);
  for (Kept& kept : kept_) {
    if (std::ssize(kept.scores) < fair_share) continue;
    held_ -= static_cast<std::int64_t>(std::erase_if(kept.scores, [&](double) { return draw() < 0.5; }));
    kept.weight *= 2;
  }
  is_exact_ = false;
}

void PositiveScores::share(Communicator& communicator) {
  // Each class's weight and count, then its scores.
  std::vector<double> message;
  for (Kept& kept : kept_) {
    message.insert(message.end(), {kept.weight, static_cast<double>(kept.scores.size())});
    message.insert(message.end(), kept.scores.begin(), kept.scores.end());
    kept = {};
  }
  message = concatenate_ranks(communicator, message);
  for (std::span<const double> rest = message; !rest.empty();) {
    for (std::vector<Step>& steps : steps_) {
      const auto count = static_cast<std::size_t>(rest[1]);
      for (const double score : rest.subspan(2, count)) steps.push_back({score, rest[0]});
      rest = rest.subspan(2 + count);
    }
  }
  is_exact_ = communicator.all(is_exact_);

  for (std::vector<Step>& steps : steps_) {
    std::ranges::sort(steps, {}, &Step::score);
    std::size_t distinct = 0;
    double total = 0;
    for (const Step step : steps) {
      if (distinct == 0 || steps[distinct - 1].score != step.score) ++distinct;
      total += step.weight;
      steps[distinct - 1] = {step.score, total};
    }
    steps.resize(distinct);
  }
}

double PositiveScores::count(std::int64_t index) const {
  return steps_[index].empty() ? 0 : steps_[index].back().weight;
}

double PositiveScores::wins_over(std::int64_t index, double score) const {
  const std::vector<Step>& steps = steps_[index];
  // Under a good model, most negatives score below all positives.
  if (steps.empty() || score < steps.front().score) return count(index);
  const auto next = std::ranges::lower_bound(steps, score, {}, &Step::score);
  const double below = next == steps.begin() ? 0 : std::prev(next)->weight;
  const double tied = next != steps.end() && next->score == score ? next->weight - below : 0;
  return count(index) - below - tied / 2;
}

}  // namespace tutti
