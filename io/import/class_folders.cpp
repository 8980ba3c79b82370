#include "io/import/class_folders.h"

#include <algorithm>

#include "io/files/folder.h"
#include "io/files/unicode.h"
#include "runtime/base/error.h"

namespace tutti::io {
namespace {

namespace fs = std::filesystem;

// A class may well be called "train", but hardly beside one called "test".
void refuse_splits(const fs::path& folder, const std::vector<std::string>& names) {
  const auto starts = [](std::string_view prefix) {
    return [=](const std::string& name) { return lower_case(name).starts_with(prefix); };
  };
  const auto train = std::ranges::find_if(names, starts("train"));
  if (train == names.end() || list_folder(folder / *train).folders.empty()) return;
  if (names.size() == 1 || std::ranges::any_of(names, starts("test")) || std::ranges::any_of(names, starts("val"))) {
    reject("'{}' seems to hold splits, not classes. Import '{}' first, and then the others with --like",
           folder.string(), (folder / *train).string());
  }
}

}  // namespace

ClassFolders::ClassFolders(Import& import, std::string folder, std::string_view kind,
                           const std::function<bool(const std::string& path)>& is_sample)
    : import_(import), folder_(std::move(folder)) {
  const fs::path root = folder_;
  FolderEntries top = list_folder(root);
  labels_ = std::move(top.folders);
  refuse_splits(root, labels_);

  std::vector<std::string> left_out;
  std::vector<std::string> empty;
  const auto add = [&](const std::string& path, const std::string& label) {
    if (import.is_output(root / path)) return;
    if (!is_sample(path) || (label.empty() && !labels_.empty())) {
      left_out.push_back(path);
      return;
    }
    samples_.push_back({path, label});
  };
  for (const std::string& file : top.files) add(file, "");
  for (const std::string& label : labels_) {
    const std::size_t before = samples_.size();
    for (const std::string& file : files_under(root / label)) add(fs::path(label) / file, label);
    if (samples_.size() == before) empty.push_back(label);
  }
  if (samples_.empty()) {
    reject("'{}' holds no {}, which belong in one subfolder for each class{}", folder_, kind,
           left_out.empty() ? "" : ". It has " + some_of(left_out));
  }
  if (!left_out.empty()) import.note(fmt::format("left out, as not {} of a class: {}", kind, some_of(left_out)));
  if (!empty.empty()) import.note(fmt::format("class folders without {}: {}", kind, some_of(empty)));
  if (labels_.empty()) import.note(fmt::format("'{}' has no subfolders, so its {} have no classes", folder_, kind));
  Classes trial(import);  // finds a class that the precedent lacks before the long wait
  count(samples_, trial);
}

void ClassFolders::count(const std::vector<Sample>& samples, Classes& classes) const {
  std::map<std::string_view, std::int64_t> counts;
  for (const Sample& sample : samples) ++counts[sample.label];
  for (const std::string& label : labels_) classes.count(label, counts[label], [&] { return "'" + folder_ + "'"; });
}

void ClassFolders::write_labels(const std::vector<Sample>& written) const {
  std::vector<std::string> paths(written.size());
  std::ranges::transform(written, paths.begin(), &Sample::path);
  import_.writer().write_texts("files", paths);
  if (labels_.empty()) return;
  Classes classes(import_);
  count(written, classes);
  classes.begin_labels();
  for (const Sample& sample : written) classes.append_label(sample.label);
}

}  // namespace tutti::io
