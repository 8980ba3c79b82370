#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "io/files/input_file.h"

namespace tutti::io {

// What a file that starts so is, if not text: "a PNG image". Empty for text.
std::string_view binary_kind(std::string_view start);

// Streams a text file as valid UTF-8 with \n line ends, however it was saved.
class TextReader {
 public:
  // `encoding` is one of iconv's names. If it is empty, a byte-order mark decides; without one, the file is UTF-8
  // unless its first character past ASCII is not, and then it is Windows-1252.
  TextReader(const std::string& path, std::string_view role, const std::string& encoding);

  // The next piece, in whole characters. Empty at the end.
  std::string_view next();

  [[nodiscard]] const InputFile& file() const { return file_; }
  [[nodiscard]] bool guessed_encoding() const { return guessed_; }

 private:
  struct Closer {
    void operator()(void* converter) const;
  };

  void refill();
  void use_encoding(const std::string& name);
  void read_signature();
  bool decode_utf8();
  bool decode_other();
  void tidy();

  InputFile file_;
  std::string encoding_;  // empty while there has been only ASCII
  std::unique_ptr<void, Closer> converter_;
  std::string raw_;
  std::string text_;
  std::int64_t line_ = 1;
  bool at_start_ = true;
  bool at_end_ = false;
  bool after_return_ = false;
  bool guessed_ = false;
};

}  // namespace tutti::io
