#include "runtime/mpi/mpi_world.h"

#include <mpi.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <limits>
#include <numeric>
#include <optional>
#include <string_view>

#include "runtime/base/error.h"
#include "runtime/comm/watch.h"
#include "runtime/mpi/launcher.h"
#include "runtime/mpi/mpi_transport.h"
#include "runtime/mpi/owned_comm.h"
#include "runtime/mpi/roll_call.h"
#include "runtime/mpi/shared_memory.h"
#include "runtime/mpi/watchdog.h"

namespace tutti {
namespace {

// Keeps counts within an int, and bounds the temporary copy that MPI makes.
constexpr std::int64_t kValuesPerMessage = std::int64_t{1} << 22;

// As an int, since an MPI that was built without C++ has no such datatypes.
bool true_on_all(bool holds, MPI_Comm ranks) {
  int flag = holds ? 1 : 0;
  MPI_Allreduce(MPI_IN_PLACE, &flag, 1, MPI_INT, MPI_LAND, ranks);
  return flag != 0;
}

// Some builds of UCX serve one thread only, and Open MPI then falls back to a slower network.
bool roll_call_is_wanted() {
  const char* setting = std::getenv("TUTTI_ROLL_CALL");
  return setting == nullptr || std::string_view(setting) != "off";
}

// MPI's default error handler ends the job, so no return code is checked.
class MpiWorld : public Communicator, public WaitWatcher {
 public:
  explicit MpiWorld(bool finalises = true) : finalises_(finalises) {
    const WatchedWait wait(this);
    const bool wanted = roll_call_is_wanted();
    int provided = 0;
    if (!mpi_has_started()) {
      MPI_Init_thread(nullptr, nullptr, wanted ? MPI_THREAD_MULTIPLE : MPI_THREAD_SERIALIZED, &provided);
    }
    MPI_Query_thread(&provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &place_.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &place_.ranks);
    find_node();
    transport_ =
        std::make_unique<MpiTransport>(*this, *this, true_on_all(provided >= MPI_THREAD_SERIALIZED, MPI_COMM_WORLD));
    if (true_on_all(wanted && provided == MPI_THREAD_MULTIPLE, MPI_COMM_WORLD) && place_.ranks > 1) {
      roll_call_.emplace(watchdog_);
    }
  }

  ~MpiWorld() override {
    report_phase(RankPhase::finishing);
    transport_->finish();
    const WatchedWait wait(this);
    MPI_Barrier(MPI_COMM_WORLD);  // while a missing rank can still be named
    roll_call_.reset();
    transport_.reset();
    MPI_Comm_free(&node_);
    if (finalises_) MPI_Finalize();
  }

  MpiWorld(const MpiWorld&) = delete;
  MpiWorld& operator=(const MpiWorld&) = delete;

  [[nodiscard]] RankPlace place() const override { return place_; }

  Transport* transport() override { return place_.ranks > 1 ? transport_.get() : nullptr; }

  void begin_wait() noexcept override { watchdog_.waits().begin(); }
  void end_wait() noexcept override { watchdog_.waits().end(); }

  void sum(void* values, std::int64_t count, DType dtype) override {
    MPI_Datatype type = dtype == DType::f64 ? MPI_DOUBLE : MPI_FLOAT;
    fenced([&] {
      for (std::int64_t done = 0; done < count; done += kValuesPerMessage) {
        MPI_Allreduce(MPI_IN_PLACE, static_cast<std::byte*>(values) + static_cast<std::size_t>(done) * size_of(dtype),
                      static_cast<int>(std::min(kValuesPerMessage, count - done)), type, MPI_SUM, MPI_COMM_WORLD);
      }
    });
  }

  std::int64_t minimum(std::int64_t value) override {
    fenced([&] { MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT64_T, MPI_MIN, MPI_COMM_WORLD); });
    return value;
  }

  void barrier() override {
    fenced([] { MPI_Barrier(MPI_COMM_WORLD); });
  }

  void gather(std::byte* all, std::size_t bytes) override {
    if (bytes > std::numeric_limits<int>::max()) fail("a rank cannot send {} bytes in one message", bytes);
    fenced([&] {
      MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, all, static_cast<int>(bytes), MPI_BYTE, MPI_COMM_WORLD);
    });
  }

  // A round takes a slice of every part, so that all links carry some, and the timeout is that of a round.
  void gather_parts(std::byte* all, Range own) override {
    constexpr std::int64_t kBytesPerRound = std::int64_t{8} << 20;
    fenced([&] {
      const OwnedComm holders(MPI_COMM_WORLD, all != nullptr ? 1 : 0);
      if (all == nullptr) return;
      std::vector<Range> left(holders.size());
      MPI_Allgather(&own, 2, MPI_INT64_T, left.data(), 2, MPI_INT64_T, holders.get());
      std::vector<int> lengths(left.size());
      std::vector<int> starts(left.size());
      std::vector<std::byte> slices;
      while (const auto unfinished = std::ranges::count_if(left, &Range::size)) {
        std::ranges::transform(left, lengths.begin(), [&](Range part) {
          return static_cast<int>(std::min(part.size(), ceil_div(kBytesPerRound, unfinished)));
        });
        std::exclusive_scan(lengths.begin(), lengths.end(), starts.begin(), 0);
        slices.resize(starts.back() + lengths.back());
        MPI_Allgatherv(all + left[holders.rank()].begin, lengths[holders.rank()], MPI_BYTE, slices.data(),
                       lengths.data(), starts.data(), MPI_BYTE, holders.get());
        for (std::size_t part = 0; part < left.size(); ++part) {
          std::copy_n(slices.data() + starts[part], lengths[part], all + left[part].begin);
          left[part].begin += lengths[part];
        }
        end_wait();
        begin_wait();
      }
    });
  }

