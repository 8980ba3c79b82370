#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "io/import/import.h"

namespace tutti::io {

// Pairs of names that differ only in case, width, blanks or a closing period.
std::vector<std::string> lookalikes_among(const std::vector<std::string>& names);

// Numbers classes by their names and never by their order in a file, so that two imports agree. The precedent's
// numbers come first; small whole numbers stand for themselves; any other names count from 0 in natural order.
class Classes {
 public:
  explicit Classes(Import& import);

  [[nodiscard]] bool has(std::string_view name) const { return classes_.contains(name); }

  // `where` is asked only for a message.
  void count(std::string_view label, std::int64_t samples, const std::function<std::string()>& where);

  // Ends the counting, stores the names as `classes`, and begins the dataset `labels`.
  // With gaps, that holds floats, so that it can hold NaN.
  void begin_labels(bool has_gaps = false);

  void append_label(std::string_view label);
  void append_gap();

 private:
  struct Class {
    std::int64_t samples = 0;
    std::int32_t number = 0;
  };

  [[nodiscard]] std::vector<std::string> names_in_order() const;
  void note_likely_mistakes() const;

  Import& import_;
  std::vector<std::string> known_;                      // the precedent's
  std::map<std::string, Class, std::less<>> classes_;   // by name
  std::map<std::string, Class*, std::less<>> spelled_;  // by label: 3 and 3.0 are one class
  hdf5::Writer::Stream* labels_ = nullptr;
};

}  // namespace tutti::io
