#include "io/formats/hdf5/hdf5_file.h"

#include <hdf5.h>

#include "io/formats/hdf5/attributes.h"
#include "io/formats/hdf5/dataset.h"
#include "io/formats/hdf5/identity.h"
#include "io/formats/hdf5/other_formats.h"
#include "io/formats/hdf5/outline.h"
#include "io/formats/hdf5/storage_checks.h"
#include "io/formats/hdf5/virtual_dataset.h"
#include "runtime/base/error.h"

namespace tutti::io::hdf5 {
namespace {

class Hdf5File : public ArrayFile {
 public:
  explicit Hdf5File(const std::string& path) : ArrayFile(path), file_(open_file(path)) {}

  Kind kind_of(const std::string& name) override {
    const Lock lock;
    const Handle object = open_object(name);
    if (!object) return Kind::none;
    if (H5Iget_type(object.get()) == H5I_GROUP) return Kind::group;
    return H5Iget_type(object.get()) == H5I_DATASET && !is_bare_dimension(object) ? Kind::array : Kind::other;
  }

  std::vector<std::string> names_in(const std::string& group) override {
    const auto collect = [](hid_t /*group*/, const char* name, const auto* /*link*/, void* list) -> herr_t {
      static_cast<std::vector<std::string>*>(list)->emplace_back(name);
      return 0;
    };
    const Lock lock;
    std::vector<std::string> names;
    if (H5Literate_by_name(file_.get(), group.empty() ? "/" : group.c_str(), H5_INDEX_NAME, H5_ITER_NATIVE, nullptr,
                           collect, &names, H5P_DEFAULT) < 0) {
      reject("'{}': the group '{}' cannot be listed ({}). The file may be damaged", path(), group, last_error());
    }
    return names;
  }

  Attributes attributes(const std::string& name) override {
    const Lock lock;
    const Handle object = kind_of(name) == Kind::group ? open_object(name) : open_dataset(file_, path(), name);
    return attributes_of(object, label_of(name));
  }

  StoredArray describe(const std::string& name, const std::string& member, bool holds_one_sample) override {
    const Lock lock;
    return hdf5::describe(open_dataset(file_, path(), name), path(), name, member, dimensions_, holds_one_sample);
  }

  Outline outline(const std::string& name) override {
    const Lock lock;
    const Handle dataset(H5Dopen2(file_.get(), name.c_str(), H5P_DEFAULT));
    return dataset ? outline_of(dataset) : Outline{};
  }

  std::uint64_t identity_of_group(const std::string& name) override {
    const Lock lock;
    return identity_of(open_object(name));
  }

  std::string why_none(const std::string& name) override {
    const Lock lock;
    const std::string cause = open_object(name) ? "" : last_error();
    if (H5Oexists_by_name(file_.get(), name.c_str(), H5P_DEFAULT) > 0) return why_object_is_unreadable(cause);
    return fmt::format("is a broken link ({})", cause);
  }

  std::optional<std::string> scale_of(const StoredArray& array, std::size_t axis) override {
    if (!array.dimensions.empty()) return ArrayFile::scale_of(array, axis);
    const Lock lock;
    return attached_scale(open_dataset(file_, path(), array.name), axis);
  }

  bool has_holes(const std::string& name) override {
    const Lock lock;
    return hdf5::has_holes(open_dataset(file_, path(), name));
  }

  std::optional<std::vector<VirtualPiece>> pieces_along(const StoredArray& array, std::size_t axis) override {
    if (!array.is_virtual) return std::nullopt;
    const Lock lock;
    return hdf5::pieces_along(open_dataset(file_, path(), array.name), axis, array.label());
  }

 private:
  [[nodiscard]] Handle open_object(const std::string& name) const {
    return Handle(H5Oopen(file_.get(), name.empty() ? "/" : name.c_str(), H5P_DEFAULT));
  }

  Handle file_;
  Dimensions dimensions_;
};

}  // namespace

std::unique_ptr<ArrayFile> open_arrays(const std::string& path) {
  const Lock lock;
  return std::make_unique<Hdf5File>(path);
}

}  // namespace tutti::io::hdf5
