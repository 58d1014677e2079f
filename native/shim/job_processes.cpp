#include "native/shim/job_processes.hpp"

#include <set>
#include <vector>

#include "native/fields.hpp"

namespace berth::native {
namespace {

constexpr std::size_t kMaxNames = 3;

void add_if_alive(Processes& processes, pid_t pid) {
  if (auto info = process_info(pid); info && !info->ended) processes.emplace(pid, std::move(*info));
}

/// As the subreaper, the shim is an ancestor of all that the job has started.
void add_descendants(Processes& found) {
  Processes all;
  for (const auto& name : list_folder("/proc")) {
    if (const auto pid = to_number(name)) add_if_alive(all, static_cast<pid_t>(*pid));
  }
  std::multimap<pid_t, pid_t> children;
  for (const auto& [pid, info] : all) children.emplace(info.parent, pid);
  std::vector<pid_t> parents{::getpid()};
  for (const auto& [pid, info] : found) parents.push_back(pid);
  while (!parents.empty()) {
    const auto [first, last] = children.equal_range(parents.back());
    parents.pop_back();
    for (auto child = first; child != last; ++child) {
      if (found.emplace(child->second, all.at(child->second)).second)
        parents.push_back(child->second);
    }
  }
}

}  // namespace

Processes find_processes(const Manifest& manifest) {
  Processes found;
  // A job of root's may have left its cgroup.
  add_if_alive(found, manifest.job.pid);
  if (!found.empty() && found.begin()->second.start_time != manifest.job.start_time) found.clear();
  if (manifest.cgroup.empty()) {
    add_descendants(found);
  } else {
    for (const pid_t pid : cgroup_processes(manifest.cgroup)) add_if_alive(found, pid);
  }
  return found;
}

std::string names_of(const Processes& processes) {
  std::set<std::string> names;
  std::string text;
  for (const auto& [pid, info] : processes) {
    if (!names.insert(info.name).second) continue;
    if (names.size() > kMaxNames) return text + " and more";
    text += (text.empty() ? "" : ", ") + info.name;
  }
  return text;
}

}  // namespace berth::native
