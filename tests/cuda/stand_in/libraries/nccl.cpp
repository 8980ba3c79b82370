#include <nccl.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>

#include "tests/cuda/stand_in/libraries/gpu.h"

namespace fs = std::filesystem;
using namespace tutti::stand_in;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

// Ranks exchange files in a folder that the unique id names. Every call stays in progress until it is polled.
struct ncclComm {
  struct Sum {
    void* values;
    std::size_t count;
    tutti::DType dtype;
  };

  fs::path folder;
  int rank;
  int ranks;
  int step = 0;
  bool in_progress = true;
  std::optional<Sum> sum{};

  [[nodiscard]] fs::path file(const std::string& topic, int writer) const {
    return folder / (topic + "." + std::to_string(writer));
  }

  [[nodiscard]] bool all_wrote(const std::string& topic) const {
    std::error_code error;
    for (int writer = 0; writer < ranks; ++writer) {
      if (!fs::exists(file(topic, writer), error)) return false;
    }
    return true;
  }

  void offer(const std::vector<double>& values) const {
    std::ofstream(file("draft", rank), std::ios::binary)
        .write(reinterpret_cast<const char*>(values.data()),
               static_cast<std::streamsize>(values.size() * sizeof(double)));
    fs::rename(file("draft", rank), file(std::to_string(step), rank));
  }

  void advance() {
    if (sum && !all_wrote(std::to_string(step))) return;
    in_progress = false;
    if (!sum) return;
    std::vector<double> total(sum->count);
    std::vector<double> part(sum->count);
    for (int writer = 0; writer < ranks; ++writer) {
      const fs::path path = file(std::to_string(step), writer);
      const std::size_t bytes = part.size() * sizeof(double);
      require(fs::file_size(path) == bytes, "all ranks reduce the same count");
      std::ifstream(path, std::ios::binary)
          .read(reinterpret_cast<char*>(part.data()), static_cast<std::streamsize>(bytes));
      for (std::size_t i = 0; i < part.size(); ++i) total[i] += part[i];
    }
    store(sum->values, total, sum->dtype);
    fs::remove(file(std::to_string(step - 1), rank));  // all ranks have gone past it
    sum.reset();
    ++step;
  }

  void leave() const {
    std::ofstream(file("left", rank)).close();
    std::error_code error;
    if (all_wrote("left")) fs::remove_all(folder, error);
  }
};

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t /*result*/) { return "an error in the stand-in"; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const std::string pattern = fs::temp_directory_path() / "tutti-nccl-XXXXXX";
  *id = {};
  pattern.copy(id->internal, sizeof id->internal - 1);
  return mkdtemp(id->internal) != nullptr ? ncclSuccess : ncclSystemError;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* communicator, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  require(config->blocking == 0, "the communicator does not block");
  if (rank >= ranks || !fs::is_directory(id.internal)) return ncclInvalidArgument;
  *communicator = new ncclComm{id.internal, rank, ranks};
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t communicator, ncclResult_t* state) {
  *state = communicator->in_progress ? ncclInProgress : ncclSuccess;
  communicator->advance();
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* source, void* destination, std::size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t communicator, cudaStream_t stream) {
  require(!communicator->in_progress, "no NCCL call is made while another is in progress");
  require(stream->captured == nullptr, "collectives are not captured");
  if (operation != ncclSum || (type != ncclFloat32 && type != ncclFloat64)) return ncclInvalidArgument;
  if (communicator->rank == setting("TUTTI_STAND_IN_STALL_RANK", 0) &&
      communicator->step == setting("TUTTI_STAND_IN_STALL_AT", -1)) {
    stall(stream);
    return ncclSuccess;
  }
  communicator->sum = {destination, count, type == ncclFloat64 ? tutti::DType::f64 : tutti::DType::f32};
  communicator->offer(load(source, count, communicator->sum->dtype));
  communicator->in_progress = true;
  return ncclInProgress;
}

ncclResult_t ncclCommFinalize(ncclComm_t communicator) {
  require(!communicator->in_progress, "no NCCL call is made while another is in progress");
  communicator->in_progress = true;
  return ncclInProgress;
}

ncclResult_t ncclCommAbort(ncclComm_t communicator) {
  end_stall();
  communicator->leave();
  delete communicator;
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t communicator) {
  require(!communicator->in_progress, "no NCCL call is made while another is in progress");
  waits_for_gpu();
  return ncclCommAbort(communicator);
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
