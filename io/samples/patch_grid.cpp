#include "io/samples/patch_grid.h"

#include "io/samples/sample_cut.h"
#include "runtime/base/error.h"

namespace tutti::io {
namespace {

Shape shape_at(const Source& source, const FieldSpec& spec, std::int64_t row) {
  const SampleCut cut(source, spec, frames_at(source, spec, row));
  return cut.is_empty() ? source.parts()[source.part_of(row)].sample_shape() : cut.shape();
}

std::string label_at(const Source& source, std::int64_t row) {
  return source.parts()[source.part_of(row)].array.label();
}

bool holds(const Shape& sample, const Shape& patch) {
  return sample.size() >= patch.size() && std::equal(patch.rbegin(), patch.rend(), sample.rbegin(), std::less_equal{});
}

// As with channels last.
bool has_axes_elsewhere(const Shape& sample, const Shape& grid) { return !std::ranges::search(sample, grid).empty(); }

// The input with the largest grid. Without a model, any field may be it.
std::size_t field_with_grid(const std::vector<Shape>& shapes, const std::vector<FieldSpec>& specs, std::size_t axes) {
  const auto merit = [&](std::size_t field) {
    const Shape& shape = shapes[field];
    if (shape.size() < axes || specs[field].pad_to > 0) return std::pair(0, std::int64_t{0});
    return std::pair(specs[field].is_input() ? 2 : 1, element_count(axes_from(shape, shape.size() - axes)));
  };
  std::size_t best = 0;
  for (std::size_t field = 1; field < specs.size(); ++field) best = merit(field) > merit(best) ? field : best;
  return best;
}

}  // namespace

std::map<std::int64_t, PatchPoint> find_patch_grid(std::vector<Source>& sources, const std::vector<FieldSpec>& specs,
                                                   const PatchSpec& patches) {
  const std::size_t axes = patches.size.size();
  std::vector<Shape> shapes;
  shapes.reserve(specs.size());
  for (std::size_t field = 0; field < specs.size(); ++field)
    shapes.push_back(shape_at(sources[field], specs[field], 0));
  const std::size_t lead = field_with_grid(shapes, specs, axes);

  std::map<std::int64_t, PatchPoint> extents;
  for (const std::int64_t row : shape_changes(sources[lead])) {
    const Shape shape = shape_at(sources[lead], specs[lead], row);
    if (!holds(shape, patches.size) || specs[lead].pad_to > 0) {
      reject("data.patches.size is {}, but a sample of {} has shape {}. A patch must fit in its last axes{}",
             to_string(patches.size), label_at(sources[lead], row), to_string(shape),
             specs[lead].pad_to > 0 ? ", and is not taken from a field with pad_to" : "");
    }
    extents[row] = last_extents(shape, axes);
  }

  const std::vector<std::int64_t> lead_changes = shape_changes(sources[lead]);
  for (std::size_t field = 0; field < specs.size(); ++field) {
    const Shape& first = shapes[field];
    const bool is_foreground = patches.foreground && field + 1 == specs.size();
    // Along one axis, a vector of another length is no grid.
    const bool has_grid =
        holds(first, patches.size) && specs[field].pad_to == 0 && (axes > 1 || last_extents(first, axes) == extents[0]);
    const bool is_turned =
        specs[field].pad_to == 0 && has_axes_elsewhere(first, axes_from(shapes[lead], shapes[lead].size() - axes));
    if (!has_grid && !is_turned && !is_foreground) continue;
    std::vector<std::int64_t> rows = shape_changes(sources[field]);
    rows.insert(rows.end(), lead_changes.begin(), lead_changes.end());
    for (const std::int64_t row : rows) {
      const Shape shape = shape_at(sources[field], specs[field], row);
      if (has_grid && last_extents(shape, axes) == std::prev(extents.upper_bound(row))->second) continue;
      reject(
          "data.patches takes one place from all fields, but their grids differ: a sample of {} has shape {}, and "
          "one of {} has shape {}. Give both the same last {} axes, with 'select' or 'transpose'",
          label_at(sources[lead], row), to_string(shape_at(sources[lead], specs[lead], row)),
          label_at(sources[field], row), to_string(shape), axes);
    }
    sources[field].take_patches(patches.size);
  }
  return extents;
}

}  // namespace tutti::io
