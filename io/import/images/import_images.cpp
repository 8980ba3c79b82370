#include "io/import/images/import_images.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <future>
#include <limits>

#include "io/files/unicode.h"
#include "io/import/class_folders.h"
#include "io/import/images/resize.h"
#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace tutti::io {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kBatchBytes = std::size_t{32} << 20U;
constexpr std::int64_t kLargestSample = std::int64_t{1} << 30U;
constexpr std::int64_t kFullSize = std::numeric_limits<std::int64_t>::max();

// Images in other formats count too, so that they are refused rather than passed over.
bool is_image(const std::string& path) {
  constexpr std::array kEndings{".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".avif", ".bmp",
                                ".gif", ".heic", ".pgm", ".ppm",  ".tif", ".tiff", ".webp"};
  return std::ranges::count(kEndings, lower_case(fs::path(path).extension().string())) > 0;
}

std::size_t usable_cores() {
  constexpr int kMostThreads = 16;
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? std::min(CPU_COUNT(&cores), kMostThreads) : 1;
}

ImageImport completed(const Import& import, ImageImport request) {
  if (!import.like()) return request;
  const Shape sample = import.like()->sample_shape("images", 3);
  if (sample[0] != 1 && sample[0] != 3) import.like()->reject_as_changed("images");
  request.channels = static_cast<int>(sample[0]);
  request.size = ImageSize{sample[1], sample[2]};
  request.fit = import.like()->attribute("fit");
  return request;
}

int bits_for(const Import& import, const ImageImport& request, const ClassFolders& folders) {
  if (import.like()) {
    const int bits = import.like()->attribute("type") == "uint16" ? 16 : 8;
    if (request.bits.value_or(bits) == bits) return bits;
    reject("--like '{}' has {} bits a value, so --bits can only repeat that", import.like()->path(), bits);
  }
  const auto is_deep = [&](const ClassFolders::Sample& sample) {
    return lower_case(sample.path).ends_with(".png") && is_png_of_16_bits(fs::path(request.folder) / sample.path);
  };
  return request.bits ? *request.bits : std::ranges::any_of(folders.samples(), is_deep) ? 16 : 8;
}

// One file, as a sample or as the reason why it is none.
struct Outcome {
  std::vector<std::byte> sample;
  ImageSize size;
  int bits_in_file = 0;
  std::string error;
};

template <class T>
std::vector<std::byte> quantize(const std::vector<float>& values) {
  static constexpr float kLargest = std::numeric_limits<T>::max();
  std::vector<T> stored(values.size());
  std::ranges::transform(values, stored.begin(), [](float value) {
    // NOLINTNEXTLINE(bugprone-incorrect-roundings): it is not negative, and lround() would not vectorise
    return static_cast<T>(std::clamp(value * (kLargest / Bitmap::kWhite), 0.0F, kLargest) + 0.5F);
  });
  const std::span<const std::byte> bytes = std::as_bytes(std::span(stored));
  return {bytes.begin(), bytes.end()};
}

void set_channels(std::vector<float>& planes, int present, int wanted) {
  const std::size_t pixels = planes.size() / present;
  if (wanted < present) {  // ITU-R 601 luma
    for (std::size_t i = 0; i < pixels; ++i) {
      planes[i] = 0.299F * planes[i] + 0.587F * planes[pixels + i] + 0.114F * planes[2 * pixels + i];
    }
  }
  planes.resize(pixels * wanted);
  for (int plane = present; plane < wanted; ++plane) std::copy_n(planes.data(), pixels, &planes[plane * pixels]);
}

Outcome convert_file(const fs::path& path, const ImageImport& request, int bits) {
  try {
    // The decoder's own shrinking is coarse, so it leaves the last halving to the filter.
    const Bitmap image =
        read_image(path, request.size ? 2 * std::max(request.size->height, request.size->width) : kFullSize);
    const ImageSize size = request.size.value_or(image.size);
    const ImageFit fit = request.fit == "pad"       ? ImageFit::pad
                         : request.fit == "stretch" ? ImageFit::stretch
                                                    : ImageFit::crop;
    std::vector<float> planes = resize(image, size, fit);
    set_channels(planes, image.channels, request.channels);
    return {bits == 8 ? quantize<std::uint8_t>(planes) : quantize<std::uint16_t>(planes), size, image.bits, {}};
  } catch (const InputError& error) {
    return {{}, {}, 0, error.what()};
  }
}

