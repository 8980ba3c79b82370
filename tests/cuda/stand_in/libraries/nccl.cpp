#include <nccl.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <string>
#include <utility>

#include "tests/cuda/stand_in/libraries/gpu.h"

namespace fs = std::filesystem;
using namespace tutti::stand_in;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

// Ranks exchange files in a folder that the unique id names. Every call stays in progress until it is polled.
struct ncclComm {
  using Parts = std::vector<std::string>;  // the bytes of each rank

  fs::path folder;
  int rank;
  int ranks;
  int step = 0;
  bool in_progress = true;
  std::function<void(const Parts&)> finish = nullptr;  // of the collective in progress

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

  ncclResult_t start(const void* source, std::size_t bytes, cudaStream_t stream,
                     std::function<void(const Parts&)> end) {
    require(!in_progress, "no NCCL call is made while another is in progress");
    require(stream->captured == nullptr, "collectives are not captured");
    require(is_device_memory(source, bytes), "collectives work on device memory");
    if (rank == setting("TUTTI_STAND_IN_STALL_RANK", 0) && step == setting("TUTTI_STAND_IN_STALL_AT", -1)) {
      stall(stream);
      return ncclSuccess;
    }
    std::ofstream(file("draft", rank), std::ios::binary)
        .write(static_cast<const char*>(source), static_cast<std::streamsize>(bytes));
    fs::rename(file("draft", rank), file(std::to_string(step), rank));
    finish = std::move(end);
    in_progress = true;
    return ncclInProgress;
  }

  void advance() {
    if (finish && !all_wrote(std::to_string(step))) return;
    in_progress = false;
    if (!finish) return;
    Parts parts;
    for (int writer = 0; writer < ranks; ++writer) {
      const fs::path path = file(std::to_string(step), writer);
      std::string& part = parts.emplace_back(fs::file_size(path), ' ');
      require(part.size() == parts[0].size(), "all ranks bring the same count");
      std::ifstream(path, std::ios::binary).read(part.data(), std::ssize(part));
    }
    std::exchange(finish, nullptr)(parts);
    fs::remove(file(std::to_string(step - 1), rank));  // all ranks have gone past it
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
  if (operation != ncclSum || (type != ncclFloat32 && type != ncclFloat64)) return ncclInvalidArgument;
  const tutti::DType dtype = type == ncclFloat64 ? tutti::DType::f64 : tutti::DType::f32;
  return communicator->start(source, count * size_of(dtype), stream, [=](const ncclComm::Parts& parts) {
    std::vector<double> total(count);
    tutti::with_float_type(dtype, [&]<class T>(T) {
      for (const std::string& part : parts) {
        for (std::size_t i = 0; i < count; ++i) total[i] += reinterpret_cast<const T*>(part.data())[i];
      }
    });
    store(destination, total, dtype);
  });
}

ncclResult_t ncclAllGather(const void* source, void* destination, std::size_t count, ncclDataType_t type,
                           ncclComm_t communicator, cudaStream_t stream) {
  if (type != ncclUint8) return ncclInvalidArgument;
  require(is_device_memory(destination, count * communicator->ranks), "collectives work on device memory");
  return communicator->start(source, count, stream, [=](const ncclComm::Parts& parts) {
    for (std::size_t i = 0; i < parts.size(); ++i) parts[i].copy(static_cast<char*>(destination) + i * count, count);
  });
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
