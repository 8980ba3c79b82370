#include "io/loader/sample_store.h"

#include "io/loader/block_scan.h"
#include "io/loader/region_reader.h"
#include "runtime/base/stopwatch.h"
#include "runtime/base/text.h"

namespace tutti::io {
namespace {

// Fewer make a poor sample of sorted files, and more save little decoding.
constexpr std::int64_t kEnoughBlocks = 16;
constexpr std::size_t kSharedBlockBytes = 64 << 10;

// Collective. A launcher need not give a node neighbouring ranks.
int ranks_on_earlier_nodes(Communicator& communicator) {
  const RankPlace place = communicator.place();
  std::vector<int> nodes(place.ranks, place.node);
  communicator.gather(reinterpret_cast<std::byte*>(nodes.data()), sizeof(int));
  return static_cast<int>(std::ranges::count_if(nodes, [&](int node) { return node < place.node; }));
}

}  // namespace

SampleStore::SampleStore(const std::vector<Field>& fields, const BatchOrder& order, const Draws& draws,
                         const LoadSettings& settings, std::size_t budget, Communicator& communicator)
    : fields_(fields),
      order_(order),
      draws_(draws),
      subset_(draws.subset()),
      settings_(settings),
      // Each rank maps all of a shared cache.
      budget_(
          static_cast<std::size_t>(communicator.minimum(static_cast<std::int64_t>(fit_address_space({budget}).bytes)))),
      own_caches_(fields.size()) {
  const MemoryPlan plan(fields, order.samples, budget_);
  room_ = budget_ - plan.reader_bytes;
  for (const Field& field : fields) places_.push_back({.sample_bytes = field.sample_bytes()});
  const Supplier* supplier = fields.front().source().supplier();
  // Targets first: they are small, so a bad one shows at once.
  for (std::size_t field = fields.size(); field-- > 0;) {
    if (communicator.all(plan.cached[field] && supplier == nullptr)) cache(field, plan, communicator);
  }
  together(communicator, [&] {
    const ShuffleSettings& shuffle = settings.shuffle;
    if (order.shuffle && shuffle.window != ShuffleSettings::kAll) {
      lanes_.emplace(order, draws.blocks(plan.widest->source().blocks(shuffle.block)), Lanes(shuffle, order),
                     shuffle.window);
    }
    if (supplier != nullptr) {
      start_supply(*supplier);
    } else if (std::ranges::all_of(places_, &Place::cached)) {
      share_.reserve(order.largest_local_batch());
    } else {
      start_stream(plan, communicator.place());
      bytes_ = budget_;
    }
  });
}

void SampleStore::cache(std::size_t field, const MemoryPlan& plan, Communicator& communicator) {
  const RankPlace place = communicator.place();
  const std::size_t bytes = fields_[field].sample_bytes() * static_cast<std::size_t>(subset_.samples());
  std::byte* memory = communicator.share_on_node(bytes);
  const int users = memory != nullptr ? place.local_ranks : 1;  // of this cache
  const std::size_t taken = bytes * static_cast<std::size_t>(place.local_ranks / users);
  // As a minimum over the job, so that all nodes are left with the same budget.
  const auto most_taken = static_cast<std::size_t>(communicator.maximum(static_cast<std::int64_t>(taken)));
  if (bytes_ + most_taken > room_) {
    notes_.push_back(fmt::format(
        "there is no room for {} in shared memory, so {} is streamed. Enlarge /dev/shm (in Docker, with --shm-size)",
        format_bytes(bytes), fields_[field].label()));
    return;
  }
  // If there are several caches of the same files, each rank reads a share for all of them.
  const bool is_passed_on = users < place.ranks && fields_[field].source().sharers().count == place.ranks;
  const int readers = is_passed_on ? place.ranks : users;
  const int reader = is_passed_on ? ranks_on_earlier_nodes(communicator) + place.local_rank : place.local_rank % users;
  Range read_here;  // the bytes of this cache that come from the files
  together(communicator, [&] {
    if (memory == nullptr) memory = own_caches_[field].reserve(bytes);
    const BlockScan scan(fields_[field], subset_, settings_.threads, plan.reader_bytes / place.local_ranks);
    scan.run(share_of(scan.blocks(), reader, readers), scan.blocks(),
             [&](std::int64_t /*task*/, FieldReader& field_reader, std::span<const WantedRow> rows) {
               LoadCost before_training;
               field_reader.load(rows, memory, before_training);
             });
    const auto first_byte_of = [&](int each) {
      return scan.first_sample_of(share_of(scan.blocks(), each, readers).begin) *
             static_cast<std::int64_t>(fields_[field].sample_bytes());
    };
    const int first = reader - place.local_rank % users;
    read_here = {first_byte_of(first), first_byte_of(first + users)};
  });
  if (is_passed_on) {
    communicator.gather_parts(place.local_rank % users == 0 ? memory : nullptr, read_here);
    communicator.barrier();
  }
  places_[field].first = memory;
  places_[field].cached = true;
  bytes_ += most_taken;
}

void SampleStore::start_supply(const Supplier& supplier) {
  const std::int64_t share = order_.largest_local_batch();
  share_.reserve(share);
  supplied_.emplace(supplier, share);
  for (std::size_t field = 0; field < fields_.size(); ++field) {
    places_[field].first = own_caches_[field].reserve(share * fields_[field].sample_bytes());
  }
}

void SampleStore::fetch_share(SuppliedRows& supplied) {
  Stopwatch watch;
  supplied.clear();
  for (const SampleStream::Held& held : share_) supplied.add(subset_.row_of(held.draw));
  supplied.fetch(settings_.is_training ? epoch_ + 1 : 0);
  supply_cost_.seconds.read = watch.lap();
  for (std::size_t field = 0; field < fields_.size(); ++field)
    supplied.convert(fields_[field], own_caches_[field].data());
  supply_cost_.seconds.transform = watch.lap();
}

// The batches that should load together: a full permutation gains from as many as fit, and file order from few.
std::int64_t SampleStore::wanted_batches(const StreamPlan& stream, std::int64_t block_rows) const {
  const std::int64_t all = order_.batches_per_epoch();
  const bool is_cut = fields_.front().source().is_cut();
  if (order_.shuffle && (is_cut || std::ssize(stream.blocks) <= subset_.rows)) {
    return stream.lanes ? stream.lanes->window_of(0).size() : all;
  }
  return std::min(all, ceil_div(kEnoughBlocks * block_rows, order_.largest_local_batch()));
}

// The cache keeps every chunk if it can. Else it keeps only those in passing, if the wanted batches then fit. Else it
// keeps a whole window's, and then few batches need to load together.
std::size_t SampleStore::add_piece_cache(StreamPlan& stream, const MemoryPlan& plan, std::size_t room,
                                         std::size_t batch_bytes, std::int64_t& wanted) {
  constexpr double kLeast = 1 << 20;
  constexpr std::int64_t kFewBatches = 32;
  const PiecePlan pieces(stream.fields, plan.widest->source());
  const auto all = static_cast<double>(room);
  const double most = std::max(all / 2, all - std::max(all / 8, static_cast<double>(batch_bytes)));
  int& threads = stream.readers.threads;
  while (threads > 1 && pieces.passing_bytes(threads) > std::max(all / 2, pieces.passing_bytes(1))) --threads;
  if (pieces.shares_samples()) stream.most_rows_in_hand = ceil_div(kSharedBlockBytes, plan.widest->sample_bytes());

  double bytes = std::min(std::max(pieces.passing_bytes(threads), std::min(kLeast, all / 2)), most);
  bool holds_window = 1.0625 * pieces.all_bytes() <= most;
  if (!holds_window && stream.lanes && bytes + 1.0625 * static_cast<double>(wanted * batch_bytes) > all) {
    const ShuffleSettings& shuffle = settings_.shuffle;
    const Lanes lanes(shuffle, order_);
    const std::int64_t own_lanes = lanes.under(order_.local_batch(0), order_.batch_size).size();
    const auto blocks = static_cast<double>(std::max<std::int64_t>(plan.window_blocks(shuffle, order_), 1) * own_lanes);
    holds_window = blocks / static_cast<double>(lanes.count) * pieces.block_bytes(shuffle.block) <= most;
  }
  if (holds_window) {
    bytes = std::min(most, 1.0625 * pieces.all_bytes() + kLeast);
    const auto fitting = static_cast<std::int64_t>((all - bytes) / static_cast<double>(batch_bytes));
    wanted = std::clamp<std::int64_t>(fitting / 2, 1, std::min(wanted, kFewBatches));
  }
  const std::int64_t frames = pieces.most_frames(bytes);
  decodes_again_ = frames < plan.widest->source().chunk_rows();
  stream.cache = std::make_shared<PieceCache>(static_cast<std::size_t>(bytes), frames);
  return static_cast<std::size_t>(bytes);
}

void SampleStore::start_stream(const MemoryPlan& plan, RankPlace place) {
  StreamPlan stream{order_, std::exchange(lanes_, std::nullopt), &draws_, {}, {}, {}};
  std::size_t slot_bytes = SampleStream::kIndexBytes;
  for (std::size_t field = 0; field < fields_.size(); ++field) {
    if (places_[field].cached) continue;
    stream.fields.push_back(&fields_[field]);
    slot_bytes += fields_[field].sample_bytes();
  }
  const std::int64_t block_rows = std::max(plan.block_rows, std::min(settings_.shuffle.block, subset_.rows));
  const Source& pace = plan.widest->source();
  // Threads that share a cache take short blocks side by side.
  stream.blocks = pace.blocks(pace.is_cut() ? pace.block_rows(kSharedBlockBytes) : block_rows);
  const std::size_t own_reader_bytes = plan.reader_bytes / place.local_ranks;
  const int threads = fit_address_space({budget_, settings_.threads}, budget_ - bytes_).threads;
  std::int64_t wanted = wanted_batches(stream, block_rows);
  const auto node_share =
      static_cast<std::size_t>(std::min(order_.batch_size, order_.largest_local_batch() * place.local_ranks));

  std::size_t room = room_ - bytes_;  // for the node's slots
  std::size_t reading = 0;            // a rank's
  if (pace.is_cut()) {
    const std::size_t each = RegionReader::bytes_for(stream.fields);
    stream.readers = {static_cast<int>(std::clamp<std::size_t>(own_reader_bytes / each, 1, threads)), block_rows};
    reading = each * stream.readers.threads;
    room += (own_reader_bytes - std::min(own_reader_bytes, reading)) * place.local_ranks;
    const std::size_t cache =
        add_piece_cache(stream, plan, room / place.local_ranks, node_share * slot_bytes / place.local_ranks, wanted);
    room -= cache * place.local_ranks;
    reading += cache;
  } else {
    stream.readers = fit_readers(stream.fields, {threads, block_rows}, own_reader_bytes);
    reading = reader_bytes(stream.fields, stream.readers.most_rows) * stream.readers.threads;
  }
  if (!settings_.is_training)
    stream.lanes.emplace(order_, std::vector<std::int64_t>{}, Lanes({.lanes = order_.ranks}, order_), order_.samples);

  const auto fitting = std::max<std::int64_t>(1, static_cast<std::int64_t>(room / slot_bytes / node_share));
  stream.window_batches = std::min(wanted, fitting - fitting / 16);
  stream.held_batches = std::min(fitting, 2 * stream.window_batches);

  const std::size_t needed = bytes_ + stream.held_batches * node_share * slot_bytes + reading * place.local_ranks;
  if (needed > budget_) {
    notes_.push_back(fmt::format("{} takes {} rather than {}, since each rank must hold a batch and decode a chunk",
                                 plan.widest->label(), format_bytes(needed), format_bytes(budget_)));
  }
  if (order_.shuffle) note_slow_shuffle(stream, plan, block_rows, wanted);

  stream_ = std::make_unique<SampleStream>(std::move(stream));
  for (std::size_t field = 0, streamed = 0; field < fields_.size(); ++field) {
    if (!places_[field].cached) places_[field].first = stream_->slots(streamed++);
  }
}

void SampleStore::note_slow_shuffle(const StreamPlan& stream, const MemoryPlan& plan, std::int64_t block_rows,
                                    std::int64_t shuffled_batches) {
  const ShuffleSettings& shuffle = settings_.shuffle;
  const bool in_chunks =
      std::ranges::any_of(stream.fields, [](const Field* f) { return f->source().chunk_rows() > 1; });
  if (in_chunks && (decodes_again_ || stream.window_batches < shuffled_batches ||
                    stream.readers.most_rows < block_rows || (stream.lanes && shuffle.block < block_rows / 2))) {
    const char* remedy =
        budget_ < settings_.memory
            ? "The node cannot spare all of data.memory: lower it, free some memory, or raise ulimit -v"
            : "Raise data.memory, leave data.shuffle_window and data.shuffle_block on auto, or store smaller chunks";
    decodes_again_ = true;
    notes_.push_back(fmt::format("each chunk is decoded several times an epoch, which is slow. {}", remedy));
  } else if (in_chunks && stream.lanes && shuffle.lanes < std::min<std::int64_t>(order_.ranks, order_.batch_size)) {
    notes_.push_back(
        fmt::format("data.{} is {}, so several of the {} ranks decode each chunk. If ETL is high, start a new run with "
                    "data.shuffle_ranks: {}, or with more data.memory",
                    shuffle.lanes_key(), shuffle.lanes, order_.ranks, order_.ranks));
  }
  const std::int64_t window_blocks = stream.lanes ? plan.window_blocks(shuffle, order_) : kEnoughBlocks;
  if (window_blocks < kEnoughBlocks && shuffle.window < order_.samples) {
    const std::optional<PatchSpec>& patches = plan.widest->source().samples().rules.patches;
    if (patches && patches->per_sample > 1 && shuffle.block == 1) {
      notes_.push_back(
          fmt::format("the shuffle mixes the patches of only {} at a time. To mix more, raise data.memory or lower "
                      "data.patches.per_sample",
                      window_blocks > 1 ? fmt::format("{} samples", window_blocks) : "one sample"));
    } else {
      notes_.push_back(fmt::format(
          "the shuffle mixes only {} blocks of {} rows at a time. If the files are sorted, raise data.memory or lower "
          "data.shuffle_block",
          window_blocks, format_count(shuffle.block)));
    }
  }
}

std::span<const SampleStream::Held> SampleStore::acquire(std::int64_t batch) {
  epoch_ = batch / order_.batches_per_epoch();
  if (stream_) return stream_->acquire(batch);
  const Range share = order_.local_batch(batch);
  share_.clear();
  for (std::int64_t position = share.begin; position < share.end; ++position) {
    share_.push_back({lanes_ ? lanes_->sample_at(position) : order_.row_at(position), position - share.begin});
  }
  if (supplied_ && !share_.empty()) fetch_share(*supplied_);
  return share_;
}

}  // namespace tutti::io
