#include "io/files/text_reader.h"

#include <iconv.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "io/files/unicode.h"
#include "runtime/base/error.h"

namespace tutti::io {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t kBlockBytes = std::size_t{1} << 16U;
constexpr std::size_t kLongestCharacter = 4;
constexpr const char* kUtf8 = "UTF-8";

struct Signature {
  std::string_view bytes;
  const char* name;
};

constexpr std::array<Signature, 5> kByteOrderMarks{{{"\xEF\xBB\xBF", kUtf8},
                                                    {"\xFF\xFE\0\0"sv, "UTF-32LE"},
                                                    {"\0\0\xFE\xFF"sv, "UTF-32BE"},
                                                    {"\xFF\xFE", "UTF-16LE"},
                                                    {"\xFE\xFF", "UTF-16BE"}}};

constexpr std::array<Signature, 14> kOtherFormats{{{"PK\3\4", "a spreadsheet or another zip archive"},
                                                   {"\xD0\xCF\x11\xE0", "an Excel or Word file"},
                                                   {"\x89HDF", "an HDF5 file"},
                                                   {"CDF\1", "a netCDF file"},
                                                   {"CDF\2", "a netCDF file"},
                                                   {"MATLAB 5.0 MAT-file", "a MATLAB file"},
                                                   {"MATLAB 7.3 MAT-file", "a MATLAB file"},
                                                   {"\x93NUMPY", "a NumPy file"},
                                                   {"PAR1\x15", "a Parquet file"},
                                                   {"\xFD\x37zXZ", "compressed with xz"},
                                                   {"\x28\xB5\x2F\xFD", "compressed with zstd"},
                                                   {"%PDF-", "a PDF file"},
                                                   {"\x89PNG", "a PNG image"},
                                                   {"\xFF\xD8\xFF", "a JPEG image"}}};

template <std::size_t N>
const Signature* signature_of(std::string_view start, const std::array<Signature, N>& signatures) {
  const auto* found = std::ranges::find_if(signatures, [&](const Signature& s) { return start.starts_with(s.bytes); });
  return found == signatures.end() ? nullptr : found;
}

// UTF-16 without a mark shows in its ASCII characters, of which every other byte is zero.
const char* unmarked_utf16(std::string_view start) {
  std::array<std::size_t, 2> zeros{};
  for (std::size_t i = 0; i < start.size(); ++i) zeros[i % 2] += start[i] == 0 ? 1 : 0;
  if (std::max(zeros[0], zeros[1]) * 4 <= start.size() || std::min(zeros[0], zeros[1]) * 16 > start.size()) return "";
  return zeros[1] > zeros[0] ? "UTF-16LE" : "UTF-16BE";
}

// The last character may be cut.
bool is_utf8(std::string_view start) {
  while (start.size() >= kLongestCharacter) {
    const Character character = first_character(start);
    if (character.code == Character::kInvalid) return false;
    start.remove_prefix(character.bytes);
  }
  return true;
}

bool looks_binary(std::string_view start) {
  constexpr std::size_t kTarMarkAt = 257;
  // Text has bells, backspaces, shifts, escapes and record separators.
  const auto controls =
      std::ranges::count_if(start, [](char c) { return (c > 0 && c < '\a') || (c >= '\x10' && c < '\x1A'); });
  if (controls > 4 && controls * 64 > std::ssize(start)) return true;
  if (start.find('\0') == std::string_view::npos || *unmarked_utf16(start) != 0) return false;
  // NULs may pad the fields of an export.
  return !is_utf8(start) || start.find_first_not_of('\0') == std::string_view::npos ||
         start.substr(std::min(kTarMarkAt, start.size())).starts_with("ustar");
}

}  // namespace

std::string_view binary_kind(std::string_view start) {
  if (const Signature* format = signature_of(start, kOtherFormats)) return format->name;
  const Signature* mark = signature_of(start, kByteOrderMarks);
  const bool is_wide = mark != nullptr && mark != kByteOrderMarks.data();
  return !is_wide && looks_binary(start) ? "binary data" : "";
}

