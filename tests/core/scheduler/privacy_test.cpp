// What users learn of one another's jobs.

#include "core/scheduler/api/privacy.hpp"

#include "core/model/device_choice.hpp"
#include "tests/core/scheduler/scheduler_fixture.hpp"

namespace berth::test {
namespace {

using google::protobuf::FieldDescriptor;
using testing::Not;

/// Makes every message inside, and sets every text to its field's name in brackets. A message that
/// holds its own kind, as an assignment does its peers, gets one level of that.
void fill(google::protobuf::Message& message, bool is_nested = false) {
  const auto& reflection = *message.GetReflection();
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const FieldDescriptor* field = message.GetDescriptor()->field(i);
    const std::string marker =
        fmt::format("<{}.{}>", message.GetDescriptor()->name(), field->name());
    const bool nests = field->message_type() == message.GetDescriptor();
    if (nests && is_nested) continue;
    if (field->message_type() != nullptr) {
      fill(field->is_repeated() ? *reflection.AddMessage(&message, field)
                                : *reflection.MutableMessage(&message, field),
           nests);
    } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_STRING && field->is_repeated()) {
      reflection.AddString(&message, field, marker);
    } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_STRING) {
      reflection.SetString(&message, field, marker);
    }
  }
  reflection.MutableUnknownFields(&message)->AddLengthDelimited(999, "<a later field>");
}

std::set<std::string> markers_in(const google::protobuf::Message& message) {
  const std::string text = message.ShortDebugString();
  std::set<std::string> found;
  for (auto at = text.find('<'); at != std::string::npos; at = text.find('<', at + 1))
    found.insert(text.substr(at + 1, text.find('>', at) - at - 1));
  return found;
}

const std::set<std::string> kPublicTexts{"Attempt.node",
                                         "Count.name",
                                         "Count.text",
                                         "DeviceRequest.kind",
                                         "DeviceRequest.model",
                                         "DeviceShare.id",
                                         "DeviceShare.kind",
                                         "ExecutorSpec.apart",
                                         "ExecutorSpec.together",
                                         "GroupSpec.after",
                                         "GroupSpec.apart",
                                         "GroupSpec.name",
                                         "GroupSpec.together",
                                         "Hold.by",
                                         "JobEvent.node",
                                         "JobSpec.name",
                                         "JobSpec.queue",
                                         "Resources.constraint",
                                         "Slot.node",
                                         "Training.framework",
                                         "User.name"};

pb::Envelope listing(bool finished, const std::string& search = "") {
  pb::Envelope request;
  request.mutable_list_jobs()->set_finished(finished);
  request.mutable_list_jobs()->set_limit(10);
  request.mutable_list_jobs()->set_search(search);
  return request;
}

using Privacy = SchedulerFixture;

TEST(PublicFields, AreTheOnlyTextsLeftOfAViewAndAnEvent) {
  pb::JobView view;
  pb::JobEvent event;
  fill(view);
  fill(event);
  core::keep_public(view);
  core::keep_public(event);
  std::set<std::string> left = markers_in(view);
  left.merge(markers_in(event));
  EXPECT_EQ(left, kPublicTexts);
}

TEST(PublicFields, AreAllThatTheStoreTellsAnotherUser) {
  core::Writes writes;
  pb::JobRecord& job = *core::put(writes).mutable_job();
  fill(job);
  job.set_id(1);
  job.mutable_user()->set_uid(kAlice.uid);
  job.mutable_spec()->mutable_groups(0)->set_count(2);
  pb::JobStatus& status = *core::put(writes).mutable_job_status();
  fill(status);
  status.set_id(1);
  status.set_state(pb::FAILED);
  pb::Task& task = *core::put(writes).mutable_task();
  fill(task);
  task.set_job(1);
  pb::JobEvents& events = *core::put(writes).mutable_job_events();
  fill(events);
  events.set_job(1);
  events.mutable_events(0)->set_sequence(1);
  pb::JobFiles& files = *core::put(writes).mutable_job_files();
  fill(files);
  files.set_job(1);
  MemoryStore store;
  store.commit(writes);

  std::vector<pb::Envelope> requests(3, listing(true));
  requests[1].mutable_show_job()->set_job(1);
  requests[1].mutable_show_job()->set_max_tasks(2);
  requests[1].mutable_show_job()->set_with_files(true);
  requests[2].mutable_read_events()->set_job(1);
  for (const pb::Envelope& request : requests) {
    const auto told = [&](const core::Caller& caller) {
      return markers_in(
          std::get<core::Send>(core::answer(store, core::Query{{}, caller, request})).envelope);
    };
    EXPECT_THAT(told(kBob), AllOf(Not(IsEmpty()), testing::IsSubsetOf(kPublicTexts)));
    EXPECT_THAT(told(kAlice), Not(testing::IsSubsetOf(kPublicTexts)));
    EXPECT_EQ(told(kAdmin), told(kAlice));
  }
}

