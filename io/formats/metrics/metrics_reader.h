#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string_view>
#include <vector>

namespace tutti {

// A line of a metrics file. It refers to the line's text, and converts only the fields that are asked for: a general
// JSON parser would take ten times as long.
class MetricsEvent {
 public:
  using Fields = std::vector<std::pair<std::string_view, std::string_view>>;

  // False unless the line is a whole JSON object. Python's NaN and Infinity pass.
  bool parse(std::string_view line);

  [[nodiscard]] std::string_view line() const { return line_; }
  [[nodiscard]] const Fields& fields() const { return fields_; }

  // As it is written, but for a string's quotes. Empty if the key is absent.
  [[nodiscard]] std::string_view text(std::string_view key) const;

  // NaN if it is absent, null or no number.
  [[nodiscard]] double number(std::string_view key) const;

  // 0 unless it is a number from 0 to 10^15.
  [[nodiscard]] std::int64_t count(std::string_view key) const;

 private:
  std::string_view line_;
  Fields fields_;
};

// Reads a metrics file that may be growing, cut short or damaged.
class MetricsReader {
 public:
  explicit MetricsReader(const std::filesystem::path& path);

  // When it was opened. What is added later is not read.
  [[nodiscard]] std::int64_t size() const { return size_; }

  // From now on, gives the lines that start within these bytes.
  void select(std::int64_t begin, std::int64_t end);

  // Null at the end. It lasts until the next call.
  const MetricsEvent* next();

  // Those passed over so far, apart from a last line that is cut short.
  [[nodiscard]] std::int64_t damaged_lines() const { return damaged_lines_; }

 private:
  std::string_view read_line();

  std::vector<char> line_;
  std::ifstream file_;
  std::int64_t size_ = 0;
  std::int64_t position_ = 0;
  std::int64_t end_ = 0;
  std::int64_t damaged_lines_ = 0;
  MetricsEvent event_;
};

}  // namespace tutti
