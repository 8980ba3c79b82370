#include <memory>

#include "runtime/base/error.h"
#include "runtime/base/text.h"
#include "trainer/commands/commands.h"
#include "trainer/commands/data_setup.h"
#include "trainer/commands/output_folder.h"
#include "trainer/devices/open_device.h"
#include "trainer/document/yaml.h"
#include "trainer/listeners/metrics_listener.h"
#include "trainer/listeners/progress_listener.h"
#include "trainer/listeners/timing_listener.h"
#include "trainer/loop/training_run.h"
#include "trainer/model/weights.h"

namespace tutti {
namespace {

// Ranks that disagree on what to do would wait for each other forever.
void require_same(Communicator& communicator, const std::string& text, std::string_view what) {
  const bool same = communicator.broadcast(text, 0) == text;
  together(communicator, [&] {
    if (!same) reject("{} is not the same as on rank 0. Give all ranks the same files and flags", what);
  });
}

std::string data_shapes(const RunData& data) {
  std::string text = to_string(data.model_input().type.dtype);
  for (const io::Split& split : data.splits()) {
    for (const io::Field& field : split.fields()) {
      const io::Source& source = field.source();
      text += to_string(concatenate(
          source.sample_shape(), {source.rows(), std::ssize(source.parts()), source.row_bytes(), source.chunk_rows()}));
    }
  }
  return text;
}

bool shows_bar(Communicator& communicator, ProgressStyle style) {
  if (style != ProgressStyle::automatic) return style == ProgressStyle::bar;
  return communicator.minimum(communicator.place().rank != 0 || output_reaches_terminal() ? 1 : 0) == 1;
}

void announce(const Console& console, const RunConfig& config, const OpenedDevice& opened, const TrainingRun& run) {
  const RankPlace place = run.plan().layout.place;
  console.print(fmt::format("[rank {}] {}", place.rank, describe(opened.facts)));
  if (place.rank != 0) return;
  for (const auto* notes : {&opened.notes, &run.notes()}) {
    for (const std::string& note : *notes) console.print("note: " + note);
  }
  for (const io::Split& split : run.data().splits()) {
    for (const std::string& note : split.notes()) console.print("note: " + note);
  }
  const io::BatchOrder& order = run.data().train().order();
  console.print(fmt::format(
      "training: {} parameters; {}; {} samples; batch size: {}; ranks: {}; {} iterations; output: {}",
      format_count(run.plan().layout.state.parameter_count()), to_string(config.precision), format_count(order.samples),
      order.batch_size, place.ranks, format_count(run.plan().iterations), config.output));
}

}  // namespace

void train(Communicator& communicator, const RunArguments& arguments, bool overwrite) {
  const RankPlace place = communicator.place();
  RunConfig config;
  together(communicator, [&] { config = read_run_config(arguments.run_file, arguments.overrides); });
  require_same(communicator, to_yaml(config.document), "the run file");
  const OutputFolder folder(config, overwrite);
  on_first_rank(communicator, [&] { folder.check(); });

  const OpenedDevice opened = open_device(communicator, config.device);
  survey_data(config.data, communicator);
  const auto checked_run = [&] {
    auto run = std::make_unique<TrainingRun>(config, communicator, *opened.device);
    require_same(communicator, data_shapes(run->data()), "the size or type of the data");
    return run;
  };
  // Measuring may read all the data, so mistakes in the run file show before it. The plan then needs what it found.
  std::unique_ptr<TrainingRun> checked = checked_run();
  if (measure_data(config, checked->data().train(), communicator)) checked = checked_run();
  TrainingRun& run = *checked;
  run.prepare();
  record_shuffle(config, run.data().train());
  on_first_rank(communicator, [&] { folder.claim(); });

  const TrainingPlan& plan = run.plan();
  Console console(shows_bar(communicator, config.log.progress));
  Listeners listeners;
  together(communicator, [&] {
    announce(console, config, opened, run);
    const StartReport start{place, opened.facts, plan.bytes[Region::arena], plan.layout.shared};
    listeners.push_back(
        std::make_unique<MetricsListener>(folder.metrics_file(place.rank), config.log.metrics_every, start));
    listeners.push_back(std::make_unique<TimingListener>(console, place.rank, config.log.every));
    if (place.rank == 0)
      listeners.push_back(std::make_unique<ProgressListener>(console, plan.iterations, config.log.every));
  });

  const EndReport end = run.train(listeners);
  together(communicator, [&] {
    if (place.rank == 0) {
      save_weights(plan.layout.state, folder.weights_file(),
                   [&](const StateTensor& t) { return run.replica().fetch(t); });
    }
    for (const auto& listener : listeners) listener->on_end(end);
  });
}

}  // namespace tutti
