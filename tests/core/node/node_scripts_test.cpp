// When a node runs its prolog, its epilog and its health check, and what their failures do.

#include "tests/core/node/driven_node.hpp"

namespace berth::test {
namespace {

using namespace core;
using namespace std::chrono_literals;
using Kind = RunScript::Kind;

class NodeScripts : public DrivenNode {
 protected:
  NodeScripts() {
    settings.plugins.clear();
    settings.has_prolog = settings.has_epilog = true;
  }

  NodeStep start(const std::vector<Evidence>& evidence = {}) {
    NodeStep first = restart(evidence);
    connect();
    return first;
  }

  NodeStep launch(std::string_view id) { return DrivenNode::launch(assignment(id, {})); }

  static RunScript script_in(const NodeStep& step, Kind kind) {
    RunScript script = only(actions_of<RunScript>(step));
    EXPECT_EQ(script.kind, kind);
    return script;
  }

  static bool only_waits(const NodeStep& step) {
    return actions_of<RunScript>(step).empty() && actions_of<StartContainer>(step).empty() &&
           results_in(step).empty();
  }

  NodeStep pass(const RunScript& script) { return apply(node->on_script_done(script, {}, {})); }

  NodeStep fail_with(const RunScript& script, const std::string& words) {
    return apply(node->on_script_done(script, fail("exited with 1: {}", words), {}));
  }

  void run(std::string_view id) {
    EXPECT_THAT(actions_of<StartContainer>(pass(script_in(launch(id), Kind::prolog))), SizeIs(1));
  }
};

TEST_F(NodeScripts, TasksThatOverlapShareOnePrologAndOneEpilog) {
  start();
  const RunScript prolog = script_in(launch("1.0.0.1"), Kind::prolog);
  EXPECT_TRUE(only_waits(launch("1.0.1.1")));
  EXPECT_EQ(script_in(launch("2.0.0.1"), Kind::prolog).job, JobId{2});
  EXPECT_THAT(actions_of<StartContainer>(pass(prolog)), SizeIs(2));
  EXPECT_THAT(actions_of<StartContainer>(launch("1.0.2.1")), SizeIs(1));

  EXPECT_THAT(results_in(end("1.0.0.1")), SizeIs(1));
  EXPECT_THAT(results_in(end("1.0.2.1")), SizeIs(1));
  const NodeStep last = end("1.0.1.1");
  EXPECT_THAT(results_in(last), IsEmpty());
  EXPECT_EQ(result_in(pass(script_in(last, Kind::epilog))).exit_code(), 0);
}

TEST_F(NodeScripts, ATaskThatComesDuringTheEpilogWaitsAndGetsANewProlog) {
  start();
  run("1.0.0.1");
  const RunScript epilog = script_in(end("1.0.0.1"), Kind::epilog);
  EXPECT_TRUE(only_waits(launch("1.0.1.1")));
  const NodeStep after = pass(epilog);
  EXPECT_THAT(results_in(after), SizeIs(1));
  EXPECT_THAT(actions_of<StartContainer>(after), IsEmpty());
  EXPECT_THAT(actions_of<StartContainer>(pass(script_in(after, Kind::prolog))), SizeIs(1));
}

TEST_F(NodeScripts, AStopDuringThePrologStartsNothingAndTheEpilogFollowsIt) {
  start();
  const RunScript prolog = script_in(launch("1.0.0.1"), Kind::prolog);
  EXPECT_TRUE(only_waits(stop("1.0.0.1")));
  const NodeStep after = pass(prolog);
  EXPECT_THAT(actions_of<StartContainer>(after), IsEmpty());
  EXPECT_EQ(result_in(pass(script_in(after, Kind::epilog))).outcome(),
            pb::ContainerResult::STOPPED);
}

TEST_F(NodeScripts, AFailedPrologCostsTheJobNothingAndClosesTheNodeUntilAResume) {
  settings.has_epilog = false;
  start();
  const RunScript other = script_in(launch("2.0.0.1"), Kind::prolog);
  const auto result = result_in(fail_with(script_in(launch("1.0.0.1"), Kind::prolog), "no disk"));
  EXPECT_EQ(result.outcome(), pb::ContainerResult::REFUSED);
  EXPECT_TRUE(result.node_at_fault());
  EXPECT_THAT(status.fault(), HasSubstr("its prolog for job 1 exited with 1: no disk"));
  EXPECT_TRUE(result_in(pass(other)).node_at_fault());

  settings.boot_id = "boot-2";
  start();
  EXPECT_TRUE(result_in(launch("3.0.0.1")).node_at_fault());
  resume("gpu0");
  EXPECT_NE(status.fault(), "");
  resume();
  EXPECT_EQ(status.fault(), "");
  run("1.0.0.2");
}

TEST_F(NodeScripts, AFailedEpilogClosesTheNodeBeforeTheJobsOwnResultFreesItsRoom) {
  start();
  run("1.0.0.1");
  const NodeStep step = fail_with(script_in(end("1.0.0.1"), Kind::epilog), "busy");
  EXPECT_EQ(result_in(step).outcome(), pb::ContainerResult::EXITED);
  EXPECT_EQ(result_in(step).exit_code(), 0);
  EXPECT_THAT(actions_of<Send>(step).front().envelope.node_status().fault(), HasSubstr("busy"));
}

TEST_F(NodeScripts, ARestartRepeatsOnlyAScriptThatItHasInterrupted) {
  start();
  script_in(launch("1.0.0.1"), Kind::prolog);
  EXPECT_TRUE(only_waits(start()));
  run("1.0.0.1");

  EXPECT_TRUE(only_waits(start({running(assignment("1.0.0.1", {}))})));
  EXPECT_THAT(actions_of<StartContainer>(launch("1.0.1.1")), SizeIs(1));

  // The first task ends while the node is down, and the second is still there.
  EXPECT_TRUE(only_waits(start(
      {{.id = container("1.0.0.1"), .exit = exited(0)}, running(assignment("1.0.1.1", {}))})));
  script_in(end("1.0.1.1", exited(3)), Kind::epilog);
  EXPECT_EQ(result_in(pass(script_in(start(), Kind::epilog))).exit_code(), 3);
  EXPECT_TRUE(only_waits(start()));
}

TEST_F(NodeScripts, AnEpilogThatIsNoLongerConfiguredHoldsNoResultBack) {
  start();
  run("1.0.0.1");
  script_in(end("1.0.0.1"), Kind::epilog);
  settings.has_epilog = false;
  EXPECT_TRUE(only_waits(restart({})));
  EXPECT_TRUE(connect().containers(0).has_result());
}

class HealthChecks : public NodeScripts {
 protected:
  HealthChecks() {
    settings.has_prolog = settings.has_epilog = false;
    settings.health_check_interval = 5s;
    check = script_in(start(), Kind::health_check);
  }

