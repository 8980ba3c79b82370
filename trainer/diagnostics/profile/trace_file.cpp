#include "trainer/diagnostics/profile/trace_file.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>
#include <nlohmann/json.hpp>

#include "io/files/file.h"
#include "runtime/base/resources.h"
#include "runtime/comm/collect.h"

namespace tutti {
namespace {

using Json = nlohmann::ordered_json;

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
    const Json process{{"name", fmt::format("rank {} on {}", rank, host_name())},
                       {"clock_offset_us", 1e6 * trace.before.seconds},
                       {"clock_error_us", 1e6 * std::max(trace.before.error, trace.after.error)},
                       {"dropped_slices", trace.tracer.threads().dropped()}};
    add({{"ph", "M"}, {"name", "process_name"}, {"args", process}});
    add({{"ph", "M"}, {"name", "process_sort_index"}, {"args", {{"sort_index", rank}}}});
    for (const char* name : {"steps", "ops", "collectives"}) add_track(name);
  }

  std::string write() && {
    for (const Slice& slice : trace_.tracer.slices()) add_slice(slice);
    std::map<int, std::size_t> tracks;   // by thread
    std::map<std::string, int> threads;  // by role
    for (const Span& span : trace_.tracer.threads().spans()) {
      const auto [track, is_new] = tracks.try_emplace(span.thread, track_ends_.size());
      if (is_new) add_track(fmt::format("{} {}", span.role, ++threads[span.role]));
      add_event(track->second, span.begin, span.end, {{"name", span.name}, {"cat", span.role}});
    }
    return std::move(text_);
  }

 private:
  enum Track : std::uint8_t { kSteps, kOps, kCollectives };

  void add(Json event) {
    event["pid"] = pid_;
    text_ += ",\n" + event.dump(-1, ' ', false, Json::error_handler_t::replace);
  }

  [[nodiscard]] std::int64_t tid(std::size_t track) const {
    constexpr std::int64_t kTracksOfRank = 10'000;
    return pid_ * kTracksOfRank + static_cast<std::int64_t>(track);
  }

  void add_track(const std::string& name) {
    add({{"ph", "M"}, {"tid", tid(track_ends_.size())}, {"name", "thread_name"}, {"args", {{"name", name}}}});
    track_ends_.push_back(0);
  }

  void add_slice(const Slice& slice) {
    using Kind = Slice::Kind;
    if (slice.kind == Kind::op || slice.kind == Kind::collective) {
      const OpProfile& row = trace_.profile.ops[slice.index];
      add_event(slice.kind == Kind::op ? kOps : kCollectives, slice.begin, slice.end,
                {{"name", row.op}, {"cat", to_string(row.pass)}, {"args", {{"layer", row.layer}}}});
      return;
    }
    if (slice.kind == Kind::pass) {
      const std::string_view pass = to_string(static_cast<Pass>(slice.index));
      add_event(kOps, slice.begin, slice.end, {{"name", pass}, {"cat", pass}});
      return;
    }
    constexpr std::array kNames{"iteration",     "validation",     "checkpoint",
                                "wait for data", "wait for ranks", "wait for collectives"};
    const bool is_wait = slice.kind >= Kind::data_wait;
    const char* name = kNames.at(static_cast<std::size_t>(slice.kind));
    add_event(is_wait ? kOps : kSteps, slice.begin, slice.end,
              {{"name", name}, {"cat", is_wait ? "wait" : "step"}, {"args", {{"iteration", slice.index}}}});
  }

  // Viewers drop a slice that overlaps the one before, if only by a rounding.
  void add_event(std::size_t track, double begin, double end, Json event) {
    const std::int64_t from = std::max(nanoseconds(trace_, begin) - origin_, track_ends_[track]);
    const std::int64_t length = std::max<std::int64_t>(0, nanoseconds(trace_, end) - origin_ - from - 1);
    track_ends_[track] = from + length + 1;
    event["ph"] = "X";
    event["tid"] = tid(track);
    event["ts"] = static_cast<double>(from) / 1000;
    event["dur"] = static_cast<double>(length) / 1000;
    add(std::move(event));
  }

  const RankTrace& trace_;
  int pid_;
  std::int64_t origin_;
  std::vector<std::int64_t> track_ends_;
  std::string text_;
};

}  // namespace

ClockOffset offset_from(std::span<const BarrierVisit> own, std::span<const BarrierVisit> first_rank) {
  double most = std::numeric_limits<double>::infinity();
  double least = -most;
  for (std::size_t i = 0; i < own.size(); ++i) {
    least = std::max(least, first_rank[i].entered - own[i].left);
    most = std::min(most, first_rank[i].left - own[i].entered);
  }
  // Bounds this close to 0 mean one and the same clock, since each host's counts from its own start.
  if (least <= 0 && most >= 0) return {0, 0, own.back().left};
  return {(least + most) / 2, std::abs(most - least) / 2, own.back().left};
}

ClockOffset measure_clock_offset(Communicator& communicator) {
  std::array<BarrierVisit, 16> own{};
  for (BarrierVisit& visit : own) {
    visit.entered = steady_seconds();
    communicator.barrier();
    visit.left = steady_seconds();
  }
  std::array first_rank = own;
  char* const bytes = reinterpret_cast<char*>(first_rank.data());
  communicator.broadcast({bytes, sizeof first_rank}, 0).copy(bytes, sizeof first_rank);
  return offset_from(own, first_rank);
}

double aligned(double seconds, const ClockOffset& earlier, const ClockOffset& later) {
  const double drift = later.at > earlier.at ? (later.seconds - earlier.seconds) / (later.at - earlier.at) : 0;
  return seconds + earlier.seconds + drift * (seconds - earlier.at);
}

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
    own.erase(0, 1);  // its comma
  });
  collect_on_first_rank(communicator, own, [&](std::span<const char> events) {
    if (file) file->write(events.data(), events.size());
  });
  together(communicator, [&] {
    if (!file || !pending) return;
    file->write("\n]}\n");
    file->flush();
    pending->commit();
  });
}

}  // namespace tutti
