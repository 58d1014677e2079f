#include "tools/berth/local/systemd_unit.hpp"

#include <filesystem>

#include "base/text.hpp"
#include "native/sys/fields.hpp"
#include "native/sys/spawn.hpp"

namespace berth::tools {
namespace {

constexpr std::chrono::seconds kTimeLimit(60);

std::string unit_name(const std::string& cluster_dir) {
  std::error_code ignored;
  const std::string folder = std::filesystem::weakly_canonical(cluster_dir, ignored);
  return fmt::format("berth-jobs-{:016x}.service", native::stable_hash(folder));
}

}  // namespace

bool needs_jobs_unit() {
  return ::geteuid() == 0 && ::access("/run/systemd/system", F_OK) == 0;
}

std::string jobs_cgroup(const std::string& cluster_dir) {
  return "/system.slice/" + unit_name(cluster_dir);
}

Expected<> start_jobs_unit(const std::string& cluster_dir) {
  const std::string unit = unit_name(cluster_dir);
  const auto active = native::run_command({"systemctl", "is-active", "--quiet", unit}, kTimeLimit);
  if (active && active->exit_code == 0) return {};
  // By default one job's out-of-memory kill would stop the whole unit, and all jobs would share
  // one small allowance of processes. Nor may the end of `sleep` stop it.
  const auto started = native::run_command(
      {"systemd-run", "--quiet", "--collect", "--unit=" + unit, "--description=Berth's jobs",
       "--property=Type=exec", "--property=Delegate=yes", "--property=OOMPolicy=continue",
       "--property=TasksMax=infinity", "--property=ExitType=cgroup", "sleep", "infinity"},
      kTimeLimit);
  if (!started) return tl::unexpected(started.error());
  if (started->exit_code != 0) return fail("cannot start {}: {}", unit, trim(started->err));
  return {};
}

void stop_jobs_unit(const std::string& cluster_dir) {
  native::run_command({"systemctl", "stop", unit_name(cluster_dir)}, kTimeLimit);
}

}  // namespace berth::tools
