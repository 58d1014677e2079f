#include "devices/vendor_tool.hpp"

#include <sys/stat.h>

#include "base/text.hpp"

namespace berth::devices {
namespace {

constexpr std::chrono::seconds kUsualTimeLimit(20);
constexpr std::size_t kMaxQuotedBytes = 300;

std::string tail_of(std::string_view text) {
  text = trim(text);
  const bool cut = text.size() > kMaxQuotedBytes;
  if (cut) text.remove_prefix(text.size() - kMaxQuotedBytes);
  std::vector<std::string_view> lines;
  for (const auto line : native::split(text, '\n')) {
    if (!trim(line).empty()) lines.push_back(trim(line));
  }
  return fmt::format("{}{}", cut ? "..." : "", fmt::join(lines, " / "));
}

}  // namespace

bool is_executable(const std::string& path) {
  struct stat info {};
  return ::stat(path.c_str(), &info) == 0 && S_ISREG(info.st_mode) &&
         ::access(path.c_str(), X_OK) == 0;
}

std::string find_tool(const std::string& name, const std::string& more_folders) {
  const char* path = std::getenv("PATH");
  const auto folders = fmt::format("{}:/usr/bin:{}", path != nullptr ? path : "", more_folders);
  for (const auto folder : native::split(folders, ':')) {
    auto candidate = native::join(std::string(folder), name);
    if (folder.starts_with('/') && is_executable(candidate)) return candidate;
  }
  return {};
}

std::chrono::milliseconds time_limit_of(const pb::Discover& request) {
  const std::chrono::milliseconds limit(request.time_limit_ms());
  return limit.count() > 0 ? limit : kUsualTimeLimit;
}

Expected<native::CommandOutput> run_tool(Command command, const pb::Discover& request) {
  return native::run_command(std::move(command), time_limit_of(request));
}

std::string last_words(const native::CommandOutput& output) {
  const std::string err = tail_of(output.err);
  const std::string out = tail_of(output.out);
  if (err.empty() && out.empty()) return "it said nothing";
  return err.empty() || out.empty() ? err + out : fmt::format("{} / {}", out, err);
}

bool says(const native::CommandOutput& output, std::string_view phrase) {
  return to_lower(output.out + '\n' + output.err).find(phrase) != std::string::npos;
}

std::string describe_exit(const std::string& program, const native::CommandOutput& output) {
  return fmt::format("{} exited with {}: {}", program, output.exit_code, last_words(output));
}

void add_attribute(pb::FoundDevice& device, std::string key, std::string value) {
  auto& attribute = *device.add_attributes();
  attribute.set_key(std::move(key));
  attribute.set_value(std::move(value));
}

}  // namespace berth::devices
