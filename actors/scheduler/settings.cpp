#include "actors/scheduler/settings.hpp"

#include "native/sys/users.hpp"

namespace berth::actors {
namespace {

bool same_http(const config::HttpConfig& one, const config::HttpConfig& other) {
  return one.enabled == other.enabled && one.listen == other.listen &&
         one.certificate == other.certificate && one.key == other.key;
}

/// A file that names another store or socket is probably truncated or another cluster's, so none of
/// its settings are taken.
Expected<> check_same_cluster(const config::SchedulerConfig& running,
                              const config::SchedulerConfig& read) {
  for (const auto& [key, path] : {std::pair("state_dir", &config::SchedulerConfig::state_dir),
                                  {"socket", &config::SchedulerConfig::socket}}) {
    if (read.*path == running.*path) continue;
    return fail("{}: {} would change from {} to {}, which takes a restart of the scheduler",
                running.file, key, running.*path, read.*path);
  }
  return {};
}

}  // namespace

Settings settings_of(const config::SchedulerConfig& config) {
  Settings settings{{config.lost_after, config.max_pending_jobs, config.sharing}};
  for (const auto& queue : config.sharing.queues) {
    for (const auto& group : queue.groups) {
      // A directory service that is down must not keep the scheduler from starting.
      if (!native::is_group(group))
        settings.notices.push_back(fmt::format(
            "queue {} names the group {}, which this host does not know", queue.name, group));
    }
  }
  return settings;
}

Expected<Settings> reload_settings(const config::SchedulerConfig& running) {
  if (running.file.empty()) return fail("the scheduler was started with no --config");
  auto loaded = config::load_scheduler_config(running.file);
  if (loaded) {
    if (const auto same = check_same_cluster(running, *loaded); !same)
      return tl::unexpected(same.error());
  }
  return loaded.map([&](const config::SchedulerConfig& read) {
    Settings settings = settings_of(read);
    for (const auto& [key, same] : {std::pair("listen", read.listen == running.listen),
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
