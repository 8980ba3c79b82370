#pragma once

#include <string>
#include <vector>

#include "runtime/comm/solo_communicator.h"
#include "tests/io/scratch_folder.h"
#include "trainer/run/session.h"

namespace tutti::test {

std::unique_ptr<Device> make_cpu(Communicator& communicator, int threads = 1);

// Rank 0 of two ranks on separate nodes, whose partner always brings the same values.
class MirroredCommunicator : public SoloCommunicator {
 public:
  [[nodiscard]] RankPlace place() const override { return {.ranks = 2, .nodes = 2}; }
  void sum(void* values, std::int64_t count, DType dtype) override;
};

// Three epochs of a small network with every kind of layer, with short batches and validation.
class SmallRun {
 public:
  explicit SmallRun(const std::vector<std::string>& overrides = {});

  [[nodiscard]] const RunSpec& spec() const { return spec_; }
  [[nodiscard]] const ScratchFolder& folder() const { return folder_; }

  // Gives the final weights, then the scores of all iterations and validations.
  std::vector<double> train(Communicator& communicator, Device& device, Listeners listeners = {}) const;

 private:
  ScratchFolder folder_;
  RunSpec spec_;
};

// Calls a function after each iteration.
class Probe : public Listener {
 public:
  explicit Probe(std::function<void(const IterationReport&)> call) : call_(std::move(call)) {}
  void on_iteration(const IterationReport& report) override { call_(report); }
  void on_end(const EndReport& /*report*/) override {}

 private:
  std::function<void(const IterationReport&)> call_;
};

Listeners probe(std::function<void(const IterationReport&)> call);

}  // namespace tutti::test
