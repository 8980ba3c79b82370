#include <nccl.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <functional>
#include <optional>
#include <sstream>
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

  ncclResult_t start(std::string_view own, cudaStream_t stream, std::function<void(const Parts&)> end) {
    require(!in_progress, "no NCCL call is made while another is in progress");
    require(stream->captured == nullptr, "collectives are not captured");
    if (rank == setting("TUTTI_STAND_IN_STALL_RANK", 0) && step == setting("TUTTI_STAND_IN_STALL_AT", -1)) {
      stall(stream);
      return ncclSuccess;
    }
    std::ofstream(file("draft", rank), std::ios::binary) << own;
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

namespace {

struct Message {
  const void* source;  // null for one that is received
  void* destination;
  std::size_t bytes;
  int peer;
  ncclComm_t communicator;
  cudaStream_t stream;
};

thread_local std::optional<std::vector<Message>> group;

std::string_view bytes_on_device(const void* start, std::size_t bytes) {
  require(is_device_memory(start, bytes), "collectives work on device memory");
  return {static_cast<const char*>(start), bytes};
}

void require_apart_or_in_place(const void* whole, std::size_t bytes, const void* part, std::size_t own_offset) {
  const std::uintptr_t offset = reinterpret_cast<std::uintptr_t>(part) - reinterpret_cast<std::uintptr_t>(whole);
  require(offset >= bytes || offset == own_offset, "a collective in place has a rank's part at that rank's offset");
}

ncclResult_t join_group(const Message& message, ncclDataType_t type) {
  require(group.has_value(), "sends and receives that must progress together are in a group");
  require(!message.communicator->in_progress, "no NCCL call is made while another is in progress");
  if (type != ncclUint8 || message.peer < 0 || message.peer >= message.communicator->ranks) return ncclInvalidArgument;
  bytes_on_device(message.source != nullptr ? message.source : message.destination, message.bytes);
  if (group) group->push_back(message);
  return ncclSuccess;
}

// Each rank brings `brought` values. The sum of `count` of them, from `first` on, goes to the destination.
ncclResult_t start_sum(const void* source, std::size_t brought, std::size_t first, void* destination, std::size_t count,
                       ncclDataType_t type, ncclRedOp_t operation, ncclComm_t communicator, cudaStream_t stream) {
  if (operation != ncclSum || (type != ncclFloat32 && type != ncclFloat64)) return ncclInvalidArgument;
  const tutti::DType dtype = type == ncclFloat64 ? tutti::DType::f64 : tutti::DType::f32;
  require_apart_or_in_place(source, brought * size_of(dtype), destination, first * size_of(dtype));
  return communicator->start(bytes_on_device(source, brought * size_of(dtype)), stream,
                             [=](const ncclComm::Parts& parts) {
                               std::vector<double> total(count);
                               tutti::with_float_type(dtype, [&]<class T>(T) {
                                 for (const std::string& part : parts) {
                                   require(part.size() == parts[0].size(), "all ranks bring the same count");
                                   for (std::size_t i = 0; i < count; ++i)
                                     total[i] += reinterpret_cast<const T*>(part.data())[first + i];
                                 }
                               });
                               store(destination, total, dtype);
                             });
}

}  // namespace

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
  return start_sum(source, count, 0, destination, count, type, operation, communicator, stream);
}

ncclResult_t ncclReduceScatter(const void* source, void* destination, std::size_t count, ncclDataType_t type,
                               ncclRedOp_t operation, ncclComm_t communicator, cudaStream_t stream) {
  return start_sum(source, count * communicator->ranks, count * communicator->rank, destination, count, type, operation,
                   communicator, stream);
}

ncclResult_t ncclAllGather(const void* source, void* destination, std::size_t count, ncclDataType_t type,
                           ncclComm_t communicator, cudaStream_t stream) {
  if (type != ncclUint8) return ncclInvalidArgument;
  require(is_device_memory(destination, count * communicator->ranks), "collectives work on device memory");
  require_apart_or_in_place(destination, count * communicator->ranks, source, count * communicator->rank);
  return communicator->start(bytes_on_device(source, count), stream, [=](const ncclComm::Parts& parts) {
    for (std::size_t i = 0; i < parts.size(); ++i) {
      require(parts[i].size() == count, "all ranks bring the same count");
      parts[i].copy(static_cast<char*>(destination) + i * count, count);
    }
  });
}

ncclResult_t ncclGroupStart() {
  require(!group.has_value(), "each group is ended");
  group.emplace();
  return ncclSuccess;
}

ncclResult_t ncclSend(const void* source, std::size_t count, ncclDataType_t type, int peer, ncclComm_t communicator,
                      cudaStream_t stream) {
  return join_group({source, nullptr, count, peer, communicator, stream}, type);
}

ncclResult_t ncclRecv(void* destination, std::size_t count, ncclDataType_t type, int peer, ncclComm_t communicator,
                      cudaStream_t stream) {
  return join_group({nullptr, destination, count, peer, communicator, stream}, type);
}

// It knows only groups that all ranks make together. A rank brings each message after a line with its peer and size.
ncclResult_t ncclGroupEnd() {
  const std::vector<Message> messages = std::exchange(group, std::nullopt).value_or(std::vector<Message>());
  if (messages.empty()) return ncclInvalidUsage;
  const Message first = messages[0];
  std::string sent;
  for (const Message& message : messages) {
    require(message.stream == first.stream, "a group's messages are on one stream");
    if (message.source == nullptr) continue;
    sent += std::to_string(message.peer) + " " + std::to_string(message.bytes) + "\n";
    sent.append(static_cast<const char*>(message.source), message.bytes);
  }
  return first.communicator->start(sent, first.stream, [=](const ncclComm::Parts& parts) {
    for (const Message& message : messages) {
      if (message.source != nullptr) continue;
      std::istringstream brought(parts[message.peer]);
      int peer = -1;
      std::streamsize bytes = 0;
      while (peer != first.communicator->rank && brought.ignore(bytes) >> peer >> bytes) brought.ignore();
      require(peer == first.communicator->rank && std::cmp_equal(bytes, message.bytes), "each receive has its send");
      brought.read(static_cast<char*>(message.destination), bytes);
    }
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
