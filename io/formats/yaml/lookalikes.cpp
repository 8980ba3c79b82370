#include "io/formats/yaml/lookalikes.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "io/files/unicode.h"

namespace tutti {
namespace {

enum class Looks : std::uint8_t { invisible, quote, punctuation };

struct Family {
  std::int32_t first;
  std::int32_t last;
  Looks looks;
  const char* name;
};

constexpr const char* kControl = "a control character";
constexpr const char* kInvisible = "an invisible character";
constexpr const char* kSpace = "a space of another width";
constexpr std::array kFamilies{
    Family{0x00, 0x08, Looks::invisible, kControl},
    Family{0x0B, 0x1F, Looks::invisible, kControl},
    Family{0x7F, 0x9F, Looks::invisible, kControl},
    Family{0xA0, 0xA0, Looks::invisible, "a no-break space"},
    Family{0xAD, 0xAD, Looks::invisible, "a soft hyphen"},
    Family{0x2000, 0x200A, Looks::invisible, kSpace},
    Family{0x200B, 0x200B, Looks::invisible, "a zero-width space"},
    Family{0x200C, 0x200F, Looks::invisible, kInvisible},
    Family{0x2010, 0x2015, Looks::punctuation, "a typographic dash"},
    Family{0x2018, 0x201F, Looks::quote, "a curly quote"},
    Family{0x2028, 0x202E, Looks::invisible, kInvisible},
    Family{0x202F, 0x202F, Looks::invisible, "a narrow no-break space"},
    Family{0x205F, 0x205F, Looks::invisible, kSpace},
    Family{0x2060, 0x206F, Looks::invisible, kInvisible},
    Family{0x2212, 0x2212, Looks::punctuation, "a typographic minus sign"},
    Family{0x3000, 0x3000, Looks::invisible, kSpace},
    Family{0xFEFF, 0xFEFF, Looks::invisible, "a byte order mark"},
    Family{0xFF0C, 0xFF0C, Looks::punctuation, "a full-width comma"},
    Family{0xFF1A, 0xFF1A, Looks::punctuation, "a full-width colon"},
};

struct Letter {
  std::string_view bytes;
  std::int32_t code;
  const Family* family;  // null for an ordinary one

  [[nodiscard]] bool looks(Looks looks) const { return family != nullptr && family->looks == looks; }
  [[nodiscard]] Lookalike named() const {
    return {std::string(bytes), fmt::format("{} (U+{:04X})", family->name, code)};
  }
};

// A byte that is not UTF-8 is taken for Windows-1252's.
Letter take_letter(std::string_view& text) {
  const io::Character character = io::first_character(text);
  Letter letter{text.substr(0, character.bytes), character.code, nullptr};
  text.remove_prefix(character.bytes);
  if (letter.code == io::Character::kInvalid) {
    constexpr std::string_view kBytes = "\xa0\x91\x92\x93\x94";
    constexpr std::array kCodes{0xA0, 0x2018, 0x2019, 0x201C, 0x201D};
    if (const std::size_t index = kBytes.find(letter.bytes); index < kCodes.size()) letter.code = kCodes.at(index);
  }
  if (letter.code >= ' ' && letter.code <= '~') return letter;
  for (const Family& family : kFamilies) {
    if (letter.code >= family.first && letter.code <= family.last) letter.family = &family;
  }
  return letter;
}

}  // namespace

Lookalike first_lookalike(std::string_view text) {
  while (!text.empty()) {
    if (const Letter letter = take_letter(text); letter.family != nullptr) return letter.named();
  }
  return {};
}

Lookalike misplaced_lookalike(std::string_view unquoted_value) {
  std::string_view rest = unquoted_value;
  while (!rest.empty()) {
    const std::string_view before = unquoted_value.substr(0, unquoted_value.size() - rest.size());
    const Letter letter = take_letter(rest);
    if (letter.looks(Looks::quote) && before.empty()) return letter.named();
    if (!letter.looks(Looks::invisible)) continue;
    const bool starts = before.empty() || before == "-" || before.ends_with(':') || before.ends_with(' ');
    const bool ends = rest.empty() || rest.starts_with('#') || rest.starts_with(' ') || rest.starts_with(letter.bytes);
    if (starts || ends) return letter.named();
  }
  return {};
}

std::string revealed(std::string_view text) {
  const std::string safe = io::printable(text);
  std::string result;
  for (std::string_view rest = safe; !rest.empty();) {
    const Letter letter = take_letter(rest);
    result += letter.looks(Looks::invisible) ? fmt::format("\\u{:04x}", letter.code) : std::string(letter.bytes);
  }
  return result;
}

}  // namespace tutti
