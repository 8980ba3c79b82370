#include "trainer/infer/prediction.h"

#include "io/files/file_list.h"
#include "io/files/same_file.h"
#include "io/formats/hdf5/writer.h"
#include "runtime/base/stopwatch.h"
#include "runtime/base/text.h"
#include "runtime/math/finite.h"
#include "trainer/infer/data_pass.h"
#include "trainer/infer/prediction_layout.h"
#include "trainer/infer/take_turns.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> files_read(const SavedRun& run, const PredictionOptions& options, const InferenceData& data) {
  std::vector<fs::path> files = run.files();
  files.insert(files.end(), options.data.begin(), options.data.end());
  for (const std::string& file : io::expand_files(options.data)) files.emplace_back(file);
  for (const io::Part& part : data.sources().front()->parts())
    files.emplace_back(part.array.file);  // behind a virtual one
  return files;
}

std::string checked_destination(const SavedRun& run, const PredictionOptions& options, const InferenceData& data) {
  const fs::path out = options.out;
  if (!out.has_filename()) reject("--out '{}' names no file", options.out);
  if (std::error_code absent; fs::exists(fs::symlink_status(out, absent))) {
    if (!fs::is_regular_file(out, absent)) {
      reject("--out '{}' is a folder, a device or a broken link; name a new file", options.out);
    }
    for (const fs::path& file : files_read(run, options, data)) {
      if (!io::same_file(file, out)) continue;
      reject("--out '{}' is one of the inputs, which would be lost; name a new file", options.out);
    }
    if (!options.overwrite) reject("'{}' exists. Name another file, or replace it with --overwrite", options.out);
  }
  if (out.has_parent_path()) io::create_folder(out.parent_path());
  return options.out;
}

// Each rank's predictions arrive in order, and go to its own share of the rows.
class PredictionFile {
 public:
  PredictionFile(const InferenceModel& model, const PredictionOptions& options, const InferenceData& data,
                 const Shape& sample, int ranks)
      : writer_(checked_destination(model.run(), options, data)),
        on_signal_(writer_.temporary_path()),
        dtype_(model.prediction_dtype()),
        sample_bytes_(element_count(sample) * size_of(dtype_)) {
    for (int rank = 0; rank < ranks; ++rank) next_rows_.push_back(share_of(data.samples(), rank, ranks).begin);
    const bool has_classes = model.spec().loss.has_accuracy();
    writer_.set_attribute("outputs", has_classes ? (options.probabilities ? "probabilities" : "logits") : "values");
    if (!model.class_names().empty()) writer_.write_texts("classes", model.class_names());
    writer_.begin_dataset("predictions", concatenate({data.samples()}, sample),
                          dtype_ == DType::f64 ? io::Element::f64 : io::Element::f32);
  }

  void append(int rank, std::span<const std::byte> bytes) {
    if (bytes.empty()) return;
    std::int64_t& row = next_rows_[rank];
    writer_.write({row, row + static_cast<std::int64_t>(bytes.size() / sample_bytes_)}, bytes.data());
    for (std::size_t offset = 0; offset < bytes.size(); offset += sample_bytes_, ++row) {
      if (math::all_finite(bytes.subspan(offset, sample_bytes_), dtype_)) continue;
      first_bad_row_ = bad_rows_++ == 0 ? row : std::min(first_bad_row_, row);
    }
  }

  void commit(bool replace, std::vector<std::string>& notes) {
    writer_.commit(replace);
    if (bad_rows_ == 0) return;
    notes.push_back(fmt::format("the predictions hold NaN or infinity in {} of their rows, first in row {}",
                                format_count(bad_rows_), first_bad_row_));
  }

 private:
  io::hdf5::Writer writer_;
  io::RemoveOnSignal on_signal_;
  DType dtype_;
  std::size_t sample_bytes_;
  std::vector<std::int64_t> next_rows_;  // by rank
  std::int64_t bad_rows_ = 0;
  std::int64_t first_bad_row_ = 0;
};

}  // namespace

PredictionReport predict_run(const SavedRun& run, const PredictionOptions& options, Communicator& communicator) {
  std::unique_ptr<InferenceModel> model;
  together(communicator, [&] {
    if (options.probabilities && !run.spec.loss.has_accuracy()) {
      reject("--probabilities needs a model of classes, but this one's loss is {}; remove it", run.spec.loss_name);
    }
    model = std::make_unique<InferenceModel>(run);
  });
  const InferenceData data(*model, {{options.data}, std::nullopt}, communicator);
  const PredictionLayout layout(*model, data);
  std::unique_ptr<PredictionFile> file;
  on_first_rank(communicator, [&] {
    file = std::make_unique<PredictionFile>(*model, options, data, layout.shape(), communicator.place().ranks);
  });
  DataPass pass(*model, data, communicator);

  const Stopwatch clock;
  const DType dtype = model->prediction_dtype();
  std::vector<std::byte> parts;
  std::vector<std::byte> whole;
  std::vector<std::byte> unsent;
  pass.run(
      [&](const OutputBatch& batch) {
        parts.resize(batch.samples * element_count(model->output_shape()) * size_of(dtype));
        model->finish(batch.outputs.data(), batch.samples, options.probabilities, dtype, parts.data());
        if (!layout.assemble(batch.tile, batch.samples, parts, whole)) return;
        if (file) return file->append(0, whole);
        unsent.insert(unsent.end(), whole.begin(), whole.end());
      },
      [&](double fraction) {
        take_turns(communicator, unsent, [&](int rank, std::span<const std::byte> bytes) {
          if (file) file->append(rank, bytes);
        });
        unsent.clear();
        options.on_progress(fraction);
      });

  data.require_unchanged();
  PredictionReport report{concatenate({data.samples()}, layout.shape()), clock.seconds(), model->run().notes};
  report.notes.insert(report.notes.end(), pass.notes().begin(), pass.notes().end());
  on_first_rank(communicator, [&] { file->commit(options.overwrite, report.notes); });
  return report;
}

}  // namespace tutti