TEST_F(Privacy, AViewSaysWhoseItIs) {
  join({"a"});
  const auto job = submit(gpu_job(kWhole));
  for (const core::Caller* caller : {&kAlice, &kAdmin, &kBob}) {
    for (const auto& view : {show(job, *caller), ask(listing(false), *caller).job_list().jobs(0)}) {
      EXPECT_EQ(view.own(), caller == &kAlice);
      EXPECT_EQ(view.details_hidden(), caller == &kBob);
      EXPECT_EQ(view.spec().groups(0).command().empty(), caller == &kBob);
    }
  }
}

TEST_F(Privacy, ASearchLooksOnlyAtWhatItsCallerMaySee) {
  join({"a"});
  submit(gpu_job(kWhole));
  cancel(submit(gpu_job(kWhole)));
  for (const bool finished : {false, true}) {
    EXPECT_THAT(ask(listing(finished, "/bin/"), kAlice).job_list().jobs(), SizeIs(1));
    EXPECT_THAT(ask(listing(finished, "/bin/"), kAdmin).job_list().jobs(), SizeIs(1));
    EXPECT_THAT(ask(listing(finished, "/bin/"), kBob).job_list().jobs(), IsEmpty());
    EXPECT_THAT(ask(listing(finished, "train"), kBob).job_list().jobs(), SizeIs(1));
  }
}

TEST_F(Privacy, AReasonTellsOfRoomButQuotesNoNoteAndNoBitstream) {
  pb::NodeStatus status = machine(2);
  status.mutable_devices(1)->set_kind("fpga");
  status.mutable_devices(1)->set_programmable(true);
  pb::Attribute& loaded = *status.mutable_devices(1)->add_attributes();
  loaded.set_key(std::string(core::kBitstreamNameAttribute));
  loaded.set_value("/secret.aocx");
  join({"a", status});
  const auto starting = submit(gpu_job(kWhole));
  pb::ContainerReport note;
  *note.mutable_assignment() = only(launches("a"));
  note.set_note("fetching the image secret");
  say("a", reporting(note));
  const auto waiting = submit(gpu_job(kWhole));
  pb::JobSpec spec = gpu_job(kWhole, 2);
  auto& request = *spec.mutable_groups(0)->mutable_resources()->mutable_devices(0);
  request.set_kind("fpga");
  request.set_bitstream("/secret.aocx");
  const auto programming = submit(spec);

  EXPECT_THAT(why(starting), HasSubstr("secret"));
  EXPECT_THAT(why(programming), HasSubstr("secret"));
  EXPECT_EQ(show(starting, kBob).status().reason(), "starting on a");
  EXPECT_THAT(show(waiting, kBob).status().reason(), AllOf(StartsWith("needs"), why(waiting)));
  EXPECT_THAT(show(programming, kBob).status().reason(), HasSubstr("waits for room"));
  pb::Envelope nodes;
  nodes.mutable_list_nodes();
  for (const pb::Envelope& asked : {listing(false), nodes}) {
    EXPECT_THAT(ask(asked, kAlice).DebugString(), HasSubstr("secret"));
    EXPECT_THAT(ask(asked, kBob).DebugString(), Not(HasSubstr("secret")));
  }
}

TEST_F(Privacy, OnlyTheOwnerAndAdminsLearnWhereATaskListens) {
  join({"a"});
  pb::JobSpec spec = gpu_job(kWhole);
  spec.mutable_groups(0)->set_listens(true);
  const auto job = submit(spec);
  std::vector<pb::Envelope> requests(5);
  requests[0].mutable_list_endpoints();
  requests[1].mutable_list_endpoints()->set_job(job);
  requests[2].mutable_list_endpoints()->set_name(show(job).endpoints(0).name());
  requests[3].mutable_list_nodes();
  requests[4].mutable_show_job()->set_job(job);
  requests[4].mutable_show_job()->set_max_tasks(1);
  for (const pb::Envelope& request : requests) {
    EXPECT_THAT(ask(request, kAlice).DebugString(), HasSubstr("port:"));
    EXPECT_THAT(ask(request, kAdmin).DebugString(), HasSubstr("port:"));
    EXPECT_THAT(ask(request, kBob).DebugString(), Not(HasSubstr("port:")));
  }
}

}  // namespace
}  // namespace berth::test
