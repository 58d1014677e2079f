// `berth cert`. An authority's folder holds:
//   authority.pem   its key and certificate
//   scheduler.pem   the scheduler's certificate
//   issued          a line for each certificate: SERIAL ROLE NAME EXPIRY
//   revoked         the same lines, for those that the scheduler refuses

#include <sys/file.h>
#include <sys/stat.h>

#include <filesystem>
#include <sstream>

#include "client/certificates.hpp"
#include "client/include/berth/protocol.hpp"
#include "core/amounts.hpp"
#include "native/process.hpp"
#include "tools/berth/commands.hpp"
#include "tools/berth/views.hpp"
#include "tools/common/table.hpp"
#include "tools/common/terminal.hpp"

namespace berth::tools {
namespace {

namespace fs = std::filesystem;

constexpr const char* kAuthorityFile = "authority.pem";
constexpr const char* kSchedulerFile = "scheduler.pem";
constexpr const char* kIssuedFile = "issued";
constexpr const char* kRevokedFile = "revoked";

struct Entry {
  std::string serial;
  std::string role;
  std::string name;
  std::int64_t expires_at = 0;
  bool revoked = false;

  [[nodiscard]] std::string line() const {
    return fmt::format("{} {} {} {}\n", serial, role, name, expires_at);
  }
};

/// An authority's folder, locked against other `berth cert` commands.
class Authority {
 public:
  static core::Result<Authority> open(const CertOptions& options, bool is_new = false) {
    std::error_code error;
    const std::string path =
        fs::absolute(
            options.dir.empty() ? client::default_cluster_dir() + "/authority" : options.dir, error)
            .lexically_normal();
    if (native::exists(fs::path(path) / "authority" / kAuthorityFile)) {
      return core::fail("--dir is the authority's own folder; did you mean {}?",
                        (fs::path(path) / "authority").string());
    }
    if (is_new) {
      ::umask(022);
      if (fs::create_directories(path, error)) ::chmod(path.c_str(), 0700);
      if (error) return native::cannot("create", path, error.value());
    }
    auto folder = native::open_file(path, O_RDONLY | O_DIRECTORY);
    if (!folder && errno != ENOENT) return tl::unexpected(folder.error());
    if (folder) ::flock(folder->get(), LOCK_EX);
    if (native::exists(native::join(path, kAuthorityFile)) != is_new)
      return Authority(path, std::move(*folder));
    if (is_new)
      return core::fail(
          "{} has an authority already, and a new one would shut out every certificate that it "
          "issued",
          path);
    return core::fail(
        "there is no authority in {}; make one with 'berth cert init', or name its folder with "
        "--dir",
        path);
  }

  [[nodiscard]] std::string path_of(const char* file) const { return fs::path(path_) / file; }

  [[nodiscard]] core::Result<> write(const char* file, const std::string& text) const {
    return native::replace_file(folder_.get(), file, text, native::Sync::yes);
  }

  /// The file keeps its owner and mode, on which the scheduler may rely.
  [[nodiscard]] core::Result<> append(const char* file, const std::string& lines) const {
    return native::open_file(path_of(file), O_WRONLY | O_APPEND | O_CREAT, 0644)
        .and_then([&](const native::Fd& fd) -> core::Result<> {
          const std::string before = native::read_file(path_of(file)).value_or("");
          const std::string text = (before.empty() || before.ends_with('\n') ? "" : "\n") + lines;
          if (!native::write_all(fd.get(), text) || ::fsync(fd.get()) != 0)
            return native::cannot("write", path_of(file));
          return {};
        });
  }

  [[nodiscard]] core::Result<std::vector<Entry>> entries() const {
    const auto issued = native::read_file(path_of(kIssuedFile));
    const auto revoked = native::read_file(path_of(kRevokedFile));
    if (!issued || !revoked) return tl::unexpected(issued ? revoked.error() : issued.error());
    std::vector<Entry> all;
    for (const auto line : native::split(*issued, '\n')) {
      Entry entry;
      if (!(std::istringstream(std::string(line)) >> entry.serial >> entry.role >> entry.name >>
            entry.expires_at))
        continue;
      entry.revoked = revoked->find(entry.serial) != std::string::npos;
      all.push_back(std::move(entry));
    }
    return all;
  }

  /// Returns the holder's file. It is entered in the list first, so that it can always be revoked.
  [[nodiscard]] core::Result<std::string> issue(client::Role role, const std::string& name,
                                                core::Duration validity) const {
    return native::read_file(path_of(kAuthorityFile))
        .and_then([&](const std::string& pem) {
          return client::issue_certificate(pem, role, name,
                                           std::chrono::ceil<std::chrono::seconds>(validity));
        })
        .and_then([&](const client::Issued& issued) {
          const Entry entry{issued.identity.serial, name_of(role), name,
                            native::wall_clock_ms() + validity.count()};
          return append(kIssuedFile, entry.line()).map([&] { return issued.pem; });
        });
  }

  [[nodiscard]] core::Result<> renew_scheduler(core::Duration validity) const {
    return issue(client::Role::scheduler, "scheduler", validity)
        .and_then([&](const std::string& pem) { return write(kSchedulerFile, pem); });
  }

 private:
  Authority(std::string path, native::Fd folder)
      : path_(std::move(path)), folder_(std::move(folder)) {}

