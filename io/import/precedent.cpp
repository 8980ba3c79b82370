#include "io/import/precedent.h"

#include <hdf5.h>

#include "io/files/unicode.h"
#include "io/formats/hdf5/queries.h"
#include "runtime/base/error.h"

namespace tutti::io {
namespace {

using hdf5::Handle;

constexpr hssize_t kMostTexts = hssize_t{1} << 26U;

bool holds_texts(const Handle& type, const Handle& space) {
  const hssize_t count = H5Sget_simple_extent_npoints(space.get());
  return H5Tis_variable_str(type.get()) > 0 && count > 0 && count <= kMostTexts;
}

// Empty if `read` fails.
template <class Read>
std::vector<std::string> read_texts(const Handle& type, const Handle& space, Read read) {
  if (!holds_texts(type, space)) return {};
  std::vector<char*> pointers(H5Sget_simple_extent_npoints(space.get()));
  if (read(static_cast<void*>(pointers.data())) < 0) return {};
  std::vector<std::string> texts;
  for (char* pointer : pointers) {
    texts.emplace_back(pointer == nullptr ? "" : pointer);
    H5free_memory(pointer);
  }
  return texts;
}

}  // namespace

Precedent::Precedent(std::string path) : path_(std::move(path)) {
  const hdf5::Lock lock;
  file_ = hdf5::open_file(path_);
}

Precedent::Precedent(std::string path, const std::string& format) : Precedent(std::move(path)) {
  if (const std::string found = attribute(kFormatAttribute); found != format) {
    reject("--like '{}' was not written by tutti import {}{}. Name the training file that was", path_, format,
           found.empty() ? "" : " but by " + excerpt(found));
  }
}

std::string Precedent::format_of(const std::string& path) {
  try {
    return Precedent(path).attribute(kFormatAttribute);
  } catch (const InputError&) {
    return {};
  }
}

bool Precedent::has(const std::string& dataset) const {
  const hdf5::Lock lock;
  return H5Lexists(file_.get(), dataset.c_str(), H5P_DEFAULT) != 0;
}

std::string Precedent::attribute(const std::string& name) const {
  const hdf5::Lock lock;
  const Handle attribute(H5Aopen(file_.get(), name.c_str(), H5P_DEFAULT));
  if (!attribute) return {};
  const Handle type(H5Aget_type(attribute.get()));
  const std::vector<std::string> texts = read_texts(type, Handle(H5Aget_space(attribute.get())), [&](void* pointers) {
    return H5Aread(attribute.get(), type.get(), pointers);
  });
  if (texts.size() != 1) reject_as_changed(name);
  return texts[0];
}

std::vector<std::string> Precedent::texts(const std::string& dataset) const {
  const hdf5::Lock lock;
  if (!has(dataset)) return {};
  const Handle handle(H5Dopen2(file_.get(), dataset.c_str(), H5P_DEFAULT));
  const Handle type(H5Dget_type(handle.get()));
  std::vector<std::string> texts = read_texts(type, Handle(H5Dget_space(handle.get())), [&](void* pointers) {
    return H5Dread(handle.get(), type.get(), H5S_ALL, H5S_ALL, H5P_DEFAULT, pointers);
  });
  if (texts.empty()) reject_as_changed(dataset);
  return texts;
}

Shape Precedent::sample_shape(const std::string& dataset, std::size_t axes) const {
  const hdf5::Lock lock;
  const Shape shape = hdf5::shape_of_dataset(Handle(H5Dopen2(file_.get(), dataset.c_str(), H5P_DEFAULT)));
  if (shape.size() != axes + 1) reject_as_changed(dataset);
  Shape sample = axes_from(shape, 1);
  for (const std::int64_t extent : sample) {
    if (extent < 1 || extent > std::int64_t{1} << 24U) reject_as_changed(dataset);
  }
  return sample;
}

void Precedent::reject_as_changed(const std::string& what) const {
  reject("the import '{}': its '{}' is missing, damaged or changed. Import that data again", path_, what);
}

}  // namespace tutti::io
