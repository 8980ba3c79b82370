#include "io/console/console.h"
#include "io/files/unicode.h"
#include "io/formats/hdf5/writer.h"
#include "runtime/base/text.h"
#include "trainer/cli/commands.h"
#include "trainer/diagnostics/preview/sample_page.h"
#include "trainer/run/destination.h"
#include "trainer/spec/data_only_spec.h"

namespace tutti {
namespace {

constexpr std::int64_t kUsualPageSamples = 16;
constexpr std::int64_t kMostPageSamples = 1000;
constexpr std::size_t kMostClassNames = 4000;  // that an attribute can hold

// Calls visit(the first sample's number, how many, each column's values) until there have been `count`.
template <class Visit>
void for_each_batch(DataFeed& feed, std::int64_t count, Visit visit) {
  std::vector<std::vector<std::byte>> memory;
  std::vector<std::byte*> places;
  for (const DataFeed::Column& column : feed.columns()) places.push_back(memory.emplace_back(column.room).data());
  for (std::int64_t index = 0, done = 0; done < count; ++index) {
    const std::int64_t samples = std::min(feed.fill(index, places), count - done);
    visit(Range{done, done + samples}, places);
    done += samples;
  }
}

void write_sample_file(DataFeed& feed, std::int64_t count, const PreviewOptions& options) {
  io::hdf5::Writer writer(options.out);
  const io::RemoveOnSignal on_signal(writer.temporary_path());
  for (const DataFeed::Column& column : feed.columns()) {
    const std::size_t dataset = writer.begin_dataset(column.name, concatenate({count}, column.sample), column.type);
    if (!column.class_names.empty() && column.class_names.size() <= kMostClassNames)
      writer.set_attribute(dataset, "classes", column.class_names);
  }
  for_each_batch(feed, count, [&](Range rows, const std::vector<std::byte*>& places) {
    for (std::size_t column = 0; column < places.size(); ++column) writer.write(column, rows, places[column]);
  });
  writer.commit(options.overwrite);
}

void write_sample_page(DataFeed& feed, std::int64_t count, std::int64_t epoch_samples, const PreviewOptions& options) {
  preview::SamplePage page(feed);
  for_each_batch(feed, count, [&](Range rows, const std::vector<std::byte*>& places) {
    for (std::int64_t row = 0; row < rows.size(); ++row) {
      std::vector<const std::byte*> sample;
      for (const DataFeed::Column& column : feed.columns()) {
        sample.push_back(places[sample.size()] + row * column.sample_bytes());
      }
      page.add_sample(sample);
    }
  });
  io::write_whole_file(
      options.out,
      page.html(fmt::format("The first {} {} samples, as the model gets them. An epoch has {}.", format_count(count),
                            options.split == "train" ? "training" : options.split, format_count(epoch_samples))),
      options.overwrite);
}

void write_preview(const RunArguments& arguments, const PreviewOptions& options) {
  const bool is_page = extension_of(options.out) == ".html" || extension_of(options.out) == ".htm";
  if (is_page && options.limit > kMostPageSamples) {
    reject("a page shows at most {} samples. Lower --limit, or write an HDF5 file", format_count(kMostPageSamples));
  }
  RunSpec spec = read_data_only_spec(arguments.run_file, arguments.overrides, true);
  const DataSources sources = survey_data(spec.data);
  std::vector<std::filesystem::path> inputs = files_read(spec.data.train.entries, sources.train);
  if (const std::optional<DataFiles>& validation = spec.data.validation) {
    std::ranges::move(files_read(validation->entries, sources.validation), std::back_inserter(inputs));
  }
  inputs.emplace_back(arguments.run_file);
  if (spec.model.file) inputs.emplace_back(spec.model.file->path);
  if (spec.initial_weights) inputs.emplace_back(*spec.initial_weights);
  prepare_destination(options.out, options.overwrite, inputs);

  DataFeed feed(std::move(spec), sources, options.split == "validation", {});
  for (const std::string& note : feed.notes()) print_problem("note", note);
  const std::int64_t epoch_samples = feed.split().order().samples * feed.split().order().tiles;
  const std::int64_t count = std::min(element_count({options.epochs, epoch_samples}),
                                      options.limit.value_or(is_page ? kUsualPageSamples : kMaxElements));
  is_page ? write_sample_page(feed, count, epoch_samples, options) : write_sample_file(feed, count, options);
  std::vector<std::string> fields;
  for (const DataFeed::Column& column : feed.columns()) {
    fields.push_back(fmt::format("{} of shape {}", column.name, to_string(concatenate({count}, column.sample))));
  }
  fmt::print("wrote {} to '{}'\n", io::printable(join(fields)), io::printable(options.out));
}

}  // namespace

void preview_samples(Communicator& communicator, const RunArguments& arguments, const PreviewOptions& options) {
  on_first_rank(communicator, [&] { working_alone([&] { write_preview(arguments, options); }); });
}

}  // namespace tutti
