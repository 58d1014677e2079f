// Stands in for a directory service such as LDAP, as the NSS module "standin". Like most, it does
// not list its entries. It knows the user "visitor", who is in the group "visitors" too.
//
// The file that STAND_IN_DIRECTORY names steers it: while that exists, the service is down.

#include <grp.h>
#include <nss.h>
#include <pwd.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <string_view>

namespace {

constexpr uid_t kVisitor = 61'234;
constexpr gid_t kVisitors = 61'235;

nss_status answer(bool found, int* error) {
  const char* outage = std::getenv("STAND_IN_DIRECTORY");
  if (outage != nullptr && ::access(outage, F_OK) == 0) {
    *error = ECONNREFUSED;
    return NSS_STATUS_UNAVAIL;
  }
  return found ? NSS_STATUS_SUCCESS : NSS_STATUS_NOTFOUND;
}

char* text(const char* literal) {
  return const_cast<char*>(literal);  // NOLINT(cppcoreguidelines-pro-type-const-cast)
}

nss_status give_visitor(bool found, passwd* entry, int* error) {
  *entry = {text("visitor"), text("x"), kVisitor, kVisitor, text(""), text("/"), text("/bin/sh")};
  return answer(found, error);
}

nss_status give_visitors(bool found, group* entry, int* error) {
  static std::array<char*, 1> no_members{};
  *entry = {text("visitors"), text("x"), kVisitors, no_members.data()};
  return answer(found, error);
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the C library's names.
extern "C" {

nss_status _nss_standin_getpwnam_r(const char* name, passwd* entry, char* /*buffer*/,
                                   std::size_t /*size*/, int* error) {
  return give_visitor(std::string_view(name) == "visitor", entry, error);
}

nss_status _nss_standin_getpwuid_r(uid_t uid, passwd* entry, char* /*buffer*/, std::size_t /*size*/,
                                   int* error) {
  return give_visitor(uid == kVisitor, entry, error);
}

nss_status _nss_standin_getgrnam_r(const char* name, group* entry, char* /*buffer*/,
                                   std::size_t /*size*/, int* error) {
  return give_visitors(std::string_view(name) == "visitors", entry, error);
}

nss_status _nss_standin_getgrgid_r(gid_t gid, group* entry, char* /*buffer*/, std::size_t /*size*/,
                                   int* error) {
  return give_visitors(gid == kVisitors, entry, error);
}

nss_status _nss_standin_initgroups_dyn(const char* user, gid_t /*primary*/, long* count,
                                       const long* size, gid_t** groups, long /*limit*/,
                                       int* error) {
  const nss_status status = answer(std::string_view(user) == "visitor" && *count < *size, error);
  if (status == NSS_STATUS_SUCCESS) (*groups)[(*count)++] = kVisitors;
  return status;
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
