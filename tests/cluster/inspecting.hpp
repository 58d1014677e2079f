#pragma once

// For the tests that run recover-inspect.

#include <filesystem>

#include "tests/cluster/cluster.hpp"

namespace berth::test {

inline Ran inspect(const Words& arguments) {
  return run(Words{program("recover-inspect")} + arguments);
}

/// The JSON report. The exit code has to agree with it.
inline Json report(const Words& arguments) {
  const Ran ran = inspect(arguments + Words{"--json"});
  if (ran.out.empty()) throw std::runtime_error(ran.err);
  Json json = Json::parse(ran.out);
  EXPECT_EQ(ran.exit_code, json["findings"].empty() ? 0 : 1);
  return json;
}

/// "CODE SUBJECT" for each finding.
inline Words findings(const Words& arguments) {
  Words found;
  const Json json = report(arguments);
  for (const auto& finding : json["findings"]) {
    found.push_back(finding["code"].get<std::string>() + ' ' +
                    finding["subject"].get<std::string>());
  }
  return found;
}

/// Every name, time of change and byte beneath a folder.
inline std::string fingerprint(const std::string& folder) {
  return run({"sh", "-c", R"(cd "$0" && find . -printf '%p %C@\n' -type f -exec sha256sum {} \;)",
              folder})
      .out;
}

inline std::string newest_log(const std::string& store) {
  std::string newest;
  for (const auto& file : std::filesystem::directory_iterator(store)) {
    if (file.path().extension() == ".log") newest = std::max(newest, file.path().string());
  }
  return newest;
}

}  // namespace berth::test
