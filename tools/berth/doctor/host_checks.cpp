// The kernel, and the programs that a node needs.

#include <sys/stat.h>

#include <filesystem>

#include "base/text.hpp"
#include "native/images/image_task.hpp"
#include "native/images/versions.hpp"
#include "native/sys/spawn.hpp"
#include "tools/berth/doctor/findings.hpp"

namespace berth::tools::doctor {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::seconds kTimeLimit(60);
constexpr const char* kCgroupMounts = "/sys/fs/cgroup";

Expected<std::string> probe(const std::string& what) {
  return ask_program("berth-node", {"probe", what});
}

/// This is for cgroup v2, where a cgroup gets its controllers from its parent.
bool has_controller(const std::string& cgroup, const std::string& controller) {
  const std::string list =
      native::read_file(kCgroupMounts + cgroup + "/cgroup.controllers").value_or("");
  return std::ranges::count(native::split(trim(list), ' '), controller) > 0;
}

bool is_open_to_all(const fs::path& program) {
  for (fs::path path = program; path.has_relative_path(); path = path.parent_path()) {
    struct stat info {};
    if (::stat(path.c_str(), &info) != 0 || (info.st_mode & S_IXOTH) == 0) return false;
  }
  return true;
}

}  // namespace

Expected<std::string> ask_program(const std::string& name, std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), native::sibling_program(name));
  const auto ran = native::run_command(std::move(arguments), kTimeLimit);
  if (!ran) return tl::unexpected(ran.error());
  if (ran->exit_code == 0) return ran->out;
  std::string_view words = trim(ran->err);
  if (words.starts_with(name + ": ")) words.remove_prefix(name.size() + 2);
  if (words.empty()) return fail("{} exited with {}", name, ran->exit_code);
  return fail("{}", words);
}

void check_kernel(Findings& findings) {
  if (const auto recent = native::check_kernel(); !recent) {
    findings.push_back(
        {"kernel", Status::failure, recent.error().message,
         "boot Linux 5.14 or later, and allow the call in a container's seccomp profile"});
  }
}

void check_isolation(const config::NodeConfig& config, Findings& findings) {
  using config::Isolation;
  if (config.isolation == Isolation::off) {
    findings.push_back({"cgroups", Status::warning,
                        "the configuration turns isolation off, so jobs can open any device",
                        "set 'isolation: required'"});
    return;
  }
  if (::geteuid() != 0) {
    findings.push_back({"cgroups", Status::skipped,
                        "only root can try device rules, and only root's node enforces them",
                        kAskRoot});
    findings.push_back({"bpf", Status::skipped, "only root can load device programs", kAskRoot});
    return;
  }
  std::vector<std::string> causes;
  std::string working;
  for (const auto& [backend, other] : {std::pair("cgroup-v2", Isolation::cgroup_v1),
                                       std::pair("cgroup-v1", Isolation::cgroup_v2)}) {
    if (config.isolation == other || !working.empty()) continue;
    const auto tried = probe(backend);
    if (tried) working = backend;
    if (!tried) causes.push_back(fmt::format("{}: {}", backend, tried.error().message));
  }
  if (working.empty()) {
    findings.push_back(
        {"cgroups", Status::failure,
         fmt::format("devices cannot be isolated ({})", fmt::join(causes, "; ")),
         "boot Linux 5.14 or later with systemd.unified_cgroup_hierarchy=1, and leave out "
         "'isolation'; a container needs to be privileged, with /sys/fs/cgroup writable"});
  } else {
    findings.push_back({"cgroups", Status::ok, working + " denied a device to a test process"});
  }
  if (const auto loaded = probe("bpf")) {
    findings.push_back({"bpf", Status::ok, "the kernel loads device programs"});
  } else {
    findings.push_back({"bpf", working.empty() ? Status::failure : Status::warning,
                        loaded.error().message,
                        "cgroup v2 needs a kernel with CONFIG_CGROUP_BPF, and no seccomp filter "
                        "or security module that forbids bpf()"});
  }
}

void check_limits(const Node& node, Findings& findings) {
  if (node.config.isolation == config::Isolation::off) return;
  const std::string& parent = node.config.cgroup_parent;
  const auto is_in = [&](const std::string& hierarchy) {
    return native::exists(fmt::format("{}/{}{}/cgroup.procs", kCgroupMounts, hierarchy, parent));
  };
  if (!parent.empty() && !is_in("") && !is_in("unified") && !is_in("devices")) {
    findings.push_back({"limits", Status::failure, "there is no cgroup " + parent,
                        "correct cgroup_parent, or start its unit: " + node.how_to_start});
    return;
  }
  // `berth up` and the units see to a delegated cgroup; a file that is written by hand may not.
  if (parent.empty() && !node.file.empty() && ::geteuid() == 0 &&
      native::exists("/run/systemd/system")) {
    findings.push_back(
        {"limits", Status::warning,
         "jobs live in the node manager's own unit, where they get no limits and can die with it",
         fmt::format("set 'cgroup_parent: /system.slice/berth-jobs.service' in {}", node.file)});
    return;
  }
  std::vector<std::string> missing;
  for (const char* controller : {"cpu", "memory", "pids"}) {
    if (!is_in(controller) && !has_controller(parent, controller)) missing.emplace_back(controller);
  }
  if (missing.empty()) {
    findings.push_back({"limits", Status::ok, "the cpu, memory and pids controllers are there"});
  } else {
    findings.push_back(
        {"limits", Status::warning,
         fmt::format("no limit can be set on {}", fmt::join(missing, ", ")),
         parent.empty()
             ? "take cgroup_disable= off the kernel's command line, or add cgroup_enable="
             : "set Delegate=yes in the unit of " + parent});
  }
}

void check_programs(const config::NodeConfig& config, Findings& findings) {
  constexpr const char* kReinstall =
      "install all of Berth's programs in one folder that is open "
      "to all users, as the package and 'cmake --install' do";
  if (const auto shim = native::sibling_program("berth-shim"); ::access(shim.c_str(), X_OK) != 0)
    findings.push_back(
        {"programs", Status::failure, native::cannot("run", shim).value().message, kReinstall});
  const std::string helper = native::sibling_program(native::kImageProgram);
  if (!config.container_images.enabled) {
    findings.push_back({"images", Status::ok, "the configuration turns them off"});
  } else if (const auto supported = native::check_image_support(config.container_images.tool_path);
             !supported) {
    findings.push_back({"images", Status::warning, supported.error().message,
                        "jobs with --image need 'apt install crun skopeo umoci' with crun 1.4 or "
                        "later, Linux 5.12, and user namespaces for ordinary users"});
  } else if (::geteuid() == 0 ? !is_open_to_all(helper) : !native::exists(helper)) {
    findings.push_back({"images", Status::warning, "users cannot run " + helper, kReinstall});
  } else {
    findings.push_back({"images", Status::ok, "crun, skopeo, umoci and user namespaces are there"});
  }
}

}  // namespace berth::tools::doctor
