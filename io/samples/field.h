#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <span>

#include "io/samples/sample_cut.h"

namespace tutti::io {

// One tensor of a batch: where its samples are stored, and how they become the model's values.
class Field {
 public:
  Field(std::shared_ptr<const Source> source, FieldSpec spec);

  [[nodiscard]] const Source& source() const { return *source_; }
  [[nodiscard]] const SampleView& view() const { return view_; }
  [[nodiscard]] const FieldSpec& spec() const { return spec_; }
  [[nodiscard]] std::string label() const { return source_->label(); }
  [[nodiscard]] const Shape& sample_shape() const { return shape_; }
  [[nodiscard]] bool is_scalar() const { return view_.shape().empty(); }  // its shape is then [1]
  [[nodiscard]] bool is_one_number() const { return is_scalar() && spec_.shape.empty(); }
  [[nodiscard]] std::size_t sample_bytes() const { return static_cast<std::size_t>(length_) * size_of(use_.dtype); }

  // The values of a sample before one_hot is undone.
  [[nodiscard]] std::int64_t unpacked_length() const { return spec_.one_hot ? length_ * channels_ : length_; }

  // How much of its first axis a padded field takes from a sample of this shape. Rejects one that does not fit.
  [[nodiscard]] std::int64_t kept_length(const Shape& sample, std::int64_t row) const;

  // One entry for all channels, or one for each.
  [[nodiscard]] const std::vector<double>& mean() const { return spec_.mean; }
  [[nodiscard]] const std::vector<double>& gain() const { return gain_; }

  // Value i of a sample belongs to channel i / channel_length() % channels().
  [[nodiscard]] std::int64_t channels() const { return channels_; }
  [[nodiscard]] std::int64_t channel_length() const { return channel_length_; }

  // Whether the stored values are bytes that need nothing but normalising along the first axis.
  [[nodiscard]] bool holds_plain_bytes() const;

  // The narrowest kind that holds all stored values, once they are unpacked.
  enum class Numbers : std::uint8_t { boolean, byte, int32, int64, real };
  [[nodiscard]] Numbers numbers() const;

  // Whether any of its labels are text, or members of an enum.
  [[nodiscard]] bool holds_names() const;

  [[nodiscard]] const FieldUse& use() const { return use_; }
  void set_use(const FieldUse& use) { use_ = use; }

  // The same values in the role of a loss's target. The dtype is i32 under one_hot, and else a float's.
  [[nodiscard]] Field as_target(DType dtype) const;

  // Rejects a value that the model cannot use. Any number of threads may call it.
  void convert(const StoredSample& sample, std::byte* destination) const;

  // Rejects stored values that are infinite, or missing without a `fill`.
  void check_present(const StoredSample& sample) const;

  // Unpacks some of a sample's stored values, which lie `stride` bytes apart.
  void unpack_run(const StoredSample& sample, const std::byte* first, std::int64_t stride,
                  std::span<double> values) const {
    read_values(sample, first, stride, std::ssize(values), values.data());
    unpack(sample, values);
  }

  // The sample whose stored values all equal `value`; of a target or a weight, the one whose values are all missing.
  [[nodiscard]] std::vector<std::byte> blank_sample(double value) const;

  // Calls visit(values, index of the first) for stretches of a sample, unpacked. Missing values are NaN.
  template <class Visit>
  void for_each_stretch(const StoredSample& sample, Visit visit) const {
    constexpr std::int64_t kStretch = 1024;
    if (sample.unpacked) {
      return for_each_piece({0, std::ssize(*sample.unpacked)}, kStretch,
                            [&](Range some) { visit(sample.unpacked->subspan(some.begin, some.size()), some.begin); });
    }
    std::array<double, kStretch> values;
    std::int64_t held = 0;
    std::int64_t done = 0;
    const auto hand_over = [&] {
      const std::span stretch(values.data(), static_cast<std::size_t>(held));
      unpack(sample, stretch);
      visit(stretch, done);
      done += std::exchange(held, 0);
    };
    sample.for_each_run([&](const std::byte* first, std::int64_t stride, std::int64_t count) {
      for (std::int64_t taken = 0; taken < count;) {
        const std::int64_t more = std::min(count - taken, std::ssize(values) - held);
        read_values(sample, first + taken * stride, stride, more, values.data() + held);
        taken += more;
        held += more;
        if (held == std::ssize(values)) hand_over();
      }
    });
    if (held > 0) hand_over();
  }

 private:
  [[nodiscard]] Shape delivered_shape() const;
  void check_shapes_agree() const;
  void check_parts() const;
  [[nodiscard]] bool all_parts(const std::function<bool(const StoredArray&)>& holds) const;
  void read_values(const StoredSample& sample, const std::byte* first, std::int64_t stride, std::int64_t count,
                   double* values) const;
  void unpack(const StoredSample& sample, std::span<double> values) const;
  [[nodiscard]] double class_named(const StoredSample& sample, std::string_view name) const;

  void convert_bytes(const StoredSample& sample, std::byte* destination) const;
  void convert_one_hot(const StoredSample& sample, std::byte* destination) const;
  void blank_out(Range values, std::byte* destination) const;
  void fill_in(std::span<double> values, std::int64_t first) const;
  void store(const StoredSample& sample, std::span<double> values, std::int64_t first, std::byte* destination) const;
  void store_labels(const StoredSample& sample, std::span<const double> values, std::int32_t* labels) const;
  void store_whole_numbers(const StoredSample& sample, std::span<const double> values, Range range,
                           std::int32_t* numbers) const;
  template <class T>
  void normalise(std::span<const double> values, std::int64_t first, T* results) const;
  template <class T>
  void check(const StoredSample& sample, std::span<const double> values, std::int64_t first, const T* results) const;
  [[noreturn]] void reject_missing(const StoredSample& sample) const;

  std::shared_ptr<const Source> source_;
  FieldSpec spec_;
  SampleView view_;
  FieldUse use_;
  Shape shape_;
  std::int64_t length_ = 1;
  std::int64_t channels_ = 1;  // under one_hot, the classes
  std::int64_t channel_length_ = 1;
  std::vector<double> gain_;
  std::map<std::string, std::int64_t, std::less<>> class_of_name_;
};

}  // namespace tutti::io
