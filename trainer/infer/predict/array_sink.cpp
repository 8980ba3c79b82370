// Predictions as HDF5, with netCDF-4's dimensions if the inputs have any.

#include "io/formats/hdf5/writer.h"
#include "trainer/infer/predict/sink.h"

namespace tutti::predict {
namespace {

// In the largest unit that keeps them whole.
void encode_times(LabelArray& array) {
  Labels& times = array.values;
  const auto is_whole = [](io::Instant time) { return time == io::Times::kMissing || time % io::kSecond == 0; };
  const bool counts_seconds = std::ranges::all_of(times.integers, is_whole);
  for (io::Instant& time : times.integers) time /= counts_seconds && time != io::Times::kMissing ? io::kSecond : 1;
  array.attributes["units"] = std::string(counts_seconds ? "seconds" : "microseconds") + " since 1970-01-01";
  array.attributes["calendar"] = io::name_of(times.calendar);
}

// The datasets of the root or of one group.
class GroupWriter {
 public:
  GroupWriter(io::hdf5::Writer& writer, std::string prefix, const Contents& contents, const Shape& samples)
      : writer_(writer), prefix_(std::move(prefix)), has_dimensions_(contents.has_dimensions), samples_(samples) {
    const auto is_scale = [](const LabelArray& array) { return array.dimensions == std::vector{array.name}; };
    for (const bool scales : {true, false}) {
      for (const LabelArray& array : contents.labels) {
        if (is_scale(array) == scales) add_labels(array, scales);
      }
    }
    for (const std::optional<OutputArray>& array : contents.outputs) {
      if (!array) {
        outputs_.emplace_back();
        continue;
      }
      std::vector<std::string> dimensions = array->dimensions;
      if (!samples.empty()) dimensions.insert(dimensions.begin(), contents.sample_dimension);
      const Shape shape = concatenate(samples, array->written_shape);
      const std::size_t dataset = add(array->name, shape, {io::StoredType::Kind::floating_point, array->value_bytes},
                                      has_dimensions_ ? array->attributes : TextAttributes{});
      attach(dataset, dimensions, shape);
      outputs_.push_back({dataset, array->shape, array->written_shape});
    }
  }

  ~GroupWriter() {
    for (const std::size_t dataset : all_) writer_.end_dataset(dataset);
  }
  GroupWriter(const GroupWriter&) = delete;
  GroupWriter& operator=(const GroupWriter&) = delete;

  void write(const Piece& piece, const std::byte* values) {
    const auto& [dataset, shape, written] = outputs_[piece.output];
    Shape corner(written.size());
    Shape extents = written;
    if (piece.axis) {
      // The rounds of a rollout may have several steps each.
      const std::int64_t steps = written[*piece.axis] / shape[*piece.axis];
      corner[*piece.axis] = piece.places.begin * steps;
      extents[*piece.axis] = piece.places.size() * steps;
    }
    if (!samples_.empty()) corner.insert(corner.begin(), piece.samples.begin);
    if (!samples_.empty()) extents.insert(extents.begin(), piece.samples.size());
    writer_.write_box(dataset, corner, extents, values);
  }

 private:
  struct Dataset {
    std::size_t number = 0;
    Shape shape, written;
  };

  std::size_t add(const std::string& name, const Shape& shape, io::StoredType type, const TextAttributes& attributes) {
    all_.push_back(writer_.begin_dataset(prefix_ + name, shape, type));
    for (const auto& [key, text] : attributes) writer_.set_attribute(all_.back(), key, {text});
    return all_.back();
  }

  void attach(std::size_t dataset, const std::vector<std::string>& names, const Shape& shape) {
    for (std::size_t axis = 0; has_dimensions_ && axis < names.size(); ++axis) {
      const auto [dimension, is_new] = dimensions_.try_emplace(names[axis]);
      if (is_new) all_.push_back(dimension->second = writer_.add_bare_dimension(prefix_ + names[axis], shape[axis]));
      writer_.attach_dimension(dataset, axis, dimension->second);
    }
  }

