#include "io/formats/netcdf3/classic_file.h"

#include <algorithm>

#include "io/files/file.h"
#include "io/files/lookup.h"
#include "io/formats/netcdf3/header.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace tutti::io::netcdf3 {
namespace {

Header header_of(const std::string& path) {
  const PlainFile file(path.c_str());
  if (!file) reject("cannot read the data file '{}': {}", path, last_system_error());
  try {
    return read_header(file);
  } catch (const Unreadable& error) {
    reject("'{}' is a netCDF-3 file whose header is damaged or cut short ({}). Copy the file again", path,
           error.what());
  }
}

// SciPy puts a single number after the first record, and so on top of the second.
void refuse_overwritten_records(const Header& header, const std::string& path) {
  const auto records = std::ranges::find_if(header.variables, &Variable::has_records);
  if (records == header.variables.end() || records->shape[0] < 2) return;
  for (const Variable& each : header.variables) {
    if (each.has_records || each.address < records->address) continue;
    reject(
        "'{}', dataset '{}' was written over the records of other variables, as SciPy does to a single number. Write "
        "the file again with netCDF4, or without an unlimited dimension",
        path, each.name);
  }
}

std::string_view bare(std::string_view name) { return name.substr(std::min(name.find_first_not_of('/'), name.size())); }

class ClassicFile : public ArrayFile {
 public:
  explicit ClassicFile(const std::string& path) : ArrayFile(path), header_(header_of(path)) {
    refuse_overwritten_records(header_, path);
  }

  Kind kind_of(const std::string& name) override {
    if (bare(name).empty()) return Kind::group;
    if (std::ranges::count(header_.variables, bare(name), &Variable::name) > 0) return Kind::array;
    return std::ranges::count(header_.dimensions, bare(name)) > 0 ? Kind::other : Kind::none;
  }

  std::vector<std::string> names_in(const std::string& group) override {
    std::vector<std::string> names(bare(group).empty() ? header_.variables.size() : 0);
    for (std::size_t i = 0; i < names.size(); ++i) names[i] = header_.variables[i].name;
    return names;
  }

  Attributes attributes(const std::string& name) override {
    return bare(name).empty() ? header_.attributes : find(name).attributes;
  }

  StoredArray describe(const std::string& name, const std::string& member, bool holds_one_sample) override {
    const Variable& variable = find(name);
    StoredArray array;
    array.file = path();
    array.name = name;
    if (!member.empty()) reject("{} has no member '{}'. Correct or remove 'field'", array.label(), member);
    array.identity = identity_of(path().c_str(), std::as_bytes(std::span(variable.name)));
    array.shape = array.extent = variable.shape;
    array.dimensions = variable.dimensions;
    check_shape(array);
    array.access = StoredArray::Access::by_address;
    array.address = variable.address;
    if (variable.has_records && header_.record_bytes != variable.bytes) array.row_stride = header_.record_bytes;
    array.record = {variable.scalar, variable.scalar.bytes};
    array.packing = packing_of(variable.attributes, array.record.scalar, true, array.label());
    if (variable.scalar.is_text()) spell_last_axis(array, holds_one_sample);

    const std::int64_t records = variable.has_records ? variable.shape[0] : 1;
    const std::int64_t end = variable.address + (records - 1) * header_.record_bytes + variable.bytes;
    if (records > 0 && end > header_.file_bytes) {
      reject("{} is cut short: it ends at byte {}, but the file has only {}. Copy the file again", array.label(),
             format_count(end), format_count(header_.file_bytes));
    }
    return array;
  }

  Outline outline(const std::string& name) override {
    const Variable& variable = find(name);
    return {variable.shape, variable.has_records ? "records" : "contiguous", {}, {{{}, variable.scalar.name(), {}}}};
  }

 private:
  const Variable& find(const std::string& name) {
    const auto found = std::ranges::find(header_.variables, bare(name), &Variable::name);
    if (found != header_.variables.end()) return *found;
    if (kind_of(name) == Kind::other) {
      reject("'{}': '{}' is a netCDF dimension without a variable, so it holds no values", path(), name);
    }
    reject_missing(name);
  }

  Header header_;
};

}  // namespace

bool has_signature(const std::string& path) {
  require_readable(path, "data file");
  const std::optional<std::string> start = text_of(path, 4);
  return start == "CDF\x01" || start == "CDF\x02" || start == "CDF\x05";
}

std::unique_ptr<ArrayFile> open_arrays(const std::string& path) { return std::make_unique<ClassicFile>(path); }

}  // namespace tutti::io::netcdf3
