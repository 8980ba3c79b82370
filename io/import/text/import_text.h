#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "io/import/csv/layout.h"

namespace tutti::io {

class Import;

struct TokenOptions {
  bool words = false;  // or else bytes
  bool keep_case = false;
  std::int64_t vocabulary_size = 50'000;  // with the reserved ids
  std::int64_t min_count = 1;
};

struct TextImport {
  std::vector<std::string> paths;  // files, and folders of them
  std::string encoding;
  bool binary = false;  // whether bytes may come from files that are not text
  TokenOptions tokens;
  std::optional<std::int64_t> context;
};

// For a language model: all the text as one sequence, cut into rows of `tokens`, and `next`, one token later.
void convert(Import& import, const TextImport& request);

struct DocumentImport {
  std::string path;  // a folder with a subfolder for each class, or a table
  CsvOptions format;
  std::vector<std::string> text_columns;
  std::string label_column;
  TokenOptions tokens{.words = true};
  std::optional<std::int64_t> length;
};

// For a classifier: a row of `tokens` for each document, cut or padded to one length, and `labels`.
void convert(Import& import, const DocumentImport& request);

}  // namespace tutti::io
