#pragma once

// CLI11 is slow to compile, so this is a header, and only main.cpp includes it.
#include <CLI/CLI.hpp>
#include <charconv>
#include <map>

#include "runtime/base/error.h"
#include "runtime/base/text.h"
#include "trainer/cli/import.h"

namespace tutti {

// The subcommands of tutti import. The parser writes into this object.
class ImportFlags {
 public:
  explicit ImportFlags(CLI::App& command) : command_(command) {
    command.require_subcommand(0, 1);
    command.footer("Example: tutti import csv train.csv --label species --out train.h5");
    add_csv();
    add_numpy();
    add_images();
    add_text();
    add_documents();
    add_idx();
  }
  ImportFlags(const ImportFlags&) = delete;
  ImportFlags& operator=(const ImportFlags&) = delete;

  [[nodiscard]] bool parsed() const { return command_.parsed(); }

  [[nodiscard]] ImportArguments arguments() const {
    if (command_.get_subcommands().empty()) {
      reject("name a format: csv, numpy, images, text, documents or idx. See tutti import --help");
    }
    const CLI::App& format = *command_.get_subcommands()[0];
    const std::string& name = format.get_name();
    if (name == "csv") return {name, {csv_.path}, options_, csv_};
    if (name == "numpy") return {name, numpy_.paths, options_, numpy_};
    if (name == "images") return {name, {images_.folder}, options_, images_};
    if (name == "idx") return {name, {idx_.images, idx_.labels}, options_, idx_};
    for (const char* flag : {"--vocabulary-size", "--min-count", "--keep-case"}) {
      if (format.count(flag) > 0 && !(name == "text" ? text_.tokens : documents_.tokens).words) {
        reject("{} is for words; add --tokens words", flag);
      }
    }
    if (name == "text") return {name, text_.paths, options_, text_};
    return {name, {documents_.path}, options_, documents_};
  }

 private:
  using Options = std::vector<CLI::Option*>;

  static constexpr std::int64_t kLongestSample = std::int64_t{1} << 24U;

  static CLI::Option* add_number(CLI::App& app, const std::string& flag, const std::string& help, std::int64_t least,
                                 std::int64_t most, const std::function<void(const std::int64_t&)>& set) {
    return app.add_option_function(flag, set, help)->check(CLI::Range(least, most).description(""))->type_name("N");
  }

  static CLI::Option* add_choice(CLI::App& app, const std::string& flag, const std::string& help,
                                 const std::vector<std::string>& choices,
                                 const std::function<void(const std::string&)>& set) {
    return app.add_option_function(flag, set, help)
        ->check(CLI::IsMember(choices).description(""))
        ->type_name(join(choices, "|"));
  }

  static CLI::Option* add_list(CLI::App& app, const std::string& flag, std::vector<std::string>& list,
                               const std::string& type, const std::string& help) {
    return app.add_option(flag, list, help)->type_name(type)->allow_extra_args(false);
  }

  void add_output(CLI::App& app) {
    app.add_option("--out", options_.output, "The HDF5 file to write")->type_name("FILE")->required();
    app.add_flag("--overwrite", options_.overwrite, "Replace that file if it exists");
    app.add_flag("--compress", options_.compress, "Compress its chunks with gzip");
  }

  void add_like(CLI::App& app, const std::string& what, const Options& replaced) {
    CLI::Option* like = app.add_option("--like", options_.like, "Take the " + what + " of this earlier import");
    for (CLI::Option* option : replaced) like->type_name("FILE")->excludes(option);
  }

  static void add_encoding(CLI::App& app, std::string& encoding) {
    app.add_option("--encoding", encoding, "As in latin1 or gbk; UTF-8, UTF-16 and Windows-1252 need none")
        ->type_name("NAME");
  }

