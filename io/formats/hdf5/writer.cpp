#include "io/formats/hdf5/writer.h"

#include <hdf5.h>
#include <hdf5_hl.h>

#include <array>
#include <bit>

#include "io/formats/hdf5/close_file.h"
#include "io/formats/hdf5/selection.h"
#include "runtime/base/error.h"

namespace tutti::io::hdf5 {
namespace {

static_assert(std::endian::native == std::endian::little);

// Large enough to stream at a disk's rate, and small enough that a shuffle's window holds many.
constexpr std::size_t kChunkBytes = std::size_t{1} << 18U;
constexpr unsigned kGzipLevel = 4;

std::vector<hsize_t> extents_of(const Shape& shape) { return {shape.begin(), shape.end()}; }

Handle space_of(const Shape& shape, bool grows = false) {
  std::vector<hsize_t> limits = extents_of(shape);
  if (grows) limits[0] = H5S_UNLIMITED;
  return Handle(H5Screate_simple(static_cast<int>(shape.size()), extents_of(shape).data(), limits.data()));
}

Handle text_type(std::size_t bytes) {
  Handle type(H5Tcopy(H5T_C_S1));
  H5Tset_size(type.get(), bytes);
  H5Tset_cset(type.get(), H5T_CSET_UTF8);
  if (bytes != H5T_VARIABLE) H5Tset_strpad(type.get(), H5T_STR_NULLPAD);
  return type;
}

Handle type_of(StoredType value) {
  if (value.kind == StoredType::Kind::text) return text_type(value.bytes == 0 ? H5T_VARIABLE : value.bytes);
  if (value.kind != StoredType::Kind::floating_point) {
    const std::array widths{H5T_STD_U8LE, H5T_STD_U16LE, H5T_STD_U32LE, H5T_STD_U64LE};
    Handle type(H5Tcopy(widths.at(std::countr_zero(value.bytes))));
    if (value.kind == StoredType::Kind::signed_integer) H5Tset_sign(type.get(), H5T_SGN_2);
    return type;
  }
  Handle type(H5Tcopy(value.bytes == 8 ? H5T_IEEE_F64LE : H5T_IEEE_F32LE));
  if (value.bytes == 2) {  // IEEE half precision, which this HDF5 has no name for
    H5Tset_fields(type.get(), 15, 10, 5, 0, 10);
    H5Tset_size(type.get(), 2);
    H5Tset_ebias(type.get(), 15);
  }
  return type;
}

// Without time stamps, the same input gives the same file.
Handle dataset_creation() {
  Handle creation(H5Pcreate(H5P_DATASET_CREATE));
  H5Pset_obj_track_times(creation.get(), false);
  return creation;
}

std::vector<const char*> pointers_to(const std::vector<std::string>& texts) {
  std::vector<const char*> pointers(texts.size());
  std::ranges::transform(texts, pointers.begin(), &std::string::c_str);
  return pointers;
}

}  // namespace

Writer::Stream::Stream(const Writer& writer, std::string name, const Shape& sample, StoredType type, bool compress)
    : writer_(writer),
      name_(std::move(name)),
      shape_(concatenate({0}, sample)),
      type_(type),
      compress_(compress),
      sample_bytes_(element_count(sample) * type.bytes) {}

void Writer::Stream::append_bytes(std::span<const std::byte> bytes) {
  const std::size_t capacity = std::max<std::size_t>(1, kChunkBytes / sample_bytes_) * sample_bytes_;
  while (!bytes.empty()) {
    const std::span<const std::byte> part = bytes.first(std::min(bytes.size(), capacity - chunk_.size()));
    chunk_.insert(chunk_.end(), part.begin(), part.end());
    bytes = bytes.subspan(part.size());
    if (chunk_.size() == capacity) flush();
  }
}

void Writer::Stream::create(std::int64_t chunk_rows) {
  const Shape chunk = concatenate({chunk_rows}, axes_from(shape_, 1));
  const Handle creation = dataset_creation();
  H5Pset_chunk(creation.get(), static_cast<int>(chunk.size()), extents_of(chunk).data());
  if (compress_ && type_.bytes > 1 && type_.kind != StoredType::Kind::text) H5Pset_shuffle(creation.get());
  if (compress_) H5Pset_deflate(creation.get(), kGzipLevel);
  dataset_ = writer_.create_dataset(name_, type_of(type_), space_of(shape_, true), creation);
}

void Writer::Stream::flush() {
  if (chunk_.empty()) return;
  const Lock lock;
  const Range rows{shape_[0], shape_[0] + static_cast<std::int64_t>(chunk_.size() / sample_bytes_)};
  // Only now, so that a dataset smaller than a chunk gets a chunk of its own size.
  if (!dataset_) create(rows.size());
  shape_[0] = rows.end;
  writer_.check(H5Dset_extent(dataset_.get(), extents_of(shape_).data()) >= 0);
  writer_.write_rows(dataset_, shape_, rows, chunk_.data());
  chunk_.clear();
}

Writer::Writer(const std::string& path) : path_(path), pending_(path) {
  const Lock lock;
  const Handle access = unbuffered_access();
  const hid_t file = H5Fcreate(pending_.path().c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access.get());
  if (file < 0) reject("cannot create '{}' ({}). Choose a folder that you can write to", path, last_error());
  file_ = Handle(file);
}

Handle Writer::create_dataset(const std::string& name, const Handle& type, const Handle& space,
                              const Handle& creation) const {
  const Handle links(H5Pcreate(H5P_LINK_CREATE));
  H5Pset_create_intermediate_group(links.get(), 1);
  H5Pset_char_encoding(links.get(), H5T_CSET_UTF8);
  const hid_t dataset =
      H5Dcreate2(file_.get(), name.c_str(), type.get(), space.get(), links.get(), creation.get(), H5P_DEFAULT);
  check(dataset >= 0);
  return Handle(dataset);
}

void Writer::write_rows(const Handle& dataset, const Shape& shape, Range rows, const void* values) const {
  const RowSelection selection(dataset, shape, rows);
  const Handle type(H5Dget_type(dataset.get()));
  check(H5Dwrite(dataset.get(), type.get(), selection.in_memory(), selection.in_file(), H5P_DEFAULT, values) >= 0);
}

std::size_t Writer::begin_dataset(const std::string& name, const Shape& shape, StoredType type) {
  const Lock lock;
  datasets_.emplace_back(create_dataset(name, type_of(type), space_of(shape), dataset_creation()), shape);
  return datasets_.size() - 1;
}

void Writer::begin_dataset(const std::string& name, const Shape& shape, Element element) {
  begin_dataset(name, shape, with_element_type(element, []<class T>(T) { return StoredType::of<T>(); }));
}

void Writer::write(std::size_t dataset, Range rows, const void* values) {
  const Lock lock;
  write_rows(datasets_.at(dataset).first, datasets_.at(dataset).second, rows, values);
}

void Writer::write_box(std::size_t dataset, const Shape& corner, const Shape& extents, const void* values) {
  const Lock lock;
  const hid_t target = datasets_.at(dataset).first.get();
  const Handle type(H5Dget_type(target));
  const Handle box(H5Dget_space(target));
  check(H5Sselect_hyperslab(box.get(), H5S_SELECT_SET, extents_of(corner).data(), nullptr, extents_of(extents).data(),
                            nullptr) >= 0 &&
        H5Dwrite(target, type.get(), space_of(extents).get(), box.get(), H5P_DEFAULT, values) >= 0);
}

void Writer::write_texts(std::size_t dataset, const std::vector<std::string>& texts) {
  write(dataset, {0, datasets_.at(dataset).second[0]}, static_cast<const void*>(pointers_to(texts).data()));
}

void Writer::end_dataset(std::size_t dataset) {
  const Lock lock;
  datasets_.at(dataset).first = Handle();
}

void Writer::make_dimension(std::size_t coordinate, const std::string& name) {
  const Lock lock;
  check(H5DSset_scale(datasets_.at(coordinate).first.get(), name.c_str()) >= 0);
}

std::size_t Writer::add_bare_dimension(const std::string& name, std::int64_t length) {
  const std::size_t dimension = begin_dataset(name, {length}, StoredType::of<float>());
  // netCDF's own words for it.
  make_dimension(dimension, fmt::format("This is a netCDF dimension but not a netCDF variable.{:10}", length));
  return dimension;
}

void Writer::attach_dimension(std::size_t dataset, std::size_t axis, std::size_t dimension) {
  const Lock lock;
  check(H5DSattach_scale(datasets_.at(dataset).first.get(), datasets_.at(dimension).first.get(),
                         static_cast<unsigned>(axis)) >= 0);
}

void Writer::link(const std::string& name, const std::string& existing) {
  const Lock lock;
  check(H5Lcreate_hard(file_.get(), existing.c_str(), file_.get(), name.c_str(), H5P_DEFAULT, H5P_DEFAULT) >= 0);
}

Writer::Stream& Writer::add_stream(const std::string& name, const Shape& sample, StoredType type, bool compress) {
  return streams_.emplace_back(*this, name, sample, type, compress);
}

void Writer::write_texts(const std::string& name, const std::vector<std::string>& texts) {
  const Lock lock;
  const Shape shape{std::ssize(texts)};
  const Handle dataset = create_dataset(name, text_type(H5T_VARIABLE), space_of(shape), dataset_creation());
  write_rows(dataset, shape, {0, shape[0]}, static_cast<const void*>(pointers_to(texts).data()));
}

void Writer::write_attribute(const Handle& owner, const std::string& name,
                             const std::vector<std::string>& texts) const {
  const Lock lock;
  const Handle type = text_type(H5T_VARIABLE);
  const Handle space = texts.size() == 1 ? Handle(H5Screate(H5S_SCALAR)) : space_of({std::ssize(texts)});
  const Handle attribute(H5Acreate2(owner.get(), name.c_str(), type.get(), space.get(), H5P_DEFAULT, H5P_DEFAULT));
  check(attribute && H5Awrite(attribute.get(), type.get(), static_cast<const void*>(pointers_to(texts).data())) >= 0);
}

void Writer::set_attribute(const std::string& name, const std::string& text) { write_attribute(file_, name, {text}); }

void Writer::set_attribute(std::size_t dataset, const std::string& name, const std::vector<std::string>& texts) {
  write_attribute(datasets_.at(dataset).first, name, texts);
}

void Writer::commit(bool replace) {
  const Lock lock;
  for (Stream& stream : streams_) stream.flush();
  check(H5Fflush(file_.get(), H5F_SCOPE_LOCAL) >= 0);
  for (Stream& stream : streams_) stream.dataset_ = Handle();
  datasets_.clear();
  check(close_file(file_));
  pending_.commit(replace);
}

void Writer::check(bool succeeded) const {
  if (!succeeded) fail("cannot write '{}': {}", path_, last_error());
}

}  // namespace tutti::io::hdf5