  NodeStep tick(Duration uptime) { return apply(node->on_tick({.uptime = uptime})); }

  RunScript check;
};

TEST_F(HealthChecks, NothingStartsBeforeTheFirstHasPassed) {
  EXPECT_TRUE(status.discovering());
  EXPECT_TRUE(only_waits(launch("1.0.0.1")));
  EXPECT_THAT(actions_of<StartContainer>(pass(check)), SizeIs(1));
  EXPECT_FALSE(status.discovering());
}

TEST_F(HealthChecks, OneRunsAtATimeAndTheLatestDecides) {
  EXPECT_TRUE(only_waits(tick(6s)));
  fail_with(check, "too hot");
  EXPECT_THAT(status.fault(), HasSubstr("its health check exited with 1: too hot"));
  EXPECT_TRUE(only_waits(tick(4s)));
  pass(script_in(tick(5s), Kind::health_check));
  EXPECT_EQ(status.fault(), "");
}

TEST_F(HealthChecks, AResumeOpensTheNodeAndDiscountsACheckThatBeganBeforeIt) {
  fail_with(check, "too hot");
  script_in(tick(5s), Kind::health_check);
  EXPECT_TRUE(only_waits(resume()));
  script_in(fail_with(check, "too hot"), Kind::health_check);
  EXPECT_EQ(status.fault(), "");
  fail_with(check, "still too hot");
  EXPECT_THAT(status.fault(), HasSubstr("still too hot"));
  script_in(resume(), Kind::health_check);
}

TEST_F(HealthChecks, AFailureOutlastsARestartUnlessTheCheckIsGone) {
  fail_with(check, "too hot");
  start();
  EXPECT_THAT(status.fault(), HasSubstr("too hot"));
  settings.health_check_interval.reset();
  start();
  EXPECT_EQ(status.fault(), "");
}

TEST_F(HealthChecks, APassDoesNotLiftAPrologsFailure) {
  settings.has_prolog = true;
  start();
  pass(check);
  fail_with(script_in(launch("1.0.0.1"), Kind::prolog), "no disk");
  pass(script_in(tick(5s), Kind::health_check));
  EXPECT_THAT(status.fault(), HasSubstr("no disk"));
}

}  // namespace
}  // namespace berth::test
