#pragma once

#include <string>
#include <string_view>

#include "io/files/unicode.h"

namespace tutti::io {

// Each byte that is no UTF-8 is taken for Latin-1, which older programs write. UTF-8 stays as it is.
inline std::string as_utf8(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const Character character = first_character(text);
    if (const auto byte = static_cast<unsigned char>(text[0]); character.code == Character::kInvalid) {
      result += {static_cast<char>(0xC0U | (byte >> 6U)), static_cast<char>(0x80U | (byte & 0x3FU))};
    } else {
      result += text.substr(0, character.bytes);
    }
    text.remove_prefix(character.bytes);
  }
  return result;
}

}  // namespace tutti::io
