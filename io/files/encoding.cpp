#include "io/files/encoding.h"

#include <iconv.h>
#include <unicode/ucnv.h>
#include <unicode/ucsdet.h>

#include <cerrno>
#include <span>

#include "io/files/unicode.h"
#include "runtime/base/error.h"

namespace tutti::io {
namespace {

// Where the first code past U+10FFFF starts, or the end. UTF-8 once had such codes, and glibc still lets them through.
std::size_t end_of_unicode(std::string_view text, std::size_t at) {
  for (; at < text.size(); ++at) {
    if (static_cast<unsigned char>(text[at]) >= 0xF4 && first_character(text.substr(at)).bytes == 1) break;
  }
  return at;
}

}  // namespace

// ICU's guesses at other encodings go by the frequencies of letters. They are wrong for tables and for short texts.
std::string unicode_encoding(std::string_view bytes) {
  constexpr std::int32_t kLeastConfidence = 50;  // of 100
  UErrorCode status = U_ZERO_ERROR;
  const icu::LocalUCharsetDetectorPointer detector(ucsdet_open(&status));
  ucsdet_setText(detector.getAlias(), bytes.data(), static_cast<std::int32_t>(bytes.size()), &status);
  std::int32_t count = 0;
  const UCharsetMatch** matches = ucsdet_detectAll(detector.getAlias(), &count, &status);
  for (const UCharsetMatch* match : std::span(matches, count)) {
    std::string name = ucsdet_getName(match, &status);
    if (name.starts_with("UTF-") && ucsdet_getConfidence(match, &status) >= kLeastConfidence) return name;
  }
  return {};
}

bool has_byte_order_mark(std::string_view bytes) {
  UErrorCode status = U_ZERO_ERROR;
  return ucnv_detectUnicodeSignature(bytes.data(), static_cast<std::int32_t>(bytes.size()), nullptr, &status) !=
         nullptr;
}

Decoder::Decoder(const std::string& encoding) : converter_(nullptr, iconv_close) {
  iconv_t converter = iconv_open("UTF-8", encoding.c_str());
  if (reinterpret_cast<std::intptr_t>(converter) == -1) {
    reject("this system does not know the encoding {}; `iconv --list` shows those that it does", excerpt(encoding));
  }
  converter_.reset(converter);
}

Decoder::Stop Decoder::decode(std::string_view& bytes, std::string& text) {
  const std::size_t start = text.size();
  int error = bytes.empty() ? 0 : E2BIG;
  while (error == E2BIG) {
    char* in = const_cast<char*>(bytes.data());  // iconv only reads it
    std::size_t in_left = bytes.size();
    std::size_t out_left = in_left + in_left / 4 + 64;
    text.resize(text.size() + out_left);
    char* out = text.data() + text.size() - out_left;
    error = iconv(converter_.get(), &in, &in_left, &out, &out_left) == static_cast<std::size_t>(-1) ? errno : 0;
    text.resize(text.size() - out_left);
    bytes.remove_prefix(bytes.size() - in_left);
  }
  if (const std::size_t end = end_of_unicode(text, start); end < text.size()) {
    text.resize(end);
    return Stop::bad_character;
  }
  return error == 0 ? Stop::end : error == EINVAL ? Stop::cut_character : Stop::bad_character;
}

std::string as_utf8(std::string_view label) {
  std::string text;
  if (std::string_view rest = label; Decoder("UTF-8").decode(rest, text) == Decoder::Stop::end) return text;
  text.clear();
  Decoder("LATIN1").decode(label, text);
  return text;
}

}  // namespace tutti::io
