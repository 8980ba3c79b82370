#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

// From bytes to UTF-8. ICU recognises encodings, and iconv converts them.
namespace tutti::io {

// The form of Unicode that ICU recognises in the bytes, such as "UTF-16LE". Empty for ASCII and for all else.
std::string unicode_encoding(std::string_view bytes);

bool has_byte_order_mark(std::string_view bytes);

class Decoder {
 public:
  enum class Stop : std::uint8_t { end, cut_character, bad_character };

  // Rejects a name that iconv does not know.
  explicit Decoder(const std::string& encoding);

  // Takes as many characters as it can from the front of `bytes`, and appends them to `text`.
  Stop decode(std::string_view& bytes, std::string& text);

 private:
  std::unique_ptr<void, int (*)(void*)> converter_;
};

// A label that is not UTF-8 is taken for Latin-1, which older programs write.
std::string as_utf8(std::string_view label);

}  // namespace tutti::io
