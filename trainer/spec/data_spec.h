#pragma once

#include <array>
#include <filesystem>
#include <optional>

#include "io/formats/yaml/setting.h"
#include "io/loader/load_settings.h"
#include "io/samples/survey.h"
#include "runtime/ops/loss.h"

namespace tutti {

// Where a split's samples come from.
struct DataFiles {
  DataFiles() = default;
  DataFiles(const std::filesystem::path& file) : entries{{file}, {file}} {}

  io::FileEntries entries;  // of the input and the target
  double fraction = 0;      // of the training samples, instead of files
  io::Sources sources;      // what the files hold, if the ranks have already looked
};

// Which of a field's numbers are `auto`. Until they are measured, the mean is 0 and the deviation 1.
struct Measured {
  bool mean = false;
  bool deviation = false;
  bool fill = false;

  [[nodiscard]] bool any() const { return mean || deviation || fill; }
};

// Where a field's channel_axis comes from.
enum class AxisOrigin : std::uint8_t { given, model, unknown, behind_reshape };

// Stands for a line of the run file, as the place of a channel_axis that it does not give.
inline constexpr const char* kImpliedByModel = "the model's layers";

struct DataSpec {
  DataFiles train;
  std::optional<DataFiles> validation;
  io::FieldSpec input;
  io::FieldSpec target;
  std::array<Measured, 2> measured;  // of the input and the target
  std::array<AxisOrigin, 2> channel_axes{};
  std::uint64_t split_seed = 0;  // chooses the samples of a validation fraction
  std::int64_t batch_size = 1;
  bool batch_is_per_rank = false;
  bool shuffle = true;
  std::size_t prefetch = 1;
  io::LoadSettings loading;
};

DataSpec read_data(const Setting& data, const ops::LossSettings& loss, std::uint64_t seed);

// A run that goes on keeps its held-out samples and the axes of its statistics, unless `now` states others. Both are
// documents that have been read.
void inherit_data_choices(Value& now, Value& earlier);

}  // namespace tutti
