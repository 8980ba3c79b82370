#include "trainer/run/listeners/metrics_listener.h"

#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>
#include <utility>

#include "io/console/line.h"
#include "io/files/lookup.h"
#include "runtime/base/error.h"
#include "runtime/base/resources.h"

namespace tutti {
namespace {

// An event of numbers only, written without allocating.
class Record {
 public:
  explicit Record(std::string_view kind) { line_.add(R"({{"event":"{}")", kind); }

  Record& count(std::string_view key, std::int64_t value) {
    line_.add(R"(,"{}":{})", key, value);
    return *this;
  }

  Record& milliseconds(std::string_view key, double seconds) {
    line_.add(R"(,"{}":{:.6f})", key, 1000 * seconds);
    return *this;
  }

  Record& number(std::string_view key, std::optional<double> value) {
    line_.add(R"(,"{}")", key);
    add_number(":", value);
    return *this;
  }

  // For words of Tutti's own, which need no escaping.
  Record& word(std::string_view key, std::string_view value) {
    line_.add(R"(,"{}":"{}")", key, value);
    return *this;
  }

  Record& flag(std::string_view key, bool value) {
    line_.add(R"(,"{}":{})", key, value);
    return *this;
  }

  // Their names are printable, so only quotes and backslashes need escaping.
  Record& losses(std::span<const NamedLoss> losses) {
    for (const char* before = R"(,"losses":{")"; const auto& [name, mean] : losses) {
      line_.add("{}", std::exchange(before, ",\""));
      for (const char letter : name) line_.add("{}{}", letter == '"' || letter == '\\' ? "\\" : "", letter);
      add_number("\":", mean);
    }
    if (!losses.empty()) line_.add("}}");
    return *this;
  }

  std::string_view finish() { return line_.add("}}\n").view(); }

 private:
  // JSON has no NaN or infinity.
  void add_number(std::string_view before, std::optional<double> value) {
    if (value && std::isfinite(*value)) {
      line_.add("{}{}", before, *value);
    } else {
      line_.add("{}null", before);
    }
  }

  Line line_;
};

}  // namespace

void rewind_metrics(const std::filesystem::path& path, const io::Progress& start) {
  constexpr std::string_view kKey = R"(,"iteration":)";
  std::ifstream file(path, std::ios::binary);
  if (!io::is_there(path)) return;
  if (!file) fail("cannot read '{}', and so left it as it is", path.string());
  std::uintmax_t kept = 0;
  // A line that the end of the file cuts short is not kept.
  for (std::string line; start.iteration > 0 && std::getline(file, line) && !file.eof() && line.ends_with('}');
       kept += line.size() + 1) {
    const std::size_t key = line.find(kKey);
    const bool is_owed = start.owed_validation > 0 && line.starts_with(R"({"event":"validation")");
    const std::int64_t last = start.iteration - (is_owed ? 1 : 0);
    if (key != std::string::npos && std::strtoll(&line[key + kKey.size()], nullptr, 10) > last) break;
  }
  if (file.bad()) fail("cannot read '{}', and so left it as it is", path.string());
  std::filesystem::resize_file(path, kept);
}

