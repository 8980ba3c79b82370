// The other end of tutti.Loader. Standard output gets one line of JSON that describes the batches. Then each line of
// standard input, "TICKET BATCH OFFSET", has that batch written into the shared file, and is answered with
// "TICKET SAMPLES".

#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <iostream>
#include <nlohmann/json.hpp>
#include <thread>

#include "runtime/base/text.h"
#include "trainer/cli/commands.h"
#include "trainer/run/data_feed.h"
#include "trainer/spec/data_only_spec.h"

namespace tutti {
namespace {

constexpr std::size_t kColumnAlignment = 64;
constexpr std::size_t kSlotAlignment = std::size_t{1} << 16U;  // the largest pages in use

// The places of whole batches in a file that the reader enlarges as it needs more.
class BatchSlots {
 public:
  BatchSlots(int file, const std::vector<DataFeed::Column>& columns) : file_(file) {
    for (const DataFeed::Column& column : columns) {
      offsets_.push_back(bytes_);
      bytes_ += round_up(column.room, kColumnAlignment);
    }
    bytes_ = round_up(bytes_, kSlotAlignment);
  }

  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  [[nodiscard]] std::size_t offset_of(std::size_t column) const { return offsets_[column]; }

  std::vector<std::byte*> places(std::int64_t slot) {
    constexpr std::size_t kMostMapped = 1024;
    if (mapped_.size() == kMostMapped) mapped_.clear();
    DeviceMemory& memory = mapped_[slot];
    if (!memory) {
      void* first = mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_SHARED, file_, slot);
      if (first == MAP_FAILED) fail("cannot map {} for a batch: {}", format_bytes(bytes_), last_system_error());
      memory = {static_cast<std::byte*>(first), [bytes = bytes_](std::byte* place) { munmap(place, bytes); }};
    }
    std::vector<std::byte*> places(offsets_.size());
    std::ranges::transform(offsets_, places.begin(), [&](std::size_t offset) { return memory.get() + offset; });
    return places;
  }

 private:
  int file_;
  std::size_t bytes_ = 0;
  std::vector<std::size_t> offsets_;
  std::map<std::int64_t, DeviceMemory> mapped_;
};

nlohmann::json describe_feed(const DataFeed& feed, const BatchSlots& slots) {
  const io::BatchOrder& order = feed.split().order();
  const io::ShuffleSettings& shuffle = feed.split().settings().shuffle;
  nlohmann::json fields = nlohmann::json::array();
  for (const DataFeed::Column& column : feed.columns()) {
    const io::FieldSpec& spec = feed.fields()[fields.size()];
    fields.push_back({{"name", column.name},
                      {"dtype", column.is_boolean ? "bool" : column.type.name()},
                      {"shape", column.sample},
                      {"offset", slots.offset_of(fields.size())},
                      {"mean", spec.mean},
                      {"std", spec.deviation},
                      {"classes", column.class_names}});
  }
  return {{"fields", fields},
          {"slot_bytes", slots.bytes()},
          {"batches", feed.batches_per_epoch()},
          {"tiles", order.tiles},
          {"prefetch", feed.spec().data.prefetch},
          {"notes", feed.notes()},
          {"order",
           {{"samples", order.samples},
            {"batch_size", order.batch_size},
            {"seed", order.seed},
            {"shuffle", order.shuffle},
            {"shuffle_window", shuffle.window},
            {"shuffle_block", shuffle.block},
            {"shuffle_lanes", shuffle.lanes_are_ranks ? 0 : shuffle.lanes},
            {"shuffle_ranks", shuffle.lanes_are_ranks ? shuffle.lanes : 0}}}};
}

// Slurm warns all of a job's processes, and what follows is up to the reader. If that is killed, this one should not go
// on measuring its data for hours.
void end_only_with_reader() {
  for (const int number : {SIGTERM, SIGUSR1, SIGUSR2}) std::signal(number, SIG_IGN);
  std::thread([] {
    pollfd answers{STDOUT_FILENO, 0, 0};
    while (poll(&answers, 1, -1) < 0 && errno == EINTR) {
    }
    if ((answers.revents & POLLERR) != 0) std::_Exit(0);
  }).detach();
}

void serve(const RunArguments& arguments, const FeedOptions& options) {
  end_only_with_reader();
  const RankPlace& place = options.place;
  if (place.rank >= place.ranks) reject("there is no rank {} among {}", place.rank, place.ranks);
  RunSpec spec = read_data_only_spec(arguments.run_file, arguments.overrides, false);
  DataSources sources = survey_data(spec.data);
  DataFeed feed(std::move(spec), std::move(sources), options.split == "validation", place);
  BatchSlots slots(options.shared_file, feed.columns());
  std::cout << describe_feed(feed, slots).dump(-1, ' ', true, nlohmann::json::error_handler_t::replace) << '\n';
  std::int64_t ticket = 0;
  std::int64_t batch = 0;
  std::int64_t slot = 0;
  while (std::cout.flush() && std::cin >> ticket >> batch >> slot && batch >= 0) {
    const std::int64_t samples = feed.fill(batch, slots.places(slot));
    std::cout << ticket << ' ' << samples << '\n';
  }
}

}  // namespace

void feed_batches(Communicator& communicator, const RunArguments& arguments, const FeedOptions& options) {
  on_first_rank(communicator, [&] { working_alone([&] { serve(arguments, options); }); });
}

}  // namespace tutti
