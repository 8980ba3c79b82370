#include "trainer/spec/data_only_spec.h"

#include "io/formats/yaml/yaml.h"
#include "trainer/spec/field_specs.h"
#include "trainer/spec/overrides.h"

namespace tutti {

RunSpec read_data_only_spec(const std::string& path, const std::vector<std::string>& overrides, bool takes_model) {
  Value document = read_yaml_file(path);
  for (const std::string& assignment : overrides) apply_override(document, assignment);
  const Setting run(document, "");
  allow_run_keys(run);
  if (takes_model && run.find("model")) {
    // Whatever they are, these leave the samples as they are.
    std::ignore = run.get("optimizer", "{type: sgd, lr: 0.01}");
    std::ignore = run.get("train", "{epochs: 1}");
    return read_run_spec(std::move(document), {});
  }
  RunSpec spec;
  spec.path = path;
  spec.seed = read_seed(run.get("seed", "0"));
  spec.precision = read_precision(run);
  const Setting data = run.at("data");
  allow_data_keys(data);
  spec.model.field_names = field_names(data);
  spec.data = read_data(data, read_fields(data), spec.model.field_names, spec.seed);
  spec.document = std::move(document);
  return spec;
}

}  // namespace tutti
