// `berth wait`

#include "tools/berth/jobs/job_names.hpp"
#include "tools/berth/jobs/job_result.hpp"
#include "tools/berth/jobs/progress.hpp"

namespace berth::tools {
namespace {

int wait_for_job(std::uint64_t job) {
  Client client;
  show_progress(client, job);
  return await_exit_code(client, job);
}

int wait(Flags& flags) {
  return on_job(flags, NameLookup::own_to_wait, wait_for_job, kExitNoJobCode);
}

}  // namespace

extern const Command kWaitCommand{"wait", "Wait for a job to end, and exit as it did",
                                  "  berth wait 12 && echo done", wait};

}  // namespace berth::tools
