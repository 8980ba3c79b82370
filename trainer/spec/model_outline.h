#pragma once

#include <map>

#include "io/formats/yaml/setting.h"
#include "trainer/model/model_spec.h"

namespace tutti {

// What the layers say about the data before any shape is known: which fields they take, which axes hold the channels,
// and what marks padding. Mistakes in the layers are left for the Model to name. A model file tells only its inputs.
class ModelOutline {
 public:
  // `layers` have been read into `spec`.
  ModelOutline(const Setting& layers, const ModelSpec& spec);

  // In the order of their first use.
  [[nodiscard]] const std::vector<std::string>& inputs() const { return inputs_; }

  // The axis that the layers take for channels or features, if they tell.
  [[nodiscard]] std::optional<std::int64_t> input_axis(const std::string& field) const;
  [[nodiscard]] std::optional<std::int64_t> output_axis(const std::string& layer) const;
  // Whether they would tell but for a reshape that comes first.
  [[nodiscard]] bool has_axis_behind_reshape(const std::string& field) const;
  [[nodiscard]] std::optional<double> padding_value(const std::string& field) const;

 private:
  // A field, or a layer that is no container. Step 0 stands for what is unknown.
  struct Step {
    std::string kind;
    std::optional<Setting> options;
    std::size_t previous = 0;            // its first input
    std::vector<std::size_t> readers{};  // NOLINT(readability-redundant-member-init): lets an initialiser leave it out

    [[nodiscard]] std::size_t next() const { return readers.empty() ? 0 : readers.front(); }

    [[nodiscard]] bool is(std::initializer_list<std::string_view> kinds) const;
    [[nodiscard]] std::optional<Setting> option(const std::string& key) const;
    [[nodiscard]] bool takes_channels_first() const;
    [[nodiscard]] bool takes_time_first() const;
    [[nodiscard]] std::vector<std::int64_t> axes() const;
  };

  // These give the last step.
  std::size_t add_layers(const Setting& list, const std::string& scope, std::size_t x);
  std::size_t add_layer(Step step, const std::string& name, const std::vector<std::size_t>& from);
  std::size_t find(const std::string& name, std::string scope);

  void find_padding_values(std::size_t step, std::optional<double>& value) const;
  [[nodiscard]] std::optional<std::int64_t> axis_taken_by(std::size_t step) const;
  [[nodiscard]] std::optional<std::int64_t> axis_given_by(std::size_t step) const;

  const ModelSpec& spec_;
  std::vector<Step> steps_{1};
  std::map<std::string, std::size_t> fields_, layers_;
  std::vector<std::string> inputs_;
};

}  // namespace tutti
