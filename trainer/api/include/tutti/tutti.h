#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <variant>
#include <vector>

// Tutti's C++ library: all of its public interface. docs/library.md is its manual.
namespace tutti {  // NOLINT(modernize-concat-nested-namespaces): clang-format cannot read that form
inline namespace v1 {

// What every function here throws.
class Error : public std::runtime_error {
 public:
  enum class Kind : std::uint8_t {
    bad_input,  // a run file, data, weights or an argument: the message says what to correct
    busy,       // a predictor's queue is full, or the process is already training: the same call may work later
    failed      // anything else, such as a full disk or training that diverges
  };

  Error(Kind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  [[nodiscard]] Kind kind() const noexcept { return kind_; }

 private:
  Kind kind_;
};

// Is told of training's progress, on every rank, on the thread that called train(). An exception ends the training.
class TrainingListener {
 public:
  // Of this rank. Iterations and epochs count from 1.
  struct Iteration {
    int rank = 0;
    std::int64_t iteration = 0;
    std::int64_t epoch = 0;
    std::int64_t samples = 0;
    std::optional<double> loss;  // absent if the rank had no target to score
    double learning_rate = 0;
    double seconds = 0;
  };

  // Of all ranks.
  struct Validation {
    int rank = 0;
    std::int64_t iteration = 0;
    std::int64_t epoch = 0;
    std::int64_t samples = 0;
    std::optional<double> loss;
    std::optional<double> accuracy;  // from 0 to 1, for classes
  };

  virtual ~TrainingListener() = default;
  virtual void on_iteration(const Iteration& /*report*/) {}
  virtual void on_validation(const Validation& /*report*/) {}
};

// Samples from your own code, in place of HDF5 files. Every rank has one of the same size and shapes, and Tutti picks
// the rows. Values are raw: the run file's normalisation and augmentation follow.
class FieldSource {
 public:
  // The fields that the run uses, by their names in data.fields.
  using Fields = std::map<std::string, std::span<double>>;

  virtual ~FieldSource() = default;

  [[nodiscard]] virtual std::int64_t size() const = 0;
  // Of one sample. Empty for a single number, such as a class label.
  [[nodiscard]] virtual std::vector<std::int64_t> shape_of(const std::string& field) const = 0;

  // Writes the samples of `rows` one after another, in C order. `epoch` counts from 1, and is 0 if they are not for
  // training. Calls come from Tutti's threads, ahead of training, and never two at once. An exception ends the
  // training.
  virtual void read_fields(std::int64_t epoch, std::span<const std::int64_t> rows, const Fields& fields) = 0;
};

// The same for a run file with data.input and data.target.
class DataSource : public FieldSource {
 public:
  [[nodiscard]] virtual std::vector<std::int64_t> input_shape() const = 0;
  [[nodiscard]] virtual std::vector<std::int64_t> target_shape() const = 0;
  virtual void read(std::int64_t epoch, std::span<const std::int64_t> rows, std::span<double> inputs,
                    std::span<double> targets) = 0;

  [[nodiscard]] std::vector<std::int64_t> shape_of(const std::string& field) const final {
    if (field == "input" || field == "target") return field == "input" ? input_shape() : target_shape();
    throw Error(Error::Kind::bad_input, "a DataSource has no field '" + field + "'; derive from FieldSource");
  }
  void read_fields(std::int64_t epoch, std::span<const std::int64_t> rows, const Fields& fields) final {
    if (fields.size() != 2)
      throw Error(Error::Kind::bad_input, "a DataSource needs both input and target; derive from FieldSource");
    read(epoch, rows, fields.at("input"), fields.at("target"));
  }
};

// What the pointers refer to must last until train() returns.
struct TrainingOptions {
  // NOLINTBEGIN(readability-redundant-member-init): lets an initialiser leave them out
  std::vector<std::string> set = {};  // as --set takes them: "optimizer.lr=0.01"
  bool overwrite = false;
  std::vector<TrainingListener*> listeners = {};
  FieldSource* train = nullptr;       // replaces data.train
  FieldSource* validation = nullptr;  // replaces data.validation
  bool resume = false;                // as --resume
  // NOLINTEND(readability-redundant-member-init)
};

struct TrainingResult {
  bool finished = false;  // else it was stopped, and the same call goes on from its checkpoint
  std::string output;     // the run's folder
  int rank = 0;
  int ranks = 1;
};

// Does what `tutti train` does. All ranks of MPI_COMM_WORLD must call it, and if it throws, it throws on all.
TrainingResult train(const std::string& run_file, const TrainingOptions& options = {});

// Has the current or next train() write a checkpoint and return, on all ranks. Without checkpoints it goes on. Safe on
// any thread, and in a signal handler.
void request_stop() noexcept;

struct PredictorOptions {
  std::string device = "auto";  // or "cpu", "cuda"
  // NOLINTNEXTLINE(readability-redundant-member-init): lets an initialiser leave it out
  std::string checkpoint = {};  // as --checkpoint; empty for the final weights
  int replicas = 1;             // batches in progress at once
  int threads = 0;              // of each replica, on the CPU; 0 divides the cores between them
  int max_batch = 0;            // samples; 0 is 64, or fewer if they are large
  int max_waiting = 1024;       // calls
};

// A trained model that any number of threads may call at once. Calls that wait at the same time run as one batch.
// Destroying it does not disturb the calls under way: they get their results, and the last one frees the model.
class Predictor {
 public:
  // One of the model's inputs or outputs.
  struct Port {
    std::string name;
    std::vector<std::int64_t> shape;       // of one sample
    std::vector<std::string> class_names;  // of an output whose labels had names
  };
  using Values = std::variant<std::span<const float>, std::span<const double>, std::span<const std::int64_t>>;

  // Reads all that it needs from a run's output folder.
  explicit Predictor(const std::string& output_folder, const PredictorOptions& options = {});

  [[nodiscard]] const std::vector<Port>& inputs() const;
  [[nodiscard]] const std::vector<Port>& outputs() const;

  // Of one sample of the first input, and of the first output.
  [[nodiscard]] const std::vector<std::int64_t>& input_shape() const;
  [[nodiscard]] const std::vector<std::int64_t>& output_shape() const;

  // Empty unless the labels had names.
  [[nodiscard]] const std::vector<std::string>& class_names() const;

  // From one or more raw samples, one after another in C order, to what `tutti predict` gives for them. They
  // have input_shape(): the caller does the run file's `select` and `transpose`, and takes the centre of a `crop`.
  [[nodiscard]] std::vector<float> predict(std::span<const float> values) const;
  [[nodiscard]] std::vector<double> predict(std::span<const double> values) const;
  [[nodiscard]] std::vector<float> predict(std::span<const std::int64_t> ids) const;

  // The same for any model: from as many samples of each input to all outputs, by name.
  [[nodiscard]] std::map<std::string, std::vector<double>> predict_fields(
      const std::map<std::string, Values>& inputs) const;

  // Copies share the model and the queue.
  Predictor(const Predictor&) = default;
  Predictor& operator=(const Predictor&) = default;
  ~Predictor() = default;

 private:
  class Engine;
  std::shared_ptr<Engine> engine_;
};

}  // namespace v1
}  // namespace tutti
