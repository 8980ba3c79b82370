#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace tutti {

// An output folder's run.yaml, by the keys that --set takes. It needs neither the model nor the data.
class RunSettings {
 public:
  using Entries = std::vector<std::pair<std::string, std::string>>;

  // Empty if the file is missing or damaged.
  explicit RunSettings(const std::filesystem::path& output);

  [[nodiscard]] const Entries& entries() const { return entries_; }
  // Empty if it is absent.
  [[nodiscard]] std::string value(std::string_view key) const;
  // The entries at or below a key.
  [[nodiscard]] Entries under(std::string_view key) const;

 private:
  Entries entries_;
};

}  // namespace tutti