  void add_labels(LabelArray array, bool is_scale) {
    const Labels& labels = array.values;
    if (labels.kind == Labels::Kind::time) encode_times(array);
    const auto add_numbers = [&]<class T>(const std::vector<T>& values) {
      const std::size_t dataset = add(array.name, array.shape, io::StoredType::of<T>(), array.attributes);
      writer_.write(dataset, {0, array.shape[0]}, values.data());
    };
    if (labels.kind == Labels::Kind::text) {
      writer_.write_texts(add(array.name, array.shape, {io::StoredType::Kind::text, 0}, array.attributes),
                          labels.texts);
    } else if (labels.kind == Labels::Kind::single) {
      add_numbers(std::vector<float>(labels.reals.begin(), labels.reals.end()));
    } else if (labels.kind == Labels::Kind::unsigned_integer) {
      add_numbers(std::vector<std::uint64_t>(labels.integers.begin(), labels.integers.end()));
    } else {
      labels.holds_reals() ? add_numbers(labels.reals) : add_numbers(labels.integers);
    }
    if (!is_scale) return attach(all_.back(), array.dimensions, array.shape);
    if (has_dimensions_) writer_.make_dimension(dimensions_[array.name] = all_.back(), array.name);
  }

  io::hdf5::Writer& writer_;
  std::string prefix_;
  bool has_dimensions_;
  Shape samples_;  // the axis that a group lacks
  std::map<std::string, std::size_t> dimensions_;
  std::vector<Dataset> outputs_;
  std::vector<std::size_t> all_;
};

class ArraySink : public Sink {
 public:
  ArraySink(const std::string& path, Description& description, const std::vector<Output>& outputs,
            const std::string& kind, bool names_outputs)
      : description_(description), writer_(path), on_signal_(writer_.temporary_path()) {
    Contents root = description.root();
    const auto add_classes = [&](const std::string& name, const std::vector<std::string>& classes) {
      if (classes.empty() || root.find(name) != nullptr || root.claim(name) != name) return;
      root.labels.push_back({name, {name}, {std::ssize(classes)}, Labels::of(classes), {}});
    };
    std::vector<std::string> names;
    for (const Output& output : outputs) {
      names.push_back(output.head.name);
      if (names_outputs) add_classes(names.back() + "_classes", output.head.target.class_names);
    }
    add_classes("classes", outputs.front().head.target.class_names);
    root_.emplace(writer_, "", root, Shape{description.samples()});
    writer_.set_attribute("outputs", kind);
    writer_.set_attribute("output_names", names);
    if (root.outputs.front() && std::ranges::count(names, "predictions") == 0) writer_.link("predictions", names[0]);
  }

  void write(const Piece& piece, std::span<const std::byte> values) override {
    if (description_.root().outputs[piece.output] && root_) return root_->write(piece, values.data());
    const std::int64_t sample = piece.samples.begin;
    auto group = groups_.find(sample);
    if (group == groups_.end()) group = groups_.try_emplace(sample, writer_, description_, sample).first;
    group->second.writer.write(piece, values.data());
    group->second.missing_bytes -= values.size();
    if (group->second.missing_bytes == 0) groups_.erase(group);
  }

  void commit(bool replace) override {
    root_.reset();
    writer_.commit(replace);
  }

 private:
  struct Group {
    Group(io::hdf5::Writer& file, Description& description, std::int64_t sample)
        : contents(description.of_sample(sample)),
          writer(file, fmt::format("samples/{:0{}}/", sample, std::to_string(description.samples() - 1).size()),
                 contents, {}) {
      for (const auto& array : contents.outputs)
        missing_bytes += array ? element_count(array->shape) * array->value_bytes : 0;
    }

    Contents contents;
    GroupWriter writer;
    std::size_t missing_bytes = 0;
  };

  Description& description_;
  io::hdf5::Writer writer_;
  io::RemoveOnSignal on_signal_;
  std::optional<GroupWriter> root_;
  std::map<std::int64_t, Group> groups_;  // of the samples that are under way
};

}  // namespace

std::unique_ptr<Sink> open_array_sink(const std::string& path, Description& description,
                                      const std::vector<Output>& outputs, const std::string& kind, bool names_outputs) {
  return std::make_unique<ArraySink>(path, description, outputs, kind, names_outputs);
}

}  // namespace tutti::predict
