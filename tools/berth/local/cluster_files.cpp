#include "tools/berth/local/cluster_files.hpp"

#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>

#include <filesystem>

#include "base/amounts.hpp"
#include "base/text.hpp"
#include "client/include/berth/protocol.hpp"
#include "native/sys/process.hpp"
#include "native/sys/spawn.hpp"
#include "tools/berth/local/systemd_unit.hpp"
#include "tools/common/json.hpp"

namespace berth::tools {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::seconds kDiscoveryTimeLimit(60);

/// A cluster of stand-ins hands out no real card, so it denies them all.
constexpr std::uint32_t kNvidiaMajor = 195;

/// Nodes on one host know nothing of each other's cores, and could pin two jobs to the same.
constexpr std::string_view kNoPinning = "pin_cpus: false\n";

struct StandInKind {
  const char* kind;
  std::uint32_t major_number;  // 120 to 127 are set aside for local use.
  const char* details;
};

constexpr StandInKind kGpu{"gpu", 120,
                           "model: Stand-in GPU, visible_variable: CUDA_VISIBLE_DEVICES"};
constexpr StandInKind kFpga{"fpga", 121, "model: Stand-in FPGA"};

std::string node_name(std::size_t number) {
  return fmt::format("node-{}", number);
}

/// Ids and numbers run on from node to node, so that no two stand-ins in a cluster are alike.
std::string plan_stand_ins(const StandInKind& kind, std::uint32_t count, std::uint32_t node,
                           ClusterPlan& plan) {
  std::string yaml;
  for (std::uint32_t i = node * count; i < (node + 1) * count; ++i) {
    const auto path = fmt::format("devices/{}{}", kind.kind, i);
    plan.stand_ins.push_back({path, kind.major_number, i});
    yaml += fmt::format("      - {{id: {0}{1}, kind: {0}, paths: [{2}], stand_in: true, {3}}}\n",
                        kind.kind, i, path, kind.details);
  }
  return yaml;
}

/// The ids of the machine's devices, by plugin.
using RealDevices = std::map<std::string, std::vector<std::string>>;

Expected<RealDevices> find_real_devices() {
  const auto ran = native::run_command(
      {native::sibling_program("berth-node"), "discover", "--json"}, kDiscoveryTimeLimit);
  if (!ran) return tl::unexpected(ran.error());
  const Json list = Json::parse(ran->out, nullptr, false);
  if (!list.is_array()) return fail("cannot divide the devices: {}", trim(ran->err));
  RealDevices devices;
  for (const auto& device : list) {
    if (!device.value("divided", false))
      devices[device.value("plugin", "")].push_back(device.value("id", ""));
  }
  return devices;
}

/// A node that gets none of the devices still needs their plugin, so that it denies them to its
/// jobs.
std::string plan_share(const RealDevices& devices, std::uint32_t node, std::uint32_t nodes) {
  std::string yaml;
  for (const auto& [plugin, ids] : devices) {
    std::vector<std::string> own;
    for (std::size_t i = 0; i < ids.size(); ++i) {
      if (i * nodes / ids.size() == node) own.push_back(ids[i]);
    }
    if (own.empty()) own.emplace_back("none");
    yaml += fmt::format("  {}:\n    only: [{}]\n", plugin, fmt::join(own, ", "));
  }
  return yaml.empty() ? "" : "plugins:\n" + yaml;
}

Expected<> check_stand_ins_work(const ClusterDir& dir) {
  struct statvfs system {};
  if (::statvfs(dir.path().c_str(), &system) == 0 && (system.f_flag & ST_NODEV) != 0) {
    return fail(
        "{} is on a file system mounted 'nodev', where stand-in devices cannot work; "
        "choose another --dir",
        dir.path());
  }
  const std::string drivers = native::read_file("/proc/devices").value_or("");
  for (const auto& kind : {kGpu, kFpga}) {
    if (drivers.find(fmt::format("\n{} ", kind.major_number)) < drivers.find("Block")) {
      return fail("a driver has the device major {}, which stand-ins need", kind.major_number);
    }
  }
  return {};
}

Expected<> make_stand_ins(const ClusterDir& dir, const std::vector<StandIn>& stand_ins) {
  if (stand_ins.empty()) return {};
  const bool root = ::geteuid() == 0;
  if (auto works = root ? check_stand_ins_work(dir) : Expected<>(); !works) return works;
  ::mkdir(dir.file("devices").c_str(), 0755);
  for (const auto& stand_in : stand_ins) {
    const std::string path = dir.file(stand_in.path);
    if (::access(path.c_str(), F_OK) == 0) continue;
    const dev_t number = makedev(stand_in.major_number, stand_in.minor_number);
    const bool made = ::mknod(path.c_str(), root ? S_IFCHR : S_IFREG, root ? number : 0) == 0;
    if (!made || ::chmod(path.c_str(), 0666) != 0) return native::cannot("make the stand-in", path);
  }
  return {};
}

}  // namespace

