#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "io/import/import.h"
#include "io/import/text/import_text.h"
#include "io/import/text/word_splitter.h"

namespace tutti::io {

// Turns text into ids. A byte is its own id. Words follow the reserved ids, the commonest first.
class Tokenizer {
 public:
  static constexpr std::int32_t kPadding = 0;
  static constexpr std::int32_t kUnknown = 1;

  // With a precedent, its tokens and vocabulary take the place of the options.
  Tokenizer(Import& import, const TokenOptions& options, bool keep_line_ends);
  Tokenizer(const Tokenizer&) = delete;
  Tokenizer& operator=(const Tokenizer&) = delete;

  [[nodiscard]] bool uses_words() const { return options_.words; }

  // While this holds, what is fed is counted and gives no ids.
  [[nodiscard]] bool is_counting() const { return uses_words() && vocabulary_.empty(); }
  void end_counting();

  void feed(std::string_view text);
  void end_text() { splitter_.finish(); }

  // The ids so far. The caller removes those that it has used.
  [[nodiscard]] std::vector<std::int32_t>& ids() { return ids_; }
  [[nodiscard]] const std::vector<std::int32_t>& ids() const { return ids_; }

  hdf5::Writer::Stream& add_dataset(const std::string& name, std::int64_t length);
  void append(hdf5::Writer::Stream& stream, std::span<const std::int32_t> ids);

  // Stores what --like needs, and reports.
  void finish();

 private:
  void on_word(const std::string& word);
  void index_vocabulary();

  Import& import_;
  TokenOptions options_;
  WordSplitter splitter_;
  std::vector<std::string> vocabulary_;
  std::unordered_map<std::string, std::int64_t> words_;  // their counts at first, and then their ids
  std::vector<std::int32_t> ids_;
  std::vector<std::uint8_t> bytes_;
  std::int64_t words_seen_ = 0;
  std::int64_t words_unknown_ = 0;
};

}  // namespace tutti::io