MetricsListener::MetricsListener(const std::filesystem::path& path, Cadence cadence, const StartReport& start)
    : file_(path, io::OutputFile::Mode::append), cadence_(cadence), rank_(start.place.rank) {
  using Json = nlohmann::ordered_json;
  Json event{{"event", "start"}, {"version", TUTTI_VERSION}, {"rank", rank_}, {"ranks", start.place.ranks}};
  event["node"] = start.place.node;
  event["nodes"] = start.place.nodes;
  for (const DeviceFact& fact : start.facts)
    event[fact.key] = fact.is_number ? Json::parse(fact.text) : Json(fact.text);
  event["arena_bytes"] = start.arena_bytes;
  event["shared_memory"] = start.shared_memory;
  event["planned_iterations"] = start.planned_iterations;
  event["train_samples"] = start.train_samples;
  event["batch_size"] = start.batch_size;
  event["parameters"] = start.parameters;
  if (start.resumed_from > 0) event["resumed_from"] = start.resumed_from;
  file_.write(event.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n");
  file_.flush();
}

void MetricsListener::on_iteration(const IterationReport& report) {
  take(report);
  // If all ranks skip a step together, one can tell of it.
  const bool tells_of_skip = rank_ == 0 || report.steps_alone || !cadence_.thins_out();
  if (cadence_.is_due(report.iteration) || (report.skipped && tells_of_skip)) write_iteration();
  if (since_flush_.seconds() < 1) return;
  file_.flush();
  since_flush_.lap();
}

void MetricsListener::take(const IterationReport& report) {
  const IterationReport before = std::exchange(latest_, report);
  for (const auto seldom : {&IterationReport::gradient_norm, &IterationReport::update_norm, &IterationReport::drift,
                            &IterationReport::averaged_score}) {
    if (!(report.*seldom)) latest_.*seldom = before.*seldom;
  }
  if (report.averaged_score) std::ranges::copy(report.losses, losses_.begin());
  latest_.losses = std::span(losses_).first((report.averaged_score ? report : before).losses.size());

  const auto work = [](const Timing& timing) { return timing.etl + timing.compute; };
  if (++sums_.iterations == 1 || work(report.timing) > work(sums_.slowest)) {
    sums_.slowest = report.timing;
    sums_.slowest_iteration = report.iteration;
  }
  sums_.longest = std::max(sums_.longest, report.timing.iteration);
  sums_.samples += static_cast<double>(report.samples);
  sums_.sent_bytes += static_cast<double>(report.sent_bytes);
  sums_.timing += report.timing;
}

void MetricsListener::write_iteration() {
  const IterationReport report = std::exchange(latest_, {});
  const SinceLastEvent since = std::exchange(sums_, {});
  Record event("iteration");
  event.count("iteration", report.iteration).count("epoch", report.epoch).count("samples", report.samples);
  event.milliseconds("etl_ms", report.timing.etl).milliseconds("compute_ms", report.timing.compute);
  event.milliseconds("sync_ms", report.timing.sync).milliseconds("iteration_ms", report.timing.iteration);
  const double wait = std::min(report.timing.wait, report.timing.sync);
  event.milliseconds("wait_ms", wait).milliseconds("transfer_ms", report.timing.sync - wait);
  event.count("sent_bytes", report.sent_bytes);
  event.milliseconds("read_ms", report.load.read).milliseconds("decode_ms", report.load.decode);
  event.milliseconds("transform_ms", report.load.transform);
  event.number("lr", report.learning_rate).number("score", mean_loss(report.totals));
  if (report.averaged_score) event.number("averaged_score", report.averaged_score).losses(report.losses);
  if (report.gradient_norm) event.number("gradient_norm", report.gradient_norm);
  if (report.update_norm) event.number("update_norm", report.update_norm);
  if (report.drift) event.number("drift", report.drift);
  if (report.skipped) event.flag("skipped", true);
  if (report.loss_scale) event.number("loss_scale", report.loss_scale);
  if (report.overflowed) event.flag("overflowed", true);
  if (cadence_.period_at(report.iteration) > 1) {
    const auto count = static_cast<double>(since.iterations);
    const Timing& times = since.timing;
    event.count("iterations", since.iterations);
    event.milliseconds("mean_iteration_ms", times.iteration / count).milliseconds("mean_etl_ms", times.etl / count);
    event.milliseconds("mean_compute_ms", times.compute / count).milliseconds("mean_sync_ms", times.sync / count);
    event.milliseconds("mean_wait_ms", std::min(times.wait, times.sync) / count);
    event.number("mean_samples", since.samples / count).number("mean_sent_bytes", since.sent_bytes / count);
    event.milliseconds("max_iteration_ms", since.longest).count("slowest_iteration", since.slowest_iteration);
    event.milliseconds("slowest_etl_ms", since.slowest.etl).milliseconds("slowest_compute_ms", since.slowest.compute);
  }
  file_.write(event.finish());
}

void MetricsListener::on_validation(const ValidationReport& report) {
  if (rank_ != 0) return;
  Record event("validation");
  event.count("iteration", report.iteration).count("epoch", report.epoch).count("samples", report.samples);
  event.number("loss", report.loss).losses(report.losses());
  if (report.accuracy) event.number("accuracy", report.accuracy);
  if (report.perplexity) event.number("perplexity", report.perplexity);
  if (report.mean_iou) event.number("mean_iou", report.mean_iou);
  if (report.metrics.empty()) return file_.write(event.finish());
  // These may be more than a line has room for, and their names need escaping.
  using Json = nlohmann::ordered_json;
  Json whole = Json::parse(event.finish());
  for (const NamedScore& score : report.metrics) whole["metrics"][score.name] = score.value;
  file_.write(whole.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n");
}

void MetricsListener::on_checkpoint(const CheckpointReport& report) {
  if (rank_ != 0) return;
  Record event("checkpoint");
  event.count("iteration", report.iteration)
      .flag("best", report.is_best)
      .milliseconds("pause_ms", report.pause_seconds);
  file_.write(event.finish());
}

void MetricsListener::on_end(const EndReport& report) {
  if (cadence_.thins_out() && sums_.iterations > 0) write_iteration();
  constexpr std::array kEndings{"complete", "stopped_early", "interrupted"};
  Record event("end");
  event.word("status", kEndings.at(static_cast<std::size_t>(report.ending)))
      .count("iteration", report.progress.iteration);
  event.count("iterations", report.iterations).count("samples", report.rank_samples).number("seconds", report.seconds);
  event.count("chunks_decoded", report.chunks_decoded);
  event.count("peak_memory_bytes", static_cast<std::int64_t>(peak_resident_memory()));
  file_.write(event.finish());
  file_.flush();
}

}  // namespace tutti
