#include "native/sys/directory_services.hpp"

#include <dlfcn.h>
#include <grp.h>
#include <nss.h>
#include <pwd.h>

#include <optional>
#include <sstream>
#include <vector>

#include "native/sys/files.hpp"

namespace berth::native {
namespace {

constexpr std::size_t kEntryBytes = 16384;

/// Returns the services in nsswitch.conf, apart from those that read this host's own files.
std::set<std::string> configured_services() {
  std::set<std::string> services;
  std::istringstream lines(read_file("/etc/nsswitch.conf").value_or(""));
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line.substr(0, line.find('#')));
    std::string word;
    if (!(words >> word) || (word != "passwd:" && word != "group:")) continue;
    while (words >> word) {
      if (word.find_first_of("[]=") == std::string::npos) services.insert(word);
    }
  }
  for (const char* local : {"files", "compat", "systemd"}) services.erase(local);
  return services;
}

/// The errno value with which a service fails to answer, if it does.
template <class Entry>
std::optional<int> ask(void* module, const std::string& function) {
  using LookUp = nss_status (*)(const char*, Entry*, char*, std::size_t, int*);
  const auto look_up = reinterpret_cast<LookUp>(::dlsym(module, function.c_str()));
  if (look_up == nullptr) return std::nullopt;
  std::vector<char> buffer(kEntryBytes);
  Entry entry{};
  int error = ENOENT;
  const nss_status status =
      look_up("berth-no-such-name", &entry, buffer.data(), buffer.size(), &error);
  if (status == NSS_STATUS_NOTFOUND || status == NSS_STATUS_SUCCESS) return std::nullopt;
  return error;
}

}  // namespace

Expected<> DirectoryServices::check() {
  for (const auto& service : configured_services()) {
    // The module stays loaded, since the C library uses it too.
    void* module = ::dlopen(("libnss_" + service + ".so.2").c_str(), RTLD_LAZY | RTLD_NODELETE);
    if (module == nullptr) continue;
    auto error = ask<passwd>(module, "_nss_" + service + "_getpwnam_r");
    if (!error) error = ask<group>(module, "_nss_" + service + "_getgrnam_r");
    ::dlclose(module);
    if (!error) {
      have_answered_.insert(service);
    } else if (*error != ENOENT || have_answered_.contains(service)) {
      // ENOENT also comes from a service that is installed but was never set up, as sssd often is.
      return fail("the directory service " + service + " does not answer");
    }
  }
  return {};
}

}  // namespace berth::native
