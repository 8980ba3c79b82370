#include "trainer/run/output/saved_state.h"

#include <cstring>

#include "io/checkpoint/checkpoint_folder.h"
#include "runtime/comm/transport.h"
#include "runtime/graph/pieces.h"
#include "runtime/math/finite.h"
#include "trainer/run/output/rank_files.h"

namespace tutti {
namespace {

std::vector<SavedTensor> saved_tensors(const TrainingPlan& plan) {
  const ReplicaLayout& layout = plan.layout;
  const RunSpec& spec = plan.spec();
  const double mean = 1.0 / layout.place.ranks;
  std::vector<SavedTensor> list;
  for (const StateTensor& tensor : layout.state.tensors()) {
    list.push_back({{weights_name(tensor.name), tensor.type, tensor.place, {}, {}}});
    // A captured model's buffer may be a mask of infinities, so write_tensor lets those through.
    list.back().role.is_statistic = tensor.role.is_statistic && plan.run.model->is_captured();
    if (spec.ema && tensor.place.region == Region::parameters) {
      const Place place{Region::parameters, layout.ema_offset() + tensor.place.offset};
      list.push_back({{ema_name(tensor.name), tensor.type, place, {}, {}}});
    }
    if (tensor.place.region == Region::tables && plan.bytes[Region::table_moments] > 0) {
      list.push_back(optimizer_state(tensor, "exp_avg_and_sq", table_moments({tensor.type, tensor.place})));
    }
    for (int i = 0; tensor.place.region == Region::parameters && i < math::moment_count(spec.optimizer.rule); ++i) {
      list.push_back(optimizer_state(tensor, math::facts_of(spec.optimizer.rule.kind).moment_names.at(i),
                                     {tensor.type, {Region::moments, i * layout.flat_bytes() + tensor.place.offset}}));
      if (spec.sync.averages_change()) list.back().merge_scale = mean;
    }
  }
  plan.sync->list_state(layout, list);
  if (const std::optional<Place> place = layout.loss_scale) {
    list.push_back({{"loss_scale", ops::LossScale::type(), *place, {}, {}}, true});
    if (spec.sync.steps_alone()) list.back().merge_scale = mean;
  }
  return list;
}

enum class Direction : std::uint8_t { to_file, to_memory };

void reorder(const TensorType& type, Direction direction, const void* from, void* to) {
  if (type.layout == Layout::row_major) {
    std::memcpy(to, from, type.bytes());
    return;
  }
  with_float_type(type.dtype, [&]<class T>(T) {
    for (std::int64_t i = 0, count = type.count(); i < count; ++i) {
      const std::int64_t j = type.memory_index(i);
      static_cast<T*>(to)[direction == Direction::to_file ? i : j] =
          static_cast<const T*>(from)[direction == Direction::to_file ? j : i];
    }
  });
}

void add_scaled(std::span<std::byte> sum, const std::byte* term, double scale, DType dtype) {
  with_float_type(dtype, [&]<class T>(T) {
    for (std::size_t i = 0; i < sum.size() / sizeof(T); ++i) {
      reinterpret_cast<T*>(sum.data())[i] += T(scale * reinterpret_cast<const T*>(term)[i]);
    }
  });
}

void write_tensor(io::CheckpointWriter& file, const std::string& name, const StateTensor& tensor,
                  const std::function<const std::byte*(const Piece&)>& memory_of) {
  std::vector<std::byte> buffer;
  for_each_piece(tensor, [&](const Piece& piece) {
    buffer.resize(piece.type.bytes());
    reorder(piece.type, Direction::to_file, memory_of(piece), buffer.data());
    if (!tensor.role.is_statistic && !math::all_finite(buffer, piece.type.dtype)) {
      fail("training diverged: {} holds NaN or infinity, so the earlier checkpoints stay. Lower optimizer.lr", name);
    }
    file.write(name, tensor.type.shape, tensor.type.dtype, piece.rows, buffer);
  });
}

void read_piece(const io::CheckpointReader& file, const std::string& name, const StateTensor& tensor,
                const Piece& piece, void* memory) {
  std::vector<std::byte> stored(piece.type.bytes());
  file.read(name, tensor.type.shape, tensor.type.dtype, piece.rows, stored.data());
  reorder(piece.type, Direction::to_memory, stored.data(), memory);
}

std::size_t total_bytes(const std::vector<SavedTensor>& tensors) {
  std::size_t bytes = 0;
  for (const SavedTensor& tensor : tensors) bytes += tensor.type.bytes();
  return bytes;
}

// The tensors in a row.
void read_own(const io::CheckpointReader& file, int rank, const std::vector<SavedTensor>& tensors, std::byte* next) {
  for (const SavedTensor& tensor : tensors) {
    for_each_piece(tensor, [&](const Piece& piece) {
      read_piece(file, tensor.name_for(rank), tensor, piece, next);
      next += piece.type.bytes();
    });
  }
}

}  // namespace

SavedState::SavedState(const TrainingPlan& plan, Replica& replica, Communicator& communicator)
    : plan_(plan),
      layout_(plan.layout),
      replica_(replica),
      communicator_(communicator),
      moment_count_(math::moment_count(plan.spec().optimizer.rule)),
      tensors_(saved_tensors(plan)) {
  std::ranges::copy_if(tensors_, std::back_inserter(own_tensors_),
                       [](const SavedTensor& tensor) { return tensor.merge_scale.has_value(); });
}

std::size_t SavedState::own_bytes() const { return total_bytes(own_tensors_); }

void SavedState::copy(bool all) {
  on_first_rank(communicator_, [&] {
    for (const Region region : {Region::parameters, Region::frozen, Region::statistics, Region::moments, Region::sync,
                                Region::tables, Region::table_moments}) {
      const bool is_table = region == Region::tables || region == Region::table_moments || region == Region::frozen;
      if (is_table && !all) {
        copies_[region] = Bytes();
      } else if (region == Region::moments && layout_.splits_update()) {
        copies_[region].resize(moment_count_ * layout_.flat_bytes());
      } else if (plan_.bytes[region] > 0) {
        copies_[region].resize(plan_.bytes[region]);
        replica_.download({region}, copies_[region]);
      }
    }
  });
  if (layout_.splits_update() && moment_count_ > 0) gather_moments();
  merge_own();
  together(communicator_, [&] { all ? download_own(own_copy_) : own_copy_.clear(); });
}

// The parts add up to one copy, and come in two messages a rank.
void SavedState::gather_moments() {
  const RankPlace place = layout_.place;
  std::vector<int> holders;  // without shards, every node has all
  if (layout_.is_sharded) {
    for (int rank = 0; rank < place.ranks; ++rank) holders.push_back(rank);
  } else if (place.node == 0) {
    for (const std::string& rank : communicator_.gather_on_node(std::to_string(place.rank)))
      holders.push_back(std::stoi(rank));
  }
  Bytes part;
  for (const int rank : holders) {
    if (place.rank != 0 && place.rank != rank) continue;
    std::vector<Range> ranges = layout_.updated;  // all ranks have as many
    pass(std::as_writable_bytes(std::span(ranges)), rank, 0);
    std::size_t bytes = 0;
    for (const Range range : ranges) bytes += moment_count_ * layout_.bytes(range.size());
    if (rank > 0) part.resize(bytes);
    if (rank > 0 && place.rank == rank && bytes > 0) replica_.download({Region::moments}, part);
    pass(part, rank, 0);
    for (std::size_t moment = 0, done = 0; place.rank == 0 && moment < moment_count_; ++moment) {
      for (const Range range : ranges) {
        const std::span to =
            std::span(copies_[Region::moments])
                .subspan(moment * layout_.flat_bytes() + layout_.bytes(range.begin), layout_.bytes(range.size()));
        if (rank > 0) std::copy_n(part.data() + done, to.size(), to.data());
        if (rank == 0 && !to.empty()) replica_.download({Region::moments, done}, to);
        done += to.size();
      }
    }
  }
}

void SavedState::merge_own() {
  Bytes own;
  Bytes merged;
  for (const SavedTensor& tensor : own_tensors_) {
    own.resize(tensor.type.bytes());
    replica_.download(tensor.place, own);
    merged.assign(own.size(), {});
    add_scaled(merged, own.data(), tensor.merge_scale.value_or(1), tensor.type.dtype);
    communicator_.sum(merged.data(), tensor.type.count(), tensor.type.dtype);
    if (layout_.place.rank == 0) std::ranges::copy(merged, &copies_[tensor.place.region].at(tensor.place.offset));
  }
}

void SavedState::download_own(Bytes& state) {
  state.resize(own_bytes());
  for (std::byte* next = state.data(); const SavedTensor& tensor : own_tensors_) {
    replica_.download(tensor.place, {next, tensor.type.bytes()});
    next += tensor.type.bytes();
  }
}

SavedState::Bytes SavedState::fetch_own(int rank) {
  if (layout_.place.rank != 0 && layout_.place.rank != rank) return {};
  Bytes state(own_bytes());
  if (layout_.place.rank == rank) download_own(state);
  pass(state, rank, 0);
  return state;
}

void SavedState::write(io::CheckpointWriter& file) const {
  write_own(file, layout_.place.rank, own_copy_);
  if (layout_.place.rank != 0) return;
  Bytes buffer;
  for (const SavedTensor& tensor : tensors_) {
    write_tensor(file, tensor.name, tensor, [&](const Piece& piece) -> const std::byte* {
      if (const Bytes& copy = copies_[piece.place.region]; !copy.empty()) return copy.data() + piece.place.offset;
      buffer.resize(piece.type.bytes());
      replica_.download(piece.place, buffer);
      return buffer.data();
    });
  }
}

// An empty `state` stands for the replica's.
void SavedState::write_own(io::CheckpointWriter& file, int rank, const Bytes& state) const {
  Bytes buffer;
  for (std::size_t start = 0; const SavedTensor& tensor : own_tensors_) {
    write_tensor(file, tensor.name_for(rank), tensor, [&](const Piece& piece) -> const std::byte* {
      if (!state.empty()) return &state[start + piece.place.offset - tensor.place.offset];
      buffer.resize(piece.type.bytes());
      replica_.download(piece.place, buffer);
      return buffer.data();
    });
    start += tensor.type.bytes();
  }
}

void SavedState::restore(const io::CheckpointReader* file, const std::filesystem::path& rank_folder) {
  const bool has_each_rank = holds_on_first_rank([&] {
    return file->header().ranks == layout_.place.ranks && (file->header().rank_folder == 0 || !rank_folder.empty());
  });
  std::vector<SavedTensor> own;
  for (const SavedTensor& tensor : tensors_) {
    if (tensor.merge_scale && has_each_rank &&
        holds_on_first_rank([&] { return file->contains(tensor.name_for(0)); })) {
      own.push_back(tensor);
    } else if (!tensor.is_optional || holds_on_first_rank([&] { return file->contains(tensor.name); })) {
      restore_for_all(file, tensor);
    }
  }
  if (!own.empty()) restore_own(own, file, rank_folder);
}

// Earlier releases kept all ranks' state in the main file, so that no rank finds a file of its own.
void SavedState::restore_own(const std::vector<SavedTensor>& tensors, const io::CheckpointReader* file,
                             const std::filesystem::path& rank_folder) {
  const int own = layout_.place.rank;
  const auto file_of = [&](int rank) {
    return rank == 0 || rank_folder.empty() ? std::filesystem::path()
                                            : io::CheckpointFolder::rank_file(rank_folder, rank);
  };
  Bytes state(total_bytes(tensors));
  const auto read = [&](int rank) {
    if (file_of(rank).empty()) return read_own(*file, rank, tensors, state.data());
    read_own(io::CheckpointReader(file_of(rank)), rank, tensors, state.data());
  };
  const std::vector<int> left_to_first = ranks_that_miss(communicator_, file_of(own));
  for (const int rank : left_to_first) {
    on_first_rank(communicator_, [&] { read(rank); });
    if (own == 0 || own == rank) pass(state, 0, rank);
  }
  together(communicator_, [&] {
    if (!std::ranges::binary_search(left_to_first, own)) read(own);
    for (const std::byte* next = state.data(); const SavedTensor& tensor : tensors) {
      replica_.upload(tensor.place, {next, tensor.type.bytes()});
      next += tensor.type.bytes();
    }
  });
}

void SavedState::restore_for_all(const io::CheckpointReader* file, const SavedTensor& tensor) {
  const bool is_shared = layout_.shares(tensor.place.region);
  std::string memory;
  Bytes share;
  for_each_piece(tensor, [&](const Piece& piece) {
    on_first_rank(communicator_, [&] {
      memory.resize(piece.type.bytes());
      read_piece(*file, tensor.name, tensor, piece, memory.data());
    });
    if (!is_shared || layout_.place.nodes > 1) memory = communicator_.broadcast(std::move(memory), 0);
    if (is_shared && layout_.place.local_rank > 0) return;
    const std::span bytes = std::as_bytes(std::span(memory));
    if (!tensor.merge_scale) return store(piece.place, bytes);
    share.assign(bytes.size(), {});
    add_scaled(share, bytes.data(), 1 / (*tensor.merge_scale * layout_.place.ranks), tensor.type.dtype);
    store(piece.place, share);
  });
}

// As much of it as this rank holds.
void SavedState::store(Place place, std::span<const std::byte> bytes) {
  if (place.region != Region::moments) return replica_.upload(place, bytes);
  const std::size_t start = place.offset % layout_.flat_bytes();
  std::size_t held = place.offset / layout_.flat_bytes() * layout_.moment_bytes();
  for (const Range range : layout_.updated) {
    const std::size_t begin = std::max(start, layout_.bytes(range.begin));
    const std::size_t end = std::min(start + bytes.size(), layout_.bytes(range.end));
    if (begin < end) {
      replica_.upload({Region::moments, held + begin - layout_.bytes(range.begin)},
                      bytes.subspan(begin - start, end - begin));
    }
    held += layout_.bytes(range.size());
  }
}

void SavedState::pass(std::span<std::byte> bytes, int from, int to) {
  if (from != to) communicator_.transport()->pass(bytes, from, to);
}

bool SavedState::holds_on_first_rank(const std::function<bool()>& condition) {
  return communicator_.all(layout_.place.rank != 0 || condition());
}

}  // namespace tutti
