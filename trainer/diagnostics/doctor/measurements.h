#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/cpu/host_watch.h"

// All that the rules go by, as plain values. What was not measured is 0 or empty.
namespace tutti::doctor {

// One rank's steady state. Times are in seconds, and are means over its iterations unless they say otherwise.
struct Pace {
  double seconds = 0;  // in all
  double samples = 0;
  double iteration = 0;
  double etl = 0;
  double sync = 0;
  double typical_sync = 0;  // the median, which a late rank now and then does not move
  double read = 0;          // these three on the loader's threads
  double decode = 0;
  double transform = 0;
  double sent_bytes = 0;
  double faults_per_second = 0;  // the median
  double major_faults_per_second = 0;
  int stalls = 0;               // outside ETL and sync
  double stall_seconds = 0;     // in all
  double stall_period = 0;      // 0 if they are irregular
  double checkpoint_pause = 0;  // in all

  [[nodiscard]] double own() const { return iteration - sync; }
  [[nodiscard]] double load() const { return read + decode + transform; }
};

struct Gpu {
  std::string name;  // empty on the CPU
  std::string uuid;
  int capability = 0;  // the major number
  int visible = 0;
  bool tf32 = false;
  bool staged = false;  // collectives go through the host's memory
  std::string cudnn;
  double total_bytes = 0;
  double free_bytes = 0;
  double tf32_gain = 1;  // by estimate, for this model in fp32
};

struct RankMeasurements {
  std::string host;
  int pid = 0;

  Gpu gpu;
  std::string unused_gpu;  // why a GPU that is present is not used
  bool gpu_is_usable = false;
  std::string blis_kernel;
  std::string vector_level;
  std::string best_vector_level;
  double bf16_share = 0;   // of the FLOPs, in products that this CPU's bf16 units would speed up
  std::string slow_build;  // "without optimisation"

  std::vector<int> cpus;   // ascending
  std::vector<int> cores;  // the physical ones among them, each by its first CPU
  int allotted_cores = 0;  // to the job, on this host
  double quota = 0;        // likewise, in cores
  int threads = 1;

  double budget_bytes = 0;  // of the device
  double planned_bytes = 0;
  double activation_bytes = 0;
  double resident_bytes = 0;
  double swapped_bytes = 0;

  double caching_seconds = 0;  // before the first step, for all the data
  Pace pace;
  CpuUse use;
  std::vector<Process> neighbours;  // the host's busiest processes; only its first rank looks
};

struct DataFacts {
  std::string file;  // the first
  std::string label;
  std::int64_t samples = 0;
  bool streamed = false;
  bool compressed = false;
  bool augmented = false;
  bool shuffle_is_set = false;  // data.shuffle_window or data.shuffle_block is given
  bool decodes_again = false;   // a chunk is decoded several times an epoch
  int threads = 0;
  double memory_to_cache = 0;  // the data.memory that would hold all samples; 0 if the node has not that much
  double probed_read = 0;      // seconds a sample, on one thread in file order
  double probed_decode = 0;
};

// A layer with many parameters, and a way to do without most of their cost.
struct HeavyLayer {
  std::string name;
  std::string kind;
  double parameters = 0;
  double rows = 0;      // of a table
  std::string setting;  // the remedy
};

struct OpTime {
  std::string op;
  std::string layer;
  double share = 0;  // of an iteration
  bool is_update = false;
  std::string slow_path;
};

// Samples a second without and with a fix, in turns and on cached data.
struct Experiment {
  std::string fix;
  double before = 0;
  double after = 0;
};

struct BatchSpeed {
  std::int64_t batch_size = 0;
  double samples_per_second = 0;
};

struct Measurements {
  std::string precision;
  std::int64_t batch_size = 0;  // over all ranks
  bool batch_is_per_rank = false;
  std::int64_t iterations = 0;  // of the whole run
  std::int64_t sync_every = 1;
  bool averages_gradients = true;
  bool compresses = false;
  bool shares_memory = false;
  bool may_share_memory = true;
  std::int64_t checkpoint_every = 0;  // iterations; only for a trial, which writes none
  double state_bytes = 0;

  double dense_parameters = 0;
  double forward_flops = 0;  // of one sample
  double input_values = 0;   // of one sample
  std::vector<HeavyLayer> heavy_layers;
  DataFacts data;
  std::vector<RankMeasurements> ranks;

  // Only a trial has these.
  std::vector<OpTime> ops;
  std::vector<BatchSpeed> batch_speeds;  // the run's own batch first
  std::vector<Experiment> experiments;
};

// For other ranks, bug reports and tests. A field that the text lacks keeps its default.
std::string to_json_text(const Measurements& measurements);
Measurements measurements_from(const std::string& text);

}  // namespace tutti::doctor
