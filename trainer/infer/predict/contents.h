#pragma once

#include <set>

#include "trainer/infer/predict/labels.h"

namespace tutti::predict {

struct OutputArray {
  std::string name;
  Shape shape;  // without the samples, and as the pieces count it
  std::size_t value_bytes = 0;
  Shape written_shape;                  // the same values, perhaps with the axes of the target
  std::vector<std::string> dimensions;  // of those axes
  TextAttributes attributes;
  std::vector<std::string> class_names;
  std::optional<std::size_t> class_axis;
};

// What a file of predictions holds at its root, or in the group of one sample.
struct Contents {
  std::vector<std::optional<OutputArray>> outputs;  // by number; absent where one lies elsewhere
  std::vector<LabelArray> labels;                   // one that has its only dimension's name is its coordinate
  std::string sample_dimension;                     // empty in a group
  bool has_dimensions = false;                      // worth writing

  [[nodiscard]] const LabelArray* find(const std::string& name) const {
    const auto found = std::ranges::find(labels, name, &LabelArray::name);
    return found == labels.end() ? nullptr : &*found;
  }

  // Gives the name, or if that is taken, the first of NAME_2, NAME_3 and so on that is free.
  std::string claim(std::string name) {
    std::ranges::replace(name, '/', '_');
    std::string free = name;
    for (int number = 2; !taken_.insert(free).second; ++number) free = name + "_" + std::to_string(number);
    return free;
  }

 private:
  std::set<std::string> taken_{"", "."};
};

}  // namespace tutti::predict
