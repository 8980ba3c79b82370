#include <array>

#include "trainer/infer/scorer.h"

namespace tutti {
namespace {

class LossScorer : public Scorer {
 public:
  explicit LossScorer(DType dtype) : dtype_(dtype) {}

  void add(const HeadBatch& batch) override {
    with_float_type(dtype_, [&]<class T>(T) {
      const auto* row = reinterpret_cast<const T*>(batch.outputs.data());
      totals_ = {totals_[0] + row[0], totals_[1] + row[1],
                 totals_[2] + static_cast<double>(batch.is_last_tile ? batch.samples : 0)};
    });
  }

  void finish(Communicator& communicator, LossScores& scores) override {
    communicator.sum(totals_.data(), std::ssize(totals_), DType::f64);
    const auto [sum, count, samples] = totals_;
    if (count == 0) return;
    scores.targets = static_cast<std::int64_t>(samples);
    scores.loss = sum / count;
  }

 private:
  DType dtype_;
  std::array<double, 3> totals_{};
};

}  // namespace

std::unique_ptr<Scorer> make_loss_scorer(const Head& head) { return std::make_unique<LossScorer>(head.dtype); }

}  // namespace tutti
