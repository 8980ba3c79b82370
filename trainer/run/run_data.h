#pragma once

#include <vector>

#include "io/loader/split.h"
#include "trainer/spec/run_spec.h"

namespace tutti {

// What a run's files hold, or what a program supplies in their place.
struct DataSources {
  io::Sources train;
  io::Sources validation;                       // none under a fraction
  std::vector<io::Sources> extra_validation{};  // NOLINT(readability-redundant-member-init): may be left out
};

// Collective. Finds those that are not given, and spares each rank from opening all files.
DataSources survey_data(const DataSpec& data, Communicator& communicator, DataSources given = {});
DataSources survey_data(const DataSpec& data);

// The rows of the training files that are trained on, or those that data.validation.fraction holds out.
io::Subset side_of_training_files(const DataSpec& data, const io::Source& source, bool is_held_out);

// A run's splits: the training samples, then those of each validation set.
class RunData {
 public:
  // Reads shapes, but no values. The spec must outlive it. A `batch_size` of all ranks replaces its own.
  RunData(const RunSpec& spec, DataSources sources, RankPlace place, std::optional<std::int64_t> batch_size = {});

  [[nodiscard]] const DataSources& sources() const { return sources_; }
  // The spec's, with what has been measured.
  [[nodiscard]] const std::vector<io::FieldSpec>& fields() const { return fields_; }
  [[nodiscard]] const io::Split& train() const { return splits_[0]; }
  std::vector<io::Split>& splits() { return splits_; }
  [[nodiscard]] const std::vector<io::Split>& splits() const { return splits_; }

  // Collective. Finds the class names, the order of netCDF's dimensions, and the means and deviations that are `auto`.
  // If there were any, it gives true, and the splits are new.
  bool measure(Communicator& communicator);

  // Collective. Caches or streams the data in data.memory on each node, or in `spare_memory` if that is less.
  void prepare(Communicator& communicator, std::size_t spare_memory);

 private:
  void open_splits();

  const RunSpec& spec_;
  DataSources sources_;
  RankPlace place_;
  std::int64_t batch_size_;
  std::vector<io::FieldSpec> fields_;
  std::vector<io::Split> splits_;
};

// For a field whose `auto` would measure along an axis that may be the wrong one.
[[noreturn]] void ask_for_channel_axis(const RunSpec& spec, const io::Field& field);

}  // namespace tutti