  static void add_table_format(CLI::App& app, io::CsvOptions& format) {
    const auto set_separator = [&format](const std::string& text) {
      const std::map<std::string, char> names{
          {"comma", ','}, {"semicolon", ';'}, {"tab", '\t'}, {"\\t", '\t'}, {"space", ' '}};
      if (!names.contains(text) && (text.size() != 1 || text.find_first_of("\"\r\n") == 0)) {
        throw CLI::ValidationError("--separator", "give one character, or comma, semicolon, tab or space");
      }
      format.separator = names.contains(text) ? names.at(text) : text[0];
    };
    app.add_option_function<std::string>("--separator", set_separator,
                                         "A character, tab or space, in place of the one found")
        ->type_name("CHAR");
    add_number(app, "--header-line", "The line of the column names, from 1; 0 if there is none", 0, 1 << 30,
               [&format](std::int64_t line) { format.header_line = line; });
    add_number(app, "--data-line", "The first line of data", 1, 1 << 30,
               [&format](std::int64_t line) { format.data_line = line; });
    CLI::Option* no_quotes = app.add_flag_callback(
        "--no-quotes", [&format] { format.quotes = false; }, "Quotes are ordinary text");
    app.add_flag("--quotes", format.trust_quotes, "Lines in quotes are one cell, even if they look like rows")
        ->excludes(no_quotes);
    add_list(app, "--class", format.classes, "NAME", "A label such as NA that names a class; may be repeated");
    add_encoding(app, format.encoding);
  }

  static Options add_tokens(CLI::App& app, io::TokenOptions& tokens) {
    return {add_choice(app, "--tokens", tokens.words ? "Default: words" : "Default: bytes", {"bytes", "words"},
                       [&tokens](const std::string& kind) { tokens.words = kind == "words"; }),
            add_number(app, "--vocabulary-size", "The most ids, with padding and unknown. Default: 50000", 3, 1 << 26,
                       [&tokens](std::int64_t size) { tokens.vocabulary_size = size; }),
            add_number(app, "--min-count", "A rarer word is unknown. Default: 1", 1, 1 << 30,
                       [&tokens](std::int64_t count) { tokens.min_count = count; }),
            app.add_flag("--keep-case", tokens.keep_case, "Tell The from the")};
  }

  static io::ImageSize parse_size(std::string_view text) {
    const auto side = [](std::string_view digits) {
      std::int64_t pixels = 0;
      if (std::from_chars(digits.begin(), digits.end(), pixels).ptr != digits.end() || pixels < 1 || pixels > 32768) {
        throw CLI::ValidationError("--size", "give 224 or HEIGHTxWIDTH, from 1 to 32768 pixels");
      }
      return pixels;
    };
    const std::size_t cross = text.find_first_of("xX");
    return {side(text.substr(0, cross)), side(cross == std::string_view::npos ? text : text.substr(cross + 1))};
  }

  void add_csv() {
    CLI::App& app = *command_.add_subcommand("csv", "A table of numbers in a CSV or TSV file")->alias("tsv");
    app.footer("A column is a name or a number from 1. COLUMNS are as in mass,age or 2:785, and may be repeated.");
    app.add_option("file", csv_.path, "The table, gzipped or not")->required();
    CLI::Option* label = app.add_option("--label", csv_.label, "The column of classes")->type_name("COLUMN");
    add_list(app, "--target", csv_.targets, "COLUMNS", "Quantities to predict")->excludes(label);
    const Options layout{
        add_list(app, "--features", csv_.features, "COLUMNS", "The inputs. Default: all the others"),
        add_choice(app, "--type", "Of the features. Default: float32, or float64 if needed",
                   {"float32", "float64", "int32", "uint8"}, [this](const std::string& type) { csv_.type = type; })};
    add_list(app, "--ignore", csv_.ignored, "COLUMNS", "Leave these out");
    app.add_flag("--keep-missing", csv_.keep_missing, "Store NaN for empty cells and the likes of NA");
    add_choice(app, "--decimal", "The decimal mark, in place of the one found", {"point", "comma"},
               [this](const std::string& mark) { csv_.format.decimal_mark = mark == "point" ? '.' : ','; });
    add_table_format(app, csv_.format);
    add_like(app, "columns and classes", layout);
    add_output(app);
  }

