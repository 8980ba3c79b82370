#pragma once

#include <optional>
#include <vector>

#include "runtime/comm/communicator.h"

namespace tutti {

// The area under a ROC curve is the chance that a positive outscores a negative, with a tie as half. So it takes the
// positives' scores alone in memory, and a second look at the negatives. With many classes those are nearly all.
class PositiveScores {
 public:
  // Beyond `most` scores on this rank, the largest classes keep a random sample of theirs.
  PositiveScores(std::int64_t classes, std::int64_t most);

  void add(std::int64_t index, double score);

  // Collective. Ends the adding, and gives each rank the scores of all.
  void share(Communicator& communicator);

  [[nodiscard]] bool is_exact() const { return is_exact_; }

  // The positives of a class, and how many of them outscore a negative. Both are estimates unless is_exact().
  [[nodiscard]] double count(std::int64_t index) const;
  [[nodiscard]] double wins_over(std::int64_t index, double score) const;

 private:
  struct Kept {
    std::vector<double> scores;
    double weight = 1;  // the positives that each stands for
  };
  struct Step {
    double score;
    double weight;  // of the scores up to this one
  };

  void thin_out();
  double draw();

  std::vector<Kept> kept_;
  std::vector<std::vector<Step>> steps_;  // of each class, by ascending score
  std::int64_t most_;
  std::int64_t held_ = 0;
  std::uint64_t draws_ = 0;
  bool is_exact_ = true;
};

}  // namespace tutti
