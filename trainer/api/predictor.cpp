#include <cfenv>
#include <cstdio>
#include <mutex>
#include <thread>
#include <variant>

#include "io/console/console.h"
#include "io/formats/hdf5/error_printer.h"
#include "runtime/comm/solo_communicator.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/cpu/threads.h"
#include "runtime/exec/arena.h"
#include "trainer/api/batch_queue.h"
#include "trainer/api/errors.h"
#include "trainer/api/raw_samples.h"
#include "trainer/infer/inference_replica.h"
#include "trainer/run/open_device.h"

namespace tutti {
namespace {

struct Call {
  std::span<const Predictor::Values> inputs;
  std::span<void* const> results;  // of the first outputs
  DType result_dtype;
};

using Calls = BatchQueue<Call>;

void check_options(const PredictorOptions& options) {
  const auto check = [](const char* name, int value, int least, int most) {
    if (value < least || value > most) reject("PredictorOptions::{} is {}; use {} to {}", name, value, least, most);
  };
  check("replicas", options.replicas, 1, 1024);
  check("threads", options.threads, 0, 4096);
  check("max_batch", options.max_batch, 0, 1 << 20);
  check("max_waiting", options.max_waiting, 1, 1 << 20);
  if (options.device != "auto" && options.device != "cpu" && options.device != "cuda") {
    reject("PredictorOptions::device is '{}'; use auto, cpu or cuda", options.device);
  }
}

std::int64_t usual_batch(const InferenceModel& model, const Device& device) {
  constexpr std::size_t kMostSamples = 64;
  constexpr std::size_t kMostBytes = std::size_t{256} << 20U;
  return static_cast<std::int64_t>(
      std::clamp<std::size_t>(kMostBytes / replica_bytes(model, device, 1), 1, kMostSamples));
}

SavedRun open_for_callers(const std::string& folder, const PredictorOptions& options) {
  SavedRun run = open_run({folder, options.checkpoint, {"device=" + options.device}});
  if (const auto& file = run.spec.model.file; file && file->predict.mixes_samples) {
    reject(
        "the outputs of '{}' depend on the other samples of a batch, and a predictor joins the batches of its "
        "callers. Use tutti predict",
        file->path);
  }
  return run;
}

// What the replicas share. Opening a device changes its thread's OpenMP and floating-point settings, so neither this
// nor a replica is ever made on a thread of the caller.
struct LoadedModel {
  LoadedModel(const std::string& folder, const PredictorOptions& options)
      : model(open_for_callers(folder, options)),
        opened(open_device(alone, model.spec().device)),
        weights(model, *opened.device),
        threads(options.threads > 0 ? options.threads : std::max(1, cpu::thread_count() / options.replicas)),
        max_batch(options.max_batch > 0 ? options.max_batch : usual_batch(model, *opened.device)) {
    for (const std::string& note : model.run().notes) print_problem("note", note);
  }

  static std::unique_ptr<LoadedModel> load(const std::string& folder, const PredictorOptions& options) {
    check_options(options);
    static std::mutex loading;  // the printer is kept without HDF5's lock
    const std::scoped_lock one_at_a_time(loading);
    const io::hdf5::KeptErrorPrinter error_printer;
    return std::async(std::launch::async,
                      [&] {
                        std::fesetenv(FE_DFL_ENV);
                        return std::make_unique<LoadedModel>(folder, options);
                      })
        .get();
  }

  [[nodiscard]] std::unique_ptr<Device> replica_device(Communicator& communicator) const {
    if (opened.device->traits().is_host)
      return cpu::make_device(communicator, {.cpus = {}, .threads = threads, .notes = {}});
    std::fesetenv(FE_DFL_ENV);
    DeviceSpec spec = model.spec().device;
    spec.kind = DeviceKind::cuda;
    return open_device(communicator, spec).device;
  }

  SoloCommunicator alone;
  InferenceModel model;
  OpenedDevice opened;
  InferenceWeights weights;
  int threads;
  std::int64_t max_batch;
};

// One replica, on the thread that made it.
class Worker {
 public:
  explicit Worker(const LoadedModel& loaded)
      : model_(loaded.model),
        device_(loaded.replica_device(alone_)),
        replica_(loaded.weights, *device_, graded_rooms(loaded.max_batch)) {
    batch_.reserve(loaded.max_batch);
  }

  void serve(Calls& calls) {
    while (calls.take(batch_)) {
      try {
        run_batch();
      } catch (const std::exception&) {
        for (Calls::Piece& piece : batch_) piece.error = piece.error ? piece.error : std::current_exception();
      }
      calls.finish(batch_);
    }
  }

 private:
  void run_batch() {
    const std::int64_t samples = gather();
    if (samples == 0) return;
    replica_.run(samples);
    scatter();
  }

  // A piece with a bad value takes no place in the batch.
  std::int64_t gather() {
    std::int64_t samples = 0;
    for (Calls::Piece& piece : batch_) {
      try {
        for (std::size_t index = 0; index < model_.inputs().size(); ++index) {
          const RawSamples raw(model_.inputs()[index], model_.dtype());
          std::byte* place = std::to_address(replica_.input(index).first(samples).end());
          std::visit([&](auto values) { raw.convert(values.data(), piece.samples, place); },
                     piece.payload->inputs[index]);
        }
        samples += piece.samples.size();
      } catch (const InputError&) {
        piece.error = std::current_exception();
      }
    }
    return samples;
  }

