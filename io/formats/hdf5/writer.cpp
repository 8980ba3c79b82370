#include "io/formats/hdf5/writer.h"

#include <hdf5.h>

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
  if (value.kind == StoredType::Kind::text) return text_type(value.bytes);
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

void Writer::begin_dataset(const std::string& name, const Shape& shape, Element element) {
  const Lock lock;
  const StoredType type = with_element_type(element, []<class T>(T) { return StoredType::of<T>(); });
  datasets_.emplace_back(create_dataset(name, type_of(type), space_of(shape), dataset_creation()), shape);
}

void Writer::write(std::size_t dataset, Range rows, const void* values) {
  const Lock lock;
  write_rows(datasets_.at(dataset).first, datasets_.at(dataset).second, rows, values);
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
  std::vector<const char*> pointers;
  pointers.reserve(texts.size());
  for (const std::string& text : texts) pointers.push_back(text.c_str());
  const Shape shape{std::ssize(texts)};
  const Handle dataset = create_dataset(name, text_type(H5T_VARIABLE), space_of(shape), dataset_creation());
  write_rows(dataset, shape, {0, shape[0]}, static_cast<const void*>(pointers.data()));
}

void Writer::set_attribute(const std::string& name, const std::string& text) {
  const Lock lock;
  const Handle type = text_type(H5T_VARIABLE);
  const Handle space(H5Screate(H5S_SCALAR));
  const Handle attribute(H5Acreate2(file_.get(), name.c_str(), type.get(), space.get(), H5P_DEFAULT, H5P_DEFAULT));
  const char* pointer = text.c_str();
  check(attribute && H5Awrite(attribute.get(), type.get(), static_cast<const void*>(&pointer)) >= 0);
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
