#include "config/daemon/daemon_config.hpp"
#include "config/job/job_draft.hpp"
#include "core/spec/job_spec.hpp"
#include "tests/core/checks.hpp"

namespace berth::test {
namespace {

using namespace std::chrono_literals;

constexpr const char* kCleanJob = R"(name: train
command: [python, train.py]
gpu: 0.25
memory: 4G
env:
  SEED: 007
)";

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

class ConfigFiles : public testing::Test {
 protected:
  Expected<pb::JobSpec> job(std::string_view text) {
    draft = {};
    return config::read_job_file(temp.file("f.yaml", text), draft).and_then([&] {
      return draft.finish();
    });
  }

  Expected<config::NodeConfig> node(std::string_view text) {
    return config::load_node_config(temp.file("f.yaml", text));
  }

  /// The error after "FILE:", with which it has to begin.
  template <class T>
  std::string placed(const Expected<T>& result) {
    const std::string file = temp.path("f.yaml:");
    const std::string error = error_of(result);
    return error.starts_with(file) ? error.substr(file.size()) : "with no file: " + error;
  }

  TempFolder temp;
  config::JobDraft draft;
};

TEST_F(ConfigFiles, EveryKeyOfAJobIsRead) {
  const auto spec = must(job(std::string(kCleanJob) + R"(fpga: 2
devices: {TPU: 1}
cpu: 1.5
array: 10-19
time_limit: 1h30m
grace: 0
retries: 3
working_dir: data/../runs/
)"));
  EXPECT_EQ(spec.name(), "train");
  EXPECT_THAT(spec.groups(0).command(), ElementsAre("python", "train.py"));
  EXPECT_EQ(core::describe(spec.groups(0).resources()),
            "2 fpga, 0.25 gpu, 1 tpu, 1.5 cpu, 4G memory");
  EXPECT_EQ(spec.groups(0).first_index(), 10U);
  EXPECT_EQ(spec.groups(0).count(), 10U);
  EXPECT_EQ(spec.time_limit_ms(), 5'400'000);
  EXPECT_EQ(spec.grace_ms(), 0);
  EXPECT_EQ(spec.retries(), 3U);
  EXPECT_EQ(spec.working_dir(), temp.path("runs"));
  EXPECT_THAT(spec.environment(), ElementsAre("SEED=007"));
}

TEST_F(ConfigFiles, HoweverAJobIsWrittenItIsTheSameJob) {
  const std::string clean = kCleanJob;
  std::string utf16 = "\xff\xfe";
  for (const char c : clean) utf16 += {c, '\0'};
  const std::vector<std::string> spellings{
      replaced(clean, "\n", "\r\n"),
      "\xef\xbb\xbf" + clean,
      utf16,
      "# It's a job\n---\n" + replaced(clean, "\n", "  # \"why\n\n") + "...\n",
      clean + "---\n",
      clean.substr(0, clean.size() - 1),
      replaced(clean, ": ", ":\t"),
      replaced(clean, "0.25", "'0.25'"),
      R"({"name": "train", "command": ["python", "train.py"], "gpu": 0.25, "memory": "4 GiB",
          "env": {"SEED": "007"}})",
      R"(<<: [{gpu: .25, name: &n other}, {gpu: 8, memory: 4096M}]
name: train
command:
- python
- train.py
env: {<<: {SEED: *n}, SEED: !!str 007})",
  };
  const std::string expected = must(job(clean)).DebugString();
  for (const auto& text : spellings) {
    SCOPED_TRACE(text);
    EXPECT_EQ(must(job(text)).DebugString(), expected);
  }
}

TEST_F(ConfigFiles, ACommandInOneTextIsAScript) {
  EXPECT_THAT(must(job("command: |\n  cd a\n  echo \"it's\n")).groups(0).command(),
              ElementsAre("/bin/sh", "-c", "cd a\necho \"it's\n"));
}

TEST_F(ConfigFiles, AMisspeltKeyGivesFileLineAndTheNearestKey) {
  EXPECT_EQ(placed(job("command: x\n\nmemroy: 4G\n")),
            "3: unknown key 'memroy'; the nearest valid key is 'memory'");
  EXPECT_THAT(placed(job("time-limit: 1h\n")), HasSubstr("is 'time_limit'"));
  EXPECT_EQ(placed(node("plugins:\n  static:\n    devices:\n      - id: a\n        path: /x\n")),
            "5: plugins.static.devices: unknown key 'path'; the nearest valid key is 'paths'");
  EXPECT_EQ(placed(config::load_scheduler_config(temp.file("f.yaml", "# a\r\nSocket: s\r\n"))),
            "2: unknown key 'Socket'; the nearest valid key is 'socket'");
}

