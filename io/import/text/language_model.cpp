#include "io/files/folder.h"
#include "io/files/text_reader.h"
#include "io/files/unicode.h"
#include "io/import/text/tokenizer.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace tutti::io {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t kDefaultContext = 128;
constexpr const char* kRole = "text file";

// The files of a text, read as one.
class Corpus {
 public:
  Corpus(Import& import, const TextImport& request)
      : import_(import), encoding_(request.encoding), takes_binary_(request.binary) {
    for (const std::string& path : request.paths) {
      if (std::error_code absent; !fs::is_directory(path, absent)) {
        add(path);
        continue;
      }
      for (const std::string& file : files_under(path)) {
        if (!import.is_output(fs::path(path) / file)) add(fs::path(path) / file);
      }
    }
  }

  [[nodiscard]] const std::vector<std::string>& files() const { return files_; }
  [[nodiscard]] const std::vector<std::string>& guessed() const { return guessed_; }

  // `after_piece` runs whenever there may be new ids.
  void feed(Tokenizer& tokenizer, std::string_view stage, const std::function<void()>& after_piece) {
    guessed_.clear();
    double done = 0;
    for (std::size_t i = 0; i < files_.size(); done += sizes_[i++]) {
      const auto feed_piece = [&](std::string_view piece, const InputFile& file) {
        tokenizer.feed(piece);
        after_piece();
        import_.progress(stage, (done + sizes_[i] * file.fraction_read()) / std::max(total_, 1.0));
        return !piece.empty();
      };
      if (tokenizer.uses_words() || !encoding_.empty()) {
        TextReader reader(files_[i], kRole, encoding_);
        while (feed_piece(reader.next(), reader.file())) {
        }
        if (reader.guessed_encoding()) guessed_.push_back(files_[i]);
      } else {
        InputFile file(files_[i], kRole);
        const auto read = [&] { return std::string_view(block_.data(), file.read(block_.data(), block_.size())); };
        std::string_view piece = read();
        if (const std::string_view kind = binary_kind(piece); !kind.empty() && !takes_binary_) {
          reject("{} is {}, not text. Leave it out, or add --binary to take its bytes", file.label(), kind);
        }
        while (feed_piece(piece, file)) piece = read();
      }
      tokenizer.end_text();
      after_piece();
    }
  }

 private:
  void add(const std::string& path) {
    require_readable(path, kRole);
    files_.push_back(path);
    total_ += sizes_.emplace_back(fs::is_regular_file(path) ? static_cast<double>(fs::file_size(path)) : 0);
  }

  Import& import_;
  std::string encoding_;
  bool takes_binary_;
  std::vector<std::string> files_;
  std::vector<std::string> guessed_;
  std::vector<double> sizes_;
  double total_ = 0;
  std::vector<char> block_ = std::vector<char>(std::size_t{1} << 16U);
};

}  // namespace

void convert(Import& import, const TextImport& request) {
  const std::int64_t context =
      request.context.value_or(import.like() ? import.like()->sample_shape("tokens", 1)[0] : kDefaultContext);
  Corpus corpus(import, request);
  Tokenizer tokenizer(import, request.tokens, true);
  if (tokenizer.is_counting()) {
    for (const std::string& file : corpus.files()) require_regular_file(file, kRole);
    corpus.feed(tokenizer, "counting words", [] {});
    tokenizer.end_counting();
  }

  hdf5::Writer::Stream& tokens = tokenizer.add_dataset("tokens", context);
  hdf5::Writer::Stream& next = tokenizer.add_dataset("next", context);
  std::vector<std::int32_t>& ids = tokenizer.ids();
  std::int64_t written = 0;
  corpus.feed(tokenizer, "writing", [&] {
    const std::int64_t count = std::max<std::int64_t>(std::ssize(ids) - 1, 0) / context * context;
    if (count == 0) return;
    tokenizer.append(tokens, std::span(ids).first(count));
    tokenizer.append(next, std::span(ids).subspan(1, count));
    ids.erase(ids.begin(), ids.begin() + count);
    written += count;
  });
  if (written == 0) {
    reject("{}: {} tokens in all, but one sample needs {}. Give more text, or a smaller --context",
           some_of(request.paths), ids.size(), context + 1);
  }
  if (!corpus.guessed().empty()) {
    import.note("not UTF-8, and read as Windows-1252 for want of --encoding: " + some_of(corpus.guessed()));
  }
  import.summarize(fmt::format("{} tokens from {} file{}; the last {} fill no sample",
                               format_count(written + std::ssize(ids)), corpus.files().size(),
                               corpus.files().size() == 1 ? "" : "s", ids.size() - 1));
  tokenizer.finish();
}

}  // namespace tutti::io
