#include "io/hdf5/storage_checks.h"

#include <hdf5.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <set>
#include <sstream>
#include <vector>

#include "runtime/base/error.h"

namespace tutti::io::hdf5 {
namespace {

namespace fs = std::filesystem;

// For HDF5's calls that give a length first and the text after.
template <class Query>
std::string query_text(Query query) {
  std::string text(static_cast<std::size_t>(std::max<ssize_t>(query(nullptr, 0), 0)), ' ');
  query(text.data(), text.size() + 1);
  return text;
}

void check_filters(const Handle& creation, const std::string& label) {
  for (int index = 0; index < H5Pget_nfilters(creation.get()); ++index) {
    std::array<char, 64> name{};
    const H5Z_filter_t filter = H5Pget_filter2(creation.get(), static_cast<unsigned>(index), nullptr, nullptr, nullptr,
                                               name.size(), name.data(), nullptr);
    if (H5Zfilter_avail(filter) <= 0) {
      reject(
          "{} uses filter {} '{}', which this HDF5 library lacks. Set HDF5_PLUGIN_PATH to its plugin's folder, or "
          "store the data with gzip",
          label, filter, name.data());
    }
  }
}

// In the order in which HDF5 looks for a source file.
std::vector<fs::path> places_of_source(const fs::path& source, const fs::path& virtual_file) {
  if (source == ".") return {virtual_file};
  std::vector<fs::path> places;
  if (source.is_absolute()) places.push_back(source);
  const fs::path tail = source.is_absolute() ? source.filename() : source;
  const char* variable = std::getenv("HDF5_VDS_PREFIX");
  std::istringstream prefixes(variable == nullptr ? "" : variable);
  for (std::string prefix; std::getline(prefixes, prefix, ':');) {
    constexpr std::string_view kOrigin = "${ORIGIN}";
    if (prefix.starts_with(kOrigin)) prefix.replace(0, kOrigin.size(), fs::absolute(virtual_file).parent_path());
    places.push_back(prefix / tail);
  }
  places.insert(places.end(),
                {virtual_file.parent_path() / tail, tail, fs::canonical(virtual_file).parent_path() / tail});
  return places;
}

void check(const Handle& dataset, const std::string& label, int depth) {
  const Handle creation(H5Dget_create_plist(dataset.get()));
  check_filters(creation, label);
  if (H5Pget_layout(creation.get()) != H5D_VIRTUAL) return;
  if (depth > 8) reject("{} is virtual, and its sources lead back to itself", label);

  const std::string own_file =
      query_text([&](char* text, std::size_t n) { return H5Fget_name(dataset.get(), text, n); });
  std::size_t count = 0;
  H5Pget_virtual_count(creation.get(), &count);
  std::set<std::pair<std::string, std::string>> sources;
  for (std::size_t i = 0; i < count; ++i) {
    sources.emplace(
        query_text([&](char* text, std::size_t n) { return H5Pget_virtual_filename(creation.get(), i, text, n); }),
        query_text([&](char* text, std::size_t n) { return H5Pget_virtual_dsetname(creation.get(), i, text, n); }));
  }
  for (const auto& [file_name, name] : sources) {
    // With a pattern, the dataset ends where the sources do.
    if ((file_name + name).find("%b") != std::string::npos) continue;
    const std::vector<fs::path> places = places_of_source(file_name, own_file);
    const auto place = std::ranges::find_if(places, [](const fs::path& path) { return fs::exists(path); });
    const Handle file = place == places.end() ? Handle() : open_file(*place);
    const Handle source(file ? H5Dopen2(file.get(), name.c_str(), H5P_DEFAULT) : -1);
    if (!source) {
      reject(
          "{} is virtual, and its source '{}', dataset '{}', is missing. Put it back, or set HDF5_VDS_PREFIX to its "
          "folder",
          label, file_name, name);
    }
    check(source, label, depth + 1);
  }
}

}  // namespace

void check_storage(const Handle& dataset, const std::string& label) { check(dataset, label, 0); }

}  // namespace tutti::io::hdf5
