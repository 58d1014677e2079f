# Served as /openapi.json. tests/http/ holds the routes and their answers against it.
openapi: 3.1.0
info:
  title: Berth
  version: set by the server
  description: >-
    Jobs, nodes, devices and queues of one Berth cluster. An answer has every property that its
    schema lists, with null for what is unknown. Later releases may add more. Times are in UTC.
    Bytes that are not UTF-8 come out as U+FFFD, unless
    `base64` is asked for. An unknown parameter or key is an error.
security:
  - token: []

paths:
  /healthz:
    get:
      operationId: health
      summary: Whether the scheduler answers
      security: []
      responses:
        "200": {$ref: "#/components/responses/Ok"}
        default: &failure {$ref: "#/components/responses/Failure"}
  /readyz:
    get:
      operationId: readiness
      summary: Whether it takes jobs, which it does not while its disk is full, and whether its store is sound
      security: []
      responses:
        "200": {$ref: "#/components/responses/Ok"}
        default: *failure
  /metrics:
    get:
      operationId: metrics
      summary: Prometheus metrics, at most a second old. They name no user, job or command
      security: []
      responses:
        "200": {description: The text format, content: {text/plain: {schema: {type: string}}}}
        default: *failure
  /openapi.json:
    get:
      operationId: description
      summary: This description
      security: []
      responses:
        "200": {description: OpenAPI 3.1, content: {application/json: {schema: {type: object}}}}
        default: *failure

  /api/v1:
    get:
      operationId: listRoutes
      summary: The routes that this scheduler has
      responses:
        "200":
          description: The routes
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Route"}}}}
        default: *failure
  /api/v1/status:
    get:
      operationId: status
      summary: The token's user, and the cluster's totals
      responses:
        "200": {description: The status, content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}}
        default: *failure
  /api/v1/map:
    get:
      operationId: map
      summary: Every node and device in brief, at most a second old
      parameters:
        - {name: If-None-Match, in: header, description: The ETag of an earlier answer, schema: {type: string}}
      responses:
        "200": {description: The map, content: {application/json: {schema: {$ref: "#/components/schemas/Map"}}}}
        "304": {description: It has not changed}
        default: *failure

  /api/v1/jobs:
    get:
      operationId: listJobs
      summary: One page of jobs, newest first, like `berth jobs`
      description: A page of a search ends after 5,000 jobs were looked at, so an empty one may have a `next_before`.
      parameters:
        - {name: finished, in: query, description: The history instead of the unfinished jobs, schema: {type: boolean}}
        - {name: search, in: query, description: "Each word is the id, or a part of the name, user, queue or command", schema: {type: string}}
        - {name: state, in: query, description: "States, with commas between them", schema: {type: string}}
        - {name: queue, in: query, schema: {type: string}}
        - {name: own, in: query, description: Only those of the token's user, schema: {type: boolean}}
        - {name: name, in: query, description: The whole name, schema: {type: string}}
        - {name: before, in: query, description: The last page's `next_before`, schema: {type: integer, minimum: 0}}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 50}}
      responses:
        "200": {description: The page, content: {application/json: {schema: {$ref: "#/components/schemas/JobPage"}}}}
        default: *failure
    post:
      operationId: submitJob
      summary: Submits a job, like `berth submit -f`
      parameters:
        - {name: dry_run, in: query, description: Only check it and show it as understood, schema: {type: boolean}}
        - $ref: "#/components/parameters/QueueAnyway"
        - $ref: "#/components/parameters/IdempotencyKey"
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/JobFile"}
            example: {name: hello, gpu: 1, command: [nvidia-smi, -L]}
      responses:
        "200": {description: A dry run, content: {application/json: {schema: {$ref: "#/components/schemas/DryRun"}}}}
        "201": {$ref: "#/components/responses/Submitted"}
        default: *failure
  /api/v1/jobs/{job}:
    parameters: &job
      - {name: job, in: path, required: true, description: Its id, schema: {type: integer}}
    get:
      operationId: showJob
      summary: A job and a page of its tasks, like `berth show`
      parameters:
        - {name: skip_tasks, in: query, schema: {type: integer, minimum: 0}}
        - {name: max_tasks, in: query, schema: {type: integer, minimum: 0, maximum: 1000, default: 100}}
      responses:
        "200": {description: The job, content: {application/json: {schema: {$ref: "#/components/schemas/Job"}}}}
        default: *failure
  /api/v1/jobs/{job}/why:
    parameters: *job
    get:
      operationId: explainJob
      summary: Why a job waits or how it ended, like `berth why`
      responses:
        "200": {description: The reason, content: {application/json: {schema: {$ref: "#/components/schemas/Why"}}}}
        default: *failure
  /api/v1/jobs/{job}/events:
    parameters: *job
    get:
      operationId: readEvents
      summary: One page of a job's events, like `berth events`
      parameters:
        - {name: after, in: query, description: The last page's `next`, schema: {type: integer, minimum: 0}}
        - $ref: "#/components/parameters/Follow"
      responses:
        "200": {description: The page, content: {application/json: {schema: {$ref: "#/components/schemas/EventPage"}}}}
        default: *failure
  /api/v1/jobs/{job}/logs:
    parameters: *job
    get:
      operationId: readLogs
      summary: The next part of an attempt's output, like `berth logs`. For the job's owner and admins
      parameters:
        - &group {name: group, in: query, description: "A stage or role (default: the first)", schema: {type: string}}
        - &index {name: index, in: query, description: "The task's (default: the first)", schema: {type: integer, minimum: 0}}
        - &attempt {name: attempt, in: query, schema: {type: integer, minimum: 1, default: 1}}
        - &stdout_offset {name: stdout_offset, in: query, description: As in the last answer, schema: {type: integer, minimum: 0}}
        - &stderr_offset {name: stderr_offset, in: query, description: As in the last answer, schema: {type: integer, minimum: 0}}
        - &base64 {name: base64, in: query, description: "Both streams in Base64, for output that is not text", schema: {type: boolean}}
        - &skip_cuts {name: skip_cuts, in: query, description: "Go past bytes that the node has not kept, in place of answering 410", schema: {type: boolean}}
        - $ref: "#/components/parameters/Follow"
      responses:
        "200": {description: The part, content: {application/json: {schema: {$ref: "#/components/schemas/Output"}}}}
        default: *failure
  /api/v1/jobs/{job}/files:
    parameters: *job
    get:
      operationId: listFiles
      summary: The files that a task has left, like `berth fetch --list`. For the job's owner and admins
      parameters:
        - *group
        - *index
        - &attempt_with_files {name: attempt, in: query, description: "Default: the newest that has left files", schema: {type: integer, minimum: 1}}
        - {name: position, in: query, description: The last answer's `next_position`, schema: {type: integer, minimum: 0}}
      responses:
        "200": {description: A page, content: {application/json: {schema: {$ref: "#/components/schemas/FilePage"}}}}
        default: *failure
    delete:
      operationId: removeFiles
      summary: Removes one attempt's files from its node for good, like `berth fetch --discard`. For the job's owner and admins
      parameters: [*group, *index, *attempt_with_files]
      responses:
        "200":
          description: They are gone, or were already
          content: {application/json: {schema: {type: object, properties: {attempt: {type: integer}}}}}
        default: *failure
  /api/v1/jobs/{job}/file:
    parameters: *job
    get:
      operationId: readFile
      summary: One of those files, whole. For the job's owner and admins
      parameters:
        - *group
        - *index
        - *attempt_with_files
        - {name: path, in: query, required: true, description: 'As in the listing, where a name that is not UTF-8 has \xNN for some bytes', schema: {type: string}}
      responses:
        "200": {description: Its bytes, content: {application/octet-stream: {schema: {type: string}}}}
        default: *failure
  /api/v1/jobs/{job}/input:
    parameters: *job
    post:
      operationId: sendInput
      summary: Gives input to a job that has `input` or `terminal`, like `berth run`. For its owner
      description: >-
        It waits up to 20 seconds for the attempt to start and to have room. Each attempt has an input
        of its own, which begins at offset 0 and is open until it is closed.
      parameters: [*attempt]
      requestBody: &input
        content: {application/json: {schema: {$ref: "#/components/schemas/Input"}}}
      responses: &input_taken
        "200": {description: How far it came, content: {application/json: {schema: {$ref: "#/components/schemas/InputTaken"}}}}
        default: *failure
  /api/v1/jobs/{job}/exec:
    parameters: *job
    post:
      operationId: startSession
      summary: Runs a command inside a running task, like `berth exec`. For the job's owner
      description: >-
        The session lasts until it is deleted or its task ends. A task runs at most 16 at once, and keeps the
        output of the last 16 that have ended. Until the task runs, the answer is 503.
      parameters:
        - {name: group, in: query, description: Needed if the job has several stages or roles, schema: {type: string}}
        - {name: index, in: query, description: Needed if there are several tasks, schema: {type: integer, minimum: 0}}
        - {name: Idempotency-Key, in: header, description: "A repeat gets the same session, and starts nothing", schema: {type: string}}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              allOf: [{$ref: "#/components/schemas/Command"}, {$ref: "#/components/schemas/Console"}]
            example: {command: [nvidia-smi]}
      responses:
        "201":
          description: It has started
          content: {application/json: {schema: {type: object, properties: {id: {type: string}}}}}
        default: *failure
  /api/v1/sessions/{session}/output:
    parameters: &session
      - {name: session, in: path, required: true, description: Its id, schema: {type: string}}
    get:
      operationId: readSessionOutput
      summary: The next part of a session's output, and in the end its exit code
      parameters: [*stdout_offset, *stderr_offset, *base64, *skip_cuts, {$ref: "#/components/parameters/Follow"}]
      responses:
        "200":
          description: The part
          content:
            application/json:
              schema:
                allOf:
                  - $ref: "#/components/schemas/Output"
                  - type: object
                    properties:
                      exit_code: {type: [integer, "null"], description: Null while it runs and if its task ended first}
        default: *failure
  /api/v1/sessions/{session}/input:
    parameters: *session
    post:
      operationId: sendSessionInput
      summary: Gives input to a session that has `input` or `terminal`. It waits up to 20 seconds for room
      requestBody: *input
      responses: *input_taken
  /api/v1/sessions/{session}/signal:
    parameters: *session
    post:
      operationId: signalSession
      summary: Sends a signal to a session's process group
      requestBody:
        content:
          application/json:
            schema: {type: object, properties: {signal: {type: integer, minimum: 1, maximum: 64, default: 2}}}
      responses: &order_given
        "200":
          description: Whether it had ended already
          content: {application/json: {schema: {type: object, properties: {ended: {type: boolean}}}}}
        default: *failure
  /api/v1/sessions/{session}:
    parameters: *session
    delete:
      operationId: endSession
      summary: Hangs up on what is left of a session, with SIGHUP, and removes its output
      responses: *order_given
  /api/v1/jobs/{job}/tasks:
    parameters: *job
    post:
      operationId: feedPool
      summary: Adds tasks to a job that has `pool`, all or none. For its owner
      parameters:
        - $ref: "#/components/parameters/IdempotencyKey"
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                tasks: {type: array, items: {$ref: "#/components/schemas/Command"}}
                close: {type: boolean, description: "It takes none after these, and ends when they have"}
      responses:
        "200":
          description: The tasks are stored, with the indices from this one on
          content: {application/json: {schema: {type: object, properties: {first_index: {type: integer}}}}}
        default: *failure
  /api/v1/jobs/{job}/cancel:
    parameters: *job
    post:
      operationId: cancelJob
      summary: Cancels a job. For its owner and admins
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                kill: {type: boolean, description: With no grace period}
                interrupt: {type: boolean, description: "As by Ctrl-C: with SIGINT, and no kill"}
      responses: &job_summary
        "200": {description: The job, content: {application/json: {schema: {$ref: "#/components/schemas/JobSummary"}}}}
        default: *failure
  /api/v1/jobs/{job}/hold:
    parameters: *job
    post:
      operationId: holdJob
      summary: Starts no more of a job's tasks. For its owner and admins
      responses: *job_summary
  /api/v1/jobs/{job}/release:
    parameters: *job
    post:
      operationId: releaseJob
      summary: Lets a held job go on. Its owner may lift only their own hold
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties: {force: {type: boolean, description: Although some node has yet to say what it runs}}
      responses: *job_summary
  /api/v1/jobs/{job}/rerun:
    parameters: *job
    post:
      operationId: rerunJob
      summary: Submits a job again, as the token's user. For its owner and admins
      parameters:
        - $ref: "#/components/parameters/QueueAnyway"
        - $ref: "#/components/parameters/IdempotencyKey"
      responses:
        "201": {$ref: "#/components/responses/Submitted"}
        default: *failure
  /api/v1/endpoints:
    get:
      operationId: listEndpoints
      summary: The running tasks that have a port, like `berth endpoints`
      parameters:
        - {name: job, in: query, schema: {type: integer, minimum: 0}}
        - {name: name, in: query, description: A task's or a role's, schema: {type: string}}
      responses:
        "200":
          description: The endpoints
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Endpoint"}}}}
        default: *failure

  /api/v1/nodes:
    get:
      operationId: listNodes
      summary: Like `berth nodes`
      responses:
        "200":
          description: The nodes
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Node"}}}}
        default: *failure
  /api/v1/nodes/{node}:
    parameters: &node
      - {name: node, in: path, required: true, description: Its name, schema: {type: string}}
    get:
      operationId: showNode
      summary: A node with its devices, links, containers, usage and incidents
      responses:
        "200": {description: The node, content: {application/json: {schema: {$ref: "#/components/schemas/NodeDetails"}}}}
        default: *failure
    delete:
      operationId: removeNode
      summary: Forgets a node that is offline for good. For admins
      parameters:
        - {name: force, in: query, description: Declare its containers lost now, schema: {type: boolean}}
      responses:
        "200":
          description: Its name
          content: {application/json: {schema: {type: object, properties: {removed: {type: string}}}}}
        default: *failure
  /api/v1/nodes/{node}/topology:
    parameters: *node
    get:
      operationId: showTopology
      summary: Like `berth topology`
      responses:
        "200": {description: The links, content: {application/json: {schema: {$ref: "#/components/schemas/Topology"}}}}
        default: *failure
  /api/v1/nodes/{node}/drain:
    parameters: *node
    post:
      operationId: drainNode
      summary: Gives a node or one device no new work. For admins
      requestBody:
        content:
          application/json:
            schema: {type: object, properties: {device: {type: string}, reason: {type: string}}}
      responses: &changed_node
        "200": {description: The node, content: {application/json: {schema: {$ref: "#/components/schemas/Node"}}}}
        default: *failure
  /api/v1/nodes/{node}/resume:
    parameters: *node
    post:
      operationId: resumeNode
      summary: Puts a node or one device back in service. For admins
      requestBody:
        content: {application/json: {schema: {type: object, properties: {device: {type: string}}}}}
      responses: *changed_node
  /api/v1/nodes/{node}/labels:
    parameters: *node
    post:
      operationId: labelNode
      summary: Sets and removes a node's labels. For admins
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                set: {type: object, additionalProperties: {type: string}}
                remove: {type: array, items: {type: string}}
      responses: *changed_node
  /api/v1/devices:
    get:
      operationId: listDevices
      summary: Like `berth devices`
      responses:
        "200":
          description: The devices
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Device"}}}}
        default: *failure
  /api/v1/queues:
    get:
      operationId: listQueues
      summary: Like `berth queues`
      responses:
        "200":
          description: The queues
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Queue"}}}}
        default: *failure
  /api/v1/usage:
    get:
      operationId: listUsage
      summary: Like `berth usage`
      parameters:
        - {name: by, in: query, description: "(default: both)", schema: {type: string, enum: [user, queue]}}
      responses:
        "200":
          description: The hours
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Usage"}}}}
        default: *failure

  /api/v1/reload:
    post:
      operationId: reload
      summary: Reads the scheduler's configuration again. For admins
      responses:
        "200":
          description: It is in force
          content: {application/json: {schema: {type: object, properties: {notices: &texts {type: array, items: {type: string}}}}}}
        default: *failure
  /api/v1/backup:
    post:
      operationId: backUp
      summary: Copies the store to a new folder. For admins of the scheduler's host
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object, required: [folder], properties: {folder: {type: string, description: An absolute path}}}
      responses:
        "200":
          description: It is written
          content: {application/json: {schema: {type: object, properties: {folder: {type: string}}}}}
        default: *failure
  /api/v1/tokens:
    get:
      operationId: listTokens
      summary: The user's tokens or, for an admin, everyone's. Only `berth token` makes one
      responses:
        "200":
          description: The tokens, without their secrets
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Token"}}}}
        default: *failure
  /api/v1/tokens/{token}:
    parameters:
      - {name: token, in: path, required: true, description: Its id, schema: {type: string}}
    delete:
      operationId: revokeToken
      summary: Revokes a token. For its user and admins
      responses:
        "200": {description: The token, content: {application/json: {schema: {$ref: "#/components/schemas/Token"}}}}
        default: *failure

components:
  securitySchemes:
    token: {type: http, scheme: bearer, description: From `berth token`. It has the rights of the user who made it.}

  parameters:
    Follow:
      name: follow
      in: query
      description: Wait up to 20 seconds for something new. If nothing comes the answer is empty
      schema: {type: boolean}
    QueueAnyway: {name: queue_anyway, in: query, description: Even if no known node could hold it, schema: {type: boolean}}
    IdempotencyKey:
      name: Idempotency-Key
      in: header
      description: A repeat with the same key within 15 minutes adds nothing, and gets the first answer
      schema: {type: string, maxLength: 128}

  responses:
    Ok: {description: The word ok, content: {text/plain: {schema: {type: string}}}}
    Submitted:
      description: The job is stored
      headers: {Location: {schema: {type: string}}}
      content: {application/json: {schema: {type: object, properties: {id: {type: integer}, notices: *texts}}}}
    Failure:
      description: >-
        400, 405 and 415 invalid; 401 unauthenticated; 403 denied; 404 not_found; 410 output_gone;
        413 and 429 limit; 422 never_fits; 500 internal; 503 unavailable, when asking again may work;
        507 disk_full; and from /readyz, 503 disk_full or store_damaged
      content: {application/json: {schema: {$ref: "#/components/schemas/Failure"}}}

  schemas:
    Failure:
      type: object
      properties:
        error:
          type: object
          properties:
            code:
              enum: [invalid, unauthenticated, denied, not_found, output_gone, limit, never_fits, internal, unavailable, disk_full, store_damaged]
            message: &text {type: string}

    Route:
      type: object
      properties: {method: *text, path: *text, parameters: *texts}

    Status:
      type: object
      description: The totals are since the scheduler started.
      properties:
        version: *text
        cluster_id: *text
        user: *text
        admin: &flag {type: boolean}
        disk_full: *flag
        store_damage: {type: [string, "null"], description: "What is wrong with the scheduler's store, if anything"}
        nodes: &count {type: integer}
        nodes_online: *count
        jobs_pending: *count
        jobs_running: *count
        jobs_submitted: *count
        jobs_ended: {type: object, description: By state, additionalProperties: *count}

    State: {enum: [pending, running, succeeded, failed, cancelled, lost]}
    NodeState: {enum: [online, starting, draining, drained, closed, offline]}

    JobFile:
      type: object
      description: >-
        The keys of a job file, of which these are the commonest. Paths are absolute. Unless it says
        otherwise, the job starts in / with only PATH, HOME, USER and LOGNAME.
      additionalProperties: true
      properties:
        name: *text
        command: &command {type: [array, string], items: *text, description: "A program and its arguments, or a script for /bin/sh"}
        gpu: {type: number, description: "A share of one, or a whole number"}
        fpga: &number {type: number}
        cpu: *number
        memory: {type: string, examples: [4G]}
        array: {type: string, examples: [0-499]}
        working_dir: *text
        env: &env {type: object, additionalProperties: *text}
        image: *text
        queue: *text
        priority: *count
        retries: *count
        time_limit: {type: string, examples: [2h]}
        hold: *flag
        files:
          type: array
          description: "Put into each task's own working folder: up to 8 MiB, in 2,000 files. Stages and roles take it too"
          items:
            type: object
            properties:
              name: {type: string, examples: [data/input.csv]}
              text: *text
              base64: &encoded {type: string, contentEncoding: base64, description: In place of `text`}
              executable: *flag
        input: &wants_input {type: boolean, description: "It reads what is sent to its `/input`, and not /dev/null"}
        terminal: &window {$ref: "#/components/schemas/Window"}
        executors: {type: object, description: "Room that is held for its tasks", examples: [{count: 2, gpu: 1}]}
        pool:
          type: object
          description: It has no command, and stays open for what is sent to its `/tasks`
          properties: {idle_limit: {type: string, default: 10m, description: It closes after this long with nothing to run}}

    Window:
      type: object
      description: The size of a terminal, which takes input and whose output is the stdout
      properties:
        rows: {type: integer, minimum: 1, maximum: 65535, default: 24}
        columns: {type: integer, minimum: 1, maximum: 65535, default: 80}

    Command:
      type: object
      required: [command]
      properties: {command: *command, env: *env}

    Console:
      type: object
      properties: {input: *wants_input, terminal: *window}

    Input:
      type: object
      properties:
        offset: {type: integer, description: "Of these bytes in the whole input, so that a repeat adds nothing. Without it they go at the end"}
        text: *text
        base64: *encoded
        close: {type: boolean, description: The input ends after them}
        terminal: *window

    InputTaken:
      type: object
      properties:
        taken: {type: boolean, description: "If neither this nor `ended`, the time ran out: send the rest from `offset`"}
        offset: {type: [integer, "null"], description: "Where the part of these bytes that was taken ends. Null if the request had none, and nothing was sent"}
        ended: {type: boolean, description: It reads no more}
        no_such_attempt: {type: boolean, description: Nor will there be one}

    DryRun:
      type: object
      properties:
        spec: &spec {type: object, description: In the keys of a job file}
        notices: *texts

    Resources:
      type: object
      description: Further wishes, such as `gpu_model` and `fpga_model`, are added in the keys of a job file.
      additionalProperties: true
      properties:
        cpu: *number
        memory_bytes: &count_or_null {type: [integer, "null"]}
        devices: &amounts {type: object, additionalProperties: *number}

    Shares:
      type: array
      items: {type: object, properties: {id: *text, kind: *text, share: *number}}

    End:
      type: [object, "null"]
      description: How it ended. Only for its owner and admins.
      properties:
        cause:
          enum: [exited, signalled, timed_out, out_of_memory, killed_by_node, start_failed, refused, lost, cancelled,
                 dependency_failed, preempted, stopped_with_gang, training_ended, image_changed]
        plain: {type: boolean, description: The reason only repeats the exit code}

    JobSummary:
      type: object
      properties:
        id: *count
        name: *text
        user: *text
        uid: *count_or_null
        state: &state {$ref: "#/components/schemas/State"}
        exit_code: *count_or_null
        reason: {type: string, description: Why it waits or how it ended}
        end: &end {$ref: "#/components/schemas/End"}
        held: *flag
        has_files: {type: boolean, description: Some attempt has left files}
        has_cut_output: {type: boolean, description: A part of some attempt's output is not kept}
        queue: *text
        priority: *count
        command: *texts
        resources: &resources {$ref: "#/components/schemas/Resources"}
        submitted_at: &time {type: [string, "null"], format: date-time}
        started_at: *time
        ended_at: *time
        task_counts:
          type: object
          properties: {total: *count, pending: *count, running: *count, succeeded: *count, failed: *count, cancelled: *count, lost: *count}

    JobPage:
      type: object
      properties:
        jobs: {type: array, items: {$ref: "#/components/schemas/JobSummary"}}
        next_before: {type: [integer, "null"], description: Null on the last page}

    Job:
      allOf:
        - $ref: "#/components/schemas/JobSummary"
        - type: object
          properties:
            working_dir: *text
            retries: *count
            time_limit_ms: *count_or_null
            environment: {type: [array, "null"], items: *text, description: Only for its owner and admins}
            gang: *flag
            framework: &text_or_null {type: [string, "null"]}
            input_path: *text_or_null
            checkpoint_path: *text_or_null
            saved_model_path: *text_or_null
            endpoints: {type: array, items: {$ref: "#/components/schemas/Endpoint"}}
            links: {type: object, description: "TensorBoard and quick links, by label", additionalProperties: *text}
            spec: *spec
            after_ok: &ids {type: array, items: *count}
            after_any: *ids
            groups:
              type: array
              items:
                type: object
                properties: {name: *text, tasks: *count, command: *texts, resources: *resources, after: *texts, barrier: *flag}
            executors:
              type: array
              items:
                type: object
                properties: {index: *count, node: *text, devices: &shares {$ref: "#/components/schemas/Shares"}, since: *time}
            tasks: {type: array, items: {$ref: "#/components/schemas/Task"}}

    Attempt:
      type: object
      properties:
        exit_code: *count_or_null
        reason: *text
        end: *end
        node: *text_or_null
        pid: *count_or_null
        cgroup: *text_or_null
        devices: *shares
        executor: *count_or_null
        evicted: *flag
        image_digest: *text_or_null
        bitstream_sha256: *text_or_null
        files: {type: integer, description: "How many it has left, counted up to 10,000"}
        output_cut: {type: integer, description: The bytes of its output that are not kept}
        started_at: *time
        ended_at: *time

    Task:
      description: With the properties of its current attempt.
      allOf:
        - $ref: "#/components/schemas/Attempt"
        - type: object
          properties:
            group: *text
            index: *count
            state: *state
            attempts: {type: array, items: {$ref: "#/components/schemas/Attempt"}}

    Why:
      type: object
      properties:
        id: *count
        state: *state
        reason: *text
        never: {type: boolean, description: It cannot start unless the cluster or its configuration changes}
        expected_at: *time

    Event:
      type: object
      properties:
        sequence: *count
        at: *time
        kind:
          enum: [submitted, task_assigned, task_started, task_retrying, task_ended, task_returned, executor_added, executor_removed,
                 held, released, cancelling, closed, ended]
        group: *text_or_null
        index: *count_or_null
        attempt: *count_or_null
        node: *text_or_null
        state: {type: [string, "null"], description: "The task's or, with no index, the job's"}
        exit_code: *count_or_null
        reason: *text
        end: *end

    EventPage:
      type: object
      properties:
        events: {type: array, items: {$ref: "#/components/schemas/Event"}}
        next: {type: integer, description: The `after` of the next request}
        more: &more {type: boolean, description: More is there already}
        ended: &ended {type: boolean, description: "Nothing follows, ever"}

    Output:
      type: object
      properties:
        stdout: *text
        stderr: *text
        stdout_offset: &offset {type: integer, description: "In bytes, for the next request"}
        stderr_offset: *offset
        skipped: {type: integer, description: "With `skip_cuts`, the bytes before these that are not kept"}
        more: *more
        ended: *ended
        no_such_attempt: {type: boolean, description: "It has not begun and, with `follow`, never will"}

    FilePage:
      type: object
      properties:
        attempt: *count
        files:
          type: array
          items:
            type: object
            properties: {path: *text, size: *count, executable: *flag, link: *text_or_null, modified_at: *time}
        unreadable: {type: array, items: *text, description: "What is left out, and why"}
        next_position: {type: [integer, "null"], description: Null on the last page}

    Endpoint:
      type: object
      properties: {name: *text, job: *count, role: *text, index: *count, node: *text, host: *text, port: *count}

    Drain:
      type: [object, "null"]
      properties: {reason: *text, by: *text, since: *time}

    Node:
      type: object
      properties:
        name: *text
        state: &node_state {$ref: "#/components/schemas/NodeState"}
        drain: &drain {$ref: "#/components/schemas/Drain"}
        cpu: *number
        free_cpu: *number
        memory_bytes: *count
        free_memory_bytes: *count
        devices: &totals
          type: object
          description: By kind
          additionalProperties: {type: object, properties: {total: *number, free: *number}}
        left_out:
          type: array
          description: The devices that it knows of and does not offer
          items: {type: object, properties: {id: *text, kind: *text, model: *text_or_null, reason: *text}}
        resources: *totals
        attributes: &attributes {type: object, additionalProperties: {type: [string, array], items: *text}}
        labels: *attributes
        reserved_for: *ids
        containers: *count
        isolation: {enum: [cgroup-v2, cgroup-v1, "off"]}
        runs_images: *flag
        why_no_images: *text_or_null
        rule_repairs: *count
        warnings: *texts

    NodeDetails:
      allOf:
        - $ref: "#/components/schemas/Node"
        - type: object
          properties:
            recoveries: {type: integer, description: Starts of its manager that found containers}
            disk_full: *flag
            device_list: {type: array, items: {$ref: "#/components/schemas/Device"}}
            links: &links {type: array, items: {$ref: "#/components/schemas/Link"}}
            container_list:
              type: array
              description: The executors first
              items:
                type: object
                properties:
                  container: *text
                  job: *count
                  index: *count
                  user: *text
                  is_executor: *flag
                  in_executor: *flag
                  cpu: *number
                  memory_bytes: *count_or_null
                  devices: *shares
            usage:
              type: array
              description: "In percent, over the last hour, oldest first"
              items:
                type: object
                properties: {at: *time, devices_held: *count, cpu_held: *count, utilization: *count_or_null}
            incidents:
              type: array
              description: "The latest, oldest first"
              items: {type: object, properties: {kind: {enum: [recovery, rule_repair]}, at: *time, text: *text}}

    Device:
      type: object
      properties:
        node: *text
        id: *text
        kind: *text
        model: *text_or_null
        paths: *texts
        healthy: *flag
        reason: {type: [string, "null"], description: Why it takes no work}
        reason_from_node: {type: boolean, description: The reason is only that its node takes no work}
        let_go: {type: boolean, description: "It is drained, and Berth does not have it open"}
        whole_only: {type: boolean, description: It is not given out in shares}
        memory_limit:
          enum: [none, warned, watched, driver]
          description: What keeps a task with a share to that share of its memory
        memory_limit_reason: {type: [string, "null"], description: Why there is no better limit}
        stand_in: *flag
        plugin: *text
        index: *count_or_null
        minor: *count_or_null
        bus_id: *text_or_null
        memory_mib: *count_or_null
        utilization: &percent {type: [number, "null"], description: In percent}
        memory_used_mib: *count_or_null
        temperature: &number_or_null {type: [number, "null"]}
        power_watts: *number_or_null
        address: *text
        numa_node: *count_or_null
        cpu_affinity: *text_or_null
        parent: *text_or_null
        divided: *flag
        programmable: *flag
        image: &image {type: [string, "null"], description: The SHA-256 of what an FPGA has loaded}
        attributes: {type: object, additionalProperties: *text}
        outside:
          type: array
          description: Processes outside Berth that use it
          items: {type: object, properties: {pid: *count, program: *text_or_null, harmless: *flag}}
        free: *number
        drain: *drain
        owners:
          type: array
          items:
            type: object
            properties: {job: *count, index: *count, container: *text, user: *text, share: *number, is_executor: *flag, in_executor: *flag}

    Link:
      type: object
      properties: {a: *text, b: *text, link: {type: string, examples: [NV12, PIX, SYS]}}

    Topology:
      type: object
      properties:
        node: *text
        devices:
          type: array
          items:
            type: object
            properties: {id: *text, kind: *text, model: *text_or_null, numa_node: *count_or_null, cpu_affinity: *text_or_null}
        links: *links

    Map:
      type: object
      properties:
        nodes:
          type: array
          items:
            type: object
            properties:
              name: *text
              state: *node_state
              cpu: *number
              free_cpu: *number
              warnings: *count
              devices: {type: array, items: {$ref: "#/components/schemas/MapDevice"}}

    MapDevice:
      type: object
      description: A card that is divided is left out, since only its parts are offered.
      properties:
        id: *text
        kind: *text
        model: *text_or_null
        stand_in: *flag
        healthy: *flag
        drained: *flag
        reason: {type: [string, "null"], description: "Why it is unhealthy, withheld or drained"}
        utilization: {type: [integer, "null"], description: In percent. Null while its node is offline}
        image: *image
        image_name: *text_or_null
        owners:
          type: array
          description: "The shares add up to at most 1, since an executor stands for the tasks in it"
          items: {type: object, properties: {job: *count, user: *text, share: *number, executor: *flag}}

    Queue:
      type: object
      description: The amounts are by resource, and memory is in bytes.
      properties:
        name: *text
        configured: *flag
        open: {type: boolean, description: To the token's user}
        jobs: *count
        weight: *count
        held: *amounts
        guarantee: *amounts
        ceiling: *amounts
        user_limit: *amounts

    Usage:
      type: object
      properties: {user: *text_or_null, queue: *text_or_null, hours: *amounts}

    Token:
      type: object
      properties: {id: *text, name: *text, user: *text, admin: *flag, created_at: *time, expires_at: *time}
