#include "tools/berth/jobs/interrupts.hpp"

#include <atomic>
#include <csignal>
#include <thread>

#include "tools/berth/jobs/console.hpp"
#include "tools/common/terminal.hpp"

namespace berth::tools {
namespace {

/// This is long enough for a restart of the scheduler, and short enough for someone at a keyboard.
constexpr std::chrono::seconds kPatience(5);
constexpr int kSignalCodeBase = 128;

std::atomic<int> last_signal = 0;

[[noreturn]] void leave(int signal, const std::string& message) {
  RawTerminal::restore();
  tell(message);
  std::_Exit(kSignalCodeBase + signal);
}

void forward(Client client, const std::shared_future<JobId>& job, sigset_t signals) {
  int interrupts = 0;
  for (int signal = 0; ::sigwait(&signals, &signal) == 0;) {
    last_signal = signal;
    if (job.wait_for(kPatience) != std::future_status::ready) {
      leave(signal, "the scheduler has not answered; 'berth jobs' shows whether it has the job");
    }
    const auto advice =
        fmt::format("job {0} may still run; 'berth cancel {0}' stops it", job.get());
    if (signal == SIGINT && ++interrupts > 2) leave(signal, advice);
    const bool gently = signal == SIGINT && interrupts == 1;
    if (const auto sent =
            gently ? client.interrupt(job.get()) : client.cancel(job.get(), signal == SIGINT);
        !sent) {
      leave(signal, fmt::format("{}; {}", sent.error().message, advice));
    }
    if (gently && ::isatty(STDERR_FILENO) != 0) {
      tell("passed on; press Ctrl-C again to kill the job");
    }
  }
}

}  // namespace

void forward_interrupts(const Client& client, std::shared_future<JobId> job) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  struct sigaction hangup {};
  ::sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) sigaddset(&signals, SIGHUP);  // It is ignored under nohup.
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::thread(forward, Client(client, kPatience), std::move(job), signals).detach();
}

std::optional<int> interrupted_exit_code() {
  if (last_signal == 0) return std::nullopt;
  return kSignalCodeBase + last_signal;
}

}  // namespace berth::tools
