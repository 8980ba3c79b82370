#include "trainer/cli/commands.h"
#include "trainer/diagnostics/job_diagnostics.h"
#include "trainer/run/output/stop_requests.h"

namespace tutti {

Outcome train(Communicator& communicator, const RunArguments& arguments, EarlierRun choice) {
  catch_stop_signals();
  RunSpec spec = read_job_spec(communicator, arguments.run_file, arguments.overrides);
  if (!spec.checkpoint.enabled) release_stop_signals();
  JobDiagnostics diagnostics(communicator);
  return run_job(communicator, std::move(spec), {choice, {}, {&diagnostics}});
}

}  // namespace tutti
