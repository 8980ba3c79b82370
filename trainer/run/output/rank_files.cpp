#include "trainer/run/output/rank_files.h"

#include <algorithm>

#include "io/checkpoint/checkpoint_folder.h"
#include "io/files/lookup.h"
#include "runtime/comm/collect.h"

namespace tutti {

std::vector<int> ranks_that_miss(Communicator& communicator, const std::filesystem::path& path) {
  const RankPlace place = communicator.place();
  bool misses = false;
  together(communicator, [&] { misses = place.rank > 0 && !io::is_there(path); });
  if (!communicator.any(misses)) return {};
  std::vector<std::byte> flags(place.ranks);
  flags[place.rank] = static_cast<std::byte>(misses);
  communicator.gather(flags.data(), 1);
  std::vector<int> ranks;
  for (int rank = 0; rank < place.ranks; ++rank) {
    if (flags[rank] != std::byte{}) ranks.push_back(rank);
  }
  return ranks;
}

std::string find_damaged_rank_file(Communicator& communicator, const std::filesystem::path& rank_folder) {
  const RankPlace place = communicator.place();
  const auto file_of = [&](int rank) { return io::CheckpointFolder::rank_file(rank_folder, rank); };
  const std::vector<int> left_to_first = ranks_that_miss(communicator, file_of(place.rank));
  std::string damage;
  const auto verify = [&](int rank) {
    if (!io::is_there(file_of(rank))) {
      throw io::DamagedCheckpoint(fmt::format("the checkpoint's file '{}' is missing", file_of(rank).string()));
    }
    io::CheckpointReader(file_of(rank)).verify();
  };
  together(communicator, [&] {
    try {
      if (place.rank == 0) {
        std::ranges::for_each(left_to_first, verify);
      } else if (!std::ranges::binary_search(left_to_first, place.rank)) {
        verify(place.rank);
      }
    } catch (const io::DamagedCheckpoint& error) {
      damage = error.what();
    }
  });
  return first_text(communicator, damage);
}

}  // namespace tutti
