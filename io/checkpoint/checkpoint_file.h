#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <string>

#include "io/files/file.h"
#include "io/formats/hdf5/library.h"
#include "runtime/base/dtype.h"
#include "runtime/base/error.h"
#include "runtime/base/range.h"
#include "runtime/base/shape.h"

// The format is in docs/checkpoints.md.
namespace tutti::io {

inline constexpr std::int64_t kCheckpointFormat = 1;

// The state of a schedule that cuts the rate when validation stops improving.
struct Plateau {
  double best = std::numeric_limits<double>::quiet_NaN();
  std::int64_t misses = 0;    // validations in a row without a gain
  std::int64_t cooldown = 0;  // validations that are still not counted
  double scale = 1;           // the share of the optimizer's rate that the cuts have left
};

// How far a run has come, at a window's end.
struct Progress {
  std::int64_t iteration = 0;
  std::int64_t optimizer_step = 0;
  std::int64_t best_iteration = 0;  // 0 before the first validation
  double best_value = std::numeric_limits<double>::quiet_NaN();
  std::int64_t validations_since_best = 0;
  Plateau plateau{};
  std::int64_t owed_validation = 0;  // when one was due that has yet to be taken at `iteration`, or else 0
};

struct CheckpointHeader {
  Progress progress;
  std::int64_t finished = 0;  // 1 once the final weights were written
  std::int64_t batch_size = 0;
  std::int64_t position = 0;
  std::int64_t ranks = 0;
  std::int64_t rank_folder = 0;  // a random number in the name of the folder with the ranks' files; 0 without one
  std::string program_version;
  std::string data_signature;
  std::string run_file;
  std::string given_run_file;  // before anything was measured
  std::string record;          // what record.json held; the first release wrote none
};

class DamagedCheckpoint : public InputError {
 public:
  using InputError::InputError;
};

// The file appears only on commit(). HDF5's lock is held for one call at a time, so that the loader can go on.
class CheckpointWriter {
 public:
  CheckpointWriter(const std::string& path, const CheckpointHeader& header);

  // The next rows of a tensor, in row-major order. Row 0 starts a new one.
  void write(const std::string& name, const Shape& shape, DType dtype, Range rows, std::span<const std::byte> values);
  void commit();

 private:
  hdf5::Handle create(const std::string& name, std::int64_t type, const Shape& shape);
  void set(const hdf5::Handle& object, const char* name, std::int64_t type, const void* value) const;
  void check(bool succeeded) const;

  std::string path_;
  PendingFile pending_;
  hdf5::Handle file_;
  hdf5::Handle dataset_;
  std::uint32_t checksum_ = 0;
};

// Throws DamagedCheckpoint for damage, and rejects a newer format. An error of the system is no damage: it is tried
// again, and then thrown as a SystemFailure.
class CheckpointReader {
 public:
  explicit CheckpointReader(std::string path);

  [[nodiscard]] const CheckpointHeader& header() const { return header_; }

  // Reads every tensor, and compares it with its checksum.
  void verify() const;

  [[nodiscard]] bool contains(const std::string& name) const;

  // Converts to `dtype`.
  void read(const std::string& name, const Shape& shape, DType dtype, Range rows, void* destination) const;

 private:
  void open();
  void verify(const std::string& name) const;
  void read_once(const std::string& name, const Shape& shape, DType dtype, Range rows, void* destination) const;
  [[nodiscard]] std::string text(const char* name) const;
  void get(const hdf5::Handle& object, const char* name, std::int64_t type, void* value) const;
  void check(bool succeeded, const std::string& what) const;

  std::string path_;
  hdf5::Handle file_;
  CheckpointHeader header_;
};

}  // namespace tutti::io