  std::string path_;
  native::Fd folder_;
};

core::Result<core::Duration> validity_of(const CertOptions& options) {
  const auto validity = core::parse_duration(options.valid);
  if (!validity) return core::fail("--valid: {}", validity.error());
  if (*validity == core::Duration(0)) return core::fail("--valid: it must be longer than 0");
  return *validity;
}

core::Result<> check_name(client::Role role, const std::string& name) {
  if (name.size() > client::kMaxNameBytes)
    return core::fail("a certificate's name has at most {} bytes", client::kMaxNameBytes);
  if (role == client::Role::node && !core::is_plain_name(name)) {
    return core::fail("'{}' is not a node's name; {}", name, core::kPlainNameRule);
  }
  if (name.empty() || name.find_first_of(" :/") != std::string::npos ||
      core::printable(name) != name) {
    return core::fail("'{}' is not an account's name", name);
  }
  return {};
}

std::string usage_of(client::Role role) {
  if (role == client::Role::scheduler)
    return "Name it as 'certificate' in the scheduler's configuration, point 'revoked' at the "
           "authority's file of that name, and restart the scheduler.";
  if (role == client::Role::node) {
    return "Move it to the node, and set 'certificate' and 'scheduler: HOST:PORT' in the node's "
           "configuration.";
  }
  return "Its holder saves it as ~/.config/berth/certificate.pem, and sets "
         "BERTH_ADDRESS=HOST:PORT.";
}

std::string state_of(const Entry& entry) {
  if (entry.revoked) return "revoked";
  return entry.expires_at < native::wall_clock_ms() ? "expired" : "valid";
}

}  // namespace

int create_authority(const CertOptions& options) {
  const auto validity = validity_of(options);
  if (!validity) return complain(validity.error(), kExitUsage);
  const auto authority = Authority::open(options, true);
  if (!authority) return complain(authority.error());
  const auto made =
      authority->append(kRevokedFile, "")
          .and_then(client::make_authority)
          .and_then([&](const std::string& pem) { return authority->write(kAuthorityFile, pem); })
          .and_then([&] { return authority->renew_scheduler(*validity); });
  if (!made) return complain(made.error());
  print(fmt::format(
      "The authority is made. Add this to the scheduler's configuration, and restart it:\n\n"
      "listen: 0.0.0.0:7470\ncertificate: {}\n\n"
      "Then issue certificates with 'berth cert node NAME' and 'berth cert user NAME'.\n",
      views::to_text(authority->path_of(kSchedulerFile))));
  return 0;
}

int issue_certificate(const CertOptions& options) {
  const client::Role role = client::parse_role(options.role).value_or(client::Role::user);
  const std::string name = role == client::Role::scheduler ? "scheduler" : options.name;
  const auto validity = check_name(role, name).and_then([&] { return validity_of(options); });
  if (!validity) return complain(validity.error(), kExitUsage);
  const auto authority = Authority::open(options);
  if (!authority) return complain(authority.error());

  if (role == client::Role::scheduler && options.out.empty()) {
    if (const auto renewed = authority->renew_scheduler(*validity); !renewed)
      return complain(renewed.error());
    print(fmt::format("Replaced {}. Restart the scheduler.\n",
                      core::printable(authority->path_of(kSchedulerFile))));
    return 0;
  }
  const std::string out = options.out.empty() ? name + ".pem" : options.out;
  const auto file = native::open_file(out, O_WRONLY | O_CREAT | O_EXCL, 0600);
  if (!file) return complain(file.error() + "; name a new file with --out");
  const auto written = authority->issue(role, name, *validity)
                           .and_then([&](const std::string& pem) -> core::Result<> {
                             if (!native::write_all(file->get(), pem))
                               return native::cannot("write", out);
                             return {};
                           });
  if (!written) {
    ::unlink(out.c_str());
    return complain(written.error());
  }
  print(fmt::format("Wrote {}, which holds a private key.\n{}\n", core::printable(out),
                    usage_of(role)));
  return 0;
}

int revoke_certificates(const CertOptions& options) {
  const auto authority = Authority::open(options);
  if (!authority) return complain(authority.error());
  const auto entries = authority->entries();
  if (!entries) return complain(entries.error());
  std::string lines;
  bool known = false;
  for (const auto& entry : *entries) {
    if (entry.role != options.role || entry.name != options.name) continue;
    known = true;
    if (!entry.revoked) lines += entry.line();
  }
  if (!known) {
    return complain(fmt::format("no certificate was issued to {} {}; 'berth cert list' shows them",
                                options.role, options.name));
  }
  if (const auto written = authority->append(kRevokedFile, lines); !written)
    return complain(written.error());
  print(core::printable(fmt::format("Every certificate issued so far to {} {} is revoked in {}.",
                                    options.role, options.name, authority->path_of(kRevokedFile))) +
        "\nA scheduler that reads that file closes their connections within a second. Their jobs "
        "go on.\n");
  for (const auto& entry : *entries) {
    if (entry.name != options.name || entry.role == options.role || state_of(entry) != "valid")
      continue;
    tell(fmt::format("{} still has a valid certificate as {}", entry.name, entry.role));
  }
  return 0;
}

int list_certificates(const CertOptions& options, bool json) {
  const auto entries = Authority::open(options).and_then(&Authority::entries);
  if (!entries) return complain(entries.error());
  Json list = Json::array();
  Table table({"ROLE", "NAME", "STATE", "EXPIRES", "SERIAL"});
  for (const auto& entry : *entries) {
    list.push_back({{"role", entry.role},
                    {"name", entry.name},
                    {"state", state_of(entry)},
                    {"expires_at", time_json(entry.expires_at)},
                    {"serial", entry.serial}});
    table.add(
        {entry.role, entry.name, state_of(entry), local_time(entry.expires_at), entry.serial});
  }
  json ? print_json(list) : print(table.render());
  return 0;
}

}  // namespace berth::tools
