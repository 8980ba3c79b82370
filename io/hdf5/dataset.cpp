#include "io/hdf5/dataset.h"

#include <array>

#include "io/hdf5/selection.h"
#include "io/hdf5/storage_checks.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace tutti::io::hdf5 {
namespace {

std::vector<std::string> some_datasets(const Handle& file) {
  constexpr std::size_t kMostNames = 20;
  std::vector<std::string> names;
  const auto collect = [](hid_t group, const char* name, const auto* link, void* list) -> herr_t {
    auto& found = *static_cast<std::vector<std::string>*>(list);
    if (link->type == H5L_TYPE_HARD && Handle(H5Dopen2(group, name, H5P_DEFAULT))) found.emplace_back(name);
    return found.size() < kMostNames ? 0 : 1;
  };
  H5Lvisit(file.get(), H5_INDEX_NAME, H5_ITER_INC, collect, &names);
  return names;
}

Handle open_dataset(const Handle& file, const std::string& path, const std::string& name) {
  Handle dataset(H5Dopen2(file.get(), name.c_str(), H5P_DEFAULT));
  if (dataset) return dataset;
  const std::string cause = last_error();
  const std::vector<std::string> names = some_datasets(file);
  if (names.empty()) reject("'{}' has no dataset '{}' ({}), and no other that can be opened", path, name, cause);
  reject("'{}' has no dataset '{}' ({}). Did you mean '{}'? Its datasets include: {}", path, name, cause,
         nearest(name, names), join(names));
}

Shape shape_of(const Handle& dataset, const std::string& label) {
  const Handle space(H5Dget_space(dataset.get()));
  std::array<hsize_t, H5S_MAX_RANK> extents{};
  const int rank = H5Sget_simple_extent_dims(space.get(), extents.data(), nullptr);
  if (rank < 1) reject("{} has no axes, but its first axis must count the samples", label);
  Shape shape(extents.begin(), extents.begin() + rank);
  double count = 1;
  for (int axis = 0; axis < rank; ++axis) count *= static_cast<double>(extents[static_cast<std::size_t>(axis)]);
  if (count == 0) reject("{} is empty: its shape is {}", label, to_string(shape));
  if (count > static_cast<double>(kMaxElements)) reject("{} has more than 2^46 values", label);
  return shape;
}

// The narrowest element that holds the stored values; a double for wide integers. h5py stores booleans as an enum.
Element element_of(const Handle& dataset, const std::string& label) {
  Handle type(H5Dget_type(dataset.get()));
  if (H5Tget_class(type.get()) == H5T_ENUM) type = Handle(H5Tget_super(type.get()));
  const std::size_t size = H5Tget_size(type.get());
  if (H5Tget_class(type.get()) == H5T_FLOAT) return size <= 4 ? Element::f32 : Element::f64;
  if (H5Tget_class(type.get()) != H5T_INTEGER) {
    reject("{} does not hold plain numbers; store it with an integer or floating-point type", label);
  }
  const bool is_signed = H5Tget_sign(type.get()) == H5T_SGN_2;
  if (size == 1) return is_signed ? Element::i8 : Element::u8;
  if (size == 2) return is_signed ? Element::i16 : Element::u16;
  return size <= 4 && is_signed ? Element::i32 : Element::f64;
}

}  // namespace

Dataset::Dataset(const std::string& path, const std::string& name)
    : label_(fmt::format("'{}', dataset '{}'", path, name)) {
  const Lock lock;
  file_ = open_file(path);
  dataset_ = open_dataset(file_, path, name);
  check_storage(dataset_, label_);
  shape_ = shape_of(dataset_, label_);
  element_ = element_of(dataset_, label_);
  row_bytes_ = static_cast<std::size_t>(element_count(axes_from(shape_, 1))) * size_of(element_);

  const Handle creation(H5Dget_create_plist(dataset_.get()));
  const H5D_layout_t layout = H5Pget_layout(creation.get());
  contiguous_ = layout == H5D_CONTIGUOUS;
  if (hsize_t first_extent = 1; layout == H5D_CHUNKED && H5Pget_chunk(creation.get(), 1, &first_extent) > 0) {
    chunk_rows_ = static_cast<std::int64_t>(first_extent);
  }
}

std::optional<double> Dataset::attribute(const char* name) const {
  const Lock lock;
  if (H5Aexists(dataset_.get(), name) <= 0) return std::nullopt;
  const Handle attribute(H5Aopen(dataset_.get(), name, H5P_DEFAULT));
  const Handle space(H5Aget_space(attribute.get()));
  double value = 0;
  if (H5Sget_simple_extent_npoints(space.get()) != 1 || H5Aread(attribute.get(), H5T_NATIVE_DOUBLE, &value) < 0) {
    reject("{}: its attribute '{}' must be one number", label_, name);
  }
  return value;
}

std::optional<std::string> Dataset::try_read(Range rows, std::byte* destination) const {
  const Lock lock;
  const RowSelection selection(dataset_, shape_, rows);
  if (H5Dread(dataset_.get(), native_type(element_), selection.in_memory(), selection.in_file(), H5P_DEFAULT,
              destination) < 0) {
    return last_error();
  }
  return std::nullopt;
}

void Dataset::read(Range rows, std::byte* destination) const {
  // Whole chunks, so that none is decoded twice, but not all at once: HDF5 keeps a record of each chunk in a read.
  constexpr std::int64_t kChunkRowsPerRead = 1024;
  std::int64_t step = contiguous_ ? this->rows() : chunk_rows_ * kChunkRowsPerRead;
  for (std::int64_t first = rows.begin; first < rows.end;) {
    const Range piece{first, std::min(rows.end, (first / step + 1) * step)};
    const auto error = try_read(piece, destination + static_cast<std::size_t>(first - rows.begin) * row_bytes_);
    if (!error) {
      first = piece.end;
    } else if (step > chunk_rows_ && !contiguous_) {
      step = chunk_rows_;  // to find the chunk at fault
    } else {
      reject("{}, row {} to row {}: cannot be read ({}). The file may be damaged; copy it again", label_, piece.begin,
             piece.end - 1, *error);
    }
  }
}

}  // namespace tutti::io::hdf5