  std::string broadcast(std::string text, int root) override {
    const WatchedWait wait(this);
    auto length = static_cast<int>(text.size());
    MPI_Bcast(&length, 1, MPI_INT, root, MPI_COMM_WORLD);
    text.resize(static_cast<std::size_t>(length));
    MPI_Bcast(text.data(), length, MPI_CHAR, root, MPI_COMM_WORLD);
    return text;
  }

  std::vector<std::string> gather_on_node(const std::string& text) override {
    const WatchedWait wait(this);
    const auto length = static_cast<int>(text.size());
    std::vector<int> lengths(static_cast<std::size_t>(place_.local_ranks));
    MPI_Allgather(&length, 1, MPI_INT, lengths.data(), 1, MPI_INT, node_);
    std::vector<int> starts(lengths.size());
    std::exclusive_scan(lengths.begin(), lengths.end(), starts.begin(), 0);
    std::string all(static_cast<std::size_t>(starts.back()) + static_cast<std::size_t>(lengths.back()), ' ');
    MPI_Allgatherv(text.data(), length, MPI_CHAR, all.data(), lengths.data(), starts.data(), MPI_CHAR, node_);
    std::vector<std::string> texts;
    texts.reserve(lengths.size());
    for (std::size_t i = 0; i < lengths.size(); ++i) texts.emplace_back(all.data() + starts[i], lengths[i]);
    return texts;
  }

  std::byte* share_on_node(std::size_t bytes) override {
    std::optional<SharedMemory> memory = open_on_node(bytes);
    if (!memory) return nullptr;
    bool has_room = memory->reserve(place_.local_rank, place_.local_ranks);  // spreads them over the node's sockets
    fenced([&] { has_room = true_on_all(has_room, node_); });
    if (!has_room) return nullptr;
    memory->map_pages();
    fenced([&] { MPI_Barrier(node_); });  // the kernel may not collapse pages that another rank is using
    return shared_.emplace_back(std::move(*memory)).data();
  }

 private:
  void find_node() {
    MPI_Comm host = MPI_COMM_NULL;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, place_.rank, MPI_INFO_NULL, &host);
    MPI_Comm_split(host, simulated_node(place_.rank), place_.rank, &node_);
    MPI_Comm_free(&host);
    MPI_Comm_rank(node_, &place_.local_rank);
    MPI_Comm_size(node_, &place_.local_ranks);
    const int leads = place_.local_rank == 0 ? 1 : 0;
    MPI_Allreduce(&leads, &place_.nodes, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Scan(&leads, &place_.node, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Bcast(&--place_.node, 1, MPI_INT, 0, node_);
  }

  template <class Collective>
  void fenced(Collective collective) {
    transport_->finish();
    const WatchedWait wait(this);
    std::atomic_thread_fence(std::memory_order_seq_cst);
    collective();
    std::atomic_thread_fence(std::memory_order_seq_cst);
  }

  std::optional<SharedMemory> open_on_node(std::size_t bytes) {
    if (place_.local_ranks == 1) return std::nullopt;
    std::optional<SharedMemoryName> name;
    SharedMemory memory(gather_on_node(place_.local_rank == 0 ? name.emplace(bytes).path() : "").front(), bytes);
    const WatchedWait wait(this);
    if (!true_on_all(memory.data() != nullptr, node_)) return std::nullopt;
    return memory;
  }

  bool finalises_;
  Watchdog watchdog_{rank_from_launcher().value_or(0)};
  std::optional<RollCall> roll_call_;
  RankPlace place_;
  std::unique_ptr<MpiTransport> transport_;
  MPI_Comm node_ = MPI_COMM_NULL;
  std::vector<SharedMemory> shared_;
};

}  // namespace

bool started_by_launcher() { return rank_from_launcher() || copies_from_launcher() > 1; }

std::unique_ptr<Communicator> join_mpi_world() {
  if (!rank_from_launcher()) refuse_lone_copy();
  auto world = std::make_unique<MpiWorld>();
  if (world->place().ranks == 1 && copies_from_launcher() > 1) {
    world.reset();
    refuse_lone_copy();
  }
  return world;
}

bool mpi_has_started() {
  int started = 0;
  MPI_Initialized(&started);
  return started != 0;
}

std::unique_ptr<Communicator> visit_mpi_world() { return std::make_unique<MpiWorld>(false); }

std::string mpi_version() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  const std::string version = text.data();
  return version.substr(0, version.find_first_of(",\n"));
}

void abort_mpi_world(int status) {
  MPI_Abort(MPI_COMM_WORLD, status);
  std::_Exit(status);
}

}  // namespace tutti
