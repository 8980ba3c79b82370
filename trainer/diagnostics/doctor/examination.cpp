#include "trainer/diagnostics/doctor/examination.h"

#include "io/checkpoint/run_files.h"
#include "io/console/console.h"
#include "io/files/file.h"
#include "runtime/comm/collect.h"
#include "trainer/diagnostics/doctor/rules.h"

namespace tutti::doctor {
namespace {

// Without what all ranks have alike, such as the model's layers and ops.
std::string text_of_rank(const Measurements& own) {
  Measurements alone;
  alone.ranks = own.ranks;
  return to_json_text(alone);
}

}  // namespace

const PaceMeter& Examination::begin(const Session& run, Listeners& listeners) {
  RankMeasurements& rank = own.ranks[0];
  const io::Split& train = run.data().train();
  place_ = run.plan().layout.place;
  own.shares_memory = run.plan().layout.shared && place_.local_ranks == place_.ranks;
  own.data.decodes_again = train.decodes_again();
  const double to_all =
      own.data.streamed ? 1 : static_cast<double>(own.data.samples) / static_cast<double>(train.order().samples);
  rank.caching_seconds = run.caching_seconds() * to_all;

  auto meter = std::make_unique<PaceMeter>();
  meter_ = meter.get();
  listeners.push_back(std::move(meter));
  cpu_.emplace(rank.cpus, rank.threads);
  return *meter_;
}

void Examination::end() {
  if (!cpu_) return;
  RankMeasurements& rank = own.ranks[0];
  rank.use = cpu_->read(meter_->seconds_waited());
  if (!rank.gpu.name.empty()) rank.use.absent = 0;  // the host may sleep while its GPU works
  rank.pace = meter_->pace();
  rank.resident_bytes = status_bytes("RssAnon:") + status_bytes("RssShmem:") / place_.local_ranks;
  rank.swapped_bytes = status_bytes("VmSwap:");
}

Measurements Examination::of_all_ranks(Communicator& communicator) const {
  const RankPlace place = communicator.place();
  const std::vector<std::string> texts = gather_texts(communicator, text_of_rank(own));
  Measurements all = measurements_from(communicator.broadcast(place.rank == 0 ? to_json_text(own) : "", 0));
  for (int rank = 1; rank < place.ranks; ++rank) {
    all.ranks.push_back(measurements_from(texts[rank]).ranks[0]);
  }
  return all;
}

std::string record_findings(const Examination& examination, Communicator& communicator, const std::string& output) {
  Measurements measurements = examination.own;
  measurements.ranks.clear();
  collect_on_first_rank(communicator, text_of_rank(examination.own), [&](std::span<const char> text) {
    measurements.ranks.push_back(measurements_from({text.begin(), text.end()}).ranks[0]);
  });
  if (communicator.place().rank != 0) return {};
  const Findings findings = diagnose(measurements);
  try {
    io::write_whole_file(findings_file(output), to_json_text(findings) + "\n");
  } catch (const std::exception& error) {
    print_problem("warning", error.what());  // advice is no reason to end a run
  }
  return findings.empty() ? "" : "doctor: " + describe(findings.front());
}

}  // namespace tutti::doctor
