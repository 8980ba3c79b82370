#pragma once

#include <memory>
#include <set>
#include <span>

#include "io/files/stored_type.h"
#include "runtime/base/error.h"
#include "runtime/comm/solo_communicator.h"
#include "trainer/run/run_data.h"

namespace tutti {

// For work over a SoloCommunicator, whose failures the job's other ranks do not know of yet.
template <class Work>
void working_alone(Work work) {
  try {
    work();
  } catch (const JobError& error) {
    if (error.bad_input()) throw InputError(error.what());
    throw;
  }
}

// One split's batches for a reader outside Tutti, on one rank that talks to no other.
class DataFeed {
 public:
  struct Column {
    std::string name;
    Shape sample;  // without an axis for a single number
    io::StoredType type;
    bool is_boolean = false;
    std::vector<std::string> class_names;
    std::size_t room = 0;  // the bytes that filling a batch needs

    [[nodiscard]] std::size_t sample_bytes() const { return element_count(sample) * type.bytes; }
  };

  // If the spec has a model, the fields are as that takes them. Measures what is `auto`, and caches what fits.
  DataFeed(RunSpec spec, DataSources sources, bool is_validation, RankPlace place);

  [[nodiscard]] const std::vector<Column>& columns() const { return columns_; }
  [[nodiscard]] const io::Split& split() const { return *split_; }
  [[nodiscard]] const RunSpec& spec() const { return *spec_; }
  [[nodiscard]] const std::vector<io::FieldSpec>& fields() const { return data_.fields(); }
  [[nodiscard]] const std::vector<std::string>& notes() const { return notes_; }
  [[nodiscard]] std::int64_t batches_per_epoch() const {
    return split_->order().batches_per_epoch() * split_->order().tiles;
  }

  // Writes this rank's part of a batch to a place for each column, and gives the number of samples. Batches count
  // through all epochs.
  std::int64_t fill(std::int64_t index, std::span<std::byte* const> places);

 private:
  void use_as_stored();
  void use_as_model_does();
  void add_column(std::size_t field);
  void finish(std::size_t field, std::int64_t samples, std::byte* place) const;

  std::shared_ptr<const RunSpec> spec_;
  SoloCommunicator alone_;
  RunData data_;
  io::Split* split_ = nullptr;
  std::vector<Column> columns_;
  std::set<std::size_t> wide_integers_;  // fields that the loader delivers as f64
  std::vector<std::string> notes_;
  std::int64_t next_index_ = 0;
};

}  // namespace tutti
