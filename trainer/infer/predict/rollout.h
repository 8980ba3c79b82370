#pragma once

#include "trainer/infer/data_pass.h"
#include "trainer/infer/predict/output.h"

namespace tutti::predict {

// Feeds a forecast back in. Each value of the next inputs is the same variable's, at the same place, some steps later:
// from an output or the last inputs; or from the files, if the model never predicts it. What is missing at all the
// steps of a sample, such as land in an ocean, stays missing. So the data must be read with `keeps_missing`.
class Rollout : public Feedback {
 public:
  // Rejects a model whose outputs do not give its next inputs. The model and the outputs must outlive it.
  Rollout(const InferenceModel& model, const InferenceData& data, const std::vector<Output>& outputs,
          std::int64_t rounds);

  [[nodiscard]] std::int64_t rounds() const override { return rounds_; }
  // The steps that each round moves on.
  [[nodiscard]] std::int64_t stride() const { return stride_; }
  // To be read behind the inputs.
  [[nodiscard]] const std::vector<ExtraField>& forcings() const { return forcings_; }

  void advance(std::int64_t round, const io::Batch& batch, InferenceReplica& replica) override;

 private:
  enum class Origin : std::uint8_t { input, output, forcing };

  // Values that lie side by side at both ends.
  struct Move {
    Origin origin;
    std::size_t index;
    std::int64_t step;  // of a forcing, in the first round
    std::int64_t from, to, count;
  };
  class Places;

  void feed_by_shape();
  void feed_by_steps(const InferenceData& data);
  void plan_input(std::size_t input, const InferenceData& data, const Places& predicted, const Places& given);
  std::size_t forcing_of(std::size_t input, std::size_t variable, const InferenceData& data);
  void number_cells(std::size_t input, const InferenceData& data, std::map<std::string, Shape>& numbers);
  template <class T>
  void take_input(std::size_t input, const io::Batch& batch, InferenceReplica& replica);
  void add_move(std::size_t input, Move move);
  template <class T>
  void make_input(std::size_t input, std::int64_t round, const io::Batch& batch, const InferenceReplica& replica);
  void store(std::size_t input, double raw, std::int64_t index, std::byte* values) const;

  const InferenceModel& model_;
  const std::vector<Output>& outputs_;
  std::int64_t rounds_;
  std::int64_t stride_ = 1;
  std::vector<Normalisation> output_scales_;
  std::vector<std::vector<Move>> moves_;  // by input; none for one that stays
  std::vector<ExtraField> forcings_;
  std::vector<std::int64_t> forcing_lengths_;  // of a frame
  std::vector<std::vector<std::byte>> last_, next_;

  // A cell is one place of one variable, at any step.
  std::int64_t cell_count_ = 0;
  std::vector<Shape> cells_;     // by input, for each of its values; none for one that is never fed back
  std::vector<char> has_value_;  // by sample and cell, at the start
  std::vector<std::vector<char>> was_missing_, is_missing_;  // for each value of last_ and of next_
};

}  // namespace tutti::predict