TEST_F(ConfigFiles, MistakesInAJobAreNamedWithTheirLine) {
  const std::map<std::string, std::string> cases{
      {"gpu: 1\ncpu: 1\ngpu: 2\n", "3: gpu: the key is given twice"},
      {"gpu: 1\ndevices:\n  GPU: 2\n", "3: devices.GPU: it is asked for twice"},
      {"env:\n\tA: b\n", "2: the line is indented with a tab"},
      {"cpu: 1\rgpu: 1\r", "1: lines end in CR alone"},
      {"# a comment\rgpu: 1\r", "1: lines end in CR alone"},
      {"```yaml\ngpu: 1\n```\n", "1: this is a Markdown fence"},
      {"name:\u00a0a\ngpu: 1\n", "1: the line has a no-break space"},
      {"command: |\n  a\n  \tb\ncpu: 1\ngpu: 1\nname: a: b\n", "6: not valid YAML"},
      {"cpu: 1\nmemory: 4096\n", "2: memory: 4096 has no unit"},
      {"gpu: 1.25\n", "1: gpu: 1.25 is not valid"},
      {"gpu:\n", "1: gpu: the value is missing"},
      {"gpu: [1]\n", "1: gpu: expected a single value"},
      {"- gpu: 1\n", "1: expected lines of the form 'key: value'"},
      {"gpu: 1\n---\ngpu: 2\n", "3: a second document"},
      {"working_dir: ~/runs\n", "1: working_dir: '~' is not expanded"},
      {"env: {A=B: c}\n", "1: env.A=B: 'A=B' is not a variable's name"},
      {"env: &e {<<: *e}\n", "1: the alias is part of the value that it names"},
      {"name: !env USER\n", "1: name: YAML reads '!env' as a tag"},
      {"cpu: 1\ncommand: \"train\ngpu: 2\n", "2: not valid YAML: the quote is never closed"},
      {"name: 'a\r\ngpu: 2", "1: not valid YAML: the quote is never closed"},
      {"{\"gpu\": 1},\n", "1: not valid YAML: a comma is out of place"},
  };
  for (const auto& [text, message] : cases) {
    SCOPED_TRACE(text);
    EXPECT_THAT(placed(job(text)), StartsWith(message));
  }
}

TEST_F(ConfigFiles, FilesThatCannotBeReadSayWhy) {
  EXPECT_THAT(error_of(config::load_node_config(temp.path("none"))), HasSubstr("No such file"));
  EXPECT_THAT(error_of(config::load_node_config(temp.path())), HasSubstr("Is a directory"));
  EXPECT_THAT(error_of(node(std::string(kMiB + 1, '#'))), HasSubstr("above the limit of 1M"));
  EXPECT_EQ(error_of(job("")), "the job has no command");
}

TEST_F(ConfigFiles, FlagsOverrideTheFileAndItsNotices) {
  must(job("command: x\ngpu: 0.33333\nmemory: 4G\n"));
  EXPECT_THAT(draft.notices(),
              ElementsAre("0.33333 gpu is rounded down to 0.3333: amounts have four decimals"));
  must(draft.set("gpu", "0"));
  draft.set_command({"y"});
  const auto group = must(draft.finish()).groups(0);
  EXPECT_EQ(core::describe(group.resources()), "1 cpu, 4G memory");
  EXPECT_THAT(group.command(), ElementsAre("y"));
  EXPECT_THAT(draft.notices(), IsEmpty());
}

TEST_F(ConfigFiles, AJobsOwnVariablesWinOverInheritedOnes) {
  must(job("command: x\nworking_dir: /runs\nenv: {A: own, EMPTY: }\n"));
  std::vector<std::string> inherited{"A=inherited", "B=x=y", "PWD=/home", "malformed"};
  std::vector<char*> entries(inherited.size() + 1);
  std::ranges::transform(inherited, entries.begin(), [](auto& entry) { return entry.data(); });
  draft.inherit_environment(entries.data());
  EXPECT_THAT(must(draft.finish()).environment(),
              ElementsAre("A=own", "B=x=y", "EMPTY=", "PWD=/runs"));
  EXPECT_THAT(must(draft.finish()).inherited(), ElementsAre("B", "PWD"));
}

