// libFuzzer's entry to the parsers. Each must read its input or reject it: any other exception is a finding.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <map>

#include "io/files/unicode.h"
#include "io/import/arrays/array_reader.h"
#include "io/import/arrays/zip_archive.h"
#include "io/import/csv/number_reader.h"
#include "io/import/images/resize.h"
#include "io/import/listener.h"
#include "io/import/number.h"
#include "io/import/text/word_splitter.h"
#include "io/samples/slices.h"
#include "io/weights/safetensors.h"
#include "runtime/base/error.h"

namespace tutti::io {
namespace {

void expect(bool holds, const char* promise) {
  if (!holds) fail("broken promise: {}", promise);
}

// The path of a file in memory that holds the input.
std::string as_file(std::string_view input) {
  static const int descriptor = memfd_create("input", 0);
  expect(ftruncate(descriptor, 0) == 0 && pwrite(descriptor, input.data(), input.size(), 0) == std::ssize(input),
         "the input can be stored");
  return fmt::format("/proc/self/fd/{}", descriptor);
}

struct Silence : ImportListener {
  void on_progress(std::string_view, double) override {}
  void on_note(const std::string&) override {}
};

// The first byte chooses the flags.
void fuzz_csv(std::string_view input) {
  const auto flag = [bits = input.empty() ? 0U : static_cast<unsigned char>(input[0])](unsigned bit) {
    return (bits >> bit & 1U) != 0;
  };
  CsvOptions options;
  options.quotes = !flag(0);
  if (flag(1)) options.header_line = flag(2) ? 2 : 0;
  if (flag(3)) options.data_line = 3;
  if (flag(4)) options.separator = ' ';
  options.keeps_empty_rows = flag(6);
  const std::vector<std::string> choices(flag(5) ? 1 : 0, "a:b,1");
  Silence silence;
  CsvTable table(as_file(input.substr(input.empty() ? 0 : 1)), options, choices, silence);
  const std::size_t width = table.layout().columns.size();
  for (const std::size_t column : table.columns(choices, "--features")) expect(column < width, "columns exist");
  CsvNumberReader numbers(table, flag(6));
  table.for_each_row("", [&](const CsvRow& row) {
    for (std::size_t column = 0; column + 1 < width; ++column) fits_float(numbers.survey(row, column));
  });
  numbers.end_survey(silence);
  table.for_each_row("", [&](const CsvRow& row) {
    for (std::size_t column = 0; column + 1 < width; ++column) static_cast<void>(numbers.read(row, column));
  });
}

void fuzz_words(std::string_view input) {
  TextReader reader(as_file(input), "text file", "");
  WordSplitter splitter(false, true, [](const std::string& word) {
    expect(!word.empty() && word.find('\0') == std::string::npos, "a word can be stored");
    expect(printable(word).find('\x1b') == std::string::npos, "text is safe to print");
  });
  for (std::string_view piece = reader.next(); !piece.empty(); piece = reader.next()) splitter.feed(piece);
  splitter.finish();
}

void read_values(ByteSource& source, const ArrayHeader& header) {
  check_array(source, header);
  std::size_t bytes = 0;
  read_array(source, header, std::filesystem::temp_directory_path(),
             [&](std::span<const std::byte> values, double) { bytes += values.size(); });
  expect(bytes == element_count(header.shape) * header.type.bytes, "an array fills its shape");
}

void fuzz_idx(std::string_view input) {
  InputFile file(as_file(input), "IDX file");
  read_values(file, read_idx_header(file));
}

void fuzz_npy(std::string_view input) {
  InputFile file(as_file(input), "NumPy file");
  read_values(file, read_npy_header(file));
}

void fuzz_npz(std::string_view input) {
  const ZipArchive archive(as_file(input));
  for (std::size_t index = 0; index < archive.names().size(); ++index) {
    const std::unique_ptr<ByteSource> member = archive.open(index);
    read_values(*member, read_npy_header(*member));
  }
}

void fuzz_images(std::string_view input) {
  const Bitmap image = read_image(as_file(input), 6);
  for (const ImageFit fit : {ImageFit::crop, ImageFit::stretch, ImageFit::pad}) {
    for (const float value : resize(image, {3, 5}, fit))
      expect(std::abs(value) < 2 * Bitmap::kWhite, "pixels are sane");
  }
}

void fuzz_safetensors(std::string_view input) {
  SafetensorsReader reader(as_file(input));
  for (const auto& [name, entry] : reader.entries()) {
    expect(std::ssize(reader.read(name)) == element_count(entry.shape), "a tensor fills its shape");
  }
}

void fuzz_slices(std::string_view input) {
  const Shape shape{7, 1, kMaxElements / 7};
  const std::vector<AxisPick> picks = apply_slices(parse_slices(input), shape);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const AxisPick& pick = picks.at(axis);
    const std::int64_t last = pick.first + (pick.count - 1) * pick.step;
    expect(pick.count > 0 && std::min(pick.first, last) >= 0 && std::max(pick.first, last) < shape[axis],
           "a slice stays inside its axis");
  }
}

auto chosen_target() {
  const std::map<std::string, void (*)(std::string_view)> targets{
      {"csv", fuzz_csv}, {"words", fuzz_words},   {"idx", fuzz_idx},       {"npy", fuzz_npy},
      {"npz", fuzz_npz}, {"images", fuzz_images}, {"slices", fuzz_slices}, {"safetensors", fuzz_safetensors}};
  const char* name = std::getenv("TUTTI_FUZZ_TARGET");
  return targets.at(name == nullptr ? "" : name);
}

}  // namespace
}  // namespace tutti::io

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  static const auto target = tutti::io::chosen_target();
  try {
    target({data, size});
  } catch (const tutti::InputError& error) {
    tutti::io::expect(*error.what() != 0, "a refusal says why");
  }
  return 0;
}
