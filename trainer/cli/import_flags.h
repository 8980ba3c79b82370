#pragma once

// CLI11 is slow to compile, so this is a header, and only main.cpp includes it.
#include <CLI/CLI.hpp>
#include <charconv>
#include <map>

#include "runtime/base/error.h"
#include "runtime/base/text.h"
#include "trainer/cli/import.h"

// The subcommands of tutti import.
namespace tutti::import_flags {

using Options = std::vector<CLI::Option*>;

inline constexpr std::int64_t kLongestSample = std::int64_t{1} << 24U;

inline CLI::Option* within(std::int64_t least, std::int64_t most, CLI::Option* option) {
  return option->check(CLI::Range(least, most).description(""))->type_name("N");
}

inline CLI::Option* one_of(const std::vector<std::string>& choices, CLI::Option* option) {
  return option->check(CLI::IsMember(choices).description(""))->type_name(join(choices, "|"));
}

inline CLI::Option* list_of(const char* type, CLI::Option* option) {
  return option->type_name(type)->allow_extra_args(false);
}

inline void add_like(CLI::App& app, io::ImportOptions& options, const std::string& what, const Options& replaced) {
  CLI::Option* like = app.add_option("--like", options.like, "Take the " + what + " of this earlier import");
  for (CLI::Option* option : replaced) like->type_name("FILE")->excludes(option);
}

inline void add_encoding(CLI::App& app, std::string& encoding) {
  app.add_option("--encoding", encoding, "As in latin1 or gbk; UTF-8, UTF-16 and Windows-1252 need none")
      ->type_name("NAME");
}

inline void add_table_format(CLI::App& app, io::CsvOptions& format) {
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
  within(
      0, 1 << 30,
      app.add_option("--header-line", format.header_line, "The line of the column names, from 1; 0 if there is none"));
  within(1, 1 << 30, app.add_option("--data-line", format.data_line, "The first line of data"));
  app.add_flag_callback(
      "--no-quotes", [&format] { format.quotes = false; }, "Quotes are ordinary text");
  app.add_flag("--quotes", format.trust_quotes, "Lines in quotes are one cell, even if they look like rows")
      ->excludes("--no-quotes");
  list_of("NAME", app.add_option("--class", format.classes, "A label such as NA that names a class; may be repeated"));
  add_encoding(app, format.encoding);
}

inline Options add_tokens(CLI::App& app, io::TokenOptions& tokens) {
  app.callback([&] {
    for (const char* flag : {"--vocabulary-size", "--min-count", "--keep-case"}) {
      if (app.count(flag) > 0 && !tokens.words) reject("{} is for words; add --tokens words", flag);
    }
  });
  const auto set_kind = [&tokens](const std::string& kind) { tokens.words = kind == "words"; };
  const char* usual_kind = tokens.words ? "Default: words" : "Default: bytes";
  return {one_of({"bytes", "words"}, app.add_option_function<std::string>("--tokens", set_kind, usual_kind)),
          within(3, 1 << 26,
                 app.add_option("--vocabulary-size", tokens.vocabulary_size,
                                "The most ids, with padding and unknown. Default: 50000")),
          within(1, 1 << 30, app.add_option("--min-count", tokens.min_count, "A rarer word is unknown. Default: 1")),
          app.add_flag("--keep-case", tokens.keep_case, "Tell The from the")};
}

inline io::ImageSize parse_size(std::string_view text) {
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

inline void add_csv(CLI::App& app, io::CsvImport& csv, io::ImportOptions& options) {
  app.footer("A column is a name or a number from 1. COLUMNS are as in mass,age or 2:785, and may be repeated.");
  app.add_option("file", csv.path, "The table, gzipped or not")->required();
  app.add_option("--label", csv.label, "The column of classes")->type_name("COLUMN");
  list_of("COLUMNS", app.add_option("--target", csv.targets, "Quantities to predict"))->excludes("--label");
  const Options layout{
      list_of("COLUMNS", app.add_option("--features", csv.features, "The inputs. Default: all the others")),
      list_of("COLUMNS", app.add_option("--categorical", csv.categorical,
                                        "Inputs to store one-hot. Columns of a few words are so anyway")),
      one_of({"float32", "float64", "int32", "uint8"},
             app.add_option("--type", csv.type, "Of the features. Default: float32, or float64 if needed"))};
  list_of("COLUMNS", app.add_option("--ignore", csv.ignored, "Leave these out"));
  app.add_flag("--keep-missing", csv.keep_missing, "Store NaN for empty cells and the likes of NA");
  const auto set_mark = [&csv](const std::string& mark) { csv.format.decimal_mark = mark == "point" ? '.' : ','; };
  one_of({"point", "comma"},
         app.add_option_function<std::string>("--decimal", set_mark, "The decimal mark, in place of the one found"));
  add_table_format(app, csv.format);
  add_like(app, options, "columns and classes", layout);
}

inline void add_numpy(CLI::App& app, io::NumpyImport& numpy) {
  app.add_option("files", numpy.paths, "Each array becomes a dataset of its name")->required();
  list_of("NAME", app.add_option("--array", numpy.arrays, "Take only this array; may be repeated"));
}

inline void add_images(CLI::App& app, io::ImageImport& images, io::ImportOptions& options) {
  app.add_option("folder", images.folder, "Holds the classes' folders")->required();
  const auto set_size = [&images](const std::string& text) { images.size = parse_size(text); };
  const Options layout{
      app.add_option_function<std::string>("--size", set_size, "Resize to this, as in 224 or 96x128")->type_name("HxW"),
      one_of({"crop", "stretch", "pad"}, app.add_option("--fit", images.fit, "For other proportions. Default: crop")),
      one_of({"1", "3"}, app.add_option("--channels", images.channels, "Grey or RGB. Default: 3"))};
  one_of({"8", "16"}, app.add_option("--bits", images.bits, "For each value. Default: 8, or 16 if an image has them"));
  app.add_flag("--skip-damaged", images.skip_damaged, "Leave out images that cannot be read");
  add_like(app, options, "size and classes", layout);
}

inline void add_text(CLI::App& app, io::TextImport& text, io::ImportOptions& options) {
  app.add_option("files", text.paths, "Files, gzipped or not, and folders of them")->required();
  within(1, kLongestSample, app.add_option("--context", text.context, "Tokens in a sample. Default: 128"));
  const Options tokens = add_tokens(app, text.tokens);
  add_encoding(app, text.encoding);
  app.add_flag("--binary", text.binary, "Take the bytes of files that are not text, too");
  add_like(app, options, "vocabulary and context", tokens);
}

inline void add_documents(CLI::App& app, io::DocumentImport& documents, io::ImportOptions& options) {
  app.add_option("source", documents.path, "The folder that holds the classes' folders, or a CSV or TSV file")
      ->required();
  list_of("COLUMNS", app.add_option("--text", documents.text_columns, "A table's text: names, or numbers from 1"));
  app.add_option("--label", documents.label_column, "A table's column of classes")->type_name("COLUMN");
  within(1, kLongestSample,
         app.add_option("--length", documents.length, "Cut or pad to this many tokens. Default: 256"));
  const Options tokens = add_tokens(app, documents.tokens);
  add_table_format(app, documents.format);
  add_like(app, options, "vocabulary, length and classes", tokens);
}

inline void add_idx(CLI::App& app, io::IdxImport& idx) {
  app.add_option("--images", idx.images, "Becomes the dataset 'images'")->type_name("FILE")->required();
  app.add_option("--labels", idx.labels, "Becomes the dataset 'labels'")->type_name("FILE");
}

// The parser writes into `arguments`.
inline void add_formats(CLI::App& command, ImportArguments& arguments) {
  command.require_subcommand(0, 1);
  command.footer("Example: tutti import csv train.csv --label species --out train.h5");
  const auto format = [&](const char* name, const char* description) -> CLI::App& {
    CLI::App& app = *command.add_subcommand(name, description);
    return *app.preparse_callback([&arguments, name](std::size_t /*words*/) { arguments.format = name; });
  };
  io::ImportOptions& options = arguments.options;
  add_csv(*format("csv", "A table in a CSV or TSV file").alias("tsv"), arguments.csv, options);
  add_numpy(*format("numpy", "NumPy's .npy and .npz files").alias("npy")->alias("npz"), arguments.numpy);
  add_images(format("images", "JPEG and PNG files, in a folder for each class"), arguments.images, options);
  add_text(format("text", "Running text, for a language model"), arguments.text, options);
  add_documents(format("documents", "Labelled texts, in a folder for each class or in a table"), arguments.documents,
                options);
  add_idx(format("idx", "IDX files, as of MNIST, gzipped or not"), arguments.idx);
  for (CLI::App* app : command.get_subcommands({})) {
    app->add_option("--out", options.output, "The HDF5 file to write")->type_name("FILE")->required();
    app->add_flag("--overwrite", options.overwrite, "Replace that file if it exists");
    app->add_flag("--compress", options.compress, "Compress its chunks with gzip");
  }
}

}  // namespace tutti::import_flags
