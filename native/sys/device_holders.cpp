#include "native/sys/device_holders.hpp"

#include <sys/stat.h>
#include <sys/wait.h>

#include "native/sys/fields.hpp"
#include "native/sys/files.hpp"

namespace berth::native {

std::optional<DeviceNumber> device_number_at(const std::string& path) {
  // Without the flag, a file that some process has open on a dead file server would hang this.
  struct statx info {};
  if (::statx(AT_FDCWD, path.c_str(), AT_STATX_DONT_SYNC, STATX_TYPE, &info) != 0 ||
      (!S_ISCHR(info.stx_mode) && !S_ISBLK(info.stx_mode))) {
    return std::nullopt;
  }
  return DeviceNumber{S_ISBLK(info.stx_mode), info.stx_rdev_major, info.stx_rdev_minor};
}

std::vector<DeviceHolder> find_holders(const std::set<DeviceNumber>& numbers) {
  std::vector<DeviceHolder> holders;
  for (const auto& name : list_folder("/proc", true)) {
    const auto pid = to_number(name);
    if (!pid) continue;
    const std::string process = join("/proc", name);
    std::set<DeviceNumber> held;
    for (const auto& fd : list_folder(process + "/fd")) {
      const auto number = device_number_at(join(process + "/fd", fd));
      if (!number || !numbers.contains(*number) || !held.insert(*number).second) continue;
      const std::string program = read_file(process + "/comm").value_or("");
      holders.push_back({static_cast<pid_t>(*pid), program.substr(0, program.find('\n')), *number});
    }
  }
  return holders;
}

bool is_denied_in(const std::string& cgroup, const std::string& path) {
  const auto members = open_file(join(cgroup, "cgroup.procs"), O_WRONLY);
  const pid_t child = members ? ::fork() : -1;
  if (child == 0) {
    const auto denied = [&](int mode) {
      return ::access(path.c_str(), mode) != 0 && errno == EPERM;
    };
    ::_exit(write_all(members->get(), "0") && denied(R_OK) && denied(W_OK) ? 0 : 1);
  }
  int status = 1;
  return child > 0 && ::waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace berth::native
