#pragma once

#include <limits>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "io/formats/yaml/value.h"

namespace tutti {

// The numbers that a setting may take.
struct Bounds {
  double low;
  double high;
  bool low_allowed;
  bool high_allowed;
  const char* description;
};

inline constexpr double kUnbounded = std::numeric_limits<double>::infinity();
inline constexpr Bounds kAnyNumber{-kUnbounded, kUnbounded, false, false, "a number"};
inline constexpr Bounds kPositive{0, kUnbounded, false, false, "a number above 0"};
inline constexpr Bounds kNotNegative{0, kUnbounded, true, false, "a number of at least 0"};
inline constexpr Bounds kZeroToOne{0, 1, true, true, "a number from 0 to 1"};
inline constexpr Bounds kBetweenZeroAndOne{0, 1, false, false, "a number between 0 and 1"};
inline constexpr Bounds kBelowOne{0, 1, true, false, "a number from 0 to below 1"};

inline constexpr std::int64_t kLargestCount = std::numeric_limits<std::int32_t>::max();

std::optional<bool> parse_boolean(const std::string& text);

// Reads one value of a run file as a type, or rejects it with its place. Reading also puts the value into its standard
// spelling and adds the defaults that were used, so that the document ends up as a full record of the run.
class Setting {
 public:
  Setting(Value& value, std::string path) : value_(&value), path_(std::move(path)) {}

  [[nodiscard]] Value& value() const { return *value_; }
  [[nodiscard]] const std::string& path() const { return path_; }

  // "run.yaml:12: optimizer.lr " and the complaint.
  [[noreturn]] void complain(const std::string& complaint) const;

  // Requires a map, or nothing, and no keys but these.
  void allow(const std::vector<std::string>& keys) const;

  // A key that is set to null counts as absent.
  [[nodiscard]] std::optional<Setting> find(const std::string& key) const;
  [[nodiscard]] Setting at(const std::string& key) const;
  [[nodiscard]] Setting get(const std::string& key, const std::string& default_yaml) const;

  // Requires exactly one of two keys, and gives it.
  [[nodiscard]] Setting one_of(const std::string& first, const std::string& second) const;

  [[nodiscard]] std::vector<Setting> items() const;

  // The values of a map whose keys are the user's own.
  [[nodiscard]] std::vector<Setting> entries(const std::string& example) const;
  // A list's items, or a lone scalar.
  [[nodiscard]] std::vector<Setting> one_or_more() const;

  [[nodiscard]] bool is(std::string_view word) const {
    return value_->kind == Value::Kind::scalar && value_->text == word;
  }
  [[nodiscard]] std::string text() const;
  [[nodiscard]] std::vector<std::string> texts() const;
  [[nodiscard]] bool boolean() const;
  [[nodiscard]] double number(const Bounds& bounds) const;
  [[nodiscard]] std::int64_t integer(std::int64_t least, std::int64_t most = kLargestCount) const;
  [[nodiscard]] std::size_t bytes() const;  // "1.5GiB", "500 MB"
  [[nodiscard]] std::vector<double> numbers(const Bounds& bounds) const;
  [[nodiscard]] std::vector<std::int64_t> integers(std::int64_t least) const;

  template <class T>
  [[nodiscard]] T choice(const std::vector<std::pair<std::string, T>>& options) const {
    std::vector<std::string> names;
    names.reserve(options.size());
    for (const auto& option : options) names.push_back(option.first);
    return options[index_in(names)].second;
  }

 private:
  [[nodiscard]] std::size_t index_in(const std::vector<std::string>& names) const;
  [[nodiscard]] Setting child(Value& value, const std::string& name) const;
  [[noreturn]] void expected(const std::string& what) const;

  Value* value_;
  std::string path_;
};

}  // namespace tutti
