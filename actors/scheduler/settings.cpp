#include "actors/scheduler/settings.hpp"

#include "native/users.hpp"

namespace berth::actors {
namespace {

bool same_http(const config::HttpConfig& one, const config::HttpConfig& other) {
  return one.enabled == other.enabled && one.listen == other.listen &&
         one.certificate == other.certificate && one.key == other.key;
}

}  // namespace

Settings settings_of(const config::SchedulerConfig& config) {
  Settings settings{{config.lost_after, config.max_pending_jobs, config.sharing}};
  for (auto& queue : settings.scheduler.sharing.queues) {
    for (const auto& group : queue.groups) {
      const auto members = native::members_of_group(group);
      // A directory service that is down must not keep the scheduler from starting.
      if (!members)
        settings.notices.push_back(fmt::format(
            "queue {} names the group {}, which this host does not know", queue.name, group));
      if (auto& users = queue.users; members && users)
        users->insert(members->begin(), members->end());
    }
  }
  return settings;
}

core::Result<Settings> reload_settings(const config::SchedulerConfig& running) {
  if (running.file.empty()) return core::fail("the scheduler was started with no --config");
  return config::load_scheduler_config(running.file).map([&](const config::SchedulerConfig& read) {
    Settings settings = settings_of(read);
    for (const auto& [key, same] : {std::pair("state_dir", read.state_dir == running.state_dir),
                                    {"socket", read.socket == running.socket},
                                    {"listen", read.listen == running.listen},
                                    {"dns", read.dns == running.dns},
                                    {"certificate", read.certificate == running.certificate},
                                    {"revoked", read.revoked == running.revoked},
                                    {"http", same_http(read.http, running.http)},
                                    {"history_jobs", read.history_jobs == running.history_jobs},
                                    {"log_format", read.log_format == running.log_format},
                                    {"log_level", read.log_level == running.log_level}}) {
      if (!same)
        settings.notices.push_back(
            fmt::format("the change of {} takes effect at the next start", key));
    }
    return settings;
  });
}

}  // namespace berth::actors
