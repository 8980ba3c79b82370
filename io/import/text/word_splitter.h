#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace tutti::io {

// Cuts text into words: runs of letters and digits, with apostrophes inside them. Any other visible character is a word
// of its own, as is each character of the scripts that Chinese and Japanese write without spaces.
class WordSplitter {
 public:
  static constexpr std::string_view kUnknown = "<unk>";  // kept whole, because corpora such as WikiText hold it
  static constexpr std::string_view kLineEnd = "<eol>";

  WordSplitter(bool keep_case, bool keep_line_ends, std::function<void(const std::string&)> on_word);

  // Whole characters. A word may continue in the next piece.
  void feed(std::string_view text);
  void finish();

 private:
  enum class State : std::uint8_t { between, in_word, after_apostrophe, after_symbol, in_unknown };

  void feed_character(std::int32_t code, std::string_view bytes);
  void emit(std::string_view word);

  bool keep_case_;
  bool keep_line_ends_;
  std::function<void(const std::string&)> on_word_;
  State state_ = State::between;
  std::string word_;
};

}  // namespace tutti::io
