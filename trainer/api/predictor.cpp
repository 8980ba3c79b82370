#include <cfenv>
#include <cstdio>
#include <mutex>
#include <thread>
#include <variant>

#include "io/formats/hdf5/error_printer.h"
#include "runtime/comm/solo_communicator.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/cpu/threads.h"
#include "runtime/exec/arena.h"
#include "trainer/api/batch_queue.h"
#include "trainer/api/errors.h"
#include "trainer/api/raw_samples.h"
#include "trainer/infer/inference_replica.h"
#include "trainer/run/listeners/console.h"
#include "trainer/run/open_device.h"

namespace tutti {
namespace {

template <class Raw, class Result>
struct Arrays {
  const Raw* values;
  Result* results;
};

using Call = std::variant<Arrays<float, float>, Arrays<double, double>, Arrays<std::int64_t, float>>;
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

std::int64_t usual_batch(const InferenceModel& model) {
  constexpr std::size_t kMostSamples = 64;
  constexpr std::size_t kMostBytes = std::size_t{256} << 20U;
  const InferenceGraph one = model.graph(1);
  const std::size_t bytes = plan_arena(one.graph).bytes + one.graph.type(one.input).bytes();
  return static_cast<std::int64_t>(std::clamp<std::size_t>(kMostBytes / bytes, 1, kMostSamples));
}

// What the replicas share. Opening a device changes its thread's OpenMP and floating-point settings, so neither this
// nor a replica is ever made on a thread of the caller.
struct LoadedModel {
  LoadedModel(const std::string& folder, const PredictorOptions& options)
      : model(open_run({folder, options.checkpoint, {"device=" + options.device}})),
        opened(open_device(alone, model.spec().device)),
        weights(model, *opened.device),
        threads(options.threads > 0 ? options.threads : std::max(1, cpu::thread_count() / options.replicas)),
        max_batch(options.max_batch > 0 ? options.max_batch : usual_batch(model)) {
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
        raw_(model_),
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
    scatter(replica_.output());
  }

  // A piece with a bad value takes no place in the batch.
  std::int64_t gather() {
    std::int64_t samples = 0;
    for (Calls::Piece& piece : batch_) {
      std::byte* place = replica_.input() + samples * replica_.input_bytes();
      try {
        std::visit([&](const auto& call) { raw_.convert(call.values, piece.samples, place); }, *piece.payload);
        samples += piece.samples.size();
      } catch (const InputError&) {
        piece.error = std::current_exception();
        std::fill_n(place, piece.samples.size() * replica_.input_bytes(), std::byte{});  // it may serve as padding
      }
    }
    return samples;
  }

  void scatter(const std::byte* outputs) const {
    const std::int64_t length = element_count(model_.output_shape());
    for (const Calls::Piece& piece : batch_) {
      if (piece.error) continue;
      const auto deliver = [&]<class Raw, class Result>(const Arrays<Raw, Result>& call) {
        model_.finish(outputs, piece.samples.size(), false, std::is_same_v<Result, double> ? DType::f64 : DType::f32,
                      call.results + piece.samples.begin * length);
      };
      std::visit(deliver, *piece.payload);
      outputs += piece.samples.size() * replica_.output_bytes();
    }
  }

  const InferenceModel& model_;
  RawSamples raw_;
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

  [[nodiscard]] const InferenceModel& model() const { return loaded_->model; }

  // Takes a share in the engine, so that the predictor may go while the call waits.
  template <class Result, class Raw>
  static std::vector<Result> predict(const std::shared_ptr<Engine>& shared, std::span<const Raw> values) {
    return with_public_errors([values, engine = shared] {
      const InferenceModel& model = engine->model();
      const std::int64_t length = element_count(model.input_shape());
      if (std::ssize(values) % length != 0) {
        reject("got {} values, but the model takes samples of shape {}, with {} each", values.size(),
               to_string(model.input_shape()), length);
      }
      const std::int64_t samples = std::ssize(values) / length;
      std::vector<Result> results(samples * element_count(model.output_shape()));
      if (samples > 0 && !engine->calls_.submit(Arrays<Raw, Result>{values.data(), results.data()}, samples)) {
        throw Error(Error::Kind::busy, "the predictor's queue is full. Try again, or raise max_waiting or replicas");
      }
      return results;
    });
  }

 private:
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

const std::vector<std::int64_t>& Predictor::input_shape() const { return engine_->model().input_shape(); }
const std::vector<std::int64_t>& Predictor::output_shape() const { return engine_->model().output_shape(); }
const std::vector<std::string>& Predictor::class_names() const { return engine_->model().class_names(); }

std::vector<float> Predictor::predict(std::span<const float> values) const {
  return Engine::predict<float>(engine_, values);
}
std::vector<double> Predictor::predict(std::span<const double> values) const {
  return Engine::predict<double>(engine_, values);
}
std::vector<float> Predictor::predict(std::span<const std::int64_t> ids) const {
  return Engine::predict<float>(engine_, ids);
}

}  // namespace tutti
