#pragma once

#include "io/samples/source.h"
#include "trainer/infer/predict/labels.h"

namespace tutti::predict {

// What the files say about each sample, besides its values. The first axis of every array counts the samples.
class SampleLabels {
 public:
  // Goes by one input of a run, in which any field may take steps. The source must outlive it.
  SampleLabels(const io::Source& source, io::FieldSpec spec, bool has_windows);

  // Those that every file has. If it rejects one that cannot be read, none is left.
  void find_coordinates();

  // The input's own name for it, if it has one.
  [[nodiscard]] std::string dimension() const;
  [[nodiscard]] bool has_dates() const { return clock_ && clock_->values.kind == Labels::Kind::time; }

  // The input's coordinates along the samples, but for time. Where those do not tell, their files, groups and rows.
  [[nodiscard]] std::vector<LabelArray> coordinates() const;

  // By sample, then step. Nothing without a time coordinate, or if that does not show its step.
  [[nodiscard]] std::optional<LabelArray> times(const Shape& steps) const;

  // A field, or a dataset. It is looked for beside the input, unless it `lies_apart`, and then in the files.
  [[nodiscard]] LabelArray keep(const io::FieldSpec& wanted, const std::vector<std::string>& files,
                                bool lies_apart) const;

 private:
  // Of the samples.
  [[nodiscard]] Shape frames() const;
  [[nodiscard]] std::vector<Range> series() const;
  [[nodiscard]] std::optional<LabelArray> keep_beside_input(const io::FieldSpec& wanted) const;

  const io::Source& source_;
  const io::Variable& variable_;
  io::FieldSpec spec_;
  bool has_windows_;
  std::vector<LabelArray> by_frame_;  // the coordinates
  std::optional<LabelArray> clock_;   // by frame too
};

}  // namespace tutti::predict
