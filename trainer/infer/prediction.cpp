#include "trainer/infer/prediction.h"

#include "io/formats/hdf5/writer.h"
#include "runtime/base/stopwatch.h"
#include "runtime/base/text.h"
#include "runtime/comm/take_turns.h"
#include "runtime/math/finite.h"
#include "trainer/infer/data_pass.h"
#include "trainer/infer/prediction_layout.h"
#include "trainer/run/destination.h"

namespace tutti {
namespace {

std::string checked_destination(const SavedRun& run, const PredictionOptions& options, const InferenceData& data) {
  std::vector<std::filesystem::path> inputs = files_read(data.entries(), data.sources());
  std::ranges::move(run.files(), std::back_inserter(inputs));
  prepare_destination(options.out, options.overwrite, inputs);
  return options.out;
}

// Each rank's predictions arrive in order, and go to its own part of the rows.
class PredictionFile {
 public:
  PredictionFile(const InferenceModel& model, const PredictionOptions& options, const InferenceData& data, int ranks)
      : writer_(checked_destination(model.run(), options, data)), on_signal_(writer_.temporary_path()) {
    const std::vector<Head>& heads = model.outputs();
    const auto is_free = [&](const std::string& name) { return std::ranges::count(heads, name, &Head::name) == 0; };
    for (const Head& head : heads) {
      const Shape sample = PredictionLayout(head, data).shape();
      const DType dtype = head.prediction_dtype();
      Dataset& dataset = datasets_.emplace_back(Dataset{dtype, element_count(sample) * size_of(dtype), {}});
      for (int rank = 0; rank < ranks; ++rank) dataset.next_rows.push_back(share_of(data.samples(), rank, ranks).begin);
      writer_.begin_dataset(head.name, concatenate({data.samples()}, sample),
                            dtype == DType::f64 ? io::Element::f64 : io::Element::f32);
      const std::vector<std::string>& classes = head.target.class_names;
      if (!classes.empty() && model.spec().names_outputs && is_free(head.name + "_classes")) {
        writer_.write_texts(head.name + "_classes", classes);
      }
    }
    const Head& first = heads.front();
    const bool has_classes = first.loss.settings.has_accuracy();
    writer_.set_attribute("outputs", has_classes ? (options.probabilities ? "probabilities" : "logits") : "values");
    if (!first.target.class_names.empty() && is_free("classes"))
      writer_.write_texts("classes", first.target.class_names);
    if (is_free("predictions")) writer_.link("predictions", first.name);
  }

  void append(std::size_t output, int rank, std::span<const std::byte> bytes) {
    if (bytes.empty()) return;
    auto& [dtype, sample_bytes, next_rows] = datasets_[output];
    std::int64_t& row = next_rows[rank];
    writer_.write(output, {row, row + static_cast<std::int64_t>(bytes.size() / sample_bytes)}, bytes.data());
    for (std::size_t offset = 0; offset < bytes.size(); offset += sample_bytes, ++row) {
      if (math::all_finite(bytes.subspan(offset, sample_bytes), dtype)) continue;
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
  struct Dataset {
    DType dtype;
    std::size_t sample_bytes;
    std::vector<std::int64_t> next_rows;  // by rank
  };

  io::hdf5::Writer writer_;
  io::RemoveOnSignal on_signal_;
  std::vector<Dataset> datasets_;  // by output
  std::int64_t bad_rows_ = 0;
  std::int64_t first_bad_row_ = 0;
};

// What one rank has of an output.
struct Pending {
  PredictionLayout layout;
  std::vector<std::byte> whole, unsent;
};

}  // namespace

PredictionReport predict_run(const SavedRun& run, const PredictionOptions& options, Communicator& communicator) {
  std::unique_ptr<InferenceModel> model;
  together(communicator, [&] {
    model = std::make_unique<InferenceModel>(run);
    const auto has_classes = [](const Head& head) { return head.loss.settings.has_accuracy(); };
    if (options.probabilities && std::ranges::none_of(model->outputs(), has_classes)) {
      reject("--probabilities needs a model of classes, but this one's loss is {}; remove it", run.spec.losses[0].type);
    }
  });
  const InferenceData data(*model, {options.data, {}, false, std::nullopt}, communicator);
  std::unique_ptr<PredictionFile> file;
  on_first_rank(communicator,
                [&] { file = std::make_unique<PredictionFile>(*model, options, data, communicator.place().ranks); });
  DataPass pass(*model, data, communicator);

  const Stopwatch clock;
  PredictionReport report{data.samples(), {}, 0, model->run().notes};
  std::vector<Pending> outputs;
  for (const Head& head : model->outputs()) {
    outputs.push_back({{head, data}, {}, {}});
    report.datasets.emplace_back(head.name, concatenate({data.samples()}, outputs.back().layout.shape()));
  }
  std::vector<std::byte> parts;
  pass.run(
      [&](std::span<const HeadBatch> batches, std::int64_t tile) {
        for (const Head& head : model->outputs()) {
          const HeadBatch& batch = batches[head.loss.output];
          auto& [layout, whole, unsent] = outputs[head.loss.output];
          parts.resize(batch.samples * element_count(head.shape) * size_of(head.prediction_dtype()));
          head.finish(batch.outputs.data(), batch.samples, options.probabilities, head.prediction_dtype(),
                      parts.data());
          if (!layout.assemble(tile, batch.samples, parts, whole)) continue;
          if (file) file->append(head.loss.output, 0, whole);
          if (!file) unsent.insert(unsent.end(), whole.begin(), whole.end());
        }
      },
      [&](double fraction) {
        for (std::size_t output = 0; output < outputs.size(); ++output) {
          take_turns(communicator, std::exchange(outputs[output].unsent, {}),
                     [&](int rank, std::span<const std::byte> bytes) {
                       if (file) file->append(output, rank, bytes);
                     });
        }
        options.on_progress(fraction);
      });
  data.require_unchanged();
  report.seconds = clock.seconds();
  report.notes.insert(report.notes.end(), pass.notes().begin(), pass.notes().end());
  on_first_rank(communicator, [&] { file->commit(options.overwrite, report.notes); });
  return report;
}

}  // namespace tutti