ClusterDir::ClusterDir(const std::string& dir) {
  std::error_code ignored;
  path_ =
      fs::absolute(dir.empty() ? client::default_cluster_dir() : dir, ignored).lexically_normal();
  if (path_.size() > 1 && path_.ends_with('/')) path_.pop_back();
}

std::vector<std::string> ClusterDir::daemons() const {
  std::vector<std::string> names;
  for (std::string name = kSchedulerName; ::access(file(name + ".yaml").c_str(), F_OK) == 0;
       name = node_name(names.size())) {
    names.push_back(name);
  }
  return names;
}

Expected<> write_public(const std::string& path, const std::string& content) {
  const fs::path file(path);
  return native::open_file(file.parent_path(), O_RDONLY | O_DIRECTORY)
      .and_then([&](const Fd& folder) {
        return native::replace_file(folder.get(), file.filename(), content, native::Sync::yes,
                                    0644);
      });
}

Expected<ClusterPlan> plan_cluster(const ClusterDir& dir, const UpOptions& options) {
  const std::uint32_t nodes = options.nodes.value_or(1);
  const std::uint32_t gpus = options.demo_gpus.value_or(0);
  const std::uint32_t fpgas = options.demo_fpgas.value_or(0);
  const bool demo = gpus + fpgas > 0;

  std::string common = "scheduler: berth.sock\n";
  if (options.cpus) {
    const auto cpu = parse_cpu(*options.cpus);
    if (!cpu) return fail("--cpus: {}", cpu.error().message);
    common += fmt::format("cpus: {}\n", format_amount(cpu->value));
  } else {
    const std::int64_t share = (native::usable_cpus() + nodes - 1) / nodes;
    if (demo || nodes > 1)
      common += fmt::format("cpus: {}\n", std::max<std::int64_t>(share, gpus + fpgas));
  }
  if (nodes > 1) common += fmt::format("memory: {}M\n", native::physical_memory() / nodes / kMiB);
  if (nodes > 1) common += kNoPinning;
  if (::geteuid() == 0) common += "allow_root_jobs: true\n";
  if (needs_jobs_unit()) common += fmt::format("cgroup_parent: {}\n", jobs_cgroup(dir.path()));

  const auto real = demo || nodes == 1 ? RealDevices() : find_real_devices();
  if (!real) return tl::unexpected(real.error());
  ClusterPlan plan;
  for (std::uint32_t node = 0; node < nodes; ++node) {
    const std::string name = node_name(node + 1);
    std::string& yaml = plan.node_configs[name] =
        fmt::format("name: {0}\nstate_dir: {0}\n{1}", name, common);
    if (!demo) {
      yaml += plan_share(*real, node, nodes);
      continue;
    }
    yaml += fmt::format("plugins:\n  static:\n    exclusive_majors: [{}, {}, {}]\n    devices:\n",
                        kGpu.major_number, kFpga.major_number, kNvidiaMajor);
    yaml += plan_stand_ins(kGpu, gpus, node, plan);
    yaml += plan_stand_ins(kFpga, fpgas, node, plan);
  }
  return plan;
}

bool is_written(const ClusterDir& dir, const ClusterPlan& plan) {
  const auto shape_of = [](std::string yaml) {
    const auto line = yaml.find(kNoPinning);
    return line == std::string::npos ? yaml : yaml.erase(line, kNoPinning.size());
  };
  return dir.daemons().size() == plan.node_configs.size() + 1 &&
         std::ranges::all_of(plan.node_configs, [&](const auto& node) {
           return native::read_file(dir.file(node.first + ".yaml")).map(shape_of) ==
                  shape_of(node.second);
         });
}

Expected<> write_cluster(const ClusterDir& dir, const ClusterPlan& plan) {
  std::error_code error;
  if (auto made = make_stand_ins(dir, plan.stand_ins); !made) return made;
  if (is_written(dir, plan)) return {};

  const auto write = [&](const std::string& name, const std::string& yaml) {
    return write_public(dir.file(name + ".yaml"), yaml);
  };
  const auto before = dir.daemons();
  for (const auto& name : before) {
    if (name != kSchedulerName)
      fs::rename(dir.file(name + ".yaml"), dir.file(name + ".yaml.old"), error);
  }
  for (const auto& [name, yaml] : plan.node_configs) {
    if (auto written = write(name, yaml); !written) return written;
  }
  // This file comes last, because it is what makes the folder count as a cluster.
  return before.empty() ? write(kSchedulerName, "state_dir: scheduler\nsocket: berth.sock\n")
                        : Expected<>();
}

}  // namespace berth::tools