std::vector<Outcome> convert_all(std::span<const ClassFolders::Sample> samples, const ImageImport& request, int bits) {
  std::vector<Outcome> outcomes(samples.size());
  std::atomic<std::size_t> next = 0;
  std::vector<std::future<void>> threads(std::min(usable_cores(), samples.size()));
  for (std::future<void>& thread : threads) {
    // Deferred if the system has no thread to give.
    thread = std::async(std::launch::async | std::launch::deferred, [&] {
      for (std::size_t i = next++; i < samples.size(); i = next++) {
        outcomes[i] = convert_file(fs::path(request.folder) / samples[i].path, request, bits);
      }
    });
  }
  for (std::future<void>& thread : threads) thread.get();
  return outcomes;
}

void check_sample_size(const ImageImport& request, ImageSize size, int bits) {
  if (size.height * size.width * request.channels * bits / 8 > kLargestSample) {
    reject("{} x {} pixels pass the limit of 1 GiB a sample. Give a smaller --size", size.height, size.width);
  }
}

// Takes the outcomes in the order of the files.
class ImageWriter {
 public:
  ImageWriter(Import& import, const ImageImport& request, int bits) : import_(import), request_(request), bits_(bits) {}

  void add(const ClassFolders::Sample& file, const Outcome& outcome) {
    const std::string path = fs::path(request_.folder) / file.path;
    if (!outcome.error.empty()) {
      if (request_.skip_damaged) {
        import_.note(fmt::format("left out '{}': {}", path, outcome.error));
        return;
      }
      reject("cannot read the image '{}': {}. Replace or convert it, or add --skip-damaged", path, outcome.error);
    }
    if (outcome.bits_in_file > bits_ && !request_.bits) {
      reject("'{}' has 16 bits a value, but the others have 8. Add --bits 8 to round it, or import {} with --bits 16",
             path, import_.like() ? "the training data again" : "them all");
    }
    if (images_ == nullptr) {
      size_ = outcome.size;
      check_sample_size(request_, size_, bits_);
      const StoredType type{StoredType::Kind::unsigned_integer, static_cast<std::size_t>(bits_ / 8)};
      images_ = &import_.add_dataset("images", {request_.channels, size_.height, size_.width}, type);
      import_.writer().set_attribute("type", type.name());
      import_.writer().set_attribute("fit", request_.fit);
    } else if (outcome.size != size_) {
      reject("'{}' is {} x {} pixels (height x width), but '{}' is {} x {}. Choose one size, as in --size 224", path,
             outcome.size.height, outcome.size.width, written_[0].path, size_.height, size_.width);
    }
    images_->append_bytes(outcome.sample);
    sample_bytes_ = outcome.sample.size();
    written_.push_back(file);
  }

  // Enough to keep the threads busy, once it is known what a sample weighs.
  [[nodiscard]] std::size_t batch_size() const {
    return sample_bytes_ == 0 ? 1 : std::clamp(kBatchBytes / sample_bytes_, usable_cores(), 16 * usable_cores());
  }

  [[nodiscard]] const std::vector<ClassFolders::Sample>& written() const { return written_; }

 private:
  Import& import_;
  const ImageImport& request_;
  int bits_;
  hdf5::Writer::Stream* images_ = nullptr;
  ImageSize size_;
  std::size_t sample_bytes_ = 0;
  std::vector<ClassFolders::Sample> written_;
};

}  // namespace

void convert(Import& import, const ImageImport& given) {
  const ImageImport request = completed(import, given);
  const ClassFolders folders(import, request.folder, "images", is_image);
  const int bits = bits_for(import, request, folders);
  if (request.size) check_sample_size(request, *request.size, bits);

  ImageWriter writer(import, request, bits);
  for (std::span<const ClassFolders::Sample> left = folders.samples(); !left.empty();) {
    const auto batch = left.first(std::min(writer.batch_size(), left.size()));
    const std::vector<Outcome> outcomes = convert_all(batch, request, bits);
    for (std::size_t i = 0; i < batch.size(); ++i) writer.add(batch[i], outcomes[i]);
    left = left.subspan(batch.size());
    import.progress("writing", 1 - static_cast<double>(left.size()) / static_cast<double>(folders.samples().size()));
  }
  if (writer.written().empty()) reject("'{}' holds no image that could be read", request.folder);
  folders.write_labels(writer.written());
}

}  // namespace tutti::io
