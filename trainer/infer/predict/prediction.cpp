#include "trainer/infer/predict/prediction.h"

#include <cstring>

#include "runtime/base/stopwatch.h"
#include "runtime/base/text.h"
#include "runtime/comm/collect.h"
#include "runtime/math/finite.h"
#include "trainer/infer/predict/blend.h"
#include "trainer/infer/predict/rollout.h"
#include "trainer/infer/predict/sink.h"
#include "trainer/run/destination.h"

namespace tutti {
namespace predict {
namespace {

constexpr double kUsualOverlap = 0.5;

// They follow the model's own outputs.
void add_layers(const std::vector<std::string>& layers, ModelSpec& model) {
  if (model.file && !layers.empty()) model.file = model.file->with_layers(layers);
  for (const std::string& layer : layers) {
    if (std::ranges::count(layers, layer) > 1) reject("--layer names '{}' twice", layer);
    model.outputs.push_back({layer, "--layer"});
  }
}

void check_options(const InferenceModel& model, const PredictionOptions& options) {
  const auto has_classes = [](const Head& head) { return head.loss.settings.has_accuracy(); };
  if (options.probabilities && std::ranges::none_of(model.outputs(), has_classes)) {
    reject("--probabilities needs a model of classes, but this one's loss is {}; remove it",
           model.spec().losses[0].type);
  }
  if (options.overlap && !model.spec().data.rules_for_other_files().patches) {
    reject("--overlap is for a model that was trained on data.patches; remove it");
  }
}

// On rank 0.
class PredictionFile {
 public:
  PredictionFile(const InferenceModel& model, const InferenceData& data, const std::vector<Output>& outputs,
                 const PredictionOptions& options, RolloutSteps rollout)
      : outputs_(outputs), description_(model, data, outputs, rollout, options.kept), is_bad_(description_.samples()) {
    std::vector<std::filesystem::path> inputs = files_read(data.entries(), data.sources());
    std::ranges::move(model.run().files(), std::back_inserter(inputs));
    for (const std::string& name : options.kept) {
      if (const auto files = data.files_named_for(name); !files.empty()) {
        std::ranges::move(files_read({files}, {}), std::back_inserter(inputs));
      }
    }
    prepare_destination(options.out, options.overwrite, inputs);
    const bool has_classes = outputs.front().head.loss.settings.has_accuracy();
    const char* kind = has_classes ? (options.probabilities ? "probabilities" : "logits") : "values";
    sink_ = extension_of(options.out) == ".csv"
                ? open_table_sink(options.out, description_)
                : open_array_sink(options.out, description_, outputs, kind, model.spec().names_outputs);
  }

  void write(const Piece& piece, std::span<const std::byte> values) {
    sink_->write(piece, values);
    const std::size_t bytes = values.size() / piece.samples.size();
    const DType dtype = outputs_[piece.output].head.prediction_dtype();
    for (std::int64_t row = 0; row < piece.samples.size(); ++row) {
      if (!math::all_finite(values.subspan(row * bytes, bytes), dtype)) is_bad_[piece.samples.begin + row] = true;
    }
  }

  void commit(bool replace, PredictionReport& report) {
    sink_->commit(replace);
    for (std::size_t index = 0; const std::optional<OutputArray>& array : description_.root().outputs) {
      const std::string& name = outputs_[index++].head.name;
      report.datasets.push_back(
          array ? fmt::format("{} of shape {}", name, to_string(concatenate({report.samples}, array->written_shape)))
                : fmt::format("{} for each of {} samples, as samples/N/{}", name, format_count(report.samples), name));
    }
    std::ranges::copy(description_.notes(), std::back_inserter(report.notes));
    if (const auto bad = std::count(is_bad_.begin(), is_bad_.end(), true); bad > 0) {
      report.notes.push_back(fmt::format("the predictions hold NaN or infinity in {} of their rows, first in row {}",
                                         format_count(bad),
                                         std::find(is_bad_.begin(), is_bad_.end(), true) - is_bad_.begin()));
    }
  }

 private:
  const std::vector<Output>& outputs_;
  Description description_;
  std::vector<bool> is_bad_;
  std::unique_ptr<Sink> sink_;
};

// Turns one rank's outputs into pieces of the file, and gets them to rank 0.
class Collector {
 public:
  Collector(const std::vector<Output>& outputs, const InferenceData& data, const PredictionOptions& options,
            PredictionFile* file)
      : outputs_(outputs),
        options_(options),
        file_(file),
        first_sample_(data.own_samples().begin),
        whole_(outputs.size()) {
    const io::Source& source = *data.sources().front();
    for (std::size_t index = 0; source.samples().rules.patches && index < outputs.size(); ++index) {
      blends_.emplace_back(outputs[index], source, options.overlap.value_or(kUsualOverlap), first_sample_);
    }
  }

