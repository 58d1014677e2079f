#include "core/model/constraint.hpp"
#include "tests/core/scheduler/sharing_fixture.hpp"

namespace berth::test {
namespace {

class ResourceTypes : public SharingFixture {};

TEST_F(ResourceTypes, CountedOnesHaveUnitsBoundsAndTotals) {
  configure("resources: {scratch: {unit: Gi, minimum: 10, maximum: 1Ti}, licence: {total: 3}}");
  pb::NodeStatus node = machine(0);
  node.add_counted()->set_name("scratch");
  node.mutable_counted(0)->set_text("100");
  add_node("a", node);
  add_node("b", 0);
  const auto large = run("{resources: {scratch: 40960Mi}, tasks: 3}");
  EXPECT_THAT(places(large), ElementsAre("a", "a"));
  EXPECT_EQ(why(large), "needs 1 cpu, 40Gi scratch; the most free on any node is 20Gi scratch");
  EXPECT_THAT(ask(submission(must(parse_job("resources: {scratch: 0.5}")))).submitted().notices(),
              ElementsAre("0.5 scratch is raised to the minimum, 10Gi"));
  EXPECT_THAT(refusal("resources: {scratch: 2Ti}"), HasSubstr("above the maximum of 1024Gi"));
  EXPECT_THAT(refusal("resources: {scratch: 200}"), HasSubstr("could never hold"));
  EXPECT_THAT(refusal("resources: {scrap: 1}"), HasSubstr("configuration has licence, scratch"));
  EXPECT_THAT(refusal("resources: {licence: 0.5}"), HasSubstr("not a whole number"));

  const auto licensed = run("{resources: {licence: 1}, tasks: 5}");
  crash();
  EXPECT_THAT(of(licensed), SizeIs(3));
  EXPECT_EQ(why(licensed), "the cluster's total is 3 licence, 3 of that in use, and it needs 1");
}

TEST_F(ResourceTypes, AProfileSuppliesWhatTheJobLeavesOut) {
  configure("profiles: {large: {gpu: 4, cpu: 16, memory: 8G}}");
  add_node("a", 8);
  const auto shape = [&](const std::string& yaml) {
    return core::describe(show(run(yaml)).spec().groups(0).resources());
  };
  EXPECT_EQ(shape("profile: large"), "4 gpu, 16 cpu, 8G memory");
  EXPECT_EQ(shape("{profile: large, cpu: 1, gpu: 0}"), "1 cpu, 8G memory");
  EXPECT_EQ(shape("{executors: {profile: large}}"), "1 gpu, 1 cpu, 2G memory");
  EXPECT_THAT(refusal("profile: huge"), HasSubstr("configuration has large"));
}

TEST_F(ResourceTypes, LabelsAreStoredAndWinOverTheNodesOwn) {
  add_node("a", 1, {"rack=r1"});
  nodes["a"].mutable_devices(0)->set_model("Tesla T4");
  rejoin("a");
  EXPECT_THAT(of(run("constraint: gpu.model = 'Tesla T4' and rack = r1")), SizeIs(1));
  const auto job = queue_anyway("{constraint: rack = r2, tasks: 2, max_running: 1}");
  pb::Envelope request;
  request.mutable_label()->set_node("a");
  request.mutable_label()->add_set()->set_key("rack");
  request.mutable_label()->mutable_set(0)->set_value("r2");
  EXPECT_EQ(ask(request).failure().code(), pb::Failure::DENIED);
  ask(request, kAdmin);
  crash();
  end_all(job);
  EXPECT_THAT(of(job), ElementsAre(container("2.0.1.1")));
}

TEST(Constraints, AreReadAsPeopleWriteThem) {
  pb::NodeStatus node;
  for (const auto& [key, value] :
       {std::pair("rack", "r1"), {"os", "debian 12"}, {"tag", "x"}, {"tag", "y"}}) {
    node.add_attributes()->set_key(key);
    node.mutable_attributes()->rbegin()->set_value(value);
  }
  for (const char* text :
       {"rack=r1", " rack == r1 ", "zone != z", "rack in (r0,r1)", "rack NOT IN (r2)",
        "os = \"debian 12\"", "tag = x and tag = y", "rack = r1 or rack = r2 and zone = z",
        "(rack=r2 or tag=y) AND zone!=z"}) {
    EXPECT_TRUE(must(core::Constraint::parse(text)).holds_on(node)) << text;
  }
  for (const char* text :
       {"rack=R1", "zone = z", "tag != x", "(rack = r1 or rack = r2) and zone = z"}) {
    EXPECT_FALSE(must(core::Constraint::parse(text)).holds_on(node)) << text;
  }
  for (const auto& [text, words] :
       std::map<std::string, std::string>{{"rack", "it ends where '=', '!='"},
                                          {"rack > 1", "at '> 1'"},
                                          {"a = 1 && b = 2", "expected 'and' or 'or' at '&& b"},
                                          {"a in (1,", "a value"},
                                          {"a = 'x", "closed quotation"},
                                          {"(a = 1", "')'"},
                                          {std::string(4000, '('), "levels of brackets"}}) {
    EXPECT_THAT(error_of(core::Constraint::parse(text)), HasSubstr(words));
  }
}

TEST(SharingConfig, ABadOneNamesItsLineAndCause) {
  for (const auto& [yaml, words] : std::map<std::string, std::string>{
           {"queues:\n  a:\n    guarantee: {gpus: 1}", "scheduler.yaml:3: "},
           {"queues: {a: {guarantee: {gpus: 1}}}", "the nearest valid key is 'gpu'"},
           {"queues: {a: {guarantee: 4}}", "as in {gpu: 4}"},
           {"queues: {a: {guarantee: {gpu: 4}, ceiling: {gpu: 2}}}",
            "guarantee of gpu is above its ceiling"},
           {"queues: {a: {guarantee: 60%}, b: {guarantee: {gpu: 50%}}}",
            "guarantees of gpu add up to 110%"},
           {"{default_queue: b, queues: {a: {}}}", "has no queue b"},
           {"resources: {x: {minimum: 2, maximum: 1}}", "minimum is above"},
           {"resources: {x: {unit: furlong}}", "is not one of k, M"},
           {"resources: {gpu: {}}", "Berth's own"},
           {"profiles: {p: {resources: {x: 1}}}", "no counted resource 'x'"},
           {"preemption: perhaps", "perhaps"}}) {
    EXPECT_THAT(error_of(parse_scheduler_config(yaml)), HasSubstr(words)) << yaml;
  }
  const auto late = must(parse_scheduler_config(
      "queues: {a: {ceiling: {x: 2}}}\nresources: {x: {total: 4, unit: k}}"));
  EXPECT_EQ(late.sharing.queues.at(0).ceiling.at("x").amount, 2000);
}

}  // namespace
}  // namespace berth::test
