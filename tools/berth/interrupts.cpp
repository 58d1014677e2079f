#include "tools/berth/interrupts.hpp"

#include <atomic>
#include <csignal>
#include <thread>

#include "client/client.hpp"
#include "tools/berth/console.hpp"
#include "tools/common/terminal.hpp"

namespace berth::tools {
namespace {

/// Long enough to ride out a restart of the scheduler, and short enough for someone at a keyboard.
constexpr std::chrono::seconds kPatience(5);
constexpr int kSignalCodeBase = 128;

std::atomic<int> last_signal = 0;

[[noreturn]] void leave(int signal, const std::string& message) {
  RawTerminal::restore();
  tell(message);
  std::_Exit(kSignalCodeBase + signal);
}

void forward(const std::string& address, const std::shared_future<std::uint64_t>& job,
             sigset_t signals) {
  client::Client client(address, kPatience);
  client.expect_restart();
  int interrupts = 0;
  for (int signal = 0; ::sigwait(&signals, &signal) == 0;) {
    last_signal = signal;
    if (job.wait_for(kPatience) != std::future_status::ready) {
      leave(signal, "the scheduler has not answered; 'berth jobs' shows whether it has the job");
    }
    const auto advice =
        fmt::format("job {0} may still run; 'berth cancel {0}' stops it", job.get());
    if (signal == SIGINT && ++interrupts > 2) leave(signal, advice);
    auto manner = interrupts == 1 ? pb::Cancel::INTERRUPT : pb::Cancel::KILL;
    if (signal != SIGINT) manner = pb::Cancel::TERMINATE;
    if (const auto sent = client.cancel(job.get(), manner); !sent) {
      leave(signal, fmt::format("{}; {}", sent.error().message, advice));
    }
    if (manner == pb::Cancel::INTERRUPT && ::isatty(STDERR_FILENO) != 0) {
      tell("passed on; press Ctrl-C again to kill the job");
    }
  }
}

}  // namespace

void forward_interrupts(std::string address, std::shared_future<std::uint64_t> job) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  struct sigaction hangup {};
  ::sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) sigaddset(&signals, SIGHUP);  // It is ignored under nohup.
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::thread(forward, std::move(address), std::move(job), signals).detach();
}

std::optional<int> interrupted_exit_code() {
  if (last_signal == 0) return std::nullopt;
  return kSignalCodeBase + last_signal;
}

}  // namespace berth::tools
