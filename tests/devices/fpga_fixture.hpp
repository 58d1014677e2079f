#pragma once

// Stand-ins for the vendors' programs and for sysfs. Links to
// /dev/null and its kin stand in for device files.

#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "core/node/device_forms.hpp"
#include "devices/plugin.hpp"
#include "native/sys/files.hpp"
#include "tests/checkout.hpp"
#include "tests/core/checks.hpp"

namespace berth::test {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;
using testing::EndsWith;

/// Sets an environment variable until it goes out of scope.
class Variable {
 public:
  Variable(const char* name, const std::string& value) : name_(name) {
    if (const char* old = std::getenv(name)) old_ = old;
    ::setenv(name, value.c_str(), 1);
  }
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;
  ~Variable() { old_ ? ::setenv(name_, old_->c_str(), 1) : ::unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> old_;
};

inline std::string attribute_of(const pb::FoundDevice& card, const std::string& key) {
  const auto found = std::ranges::find(card.attributes(), key, &pb::Attribute::key);
  return found == card.attributes().end() ? "" : found->value();
}

/// "ID ADDRESS ok", or the reason in place of "ok".
Words outline(const auto& cards) {
  Words lines;
  for (const pb::FoundDevice& card : cards) {
    EXPECT_EQ(card.healthy(), card.reason().empty());
    lines.push_back(fmt::format("{} {} {}", card.id(),
                                card.address().empty() ? "-" : card.address(),
                                card.healthy() ? "ok" : card.reason()));
  }
  return lines;
}

class FpgaPlugin : public testing::Test {
 protected:
  explicit FpgaPlugin(const std::string& name) {
    request.set_plugin(name);
    request.mutable_folders()->set_dev(temp.path("dev"));
    request.mutable_folders()->set_sys(temp.path("sys"));
    request.set_work_dir(temp.path());
    restart();
  }

  void restart() { plugin = must(devices::make_plugin(request.plugin())); }
  pb::Discovery discover() { return devices::run_discovery(*plugin, request); }

  std::string put(const std::string& name, const std::string& text = "") {
    fs::create_directories(fs::path(temp.path(name)).parent_path());
    return temp.file(name, text);
  }

  std::string put_script(const std::string& name, const std::string& body) {
    fs::permissions(put(name, "#!/bin/sh\n" + body + "\n"), fs::perms::owner_all);
    return temp.path(name);
  }

  void link(const std::string& name, const std::string& target) {
    fs::create_directories(fs::path(temp.path(name)).parent_path());
    fs::create_symlink(target, temp.path(name));
  }

  /// Relative to the folder of device files.
  Words paths_of(const google::protobuf::RepeatedPtrField<pb::DeviceFile>& files) const {
    Words paths;
    for (const auto& file : files) {
      EXPECT_TRUE(file.has_number()) << file.path();
      paths.push_back(fs::path(file.path()).lexically_relative(request.folders().dev()));
    }
    return paths;
  }

  pb::DeviceWork programming(const pb::FoundDevice& card, const std::string& bitstream) const {
    pb::DeviceWork work;
    *work.mutable_device() = core::known_device(card);
    *work.mutable_settings() = request;
    work.set_bitstream_file(bitstream);
    work.set_time_limit_ms(60'000);
    return work;
  }

  /// Calls `check` with each capture in a folder of the samples, and its row in SOURCES.md.
  void for_each_sample(const char* folder, const auto& check) {
    const fs::path samples = test::samples_dir();
    if (!fs::exists(samples / "SOURCES.md")) GTEST_SKIP() << "no captured reports in " << samples;
    const std::string sources = read_bytes(samples / "SOURCES.md");
    ASSERT_FALSE(fs::is_empty(samples / folder));
    for (const auto& file : fs::directory_iterator(samples / folder)) {
      SCOPED_TRACE(file.path());
      const auto begin = sources.find("| `" + file.path().filename().string() + "` |");
      ASSERT_NE(begin, std::string::npos);
      request.set_captured_report(file.path());
      const auto found = discover();
      EXPECT_EQ(found.error(), "");
      check(found, sources.substr(begin, sources.find('\n', begin) - begin));
    }
  }

  TempFolder temp;
  pb::Discover request;
  std::unique_ptr<devices::Plugin> plugin;
};

}  // namespace berth::test
