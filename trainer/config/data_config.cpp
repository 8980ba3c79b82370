#include "trainer/config/data_config.h"

namespace tutti {
namespace {

io::FieldSpec read_field(const Setting& data, const std::string& key, bool normalised) {
  const Setting field = data.at(key);
  field.allow({"dataset", "shape", "mean", "std"});
  io::FieldSpec spec;
  spec.key = "data." + key;
  spec.dataset = field.at("dataset").text();
  if (const auto shape = field.find("shape")) spec.shape = shape->integers(1);
  if (normalised) {
    spec.mean = field.get("mean", "0").numbers(kAnyNumber);
    spec.deviation = field.get("std", "1").numbers(kPositive);
  } else if (field.find("mean") || field.find("std")) {
    field.complain("holds classes, which cannot be normalised; remove 'mean' and 'std'");
  }
  return spec;
}

}  // namespace

DataConfig read_data(const Setting& data, const ops::LossSettings& loss) {
  data.allow({"train", "validation", "input", "target", "batch_size", "batch_size_per_rank", "shuffle", "prefetch"});
  DataConfig config;
  config.train = data.at("train").text();
  if (const auto validation = data.find("validation")) config.validation = validation->text();
  config.input = read_field(data, "input", true);
  config.target = read_field(data, "target", !loss.has_accuracy());
  config.batch_size = data.one_of("batch_size", "batch_size_per_rank").integer(1);
  config.batch_is_per_rank = !data.find("batch_size");
  config.shuffle = data.get("shuffle", "true").boolean();
  config.prefetch = static_cast<std::size_t>(data.get("prefetch", "8").integer(1, 65536));
  return config;
}

}  // namespace tutti