  void scatter() const {
    std::int64_t done = 0;
    for (const Calls::Piece& piece : batch_) {
      if (piece.error) continue;
      const Call& call = *piece.payload;
      for (std::size_t index = 0; index < call.results.size(); ++index) {
        const Head& head = model_.outputs()[index];
        const std::size_t offset = piece.samples.begin * element_count(head.shape) * size_of(call.result_dtype);
        head.finish(std::to_address(replica_.output(index).first(done).end()), piece.samples.size(), false,
                    call.result_dtype, static_cast<std::byte*>(call.results[index]) + offset);
      }
      done += piece.samples.size();
    }
  }

  const InferenceModel& model_;
  SoloCommunicator alone_;
  std::unique_ptr<Device> device_;
  InferenceReplica replica_;
  std::vector<Calls::Piece> batch_;
};

}  // namespace

class Predictor::Engine {
 public:
  Engine(const std::string& folder, const PredictorOptions& options)
      : loaded_(LoadedModel::load(folder, options)), calls_(loaded_->max_batch, options.max_waiting) {
    for (const InferenceModel::Input& input : loaded_->model.inputs()) inputs.push_back({input.name, input.sample, {}});
    for (const Head& head : loaded_->model.outputs())
      outputs.push_back({head.name, head.shape, head.target.class_names});
    try {
      while (std::ssize(threads_) < options.replicas) add_worker();
    } catch (...) {
      calls_.close();
      throw;
    }
  }
  ~Engine() { calls_.close(); }
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  // Gives the first `count` outputs.
  template <class Result>
  std::vector<std::vector<Result>> predict(std::span<const Values> values, std::size_t count) {
    if (values.size() != inputs.size()) {
      reject("the model takes {} inputs, but got {}. Give each to predict_fields by its name", inputs.size(),
             values.size());
    }
    const std::int64_t samples = samples_in(values[0], inputs[0]);
    for (std::size_t index = 1; index < values.size(); ++index) {
      if (const std::int64_t own = samples_in(values[index], inputs[index]); own != samples) {
        reject("got {} samples of '{}', but {} of '{}'", samples, inputs[0].name, own, inputs[index].name);
      }
    }
    std::vector<std::vector<Result>> results(count);
    std::vector<void*> places(count);
    for (std::size_t index = 0; index < count; ++index) {
      results[index].resize(samples * element_count(outputs[index].shape));
      places[index] = results[index].data();
    }
    if (samples > 0 &&
        !calls_.submit({values, places, std::is_same_v<Result, double> ? DType::f64 : DType::f32}, samples)) {
      throw Error(Error::Kind::busy, "the predictor's queue is full. Try again, or raise max_waiting or replicas");
    }
    return results;
  }

  // Takes a share in the engine, so that the predictor may go while the call waits.
  template <class Result>
  static std::vector<Result> predict_first(const std::shared_ptr<Engine>& shared, const Values& values) {
    return with_public_errors([&values, engine = shared] {
      return std::move(engine->predict<Result>({&values, 1}, 1)[0]);
    });
  }

  std::vector<Port> inputs, outputs;

 private:
  static std::int64_t samples_in(const Values& values, const Port& input) {
    const std::int64_t count = std::visit([](auto span) { return std::ssize(span); }, values);
    const std::int64_t length = element_count(input.shape);
    if (count % length != 0) {
      reject("got {} values, but the model takes samples of shape {}, with {} each, as '{}'", count,
             to_string(input.shape), length, input.name);
    }
    return count / length;
  }

  void add_worker() {
    std::promise<void> started;
    std::future<void> outcome = started.get_future();
    threads_.emplace_back([this, started = std::move(started)]() mutable {
      std::unique_ptr<Worker> worker;
      try {
        worker = std::make_unique<Worker>(*loaded_);
      } catch (const std::exception&) {
        started.set_exception(std::current_exception());
        return;
      }
      started.set_value();
      worker->serve(calls_);
    });
    outcome.get();
  }

  std::unique_ptr<const LoadedModel> loaded_;
  Calls calls_;
  std::vector<std::jthread> threads_;  // last, since they use all the above
};

Predictor::Predictor(const std::string& output_folder, const PredictorOptions& options)
    : engine_(with_public_errors([&] { return std::make_shared<Engine>(output_folder, options); })) {}

const std::vector<Predictor::Port>& Predictor::inputs() const { return engine_->inputs; }
const std::vector<Predictor::Port>& Predictor::outputs() const { return engine_->outputs; }
const std::vector<std::int64_t>& Predictor::input_shape() const { return inputs()[0].shape; }
const std::vector<std::int64_t>& Predictor::output_shape() const { return outputs()[0].shape; }
const std::vector<std::string>& Predictor::class_names() const { return outputs()[0].class_names; }

std::map<std::string, std::vector<double>> Predictor::predict_fields(
    const std::map<std::string, Values>& inputs) const {
  return with_public_errors([&inputs, engine = engine_] {
    std::vector<Values> values;
    for (const Port& input : engine->inputs) {
      if (!inputs.contains(input.name)) reject("the model's input '{}' was not given", input.name);
      values.push_back(inputs.at(input.name));
    }
    for (const auto& entry : inputs) {
      if (std::ranges::count(engine->inputs, entry.first, &Port::name) == 0)
        reject("the model has no input '{}'", entry.first);
    }
    std::map<std::string, std::vector<double>> results;
    for (std::size_t index = 0;
         std::vector<double> & result : engine->predict<double>(values, engine->outputs.size())) {
      results[engine->outputs[index++].name] = std::move(result);
    }
    return results;
  });
}

std::vector<float> Predictor::predict(std::span<const float> values) const {
  return Engine::predict_first<float>(engine_, values);
}
std::vector<double> Predictor::predict(std::span<const double> values) const {
  return Engine::predict_first<double>(engine_, values);
}
std::vector<float> Predictor::predict(std::span<const std::int64_t> ids) const {
  return Engine::predict_first<float>(engine_, ids);
}

}  // namespace tutti
