#include "native/images/versions.hpp"

#include <fmt/format.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <sys/wait.h>

#include <array>
#include <charconv>
#include <csignal>

#include "native/sys/process.hpp"
#include "native/sys/spawn.hpp"

namespace berth::native {
namespace {

/// The major and the minor number.
using Version = std::array<int, 2>;

/// It has close_range(2) with CLOSE_RANGE_CLOEXEC.
constexpr Version kOldestKernel{5, 11};
/// It has mount_setattr(2).
constexpr Version kOldestKernelForImages{5, 12};
/// It knows the mount option `rro`.
constexpr Version kOldestCrun{1, 4};
constexpr int kTimeLimitMs = 30'000;

/// Takes such as "5.15.0-91-generic". A number that is not there counts as 0.
Version version_in(std::string_view text) {
  Version version{};
  const auto parts = split(text, '.');
  for (std::size_t i = 0; i < std::min(parts.size(), version.size()); ++i)
    std::from_chars(parts[i].begin(), parts[i].end(), version.at(i));
  return version;
}

/// Unlike `run_command`, this works in the node manager, where the kernel reaps the children.
Expected<std::string> output_of(std::vector<std::string> command) {
  const auto out = memory_file("");
  if (!out) return tl::unexpected(out.error());
  const auto pid = spawn({std::move(command), {-1, out->get(), -1}});
  if (!pid) return tl::unexpected(pid.error());
  const Fd process = open_process(identify(*pid));
  if (process && !wait_for_exit(process, kTimeLimitMs)) ::kill(*pid, SIGKILL);
  ::waitpid(*pid, nullptr, WNOHANG);
  ::lseek(out->get(), 0, SEEK_SET);
  return read_all(out->get());
}

/// `call` came with that version. A seccomp filter can hide it from a newer kernel.
Expected<> check_kernel_has(const Version& oldest, long call, const char* name, const char* user) {
  utsname names{};
  ::uname(&names);
  const std::string_view release = &names.release[0];
  if (version_in(release) < oldest) {
    return fail(fmt::format("the kernel is Linux {}, and {} need {} or later", release, user,
                            fmt::join(oldest, ".")));
  }
  // No kernel accepts these flags, so the call does nothing.
  constexpr long kInvalid = -1;
  if (::syscall(call, kInvalid, kInvalid, kInvalid, kInvalid, kInvalid) != 0 && errno == ENOSYS)
    return fail(
        fmt::format("the kernel or a seccomp filter refuses {}(2), which {} need", name, user));
  return {};
}

}  // namespace

Expected<> check_kernel() {
  return check_kernel_has(kOldestKernel, SYS_close_range, "close_range", "jobs");
}

Expected<> check_kernel_for_images() {
  return check_kernel_has(kOldestKernelForImages, SYS_mount_setattr, "mount_setattr", "images");
}

Expected<> check_crun(const std::string& program) {
  constexpr std::string_view kLead = "crun version ";
  const auto out = output_of({program, "--version"});
  if (!out) return tl::unexpected(out.error());
  if (!out->starts_with(kLead))
    return fail(fmt::format("'{} --version' does not tell its version", program));
  const std::string version = out->substr(kLead.size(), out->find('\n') - kLead.size());
  if (version_in(version) >= kOldestCrun) return {};
  return fail(fmt::format(
      "{} is version {}, which would leave read-only mounts writable; images need crun {} or later",
      program, version, fmt::join(kOldestCrun, ".")));
}

}  // namespace berth::native
