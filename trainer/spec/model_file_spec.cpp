#include "trainer/spec/model_file_spec.h"

#include "io/checkpoint/run_files.h"
#include "io/files/lookup.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace tutti {
namespace {

std::shared_ptr<const io::ModelFile> open_model_file(const Setting& section, const std::filesystem::path& output) {
  const std::string path = section.at("file").text();
  const std::optional<Setting> recorded = section.find("checksum");
  std::shared_ptr<const io::ModelFile> file;
  if (recorded && io::is_there(model_file(output))) file = io::ModelFile::read(model_file(output));
  if (!recorded || !file || file->identity != recorded->text()) file = io::ModelFile::read(path);
  if (const Setting checksum = section.get("checksum", file->identity); checksum.text() != file->identity) {
    checksum.complain(
        fmt::format("is of another model than '{}'. Restore that model, or remove this key to train a new one", path));
  }
  return file;
}

}  // namespace

void read_model_file(const Setting& section, const std::filesystem::path& output, ModelSpec& model) {
  section.allow({"file", "checksum"});
  model.file = open_model_file(section, output);
  model.gives_losses = model.file->has_loss();
  std::vector<std::string> missing;
  for (const io::ModelFile::Field& field : model.file->fields) {
    if (std::ranges::count(model.field_names, field.name) == 0) missing.push_back(field.name);
  }
  if (!missing.empty()) {
    section.at("file").complain(
        fmt::format("takes fields that data.fields lacks: {}. It has: {}", join(missing), join(model.field_names)));
  }
  for (const io::FileGraph::Named& result : model.file->predict.outputs) {
    model.outputs.push_back({result.name, model.file->path});
  }
}

std::vector<LossSpec> captured_losses(const Setting& run, const io::ModelFile& file) {
  for (const char* key : {"loss", "losses"}) {
    if (const auto given = run.find(key)) {
      given->complain(fmt::format(
          "cannot apply, since '{}' has a loss of its own. Remove it, or capture without `loss`", file.path));
    }
  }
  if (file.train.losses.size() > ops::kMostLosses) reject("'{}' has over {} losses", file.path, ops::kMostLosses);
  std::vector<LossSpec> losses;
  for (const io::FileGraph::Named& loss : file.train.losses) {
    losses.push_back(LossSpec::without_target(losses.size()));
    losses.back().name = loss.name;
  }
  return losses;
}

}  // namespace tutti
