#include "native/cgroup/cgroups.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <ranges>
#include <thread>

#include "native/cgroup/memory_cgroup.hpp"

namespace berth::native {
namespace {

constexpr const char* kIdentityFile = "identity";
constexpr std::string_view kIdentityKind = "berth-node-identity";
constexpr std::int64_t kCpuPeriodMicros = 100'000;
constexpr std::int64_t kCpuUnit = 10'000;
constexpr std::int64_t kDefaultCpuWeight = 100;
constexpr std::int64_t kDefaultCpuShares = 1024;
constexpr std::int64_t kMaxCpuWeight = 10'000;

struct Identity {
  std::string instance;
  CgroupLayout layout;
  bool is_new = false;
};

/// Identifies a folder by its inode and birth time, which a copy does not share. The device number
/// is left out, since it can change at a reboot.
std::string fingerprint(const std::string& folder) {
  struct statx info {};
  ::statx(AT_FDCWD, folder.c_str(), 0, STATX_INO | STATX_BTIME, &info);
  return fmt::format("{} {}.{}", info.stx_ino, info.stx_btime.tv_sec, info.stx_btime.tv_nsec);
}

Expected<Identity> read_identity(const std::string& state_dir) {
  const std::string path = join(state_dir, kIdentityFile);
  const auto text = read_file(path);
  if (!text && errno != ENOENT) return tl::unexpected(text.error());
  const auto fields = text ? Fields::parse(kIdentityKind, *text) : Fields();
  if (!fields) {
    return fail(fmt::format(
        "{} is damaged or from a newer release; it says where this node's cgroups are, so remove "
        "it only once the node's jobs have ended",
        path));
  }
  if (fields->text("folder") != fingerprint(state_dir)) return Identity{random_hex(6), {}, true};
  return Identity{fields->text("instance"), CgroupLayout::read_from(*fields)};
}

Expected<> write_identity(const std::string& state_dir, const Identity& identity) {
  Fields fields;
  fields.add("instance", identity.instance).add("folder", fingerprint(state_dir));
  identity.layout.write_to(fields);
  // A node has to be able to start on a full disk.
  if (read_file(join(state_dir, kIdentityFile)) == fields.format(kIdentityKind)) return {};
  return open_file(state_dir, O_RDONLY | O_DIRECTORY).and_then([&](const Fd& folder) {
    return replace_file(folder.get(), kIdentityFile, fields.format(kIdentityKind), Sync::yes);
  });
}

Expected<std::unique_ptr<DeviceFilter>> make_filter(Backend backend) {
  if (backend == Backend::cgroup_v2) return make_bpf_filter();
  return make_devices_controller();
}

Expected<> set_quota(const std::string& cgroup, bool unified, std::int64_t cpu) {
  const auto quota = std::to_string(cpu * kCpuPeriodMicros / kCpuUnit);
  auto set = write_setting(cgroup + (unified ? "/cpu.max" : "/cpu.cfs_quota_us"), quota);
  // v1 refuses a quota above the parent's, which then is the tighter limit anyway. A kernel
  // built without quotas has no such file.
  return !set && (errno == EINVAL || errno == ENOENT) ? Expected<>() : set;
}

/// The least of the kernel's limits and those of the cgroups above this one.
std::int64_t process_ids_for(const std::string& cgroup) {
  return least_limit_above(cgroup, "pids.max",
                           std::min(read_number("/proc/sys/kernel/pid_max"),
                                    read_number("/proc/sys/kernel/threads-max")));
}

}  // namespace

Expected<Cgroups> Cgroups::open(const std::string& state_dir, const IsolationOptions& options) {
  const auto stored = read_identity(state_dir);
  if (!stored) return tl::unexpected(stored.error());
  Cgroups cgroups;
  cgroups.instance_ = stored->instance;
  cgroups.layout_ = stored->layout;

  const Backend backend = stored->layout.backend;
  if (cgroups.containers().empty()) {
    remove_layout(stored->layout);
    if (auto chosen = cgroups.choose_layout(options); !chosen)
      return tl::unexpected(chosen.error());
  } else {
    auto filter = make_filter(backend);
    if (!filter) return fail("the running containers need " + filter.error().message);
    cgroups.filter_ = std::move(*filter);
    SpareCgroups::clear(stored->layout);
    // Recovery goes on if this fails. The next start then fails too, and the node tries again.
    mend_layout(stored->layout);
    const std::string unreserved = stored->layout.unreserved_in(stored->layout.parent);
    for (const auto& name : list_folder(unreserved, true)) {
      if (const auto weight = read_number(join(unreserved, name) + "/cpu.weight"); weight > 0)
        cgroups.note_weight(name, weight);
    }
    if (options.backend.value_or(backend) != backend) {
      cgroups.warnings_.push_back(
          fmt::format("isolation stays {} until a restart with no containers", name_of(backend)));
    }
  }
  for (const char* controller : {"cpu", "memory", "pids"}) {
    if (cgroups.filter_ && !cgroups.layout_.limit_parents.contains(controller)) {
      cgroups.warnings_.push_back(fmt::format(
          "{} limits are not enforced: the controller is not available; set cgroup_parent to a "
          "delegated cgroup",
          controller));
    }
  }
  return write_identity(state_dir, {cgroups.instance_, cgroups.layout_}).map([&] {
    return std::move(cgroups);
  });
}

Expected<Cgroups> Cgroups::look_at(const std::string& state_dir) {
  return read_identity(state_dir).and_then([](const Identity& stored) -> Expected<Cgroups> {
    if (stored.is_new) return fail("the folder is a copy, not the one that the node runs from");
    Cgroups cgroups;
    cgroups.instance_ = stored.instance;
    cgroups.layout_ = stored.layout;
    if (stored.layout.backend == Backend::off) return cgroups;
    return make_filter(stored.layout.backend).map([&](std::unique_ptr<DeviceFilter> filter) {
      cgroups.filter_ = std::move(filter);
      return std::move(cgroups);
    });
  });
}

Expected<> Cgroups::use(Backend backend, const std::string& delegated) {
  if (::geteuid() != 0) return fail("the node manager is not root");
  auto filter = make_filter(backend);
  if (!filter) return tl::unexpected(filter.error());
  return create_layout(backend, "berth-" + instance_, delegated).map([&](CgroupLayout layout) {
    layout_ = std::move(layout);
    filter_ = std::move(*filter);
  });
}

Expected<> Cgroups::choose_layout(const IsolationOptions& options) {
  layout_ = {};
  std::string causes;
  for (const Backend backend : {Backend::cgroup_v2, Backend::cgroup_v1}) {
    if (options.backend.value_or(backend) != backend) continue;
    const auto used = use(backend, options.delegated);
    if (used) return {};
    if (causes != used.error().message)
      causes += (causes.empty() ? "" : "; ") + used.error().message;
  }
  if (options.backend == Backend::off) {
    causes = "the configuration says so";
  } else if (options.required || options.backend) {
    return fail("the configuration requires isolation, but " + causes);
  }
  warnings_.push_back(fmt::format(
      "isolation is off ({}): jobs can open any device, and no limit is enforced", causes));
  return {};
}

Expected<> Cgroups::destroy(const std::string& state_dir) {
  const auto stored = read_identity(state_dir);
  if (!stored) return tl::unexpected(stored.error());
  const CgroupLayout& layout = stored->layout;
  for (int round = 0; round < 500; ++round) {
    if (remove_layout(layout)) return {};
    // Shims are spared at first, so that they can record the exits.
    for (const auto& name : list_folder(layout.parent, true)) {
      const auto cgroup = join(layout.parent, name);
      if (cgroup != layout.shim_cgroup() || round > 200) kill_cgroup(cgroup);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return fail(layout.parent + " still holds processes that cannot be killed");
}

std::string Cgroups::path_of(const std::string& container) const {
  return layout_.parent.empty() ? "" : layout_.find_in(layout_.parent, container);
}

std::vector<std::string> Cgroups::containers() const {
  if (layout_.parent.empty()) return {};
  const std::string unreserved = layout_.unreserved_in(layout_.parent);
  auto names = list_folder(layout_.parent, true);
  std::erase_if(names, [&](const auto& name) {
    const std::string cgroup = join(layout_.parent, name);
    return cgroup == layout_.shim_cgroup() || cgroup == unreserved;
  });
  if (unreserved != layout_.parent) {
    for (auto& name : list_folder(unreserved, true)) names.push_back(std::move(name));
  }
  return names;
}

bool Cgroups::exists(const std::string& container) const {
  return ::access(path_of(container).c_str(), F_OK) == 0;
}

bool Cgroups::is_populated(const std::string& container) const {
  const std::string cgroup = path_of(container);
  if (cgroup.empty()) return false;
  return native::is_populated(cgroup) || (layout_.backend == Backend::cgroup_v1 &&
                                          native::is_populated(temporary_cgroup_of(cgroup)));
}

void Cgroups::enter_shim_cgroup(LaunchPlan& plan) const {
  plan.unified = layout_.backend == Backend::cgroup_v2;
  if (!layout_.parent.empty()) plan.shim_cgroup = layout_.shim_cgroup();
}

Expected<> Cgroups::mend() const {
  if (layout_.parent.empty()) return {};
  return mend_layout(layout_).and_then([&] { return limit_processes(); });
}

Expected<> Cgroups::limit_processes() const {
  const auto parent = layout_.limit_parents.find("pids");
  if (parent == layout_.limit_parents.end()) return {};
  return write_setting(parent->second + "/pids.max",
                       std::to_string(process_ids_for(parent->second) / 4 * 3));
}

void Cgroups::note_weight(const std::string& container, std::int64_t weight) {
  sum_of_weights_ += weight - std::exchange(weights_[container], weight);
  if (weight == 0) weights_.erase(container);
}

void Cgroups::balance_cpu_weights() {
  const std::int64_t weight = std::min(sum_of_weights_, kMaxCpuWeight);
  if (weight != 0 && std::exchange(weight_of_group_, weight) != weight)
    write_setting(layout_.unreserved_in(layout_.parent) + "/cpu.weight", std::to_string(weight));
}

/// A file of the container's cgroup, or with no name of the parent's. Empty without the controller.
std::string Cgroups::file_of(const std::string& controller, const std::string& container,
                             const char* name) const {
  const std::string parent = layout_.parent_for(controller);
  if (parent.empty()) return "";
  return join(container.empty() ? parent : layout_.find_in(parent, container), name);
}

CpuSet Cgroups::cpus_to_pin() const {
  const bool unified = layout_.is_unified(layout_.parent_for("cpuset"));
  const std::string file = file_of("cpuset", "", unified ? "cpuset.cpus.effective" : "cpuset.cpus");
  CpuSet cpus = parse_cpu_list(read_file(file).value_or(""));
  std::erase_if(cpus, [own = own_cpus()](std::uint32_t cpu) { return !own.contains(cpu); });
  return cpus;
}

std::string Cgroups::enforce_cores(const std::string& container, const std::string& cores) const {
  const std::string file = file_of("cpuset", container, "cpuset.cpus");
  const auto present = read_file(file).map(parse_cpu_list);
  // The kernel refuses cores that have gone offline, and the job then stays on the others.
  if (!present || *present == parse_cpu_list(cores) || !write_setting(file, cores)) return "";
  return fmt::format("it had the cores '{}' in place of {}", format_cpu_list(*present), cores);
}

std::int64_t Cgroups::count_processes(const std::string& container) const {
  return read_number(file_of("pids", container, "pids.current"));
}

std::int64_t Cgroups::process_limit(const std::string& container) const {
  return read_number(file_of("pids", container, "pids.max"));
}

void Cgroups::set_process_limit(const std::string& container, std::int64_t limit) const {
  write_setting(file_of("pids", container, "pids.max"), std::to_string(limit));
}

Expected<std::string> Cgroups::create_main(const std::string& container,
                                           bool has_reserved_memory) const {
  if (layout_.parent.empty()) return fail("isolation is off");
  std::string cgroup =
      join(has_reserved_memory ? layout_.parent : layout_.unreserved_in(layout_.parent), container);
  return make_cgroup(cgroup).map([&] { return std::move(cgroup); });
}

Expected<> Cgroups::limit_cpu(const std::string& cgroup, const LaunchPlan& plan,
                              const Limits& limits) {
  const bool unified = layout_.is_unified(layout_.parent_for("cpu"));
  const std::int64_t weight = limits.cpu_weight;
  write_setting(cgroup + (unified ? "/cpu.weight" : "/cpu.shares"),
                std::to_string(unified ? weight : weight * kDefaultCpuShares / kDefaultCpuWeight));
  if (unified && limits.memory_bytes == 0) {
    note_weight(plan.manifest.container, weight);
    if (sum_of_weights_ > weight_of_group_) balance_cpu_weights();
  }
  return limits.cpu == 0 ? Expected<>() : set_quota(cgroup, unified, limits.cpu);
}

Expected<> Cgroups::create(LaunchPlan& plan, const Limits& limits) {
  if (layout_.parent.empty()) return {};
  Manifest& manifest = plan.manifest;
  const bool has_reserved = limits.memory_bytes != 0;
  const auto cgroup_in = [&](const std::string& parent) {
    return join(has_reserved ? parent : layout_.unreserved_in(parent), manifest.container);
  };
  enter_shim_cgroup(plan);
  auto created = create_main(manifest.container, has_reserved);
  if (!created) return tl::unexpected(created.error());
  manifest.cgroup = std::move(*created);

  for (const auto& [controller, parent] : layout_.limit_parents) {
    if (controller == "cpuset") continue;
    const std::string cgroup = cgroup_in(parent);
    if (parent != layout_.parent) {
      const bool reusable =
          std::ranges::count(std::views::values(layout_.limit_parents), parent) == 1 &&
          (controller != "memory" || !has_reserved);
      if (auto made = spares_.make(controller, cgroup, reusable); !made) return made;
      plan.limit_cgroups.push_back(cgroup);
    }
    Expected<> limited;
    if (controller == "cpu") {
      limited = limit_cpu(cgroup, plan, limits);
    } else if (controller == "pids") {
      limited = write_setting(cgroup + "/pids.max", std::to_string(limits.processes));
    } else {
      const MemoryCgroup memory(layout_, cgroup);
      if (has_reserved) limited = memory.set_limit_without_swap(limits.memory_bytes);
      manifest.oom_counter = memory.oom_counter();
    }
    if (!limited) return limited;
  }
  if (manifest.cores.empty()) return {};

  const std::string cpusets = layout_.parent_for("cpuset");
  if (const std::string cgroup = cgroup_in(cpusets);
      !cpusets.empty() && make_cgroup(cgroup) &&
      write_setting(cgroup + "/cpuset.cpus", manifest.cores)) {
    if (cpusets != layout_.parent) plan.limit_cgroups.push_back(cgroup);
    return {};
  }
  const std::string cpu = layout_.parent_for("cpu");
  return cpu.empty() ? Expected<>()
                     : set_quota(cgroup_in(cpu), layout_.is_unified(cpu), manifest.cpu);
}

Expected<std::string> Cgroups::enforce(const std::string& container, const DeviceRules& rules) {
  if (!filter_) return std::string();
  return filter_->enforce(path_of(container), rules);
}

Expected<std::string> Cgroups::compare(const std::string& container,
                                       const DeviceRules& rules) const {
  if (!filter_) return std::string();
  return filter_->compare(path_of(container), rules);
}

void Cgroups::kill(const std::string& container) const {
  if (!layout_.parent.empty()) kill_cgroup(path_of(container));
}

void Cgroups::remove(const std::string& container) {
  note_weight(container, 0);
  if (layout_.backend == Backend::cgroup_v1) remove_cgroup(temporary_cgroup_of(path_of(container)));
  for (const auto& parent : layout_.folders()) spares_.remove(layout_.find_in(parent, container));
}

}  // namespace berth::native
