#include "trainer/diagnostics/job_diagnostics.h"

#include "runtime/cpu/bf16_units.h"

namespace tutti {

void JobDiagnostics::on_planned(Session& session, const OpenedDevice& opened, std::vector<std::string>& notes) {
  const RunSpec& spec = session.spec();
  output_ = spec.output;
  together(communicator_, [&] { examination_ = std::make_unique<doctor::Examination>(opened, session); });
  profiler_ = std::make_unique<JobProfiler>(session, communicator_);  // which may pretend to other threads
  if (!opened.gpu && spec.precision == DType::bf16 && cpu::bf16_units() == cpu::Bf16Units::none) {
    notes.emplace_back("there are no bf16 units to use, so the CPU computes in fp32");
  }
  const doctor::Gpu& gpu = examination_->own.ranks[0].gpu;
  if (gpu.capability >= 8 && spec.precision == DType::f32 && !spec.device.gpu.tf32 && gpu.tf32_gain >= 1.1) {
    notes.push_back(
        fmt::format("fp32 leaves the tensor cores idle. With gpu.tf32=true, as in PyTorch's convolutions, a "
                    "step is {:.1f} times as fast by estimate",
                    gpu.tf32_gain));
  }
}

void JobDiagnostics::on_start(Session& session, Listeners& listeners) {
  profiler_->listen(session, listeners);
  examination_->own.sync_every = session.resolved().sync_every;
  record_findings(*examination_, communicator_, output_);
  examination_->begin(session, listeners);
}

void JobDiagnostics::on_end(const Console& console, bool is_finished) {
  const std::string top_finding = record_findings(*examination_, communicator_, output_);
  if (is_finished && !top_finding.empty()) console.print(top_finding);
  profiler_->report(console);
}

}  // namespace tutti
