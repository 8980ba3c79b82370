// Predictions as CSV: a row for each sample, with its labels and then its values.

#include <cstring>

#include "io/files/file.h"
#include "io/files/scratch_file.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"
#include "trainer/infer/predict/sink.h"

namespace tutti::predict {
namespace {

constexpr std::int64_t kMostColumns = 100'000;

// A spreadsheet would run a formula even within quotes.
std::string text_cell(std::string text) {
  const bool is_signed = text.starts_with('+') || text.starts_with('-');
  if (text.starts_with('=') || text.starts_with('@') || (is_signed && text.find_first_of("(|!") != std::string::npos)) {
    text.insert(0, "'");
  }
  if (text.find_first_of(",\"\r\n") == std::string::npos && !text.starts_with(' ') && !text.ends_with(' ')) return text;
  std::string quoted = "\"";
  for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

class TableSink : public Sink {
 public:
  TableSink(const std::string& path, const Description& description)
      : contents_(description.root()),
        pending_(path),
        on_signal_(pending_.path()),
        file_(pending_.path()),
        scratch_(std::filesystem::absolute(path).parent_path()) {
    std::int64_t columns = 0;
    for (const std::optional<OutputArray>& array : contents_.outputs) {
      if (!array) reject("the predictions differ in size, so they make no table. Write an HDF5 file");
      outputs_.push_back(*array);
      columns += element_count(array->shape);
    }
    for (const LabelArray& array : contents_.labels) {
      if (array.dimensions[0] != contents_.sample_dimension) continue;
      labels_.push_back(&array);
      columns += element_count(axes_from(array.shape, 1));
    }
    if (columns > kMostColumns) {
      reject("'{}' would have {} columns, and {} is the most. Write an HDF5 file", path, format_count(columns),
             format_count(kMostColumns));
    }
    write_header();
  }

  void write(const Piece& piece, std::span<const std::byte> values) override {
    held_[piece.samples.begin].push_back({piece, scratch_bytes_, values.size()});
    scratch_.append(values.data(), values.size());
    scratch_bytes_ += values.size();
  }

  void commit(bool replace) override {
    for (const auto& [first, pieces] : held_) {
      const Range samples = pieces.front().piece.samples;
      std::vector<std::vector<std::byte>> values;
      values.reserve(outputs_.size());
      for (const OutputArray& array : outputs_) {
        values.emplace_back(samples.size() * element_count(array.shape) * array.value_bytes);
      }
      for (const Held& each : pieces) fetch(each, values[each.piece.output]);
      for (std::int64_t sample = first; sample < samples.end; ++sample) write_row(sample, sample - first, values);
    }
    file_.sync();
    pending_.commit(replace);
  }

 private:
  struct Held {
    Piece piece;
    std::size_t offset, bytes;
  };

  static bool names_its_class(const OutputArray& array) {
    return array.class_axis && std::ssize(array.class_names) >= array.shape[0];
  }

  // NAME, and for each long axis the label or the number of the place.
  [[nodiscard]] std::vector<std::string> columns_of(const std::string& name, std::span<const std::string> dimensions,
                                                    const Shape& shape) const {
    std::vector<std::string> names{name};
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const LabelArray* labels = contents_.find(dimensions[axis]);
      for (const std::string& start : shape[axis] > 1 ? std::exchange(names, {}) : std::vector<std::string>{}) {
        for (std::int64_t place = 0; place < shape[axis]; ++place) {
          names.push_back(start + "_" + (labels != nullptr ? labels->values.text(place) : std::to_string(place)));
        }
      }
    }
    return names;
  }

  void write_header() {
    std::vector<std::string> cells;
    Contents header;
    const auto add = [&](const std::vector<std::string>& names) {
      for (const std::string& name : names) cells.push_back(text_cell(header.claim(name)));
    };
    for (const LabelArray* array : labels_) {
      add(columns_of(array->name, std::span(array->dimensions).subspan(1), axes_from(array->shape, 1)));
    }
    for (const OutputArray& array : outputs_) {
      add(columns_of(array.name, array.dimensions, array.written_shape));
      if (names_its_class(array)) add({array.name + "_class"});
    }
    file_.write(join(cells, ",") + "\n");
  }

  void fetch(const Held& held, std::vector<std::byte>& values) const {
    const Piece& piece = held.piece;
    if (!piece.axis) return scratch_.read(held.offset, values.data(), held.bytes);
    const OutputArray& array = outputs_[piece.output];
    const std::size_t place_bytes = element_count(axes_from(array.shape, *piece.axis + 1)) * array.value_bytes;
    const std::size_t run_bytes = piece.places.size() * place_bytes;
    for (std::size_t run = 0; run < held.bytes / run_bytes; ++run) {
      scratch_.read(held.offset + run * run_bytes,
                    &values[(run * array.shape[*piece.axis] + piece.places.begin) * place_bytes], run_bytes);
    }
  }

  void write_row(std::int64_t sample, std::int64_t row, const std::vector<std::vector<std::byte>>& values) {
    std::string line;
    for (const LabelArray* array : labels_) {
      const std::int64_t width = element_count(axes_from(array->shape, 1));
      for (std::int64_t i = 0; i < width; ++i) line += text_cell(array->values.text(sample * width + i)) + ",";
    }
    for (std::size_t index = 0; const OutputArray& array : outputs_) {
      with_float_type(array.value_bytes == sizeof(double) ? DType::f64 : DType::f32, [&]<class T>(T) {
        const std::int64_t width = element_count(array.shape);
        const std::span numbers(reinterpret_cast<const T*>(values[index++].data()) + row * width, width);
        for (const T number : numbers) fmt::format_to(std::back_inserter(line), "{},", number);
        if (!names_its_class(array)) return;
        line += text_cell(array.class_names[std::ranges::max_element(numbers) - numbers.begin()]) + ",";
      });
    }
    line.back() = '\n';
    file_.write(line);
  }

  const Contents& contents_;
  std::vector<OutputArray> outputs_;
  std::vector<const LabelArray*> labels_;
  io::PendingFile pending_;
  io::RemoveOnSignal on_signal_;
  io::OutputFile file_;
  // The ranks' rows arrive out of order.
  io::ScratchFile scratch_;
  std::size_t scratch_bytes_ = 0;
  std::map<std::int64_t, std::vector<Held>> held_;  // by their first sample
};

}  // namespace

std::unique_ptr<Sink> open_table_sink(const std::string& path, const Description& description) {
  return std::make_unique<TableSink>(path, description);
}

}  // namespace tutti::predict
