#include "native/cgroup/cgroups.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <ranges>
#include <sstream>
#include <thread>

namespace berth::native {
namespace {

constexpr const char* kIdentityFile = "identity";
constexpr std::string_view kIdentityKind = "berth-node-identity";
constexpr std::int64_t kCpuPeriodMicros = 100'000;
constexpr std::int64_t kCpuUnit = 10'000;

struct Identity {
  std::string instance;
  CgroupLayout layout;
  bool is_new = false;
};

/// Inode and birth time, which a copy does not share. Device numbers can change at a reboot.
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

Expected<> limit_cpu(const std::string& cgroup, bool unified, std::int64_t cpu) {
  const auto quota = std::to_string(cpu * kCpuPeriodMicros / kCpuUnit);
  auto set = write_setting(cgroup + (unified ? "/cpu.max" : "/cpu.cfs_quota_us"), quota);
  // v1 refuses a quota above the parent's, which then is the tighter limit anyway. A kernel
  // built without quotas has no such file.
  return !set && (errno == EINVAL || errno == ENOENT) ? Expected<>() : set;
}

/// With 0 bytes it lifts the limit.
Expected<> limit_memory(const std::string& cgroup, bool unified, std::int64_t bytes) {
  const std::string no_limit = unified ? "max" : "-1";
  const std::string limit = bytes == 0 ? no_limit : std::to_string(bytes);
  const auto set = [&] {
    return write_setting(cgroup + (unified ? "/memory.max" : "/memory.limit_in_bytes"), limit);
  };
  // These files exist only where swap is accounted for.
  const auto set_swap = [&] {
    write_setting(cgroup + (unified ? "/memory.swap.max" : "/memory.memsw.limit_in_bytes"),
                  unified && bytes != 0 ? "0" : limit);
  };
  const bool done = set().has_value();
  set_swap();
  // On v1 the limit cannot rise above the one that includes swap.
  return done ? Expected<>() : set();
}

/// 0 if the file is missing or says "max".
std::int64_t read_number(const std::string& file) {
  return std::strtoll(read_file(file).value_or("").c_str(), nullptr, 10);
}

/// The least of the kernel's limits and those of the cgroups above this one.
std::int64_t process_ids_for(const std::string& cgroup) {
  std::int64_t least = std::min(read_number("/proc/sys/kernel/pid_max"),
                                read_number("/proc/sys/kernel/threads-max"));
  for (auto above = std::filesystem::path(cgroup).parent_path();
       exists((above / "cgroup.procs").string()); above = above.parent_path()) {
    if (const auto limit = read_number(above / "pids.max"); limit > 0)
      least = std::min(least, limit);
  }
  return least;
}

}  // namespace

Expected<Cgroups> Cgroups::open(const std::string& state_dir, const IsolationWish& wish) {
  const auto stored = read_identity(state_dir);
  if (!stored) return tl::unexpected(stored.error());
  Cgroups cgroups;
  cgroups.instance_ = stored->instance;
  cgroups.layout_ = stored->layout;

  const Backend backend = stored->layout.backend;
  if (cgroups.containers().empty()) {
    remove_layout(stored->layout);
    if (auto chosen = cgroups.choose_layout(wish); !chosen) return tl::unexpected(chosen.error());
  } else {
    auto filter = make_filter(backend);
    if (!filter) return fail("the running containers need " + filter.error().message);
    cgroups.filter_ = std::move(*filter);
    SpareCgroups::clear(stored->layout);
    if (wish.backend.value_or(backend) != backend) {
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

Expected<> Cgroups::choose_layout(const IsolationWish& wish) {
  layout_ = {};
  std::string causes;
  for (const Backend backend : {Backend::cgroup_v2, Backend::cgroup_v1}) {
    if (wish.backend.value_or(backend) != backend) continue;
    const auto used = use(backend, wish.delegated);
    if (used) return {};
    if (causes != used.error().message)
      causes += (causes.empty() ? "" : "; ") + used.error().message;
  }
  if (wish.backend == Backend::off) {
    causes = "the configuration says so";
  } else if (wish.required || wish.backend) {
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
  return layout_.parent.empty() ? "" : join(layout_.parent, container);
}

std::vector<std::string> Cgroups::containers() const {
  auto names = list_folder(layout_.parent, true);
  std::erase_if(names, [&](const auto& name) { return path_of(name) == layout_.shim_cgroup(); });
  return names;
}

bool Cgroups::exists(const std::string& container) const {
  return ::access(path_of(container).c_str(), F_OK) == 0;
}

bool Cgroups::is_populated(const std::string& container) const {
  const std::string cgroup = path_of(container);
  if (cgroup.empty()) return false;
  return native::is_populated(cgroup) ||
         (layout_.backend == Backend::cgroup_v1 && native::is_populated(shelter_of(cgroup)));
}

void Cgroups::enter_shim_cgroup(LaunchPlan& plan) const {
  plan.unified = layout_.backend == Backend::cgroup_v2;
  if (!layout_.parent.empty()) plan.shim_cgroup = layout_.shim_cgroup();
}

Expected<> Cgroups::mend() {
  if (layout_.parent.empty()) return {};
  return mend_layout(layout_).and_then([&] { return limit_all(total_memory_); });
}

Expected<> Cgroups::limit_all(std::int64_t memory_bytes) {
  total_memory_ = memory_bytes;
  for (const auto& [controller, parent] : layout_.limit_parents) {
    Expected<> limited;
    if (controller == "pids") {
      limited =
          write_setting(parent + "/pids.max", std::to_string(process_ids_for(parent) / 4 * 3));
    } else if (controller == "memory") {
      const bool unified = layout_.backend == Backend::cgroup_v2 && parent == layout_.parent;
      limited = limit_memory(parent, unified, memory_bytes);
    }
    if (!limited) return limited;
  }
  return {};
}

std::int64_t Cgroups::shared_memory() const {
  const auto parent = layout_.limit_parents.find("memory");
  if (parent == layout_.limit_parents.end()) return 0;
  std::istringstream lines(read_file(parent->second + "/memory.stat").value_or(""));
  std::int64_t bytes = 0;
  std::string key;
  // On v1 the line that includes the cgroups beneath comes last.
  for (std::uint64_t value = 0; lines >> key >> value;) {
    if (key == "shmem" || key == "total_shmem") bytes = static_cast<std::int64_t>(value);
  }
  return bytes;
}

std::int64_t Cgroups::read_pids(const std::string& file) const {
  const auto parent = layout_.limit_parents.find("pids");
  return parent == layout_.limit_parents.end() ? 0 : read_number(join(parent->second, file));
}

std::int64_t Cgroups::count_processes(const std::string& container) const {
  return read_pids(join(container, "pids.current"));
}

std::int64_t Cgroups::process_limit() const {
  return read_pids("pids.max");
}

Expected<> Cgroups::create(LaunchPlan& plan, const Limits& limits) {
  if (layout_.parent.empty()) return {};
  enter_shim_cgroup(plan);
  plan.manifest.cgroup = path_of(plan.manifest.container);
  if (auto made = make_cgroup(plan.manifest.cgroup); !made) return made;

  for (const auto& [controller, parent] : layout_.limit_parents) {
    const std::string cgroup = join(parent, plan.manifest.container);
    const bool unified = plan.unified && parent == layout_.parent;
    if (parent != layout_.parent) {
      const bool reusable =
          std::ranges::count(std::views::values(layout_.limit_parents), parent) == 1 &&
          (controller != "memory" || limits.memory_bytes == 0);
      if (auto made = spares_.make(controller, parent, plan.manifest.container, reusable); !made)
        return made;
      plan.limit_cgroups.push_back(cgroup);
    }
    Expected<> limited;
    if (controller == "cpu") {
      limited = limit_cpu(cgroup, unified, limits.cpu);
    } else if (controller == "pids") {
      limited = write_setting(cgroup + "/pids.max", std::to_string(limits.processes));
    } else {
      // Also with no limit, since the counter tells of kills when the whole host runs out.
      if (limits.memory_bytes != 0) limited = limit_memory(cgroup, unified, limits.memory_bytes);
      plan.manifest.oom_counter = cgroup + (unified ? "/memory.events" : "/memory.oom_control");
    }
    if (!limited) return limited;
  }
  return {};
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
  for (const auto& parent : layout_.folders()) spares_.remove(parent, container);
  if (layout_.backend == Backend::cgroup_v1) remove_cgroup(shelter_of(path_of(container)));
}

}  // namespace berth::native
