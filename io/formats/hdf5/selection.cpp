#include "io/formats/hdf5/selection.h"

#include <algorithm>
#include <array>

namespace tutti::io::hdf5 {

RowSelection::RowSelection(const Handle& dataset, const Shape& shape, Range rows)
    : file_space_(H5Dget_space(dataset.get())) {
  std::array<hsize_t, H5S_MAX_RANK> start{static_cast<hsize_t>(rows.begin)};
  std::array<hsize_t, H5S_MAX_RANK> count{};
  std::ranges::copy(shape, count.begin());
  count[0] = static_cast<hsize_t>(rows.size());
  H5Sselect_hyperslab(file_space_.get(), H5S_SELECT_SET, start.data(), nullptr, count.data(), nullptr);
  memory_space_ = Handle(H5Screate_simple(static_cast<int>(shape.size()), count.data(), nullptr));
}

}  // namespace tutti::io::hdf5
