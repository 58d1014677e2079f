# berth-scheduler --config scheduler.yaml
# Every key is optional, and is shown with its default. Relative paths start at this file's folder.

state_dir: /var/lib/berth/scheduler
socket: /var/lib/berth/berth.sock  # Every local user may connect.
# For other hosts, over TLS. 'berth cert init' makes the files.
# listen: 0.0.0.0:7470
# certificate: /var/lib/berth/authority/scheduler.pem
# revoked: /var/lib/berth/authority/revoked  # Default: beside the certificate.
# The web page, the JSON API and the metrics; see docs/http.md. 'http: false' turns them off.
# http:
#   listen: 127.0.0.1:7471           # Default: this with the default socket, else a free port there.
#   certificate: /etc/berth/web.pem  # With a key, for TLS, which any other address needs.
#   key: /etc/berth/web.key
max_pending_jobs: 100000           # Unfinished jobs of each user.
history_jobs: 10000                # Finished jobs to remember.
lost_after: 10m                    # A node silent for this long has its work given up.
log_level: info                    # info, warning or error
log_format: text                   # text or json

# 'berth reload' applies the keys below, which docs/sharing.md explains. Without them there is one queue.
max_reservations: 16               # Waiting jobs for which room is kept at a time.
preemption: false                  # Or true, or {grace: 30s}.
# default_queue: teaching
# queues:
#   research: {guarantee: {gpu: 24}, groups: [ml], weight: 2}
#   teaching: {guarantee: {gpu: 25%}, ceiling: {gpu: 50%}, user_limit: {gpu: 2}, max_priority: 0}
# resources:
#   scratch: {unit: Gi, minimum: 1, maximum: 2Ti}  # Nodes say how much they have.
#   licence: {total: 12}                           # The whole cluster's.
# profiles:
#   large: {gpu: 4, cpu: 32, memory: 200G}

# For training jobs; see docs/training.md.
ports: 20000-31999
domain: berth
# dns: 127.0.0.1:5353              # Answers for ROLE-INDEX.JOB.USER.DOMAIN. A change needs a restart.
# images: {pytorch: docker.io/pytorch/pytorch:latest}
