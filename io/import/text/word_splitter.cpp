#include "io/import/text/word_splitter.h"

#include <utf8proc.h>

#include <utility>

#include "io/files/unicode.h"

namespace tutti::io {
namespace {

constexpr std::size_t kLongestWord = 256;

enum class Role : std::uint8_t { blank, invisible, letter, accent, apostrophe, symbol };

Role role_of(std::int32_t code) {
  if (code == '\'' || code == 0x2019) return Role::apostrophe;
  if (code == '_') return Role::letter;
  if (code == Character::kInvalid || code == 0x200B) return Role::blank;
  const utf8proc_category_t category = utf8proc_category(code);
  if (category >= UTF8PROC_CATEGORY_MN && category <= UTF8PROC_CATEGORY_ME) return Role::accent;
  if (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_CC) return Role::blank;
  if (category == UTF8PROC_CATEGORY_CF) return Role::invisible;
  const bool is_kana_or_han = (code >= 0x3040 && code <= 0x30FF) || (code >= 0x3400 && code <= 0x9FFF) ||
                              (code >= 0xF900 && code <= 0xFAFF) || (code >= 0x20000 && code <= 0x3FFFF);
  const bool is_letter_or_digit = category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NO;
  return is_letter_or_digit && !is_kana_or_han ? Role::letter : Role::symbol;
}

}  // namespace

WordSplitter::WordSplitter(bool keep_case, bool keep_line_ends, std::function<void(const std::string&)> on_word)
    : keep_case_(keep_case), keep_line_ends_(keep_line_ends), on_word_(std::move(on_word)) {}

void WordSplitter::feed(std::string_view text) {
  while (!text.empty()) {
    const auto [code, bytes] = first_character(text);
    feed_character(code, text.substr(0, bytes));
    text.remove_prefix(bytes);
  }
}

void WordSplitter::feed_character(std::int32_t code, std::string_view bytes) {
  if (state_ == State::in_unknown) {
    if (code == kUnknown[word_.size()]) {
      word_ += bytes;
      if (word_ == kUnknown) finish();
      return;
    }
    emit("<");
    word_.erase(0, 1);
    state_ = word_.empty() ? State::between : State::in_word;
  }
  if (word_.size() >= kLongestWord) finish();

  const Role role = role_of(code);
  if (role == Role::invisible) return;
  if (role == Role::accent && (state_ == State::in_word || state_ == State::after_symbol)) {
    word_ += bytes;
  } else if (role == Role::letter || role == Role::accent) {
    if (state_ == State::after_symbol) finish();
    if (state_ == State::after_apostrophe) word_ += '\'';
    word_ += bytes;
    state_ = State::in_word;
  } else if (role == Role::apostrophe && state_ == State::in_word) {
    state_ = State::after_apostrophe;
  } else {
    finish();
    if (code == '\n' && keep_line_ends_) emit(kLineEnd);
    if (role == Role::blank) return;
    word_ = role == Role::apostrophe ? "'" : bytes;
    state_ = code == '<' ? State::in_unknown : State::after_symbol;
  }
}

void WordSplitter::finish() {
  if (state_ == State::in_unknown && word_ != kUnknown) {
    emit("<");
    word_.erase(0, 1);
  }
  if (!word_.empty()) emit(word_);
  if (state_ == State::after_apostrophe) emit("'");
  word_.clear();
  state_ = State::between;
}

void WordSplitter::emit(std::string_view word) {
  const std::string whole = composed(word);
  on_word_(keep_case_ ? whole : lower_case(whole));
}

}  // namespace tutti::io
