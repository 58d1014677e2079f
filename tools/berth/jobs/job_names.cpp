#include "tools/berth/jobs/job_names.hpp"

#include <algorithm>

#include "client/include/berth/client.hpp"
#include "client/include/berth/protocol.hpp"
#include "core/model/users.hpp"
#include "core/spec/job_spec.hpp"
#include "tools/common/terminal.hpp"

namespace berth::tools {
namespace {

constexpr std::size_t kMaxListed = 5;

struct NamedJob {
  pb::State state = pb::PENDING;
  std::string owner;  ///< Empty for the caller.

  [[nodiscard]] bool is_own() const { return owner.empty(); }
  [[nodiscard]] bool is_unfinished() const { return !core::is_finished(state); }
};

/// The newest few jobs of one name, by id.
using NamedJobs = std::map<std::uint64_t, NamedJob, std::greater<>>;

/// Finds the caller's jobs and other users' unfinished ones. Other users' finished jobs are looked
/// for only if the caller has none.
client::Result<NamedJobs> jobs_named(const std::string& name) {
  Client client;
  NamedJobs jobs;
  pb::ListJobs filter;
  filter.set_name(name);
  bool has_own = false;
  // In this order a job that ends meanwhile is not missed.
  for (const auto& [own, finished] :
       {std::pair{true, false}, {true, true}, {false, false}, {false, true}}) {
    if (has_own && !own && finished) break;
    filter.set_own(own);
    filter.set_finished(finished);
    // One is the job that is meant, and one shows that there are more than are listed.
    const auto found = client.protocol().list_jobs(filter, kMaxListed + 2);
    if (!found) return tl::unexpected(found.error());
    for (const auto& job : found->jobs()) {
      const NamedJob named{job.status().state(), own ? "" : core::label_of(job.user())};
      jobs.try_emplace(job.status().id(), named).first->second.state = named.state;
      has_own = has_own || own;
    }
  }
  return jobs;
}

std::optional<std::uint64_t> choose(const NamedJobs& jobs, NameLookup lookup) {
  std::optional<std::uint64_t> newest_own;
  for (const auto& [id, job] : jobs) {
    if (!job.is_own()) continue;
    if (lookup != NameLookup::own_to_control || job.is_unfinished()) return id;
    newest_own = newest_own.value_or(id);
  }
  return lookup == NameLookup::any_user && !jobs.empty() ? jobs.begin()->first : newest_own;
}

std::string describe(std::uint64_t id, const NamedJob& job) {
  return fmt::format("job {}{} ({})", id, job.is_own() ? "" : " of " + job.owner,
                     core::state_name(job.state));
}

/// The caller's unfinished jobs come first, since those are the ones that can be overlooked.
std::string list_of(const NamedJobs& jobs) {
  std::vector<std::pair<std::uint64_t, NamedJob>> ordered(jobs.begin(), jobs.end());
  std::ranges::stable_sort(ordered, std::greater(), [](const auto& entry) {
    return std::pair(entry.second.is_unfinished(), entry.second.is_own());
  });
  std::vector<std::string> listed;
  listed.reserve(ordered.size());
  for (const auto& [id, job] : ordered) listed.push_back(describe(id, job));
  if (listed.size() > kMaxListed) {
    listed.resize(kMaxListed);
    listed.emplace_back("and more, which 'berth jobs --all --name NAME' lists");
  }
  return fmt::to_string(fmt::join(listed, ", "));
}

}  // namespace

std::optional<std::uint64_t> find_job(const std::string& id_or_name, NameLookup lookup) {
  if (const auto id = parse_count(id_or_name, UINT64_MAX)) return *id;
  auto jobs = jobs_named(id_or_name);
  if (!jobs) {
    tell(jobs.error().message);
    return std::nullopt;
  }
  const auto chosen = choose(*jobs, lookup);
  if (!chosen) {
    tell(fmt::format("there is no job {}named '{}'; {}",
                     lookup == NameLookup::any_user ? "" : "of yours ", id_or_name,
                     jobs->empty() ? "'berth jobs --all' lists the known ones"
                                   : "give an id for another user's: " + list_of(*jobs)));
  } else if (lookup == NameLookup::own_to_wait || lookup == NameLookup::own_to_control) {
    const std::string meant = describe(*chosen, jobs->at(*chosen));
    jobs->erase(*chosen);
    tell(fmt::format("'{}' means {}{}", id_or_name, meant,
                     jobs->empty() ? "" : ", and not these of the same name: " + list_of(*jobs)));
  }
  return chosen;
}

int on_job(Flags& flags, NameLookup lookup, const std::function<int(std::uint64_t)>& run,
           int exit_code_if_unknown) {
  std::string job;
  flags.option("JOB", job, "", "The job's id, or its name").required().names_job();
  return flags.then([&] {
    const auto id = find_job(job, lookup);
    return id ? run(*id) : exit_code_if_unknown;
  });
}

}  // namespace berth::tools
