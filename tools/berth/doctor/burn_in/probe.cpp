#include "tools/berth/doctor/burn_in/probe.hpp"

#include <sys/resource.h>
#include <sys/stat.h>

#include <thread>

#include "native/sys/fields.hpp"
#include "native/sys/files.hpp"
#include "tools/berth/doctor/burn_in/cuda.hpp"
#include "tools/common/terminal.hpp"

namespace berth::tools::doctor {
namespace {

constexpr std::size_t kBufferBytes = std::size_t{2} << 20U;
constexpr int kSteps = 30;
constexpr std::chrono::minutes kPeerTimeLimit(2);

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

int task_index() {
  return static_cast<int>(native::to_number(variable("BERTH_TASK_INDEX")).value_or(0));
}

/// What a task fills its buffer with.
unsigned char mark_of(int task) {
  return static_cast<unsigned char>(task + 1);
}

std::string handle_file(int task) {
  return fmt::format("/dev/shm/berth-burn-in-{}-{}", variable("BERTH_JOB_ID"), task);
}

void look_around(const ProbeOrder& order, ProbeReport& report) {
  for (const auto& path : order.files) {
    const Fd file(::open(path.c_str(), O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC));
    // A stand-in has no driver, which shows only once the device rule has let the call through.
    if (!file && errno != ENXIO) report.closed[path] = errno;
  }
  struct stat folder {};
  if (::stat("/dev/shm", &folder) == 0) report.shared_memory = folder.st_dev;
  rlimit locked{};
  report.locks_any_memory =
      ::getrlimit(RLIMIT_MEMLOCK, &locked) == 0 && locked.rlim_cur == RLIM_INFINITY;
}

/// Maps the buffer of another task's card, as NCCL does. That card is open, but not visible.
Expected<> read_peer(const Cuda& cuda, int peer) {
  const std::string path = handle_file(peer);
  const auto deadline = std::chrono::steady_clock::now() + kPeerTimeLimit;
  while (!native::exists(path) && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  const std::string bytes = native::read_file(path).value_or("");
  ::unlink(path.c_str());
  Cuda::Handle handle{};
  if (bytes.size() != handle.size()) return fail("task {} has shared no buffer", peer);
  std::ranges::copy(bytes, handle.begin());
  return cuda.map(handle)
      .and_then([&](Cuda::Address address) { return cuda.first_byte(address); })
      .and_then([&](unsigned char found) -> Expected<> {
        if (found == mark_of(peer)) return {};
        return fail("it read {} where task {} had written {}", found, peer, mark_of(peer));
      });
}

/// Stops at the first refusal.
Expected<> take_memory(const Cuda& cuda, std::int64_t wanted, ProbeReport& report) {
  const std::int64_t step = (wanted + kSteps - 1) / kSteps;
  for (; report.bytes < wanted; report.bytes += step) {
    const auto taken = cuda.allocate(static_cast<std::size_t>(step), 0);
    if (!taken && taken.error().code == Failure::Code::limit) break;
    if (!taken) return tl::unexpected(taken.error());
  }
  return {};
}

/// Returns the address of a buffer on the task's card, which has its mark.
Expected<Cuda::Address> use_card(const Cuda& cuda, const ProbeOrder& order, ProbeReport& report) {
  return cuda.uuids()
      .and_then([&](std::vector<std::string> uuids) {
        report.uuids = std::move(uuids);
        return cuda.use_first_card();
      })
      .and_then([&] { return cuda.allocate(kBufferBytes, mark_of(task_index())); })
      .and_then([&](Cuda::Address buffer) {
        return take_memory(cuda, order.bytes, report).map([&] { return buffer; });
      });
}

void try_cuda(const ProbeOrder& order, ProbeReport& report) {
  report.visible = variable("CUDA_VISIBLE_DEVICES");
  const auto cuda = Cuda::load();
  const auto buffer =
      cuda.and_then([&](const Cuda& loaded) { return use_card(loaded, order, report); });
  if (!buffer) {
    const bool absent = buffer.error().code == Failure::Code::not_found;
    (absent ? report.no_cuda : report.cuda_error) = buffer.error().message;
  }
  if (order.ring == 0 || !report.no_cuda.empty()) return;

  // Without a handle the file is empty, so that the task which waits for it goes on.
  const auto handle = buffer.and_then([&](Cuda::Address own) { return cuda->share(own); });
  auto shared = native::replace_file(AT_FDCWD, handle_file(task_index()),
                                     handle ? std::string_view(handle->data(), handle->size()) : "",
                                     native::Sync::no);
  const auto read = handle.and_then([&](const Cuda::Handle&) { return shared; }).and_then([&] {
    return read_peer(*cuda, (task_index() + 1) % order.ring);
  });
  if (read) return;
  report.peer_error = read.error().message;
  report.peer_unsupported = read.error().code == Failure::Code::unavailable;
}

}  // namespace

int run_probe(const std::string& order) {
  ProbeOrder parsed;
  try {
    parsed = nlohmann::json::parse(order);
  } catch (const nlohmann::json::exception&) {
    return complain("--probe is only for the jobs that --burn-in starts", kExitUsage);
  }
  ProbeReport report;
  look_around(parsed, report);
  if (parsed.cuda) try_cuda(parsed, report);
  native::write_all(STDOUT_FILENO,
                    fmt::format("{}{}\n", kReportLead, nlohmann::json(report).dump()));
  while (true) ::pause();
}

}  // namespace berth::tools::doctor
