#pragma once

#include <optional>
#include <string>

#include "io/data/field.h"
#include "runtime/ops/loss.h"
#include "trainer/document/setting.h"

namespace tutti {

struct DataConfig {
  std::string train;
  std::optional<std::string> validation;
  io::FieldSpec input;
  io::FieldSpec target;
  std::int64_t batch_size = 1;
  bool batch_is_per_rank = false;
  bool shuffle = true;
  std::size_t prefetch = 1;
};

DataConfig read_data(const Setting& data, const ops::LossSettings& loss);

}  // namespace tutti
