#pragma once

#include <memory>

#include "core/scheduler/api/api.hpp"
#include "core/scheduler/dispatch/dispatcher.hpp"

namespace berth::core {

/// The classes that make up the scheduler. Each is given only classes that are listed before it,
/// and can change only those that it is given without `const`.
struct SchedulerParts {
  explicit SchedulerParts(std::unique_ptr<PlacementPolicy> placement)
      : policy(std::move(placement)) {}
  SchedulerParts(const SchedulerParts&) = delete;
  SchedulerParts& operator=(const SchedulerParts&) = delete;

  // ---- What is known ----
  Transaction txn;
  ClusterState cluster{txn};
  JobTable jobs;
  NodeTable nodes{txn};
  Shares shares;
  WaitQueue queue;
  GivenUpAttempts given_up;
  Statistics statistics;
  std::unique_ptr<PlacementPolicy> policy;

  // ---- Changes to that, which keep what is derived from it true ----
  Allocator allocator{txn, nodes, shares, *policy};
  Backlog backlog{jobs, nodes, allocator, shares, queue};
  NodeSessions sessions{txn, allocator};
  JobEditor editor{txn, cluster, jobs, shares, allocator, backlog, sessions, *policy, statistics};

  // ---- The lives of jobs and nodes ----
  Endpoints endpoints{txn, cluster, jobs, nodes, sessions};
  Attempts attempts{txn,       cluster,  jobs,      nodes,    editor,
                    allocator, sessions, endpoints, given_up, statistics};
  Dependencies dependencies{txn, jobs, editor, given_up};
  Cancellation cancellation{txn, cluster, jobs, nodes, editor, sessions, attempts, given_up};
  Adoption adoption{txn, cluster, jobs, nodes, editor, allocator, attempts};
  LateResults late_results{txn,      cluster,  jobs,     nodes,        editor,      allocator,
                           sessions, attempts, given_up, dependencies, cancellation};
  ExecutorDispatcher executors{txn, cluster, jobs, nodes, editor, allocator, attempts};
  NodeMembership membership{txn,          cluster,  jobs,        nodes,     allocator,
                            backlog,      sessions, attempts,    executors, given_up,
                            dependencies, adoption, late_results};

  // ---- Who gets room ----
  ClusterView view{txn.now(), cluster, jobs, nodes, shares, allocator, queue};
  Placer placer{view, *policy};
  LimitOrder limits{view};
  NodeSearch search{nodes};
  Reserver reserver{txn, view, sessions, allocator, backlog, queue, limits, search};
  Preemptor preemptor{txn, view, editor, allocator, reserver, search};
  Dispatcher dispatcher{txn,      view,   queue,  editor,   allocator, backlog,
                        attempts, placer, limits, reserver, preemptor};

  // ---- Clients ----
  Shortages shortages{view};
  Explainer::Sources explanations{view, sessions, given_up, limits, shortages};
  RequestKeys request_keys{txn};
  ParkedRequests parked;
  Tokens tokens{txn};
  Submissions submissions{txn,          view,         cluster, editor,
                          dependencies, request_keys, parked,  statistics};
  Holds holds{txn, cluster, jobs, nodes, sessions, editor};
  Followers followers{txn, jobs, nodes, editor, sessions, parked};
  Listings listings{explanations, endpoints, statistics};
  Administration administration{txn, view, cluster, allocator, sessions, membership};
  Api api{cluster,
          {&txn, &submissions, &cancellation, &late_results, &holds, &followers, &listings,
           &administration, &tokens},
          parked};
};

}  // namespace berth::core
