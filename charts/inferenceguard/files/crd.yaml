# Written by scripts/generate. Edit the source, not this file.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: inferenceguards.inferenceguard.io
  labels:
    gateway.networking.k8s.io/policy: Direct
spec:
  group: inferenceguard.io
  scope: Namespaced
  names:
    kind: InferenceGuard
    plural: inferenceguards
    singular: inferenceguard
    shortNames:
    - ig
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Mode
      type: string
      jsonPath: .spec.mode
      priority: 0
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
      priority: 0
    - name: Replicas
      type: integer
      jsonPath: .status.readyReplicas
      priority: 0
    - name: Context
      type: integer
      jsonPath: .status.contextLength
      priority: 0
    - name: Counting
      type: string
      jsonPath: .status.conditions[?(@.type=="Counting")].reason
      priority: 0
    - name: Healthy
      type: string
      jsonPath: .status.conditions[?(@.type=="Healthy")].status
      priority: 0
    - name: Address
      type: string
      jsonPath: .status.address
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    schema:
      openAPIV3Schema:
        description: 'Guards a model server: checks token budgets, and turns silent failures into retries or errors.'
        type: object
        required:
        - spec
        properties:
          spec:
            required:
            - backend
            type: object
            x-kubernetes-validations:
            - message: 'give targetRefs or hostnames, not both: on your own gateway, the route chooses the hosts'
              rule: '!has(self.targetRefs) || size(self.targetRefs) == 0 || !has(self.hostnames) || size(self.hostnames) ==
                0'
            properties:
              backend:
                type: object
                description: The model server.
                x-kubernetes-validations:
                - message: give one of service and inferencePool
                  rule: has(self.service) != has(self.inferencePool)
                properties:
                  service:
                    required:
                    - name
                    - port
                    type: object
                    description: The Service in front of the model's replicas.
                    properties:
                      name:
                        description: The Service's name, in the guard's namespace.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      port:
                        description: The Service's port.
                        maximum: 65535
                        minimum: 1
                        type: integer
                  inferencePool:
                    required:
                    - name
                    type: object
                    description: 'In place of service: the InferencePool of the replicas. Its endpoint picker then chooses
                      among the sound ones.'
                    properties:
                      name:
                        description: The InferencePool's name, in the guard's namespace.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                  apiKeySecretRef:
                    required:
                    - name
                    type: object
                    description: The engine's API key, for the guard's own questions to it. It is never added to a client's
                      request.
                    properties:
                      name:
                        description: The Secret's name, in the guard's namespace.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      key:
                        default: api-key
                        description: The key within the Secret.
                        maxLength: 253
                        minLength: 1
                        type: string
                  tls:
                    type: object
                    description: Speak TLS to the replicas, and verify their certificates. `{}` trusts the system's authorities.
                    properties:
                      caSecretRef:
                        required:
                        - name
                        type: object
                        description: 'The authorities of the replicas'' certificates, in PEM. The Secret needs the label `inferenceguard.io/api-key:
                          "true"`. Left out, the system''s authorities are trusted.'
                        properties:
                          name:
                            description: The Secret's name, in the guard's namespace.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                          key:
                            default: ca.crt
                            description: The key within the Secret.
                            maxLength: 253
                            minLength: 1
                            type: string
                      serverName:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: The name that every replica's certificate must bear, which is also sent as SNI. Left
                          out, it is `NAME.NAMESPACE.svc`, after the Service or the pool.
                  pickerTls:
                    type: object
                    description: Verify the endpoint picker's certificate. Left out, any is taken, since llm-d's makes its
                      own.
                    properties:
                      caSecretRef:
                        required:
                        - name
                        type: object
                        description: As in `tls`.
                        properties:
                          name:
                            description: The Secret's name, in the guard's namespace.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                          key:
                            default: ca.crt
                            description: The key within the Secret.
                            maxLength: 253
                            minLength: 1
                            type: string
                      serverName:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                        description: Left out, it is `NAME.NAMESPACE.svc`, after the picker's Service.
                  extraPaths:
                    description: More engine paths to let through, unjudged. /metrics matches exactly, and /custom/* matches
                      as a prefix.
                    maxItems: 32
                    type: array
                    items:
                      maxLength: 256
                      pattern: ^/[-A-Za-z0-9._~/:]*\*?$
                      type: string
              hostnames:
                description: The hosts on the bundled gateway that reach this guard. Empty means any host, chosen by the request's
                  model.
                maxItems: 16
                type: array
                items:
                  maxLength: 253
                  pattern: ^(\*\.)?[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                  type: string
              targetRefs:
                description: 'In place of hostnames: HTTPRoutes on your own Envoy Gateway, Istio or kgateway, to attach the
                  guard to.'
                maxItems: 16
                type: array
                items:
                  required:
                  - name
                  type: object
                  properties:
                    group:
                      default: gateway.networking.k8s.io
                      description: The API group of the route.
                      type: string
                      enum:
                      - gateway.networking.k8s.io
                    kind:
                      default: HTTPRoute
                      description: The kind of the route.
                      type: string
                      enum:
                      - HTTPRoute
                    name:
                      description: A route in the guard's namespace.
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      type: string
                    sectionName:
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      type: string
                      description: 'The name of one of the route''s rules. Left out: all of them.'
              model:
                type: object
                default: {}
                description: What the engine serves. Whatever is left out is asked of the engine.
                properties:
                  names:
                    description: The values of `model` that clients send.
                    maxItems: 64
                    type: array
                    items:
                      maxLength: 256
                      minLength: 1
                      type: string
                  tokenizer:
                    maxLength: 512
                    minLength: 1
                    type: string
                    description: A Hugging Face id with an optional `@revision`, or a folder.
                  chatTemplate:
                    maxLength: 131072
                    minLength: 1
                    type: string
                    description: Jinja text, when the engine was given a template of its own.
                  contextLength:
                    maximum: 2147483647
                    minimum: 1
                    type: integer
                    description: The most tokens that the engine takes, prompt and output together.
                  engine:
                    enum:
                    - vLLM
                    - SGLang
                    - DJL
                    - NeMo
                    - TGI
                    - TensorRT-LLM
                    - llama.cpp
                    - Ollama
                    - Generic
                    type: string
                    description: Whose rules apply to counting and budgets.
              mode:
                enum:
                - Enforce
                - Observe
                type: string
                default: Enforce
                description: Observe counts and logs, and changes no traffic. An InferencePool's own `failureMode` still holds.
              failurePolicy:
                enum:
                - FailOpen
                - FailClosed
                type: string
                default: FailOpen
                description: 'What happens when the processor is down or cannot judge: traffic passes unchecked, or gets a
                  503. Under `inferenceguard run` it also stands in for a pool''s `failureMode`, while the endpoint picker
                  makes no choice.'
              routing:
                enum:
                - Affinity
                - RoundRobin
                type: string
                default: Affinity
                description: Affinity keeps a conversation on the replica that has it cached, until that one is too busy.
                  RoundRobin takes the replicas in turn.
              fallback:
                required:
                - guard
                type: object
                description: Where a request goes, under that guard's model name, when no replica is healthy, its last retry
                  has failed, or its prompt fits only that guard's window.
                properties:
                  guard:
                    description: Another guard in this namespace. Its own fallback is not followed.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
              budget:
                type: object
                default: {}
                description: Limits on a request's tokens.
                x-kubernetes-validations:
                - message: minOutputTokens (16 unless set) must not be above maxOutputTokens
                  rule: '!has(self.maxOutputTokens) || self.minOutputTokens <= self.maxOutputTokens'
                properties:
                  onOverflow:
                    enum:
                    - Auto
                    - Reject
                    - Clamp
                    type: string
                    default: Auto
                    description: What happens when the prompt and max_tokens do not fit together. Reject answers 400. Clamp
                      lowers max_tokens to what fits. Auto rejects, but clamps where the engine is known to serve such requests
                      itself.
                  minOutputTokens:
                    default: 16
                    description: Clamp rejects when fewer output tokens than this fit.
                    maximum: 2147483647
                    minimum: 1
                    type: integer
                  maxOutputTokens:
                    maximum: 2147483647
                    minimum: 1
                    type: integer
                    description: A ceiling of your own on output tokens.
              responses:
                type: object
                default: {}
                description: How answers are judged and retried.
                properties:
                  watch:
                    enum:
                    - WholeStream
                    - FirstOutput
                    type: string
                    default: WholeStream
                    description: WholeStream judges every chunk. FirstOutput lets go of a stream once it has begun well, which
                      costs less.
                  retries:
                    default: 1
                    description: How many other replicas to try after a fault that points at a replica.
                    maximum: 5
                    minimum: 0
                    type: integer
                  resume:
                    default: false
                    description: Finish a stream that breaks on another replica, within `retries`. Streams then pass through
                      the processor, are watched whole, and break if it dies. It applies on the bundled gateway, where `incomplete_response`
                      is enforced.
                    type: boolean
                  firstOutputTimeout:
                    maxLength: 32
                    pattern: ^([0-9]{1,6}(ms|s|m|h)){1,4}$
                    type: string
                    x-kubernetes-validations:
                    - message: must be longer than zero
                      rule: duration(self) > duration('0s')
                    - message: must be at most 1h
                      rule: duration(self) <= duration('1h')
                    description: How long a stream may take to its first output. At most 1h. A value that is set always holds.
                      Left out, a stream may stay silent past 300s for as long as its replica shows that it is working, up
                      to `timeout`.
                  idleTimeout:
                    maxLength: 32
                    pattern: ^([0-9]{1,6}(ms|s|m|h)){1,4}$
                    type: string
                    x-kubernetes-validations:
                    - message: must be longer than zero
                      rule: duration(self) > duration('0s')
                    - message: must be at most 1h
                      rule: duration(self) <= duration('1h')
                    description: How long a stream may pause after that. At most 1h. A value that is set always holds. Left
                      out, a stream may stay silent past 120s for as long as its replica shows that it is working, up to `timeout`.
                  timeout:
                    default: 3600s
                    description: How long an answer that is not streamed may take.
                    maxLength: 32
                    pattern: ^([0-9]{1,6}(ms|s|m|h)){1,4}$
                    type: string
                    x-kubernetes-validations:
                    - message: must be longer than zero
                      rule: duration(self) > duration('0s')
                  pickerTimeout:
                    maxLength: 32
                    pattern: ^([0-9]{1,6}(ms|s|m|h)){1,4}$
                    type: string
                    x-kubernetes-validations:
                    - message: must be longer than zero
                      rule: duration(self) > duration('0s')
                    - message: must be at most 1h
                      rule: duration(self) <= duration('1h')
                    description: How long an endpoint picker may take to choose. At most 1h. Keep it above the picker's `defaultRequestTTL`.
                      Left out, 65s.
                  checks:
                    description: Enforce, Observe or "Off", by error code. A code that is left out keeps its default. Left
                      out, `invalid_json`, `invalid_tool_call` and `prompt_truncated` enforce what the API promises, and observe
                      the rest.
                    maxProperties: 32
                    type: object
                    x-kubernetes-validations:
                    - message: each key must be one of degenerate_output, empty_response, engine_error, incomplete_response,
                        invalid_embedding, invalid_json, invalid_tool_call, malformed_response, prompt_truncated, reasoning_exhausted,
                        stalled, token_loop
                      rule: self.all(code, code in ["degenerate_output", "empty_response", "engine_error", "incomplete_response",
                        "invalid_embedding", "invalid_json", "invalid_tool_call", "malformed_response", "prompt_truncated",
                        "reasoning_exhausted", "stalled", "token_loop"])
                    additionalProperties:
                      enum:
                      - Enforce
                      - Observe
                      - 'Off'
                      type: string
                  logExcerpts:
                    default: false
                    description: Put up to 200 characters of a bad answer, or of the engine's error, in its log line. Either
                      may quote the prompt. Each worker logs at most 6 a minute for the guard.
                    type: boolean
                  callersMayObserve:
                    description: The checks that a caller may turn down to Observe for one request, by naming them in the
                      header `inferenceguard-observe`.
                    maxItems: 32
                    type: array
                    items:
                      enum:
                      - degenerate_output
                      - empty_response
                      - engine_error
                      - incomplete_response
                      - invalid_embedding
                      - invalid_json
                      - invalid_tool_call
                      - malformed_response
                      - prompt_truncated
                      - reasoning_exhausted
                      - stalled
                      - token_loop
                      type: string
              health:
                type: object
                default: {}
                description: How a replica that has gone bad is found, and what is done with it.
                properties:
                  action:
                    enum:
                    - Report
                    - Quarantine
                    - Restart
                    type: string
                    default: Quarantine
                    description: 'What is done with a group that is found bad: only report it, take it out of rotation, or
                      also restart it.'
                  interval:
                    default: 60s
                    description: How often each replica gets the canaries. It also gets them when it appears, and at once
                      on suspicion.
                    maxLength: 32
                    pattern: ^([0-9]{1,6}(ms|s|m|h)){1,4}$
                    type: string
                    x-kubernetes-validations:
                    - message: must be longer than zero
                      rule: duration(self) > duration('0s')
                    - message: must be at least 100ms
                      rule: duration(self) >= duration('100ms')
                  failureThreshold:
                    default: 3
                    description: How many failures in a row of one canary convict a group. A canary that fails now and then
                      needs more.
                    maximum: 100
                    minimum: 1
                    type: integer
                  successThreshold:
                    default: 3
                    description: How many passes in a row of every canary release a group.
                    maximum: 100
                    minimum: 1
                    type: integer
                  maxQuarantined:
                    maxLength: 4
                    x-kubernetes-int-or-string: true
                    default: 34%
                    description: How many groups may be out of rotation, as a number or a percentage. At least one may, and
                      never the last. Those that are annotated do not count.
                    x-kubernetes-validations:
                    - message: must be a number of groups from 1, or a percentage from 1% to 100%
                      rule: 'type(self) == int ? self >= 1 : self.matches(''^(100|[1-9][0-9]?)%$'')'
                  maxRestartsPerHour:
                    default: 1
                    description: How many of this guard's groups may be restarted in any hour.
                    maximum: 60
                    minimum: 1
                    type: integer
                  whenAllFail:
                    enum:
                    - Report
                    - Reject
                    type: string
                    description: 'When every replica fails a canary: only raise the alarm, or also answer requests like it
                      with a 503. Left out, only requests with tools get one, once tools make a replica fail several questions
                      that it otherwise answers.'
                  agreement:
                    enum:
                    - 'Off'
                    - Report
                    - Enforce
                    type: string
                    default: Report
                    description: 'What is done when a replica''s token probabilities differ from its peers'': report it, or
                      also convict it and hold a new revision that differs at the readiness gate. Write "Off" in quotes.'
                  spotChecks:
                    type: object
                    description: Has a peer work out how likely a share of finished answers were, which shows a corrupt or
                      foreign KV cache. It needs vLLM or SGLang. Left out, there are none.
                    properties:
                      mode:
                        enum:
                        - Report
                        - Enforce
                        type: string
                        default: Report
                        description: 'What is done when a replica''s or a revision''s answers are often unlikely: name it,
                          or also convict the replica and hold the revision at the readiness gate.'
                      share:
                        default: 1%
                        description: Of the answers. Each check costs the engine about as much as reading that prompt once
                          more, with no cache.
                        maxLength: 8
                        type: string
                        x-kubernetes-validations:
                        - message: must be a percentage above 0 and up to 100, such as 1% or 0.25%
                          rule: self.matches('^(100|[1-9][0-9]?([.][0-9]{1,3})?|0[.]0{0,2}[1-9][0-9]{0,2})%$')
                      tokensPerMinute:
                        default: 20000
                        description: The most that the checks may have the engines read, for the whole guard.
                        maximum: 2147483647
                        minimum: 1
                        type: integer
                      maxPromptTokens:
                        default: 2048
                        description: A longer prompt is skipped. To score one, vLLM needs up to 8 bytes of spare GPU memory
                          for each of its tokens and each word of the vocabulary.
                        maximum: 32768
                        minimum: 64
                        type: integer
                  canaries:
                    maxItems: 16
                    type: array
                    description: Requests with known answers, in place of the built-in ones. List a built-in one by name alone
                      to keep it.
                    items:
                      required:
                      - name
                      type: object
                      properties:
                        name:
                          description: Its name in status, events and metrics. With no request, the built-in canary of that
                            name.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          type: string
                        request:
                          type: object
                          description: The request's body, at most 256 KiB. The model's name and an output limit are added
                            if it has none.
                          x-kubernetes-preserve-unknown-fields: true
                        path:
                          maxLength: 256
                          pattern: ^/[-A-Za-z0-9_/]*$
                          type: string
                          description: The inference path to send it to. Left out, it is chat, completions or embeddings,
                            going by the body.
                        repeat:
                          default: 1
                          description: How many times it is sent in a row. Every answer must pass. Faults of the prefix cache
                            need at least 2.
                          maximum: 10
                          minimum: 1
                          type: integer
                        expect:
                          type: object
                          default: {}
                          description: What a right answer holds. Left out, any answer passes in which the checks find no
                            fault.
                          x-kubernetes-validations:
                          - message: give toolCall or matches, not both
                            rule: '!(has(self.toolCall) && has(self.matches))'
                          properties:
                            toolCall:
                              maxLength: 256
                              minLength: 1
                              type: string
                              description: The name of a tool that the answer must call.
                            matches:
                              maxLength: 512
                              minLength: 1
                              type: string
                              description: A regular expression, in Python's syntax, that must be found in the answer's text.
              quotas:
                description: Token budgets per caller.
                maxItems: 8
                type: array
                x-kubernetes-validations:
                - message: each quota needs a name of its own
                  rule: self.all(a, self.exists_one(b, a.name == b.name))
                items:
                  required:
                  - name
                  - key
                  - tokens
                  - per
                  type: object
                  properties:
                    name:
                      description: Guards in one namespace that use the same name share the counters.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      type: string
                    key:
                      required:
                      - header
                      type: object
                      description: Each value of the key has a budget of its own.
                      properties:
                        header:
                          description: The request header that names the caller. It must come from your own authentication.
                          maxLength: 128
                          pattern: ^[-A-Za-z0-9_]+$
                          type: string
                        secret:
                          default: true
                          description: Logs and metrics name a caller by a hash of its key. False shows the key itself, unless
                            the header's name has `auth`, `key`, `token`, `secret`, `cookie` or `password` in it.
                          type: boolean
                    tokens:
                      description: Input plus output tokens, for each key in each period.
                      maximum: 1000000000000000
                      minimum: 1
                      type: integer
                    per:
                      description: The period. It starts with a key's first request.
                      maxLength: 32
                      pattern: ^([0-9]{1,6}(ms|s|m|h)){1,4}$
                      type: string
                      x-kubernetes-validations:
                      - message: must be longer than zero
                        rule: duration(self) > duration('0s')
                    overrides:
                      description: Other budgets, by key. Write a secret key as `sha256:` and its SHA-256 in hex.
                      maxProperties: 1000
                      type: object
                      additionalProperties:
                        maximum: 1000000000000000
                        minimum: 0
                        type: integer
                    onMissingKey:
                      enum:
                      - Shared
                      - Reject
                      type: string
                      default: Shared
                      description: Requests without the header share one budget, or get a 400.
            description: What to guard, and how.
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
                description: The generation of the spec that this status describes.
              conditions:
                description: Whether the guard is accepted, in force, counting and healthy. Ready is the first two together,
                  unless no engine can be reached.
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
                items:
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - observedGeneration
                  - lastTransitionTime
                  type: object
                  properties:
                    type:
                      description: 'Accepted, Programmed, Counting or Healthy. For an ancestor: Accepted, Programmed or Limited.'
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    reason:
                      description: Why, in one word.
                      type: string
                    message:
                      description: The cause and the fix.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that it describes.
                      type: integer
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
              address:
                type: string
                description: 'Where to send traffic: the guard''s own Service, which takes any Host header and any model name.'
              gatewayPort:
                type: integer
                description: The port on the gateway's pods behind that Service.
              claims:
                description: What the guard holds on the gateway's shared address. No other guard can take it.
                type: array
                items:
                  required:
                  - hostname
                  type: object
                  properties:
                    hostname:
                      description: A host on the bundled gateway, or `*` for any.
                      type: string
                    models:
                      description: The model names that reach this guard there.
                      type: array
                      items:
                        type: string
                    since:
                      type: string
                      description: When the host was claimed, if that was after the guard was made.
              ancestors:
                description: 'With targetRefs: Gateway API''s policy status, for each Gateway.'
                maxItems: 16
                type: array
                items:
                  required:
                  - ancestorRef
                  - controllerName
                  - conditions
                  type: object
                  properties:
                    ancestorRef:
                      required:
                      - name
                      type: object
                      description: What this entry is about.
                      properties:
                        group:
                          type: string
                          description: Its API group.
                        kind:
                          type: string
                          description: Gateway, or HTTPRoute for a target that leads to none.
                        namespace:
                          type: string
                          description: Its namespace.
                        name:
                          description: Its name.
                          type: string
                    controllerName:
                      description: Who wrote it.
                      type: string
                    conditions:
                      description: Whether the guard is attached there, and what that gateway cannot do.
                      maxItems: 8
                      type: array
                      items:
                        required:
                        - type
                        - status
                        - reason
                        - message
                        - observedGeneration
                        - lastTransitionTime
                        type: object
                        properties:
                          type:
                            description: 'Accepted, Programmed, Counting or Healthy. For an ancestor: Accepted, Programmed
                              or Limited.'
                            type: string
                          status:
                            description: Whether it holds.
                            enum:
                            - 'True'
                            - 'False'
                            - Unknown
                            type: string
                          reason:
                            description: Why, in one word.
                            type: string
                          message:
                            description: The cause and the fix.
                            type: string
                          observedGeneration:
                            description: The generation of the spec that it describes.
                            type: integer
                          lastTransitionTime:
                            description: When `status` last changed.
                            format: date-time
                            type: string
              attachedRoutes:
                description: The operator's record of the routes by which the processors know the guard. Its form may change.
                type: array
                items:
                  type: string
              readyReplicas:
                type: integer
                description: How many replicas get traffic.
              replicas:
                description: Each replica's health.
                type: array
                items:
                  required:
                  - group
                  - state
                  - reason
                  type: object
                  properties:
                    group:
                      description: 'The Pod, or the group of Pods, that makes one replica. A data-parallel rank has its own
                        row: POD/rank-N.'
                      type: string
                    role:
                      type: string
                      description: prefill or encode, for a worker that takes no callers.
                    nodes:
                      description: Where its Pods run.
                      type: array
                      items:
                        type: string
                    state:
                      description: Healthy, Unverified (it has yet to pass its canaries), Held (at the readiness gate), Failing
                        (bad, and in rotation), Quarantined or NotReady.
                      type: string
                    reason:
                      description: Why, in one word.
                      type: string
                    message:
                      default: ''
                      description: The evidence.
                      type: string
              history:
                description: The last ten convictions and holds, newest first. They stay after the Pods are gone.
                type: array
                items:
                  required:
                  - pod
                  - reason
                  - time
                  type: object
                  properties:
                    pod:
                      description: The Pod, or the first Pod of its group.
                      type: string
                    nodes:
                      description: Where the group's Pods ran.
                      type: array
                      items:
                        type: string
                    revision:
                      default: ''
                      description: Its workload's revision.
                      type: string
                    reason:
                      description: Held, or the reason for the conviction.
                      type: string
                    message:
                      default: ''
                      description: The evidence.
                      type: string
                    time:
                      description: When it was held or convicted.
                      format: date-time
                      type: string
              suspectNodes:
                description: The nodes on which different groups have gone bad in the last week.
                type: array
                items:
                  required:
                  - node
                  - groups
                  - time
                  type: object
                  properties:
                    node:
                      description: Its name.
                      type: string
                    groups:
                      description: How many groups have gone bad on it, in all guards.
                      type: integer
                    pods:
                      description: The first Pods of those that are this guard's.
                      type: array
                      items:
                        type: string
                    time:
                      description: When the latest was convicted.
                      format: date-time
                      type: string
              health:
                type: object
                description: The operator's record of convictions, restarts and what each revision has passed. Its form may
                  change.
                x-kubernetes-preserve-unknown-fields: true
              contextLength:
                type: integer
                description: The context length in force, in tokens.
              discovered:
                type: object
                description: What the engine said of itself, such as `names`, `tokenizer`, `contextLength` and `engine`. It
                  is kept while no replica answers.
                x-kubernetes-preserve-unknown-fields: true
              notes:
                description: What could not be learned, and fields that cannot take effect.
                type: array
                items:
                  type: string
            description: What the operator has made of it.
