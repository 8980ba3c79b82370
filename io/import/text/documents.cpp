#include <algorithm>
#include <array>

#include "io/files/text_reader.h"
#include "io/files/unicode.h"
#include "io/import/class_folders.h"
#include "io/import/csv/label_column.h"
#include "io/import/text/tokenizer.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace tutti::io {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t kDefaultLength = 256;

// Takes the documents twice: once to count their words, and after begin_rows() to write them.
class DocumentWriter {
 public:
  DocumentWriter(Import& import, const DocumentImport& request)
      : import_(import),
        tokenizer_(import, request.tokens, false),
        length_(request.length.value_or(import.like() ? import.like()->sample_shape("tokens", 1)[0] : kDefaultLength)) {
  }

  [[nodiscard]] bool wants_text() const { return tokens_ != nullptr ? !is_overfull() : tokenizer_.is_counting(); }

  void begin_rows() {
    tokenizer_.end_counting();
    tokens_ = &tokenizer_.add_dataset("tokens", length_);
  }

  void feed(std::string_view text) {
    if (wants_text()) tokenizer_.feed(text);
  }

  void end_document() {
    tokenizer_.end_text();
    if (tokens_ == nullptr) return;
    std::vector<std::int32_t>& ids = tokenizer_.ids();
    ++documents_;
    cut_ += is_overfull() ? 1 : 0;
    filled_ += std::min(std::ssize(ids), length_);
    // A row of padding alone has no mean and nothing to attend to.
    if (ids.empty()) ids.push_back(tokenizer_.uses_words() ? Tokenizer::kUnknown : ' ');
    ids.resize(length_, Tokenizer::kPadding);
    tokenizer_.append(*tokens_, ids);
    ids.clear();
  }

  void finish() {
    import_.summarize(
        fmt::format("{} of {} documents were cut to {} tokens; id 0 pads the others, and fills {:.1f}%",
                    format_count(cut_), format_count(documents_), length_,
                    100 - 100 * static_cast<double>(filled_) / static_cast<double>(documents_ * length_)));
    tokenizer_.finish();
  }

 private:
  [[nodiscard]] bool is_overfull() const { return std::ssize(tokenizer_.ids()) > length_; }

  Import& import_;
  Tokenizer tokenizer_;
  std::int64_t length_;
  hdf5::Writer::Stream* tokens_ = nullptr;
  std::int64_t documents_ = 0;
  std::int64_t cut_ = 0;
  std::int64_t filled_ = 0;
};

// Corpora give their texts all sorts of endings, or none, so it is the others that are listed.
bool may_be_text(const std::string& path) {
  constexpr std::array kOthers{".bmp", ".db",  ".doc", ".docx", ".gif", ".h5",  ".jpeg", ".jpg",  ".npy",
                               ".npz", ".odt", ".pdf", ".pkl",  ".png", ".tar", ".xls",  ".xlsx", ".zip"};
  return std::ranges::count(kOthers, lower_case(fs::path(path).extension().string())) == 0;
}

void import_folder(Import& import, const DocumentImport& request, DocumentWriter& documents) {
  if (!request.text_columns.empty() || !request.label_column.empty()) {
    reject("--text and --label choose columns of a table, but '{}' is a folder; leave them out", request.path);
  }
  const ClassFolders folders(import, request.path, "documents", may_be_text);
  std::vector<std::string> guessed;
  std::vector<std::string> empty;
  const auto read_all = [&](std::string_view stage) {
    guessed = empty = {};
    double done = 0;
    for (const ClassFolders::Sample& sample : folders.samples()) {
      TextReader reader(fs::path(request.path) / sample.path, "document", request.format.encoding);
      std::string_view piece = reader.next();
      if (trimmed(piece).empty()) empty.push_back(sample.path);
      for (; !piece.empty() && documents.wants_text(); piece = reader.next()) documents.feed(piece);
      documents.end_document();
      if (reader.guessed_encoding()) guessed.push_back(sample.path);
      import.progress(stage, ++done / static_cast<double>(folders.samples().size()));
    }
  };
  if (documents.wants_text()) read_all("counting words");
  documents.begin_rows();
  read_all("writing");
  if (!guessed.empty()) import.note("not UTF-8, and read as Windows-1252 for want of --encoding: " + some_of(guessed));
  if (!empty.empty()) import.note("documents without text: " + some_of(empty));
  folders.write_labels(folders.samples());
}

void import_table(Import& import, DocumentImport request, DocumentWriter& documents) {
  require_regular_file(request.path, "table or folder");
  const bool inherits_label = import.like() && request.text_columns.empty() && request.label_column.empty();
  if (import.like() && request.text_columns.empty()) request.text_columns = import.like()->texts("text_columns");
  if (inherits_label) request.label_column = import.like()->attribute("label_column");
  if (request.text_columns.empty()) {
    reject("name the columns of '{}' that hold the text and the class, as in --text review --label stars",
           request.path);
  }
  std::vector<std::string> choices = request.text_columns;
  choices.push_back(request.label_column);
  CsvTable table(request.path, request.format, choices, import.listener());
  const std::vector<std::size_t> texts = table.columns(request.text_columns, "--text");
  std::optional<std::size_t> label;
  if (inherits_label && !table.has_column(request.label_column)) request.label_column.clear();
  if (!request.label_column.empty()) label = table.column(request.label_column, "--label");
  if (std::ranges::count(texts, label) > 0) reject("--text and --label choose the same column of '{}'", request.path);

  const auto feed_row = [&](const CsvRow& row) {
    const auto is_empty = [&](std::size_t column) { return row[column].empty(); };
    if (std::ranges::all_of(texts, is_empty)) {
      reject("{}: the cell is empty. Fill it in, or remove the row", table.where(row, texts[0]));
    }
    for (std::size_t i = 0; i < texts.size(); ++i) {
      if (i > 0) documents.feed("\n");
      documents.feed(row[texts[i]]);
    }
    documents.end_document();
  };
  std::optional<LabelColumn> labels;
  if (label) labels.emplace(import, table, *label, false);
  table.for_each_row("checking", [&](const CsvRow& row) {
    feed_row(row);
    if (labels) labels->count(row);
  });

  documents.begin_rows();
  import.writer().write_texts("text_columns", table.names_of(texts));
  if (labels) {
    labels->begin();
  } else {
    import.note("the documents have no classes; to train, name their column with --label");
  }
  table.for_each_row("writing", [&](const CsvRow& row) {
    feed_row(row);
    if (labels) labels->append(row);
  });
}

}  // namespace

void convert(Import& import, const DocumentImport& request) {
  DocumentWriter documents(import, request);
  if (std::error_code absent; fs::is_directory(request.path, absent)) {
    import_folder(import, request, documents);
  } else {
    import_table(import, request, documents);
  }
  documents.finish();
}

}  // namespace tutti::io
