#include "trainer/diagnostics/profile/trace_file.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <iterator>
#include <map>

#include "io/files/file.h"
#include "runtime/base/resources.h"
#include "trainer/diagnostics/profile/profile_json.h"

namespace tutti {
namespace {

std::int64_t nanoseconds(const RankTrace& trace, double seconds) {
  return std::llround(1e9 * aligned(seconds, trace.before, trace.after));
}

std::int64_t earliest(const RankTrace& trace) {
  double first = trace.after.at;
  for (const Slice& slice : trace.tracer.slices()) first = std::min(first, slice.begin);
  for (const Span& span : trace.tracer.threads().spans()) first = std::min(first, span.begin);
  return nanoseconds(trace, first);
}

// The events of one rank, each after a comma. Viewers take process 0 and thread 0 for the kernel's.
class EventWriter {
 public:
  EventWriter(const RankTrace& trace, int rank, std::int64_t origin) : trace_(trace), pid_(rank + 1), origin_(origin) {
    add(R"({{"ph":"M","pid":{},"name":"process_name","args":{{"name":{},"clock_offset_us":{:.3f},"clock_error_us":{:.3f},)"
        R"("dropped_slices":{}}}}})",
        pid_, json_text(fmt::format("rank {} on {}", rank, host_name())), 1e6 * trace.before.seconds,
        1e6 * std::max(trace.before.error, trace.after.error), trace.tracer.threads().dropped());
    add(R"({{"ph":"M","pid":{},"name":"process_sort_index","args":{{"sort_index":{}}}}})", pid_, rank);
    for (const char* name : {"steps", "ops", "collectives"}) add_track(name);
    for (const OpProfile& row : trace.profile.ops) {
      op_fields_.push_back(fmt::format(R"("name":{},"cat":"{}","args":{{"layer":{}}})", json_text(row.op),
                                       to_string(row.pass), json_text(row.layer)));
    }
  }

  std::string write() && {
    for (const Slice& slice : trace_.tracer.slices()) add_slice(slice);
    std::map<int, std::size_t> tracks;   // by thread
    std::map<std::string, int> threads;  // by role
    for (const Span& span : trace_.tracer.threads().spans()) {
      const auto [track, is_new] = tracks.try_emplace(span.thread, track_ends_.size());
      if (is_new) add_track(fmt::format("{} {}", span.role, ++threads[span.role]));
      add_event(track->second, span.begin, span.end, fmt::format(R"("name":"{}","cat":"{}")", span.name, span.role));
    }
    return std::move(text_);
  }

 private:
  enum Track : std::uint8_t { kSteps, kOps, kCollectives };

  template <class... Args>
  void add(fmt::format_string<Args...> format, Args&&... args) {
    text_ += ",\n";
    fmt::format_to(std::back_inserter(text_), format, std::forward<Args>(args)...);
  }

  [[nodiscard]] std::int64_t tid(std::size_t track) const {
    constexpr std::int64_t kTracksOfRank = 10'000;
    return pid_ * kTracksOfRank + static_cast<std::int64_t>(track);
  }

  void add_track(const std::string& name) {
    add(R"({{"ph":"M","pid":{},"tid":{},"name":"thread_name","args":{{"name":"{}"}}}})", pid_, tid(track_ends_.size()),
        name);
    track_ends_.push_back(0);
  }

  void add_slice(const Slice& slice) {
    using Kind = Slice::Kind;
    if (slice.kind == Kind::op || slice.kind == Kind::collective) {
      add_event(slice.kind == Kind::op ? kOps : kCollectives, slice.begin, slice.end, op_fields_[slice.index]);
      return;
    }
    if (slice.kind == Kind::pass) {
      const std::string_view pass = to_string(static_cast<Pass>(slice.index));
      add_event(kOps, slice.begin, slice.end, fmt::format(R"("name":"{0}","cat":"{0}")", pass));
      return;
    }
    constexpr std::array kNames{"iteration",     "validation",     "checkpoint",
                                "wait for data", "wait for ranks", "wait for collectives"};
    const bool is_wait = slice.kind >= Kind::data_wait;
    add_event(is_wait ? kOps : kSteps, slice.begin, slice.end,
              fmt::format(R"("name":"{}","cat":"{}","args":{{"iteration":{}}})",
                          kNames.at(static_cast<std::size_t>(slice.kind)), is_wait ? "wait" : "step", slice.index));
  }

  // Viewers drop a slice that overlaps the one before, if only by a rounding.
  void add_event(std::size_t track, double begin, double end, const std::string& fields) {
    const std::int64_t from = std::max(nanoseconds(trace_, begin) - origin_, track_ends_[track]);
    const std::int64_t length = std::max<std::int64_t>(0, nanoseconds(trace_, end) - origin_ - from - 1);
    track_ends_[track] = from + length + 1;
    add(R"({{"ph":"X","pid":{},"tid":{},"ts":{}.{:03},"dur":{}.{:03},{}}})", pid_, tid(track), from / 1000, from % 1000,
        length / 1000, length % 1000, fields);
  }

  const RankTrace& trace_;
  int pid_;
  std::int64_t origin_;
  std::vector<std::string> op_fields_;
  std::vector<std::int64_t> track_ends_;
  std::string text_;
};

}  // namespace

void write_trace(Communicator& communicator, const RankTrace& trace, const std::filesystem::path& path) {
  const RankPlace place = communicator.place();
  const std::int64_t origin = communicator.minimum(earliest(trace));
  std::string own;
  std::optional<io::PendingFile> pending;
  std::optional<io::OutputFile> file;
  together(communicator, [&] {
    own = EventWriter(trace, place.rank, origin).write();
    if (place.rank != 0) return;
    file.emplace(pending.emplace(path).path());
    file->write(R"({"displayTimeUnit":"ms","traceEvents":[)");
    file->write(std::string_view(own).substr(1));
  });
  for (int rank = 1; rank < place.ranks; ++rank) {
    const std::string events = communicator.broadcast(rank == place.rank ? own : "", rank);
    together(communicator, [&] {
      if (file) file->write(events);
    });
  }
  together(communicator, [&] {
    if (!file || !pending) return;
    file->write("\n]}\n");
    file->flush();
    pending->commit();
  });
}

}  // namespace tutti
