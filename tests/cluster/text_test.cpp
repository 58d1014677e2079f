// What one user writes must neither steer nor stretch what the others read.

#include <clocale>
#include <cwchar>

#include "tests/cluster/cluster.hpp"

namespace berth::test {
namespace {

using ::testing::Not;

/// A lone CSI byte, CSI in UTF-8, DEL, a right-to-left override and a right-to-left mark.
const Words kHarmful{"\x9b", "\u009b", "\x7f", {'\xe2', '\x80', '\xae'}, "\u200f"};

/// The C library's idea of the width, which is independent of Berth's.
int columns_of(const std::string& text) {
  const locale_t utf8 = ::newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const locale_t before = ::uselocale(utf8);
  std::wstring wide(text.size() + 1, L'\0');
  const bool valid = std::mbstowcs(wide.data(), text.c_str(), wide.size()) < wide.size();
  const int columns = valid ? ::wcswidth(wide.c_str(), wide.size()) : -1;
  ::uselocale(before);
  ::freelocale(utf8);
  return columns;
}

class UsersText : public ::testing::Test {
 protected:
  void SetUp() override { cluster_.up({"--demo-gpus", "1"}); }

  std::string hold(const Words& flags) const {
    return cluster_.submit(flags + Words{"--hold", "--queue-anyway", "--", "true"});
  }

  Cluster cluster_;
};

TEST_F(UsersText, NoOutputHasControlsOrInvalidBytes) {
  std::string text = "a";
  for (const auto& piece : kHarmful) text += piece;
  const std::string waiting = hold({"--name", text, "--env", "V=" + text});
  const std::string failed = cluster_.submit({"--", text});
  cluster_.await(failed, "failed");
  cluster_.must({"drain", "node-1", "--reason", text});
  cluster_.must({"label", "node-1", "note=" + text});
  cluster_.must({"token", "--name", text});

  Words outputs{cluster_.must({"top"}), cluster_.must({"label", "node-1"}),
                cluster_.log_of("scheduler"), cluster_.log_of("node-1"),
                cluster_.berth({"show", text + "x"}).err};
  for (const Words& command : std::vector<Words>{{"jobs"},
                                                 {"nodes"},
                                                 {"devices"},
                                                 {"token", "list"},
                                                 {"show", waiting},
                                                 {"show", failed},
                                                 {"why", failed},
                                                 {"events", failed},
                                                 {"submit", "--dry-run", "--name", text, "true"}}) {
    outputs.push_back(cluster_.must(command));
    Words as_json = command;
    as_json.insert(as_json.begin() + (command[0] == "token" ? 2 : 1), "--json");
    outputs.push_back(cluster_.must(as_json));
  }
  for (const auto& output : outputs) {
    for (const auto& piece : kHarmful) EXPECT_THAT(output, Not(HasSubstr(piece)));
  }
  EXPECT_THAT(cluster_.must({"show", waiting}), HasSubstr(R"(a\x9b\u009b\x7f\u202e\u200f)"));
  EXPECT_EQ(cluster_.show(waiting)["name"], "a\ufffd" + text.substr(2));
}

TEST_F(UsersText, LongTextsDoNotWidenTheListOfJobs) {
  hold({"--constraint", "rack = " + std::string(4000, 'r')});
  hold({"--gpu", "1", "--gpu-model", std::string(250, 'm')});
  hold({"--name", std::string(250, '\x01')});
  for (const auto& line : lines_of(cluster_.must({"jobs"})))
    EXPECT_LE(line.size(), 200U) << line.substr(0, 300);
}

TEST_F(UsersText, WideAndCombiningCharactersKeepTheColumns) {
  const Words names{"plain",
                    "学習ジョブ",
                    "e\u0301e\u0301e\u0301",
                    "🚀 run",
                    "\u1112\u1161\u11ab",
                    "हिन्दी",
                    "とても長い名前のジョブはここで切られることになります"};
  for (const auto& name : names) hold({"--name", name});
  for (const char* command : {"jobs", "top"}) {
    int heading = 0;
    std::vector<int> rows;
    for (const auto& line : lines_of(cluster_.must({command}))) {
      const auto before = [&](const char* word) {
        return columns_of(line.substr(0, line.find(word)));
      };
      if (contains(line, " NAME ")) {
        heading = before("STATE");
      } else if (heading != 0) {
        rows.push_back(before("pending"));
      }
    }
    EXPECT_EQ(rows, std::vector(names.size(), heading)) << command;
  }
}

}  // namespace
}  // namespace berth::test
