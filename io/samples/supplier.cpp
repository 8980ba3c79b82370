#include "io/samples/supplier.h"

#include <algorithm>
#include <limits>

#include "runtime/base/error.h"

namespace tutti::io {

Sources supplied_sources(Supplier supplier, const std::vector<FieldSpec>& specs) {
  const auto shared = std::make_shared<const Supplier>(std::move(supplier));
  Sources sources;
  for (const FieldSpec& spec : specs) {
    if (spec.is_cut()) {
      reject("{} gives whole samples, so {} can neither join, step through nor pad them", shared->name, spec.key);
    }
    const Shape& sample = shared->sample_shapes.at(spec.name);
    Part part{.array = {}, .axis = 0, .rows = {0, std::max<std::int64_t>(shared->rows, 0)}};
    part.array.file = shared->name;
    part.array.name = spec.name;
    if (sample.size() >= kMostAxes || std::ranges::any_of(sample, [](auto extent) { return extent < 1; })) {
      reject("{} has samples of shape {}. Give fewer than {} axes, each of at least 1", part.array.label(),
             to_string(sample), kMostAxes);
    }
    part.array.shape = concatenate({part.rows.end}, sample);
    part.array.record.bytes = sizeof(double);
    sources.push_back(std::make_shared<const Source>(std::vector{part}, shared));
  }
  return sources;
}

SuppliedRows::SuppliedRows(const Supplier& supplier, std::int64_t most_rows)
    : supplier_(supplier), most_rows_(most_rows) {
  rows_.reserve(most_rows);
  for (const auto& [name, shape] : supplier.sample_shapes) {
    values_[name].resize(most_rows * element_count(shape));
    fields_[name] = {};
  }
}

std::int64_t SuppliedRows::block_rows(const Supplier& supplier) {
  constexpr std::int64_t kValues = 1 << 16;
  std::int64_t row_length = 0;
  for (const auto& [name, shape] : supplier.sample_shapes) row_length += element_count(shape);
  return ceil_div(kValues, std::max<std::int64_t>(row_length, 1));
}

void SuppliedRows::fetch(std::int64_t epoch) {
  for (auto& [name, values] : fields_) {
    values = std::span(values_.at(name)).first(rows_.size() * element_count(supplier_.sample_shapes.at(name)));
    // What the supplier forgets to write is then missing, and not left over from another sample.
    std::ranges::fill(values, std::numeric_limits<double>::quiet_NaN());
  }
  supplier_.read(epoch, rows_, fields_);
}

StoredSample SuppliedRows::first(const Field& field, Walk& walk) const {
  const Part& part = field.source().parts().front();
  Values values{reinterpret_cast<const std::byte*>(values_.at(field.spec().name).data())};
  std::int64_t stride = sizeof(double);
  for (std::size_t axis = part.array.shape.size() - 1; axis > 0; stride *= part.array.shape[axis--]) {
    values.strides.at(axis) = stride;
  }
  return {&part, rows_.front(), field.view().locate(part, field.view().box(part, {0, 1}), values, walk), &walk};
}

void SuppliedRows::convert(const Field& field, std::byte* samples) const {
  Walk walk;
  StoredSample sample = first(field, walk);
  for (std::size_t index = 0; index < rows_.size(); ++index) {
    if (index > 0) sample.first += field.source().row_bytes();
    sample.row = rows_[index];
    field.convert(sample, samples + index * field.sample_bytes());
  }
}

}  // namespace tutti::io
