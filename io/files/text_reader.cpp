#include "io/files/text_reader.h"

#include <algorithm>
#include <array>
#include <utility>

#include "io/files/unicode.h"
#include "runtime/base/error.h"

namespace tutti::io {
namespace {

constexpr std::size_t kBlockBytes = std::size_t{1} << 16U;
constexpr std::size_t kLongestCharacter = 4;
constexpr std::string_view kByteOrderMark = "\uFEFF";

struct Signature {
  std::string_view bytes;
  const char* name;
};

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

std::string_view other_format(std::string_view start) {
  const auto* found =
      std::ranges::find_if(kOtherFormats, [&](const Signature& s) { return start.starts_with(s.bytes); });
  return found == kOtherFormats.end() ? "" : found->name;
}

bool looks_binary(std::string_view start) {
  constexpr std::size_t kTarMarkAt = 257;
  // Text has bells, backspaces, shifts, escapes and record separators.
  const auto controls =
      std::ranges::count_if(start, [](char c) { return (c > 0 && c < '\a') || (c >= '\x10' && c < '\x1A'); });
  if (controls > 4 && controls * 64 > std::ssize(start)) return true;
  if (start.find('\0') == std::string_view::npos) return false;
  if (start.find_first_not_of('\0') == std::string_view::npos) return true;
  if (start.substr(std::min(kTarMarkAt, start.size())).starts_with("ustar")) return true;
  // NULs may also be halves of UTF-16, or pad the fields of an export. Without a mark, UTF-32 is any array of integers.
  const std::string encoding = unicode_encoding(start);
  return encoding.empty() ? !is_ascii(start) : encoding.starts_with("UTF-32");
}

}  // namespace

std::string_view binary_kind(std::string_view start) {
  if (const std::string_view format = other_format(start); !format.empty()) return format;
  return !has_byte_order_mark(start) && looks_binary(start) ? "binary data" : "";
}

TextReader::TextReader(const std::string& path, std::string_view role, std::string encoding)
    : file_(path, role), encoding_(std::move(encoding)) {
  if (!encoding_.empty()) decoder_.emplace(encoding_);
  refill();
  if (const std::string_view kind = decoder_ ? other_format(raw_) : binary_kind(raw_); !kind.empty()) {
    reject("{} is {}, not text. Save or export it as plain text or CSV", file_.label(), kind);
  }
}

void TextReader::refill() {
  const std::size_t kept = raw_.size();
  raw_.resize(kept + kBlockBytes);
  const std::size_t count = file_.read(raw_.data() + kept, kBlockBytes);
  raw_.resize(kept + count);
  at_end_ = count < kBlockBytes;
}

// The first character past ASCII decides, so that a file of two encodings is an error and not half misread.
void TextReader::choose_encoding() {
  const bool may_be_wide = at_start_ && raw_.find('\0') != std::string::npos;
  if (!may_be_wide && is_ascii(raw_)) return;
  const std::size_t ascii = std::ranges::find_if(raw_, [](unsigned char c) { return c >= 0x80; }) - raw_.begin();
  if (ascii + kLongestCharacter > raw_.size() && !at_end_) refill();
  const std::string_view raw = raw_;
  const std::string_view sample = may_be_wide ? raw : raw.substr(ascii, kLongestCharacter);
  encoding_ = unicode_encoding(sample);
  guessed_ = encoding_.empty() && !is_ascii(sample);
  if (guessed_) encoding_ = "WINDOWS-1252";
  if (!encoding_.empty()) decoder_.emplace(encoding_);
}

// Moves what it can from raw_ to text_, and says whether all of it was sound.
bool TextReader::decode() {
  if (!decoder_) choose_encoding();
  if (!decoder_) {
    text_.swap(raw_);
    return true;
  }
  std::string_view rest = raw_;
  const Decoder::Stop stop = decoder_->decode(rest, text_);
  raw_.erase(0, raw_.size() - rest.size());
  if (at_start_ && text_.starts_with(kByteOrderMark)) text_.erase(0, kByteOrderMark.size());
  return stop == Decoder::Stop::end || (stop == Decoder::Stop::cut_character && !at_end_);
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
    if (!at_start_) refill();
    const bool sound = decode();
    at_start_ = false;
    tidy();
    if (!sound) {
      reject("{}, line {}: the text is not {}. Name its encoding, as in --encoding latin1, or save it as UTF-8",
             file_.label(), line_, guessed_ ? "UTF-8 or Windows-1252" : encoding_);
    }
  }
  return text_;
}

}  // namespace tutti::io
