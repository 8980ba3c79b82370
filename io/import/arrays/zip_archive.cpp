#include "io/import/arrays/zip_archive.h"

#include <zip.h>

#include <filesystem>
#include <fstream>

#include "io/files/unicode.h"
#include "runtime/base/error.h"

namespace tutti::io {
namespace {

[[noreturn]] void reject_as_damaged(const std::string& label, const std::string& cause) {
  reject("{} is damaged or cut short ({}). Copy or download it again", label, cause);
}

class Member : public ByteSource {
 public:
  Member(zip* archive, std::size_t index, std::string label)
      : label_(std::move(label)), file_(zip_fopen_index(archive, index, 0), zip_fclose) {
    if (!file_) reject_as_damaged(label_, zip_strerror(archive));
  }

  std::size_t read(void* destination, std::size_t bytes) override {
    std::size_t done = 0;
    while (done < bytes) {
      const zip_int64_t count = zip_fread(file_.get(), static_cast<char*>(destination) + done, bytes - done);
      if (count < 0) reject_as_damaged(label_, zip_file_strerror(file_.get()));
      if (count == 0) break;
      done += count;
    }
    return done;
  }

  [[nodiscard]] std::string label() const override { return label_; }

 private:
  std::string label_;
  std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file_;
};

std::string describe(int code) {
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  std::string text = zip_error_strerror(&error);
  zip_error_fini(&error);
  return text;
}

}  // namespace

void ZipArchive::Closer::operator()(zip* archive) const { zip_discard(archive); }

bool ZipArchive::is_archive(const std::string& path) {
  std::string start(2, ' ');
  std::error_code absent;
  return std::filesystem::is_regular_file(path, absent) && std::ifstream(path).read(start.data(), 2) && start == "PK";
}

ZipArchive::ZipArchive(std::string path) : path_(std::move(path)) {
  int error = 0;
  archive_.reset(zip_open(path_.c_str(), ZIP_RDONLY, &error));
  if (!archive_) reject_as_damaged("'" + path_ + "'", describe(error));
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive_.get(), 0); ++index) {
    const char* name = zip_get_name(archive_.get(), index, ZIP_FL_ENC_GUESS);
    if (name == nullptr) reject_as_damaged("'" + path_ + "'", zip_strerror(archive_.get()));
    names_.emplace_back(name);
  }
}

std::unique_ptr<ByteSource> ZipArchive::open(std::size_t index) const {
  return std::make_unique<Member>(archive_.get(), index, fmt::format("'{}', member {}", path_, excerpt(names_[index])));
}

}  // namespace tutti::io