void TextReader::Closer::operator()(void* converter) const { iconv_close(converter); }

TextReader::TextReader(const std::string& path, std::string_view role, const std::string& encoding)
    : file_(path, role) {
  use_encoding(encoding);
  refill();
  read_signature();
}

void TextReader::refill() {
  const std::size_t kept = raw_.size();
  raw_.resize(kept + kBlockBytes);
  const std::size_t count = file_.read(raw_.data() + kept, kBlockBytes);
  raw_.resize(kept + count);
  at_end_ = count < kBlockBytes;
}

void TextReader::use_encoding(const std::string& name) {
  encoding_ = name;
  converter_.reset();
  if (name.empty() || name == kUtf8) return;
  iconv_t converter = iconv_open(kUtf8, name.c_str());
  if (reinterpret_cast<std::intptr_t>(converter) == -1) {
    reject("this system does not know the encoding {}; `iconv --list` shows those that it does", excerpt(name));
  }
  converter_.reset(converter);
}

void TextReader::read_signature() {
  const std::string_view kind = binary_kind(raw_);
  if (!kind.empty() && (encoding_.empty() || signature_of(raw_, kOtherFormats) != nullptr)) {
    reject("{} is {}, not text. Save or export it as plain text or CSV", file_.label(), kind);
  }
  if (const Signature* mark = signature_of(raw_, kByteOrderMarks)) {
    raw_.erase(0, mark->bytes.size());
    use_encoding(mark->name);
  }
  if (encoding_.empty()) use_encoding(unmarked_utf16(std::string_view(raw_).substr(0, 4096)));
}

// Both decoders move what they can from raw_ to text_, and say whether they stopped for any reason but a bad character.
bool TextReader::decode_utf8() {
  const std::string_view raw = raw_;
  std::size_t end = is_ascii(raw) ? raw.size() : 0;
  while (end < raw.size()) {
    const Character character = first_character(raw.substr(end));
    if (character.code == Character::kInvalid) break;
    if (character.bytes > 1 && encoding_.empty()) encoding_ = kUtf8;
    end += character.bytes;
  }
  text_.append(raw_, 0, end);
  raw_.erase(0, end);
  if (raw_.empty() || (!at_end_ && raw_.size() < kLongestCharacter)) return true;
  if (!encoding_.empty()) return false;
  guessed_ = true;
  use_encoding("WINDOWS-1252");
  return decode_other();
}

bool TextReader::decode_other() {
  int error = E2BIG;
  while (error == E2BIG) {
    char* in = raw_.data();
    std::size_t in_left = raw_.size();
    std::size_t out_left = kLongestCharacter * in_left + 64;
    text_.resize(text_.size() + out_left);
    char* out = text_.data() + text_.size() - out_left;
    error = iconv(converter_.get(), &in, &in_left, &out, &out_left) == static_cast<std::size_t>(-1) ? errno : 0;
    text_.resize(text_.size() - out_left);
    raw_.erase(0, raw_.size() - in_left);
  }
  return error == 0 || (error == EINVAL && !at_end_);
}

void TextReader::tidy() {
  // Fixed-width exports pad with NULs.
  std::ranges::replace(text_, '\0', ' ');
  if (after_return_ || text_.find('\r') != std::string::npos) {
    std::size_t end = 0;
    for (const char c : text_) {
      if (c != '\n' || !after_return_) text_[end++] = c == '\r' ? '\n' : c;
      after_return_ = c == '\r';
    }
    text_.resize(end);
  }
  line_ += std::ranges::count(text_, '\n');
}

std::string_view TextReader::next() {
  text_.clear();
  while (text_.empty() && (!at_end_ || !raw_.empty())) {
    if (!std::exchange(at_start_, false)) refill();
    const bool sound = converter_ ? decode_other() : decode_utf8();
    tidy();
    if (!sound) {
      reject("{}, line {}: the text is not {}. Name its encoding, as in --encoding latin1, or save it as UTF-8",
             file_.label(), line_, guessed_ ? "UTF-8 or Windows-1252" : encoding_);
    }
  }
  return text_;
}

}  // namespace tutti::io
