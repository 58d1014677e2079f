// State folders and certificates.

#include <linux/magic.h>
#include <openssl/pem.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <filesystem>

#include "native/sys/disk.hpp"
#include "native/sys/files.hpp"
#include "native/sys/process.hpp"
#include "native/sys/trusted_path.hpp"
#include "net/openssl.hpp"
#include "tools/berth/doctor/findings.hpp"
#include "tools/common/json.hpp"
#include "tools/common/names.hpp"

namespace berth::tools::doctor {
namespace {

namespace fs = std::filesystem;

/// Below this, output is dropped and soon no job starts.
constexpr std::uint64_t kLeastRoom = 64 * kMiB;
constexpr std::uint64_t kComfortableRoom = 1024 * kMiB;
constexpr Duration kExpiryNotice = std::chrono::days(30);

void check_disk(const std::string& folder, const std::string& existing, Findings& findings) {
  const auto add = [&](Status status, const char* fault, const char* remedy) {
    findings.push_back({"state", status, fmt::format("{} {}", folder, fault), remedy});
  };
  constexpr const char* kMakeRoom = "make room, or lower the node's keep_outputs_size";
  constexpr const char* kMove = "set state_dir to a folder on a local, writable disk";
  if (!native::has_room(existing, kLeastRoom)) {
    add(Status::failure, "is on a full disk", kMakeRoom);
  } else if (!native::has_room(existing, kComfortableRoom)) {
    add(Status::warning, "has less than 1G free", kMakeRoom);
  }
  struct statfs disk {};
  ::statfs(existing.c_str(), &disk);
  if (::access(existing.c_str(), W_OK) != 0 && errno == EROFS)
    add(Status::failure, "is on a read-only file system", kMove);
  if (disk.f_type == TMPFS_MAGIC)
    add(Status::warning, "is in memory, so a reboot erases it", kMove);
  if (disk.f_type == NFS_SUPER_MAGIC)
    add(Status::warning, "is on NFS, where locks and syncs depend on the server", kMove);
}

/// Looks at all certificates in the file, since the holder's is void once the authority's expires.
std::optional<std::int64_t> earliest_expiry(const std::string& pem) {
  const net::Bio text(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())));
  std::optional<std::int64_t> earliest;
  while (const net::Certificate next{PEM_read_bio_X509(text.get(), nullptr, nullptr, nullptr)}) {
    std::tm end{};
    ASN1_TIME_to_tm(X509_get0_notAfter(next.get()), &end);
    earliest = std::min(earliest.value_or(INT64_MAX), std::int64_t{::timegm(&end)} * 1000);
  }
  return earliest;
}

}  // namespace

bool is_closed_to_us(const std::string& path) {
  return ::geteuid() != 0 && ::access(path.c_str(), R_OK) != 0 && errno == EACCES;
}

void check_state_folder(const std::string& folder, bool of_root_node, Findings& findings) {
  const std::size_t before = findings.size();
  fs::path existing = folder;
  while (!native::exists(existing) && existing.has_relative_path())
    existing = existing.parent_path();
  struct stat info {};
  ::stat(existing.c_str(), &info);
  if (!S_ISDIR(info.st_mode)) {
    findings.push_back({"state", Status::failure, existing.string() + " is not a folder",
                        "move it away, or set another state_dir"});
    return;
  }
  check_disk(folder, existing, findings);
  if (existing == folder && (info.st_mode & (S_IRGRP | S_IWGRP | S_IROTH | S_IWOTH)) != 0) {
    findings.push_back({"state", Status::warning,
                        folder + " is open to others, and holds jobs' environments",
                        "chmod 700 " + shell_word(folder)});
  }
  if (const auto weak = of_root_node ? native::changeable_by_others(folder) : std::nullopt) {
    findings.push_back(
        {"state", Status::failure,
         fmt::format("others than root can change {}, and through it gain root's rights", *weak),
         fmt::format("set another state_dir, or run: chown root {0} && chmod go-w {0}",
                     shell_word(*weak))});
  }
  for (const auto& name : native::list_folder(folder)) {
    if (!name.starts_with("store.damaged")) continue;
    findings.push_back(
        {"state", Status::warning,
         native::join(folder, name) + " is a damaged store that was set aside",
         fmt::format("run 'recover-inspect {}', then remove it", shell_word(folder))});
  }
  if (findings.size() > before) return;
  findings.push_back(
      {"state", Status::ok,
       existing == folder
           ? fmt::format("{} is private to {}, and has room", folder, user_name(info.st_uid))
           : folder + " has room, and will be made at the first start"});
}

void check_certificate(const std::string& file, const std::string& how_to_renew,
                       Findings& findings) {
  const auto add = [&](Status status, const std::string& text, const std::string& remedy) {
    findings.push_back({"certificates", status, text, remedy});
  };
  if (is_closed_to_us(file)) {
    add(Status::skipped, file + " is private", kAskRoot);
    return;
  }
  const auto pem = native::read_file(file);
  const auto expiry = pem ? earliest_expiry(*pem) : std::nullopt;
  if (!expiry) {
    add(Status::failure, pem ? file + " holds no certificate" : pem.error().message, how_to_renew);
    return;
  }
  const Duration left(*expiry - native::wall_clock_ms());
  const bool expired = left <= Duration(0);
  const auto text =
      fmt::format("{} {} {}", file, expired ? "expired" : "expires", local_time(*expiry));
  if (left > kExpiryNotice) {
    add(Status::ok, text, "");
  } else {
    add(expired ? Status::failure : Status::warning, text, how_to_renew);
  }
  struct stat info {};
  if (pem->find("PRIVATE KEY") != std::string::npos && ::stat(file.c_str(), &info) == 0 &&
      (info.st_mode & S_IROTH) != 0) {
    add(Status::warning, file + " holds a key that all users may read",
        "chmod o-r " + shell_word(file));
  }
}

void check_issued_certificates(const std::string& folder, Findings& findings) {
  const auto listed = ask_program("berth", {"cert", "list", "--json", "--dir", folder});
  if (!listed) return;                             // The authority may be kept on another machine.
  std::map<std::string, std::string> last_expiry;  // By holder. ISO 8601 sorts as text.
  for (const auto& entry : Json::parse(*listed, nullptr, false)) {
    if (!entry.is_object() || entry["state"] != "valid" || entry["role"] == "scheduler") continue;
    auto& last = last_expiry[entry.value("role", "") + ' ' + entry.value("name", "")];
    last = std::max(last, entry.value("expires_at", ""));
  }
  const auto soon =
      views::time_json(native::wall_clock_ms() + kExpiryNotice.count()).get<std::string>();
  for (const auto& [holder, expiry] : last_expiry) {
    if (expiry > soon) continue;
    findings.push_back({"certificates", Status::warning,
                        fmt::format("that of {} expires {}", holder, expiry),
                        fmt::format("issue another with 'berth cert {}'", holder)});
  }
}

}  // namespace berth::tools::doctor
