#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "io/files/encoding.h"
#include "io/files/input_file.h"

namespace tutti::io {

// What a file that starts so is, if not text: "a PNG image". Empty for text.
std::string_view binary_kind(std::string_view start);

// Streams a text file as valid UTF-8 with \n line ends, however it was saved.
class TextReader {
 public:
  // `encoding` is one of iconv's names. If it is empty, a file that is not Unicode is Windows-1252.
  TextReader(const std::string& path, std::string_view role, std::string encoding);

  // The next piece, in whole characters. Empty at the end.
  std::string_view next();

  [[nodiscard]] const InputFile& file() const { return file_; }
  [[nodiscard]] bool guessed_encoding() const { return guessed_; }

 private:
  void refill();
  void choose_encoding();
  bool decode();
  void tidy();

  InputFile file_;
  std::string encoding_;  // empty while there has been only ASCII
  std::optional<Decoder> decoder_;
  std::string raw_;
  std::string text_;
  std::int64_t line_ = 1;
  bool at_start_ = true;
  bool at_end_ = false;
  bool after_return_ = false;
  bool guessed_ = false;
};

}  // namespace tutti::io
