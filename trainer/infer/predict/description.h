#pragma once

#include "trainer/infer/predict/contents.h"
#include "trainer/infer/predict/field_axes.h"
#include "trainer/infer/predict/output.h"
#include "trainer/infer/predict/sample_labels.h"

namespace tutti::predict {

struct RolloutSteps {
  std::int64_t rounds = 0;  // none without --rollout
  std::int64_t stride = 0;
};

// Names the predictions' axes, and finds their coordinates. Its arguments must outlive it.
class Description {
 public:
  Description(const InferenceModel& model, const InferenceData& data, const std::vector<Output>& outputs,
              RolloutSteps rollout, const std::vector<std::string>& kept);

  [[nodiscard]] const Contents& root() const { return root_; }
  [[nodiscard]] std::int64_t samples() const { return data_.sources().front()->rows(); }
  // The outputs whose size differs from sample to sample.
  [[nodiscard]] Contents of_sample(std::int64_t sample);
  [[nodiscard]] const std::vector<std::string>& notes() const { return notes_; }

 private:
  // The dimensions of one place in the file.
  struct Scope {
    Contents& contents;
    std::int64_t sample;
    std::vector<std::pair<FieldAxis, std::string>> dimensions;
  };

  void unless_unreadable(const std::function<void()>& read_coordinates);
  [[nodiscard]] bool varies(const Output& output) const;
  [[nodiscard]] FieldAxes output_axes(std::size_t index, std::int64_t sample) const;
  void add_rollout_axis(const Output& output, std::vector<FieldAxis>& axes, Shape& shape) const;
  void add_output(Scope& scope, std::size_t index);
  static std::string add_dimension(Scope& scope, const FieldAxis& axis, const std::string& made_up_name);
  void add_grid(Scope& scope, const FieldAxes& field, OutputArray& array);
  [[nodiscard]] bool differs_between_files(const std::string& name, const Labels& values);
  void add_sample_labels(const std::vector<std::string>& kept);
  std::vector<LabelArray> times_of(const SampleLabels& samples);
  void add_kept(const SampleLabels& samples, const std::string& name);
  void add_by_sample(LabelArray array);

  const InferenceModel& model_;
  const InferenceData& data_;
  const std::vector<Output>& outputs_;
  RolloutSteps rollout_;
  std::size_t lead_ = 0;                                    // the input that the samples' labels go by
  std::vector<std::shared_ptr<const io::Source>> targets_;  // by output, if the files hold it
  struct Steps {
    Shape steps;
    std::string dimension;  // empty for a single one without an axis
    bool operator==(const Steps&) const = default;
  };
  std::vector<Steps> steps_;  // by output
  std::set<std::string> sample_coordinates_;
  Contents root_;
  OpenFile open_;
  std::vector<std::string> notes_;
};

}  // namespace tutti::predict
