#include "trainer/run/data_feed.h"

#include <cmath>
#include <cstring>

#include "runtime/base/error.h"
#include "runtime/base/resources.h"
#include "runtime/math/losses.h"
#include "trainer/run/held_out.h"
#include "trainer/run/resolve.h"

namespace tutti {
namespace {

using Numbers = io::Field::Numbers;

bool is_whole(double number) { return number == std::floor(number); }

// What the field's values still are after filling, normalisation and augmentation.
Numbers numbers_delivered(const io::Split& split, std::size_t index) {
  const io::Field& field = split.fields()[index];
  const io::FieldSpec& spec = field.spec();
  if (spec.one_hot || field.holds_names())
    return field.numbers() == Numbers::boolean ? Numbers::boolean : Numbers::int32;
  std::vector<double> fills = spec.is_target() ? std::vector<double>{} : spec.fill;
  if (split.has_pixels(index) && !spec.is_target() && !spec.is_mask())
    fills.push_back(split.settings().augmentation.fill);
  const auto all_within = [&](double low, double high) {
    return std::ranges::all_of(fills, [&](double fill) { return is_whole(fill) && fill >= low && fill <= high; });
  };
  if (field.mean() != std::vector{0.0} || field.gain() != std::vector{1.0} || split.augmenter().changes_values(index) ||
      !all_within(INT32_MIN, INT32_MAX)) {
    return Numbers::real;
  }
  const bool has_marks = spec.first_class != 0 || (spec.is_target() && (split.has_pixels(index) || !spec.fill.empty()));
  const bool stays_small = !has_marks && all_within(0, field.numbers() == Numbers::boolean ? 1 : UINT8_MAX);
  return stays_small ? field.numbers() : std::max(field.numbers(), Numbers::int32);
}

// In place, since the loader writes straight to the reader's memory.
template <class From, class To, class Convert>
void retype(std::byte* values, std::int64_t count, Convert convert) {
  for (std::int64_t step = 0; step < count; ++step) {
    const std::int64_t i = sizeof(To) > sizeof(From) ? count - 1 - step : step;
    From before{};
    std::memcpy(&before, values + i * sizeof(From), sizeof before);
    const To after = convert(before);
    std::memcpy(values + i * sizeof(To), &after, sizeof after);
  }
}

}  // namespace

DataFeed::DataFeed(RunSpec spec, DataSources sources, bool is_validation, RankPlace place)
    : spec_(std::make_shared<const RunSpec>(std::move(spec))), data_(*spec_, std::move(sources), place) {
  if (is_validation && !spec_->data.validation) reject("{} has no data.validation", spec_->path);
  check_held_out(*spec_, data_.sources(), "", notes_);
  const bool has_model = !spec_->losses.empty();
  if (has_model) use_as_model_does();  // so that a fault in the model shows before the data is read
  data_.measure(alone_);
  has_model ? use_as_model_does() : use_as_stored();
  split_ = &data_.splits()[is_validation ? 1 : 0];
  // The ranks of a node cannot share a cache, so each has its part of the memory.
  const std::size_t memory = std::min(split_->settings().memory, available_memory() / 4 * 3);
  split_->prepare(alone_, memory / place.local_ranks);
  std::ranges::copy(split_->notes(), std::back_inserter(notes_));
  for (std::size_t field = 0; field < split_->fields().size(); ++field) add_column(field);
  for (const std::string& name : spec_->data.unused_fields) {
    notes_.push_back(fmt::format("no layer or loss uses the field '{}', so it is not read", name));
  }
}

void DataFeed::use_as_model_does() {
  resolve_run(spec_, data_, {});
  for (io::Split& split : data_.splits()) {
    for (io::Field& field : split.fields()) {
      if (field.use().dtype == DType::u8) field.set_use({master_dtype(spec_->precision)});
    }
  }
}

void DataFeed::use_as_stored() {
  for (std::size_t index = 0; index < fields().size(); ++index) {
    const io::Field& first = data_.train().fields()[index];
    const auto is_long = [](std::int64_t extent) { return extent > 1; };
    check_moves_along(data_.train(), index, std::ranges::count_if(first.sample_shape(), is_long) > 1);
    Numbers numbers = Numbers::boolean;
    bool holds_bytes = true;
    for (const io::Split& split : data_.splits()) {
      numbers = std::max(numbers, numbers_delivered(split, index));
      holds_bytes &= split.fields()[index].holds_plain_bytes();
    }
    io::FieldUse use{numbers == Numbers::real ? master_dtype(spec_->precision) : DType::f64};
    if (numbers <= Numbers::int32) use = {.dtype = DType::i32, .whole_numbers = Range{INT32_MIN, INT32_MAX + 1L}};
    if (numbers == Numbers::boolean) use.whole_numbers = Range{0, 2};
    if (numbers == Numbers::byte && holds_bytes) use = {DType::u8};
    if (numbers != Numbers::real && first.spec().is_target() && !first.spec().fill.empty()) {
      use = {.dtype = DType::i32, .classes = INT32_MAX};
    }
    for (io::Split& split : data_.splits()) split.fields()[index].set_use(use);
    if (numbers == Numbers::int64) wide_integers_.insert(index);
  }
}

void DataFeed::add_column(std::size_t field) {
  const io::Field& source = split_->fields()[field];
  const io::FieldUse& use = source.use();
  Column column{.name = source.spec().name, .sample = split_->sample_shape(field), .type = {}, .class_names = {}};
  while (std::ranges::count(columns_, column.name, &Column::name) > 0) {
    column.name += source.spec().is_target() ? "_target" : "_weight";
  }
  if (source.is_one_number() || (source.spec().one_hot && column.sample == Shape{1})) column.sample = {};
  column.is_boolean = use.whole_numbers && use.whole_numbers->begin == 0 && use.whole_numbers->end == 2 &&
                      source.numbers() == Numbers::boolean;
  if (!column.is_boolean) column.class_names = source.spec().class_names;
  column.type = {io::StoredType::Kind::floating_point, size_of(use.dtype)};
  if (wide_integers_.contains(field) || use.dtype == DType::i32) column.type = io::StoredType::of<std::int64_t>();
  if (column.is_boolean || use.dtype == DType::u8) column.type = io::StoredType::of<std::uint8_t>();
  column.room = element_count(column.sample) * std::max(column.type.bytes, size_of(use.dtype)) *
                split_->order().largest_local_batch();
  columns_.push_back(std::move(column));
}

void DataFeed::finish(std::size_t field, std::int64_t samples, std::byte* place) const {
  const Column& column = columns_[field];
  const io::Field& source = split_->fields()[field];
  const std::int64_t count = samples * element_count(column.sample);
  if (column.is_boolean) {
    retype<std::int32_t, std::uint8_t>(place, count, [](std::int32_t value) { return value != 0; });
  } else if (source.use().dtype == DType::i32) {
    retype<std::int32_t, std::int64_t>(place, count, std::identity{});
  } else if (column.type.kind == io::StoredType::Kind::signed_integer) {
    retype<double, std::int64_t>(place, count, [&](double value) {
      if (std::abs(value) >= 0x1p53) {
        reject("{} holds about {}, and only whole numbers below 2^53 are read exactly. Leave out {}", source.label(),
               value, source.spec().key);
      }
      return std::isnan(value) ? math::kNoLabel : static_cast<std::int64_t>(value);
    });
  }
}

std::int64_t DataFeed::fill(std::int64_t index, std::span<std::byte* const> places) {
  io::Batch batch;
  for (std::byte* place : places) batch.tensors.emplace_back(place, [](std::byte* /*borrowed*/) {});
  // A split reads a batch with its first tile, and gives it back with its last.
  const std::int64_t tiles = split_->order().tiles;
  if (index != next_index_) {
    while (next_index_ % tiles != 0) split_->fill(next_index_++, batch);
    for (next_index_ = index - index % tiles; next_index_ < index;) split_->fill(next_index_++, batch);
  }
  split_->fill(next_index_++, batch);
  for (std::size_t field = 0; field < places.size(); ++field) finish(field, batch.positions.size(), places[field]);
  return batch.positions.size();
}

}  // namespace tutti
