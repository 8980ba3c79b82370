#include "trainer/run/output/saved_state.h"

#include <cstring>

#include "runtime/base/resources.h"
#include "runtime/base/text.h"
#include "runtime/comm/transport.h"
#include "runtime/graph/pieces.h"
#include "runtime/math/finite.h"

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

}  // namespace

SavedState::SavedState(const TrainingPlan& plan, Replica& replica, Communicator& communicator)
    : plan_(plan),
      layout_(plan.layout),
      replica_(replica),
      communicator_(communicator),
      moment_count_(math::moment_count(plan.spec().optimizer.rule)),
      tensors_(saved_tensors(plan)) {
  const RunSpec& spec = plan.spec();
  std::size_t bytes = 0;
  for (const SavedTensor& tensor : tensors_)
    bytes += tensor.merge_scale ? tensor.type.bytes() * layout_.place.ranks : 0;
  on_first_rank(communicator_, [&] {
    if (!spec.checkpoint.enabled || bytes <= available_memory()) return;
    reject(
        "{}: with sync's outer or compression, each rank keeps state of its own, and a checkpoint would gather {} of "
        "it on rank 0, which has {}. Use fewer ranks, or `checkpoint: false`",
        spec.path, format_bytes(bytes), format_bytes(available_memory()));
  });
}

void SavedState::copy(bool with_tables) {
  on_first_rank(communicator_, [&] {
    for (const Region region : {Region::parameters, Region::frozen, Region::statistics, Region::moments, Region::sync,
                                Region::tables, Region::table_moments}) {
      const bool is_table = region == Region::tables || region == Region::table_moments || region == Region::frozen;
      if (is_table && !with_tables) {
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
  gather_own_tensors();
}

void SavedState::gather_moments() {
  const int own = layout_.place.rank;
  Bytes part;
  for (int rank = 0; rank < layout_.place.ranks; ++rank) {
    if (own != 0 && own != rank) continue;
    std::vector<Range> ranges = layout_.updated;                                            // all ranks have as many
    if (!layout_.is_sharded && layout_.place.node > 0) std::ranges::fill(ranges, Range{});  // the first node has them
    pass(std::as_writable_bytes(std::span(ranges)), rank, 0);
    Place next{Region::moments};
    for (std::size_t moment = 0; moment < moment_count_; ++moment) {
      for (const Range range : ranges) {
        const std::size_t bytes = layout_.bytes(range.size());
        if (own != 0) part.resize(bytes);
        const std::size_t start = moment * layout_.flat_bytes() + layout_.bytes(range.begin);
        const std::span memory = own == 0 ? std::span(copies_[Region::moments]).subspan(start, bytes) : part;
        if (own == rank && bytes > 0) replica_.download(next, memory);
        pass(memory, rank, 0);
        next.offset += bytes;
      }
    }
  }
}

void SavedState::gather_own_tensors() {
  const int own = layout_.place.rank;
  for (const SavedTensor& tensor : tensors_) {
    if (!tensor.merge_scale) continue;
    Bytes memory(tensor.type.bytes());
    replica_.download(tensor.place, memory);
    if (own != 0) {
      pass(memory, own, 0);
      continue;
    }
    std::vector<Bytes>& copies = own_copies_[tensor.name];
    copies.assign(layout_.place.ranks, memory);
    for (int rank = 1; rank < layout_.place.ranks; ++rank) pass(copies[rank], rank, 0);
  }
}

void SavedState::write(io::CheckpointWriter& file) const {
  Bytes buffer;
  for (const SavedTensor& tensor : tensors_) {
    if (tensor.merge_scale) {
      write_own(file, tensor);
      continue;
    }
    write_tensor(file, tensor.name, tensor, [&](const Piece& piece) -> const std::byte* {
      if (const Bytes& copy = copies_[piece.place.region]; !copy.empty()) return copy.data() + piece.place.offset;
      buffer.resize(piece.type.bytes());
      replica_.download(piece.place, buffer);
      return buffer.data();
    });
  }
}

void SavedState::write_own(io::CheckpointWriter& file, const SavedTensor& tensor) const {
  const std::vector<Bytes>& copies = own_copies_.at(tensor.name);
  const auto write_from = [&](const std::string& name, const Bytes& memory) {
    write_tensor(file, name, tensor,
                 [&](const Piece& piece) { return memory.data() + (piece.place.offset - tensor.place.offset); });
  };
  Bytes merged(tensor.type.bytes());
  for (int rank = 0; rank < layout_.place.ranks; ++rank) {
    write_from(tensor.name_for(rank), copies[rank]);
    add_scaled(merged, copies[rank].data(), tensor.merge_scale.value_or(1), tensor.type.dtype);
  }
  write_from(tensor.name, merged);
}

void SavedState::restore(const io::CheckpointReader* file) {
  for (const SavedTensor& tensor : tensors_) {
    if (tensor.merge_scale && holds_on_first_rank([&] {
          return file->header().ranks == layout_.place.ranks && file->contains(tensor.name_for(0));
        })) {
      restore_for_each_rank(file, tensor);
    } else if (!tensor.is_optional || holds_on_first_rank([&] { return file->contains(tensor.name); })) {
      restore_for_all(file, tensor);
    }
  }
}

void SavedState::restore_for_each_rank(const io::CheckpointReader* file, const SavedTensor& tensor) {
  const int own = layout_.place.rank;
  Bytes memory(tensor.type.bytes());
  for (int rank = 0; rank < layout_.place.ranks; ++rank) {
    on_first_rank(communicator_, [&] {
      for_each_piece(tensor, [&](const Piece& piece) {
        read_piece(*file, tensor.name_for(rank), tensor, piece, &memory[piece.place.offset - tensor.place.offset]);
      });
    });
    if (own == 0 || own == rank) pass(memory, 0, rank);
    if (own == rank) replica_.upload(tensor.place, memory);
  }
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
