#include "native/cgroup/isolation_probe.hpp"

#include <sys/wait.h>

#include "native/cgroup/device_filter.hpp"
#include "native/sys/process.hpp"

namespace berth::native {
namespace {

constexpr const char* kDeniedFile = "/dev/full";
constexpr DeviceNumber kDeniedNumber{false, 1, 7};

Expected<> try_devices_in(const std::string& cgroup) {
  const pid_t child = ::fork();
  if (child < 0) return cannot("start", "a process");
  if (child == 0) {
    const bool confined = write_setting(cgroup + "/cgroup.procs", "0") &&
                          open_file("/dev/null", O_RDONLY) && !open_file(kDeniedFile, O_RDONLY) &&
                          errno == EPERM;
    ::_exit(confined ? 0 : 1);
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  if (status != 0) return fail("the kernel took a device rule, but did not enforce it");
  return {};
}

}  // namespace

Expected<> probe_isolation(Backend backend) {
  const auto filter = backend == Backend::cgroup_v2 ? make_bpf_filter() : make_devices_controller();
  if (!filter) return tl::unexpected(filter.error());
  const auto layout = create_layout(backend, "berth-probe-" + random_hex(6), "");
  if (!layout) return tl::unexpected(layout.error());
  const std::string cgroup = join(layout->parent, "probe");
  auto result =
      make_cgroup(cgroup)
          .and_then([&] { return (*filter)->enforce(cgroup, {.denied = {kDeniedNumber}}); })
          .and_then([&](const std::string&) { return try_devices_in(cgroup); });
  if (!remove_layout(*layout)) return cannot("remove", layout->parent);
  return result;
}

}  // namespace berth::native
