#include "native/cgroup/cgroup_layout.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <optional>

#include "base/cpu_list.hpp"
#include "base/text.hpp"
#include "native/sys/mounts.hpp"
#include "native/sys/process.hpp"

namespace berth::native {
namespace {

constexpr std::array<const char*, 4> kLimitControllers{"cpu", "cpuset", "memory", "pids"};
/// A GPU's driver may keep its limits on device memory in this controller of cgroup v2.
constexpr const char* kEnableDeviceMemory = "+dmem";
/// How /proc/self/cgroup names the v2 hierarchy.
constexpr std::string_view kUnified;

bool lists(std::string_view list, char separator, std::string_view item) {
  const auto items = split(list.substr(0, list.find('\n')), separator);
  return std::ranges::find(items, item) != items.end();
}

std::optional<std::string> own_cgroup(std::string_view controller) {
  const std::string text = read_file("/proc/self/cgroup").value_or("");
  for (auto line : split(text, '\n')) {  // ID:CONTROLLERS:PATH
    line.remove_prefix(line.find(':') + 1);
    const auto controllers = line.substr(0, line.find(':'));
    if (controller == kUnified ? controllers.empty() : lists(controllers, ',', controller)) {
      return std::string(line.substr(controllers.size() + 1));
    }
  }
  return std::nullopt;
}

/// The folder of `delegated`, or of the caller's own cgroup, in a controller's hierarchy.
std::optional<std::string> base_folder(std::string_view controller, const std::string& delegated) {
  const auto cgroup = delegated.empty() ? own_cgroup(controller) : delegated;
  if (!cgroup) return std::nullopt;
  for (const auto& mount : list_mounts()) {
    const bool matches = controller == kUnified
                             ? mount.type == "cgroup2"
                             : mount.type == "cgroup" && lists(mount.options, ',', controller);
    const std::string root = mount.root == "/" ? "" : mount.root;
    if (!matches || !cgroup->starts_with(root)) continue;
    std::string folder = mount.point + cgroup->substr(root.size());
    if (folder.ends_with('/')) folder.pop_back();
    return folder;
  }
  return std::nullopt;
}

/// A v2 cgroup can pass controllers on only while it holds no process. A delegated one holds the
/// process that keeps its unit alive, which therefore moves to a leaf.
void prepare_delegated(const std::string& folder) {
  const std::string keeper = folder + "/keeper";
  const std::string pids = read_file(folder + "/cgroup.procs").value_or("");
  const bool is_root = ::access((folder + "/cgroup.type").c_str(), F_OK) != 0;
  if (!is_root && !pids.empty() && make_cgroup(keeper)) {
    for (const auto pid : split(pids, '\n')) write_setting(keeper + "/cgroup.procs", pid);
  }
  for (const std::string controller : kLimitControllers) {
    write_setting(folder + "/cgroup.subtree_control", "+" + controller);
  }
  write_setting(folder + "/cgroup.subtree_control", kEnableDeviceMemory);
}

/// Gives a new cpuset the CPUs that the caller may use. Otherwise it would have none on cgroup v1,
/// and on v2 it would widen a job's affinity to all.
void fill_cpuset(const std::string& folder, bool unified) {
  if (!trim(read_file(folder + "/cpuset.cpus").value_or("")).empty()) return;
  if (!unified) {
    write_setting(folder + "/cpuset.mems", read_file(folder + "/../cpuset.mems").value_or(""));
    write_setting(folder + "/cgroup.clone_children", "1");
  }
  write_setting(folder + "/cpuset.cpus", format_cpu_list(own_cpus()));
}

void add_limit_parents(CgroupLayout& layout, const std::string& name,
                       const std::string& delegated) {
  for (const std::string controller : kLimitControllers) {
    if (layout.backend == Backend::cgroup_v2 &&
        write_setting(layout.parent + "/cgroup.subtree_control", "+" + controller)) {
      layout.limit_parents[controller] = layout.parent;
    } else if (const auto base = base_folder(controller, delegated);
               base && make_cgroup(join(*base, name))) {
      layout.limit_parents[controller] = join(*base, name);
    }
  }
}

}  // namespace

std::string name_of(Backend backend) {
  if (backend == Backend::off) return "off";
  return backend == Backend::cgroup_v2 ? "cgroup-v2" : "cgroup-v1";
}

std::string CgroupLayout::parent_for(const std::string& controller) const {
  const auto found = limit_parents.find(controller);
  return found == limit_parents.end() ? "" : found->second;
}

std::string CgroupLayout::unreserved_in(const std::string& folder) const {
  return is_unified(folder) || folder == memory_parent() ? folder + "/unreserved" : folder;
}

std::string CgroupLayout::find_in(const std::string& folder, const std::string& container) const {
  const std::string direct = join(folder, container);
  const std::string nested = join(unreserved_in(folder), container);
  return nested != direct && exists(nested) ? nested : direct;
}

std::vector<std::string> CgroupLayout::folders() const {
  std::vector<std::string> distinct;
  if (!parent.empty()) distinct.push_back(parent);
  for (const auto& [controller, folder] : limit_parents) {
    if (std::ranges::find(distinct, folder) == distinct.end()) distinct.push_back(folder);
  }
  return distinct;
}

void CgroupLayout::write_to(Fields& fields) const {
  fields.add("backend", name_of(backend)).add("parent", parent);
  for (const auto& [controller, folder] : limit_parents) fields.add(controller + "_parent", folder);
}

CgroupLayout CgroupLayout::read_from(const Fields& fields) {
  CgroupLayout layout{.parent = fields.text("parent")};
  for (const Backend backend : {Backend::cgroup_v2, Backend::cgroup_v1}) {
    if (fields.text("backend") == name_of(backend)) layout.backend = backend;
  }
  for (const std::string controller : kLimitControllers) {
    auto folder = fields.text(controller + "_parent");
    if (!folder.empty()) layout.limit_parents[controller] = std::move(folder);
  }
  return layout;
}

Expected<CgroupLayout> create_layout(Backend backend, const std::string& name,
                                     const std::string& delegated) {
  const bool unified = backend == Backend::cgroup_v2;
  const auto base = base_folder(unified ? kUnified : "devices", delegated);
  if (!base) {
    return fail(unified ? "cgroup v2 is not mounted"
                        : "the cgroup v1 devices controller is not mounted");
  }
  CgroupLayout layout{backend, join(*base, name)};
  if (auto made = make_cgroup(layout.parent); !made) return tl::unexpected(made.error());
  if (unified && ::access((layout.parent + "/cgroup.kill").c_str(), F_OK) != 0) {
    remove_layout(layout);
    return fail("cgroup v2 isolation needs Linux 5.14 or later");
  }
  if (unified && !delegated.empty()) prepare_delegated(*base);
  add_limit_parents(layout, name, delegated);
  return mend_layout(layout).map([&] { return layout; });
}

Expected<> mend_layout(const CgroupLayout& layout) {
  for (const auto& parent : layout.folders()) {
    for (const auto& folder : {parent, layout.unreserved_in(parent)}) {
      if (auto made = make_cgroup(folder); !made) return made;
      if (layout.is_unified(parent))
        write_setting(folder + "/cgroup.subtree_control", kEnableDeviceMemory);
      for (const auto& [controller, limit_parent] : layout.limit_parents) {
        if (limit_parent != parent) continue;
        if (layout.is_unified(parent)) {
          write_setting(folder + "/cgroup.subtree_control", "+" + controller);
        } else if (controller == "memory") {
          // Before Linux 5.11, a v1 limit covers the cgroups beneath it only on request.
          write_setting(folder + "/memory.use_hierarchy", "1");
        }
      }
    }
  }
  if (const std::string cpuset = layout.parent_for("cpuset"); !cpuset.empty())
    fill_cpuset(cpuset, layout.is_unified(cpuset));
  return make_cgroup(layout.shim_cgroup());
}

bool remove_layout(const CgroupLayout& layout) {
  bool gone = true;
  for (const auto& folder : layout.folders()) gone = remove_cgroup(folder) && gone;
  return gone;
}

Expected<> make_cgroup(const std::string& folder) {
  // The mode is set outright so that users can read their own limits, whatever the umask.
  if (::mkdir(folder.c_str(), 0755) != 0 && errno != EEXIST) return cannot("create", folder);
  ::chmod(folder.c_str(), 0755);
  return {};
}

bool remove_cgroup(const std::string& cgroup) {
  const auto remove = [&] { return ::rmdir(cgroup.c_str()) == 0 || errno == ENOENT; };
  if (remove()) return true;
  for (const auto& child : list_folder(cgroup, true)) remove_cgroup(join(cgroup, child));
  return remove();
}

std::int64_t read_number(const std::string& file) {
  return std::strtoll(read_file(file).value_or("").c_str(), nullptr, 10);
}

std::int64_t least_limit_above(const std::string& cgroup, const char* file, std::int64_t most) {
  for (auto above = std::filesystem::path(cgroup).parent_path();
       exists((above / "cgroup.procs").string()); above = above.parent_path()) {
    if (const auto limit = read_number(above / file); limit > 0) most = std::min(most, limit);
  }
  return most;
}

}  // namespace berth::native
