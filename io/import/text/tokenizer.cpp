#include "io/import/text/tokenizer.h"

#include <algorithm>

#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace tutti::io {
namespace {

constexpr std::size_t kMostDistinctWords = std::size_t{1} << 26U;

TokenOptions completed(const Import& import, TokenOptions options) {
  if (!import.like()) return options;
  options.words = import.like()->attribute("tokens") == "words";
  options.keep_case = import.like()->attribute("case") == "kept";
  return options;
}

}  // namespace

Tokenizer::Tokenizer(Import& import, const TokenOptions& options, bool keep_line_ends)
    : import_(import),
      options_(completed(import, options)),
      splitter_(options_.keep_case, keep_line_ends, [this](const std::string& word) { on_word(word); }) {
  if (!import.like() || !uses_words()) return;
  vocabulary_ = import.like()->texts("vocabulary");
  if (vocabulary_.size() <= kUnknown) import.like()->reject_as_changed("vocabulary");
  index_vocabulary();
}

void Tokenizer::index_vocabulary() {
  words_ = {};
  for (std::size_t id = 0; id < vocabulary_.size(); ++id) words_.emplace(vocabulary_[id], id);
}

void Tokenizer::on_word(const std::string& word) {
  if (is_counting()) {
    ++words_[word];
    if (words_.size() <= kMostDistinctWords) return;
    reject("the text has more than {} different words, the limit. Import a part first, and the whole with --like",
           format_count(kMostDistinctWords));
  }
  const auto found = words_.find(word);
  ids_.push_back(found == words_.end() ? kUnknown : static_cast<std::int32_t>(found->second));
  ++words_seen_;
  words_unknown_ += ids_.back() == kUnknown ? 1 : 0;
}

void Tokenizer::end_counting() {
  if (!is_counting()) return;
  std::vector<std::pair<std::int64_t, std::string_view>> ranked;
  for (const auto& [word, count] : words_) {
    if (count >= options_.min_count && word != WordSplitter::kUnknown) ranked.emplace_back(-count, word);
  }
  std::ranges::sort(ranked);
  vocabulary_ = {"<pad>", std::string(WordSplitter::kUnknown)};
  for (const auto& [unused, word] : ranked) {
    if (std::ssize(vocabulary_) < options_.vocabulary_size) vocabulary_.emplace_back(word);
  }
  index_vocabulary();
}

void Tokenizer::feed(std::string_view text) {
  if (uses_words()) {
    splitter_.feed(text);
    return;
  }
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(text.data());
  ids_.insert(ids_.end(), bytes, bytes + text.size());
}

hdf5::Writer::Stream& Tokenizer::add_dataset(const std::string& name, std::int64_t length) {
  return import_.add_dataset(name, {length},
                             uses_words() ? StoredType::of<std::int32_t>() : StoredType::of<std::uint8_t>());
}

void Tokenizer::append(hdf5::Writer::Stream& stream, std::span<const std::int32_t> ids) {
  if (uses_words()) {
    stream.append(ids);
    return;
  }
  bytes_.assign(ids.begin(), ids.end());
  stream.append(bytes_);
}

void Tokenizer::finish() {
  import_.writer().set_attribute("tokens", uses_words() ? "words" : "bytes");
  if (!uses_words()) {
    import_.summarize("tokens are bytes, so the embedding needs 256 rows");
    return;
  }
  import_.writer().set_attribute("case", options_.keep_case ? "kept" : "lowered");
  import_.writer().write_texts("vocabulary", vocabulary_);
  import_.summarize(fmt::format(
      "tokens are words, and the embedding needs {} rows: 0 is padding, and 1 any unknown word ({:.2f}% of {} words)",
      vocabulary_.size(), 100.0 * static_cast<double>(words_unknown_) / std::max(1.0, static_cast<double>(words_seen_)),
      format_count(words_seen_)));
}

}  // namespace tutti::io