TEST_F(ConfigFiles, AScriptRunsInBashOnlyIfItGetsWhatAnotherShellWouldDrop) {
  must(
      job("command: x\nstages:\n- {name: plain}\n- {image: i}\n- {image: i, env: {a.b: 1}}\n"
          "- {command: [/bin/sh, -c, x]}\n"));
  const auto shells = [&] {
    std::vector<std::string> programs;
    const pb::JobSpec spec = must(draft.finish());
    for (const auto& group : spec.groups()) programs.push_back(group.command(0));
    return programs;
  };
  EXPECT_THAT(shells(), ElementsAre("/bin/sh", "/bin/sh", "/bin/bash", "/bin/sh"));
  std::string function = "BASH_FUNC_f%%=() { :; }";
  draft.inherit_environment(std::vector<char*>{function.data(), nullptr}.data());
  EXPECT_THAT(shells(), ElementsAre("/bin/bash", "/bin/sh", "/bin/bash", "/bin/sh"));
}

TEST_F(ConfigFiles, AliasesAreLimitedByWhatTheyExpandTo) {
  const auto repeated = [](std::string_view text, int times) {
    std::string all;
    for (int i = 0; i < times; ++i) all += fmt::format(fmt::runtime(text), i, i + 1);
    return all;
  };
  const std::string refusal = "the aliases up to here expand past the limit";
  const std::string word = "command: [&a " + std::string(100'000, 'x');
  EXPECT_EQ(must(job(word + repeated(", *a", 3) + "]")).groups(0).command_size(), 4);
  EXPECT_THAT(placed(job(word + repeated(", *a", 50) + "]")), StartsWith("1: " + refusal));
  EXPECT_THAT(placed(node("k0: &a0 [[], []]\n" + repeated("k{1}: &a{1} [*a{0}, *a{0}]\n", 70))),
              StartsWith("16: " + refusal));

  const std::string stage =
      "command: x\nstages:\n  s: &s {env: {" + repeated("V{}: x, ", 200) + "}}\n";
  EXPECT_EQ(must(job(stage + repeated("  s{}: {{<<: *s, cpu: 2}}\n", 60))).groups_size(), 61);
  EXPECT_THAT(placed(job(stage + repeated("  s{}: *s\n", 900))), HasSubstr(refusal));
  EXPECT_THAT(placed(job("env: {<<: [&e {A: b}" + repeated(", *e", 40) + "]}")),
              HasSubstr("too many maps are merged"));
}

TEST_F(ConfigFiles, WhatStagesShareCountsForEachOfThem) {
  std::string text = "command: " + std::string(900'000, 'x') + "\nstages:\n";
  for (int i = 0; i < 1000; ++i) text += fmt::format("  s{}: {{}}\n", i);
  EXPECT_THAT(error_of(job(text)), HasSubstr("the stages, each with what they share, are above"));
}

TEST_F(ConfigFiles, AConfigurationWithNoSettingsIsRefused) {
  for (const char* text : {"", " \r\n\n", "# nothing\n", "\xef\xbb\xbf", "---\n...\n", "~\n"}) {
    EXPECT_THAT(error_of(node(text)), HasSubstr("has no settings")) << text;
    EXPECT_THAT(error_of(config::load_scheduler_config(temp.file("f.yaml", text))),
                HasSubstr("has no settings"));
  }
}

TEST_F(ConfigFiles, AnEmptyMapGivesTheDefaults) {
  const auto config = must(node("{}\n"));
  EXPECT_FALSE(config.allow_root_jobs);
  EXPECT_EQ(config.rule_check_interval, 5s);
  EXPECT_FALSE(config.plugins.has_value());
  EXPECT_THAT(must(must(node("plugins: {}\n")).plugins), IsEmpty());
}

TEST_F(ConfigFiles, ASchedulerIsRead) {
  const auto config = must(config::load_scheduler_config(temp.file(
      "f.yaml", "state_dir: s\nsocket: /run/b.sock\nhistory_jobs: '50'\nlost_after: 90s\n")));
  EXPECT_EQ(config.state_dir, temp.path("s"));
  EXPECT_EQ(config.socket, "/run/b.sock");
  EXPECT_EQ(config.history_jobs, 50U);
  EXPECT_EQ(config.lost_after, 90s);
}

TEST_F(ConfigFiles, ANodeAndItsDevicesAreRead) {
  const auto config = must(node(R"(name: 007
cpus: 2.5
memory: 1T
allow_root_jobs: Yes
isolation: off
plugins:
  static:
    exclusive_majors: [240]
    devices:
      - &card {id: a, kind: FPGA, memory: 16G, stand_in: true, paths: [/dev/a0, /dev/a1]}
      - {<<: *card, id: b, paths: b0}
  nvidia: {only: GPU-1, interval: 1m}
)"));
  EXPECT_EQ(config.name, "007");
  EXPECT_EQ(config.cpu, 25'000);
  EXPECT_EQ(config.memory_bytes, 1'099'511'627'776);
  EXPECT_TRUE(config.allow_root_jobs);
  EXPECT_EQ(config.isolation, config::Isolation::off);
  const auto plugins = must(config.plugins);
  ASSERT_THAT(plugins, SizeIs(2));
  const auto& listed = plugins[0].request.static_list().devices();
  ASSERT_THAT(listed, SizeIs(2));
  EXPECT_EQ(listed[0].files().at(1).path(), "/dev/a1");
  EXPECT_EQ(listed[1].kind(), "fpga");
  EXPECT_EQ(listed[1].memory_mib(), 16'384);
  EXPECT_TRUE(listed[1].stand_in());
  EXPECT_EQ(listed[1].files().at(0).path(), temp.path("b0"));
  EXPECT_THAT(plugins[0].request.static_list().exclusive_majors(), ElementsAre(240));
  EXPECT_THAT(plugins[1].request.only(), ElementsAre("GPU-1"));
  EXPECT_EQ(plugins[1].interval, 1min);
}

TEST_F(ConfigFiles, AJobsWishesForItsDevicesAreRead) {
  const std::string image = temp.file("fft.aocx", "x");
  const auto spec = must(job(R"(command: x
gpu: 2
gpu_model: [A100 80GB, H100]
gpu_memory: 40 GB
topology: SPREAD
fpga: 1
fpga_model: [U250, Arria 10]
bitstream: fft.aocx
)"));
  EXPECT_EQ(
      core::describe(spec.groups(0).resources()),
      "1 fpga (U250,Arria 10, fft.aocx), 2 gpu (A100 80GB,H100, at least 40G, spread), 1 cpu");
  const auto bitstream_of = [&](const std::string& keys) {
    return must(job("command: x\nfpga: 1\n" + keys)).groups(0).resources().devices(0).bitstream();
  };
  EXPECT_EQ(bitstream_of("bitstream: fft.aocx"), image);
  EXPECT_EQ(bitstream_of("bitstream: out/../later.aocx"), temp.path("later.aocx"));
  EXPECT_EQ(bitstream_of("bitstream: matrix"), "matrix");
  EXPECT_EQ(bitstream_of("env: {REQUESTED_FPGA_IP_ID: matrix}"), "matrix");
  EXPECT_EQ(bitstream_of("env: {REQUESTED_FPGA_IP_ID: matrix}\nbitstream: own"), "own");
}

TEST_F(ConfigFiles, WishesThatCannotHoldAreNamed) {
  const std::map<std::string, std::string> cases{
      {"gpu_model: A100", "add --gpu 1"},
      {"bitstream: matrix", "add --fpga 1"},
      {"fpga_model: U250", "add --fpga 1"},
      {"fpga: 0.5\nbitstream: matrix", "needs whole FPGAs"},
      {"gpu: 2\ntopology: near", "neither pack nor spread"},
      {"gpu: 1\ngpu_memory: 40", "unit"},
      {"gpu: 1\ngpu_model:", "it is empty"},
  };
  for (const auto& [keys, message] : cases)
    EXPECT_THAT(error_of(job("command: x\n" + keys)), HasSubstr(message)) << keys;
}

TEST_F(ConfigFiles, EveryPluginsSettingsAreRead) {
  const auto config = must(node(R"(image_library: images
prepare_timeout: 90s
plugins:
  nvidia: {library: off, only: '0:0, 1:3', allow_outside: [/usr/bin/blender, obs], fault_hold: 0}
  amd: {allow_outside: yes, timeout: 5s}
  intel-fpga: {tool: '', devices: [acl0/243:0, acl1/244:0]}
  xrt:
  static: {program: load, devices: [{id: a, paths: /dev/a, numa_node: 0}]}
  script: [{discover: bin/npu.sh}, {name: spark, resources_file: r.json, kind: GPU}]
)"));
  EXPECT_EQ(config.bitstream_library, temp.path("images"));
  EXPECT_EQ(config.prepare_timeout, 90s);
  const auto plugins = must(config.plugins);
  ASSERT_THAT(plugins, SizeIs(7));
  EXPECT_EQ(plugins[0].request.nvidia().library(), "off");
  EXPECT_THAT(plugins[0].request.only(), ElementsAre("0:0", "1:3"));
  EXPECT_THAT(plugins[0].request.allow_outside(), ElementsAre("blender", "obs"));
  EXPECT_EQ(plugins[0].fault_hold, 0s);
  EXPECT_THAT(plugins[1].request.allow_outside(), ElementsAre("all"));
  EXPECT_EQ(plugins[1].request.time_limit_ms(), 5000);
  EXPECT_EQ(plugins[2].request.intel_fpga().tool(), "");
  EXPECT_EQ(plugins[2].request.intel_fpga().device_list(), "acl0/243:0,acl1/244:0");
  EXPECT_EQ(plugins[3].request.plugin(), "xrt");
  EXPECT_EQ(plugins[4].request.commands().program(), temp.path("load"));
  EXPECT_TRUE(plugins[4].request.static_list().devices(0).has_numa_node());
  EXPECT_EQ(plugins[5].request.plugin(), "script:npu");
  EXPECT_EQ(plugins[6].request.plugin(), "script:spark");
  EXPECT_EQ(plugins[6].request.script().kind(), "gpu");
}

TEST_F(ConfigFiles, PluginsMayBeChosenByNameAlone) {
  EXPECT_EQ(only(must(must(node("plugins: amd")).plugins)).request.plugin(), "amd");
  EXPECT_THAT(must(must(node("plugins: [nvidia, xrt, nvidia]")).plugins), SizeIs(2));
}

TEST_F(ConfigFiles, MistakesInANodeAreNamed) {
  const std::map<std::string, std::string> cases{
      {"name: a/b", "is not a valid name"},
      {"allow_root_jobs: maybe", "neither true nor false"},
      {"isolation: on", "is not one of auto, required"},
      {"rule_check_interval: 0", "longer than 0"},
      {"scheduler: head:port", "is not HOST:PORT"},
      {"scheduler: tcp://head:7470", "is not HOST:PORT"},
      {"name: " + std::string(40, '[') + std::string(40, ']'),
       "nested deeper than the limit of 32"},
      {"name: " + std::string(500'000, '['), "nested deeper than the limit of 32"},
      {"max_processes: 0", "at least 1"},
      {"gpu_memory_limits: yes", "is not one of enforce, warn, off"},
      {"shared_memory: task", "is not one of job, host"},
      {"health_check_interval: 0", "longer than 0"},
      {"address: node:7470", "without a port"},
      {"container_images: {cdi_dir: /x}", "the nearest valid key is 'cdi_dirs'"},
      {"cgroup_parent: /a/../b", "as /proc/PID/cgroup does"},
      {"plugins: [nvidea]", "is not one of amd, intel-fpga"},
      {"plugins: {intel_fpga: {}}", "the nearest valid key is 'intel-fpga'"},
      {"plugins: {nvidia: {only: ['0:0', '1:0']}}", "repeats an index or a minor"},
      {"plugins: {script: {kind: npu}}", "either 'discover' or 'resources_file'"},
      {"plugins: {script: [{discover: a/list}, {discover: b/list}]}", "a 'name' of its own"},
      {"plugins: {nvidia: {only: []}}", "the list is empty"},
      {"plugins: {nvidia: {only: }}", "the list is empty"},
      {"plugins: {static: {devices: [{paths: /x}]}}", "needs an 'id'"},
      {"plugins: {static: {devices: [{id: a}]}}", "needs 'paths'"},
      {"plugins: {static: {devices: [&d {id: a, paths: /x}, *d]}}", "two devices have the id a"},
  };
  for (const auto& [text, message] : cases) {
    SCOPED_TRACE(text);
    EXPECT_THAT(placed(node(text)), AllOf(StartsWith("1: "), HasSubstr(message)));
  }
}

}  // namespace
}  // namespace berth::test
