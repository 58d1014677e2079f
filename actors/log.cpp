#include <fmt/chrono.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/spdlog.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <syslog.h>

#include <filesystem>
#include <mutex>
#include <nlohmann/json.hpp>

#include "actors/service.hpp"
#include "base/text.hpp"
#include "native/sys/files.hpp"
#include "native/sys/service_manager.hpp"

namespace berth::actors {
namespace {

/// It is in the environment, which is how the plugins' processes learn it.
constexpr const char* kJsonVariable = "BERTH_LOG_AS_JSON";
constexpr off_t kMaxFileBytes = 4 * kMiB;
constexpr mode_t kFileMode = 0640;

struct LogFile {
  std::mutex writing;
  std::string path;  ///< Empty unless it is Berth's to trim.
};

LogFile& log_file() {
  static LogFile file;
  return file;
}

struct Unwritten {
  std::string lines;
  bool in_burst = false;

  void write() {
    const std::scoped_lock lock(log_file().writing);
    native::write_all(STDERR_FILENO, std::exchange(lines, {}));
  }
};

Unwritten& unwritten() {
  thread_local Unwritten own;
  return own;
}

bool is_json() {
  return std::getenv(kJsonVariable) != nullptr;
}

int syslog_priority(spdlog::level::level_enum level) {
  if (level == spdlog::level::critical) return LOG_CRIT;
  if (level == spdlog::level::err) return LOG_ERR;
  return level == spdlog::level::warn ? LOG_WARNING : LOG_INFO;
}

std::string_view view(spdlog::string_view_t text) {
  return {text.data(), text.size()};
}

class LineSink final : public spdlog::sinks::base_sink<spdlog::details::null_mutex> {
 private:
  void sink_it_(const spdlog::details::log_msg& entry) override {
    const std::string priority = journal_ ? fmt::format("<{}>", syslog_priority(entry.level)) : "";
    unwritten().lines += priority + describe(entry) + '\n';
    if (!unwritten().in_burst || entry.level >= spdlog::level::warn) unwritten().write();
  }

  void flush_() override {}

  [[nodiscard]] std::string describe(const spdlog::details::log_msg& entry) const {
    std::string text = printable(view(entry.payload));
    if (journal_ && !json_) return text;  // The journal adds the rest.
    const std::time_t second = spdlog::log_clock::to_time_t(entry.time);
    const auto millisecond = (entry.time.time_since_epoch() / Duration(1)) % 1000;
    const auto level = view(spdlog::level::to_string_view(entry.level));
    if (!json_) {
      return fmt::format("{:%F %T}.{:03} {} {}: {}", fmt::localtime(second), millisecond,
                         view(entry.logger_name), level, text);
    }
    const nlohmann::ordered_json object{
        {"time", fmt::format("{:%FT%T}.{:03}Z", fmt::gmtime(second), millisecond)},
        {"level", level},
        {"daemon", view(entry.logger_name)},
        {"message", text}};
    return object.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace);
  }

  bool json_ = is_json();
  bool journal_ = native::leads_to_journal(STDERR_FILENO);
};

}  // namespace

Expected<> direct_log(config::LogFormat format, const std::string& file) {
  format == config::LogFormat::json ? ::setenv(kJsonVariable, "1", 1) : ::unsetenv(kJsonVariable);
  if (file.empty()) return {};
  return native::open_file(file, O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW, kFileMode)
      .map([&](const Fd& opened) {
        ::dup2(opened.get(), STDERR_FILENO);
        std::error_code ignored;
        log_file().path = std::filesystem::absolute(file, ignored);
      });
}

void start_log(const std::string& name, const std::string& level) {
  spdlog::set_default_logger(std::make_shared<spdlog::logger>(name, std::make_shared<LineSink>()));
  spdlog::set_level(spdlog::level::from_str(level));
}

LogBurst::LogBurst() {
  unwritten().in_burst = true;
}

LogBurst::~LogBurst() {
  unwritten().in_burst = false;
  if (!unwritten().lines.empty()) unwritten().write();
}

// A copy and not a rename, because the plugins' processes write to the same open file.
void trim_log() {
  struct stat info {};
  if (log_file().path.empty() || ::fstat(STDERR_FILENO, &info) != 0 || info.st_size < kMaxFileBytes)
    return;
  const std::scoped_lock lock(log_file().writing);
  const auto older = native::open_file(log_file().path + ".1",
                                       O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW, kFileMode);
  off_t from = std::max<off_t>(0, info.st_size - (2 * kMaxFileBytes));
  if (older) ::sendfile(older->get(), STDERR_FILENO, &from, 3 * kMaxFileBytes);
  std::ignore = ::ftruncate(STDERR_FILENO, 0);
}

void report_failed_start(const std::string& name, const std::string& why) {
  native::notify_service_manager("STATUS=" + printable(why));
  if (is_json() || native::leads_to_journal(STDERR_FILENO)) {
    start_log(name, "error");
    spdlog::critical("{}", why);
  } else {
    native::write_all(STDERR_FILENO,
                      fmt::format("{}: {}\n", program_invocation_short_name, printable(why)));
  }
}

}  // namespace berth::actors
