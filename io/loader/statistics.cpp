#include "io/loader/statistics.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <sstream>

#include "io/files/file_list.h"
#include "io/loader/block_scan.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace tutti::io {
namespace {

// Of values less the first, which keeps the squares small for values far from zero.
struct Sums {
  double count = 0;
  double origin = 0;
  double sum = 0;
  double squares = 0;

  void add(std::span<const double> values) {
    Sums local = *this;
    for (const double value : values) {
      if (std::isnan(value)) continue;
      if (local.count == 0) local.origin = value;
      local.count += 1;
      local.sum += value - local.origin;
      local.squares += (value - local.origin) * (value - local.origin);
    }
    *this = local;
  }

  void add(const Sums& other) {
    if (count == 0) origin = other.origin;
    const double shift = other.origin - origin;
    count += other.count;
    sum += other.sum + other.count * shift;
    squares += other.squares + shift * (2 * other.sum + other.count * shift);
  }
};

BlockScan scan_of(const Split& split, std::size_t field, const Subset& subset, RankPlace place) {
  return {split.fields()[field], subset, split.settings().threads, split.settings().memory / 2 / place.local_ranks};
}

void add_sample(const Field& field, const StoredSample& sample, Sums* channels) {
  field.for_each_stretch(sample, [&](std::span<const double> values, std::int64_t first) {
    for (const double value : values) {
      if (std::isinf(value)) {
        reject("{}: holds {}, which is not a finite number. Correct or remove the sample",
               sample.part->label(sample.row), value);
      }
    }
    std::int64_t channel = first / field.channel_length() % field.channels();
    for (std::size_t run = field.channel_length() - first % field.channel_length(); !values.empty();
         run = field.channel_length()) {
      run = std::min(run, values.size());
      channels[channel].add(values.first(run));
      values = values.subspan(run);
      channel = channel + 1 == field.channels() ? 0 : channel + 1;
    }
  });
}

using Names = std::set<std::string, decltype(&naturally_before)>;

void check_count(const Names& names, const Field& field) {
  if (names.size() <= kMostClassNames) return;
  reject("{} has over {} different labels. Check that it holds classes, or store them as numbers", field.label(),
         format_count(kMostClassNames));
}

Names texts_of_share(const Split& split, std::size_t index, RankPlace place) {
  constexpr std::size_t kLongestName = 1024;
  const Field& field = split.fields()[index];
  const BlockScan scan = scan_of(split, index, {.rows = field.source().rows()}, place);
  Names names(naturally_before);
  std::mutex mutex;
  const auto collect = [&](std::int64_t /*task*/, FieldReader& reader, std::span<const WantedRow> rows) {
    std::set<std::string, std::less<>> found;
    reader.read_stored(rows, [&](const StoredSample& sample) {
      const Scalar& scalar = sample.part->array.record.scalar;
      sample.for_each_run([&](const std::byte* first, std::int64_t stride, std::int64_t count) {
        for (std::int64_t i = 0; i < count && scalar.is_text(); ++i) {
          const std::string_view name = sample.part->array.text(first + i * stride);
          if (name.size() > kLongestName) {
            reject("{}: the label is longer than {} bytes", sample.part->label(sample.row), kLongestName);
          }
          if (!name.empty() && !found.contains(name)) found.emplace(name);
        }
      });
    });
    const std::scoped_lock lock(mutex);
    names.insert(found.begin(), found.end());
    check_count(names, field);
  };
  const auto is_text = [](const Part& part) { return part.array.record.scalar.is_text(); };
  if (std::ranges::any_of(field.source().parts(), is_text)) {
    scan.run(share_of(scan.blocks(), place.rank, place.ranks), scan.blocks(), collect);
  }
  return names;
}

// Collective. Most ranks have found the same names, so each offers only some of those that are still unknown, from a
// place of its own, until none is left.
Names texts_of_job(const Names& own, const Field& field, Communicator& communicator) {
  constexpr std::size_t kBytesInRound = 16 << 20;
  const RankPlace place = communicator.place();
  std::vector<std::string> left(own.begin(), own.end());
  std::ranges::rotate(left, left.begin() + std::ssize(left) * place.rank / place.ranks);
  Names all(naturally_before);
  while (communicator.any(!left.empty())) {
    std::string offer;
    auto next = left.begin();
    while (next != left.end() && offer.size() <= kBytesInRound / place.ranks) offer += *next++ + '\0';
    left.erase(left.begin(), next);
    for (const std::string& each : gather_texts(communicator, offer)) {
      std::istringstream list(each);
      for (std::string name; std::getline(list, name, '\0');) all.insert(name);
    }
    together(communicator, [&] { check_count(all, field); });
    std::erase_if(left, [&](const std::string& name) { return all.contains(name); });
  }
  return all;
}

}  // namespace

// The tasks are cut and added up in a way that ignores the ranks. Each is one rank's, so their exchange adds zeros.
Moments measure_moments(const Split& split, std::size_t field, Communicator& communicator) {
  constexpr std::int64_t kMostTasks = 1024;
  const RankPlace place = communicator.place();
  const Field& measured = split.fields()[field];
  const std::int64_t channels = measured.channels();
  std::vector<Sums> sums;
  together(communicator, [&] {
    if (channels > kMostMeasuredChannels) {
      reject("{} has {} channels, but 'auto' measures at most {}. Give the samples' shape, or numbers",
             measured.spec().key, channels, format_count(kMostMeasuredChannels));
    }
    const BlockScan scan = scan_of(split, field, split.subset(), place);
    const std::int64_t tasks = std::min({scan.blocks(), kMostTasks, 4 * kMostMeasuredChannels / channels});
    sums.resize(tasks * channels);
    scan.run(share_of(tasks, place.rank, place.ranks), tasks,
             [&](std::int64_t task, FieldReader& reader, std::span<const WantedRow> rows) {
               reader.read(rows, [&](const StoredSample& sample, std::int64_t /*slot*/) {
                 add_sample(measured, sample, &sums[task * channels]);
               });
             });
  });
  communicator.sum(sums.data(), std::ssize(sums) * std::int64_t{sizeof(Sums) / sizeof(double)}, DType::f64);

  Moments moments;
  together(communicator, [&] {
    for (std::int64_t channel = 0; channel < channels; ++channel) {
      Sums all;
      for (std::int64_t index = channel; index < std::ssize(sums); index += channels) {
        if (sums[index].count > 0) all.add(sums[index]);
      }
      const double count = std::max(all.count, 1.0);
      const double variance = (all.squares - all.sum * all.sum / count) / count;
      if (!std::isfinite(variance)) reject("{} has values too large for a mean and std", measured.label());
      moments.mean.push_back(all.origin + all.sum / count);
      moments.deviation.push_back(variance > 0 ? std::sqrt(variance) : 1);
    }
  });
  return moments;
}

std::vector<std::string> find_class_names(const Split& split, std::size_t field, Communicator& communicator) {
  Names own(naturally_before);
  together(communicator, [&] { own = texts_of_share(split, field, communicator.place()); });
  const Names texts = texts_of_job(own, split.fields()[field], communicator);

  std::vector<std::string> names;
  together(communicator, [&] {
    Names seen(naturally_before);
    const auto add = [&](const std::string& name) {
      if (seen.insert(name).second) names.push_back(name);
    };
    for (const Part& part : split.fields()[field].source().parts()) std::ranges::for_each(part.array.enum_names, add);
    std::ranges::for_each(texts, add);
    check_count(seen, split.fields()[field]);
    if (names.empty()) reject("{} holds no label but empty ones", split.fields()[field].label());
  });
  return names;
}

}  // namespace tutti::io