  void add(std::span<const HeadBatch> batches, std::int64_t tile) {
    for (std::size_t index = 0; index < outputs_.size(); ++index) {
      const Head& head = outputs_[index].head;
      const HeadBatch& batch = batches[outputs_[index].index];
      parts_.resize(batch.samples * element_count(head.shape) * outputs_[index].value_bytes());
      head.finish(batch.outputs.data(), batch.samples, options_.probabilities && blends_.empty(),
                  head.prediction_dtype(), parts_.data());
      if (!outputs_[index].layout.assemble(tile, batch.samples, parts_, whole_[index])) continue;
      if (!blends_.empty()) {
        blend(index, batch.samples);
        continue;
      }
      const std::int64_t first = first_sample_ + batch.first;
      const auto axis = options_.rollout > 0 ? std::optional<std::size_t>(0) : std::nullopt;
      hand_on({index, {first, first + batch.samples}, axis, {batch.round, batch.round + 1}}, whole_[index]);
    }
  }

  // Collective.
  void send(Communicator& communicator) {
    collect_on_first_rank(communicator, std::exchange(unsent_, {}), [&](std::span<const std::byte> bytes) {
      while (!bytes.empty()) {
        Header header;
        std::memcpy(&header, bytes.data(), sizeof header);
        file_->write(header.piece, bytes.subspan(sizeof header, header.bytes));
        bytes = bytes.subspan(sizeof header + round_up(header.bytes, sizeof(double)));
      }
    });
  }

 private:
  struct Header {
    Piece piece;
    std::size_t bytes = 0;
  };

  // The logits are blended, so that the probabilities are those of the logits that the same command would write.
  void blend(std::size_t index, std::int64_t tiles) {
    Head head = outputs_[index].head;
    head.dtype = DType::f64;
    head.normalisation = {};
    const DType dtype = outputs_[index].head.prediction_dtype();
    const Blend::Emit emit = [&](Piece piece, const Shape& shape, std::span<const double> values) {
      piece.output = index;
      head.shape = shape;
      parts_.resize(values.size() * size_of(dtype));
      head.finish(std::as_bytes(values).data(), 1, options_.probabilities, dtype, parts_.data());
      hand_on(piece, parts_);
    };
    with_float_type(dtype, [&]<class T>(T) {
      const std::int64_t length = element_count(outputs_[index].layout.shape());
      for (std::int64_t tile = 0; tile < tiles; ++tile) {
        blends_[index].add(reinterpret_cast<const T*>(whole_[index].data()) + tile * length, emit);
      }
    });
  }

  void hand_on(const Piece& piece, std::span<const std::byte> values) {
    if (file_ != nullptr) return file_->write(piece, values);
    const Header header{piece, values.size()};
    const std::size_t start = unsent_.size();
    unsent_.resize(start + sizeof header + round_up(values.size(), sizeof(double)));
    std::memcpy(&unsent_[start], &header, sizeof header);
    std::memcpy(&unsent_[start + sizeof header], values.data(), values.size());
  }

  const std::vector<Output>& outputs_;
  const PredictionOptions& options_;
  PredictionFile* file_;
  std::int64_t first_sample_;
  std::vector<Blend> blends_;
  std::vector<std::vector<std::byte>> whole_;  // by output: a batch's crops, put together
  std::vector<std::byte> parts_;
  std::vector<std::byte> unsent_;
};

}  // namespace
}  // namespace predict

PredictionReport predict_run(SavedRun run, const PredictionOptions& options, Communicator& communicator) {
  using namespace predict;
  std::unique_ptr<InferenceModel> model;
  together(communicator, [&] {
    add_layers(options.layers, run.spec.model);
    model = std::make_unique<InferenceModel>(std::move(run));
    check_options(*model, options);
  });
  DataRequest request;
  request.data = options.data;
  request.tile_overlap = options.overlap.value_or(kUsualOverlap);
  request.takes_bytes = options.rollout == 0;
  request.keeps_missing = options.rollout > 0;
  auto data = std::make_unique<const InferenceData>(*model, request, communicator);
  std::vector<Output> outputs;
  std::unique_ptr<Rollout> rollout;
  together(communicator, [&] {
    outputs = outputs_to_write(*model, *data, options.layers.size());
    if (options.rollout > 0) rollout = std::make_unique<Rollout>(*model, *data, outputs, options.rollout);
  });
  PredictionReport report{0, {}, 0, model->run().notes};
  if (options.rollout > 1 && !rollout->forcings().empty()) {
    request.extras = rollout->forcings();
    std::vector<std::string> names;
    names.reserve(request.extras.size());
    for (const ExtraField& forcing : request.extras) names.push_back(forcing.spec.dataset);
    report.notes.push_back("the rollout reads what the model does not predict from the files: " + first_few(names));
    data = std::make_unique<const InferenceData>(*model, request, communicator);
  }
  report.samples = data->sources().front()->rows();

  std::unique_ptr<PredictionFile> file;
  on_first_rank(communicator, [&] {
    const RolloutSteps steps{options.rollout, rollout ? rollout->stride() : 0};
    file = std::make_unique<PredictionFile>(*model, *data, outputs, options, steps);
  });
  DataPass pass(*model, *data, communicator, rollout.get());
  const Stopwatch clock;
  Collector collector(outputs, *data, options, file.get());
  pass.run([&](std::span<const HeadBatch> batches, std::int64_t tile) { collector.add(batches, tile); },
           [&](double fraction) {
             collector.send(communicator);
             options.on_progress(fraction);
           });
  data->require_unchanged();
  report.seconds = clock.seconds();
  std::ranges::copy(pass.notes(), std::back_inserter(report.notes));
  on_first_rank(communicator, [&] { file->commit(options.overwrite, report); });
  return report;
}

}  // namespace tutti