  void add_numpy() {
    CLI::App& app = *command_.add_subcommand("numpy", "NumPy's .npy and .npz files")->alias("npy")->alias("npz");
    app.add_option("files", numpy_.paths, "Each array becomes a dataset of its name")->required();
    add_list(app, "--array", numpy_.arrays, "NAME", "Take only this array; may be repeated");
    add_output(app);
  }

  void add_images() {
    CLI::App& app = *command_.add_subcommand("images", "JPEG and PNG files, in a folder for each class");
    app.add_option("folder", images_.folder, "Holds the classes' folders")->required();
    const auto set_size = [this](const std::string& text) { images_.size = parse_size(text); };
    const Options layout{app.add_option_function<std::string>("--size", set_size, "Resize to this, as in 224 or 96x128")
                             ->type_name("HxW"),
                         add_choice(app, "--fit", "For other proportions. Default: crop", {"crop", "stretch", "pad"},
                                    [this](const std::string& fit) { images_.fit = fit; }),
                         add_choice(app, "--channels", "Grey or RGB. Default: 3", {"1", "3"},
                                    [this](const std::string& count) { images_.channels = std::stoi(count); })};
    add_choice(app, "--bits", "For each value. Default: 8, or 16 if an image has them", {"8", "16"},
               [this](const std::string& count) { images_.bits = std::stoi(count); });
    app.add_flag("--skip-damaged", images_.skip_damaged, "Leave out images that cannot be read");
    add_like(app, "size and classes", layout);
    add_output(app);
  }

  void add_text() {
    CLI::App& app = *command_.add_subcommand("text", "Running text, for a language model");
    app.add_option("files", text_.paths, "Files, gzipped or not, and folders of them")->required();
    add_number(app, "--context", "Tokens in a sample. Default: 128", 1, kLongestSample,
               [this](std::int64_t tokens) { text_.context = tokens; });
    const Options tokens = add_tokens(app, text_.tokens);
    add_encoding(app, text_.encoding);
    app.add_flag("--binary", text_.binary, "Take the bytes of files that are not text, too");
    add_like(app, "vocabulary and context", tokens);
    add_output(app);
  }

  void add_documents() {
    CLI::App& app = *command_.add_subcommand("documents", "Labelled texts, in a folder for each class or in a table");
    app.add_option("source", documents_.path, "The folder that holds the classes' folders, or a CSV or TSV file")
        ->required();
    add_list(app, "--text", documents_.text_columns, "COLUMNS", "A table's text: names, or numbers from 1");
    app.add_option("--label", documents_.label_column, "A table's column of classes")->type_name("COLUMN");
    add_number(app, "--length", "Cut or pad to this many tokens. Default: 256", 1, kLongestSample,
               [this](std::int64_t tokens) { documents_.length = tokens; });
    const Options tokens = add_tokens(app, documents_.tokens);
    add_table_format(app, documents_.format);
    add_like(app, "vocabulary, length and classes", tokens);
    add_output(app);
  }

  void add_idx() {
    CLI::App& app = *command_.add_subcommand("idx", "IDX files, as of MNIST, gzipped or not");
    app.add_option("--images", idx_.images, "Becomes the dataset 'images'")->type_name("FILE")->required();
    app.add_option("--labels", idx_.labels, "Becomes the dataset 'labels'")->type_name("FILE");
    add_output(app);
  }

  CLI::App& command_;
  io::ImportOptions options_;
  io::CsvImport csv_;
  io::NumpyImport numpy_;
  io::ImageImport images_;
  io::TextImport text_;
  io::DocumentImport documents_;
  io::IdxImport idx_;
};

}  // namespace tutti
