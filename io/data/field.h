#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/hdf5/dataset.h"
#include "runtime/base/dtype.h"
#include "runtime/device/communicator.h"

namespace tutti::io {

struct FieldSpec {
  std::string key;  // "data.input", for messages
  std::string dataset;
  Shape shape;  // of one sample; empty for the stored one
  std::vector<double> mean{0};
  std::vector<double> deviation{1};
};

// What the model takes a field's values for.
struct FieldUse {
  DType dtype = DType::f32;  // i32 for class labels; u8 for plain bytes that the device normalises
  std::int64_t classes = 0;
  bool probabilities = false;
  std::optional<std::int64_t> ignored_class = std::nullopt;  // delivered as math::kNoLabel
  std::string ids_of_layer = {};  // if set, the labels are ids in this layer's table of `classes` rows
};

// One tensor of a batch: where its samples are stored, and how they become the model's values.
class Field {
 public:
  Field(const std::string& path, FieldSpec spec);

  [[nodiscard]] const std::string& label() const { return dataset_.label(); }
  [[nodiscard]] std::int64_t samples() const { return dataset_.rows(); }
  [[nodiscard]] const Shape& sample_shape() const { return spec_.shape; }
  [[nodiscard]] bool is_scalar() const { return dataset_.shape().size() == 1; }  // its shape is then [1]
  [[nodiscard]] std::size_t sample_bytes() const { return static_cast<std::size_t>(length_) * size_of(use_.dtype); }

  // Equal for two fields whose rows could stand in for each other in a shared cache.
  [[nodiscard]] std::string layout_signature() const {
    return to_string(concatenate(dataset_.shape(), {static_cast<std::int64_t>(dataset_.element())}));
  }

  // One entry for all channels, or one for each.
  [[nodiscard]] const std::vector<double>& mean() const { return spec_.mean; }
  [[nodiscard]] const std::vector<double>& gain() const { return gain_; }

  // Whether the stored values are bytes that need nothing but normalising.
  [[nodiscard]] bool holds_plain_bytes() const {
    return dataset_.element() == Element::u8 && packed_scale_ == 1 && packed_offset_ == 0 && !missing_mark_;
  }

  [[nodiscard]] const FieldUse& use() const { return use_; }
  void set_use(const FieldUse& use) { use_ = use; }

  // Collective, and needed before load(). Reads and checks all samples now, into one copy for the node, if that pays
  // and takes at most `budget` bytes. Gives the bytes taken.
  std::size_t prepare(Communicator& communicator, std::size_t budget);

  // Rejects a value that the model cannot use. For one thread at a time.
  void load(std::int64_t row, std::byte* destination);

 private:
  void fill_cache(Range rows);

  template <class Stored>
  void convert_labels(const Stored* stored, std::int64_t row, std::int32_t* labels) const;
  template <class Stored, class T>
  void convert_values(const Stored* stored, std::int64_t row, T* values) const;

  hdf5::Dataset dataset_;
  FieldSpec spec_;
  std::vector<double> gain_;
  FieldUse use_;
  std::int64_t length_;
  double packed_scale_;
  double packed_offset_;
  std::optional<double> missing_mark_;

  std::byte* cache_ = nullptr;
  std::vector<std::byte> own_memory_;  // the cache if it is not shared, or one row if there is none
};

}  // namespace tutti::io
