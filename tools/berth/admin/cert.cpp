// `berth cert`. An authority's folder holds:
//   authority.pem   its key and certificate
//   scheduler.pem   the scheduler's certificate
//   issued          a line for each certificate: SERIAL ROLE NAME EXPIRY
//   revoked         the same lines, for those that the scheduler refuses

#include <sys/file.h>
#include <sys/stat.h>

#include <filesystem>
#include <sstream>

#include "base/amounts.hpp"
#include "client/include/berth/protocol.hpp"
#include "native/sys/process.hpp"
#include "net/certificates.hpp"
#include "tools/berth/command_line/flags.hpp"
#include "tools/common/json.hpp"
#include "tools/common/names.hpp"
#include "tools/common/table.hpp"
#include "tools/common/terminal.hpp"

namespace berth::tools {
namespace {

namespace fs = std::filesystem;

constexpr const char* kAuthorityFile = "authority.pem";
constexpr const char* kSchedulerFile = "scheduler.pem";
constexpr const char* kIssuedFile = "issued";
constexpr const char* kRevokedFile = "revoked";

struct CertOptions {
  std::string dir;
  std::string role;
  std::string name;
  std::string out;
  std::string valid = "3650d";
};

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
  static Expected<Authority> open(const CertOptions& options, bool is_new = false) {
    std::error_code error;
    const std::string path =
        fs::absolute(
            options.dir.empty() ? client::default_cluster_dir() + "/authority" : options.dir, error)
            .lexically_normal();
    if (native::exists(fs::path(path) / "authority" / kAuthorityFile)) {
      return fail("--dir is the authority's own folder; did you mean {}?",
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
      return fail(
          "{} has an authority already, and a new one would shut out every certificate that it "
          "issued",
          path);
    return fail(
        "there is no authority in {}; make one with 'berth cert init', or name its folder with "
        "--dir",
        path);
  }

  [[nodiscard]] std::string path_of(const char* file) const { return fs::path(path_) / file; }

  [[nodiscard]] Expected<> write(const char* file, const std::string& text) const {
    return native::replace_file(folder_.get(), file, text, native::Sync::yes);
  }

  /// The file keeps its owner and mode, on which the scheduler may rely.
  [[nodiscard]] Expected<> append(const char* file, const std::string& lines) const {
    return native::open_file(path_of(file), O_WRONLY | O_APPEND | O_CREAT, 0644)
        .and_then([&](const Fd& fd) -> Expected<> {
          const std::string before = native::read_file(path_of(file)).value_or("");
          const std::string text = (before.empty() || before.ends_with('\n') ? "" : "\n") + lines;
          if (!native::write_all(fd.get(), text) || ::fsync(fd.get()) != 0)
            return native::cannot("write", path_of(file));
          return {};
        });
  }

  [[nodiscard]] Expected<std::vector<Entry>> entries() const {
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
  [[nodiscard]] Expected<std::string> issue(net::Role role, const std::string& name,
                                            Duration validity) const {
    return native::read_file(path_of(kAuthorityFile))
        .and_then([&](const std::string& pem) {
          return net::issue_certificate(pem, role, name,
                                        std::chrono::ceil<std::chrono::seconds>(validity));
        })
        .and_then([&](const net::Issued& issued) {
          const Entry entry{issued.identity.serial, name_of(role), name,
                            native::wall_clock_ms() + validity.count()};
          return append(kIssuedFile, entry.line()).map([&] { return issued.pem; });
        });
  }

  [[nodiscard]] Expected<> renew_scheduler(Duration validity) const {
    return issue(net::Role::scheduler, "scheduler", validity).and_then([&](const std::string& pem) {
      return write(kSchedulerFile, pem);
    });
  }

 private:
  Authority(std::string path, Fd folder) : path_(std::move(path)), folder_(std::move(folder)) {}

  std::string path_;
  Fd folder_;
};

Expected<Duration> validity_of(const CertOptions& options) {
  const auto validity = parse_duration(options.valid);
  if (!validity) return fail("--valid: {}", validity.error().message);
  if (*validity == Duration(0)) return fail("--valid: it must be longer than 0");
  return *validity;
}

Expected<> check_name(net::Role role, const std::string& name) {
  if (name.size() > net::kMaxNameBytes)
    return fail("a certificate's name has at most {} bytes", net::kMaxNameBytes);
  if (role == net::Role::node && !is_plain_name(name)) {
    return fail("'{}' is not a node's name; {}", name, kPlainNameRule);
  }
  if (name.empty() || name.find_first_of(" :/") != std::string::npos || printable(name) != name) {
    return fail("'{}' is not an account's name", name);
  }
  return {};
}

std::string usage_of(net::Role role) {
  if (role == net::Role::scheduler)
    return "Name it as 'certificate' in the scheduler's configuration, point 'revoked' at the "
           "authority's file of that name, and restart the scheduler.";
  if (role == net::Role::node) {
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

int create_authority(const CertOptions& options) {
  const auto validity = validity_of(options);
  if (!validity) return complain(validity.error().message, kExitUsage);
  const auto authority = Authority::open(options, true);
  if (!authority) return complain(authority.error().message);
  const auto made =
      authority->append(kRevokedFile, "")
          .and_then(net::make_authority)
          .and_then([&](const std::string& pem) { return authority->write(kAuthorityFile, pem); })
          .and_then([&] { return authority->renew_scheduler(*validity); });
  if (!made) return complain(made.error().message);
  print(fmt::format(
      "The authority is made. Add this to the scheduler's configuration, and restart it:\n\n"
      "listen: 0.0.0.0:7470\ncertificate: {}\n\n"
      "Then issue certificates with 'berth cert node NAME' and 'berth cert user NAME'.\n",
      views::to_text(authority->path_of(kSchedulerFile))));
  return 0;
}

int issue_certificate(const CertOptions& options) {
  const net::Role role = net::parse_role(options.role).value_or(net::Role::user);
  const std::string name = role == net::Role::scheduler ? "scheduler" : options.name;
  const auto validity = check_name(role, name).and_then([&] { return validity_of(options); });
  if (!validity) return complain(validity.error().message, kExitUsage);
  const auto authority = Authority::open(options);
  if (!authority) return complain(authority.error().message);

  if (role == net::Role::scheduler && options.out.empty()) {
    if (const auto renewed = authority->renew_scheduler(*validity); !renewed)
      return complain(renewed.error().message);
    print(fmt::format("Replaced {}. Restart the scheduler.\n",
                      printable(authority->path_of(kSchedulerFile))));
    return 0;
  }
  const std::string out = options.out.empty() ? name + ".pem" : options.out;
  const auto file = native::open_file(out, O_WRONLY | O_CREAT | O_EXCL, 0600);
  if (!file) return complain(file.error().message + "; name a new file with --out");
  const auto written =
      authority->issue(role, name, *validity).and_then([&](const std::string& pem) -> Expected<> {
        if (!native::write_all(file->get(), pem)) return native::cannot("write", out);
        return {};
      });
  if (!written) {
    ::unlink(out.c_str());
    return complain(written.error().message);
  }
  print(fmt::format("Wrote {}, which holds a private key.\n{}\n", printable(out), usage_of(role)));
  return 0;
}

int revoke_certificates(const CertOptions& options) {
  const auto authority = Authority::open(options);
  if (!authority) return complain(authority.error().message);
  const auto entries = authority->entries();
  if (!entries) return complain(entries.error().message);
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
    return complain(written.error().message);
  print(printable(fmt::format("Every certificate issued so far to {} {} is revoked in {}.",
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
  if (!entries) return complain(entries.error().message);
  Json list = Json::array();
  Table table({"ROLE", "NAME", "STATE", "EXPIRES", "SERIAL"});
  for (const auto& entry : *entries) {
    list.push_back({{"role", entry.role},
                    {"name", entry.name},
                    {"state", state_of(entry)},
                    {"expires_at", views::time_json(entry.expires_at)},
                    {"serial", entry.serial}});
    table.add(
        {entry.role, entry.name, state_of(entry), local_time(entry.expires_at), entry.serial});
  }
  json ? print_json(list) : print(table.render());
  return 0;
}

int cert(Flags& flags) {
  CertOptions options;
  bool json = false;
  const auto add_action = [&](const std::string& name, const std::string& summary) {
    Flags action = flags.action(name, summary);
    action.option("--dir", options.dir, "DIR",
                  "The authority's folder (default: 'authority' in the default cluster's)");
    if (name != "list" && name != "revoke") {
      action.option("--valid", options.valid, "TIME",
                    "How long the certificate lasts (default and most: 3650d)");
    }
    return action;
  };
  add_action("init", "Create the authority, and the scheduler's certificate");
  for (const auto& [role, summary] : std::vector<std::pair<std::string, std::string>>{
           {"node", "Issue a node's certificate"},
           {"user", "Issue a certificate for the account of this name"},
           {"admin", "The same, with an admin's rights"},
           {"scheduler", "Replace the scheduler's certificate in the authority's folder"}}) {
    Flags action = add_action(role, summary);
    if (role != "scheduler") action.option("NAME", options.name, "", "Whom it is for").required();
    action.option("-o,--out", options.out, "FILE", "The file to create (default: NAME.pem)");
  }
  Flags revoke = add_action("revoke", "Shut out every certificate issued so far to a name");
  revoke.option("ROLE", options.role, "", "node, user or admin")
      .required()
      .one_of({"node", "user", "admin"});
  revoke.option("NAME", options.name, "", "Whom they were issued to").required();
  add_action("list", "List the certificates").json(json);
  flags.require_action();
  return flags.then([&] {
    const std::string action = flags.chosen_action();
    if (action == "init") return create_authority(options);
    if (action == "list") return list_certificates(options, json);
    if (action == "revoke") return revoke_certificates(options);
    options.role = action;
    return issue_certificate(options);
  });
}

}  // namespace

extern const Command kCertCommand{
    "cert", "Issue and revoke the certificates that other hosts need",
    "  berth cert init\n  berth cert node gpu-7\n  berth cert user $USER --valid 365d\n"
    "  berth cert revoke node gpu-7",
    cert};

}  // namespace berth::tools
