// Trains through the library, and checks that it leaves the process as it found it. Each word is a step, in order:
//   mpi        call MPI_Init, and MPI_Finalize at the end
//   KEY=VALUE  as --set, for the next run
//   source[:FAULT], validation   take the next run's samples from Table
//   stop, throw                  have the last rank's listener do that at iteration 3 of the next run
//   train      run job.yaml, and print what came of it
#include <mpi.h>
#include <omp.h>
#include <tutti/tutti.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cfenv>
#include <csignal>
#include <fstream>
#include <limits>
#include <sstream>

#include "tests/library/check.h"

namespace {

void on_signal(int /*number*/) { tutti::request_stop(); }

std::string float_mode() {
  const volatile float smallest = std::numeric_limits<float>::denorm_min();
  return std::to_string(std::fegetround()) + (smallest * 2 == 0 ? " flushing " : " exact ") +
         std::to_string(fegetexcept());
}

std::string process_state() {
  std::ostringstream state;
  for (int number = 1; number <= SIGSYS; ++number) {
    struct sigaction action {};
    sigaction(number, nullptr, &action);
    state << reinterpret_cast<const void*>(action.sa_handler) << ' ';
  }
  std::vector<std::string> modes(omp_get_max_threads());
#pragma omp parallel
  modes[omp_get_thread_num()] = float_mode();
  for (const std::string& mode : modes) state << mode << ' ';
  state << (std::getenv("BLIS_ARCH_TYPE") != nullptr);
  return state.str();
}

// Rows of six inputs and a label, from a file of doubles.
class Table : public tutti::DataSource {
 public:
  static constexpr std::int64_t kInputs = 6;

  Table(const char* path, std::string fault) : fault_(std::move(fault)) {
    std::ifstream file(path, std::ios::binary);
    for (Row row; file.read(reinterpret_cast<char*>(&row), sizeof row);) rows_.push_back(row);
  }

  [[nodiscard]] std::int64_t size() const override { return fault_ == "empty" ? 0 : std::ssize(rows_); }
  [[nodiscard]] std::vector<std::int64_t> input_shape() const override { return {2, fault_ == "shape" ? -3 : 3}; }
  [[nodiscard]] std::vector<std::int64_t> target_shape() const override { return {}; }

  void read(std::int64_t epoch, std::span<const std::int64_t> rows, std::span<double> inputs,
            std::span<double> targets) override {
    static std::atomic<bool> reading;
    check(!reading.exchange(true), "calls never overlap");
    check(float_mode() == mode_, "a source runs in the program's floating-point mode");
    check(!rows.empty() && inputs.size() == rows.size() * kInputs && targets.size() == rows.size(), "sizes agree");
    bool throws = false;
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const bool is_spoilt = epoch == 2 && rows[i] == 7;
      throws |= is_spoilt && fault_ == "throw";
      const Row& row = rows_.at(rows[i]);
      std::copy_n(row.begin(), is_spoilt && fault_ == "unwritten" ? 1 : kInputs, &inputs[i * kInputs]);
      targets[i] = is_spoilt && fault_ == "label" ? 99 : row.back();
    }
    reading = false;
    if (throws) throw std::runtime_error("the instrument is off");
  }

 private:
  using Row = std::array<double, kInputs + 1>;

  std::string fault_;
  std::string mode_ = float_mode();
  std::vector<Row> rows_;
};

struct Recorder : tutti::TrainingListener {
  std::string action;
  std::string mode = float_mode();

  void on_iteration(const Iteration& report) override {
    check(float_mode() == mode, "a listener runs in the program's floating-point mode");
    std::printf("heard %d iteration %ld %ld %ld %a\n", report.rank, report.iteration, report.epoch, report.samples,
                report.loss.value_or(-1));
    omp_set_num_threads(7);  // more than the kernels have room for
    const char* ranks = std::getenv("OMPI_COMM_WORLD_SIZE");
    if (report.iteration != 3 || (ranks != nullptr && std::to_string(report.rank + 1) != ranks)) return;
    if (action == "stop") std::raise(SIGUSR1);
    if (action == "throw") throw 3;
  }

  void on_validation(const Validation& report) override {
    std::printf("heard %d validation %ld %ld %ld %a\n", report.rank, report.iteration, report.epoch, report.samples,
                report.loss.value_or(-1));
    try {
      tutti::train("job.yaml");
      check(false, "training does not nest");
    } catch (const tutti::Error& error) {
      check(error.kind() == tutti::Error::Kind::busy, "a second training is told that the first is under way");
    }
  }
};

struct Run {
  Recorder recorder;
  std::optional<Table> source, validation;
  tutti::TrainingOptions options{.listeners = {&recorder}};

  void train() const {
    const std::string before = process_state();
    try {
      const tutti::TrainingResult result = tutti::train("job.yaml", options);
      std::printf("result %d of %d: %s %s\n", result.rank, result.ranks, result.finished ? "finished" : "stopped",
                  result.output.c_str());
    } catch (const tutti::Error& error) {
      std::printf("result %s: %s\n", error.kind() == tutti::Error::Kind::bad_input ? "bad input" : "failed",
                  error.what());
    }
    check(process_state() == before, "signal handlers, threads, floating-point modes and variables are as they were");
  }
};

}  // namespace

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  std::signal(SIGUSR1, on_signal);
  std::fesetround(FE_UPWARD);
  feenableexcept(FE_DIVBYZERO);
  omp_set_num_threads(3);
  bool owns_mpi = false;
  auto run = std::make_unique<Run>();
  for (const std::string& word : std::vector<std::string>(argv + 1, argv + argc)) {
    if (word == "mpi") {
      owns_mpi = MPI_Init(nullptr, nullptr) == MPI_SUCCESS;
    } else if (word == "train") {
      run->train();
      run = std::make_unique<Run>();
    } else if (word.starts_with("source")) {
      run->options.train = &run->source.emplace("train.bin", word.substr(std::min(word.size(), sizeof "source")));
    } else if (word == "validation") {
      run->options.validation = &run->validation.emplace("test.bin", "");
    } else if (word == "leak") {
      run->options.validation = run->options.train;
    } else if (word.find('=') != std::string::npos) {
      run->options.set.push_back(word);
    } else {
      run->recorder.action = word;
    }
  }
  if (owns_mpi) check(MPI_Barrier(MPI_COMM_WORLD) == MPI_SUCCESS && MPI_Finalize() == MPI_SUCCESS, "MPI still works");
}
