#pragma once

#include "trainer/diagnostics/report/last_state.h"
#include "trainer/diagnostics/report/residuals.h"
#include "trainer/infer/data_pass.h"

namespace tutti {

// A validation sample, or one of its patches or tiles.
struct Example {
  std::string place;  // in the files
  // Of values, their root mean square. Of a single label, the probability given to other classes. Else the share wrong.
  double error = 0;
  bool is_blank = false;  // a mask of nothing but background
  preview::Drawing input, truth, prediction;
};

// What the report shows of one output, beyond its scores.
struct OutputFacts {
  enum class Kind : std::uint8_t { values, label, labels, mask };

  Kind kind = Kind::values;
  std::string target;  // the field
  std::vector<QuantityErrors> quantities;
  bool has_earlier_step = false;       // else a last state is simply the input
  bool errors_are_normalised = false;  // the examples', since the quantities have different units
  bool seems_yes_or_no = false;        // the values are all 0 or 1, and the predictions far outside
  std::vector<Example> worst;          // the worst first
  std::optional<Example> typical;
};

// Follows one output through a pass over the data, on one rank. The model and the split must outlive its last add().
class OutputStudy {
 public:
  OutputStudy(const InferenceModel& model, const Head& head, const io::Split& split);

  void add(const io::Batch& batch, const HeadBatch& outputs, std::int64_t tile);

  [[nodiscard]] OutputFacts facts() const;

 private:
  // Each fills in the sample's truth and prediction, and gives its error, or NaN if none of its targets counts.
  template <class T>
  double take_values(std::span<const T> outputs, std::span<const double> targets, const io::Batch& batch,
                     std::int64_t row);
  template <class T>
  double take_labels(std::span<const T> outputs, std::span<const std::int32_t> labels);
  template <class T>
  double take_yes_or_no(std::span<const T> outputs, std::span<const double> targets);

  [[nodiscard]] double input_at(const io::Batch& batch, std::size_t input, std::int64_t row, std::int64_t index) const;
  [[nodiscard]] std::string place_of(std::int64_t draw, std::int64_t tile) const;
  [[nodiscard]] Example draw_example(const io::Batch& batch, std::int64_t row) const;

  const InferenceModel& model_;
  const Head& head_;
  const io::Split& split_;
  preview::Layout layout_;
  std::vector<std::int64_t> input_sizes_;
  LastState last_state_;
  std::optional<Residuals> residuals_;
  OutputFacts facts_;
  std::vector<std::pair<double, Example>> worst_;  // by how badly it is predicted
  std::vector<Example> spread_;                    // evenly over the samples
  std::int64_t seen_ = 0;
  bool holds_only_bits_ = true;
  bool strays_from_bits_ = false;
  // Of the sample in hand.
  std::vector<double> truth_, prediction_, last_;
  double badness_ = 0;
};

}  // namespace tutti
