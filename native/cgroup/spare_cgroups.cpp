#include "native/cgroup/spare_cgroups.hpp"

#include <cstdio>

#include "native/sys/files.hpp"

namespace berth::native {
namespace {

constexpr std::string_view kPrefix = "spare-";
constexpr std::size_t kMaxSpares = 64;
/// A cgroup with more may hold shared memory, which must not count against its next container.
constexpr std::int64_t kMaxBytesLeft = 4 << 20;

std::string parent_of(const std::string& cgroup) {
  return cgroup.substr(0, cgroup.rfind('/'));
}

/// Returns whether it is as good as new. The weight and the limit on processes are set for each
/// container anyway.
bool reset(const std::string& controller, const std::string& cgroup) {
  if (read_file(cgroup + "/tasks") != "") return false;
  if (controller == "cpu") {
    return write_setting(cgroup + "/cpu.cfs_quota_us", "-1") &&
           write_setting(cgroup + "/cpu.cfs_period_us", "100000");
  }
  if (controller != "memory") return true;
  if (read_number(cgroup + "/memory.usage_in_bytes") > kMaxBytesLeft) return false;
  // The kernel refuses this one while a limit that includes swap is set.
  return write_setting(cgroup + "/memory.limit_in_bytes", "-1") &&
         read_file(cgroup + "/memory.oom_control") ==
             "oom_kill_disable 0\nunder_oom 0\noom_kill 0\n";
}

}  // namespace

void SpareCgroups::clear(const CgroupLayout& layout) {
  for (const auto& folder : layout.folders()) {
    const std::string parent = layout.unreserved_in(folder);
    for (const auto& name : list_folder(parent, true)) {
      if (name.starts_with(kPrefix)) remove_cgroup(join(parent, name));
    }
  }
}

Expected<> SpareCgroups::make(const std::string& controller, const std::string& cgroup,
                              bool reusable) {
  if (!reusable) return make_cgroup(cgroup);
  reusable_[cgroup] = controller;
  auto& spares = spares_[parent_of(cgroup)];
  if (spares.empty()) return make_cgroup(cgroup);
  const std::string spare = std::move(spares.back());
  spares.pop_back();
  if (::rename(spare.c_str(), cgroup.c_str()) == 0) return {};
  remove_cgroup(spare);
  return make_cgroup(cgroup);
}

void SpareCgroups::remove(const std::string& cgroup) {
  const std::string parent = parent_of(cgroup);
  const auto known = reusable_.extract(cgroup);
  if (known && spares_[parent].size() < kMaxSpares && reset(known.mapped(), cgroup)) {
    std::string spare = join(parent, std::string(kPrefix) + std::to_string(++last_number_));
    if (::rename(cgroup.c_str(), spare.c_str()) == 0) {
      spares_[parent].push_back(std::move(spare));
      return;
    }
  }
  remove_cgroup(cgroup);
}

}  // namespace berth::native
