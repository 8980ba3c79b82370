#pragma once

#include <vector>

#include "io/samples/field.h"
#include "io/samples/tiling.h"

namespace tutti::io {

// Applies an augmentation to the fields of a sample together. Outside training, only its fixed crops.
class Augmenter {
 public:
  // Rejects settings that do not suit the fields' shapes.
  Augmenter(Augmentation settings, const std::vector<Field>& fields, bool is_training);

  // As delivered, so after any crop.
  [[nodiscard]] const Shape& sample_shape(std::size_t field) const { return fields_[field].shape; }
  [[nodiscard]] const std::optional<Tiling>& tiling() const { return tiling_; }
  [[nodiscard]] std::int64_t tiles() const { return tiling_ ? tiling_->count() : 1; }

  // Whether crops and flips move the field's values; and whether they should, but cannot.
  [[nodiscard]] bool has_pixels(std::size_t field) const { return fields_[field].image.has_value(); }
  [[nodiscard]] bool leaves_behind(std::size_t field) const { return fields_[field].is_left_behind; }
  // Such a field must be delivered as floats.
  [[nodiscard]] bool changes_values(std::size_t field) const { return fields_[field].changes_values; }

  // For one more field, which moves as this one does. The tiling stays as it is.
  void add_target_copy(std::size_t field);

  // Needed before the rest, once the fields have their use.
  void prepare(const std::vector<Field>& fields);

  [[nodiscard]] std::size_t sample_bytes(std::size_t field) const { return fields_[field].bytes; }

  // All fields of a sample get the same key. Allocates nothing.
  void deliver(std::size_t field, std::uint64_t key, std::int64_t tile, const std::byte* values,
               std::byte* place) const;

 private:
  struct Plan {
    Shape shape;
    bool is_input = false;
    bool is_target = false;
    std::optional<Image> image;
    std::int64_t pixel_values = 1;
    bool is_left_behind = false;
    bool changes_values = false;
    std::uint64_t noise_stream = 0;
    std::optional<double> padding_mark;
    bool is_padded = false;  // with rows of zeros
    DType dtype = DType::f32;
    std::size_t bytes = 0;
    std::vector<std::byte> blank;
  };

  [[nodiscard]] Pixels size_of_image(const Field& image) const;
  void find_images(const std::vector<Field>& fields, const Field& image);
  void move(const Plan& plan, std::uint64_t key, std::int64_t tile, const std::byte* values, std::byte* place) const;
  template <class T>
  void change_values(const Plan& plan, std::uint64_t key, std::span<T> values) const;

  Augmentation settings_;
  bool is_training_;
  std::vector<Plan> fields_;
  std::optional<Tiling> tiling_;
};

}  // namespace tutti::io
