#include "io/formats/tensorboard/event_file.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <chrono>
#include <fstream>
#include <map>

#include "io/files/lookup.h"
#include "io/formats/codecs/checksums.h"
#include "runtime/base/error.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kPrefix = "events.out.tfevents.";
constexpr std::string_view kSuffix = ".tutti";
constexpr std::size_t kLongestEvent = 1024;

// Field numbers, from TensorBoard's event.proto and summary.proto.
enum EventField : std::uint8_t { kWallTime = 1, kStep = 2, kFileVersion = 3, kSummary = 5, kSessionLog = 7 };
enum ValueField : std::uint8_t { kTag = 1, kSimpleValue = 2 };
constexpr int kSummaryValue = 1;
constexpr int kSessionStatus = 1;
constexpr int kSessionStart = 1;

// CRC-32C, masked as TFRecord asks.
std::uint32_t checksum(std::string_view bytes) {
  return std::rotr(io::crc32c_of(std::as_bytes(std::span(bytes))), 15) + 0xa282ead8U;
}

template <class Plain>
std::string_view bytes_of(const Plain& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

// A protocol buffer on the stack. The library's would allocate at every step.
class Message {
 public:
  Message& integer(int field, std::uint64_t value) { return varint(field << 3).varint(value); }
  Message& real(int field, double value) { return varint(field << 3 | 1).append(bytes_of(value)); }
  Message& real(int field, float value) { return varint(field << 3 | 5).append(bytes_of(value)); }
  Message& bytes(int field, std::string_view text) { return varint(field << 3 | 2).varint(text.size()).append(text); }

  [[nodiscard]] std::string_view view() const { return {data_.data(), size_}; }

 private:
  Message& varint(std::uint64_t value) {
    for (; value >= 0x80; value >>= 7) append(bytes_of(static_cast<std::uint8_t>(value | 0x80)));
    return append(bytes_of(static_cast<std::uint8_t>(value)));
  }

  Message& append(std::string_view text) {
    if (text.size() > data_.size() - size_) fail("a TensorBoard event is over {} bytes long", data_.size());
    size_ += text.copy(data_.data() + size_, text.size());
    return *this;
  }

  std::array<char, kLongestEvent> data_{};
  std::size_t size_ = 0;
};

double unix_seconds() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

Message event_at(std::int64_t step) { return Message().real(kWallTime, unix_seconds()).integer(kStep, step); }

// Of an event that event_at() began.
std::uint64_t step_of(std::string_view event) {
  constexpr std::size_t kOffset = 1 + sizeof(double) + 1;
  std::uint64_t step = 0;
  for (std::size_t at = kOffset, shift = 0; at < event.size() && shift < 64; ++at, shift += 7) {
    const auto byte = static_cast<std::uint8_t>(event[at]);
    step |= static_cast<std::uint64_t>(byte & 0x7f) << shift;
    if (byte < 0x80) break;
  }
  return step;
}

// By the time in their names.
std::map<std::int64_t, fs::path> own_files(const fs::path& folder) {
  std::map<std::int64_t, fs::path> files;
  for (const fs::path& path : io::entries_of(folder)) {
    const std::string name = path.filename();
    if (!name.starts_with(kPrefix)) continue;
    std::int64_t time = 0;
    const auto [rest, error] = std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), time);
    if (error == std::errc() && rest == kSuffix) files[time] = path;
  }
  return files;
}

// TensorBoard reads files in the order of their names, which must hold even if this node's clock is behind.
fs::path next_file(const fs::path& folder) {
  io::create_folder(folder);
  auto time = static_cast<std::int64_t>(unix_seconds());
  if (const auto files = own_files(folder); !files.empty()) time = std::max(time, files.rbegin()->first + 1);
  return folder / fmt::format("{}{:010}{}", kPrefix, time, kSuffix);
}

// The length of the whole records at the file's start that rewind_event_files() keeps.
std::uintmax_t bytes_up_to(const fs::path& path, std::uint64_t step, std::string_view later_tag) {
  constexpr int kOpeningRecords = 2;
  std::ifstream file(path, std::ios::binary);
  const auto read = [&](auto& value) { return !file.read(reinterpret_cast<char*>(&value), sizeof value).fail(); };
  std::array<char, kLongestEvent> event{};
  std::uintmax_t kept = 0;
  std::uint64_t size = 0;
  std::uint32_t sum = 0;
  std::uintmax_t length = 0;
  for (int index = 0; read(size) && read(sum) && sum == checksum(bytes_of(size)) && size <= event.size() &&
                      file.read(event.data(), static_cast<std::streamsize>(size)) && read(sum) &&
                      sum == checksum({event.data(), size});
       ++index) {
    const std::string_view record(event.data(), size);
    length += sizeof size + size + 2 * sizeof sum;
    const bool has_later_tag = !later_tag.empty() && record.find(later_tag) != std::string_view::npos;
    if (step_of(record) + (has_later_tag ? 1 : 0) <= step) {
      kept = length;
    } else if (index >= kOpeningRecords) {
      break;
    }
  }
  if (!file.is_open() || file.bad()) fail("cannot read '{}', and so left it as it is", path.string());
  return kept;
}

}  // namespace

void rewind_event_files(const fs::path& folder, std::int64_t iteration, std::string_view later_tag) {
  for (const auto& [time, path] : own_files(folder)) {
    const std::uintmax_t kept = iteration > 0 ? bytes_up_to(path, iteration, later_tag) : 0;
    if (kept == 0) {
      fs::remove(path);
    } else if (kept < fs::file_size(path)) {
      fs::resize_file(path, kept);
    }
  }
}

EventFile::EventFile(const fs::path& folder, std::int64_t first_step) : file_(next_file(folder)) {
  write_record(event_at(first_step).bytes(kFileVersion, "brain.Event:2").view());
  // Tells a TensorBoard that is already running to forget what it has read from this step on.
  write_record(event_at(first_step).bytes(kSessionLog, Message().integer(kSessionStatus, kSessionStart).view()).view());
  file_.flush();
}

void EventFile::write(std::int64_t step, std::initializer_list<Scalar> scalars) {
  Message summary;
  for (const auto& [tag, value] : scalars) {
    if (value)
      summary.bytes(kSummaryValue, Message().bytes(kTag, tag).real(kSimpleValue, static_cast<float>(*value)).view());
  }
  if (!summary.view().empty()) write_record(event_at(step).bytes(kSummary, summary.view()).view());
}

void EventFile::write_record(std::string_view event) {
  const std::uint64_t size = event.size();
  for (const std::string_view part : {bytes_of(size), event}) {
    file_.write(part);
    file_.write(bytes_of(checksum(part)));
  }
}

}  // namespace tutti
