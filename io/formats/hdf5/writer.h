#pragma once

#include <list>
#include <span>
#include <string>
#include <vector>

#include "io/files/file.h"
#include "io/files/stored_type.h"
#include "io/formats/hdf5/element.h"
#include "io/formats/hdf5/library.h"
#include "runtime/base/range.h"
#include "runtime/base/shape.h"

namespace tutti::io::hdf5 {

// Writes a file that appears only on commit().
class Writer {
 public:
  // A dataset that grows by whole samples, in chunks that suit shuffled reading.
  class Stream {
   public:
    Stream(const Writer& writer, std::string name, const Shape& sample, StoredType type, bool compress);

    // Any number of values, as long as they end up as whole samples.
    void append_bytes(std::span<const std::byte> bytes);
    template <class Values>
    void append(const Values& values) {
      append_bytes(std::as_bytes(std::span(values)));
    }

    [[nodiscard]] const std::string& name() const { return name_; }
    [[nodiscard]] const Shape& shape() const { return shape_; }
    [[nodiscard]] StoredType type() const { return type_; }

   private:
    friend class Writer;

    void create(std::int64_t chunk_rows);
    void flush();

    const Writer& writer_;
    std::string name_;
    Shape shape_;  // of what has been flushed
    StoredType type_;
    bool compress_;
    std::size_t sample_bytes_;
    std::vector<std::byte> chunk_;
    Handle dataset_;
  };

  explicit Writer(const std::string& path);

  // Contiguous datasets of known shape. Rows go to the last one that was begun, or to the one with this number. Text
  // of 0 bytes has any length, and is written from pointers.
  std::size_t begin_dataset(const std::string& name, const Shape& shape, StoredType type);
  void begin_dataset(const std::string& name, const Shape& shape, Element element);
  void write(Range rows, const void* values) { write(datasets_.size() - 1, rows, values); }
  void write(std::size_t dataset, Range rows, const void* values);
  void write_box(std::size_t dataset, const Shape& corner, const Shape& extents, const void* values);
  void write_texts(std::size_t dataset, const std::vector<std::string>& texts);
  // It takes nothing more, and no longer costs memory.
  void end_dataset(std::size_t dataset);

  // netCDF-4's dimensions. A dataset with one axis becomes the coordinate of the dimension with its name.
  void make_dimension(std::size_t coordinate, const std::string& name);
  std::size_t add_bare_dimension(const std::string& name, std::int64_t length);
  void attach_dimension(std::size_t dataset, std::size_t axis, std::size_t dimension);

  // A second name for a dataset.
  void link(const std::string& name, const std::string& existing);

  Stream& add_stream(const std::string& name, const Shape& sample, StoredType type, bool compress);
  [[nodiscard]] const std::list<Stream>& streams() const { return streams_; }

  void write_texts(const std::string& name, const std::vector<std::string>& texts);

  // An attribute of the file.
  void set_attribute(const std::string& name, const std::string& text);
  void set_attribute(const std::string& name, const std::vector<std::string>& texts) {
    write_attribute(file_, name, texts);
  }
  // Of a dataset.
  void set_attribute(std::size_t dataset, const std::string& name, const std::vector<std::string>& texts);

  [[nodiscard]] const std::filesystem::path& temporary_path() const { return pending_.path(); }

  void commit(bool replace = true);

 private:
  [[nodiscard]] Handle create_dataset(const std::string& name, const Handle& type, const Handle& space,
                                      const Handle& creation) const;
  void write_rows(const Handle& dataset, const Shape& shape, Range rows, const void* values) const;
  void write_attribute(const Handle& owner, const std::string& name, const std::vector<std::string>& texts) const;
  void check(bool succeeded) const;

  std::string path_;
  PendingFile pending_;
  Handle file_;
  std::vector<std::pair<Handle, Shape>> datasets_;
  std::list<Stream> streams_;
};

}  // namespace tutti::io::hdf5
