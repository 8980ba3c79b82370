#pragma once

#include <map>

#include "trainer/diagnostics/preview/pictures.h"
#include "trainer/run/data_feed.h"

namespace tutti::preview {

// A web page with a row for each sample, and a column for each field.
class SamplePage {
 public:
  explicit SamplePage(const DataFeed& feed);

  // The values of each column.
  void add_sample(const std::vector<const std::byte*>& sample);

  [[nodiscard]] std::string html(const std::string& subtitle) const;

 private:
  struct FieldColumn {
    DataFeed::Column field;
    Layout layout;
    std::vector<Drawing> drawings;  // by sample
    std::map<std::size_t, Scale> scales;
    Scale range;
    double count = 0, mean = 0, squares = 0;
    std::int64_t missing = 0;

    void measure(std::span<const double> values);
    [[nodiscard]] bool has_classes() const;
    [[nodiscard]] std::string number(double value) const;
    [[nodiscard]] std::string heading() const;
    [[nodiscard]] std::string cell(const Drawing& drawing) const;
  };

  const DataFeed& feed_;
  std::vector<FieldColumn> columns_;
};

}  // namespace tutti::preview
