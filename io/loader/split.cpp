#include "io/loader/split.h"

#include <algorithm>
#include <cstring>

#include "io/loader/sample_store.h"
#include "runtime/base/error.h"
#include "runtime/base/span_log.h"
#include "runtime/base/stopwatch.h"
#include "runtime/math/random.h"

namespace tutti::io {

Split::Split(const Sources& sources, const std::vector<FieldSpec>& specs, const Subset& subset, BatchOrder order,
             const LoadSettings& settings)
    : subset_(subset), order_(order), settings_(settings), images_(specs.size()), blanks_(specs.size()) {
  for (std::size_t field = 0; field < specs.size(); ++field) fields_.emplace_back(sources[field], specs[field]);
  order_.samples = subset.samples();
  const Augmentation& augmentation = settings.augmentation;
  if (settings.is_training ? augmentation.changes_pixels() : augmentation.crop_size.has_value()) find_images();
}

Split::Split(Split&& other) noexcept = default;
Split::~Split() = default;

void Split::find_images() {
  // The input with the most axes sets the image's size, and a sequence does only if there is no other.
  const Field& image = *std::ranges::max_element(fields_, {}, [](const Field& field) {
    const std::size_t axes = field.spec().is_input() ? field.sample_shape().size() : 0;
    return std::pair(axes > 1 && !field.spec().is_sequence, axes);
  });
  const Shape& input = image.sample_shape();
  if (input.size() < 2) {
    reject("data.augment needs images, but samples of {} have shape {}. Give {}.shape as [C, H, W]", image.label(),
           to_string(input), image.spec().key);
  }
  const Pixels size{input[input.size() - 2], input.back()};
  const Pixels crop = settings_.augmentation.crop_size.value_or(size);
  if (crop[0] > size[0] || crop[1] > size[1]) {
    reject("data.augment.crop.size is {} by {}, but samples of shape {} are smaller", crop[0], crop[1],
           to_string(input));
  }
  bool has_target_image = fields_.back().spec().is_input();  // without targets, there are only the settings to go by
  for (std::size_t field = 0; field < fields_.size(); ++field) {
    const Shape& shape = fields_[field].sample_shape();
    if (fields_[field].spec().is_sequence && shape.size() == 2 && !image.spec().is_sequence) continue;
    if (height_axis(shape, size) && (fields_[field].spec().is_input() || settings_.augmentation.moves_pixels())) {
      images_[field] = Image{element_count(shape) / (size[0] * size[1]), size, 0};
      has_target_image |= fields_[field].spec().is_target() || fields_[field].spec().role == FieldRole::operand;
    }
  }
  if (settings_.is_training || !settings_.augmentation.tiles || !has_target_image) return;
  order_.tiles = tiling_.emplace(size, crop).count();
}

Shape Split::sample_shape(std::size_t field) const {
  Shape shape = fields_[field].sample_shape();
  if (const std::optional<Image>& image = images_[field]) {
    std::ranges::copy(settings_.augmentation.crop_size.value_or(image->size),
                      shape.begin() + static_cast<std::ptrdiff_t>(height_axis(shape, image->size).value_or(0)));
  }
  return shape;
}

std::size_t Split::delivered_bytes(std::size_t field) const {
  const std::optional<Image>& image = images_[field];
  if (!image) return fields_[field].sample_bytes();
  const Pixels size = settings_.augmentation.crop_size.value_or(image->size);
  return static_cast<std::size_t>(image->planes * size[0] * size[1]) * size_of(fields_[field].use().dtype);
}

std::size_t Split::prepare(Communicator& communicator, std::size_t budget) {
  together(communicator, [&] {
    if (order_.shuffle) {
      const bool is_supplied = fields_.front().source().supplier() != nullptr;
      if (is_supplied && settings_.shuffle.window == 0) settings_.shuffle.window = ShuffleSettings::kAll;
      settings_.shuffle =
          MemoryPlan(fields_, order_.samples, settings_.memory).choose_shuffle(settings_.shuffle, order_);
    }
    for (std::size_t field = 0; field < fields_.size(); ++field) {
      std::optional<Image>& image = images_[field];
      if (image) image->pixel_bytes = size_of(fields_[field].use().dtype);
      if (image || tiling_) blanks_[field] = fields_[field].blank_sample(settings_.augmentation.fill);
    }
  });
  store_ = std::make_unique<SampleStore>(fields_, order_, subset_, settings_, budget, communicator);
  return store_->bytes();
}

bool Split::is_cached(std::size_t field) const { return store_->is_cached(field); }

bool Split::decodes_again() const { return store_->decodes_again(); }

const std::vector<std::string>& Split::notes() const { return store_->notes(); }

Batch Split::make_batch(Device& device) const {
  Batch batch;
  for (std::size_t field = 0; field < fields_.size(); ++field) {
    batch.tensors.push_back(
        device.allocate_pinned(delivered_bytes(field) * static_cast<std::size_t>(order_.largest_local_batch())));
  }
  return batch;
}

ImageChange Split::change_for(std::size_t field, std::int64_t epoch, std::int64_t sample) const {
  const Pixels size = images_[field].value_or(Image{}).size;
  if (!settings_.is_training) return ImageChange::centred(settings_.augmentation, size);
  const std::uint64_t key = math::random64(math::stream_key(order_.seed, math::Stream::augmentation, epoch), sample);
  ImageChange change = ImageChange::random(settings_.augmentation, size, key);
  if (!fields_[field].spec().is_input()) change.cut_end = change.cut_begin;
  return change;
}

// The target is missing where another tile owns the pixel, so that each counts once.
void Split::deliver_tile(std::size_t field, const Image& image, const Tiling& tiling, std::int64_t tile,
                         const std::byte* values, std::byte* place) const {
  if (!fields_[field].spec().is_target()) return tiling.crop(tile).apply(image, values, blanks_[field].data(), place);
  std::memcpy(place, blanks_[field].data(), delivered_bytes(field));
  tiling.cut(tile, image, values, place);
}

void Split::fill(std::int64_t index, Batch& batch) {
  const std::int64_t tile = index % order_.tiles;
  index /= order_.tiles;
  batch.positions = order_.local_batch(index);
  const std::int64_t epoch = index / order_.batches_per_epoch();
  if (tile == 0) share_ = store_->acquire(index);
  const Stopwatch watch;
  for (std::size_t field = 0; field < fields_.size(); ++field) {
    const std::size_t bytes = delivered_bytes(field);
    const std::optional<Image>& image = images_[field];
    std::byte* place = batch.tensors[field].get();
    for (const SampleStream::Held& held : share_) {
      if (image && tiling_) {
        deliver_tile(field, *image, *tiling_, tile, store_->values(field, held), place);
      } else if (image) {
        change_for(field, epoch, held.sample).apply(*image, store_->values(field, held), blanks_[field].data(), place);
      } else if (tiling_ && tile != tiling_->middle() && fields_[field].spec().is_target()) {
        std::memcpy(place, blanks_[field].data(), bytes);
      } else {
        std::memcpy(place, store_->values(field, held), bytes);
      }
      place += bytes;
    }
    std::fill_n(place, (static_cast<std::size_t>(order_.largest_local_batch()) - share_.size()) * bytes, std::byte{});
  }
  const LoadCost cost = tile + 1 == order_.tiles ? store_->release() : LoadCost{};
  batch.seconds = cost.seconds;
  const double seconds = watch.seconds();
  batch.seconds.transform += seconds;
  log_spans("loader", {{"transform", seconds}});
  chunks_decoded_ += cost.chunks;
}

}  // namespace tutti::io
