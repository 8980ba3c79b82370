#pragma once

#include <filesystem>
#include <string>
#include <vector>

// Both listings are in natural order, follow links, and leave out what systems scatter about, such as .DS_Store.
namespace tutti::io {

struct FolderEntries {
  std::vector<std::string> files;
  std::vector<std::string> folders;
};

FolderEntries list_folder(const std::filesystem::path& folder);

// The files at any depth, relative to `folder`.
std::vector<std::string> files_under(const std::filesystem::path& folder);

}  // namespace tutti::io
