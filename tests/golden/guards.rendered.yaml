# Written by scripts/generate. Edit the source, not this file.
policies:
- name: chat/llama
  enforce: true
  fail_closed: false
  model:
    names:
    - llama
    - llama-lora
    other_names: []
    adapters: []
    context_length: 8192
    engine: vLLM
    reserved_tokens: 0
    truncates: false
    speculates: false
    adds_threads: false
  budget:
    on_overflow: Auto
    min_output_tokens: 16
  responses:
    watch: WholeStream
    first_output_timeout_seconds: 300.0
    first_output_timeout_is_firm: false
    idle_timeout_seconds: 120.0
    idle_timeout_is_firm: false
    timeout_seconds: 3600.0
    resume: false
    log_excerpts: false
    retries: 1
    checks:
      engine_error: Enforce
      invalid_embedding: Enforce
      token_loop: Enforce
      incomplete_response: Enforce
      empty_response: Enforce
      invalid_tool_call: Observe
      malformed_response: Observe
      invalid_json: Observe
      degenerate_output: Enforce
      reasoning_exhausted: Observe
      prompt_truncated: Observe
      stalled: Enforce
    callers_may_observe: []
    enforced_promises:
    - invalid_json
    - invalid_tool_call
    - prompt_truncated
  health:
    refuses_all: false
    refuses_tools: false
    all_bad: false
    hung: []
    has_lost_replica: false
  quotas: []
  routes: []
  passed_routes: []
  rewrites: {}
  replicas:
  - 192.0.2.1:8000
- name: chat/coder
  enforce: true
  fail_closed: true
  model:
    names:
    - coder
    other_names: []
    adapters: []
    tokenizer: example/coder
    context_length: 32768
    engine: SGLang
    reserved_tokens: 0
    truncates: false
    speculates: false
    adds_threads: false
  budget:
    on_overflow: Auto
    min_output_tokens: 16
  responses:
    watch: WholeStream
    first_output_timeout_seconds: 300.0
    first_output_timeout_is_firm: false
    idle_timeout_seconds: 120.0
    idle_timeout_is_firm: false
    timeout_seconds: 600.0
    resume: false
    log_excerpts: false
    retries: 2
    checks:
      engine_error: Enforce
      invalid_embedding: Enforce
      token_loop: Enforce
      incomplete_response: Enforce
      empty_response: Enforce
      invalid_tool_call: Observe
      malformed_response: Observe
      invalid_json: Observe
      degenerate_output: Enforce
      reasoning_exhausted: Observe
      prompt_truncated: Observe
      stalled: Enforce
    callers_may_observe: []
    enforced_promises:
    - invalid_json
    - invalid_tool_call
    - prompt_truncated
  health:
    refuses_all: false
    refuses_tools: false
    all_bad: false
    hung: []
    has_lost_replica: false
  quotas: []
  routes: []
  passed_routes: []
  rewrites: {}
  replicas:
  - 192.0.2.1:8000
clusters:
- name: processors-2
  type: EDS
  eds_cluster_config:
    eds_config:
      ads: {}
      resource_api_version: V3
  connect_timeout: 1s
  lb_policy: LEAST_REQUEST
  health_checks:
  - grpc_health_check: {}
    timeout: 60s
    interval: 1s
    no_traffic_interval: 0.2s
    no_traffic_healthy_interval: 1s
    unhealthy_interval: 0.2s
    unhealthy_threshold: 1
    healthy_threshold: 1
  ignore_health_on_host_removal: true
  common_lb_config:
    healthy_panic_threshold:
      value: 0
  circuit_breakers:
    thresholds:
    - max_connections: 1000000
      max_pending_requests: 1000000
      max_requests: 1000000
  typed_extension_protocol_options:
    envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
      '@type': type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
      explicit_http_config:
        http2_protocol_options:
          connection_keepalive:
            interval: 1s
            timeout: 4s
- name: replicas
  type: ORIGINAL_DST
  lb_policy: CLUSTER_PROVIDED
  original_dst_lb_config:
    metadata_key:
      key: inferenceguard
      path:
      - key: proxy
  connect_timeout: 3s
  cleanup_interval: 60s
  per_connection_buffer_limit_bytes: 4194304
  circuit_breakers:
    thresholds:
    - max_connections: 1000000
      max_pending_requests: 1000000
      max_requests: 1000000
  typed_extension_protocol_options:
    envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
      '@type': type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
      explicit_http_config:
        http_protocol_options: {}
      common_http_protocol_options:
        idle_timeout: 4s
        max_headers_count: 1000
        max_response_headers_kb: 1024
- name: picking
  load_assignment:
    cluster_name: picking
    endpoints:
    - lb_endpoints:
      - endpoint:
          address:
            envoy_internal_address:
              server_listener_name: picking
  per_connection_buffer_limit_bytes: 4194304
  circuit_breakers:
    thresholds:
    - max_connections: 1000000
      max_pending_requests: 1000000
      max_requests: 1000000
      max_retries: 1000000
  typed_extension_protocol_options:
    envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
      '@type': type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
      explicit_http_config:
        http_protocol_options: {}
      common_http_protocol_options:
        max_headers_count: 1100
        max_response_headers_kb: 1124
- name: guard/chat/llama
  alt_stat_name: guard/chat/llama
  type: EDS
  eds_cluster_config:
    eds_config:
      ads: {}
      resource_api_version: V3
    service_name: guard/chat/llama
  transport_socket:
    name: envoy.transport_sockets.internal_upstream
    typed_config:
      '@type': type.googleapis.com/envoy.extensions.transport_sockets.internal_upstream.v3.InternalUpstreamTransport
      passthrough_metadata:
      - kind:
          host: {}
        name: envoy.filters.listener.original_dst
      transport_socket:
        name: envoy.transport_sockets.raw_buffer
        typed_config:
          '@type': type.googleapis.com/envoy.extensions.transport_sockets.raw_buffer.v3.RawBuffer
  per_connection_buffer_limit_bytes: 4194304
  circuit_breakers:
    thresholds:
    - max_connections: 1000000
      max_pending_requests: 10000
      max_requests: 10000
      retry_budget:
        budget_percent:
          value: 50
        min_retry_concurrency: 64
  typed_extension_protocol_options:
    envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
      '@type': type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
      explicit_http_config:
        http_protocol_options: {}
      common_http_protocol_options:
        max_headers_count: 1100
        max_response_headers_kb: 1124
      http_filters:
      - name: envoy.filters.http.header_mutation
        typed_config:
          '@type': type.googleapis.com/envoy.extensions.filters.http.header_mutation.v3.HeaderMutation
          mutations:
            request_mutations:
            - append:
                header:
                  key: x-inferenceguard-chosen
                  value: '%REQ(x-inferenceguard-chosen)% %UPSTREAM_METADATA(envoy.filters.listener.original_dst:local)%'
                append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - name: envoy.filters.http.upstream_codec
        typed_config:
          '@type': type.googleapis.com/envoy.extensions.filters.http.upstream_codec.v3.UpstreamCodec
      outlier_detection:
        error_matcher:
          http_response_headers_match:
            headers:
            - name: x-inferenceguard-error
              string_match:
                exact: no_healthy_replica
            - name: x-inferenceguard-retry
              present_match: true
  load_balancing_policy:
    policies:
    - typed_extension_config:
        name: envoy.load_balancing_policies.maglev
        typed_config:
          '@type': type.googleapis.com/envoy.extensions.load_balancing_policies.maglev.v3.Maglev
          table_size: 10007
          consistent_hashing_lb_config:
            hash_balance_factor: 150
  common_lb_config:
    healthy_panic_threshold:
      value: 1
  outlier_detection:
    consecutive_5xx: 2
    interval: 1s
    base_ejection_time: 3s
    max_ejection_time: 30s
    max_ejection_percent: 100
    enforcing_success_rate: 0
    split_external_local_origin_errors: true
    enforcing_consecutive_local_origin_failure: 0
    enforcing_local_origin_success_rate: 0
- name: search/chat/llama
  alt_stat_name: search/chat/llama
  type: EDS
  eds_cluster_config:
    eds_config:
      ads: {}
      resource_api_version: V3
    service_name: guard/chat/llama
  transport_socket:
    name: envoy.transport_sockets.internal_upstream
    typed_config:
      '@type': type.googleapis.com/envoy.extensions.transport_sockets.internal_upstream.v3.InternalUpstreamTransport
      passthrough_metadata:
      - kind:
          host: {}
        name: envoy.filters.listener.original_dst
      transport_socket:
        name: envoy.transport_sockets.raw_buffer
        typed_config:
          '@type': type.googleapis.com/envoy.extensions.transport_sockets.raw_buffer.v3.RawBuffer
  per_connection_buffer_limit_bytes: 4194304
  circuit_breakers:
    thresholds:
    - max_connections: 1000000
      max_pending_requests: 10000
      max_requests: 10000
      max_retries: 1000000
  typed_extension_protocol_options:
    envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
      '@type': type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
      explicit_http_config:
        http_protocol_options: {}
      common_http_protocol_options:
        max_headers_count: 1100
        max_response_headers_kb: 1124
      http_filters:
      - name: inferenceguard.search
        typed_config:
          '@type': type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua
          default_source_code:
            inline_string: "local UNAVAILABLE_CODE = \"no_healthy_replica\"\nlocal UNAVAILABLE_BODY = \"{\\\"type\\\": \\\"\
              error\\\", \\\"error\\\": {\\\"message\\\": \\\"No replica that answered has this result, and one that may have\
              \ it cannot answer now. Try again. (InferenceGuard: no_healthy_replica)\\\", \\\"type\\\": \\\"server_error\\\
              \", \\\"param\\\": null, \\\"code\\\": \\\"no_healthy_replica\\\"}}\"\nlocal ERROR = \"x-inferenceguard-error\"\
              \nlocal FALLBACK = \"x-inferenceguard-fallback\"\nlocal FALLBACK_STATUS = \"308\"\nlocal FALLBACK_TO = \"x-inferenceguard-fallback-to\"\
              \nlocal NO_SEARCH = \"x-inferenceguard-no-search\"\nlocal RETRY = \"x-inferenceguard-retry\"\nlocal SHOULD_RETRY\
              \ = \"x-should-retry\"\nlocal UNSURE = \"x-inferenceguard-unsure\"\nlocal NAMESPACE = \"inferenceguard\"\n--\
              \ Runs at each attempt of a search for a stored result, and decides whether the search goes on.\n-- routing.py\
              \ puts the constants in capitals before this text.\n--\n-- Only a 404 from every replica means that there is\
              \ no such result. If any could not say, the last 404 becomes a 503.\n\nfunction envoy_on_request(request)\n\
              \  local headers, notes = request:headers(), request:streamInfo():dynamicMetadata()\n  notes:set(NAMESPACE,\
              \ \"is_post\", headers:get(\":method\") == \"POST\")\n  if headers:get(UNSURE) then notes:set(NAMESPACE, \"\
              unsure\", true) end\n  if headers:get(FALLBACK_TO) then\n    notes:set(NAMESPACE, \"onward\", \"http://\" ..\
              \ headers:get(\":authority\") .. headers:get(\":path\"))\n  end\nend\n\n-- The processor marks the failures\
              \ of a POST that may be repeated. A replica that turns one away has not run it.\nlocal function could_not_say(headers,\
              \ status, is_post)\n  if headers:get(RETRY) then return true end\n  if headers:get(ERROR) or headers:get(SHOULD_RETRY)\
              \ == \"false\" then return false end\n  return status == 429 or status == 503 or (status >= 500 and not is_post)\n\
              end\n\nlocal function answer_unavailable(response)\n  response:body(true):setBytes(UNAVAILABLE_BODY)\n  local\
              \ headers = response:headers()\n  for name, value in pairs({ [\":status\"] = \"503\", [\"content-type\"] = \"\
              application/json\", [\"retry-after\"] = \"5\" }) do\n    headers:replace(name, value)\n  end\n  headers:replace(ERROR,\
              \ UNAVAILABLE_CODE)\n  headers:replace(\"content-length\", #UNAVAILABLE_BODY)\n  headers:remove(\"content-encoding\"\
              )\nend\n\nfunction envoy_on_response(response)\n  local headers, metadata = response:headers(), response:streamInfo():dynamicMetadata()\n\
              \  if headers:get(NO_SEARCH) then return headers:remove(NO_SEARCH) end\n  local status, notes = tonumber(headers:get(\"\
              :status\")), metadata:get(NAMESPACE)\n  local is_unsure = notes.unsure\n  if could_not_say(headers, status,\
              \ notes.is_post) then\n    is_unsure = true\n    metadata:set(NAMESPACE, \"unsure\", true)\n  elseif status\
              \ ~= 404 then\n    return\n  end\n  -- Envoy asks the next replica. Only if none is left does it follow the\
              \ redirect, or give the caller this answer.\n  headers:replace(RETRY, \"1\")\n  if notes.onward then\n    headers:replace(\"\
              :status\", FALLBACK_STATUS)\n    headers:replace(\"location\", notes.onward)\n    headers:replace(FALLBACK,\
              \ \"1\")\n    if is_unsure then headers:replace(UNSURE, \"1\") end\n  elseif status == 404 and is_unsure then\n\
              \    answer_unavailable(response)\n  end\nend\n"
      - name: envoy.filters.http.upstream_codec
        typed_config:
          '@type': type.googleapis.com/envoy.extensions.filters.http.upstream_codec.v3.UpstreamCodec
- name: guard/chat/coder
  alt_stat_name: guard/chat/coder
  type: EDS
  eds_cluster_config:
    eds_config:
      ads: {}
      resource_api_version: V3
    service_name: guard/chat/coder
  transport_socket:
    name: envoy.transport_sockets.internal_upstream
    typed_config:
      '@type': type.googleapis.com/envoy.extensions.transport_sockets.internal_upstream.v3.InternalUpstreamTransport
      passthrough_metadata:
      - kind:
          host: {}
        name: envoy.filters.listener.original_dst
      transport_socket:
        name: envoy.transport_sockets.raw_buffer
        typed_config:
          '@type': type.googleapis.com/envoy.extensions.transport_sockets.raw_buffer.v3.RawBuffer
  per_connection_buffer_limit_bytes: 4194304
  circuit_breakers:
    thresholds:
    - max_connections: 1000000
      max_pending_requests: 10000
      max_requests: 10000
      retry_budget:
        budget_percent:
          value: 50
        min_retry_concurrency: 64
  typed_extension_protocol_options:
    envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
      '@type': type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
      explicit_http_config:
        http_protocol_options: {}
      common_http_protocol_options:
        max_headers_count: 1100
        max_response_headers_kb: 1124
      http_filters:
      - name: envoy.filters.http.header_mutation
        typed_config:
          '@type': type.googleapis.com/envoy.extensions.filters.http.header_mutation.v3.HeaderMutation
          mutations:
            request_mutations:
            - append:
                header:
                  key: x-inferenceguard-chosen
                  value: '%REQ(x-inferenceguard-chosen)% %UPSTREAM_METADATA(envoy.filters.listener.original_dst:local)%'
                append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - name: envoy.filters.http.upstream_codec
        typed_config:
          '@type': type.googleapis.com/envoy.extensions.filters.http.upstream_codec.v3.UpstreamCodec
      outlier_detection:
        error_matcher:
          http_response_headers_match:
            headers:
            - name: x-inferenceguard-error
              string_match:
                exact: no_healthy_replica
            - name: x-inferenceguard-retry
              present_match: true
  load_balancing_policy:
    policies:
    - typed_extension_config:
        name: envoy.load_balancing_policies.maglev
        typed_config:
          '@type': type.googleapis.com/envoy.extensions.load_balancing_policies.maglev.v3.Maglev
          table_size: 10007
          consistent_hashing_lb_config:
            hash_balance_factor: 150
  common_lb_config:
    healthy_panic_threshold:
      value: 1
  outlier_detection:
    consecutive_5xx: 2
    interval: 1s
    base_ejection_time: 3s
    max_ejection_time: 30s
    max_ejection_percent: 100
    enforcing_success_rate: 0
    split_external_local_origin_errors: true
    enforcing_consecutive_local_origin_failure: 0
    enforcing_local_origin_success_rate: 0
- name: search/chat/coder
  alt_stat_name: search/chat/coder
  type: EDS
  eds_cluster_config:
    eds_config:
      ads: {}
      resource_api_version: V3
    service_name: guard/chat/coder
  transport_socket:
    name: envoy.transport_sockets.internal_upstream
    typed_config:
      '@type': type.googleapis.com/envoy.extensions.transport_sockets.internal_upstream.v3.InternalUpstreamTransport
      passthrough_metadata:
      - kind:
          host: {}
        name: envoy.filters.listener.original_dst
      transport_socket:
        name: envoy.transport_sockets.raw_buffer
        typed_config:
          '@type': type.googleapis.com/envoy.extensions.transport_sockets.raw_buffer.v3.RawBuffer
  per_connection_buffer_limit_bytes: 4194304
  circuit_breakers:
    thresholds:
    - max_connections: 1000000
      max_pending_requests: 10000
      max_requests: 10000
      max_retries: 1000000
  typed_extension_protocol_options:
    envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
      '@type': type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
      explicit_http_config:
        http_protocol_options: {}
      common_http_protocol_options:
        max_headers_count: 1100
        max_response_headers_kb: 1124
      http_filters:
      - name: inferenceguard.search
        typed_config:
          '@type': type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua
          default_source_code:
            inline_string: "local UNAVAILABLE_CODE = \"no_healthy_replica\"\nlocal UNAVAILABLE_BODY = \"{\\\"type\\\": \\\"\
              error\\\", \\\"error\\\": {\\\"message\\\": \\\"No replica that answered has this result, and one that may have\
              \ it cannot answer now. Try again. (InferenceGuard: no_healthy_replica)\\\", \\\"type\\\": \\\"server_error\\\
              \", \\\"param\\\": null, \\\"code\\\": \\\"no_healthy_replica\\\"}}\"\nlocal ERROR = \"x-inferenceguard-error\"\
              \nlocal FALLBACK = \"x-inferenceguard-fallback\"\nlocal FALLBACK_STATUS = \"308\"\nlocal FALLBACK_TO = \"x-inferenceguard-fallback-to\"\
              \nlocal NO_SEARCH = \"x-inferenceguard-no-search\"\nlocal RETRY = \"x-inferenceguard-retry\"\nlocal SHOULD_RETRY\
              \ = \"x-should-retry\"\nlocal UNSURE = \"x-inferenceguard-unsure\"\nlocal NAMESPACE = \"inferenceguard\"\n--\
              \ Runs at each attempt of a search for a stored result, and decides whether the search goes on.\n-- routing.py\
              \ puts the constants in capitals before this text.\n--\n-- Only a 404 from every replica means that there is\
              \ no such result. If any could not say, the last 404 becomes a 503.\n\nfunction envoy_on_request(request)\n\
              \  local headers, notes = request:headers(), request:streamInfo():dynamicMetadata()\n  notes:set(NAMESPACE,\
              \ \"is_post\", headers:get(\":method\") == \"POST\")\n  if headers:get(UNSURE) then notes:set(NAMESPACE, \"\
              unsure\", true) end\n  if headers:get(FALLBACK_TO) then\n    notes:set(NAMESPACE, \"onward\", \"http://\" ..\
              \ headers:get(\":authority\") .. headers:get(\":path\"))\n  end\nend\n\n-- The processor marks the failures\
              \ of a POST that may be repeated. A replica that turns one away has not run it.\nlocal function could_not_say(headers,\
              \ status, is_post)\n  if headers:get(RETRY) then return true end\n  if headers:get(ERROR) or headers:get(SHOULD_RETRY)\
              \ == \"false\" then return false end\n  return status == 429 or status == 503 or (status >= 500 and not is_post)\n\
              end\n\nlocal function answer_unavailable(response)\n  response:body(true):setBytes(UNAVAILABLE_BODY)\n  local\
              \ headers = response:headers()\n  for name, value in pairs({ [\":status\"] = \"503\", [\"content-type\"] = \"\
              application/json\", [\"retry-after\"] = \"5\" }) do\n    headers:replace(name, value)\n  end\n  headers:replace(ERROR,\
              \ UNAVAILABLE_CODE)\n  headers:replace(\"content-length\", #UNAVAILABLE_BODY)\n  headers:remove(\"content-encoding\"\
              )\nend\n\nfunction envoy_on_response(response)\n  local headers, metadata = response:headers(), response:streamInfo():dynamicMetadata()\n\
              \  if headers:get(NO_SEARCH) then return headers:remove(NO_SEARCH) end\n  local status, notes = tonumber(headers:get(\"\
              :status\")), metadata:get(NAMESPACE)\n  local is_unsure = notes.unsure\n  if could_not_say(headers, status,\
              \ notes.is_post) then\n    is_unsure = true\n    metadata:set(NAMESPACE, \"unsure\", true)\n  elseif status\
              \ ~= 404 then\n    return\n  end\n  -- Envoy asks the next replica. Only if none is left does it follow the\
              \ redirect, or give the caller this answer.\n  headers:replace(RETRY, \"1\")\n  if notes.onward then\n    headers:replace(\"\
              :status\", FALLBACK_STATUS)\n    headers:replace(\"location\", notes.onward)\n    headers:replace(FALLBACK,\
              \ \"1\")\n    if is_unsure then headers:replace(UNSURE, \"1\") end\n  elseif status == 404 and is_unsure then\n\
              \    answer_unavailable(response)\n  end\nend\n"
      - name: envoy.filters.http.upstream_codec
        typed_config:
          '@type': type.googleapis.com/envoy.extensions.filters.http.upstream_codec.v3.UpstreamCodec
endpoints:
- cluster_name: processors-2
  endpoints:
  - lb_endpoints:
    - endpoint:
        address:
          pipe:
            path: '@inferenceguard-127.0.0.1:9002'
- cluster_name: guard/chat/llama
  endpoints:
  - lb_endpoints:
    - endpoint:
        address:
          envoy_internal_address:
            server_listener_name: attempt
            endpoint_id: 192.0.2.1:8000
      metadata:
        filter_metadata:
          envoy.filters.listener.original_dst:
            local: 192.0.2.1:8000
- cluster_name: guard/chat/coder
  endpoints:
  - lb_endpoints:
    - endpoint:
        address:
          envoy_internal_address:
            server_listener_name: attempt
            endpoint_id: 192.0.2.1:8000
      metadata:
        filter_metadata:
          envoy.filters.listener.original_dst:
            local: 192.0.2.1:8000
listeners:
- name: attempt
  internal_listener: {}
  bypass_overload_manager: true
  per_connection_buffer_limit_bytes: 4194304
  filter_chains:
  - filters:
    - name: envoy.filters.network.http_connection_manager
      typed_config:
        '@type': type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
        stat_prefix: attempt
        server_header_transformation: PASS_THROUGH
        delayed_close_timeout: 0s
        upgrade_configs:
        - upgrade_type: websocket
          enabled: false
          filters:
          - name: envoy.filters.http.router
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
              suppress_envoy_headers: true
        stream_idle_timeout: 0s
        generate_request_id: false
        common_http_protocol_options:
          max_headers_count: 1100
        max_request_headers_kb: 1124
        route_config:
          virtual_hosts:
          - name: replicas
            domains:
            - '*'
            routes:
            - match:
                safe_regex:
                  regex: (?:/openai)?(?:(/v1)?/responses|/v1/messages|/v1/videos(/generations)?|/v1/meshes|/(open|close)_session|/v1/chat/completions/control)/?
                headers:
                - name: x-inferenceguard-judge
                  string_match:
                    exact: open
                - name: :method
                  string_match:
                    safe_regex:
                      regex: POST|PUT
              route:
                timeout: 0s
                cluster: replicas
              request_headers_to_add:
              - header:
                  key: authorization
                  value: '%REQ(x-inferenceguard-swapped-authorization)%'
                append_action: OVERWRITE_IF_EXISTS_OR_ADD
              - header:
                  key: x-api-key
                  value: '%REQ(x-inferenceguard-swapped-x-api-key)%'
                append_action: OVERWRITE_IF_EXISTS_OR_ADD
              - header:
                  key: api-key
                  value: '%REQ(x-inferenceguard-swapped-api-key)%'
                append_action: OVERWRITE_IF_EXISTS_OR_ADD
              typed_per_filter_config:
                inferenceguard.attempt:
                  '@type': type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExtProcPerRoute
                  overrides:
                    failure_mode_allow: true
              response_headers_to_add:
              - header:
                  key: x-should-retry
                  value: '%CEL(response.code >= 500 && response.code != 503 && ''repeat'' in metadata.filter_metadata[''inferenceguard'']
                    && !(''harmless'' in metadata.filter_metadata[''inferenceguard'']) ? ''false'' : '''')%'
                append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - match:
                safe_regex:
                  regex: (?:/openai)?(?:(/v1)?/responses|/v1/messages|/v1/videos(/generations)?|/v1/meshes|/(open|close)_session|/v1/chat/completions/control)/?
                headers:
                - name: x-inferenceguard-judge
                  string_match:
                    exact: closed
                - name: :method
                  string_match:
                    safe_regex:
                      regex: POST|PUT
              route:
                timeout: 0s
                cluster: replicas
              request_headers_to_add:
              - header:
                  key: authorization
                  value: '%REQ(x-inferenceguard-swapped-authorization)%'
                append_action: OVERWRITE_IF_EXISTS_OR_ADD
              - header:
                  key: x-api-key
                  value: '%REQ(x-inferenceguard-swapped-x-api-key)%'
                append_action: OVERWRITE_IF_EXISTS_OR_ADD
              - header:
                  key: api-key
                  value: '%REQ(x-inferenceguard-swapped-api-key)%'
                append_action: OVERWRITE_IF_EXISTS_OR_ADD
              typed_per_filter_config:
                inferenceguard.attempt:
                  '@type': type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExtProcPerRoute
                  overrides:
                    failure_mode_allow: false
              response_headers_to_add:
              - header:
                  key: x-should-retry
                  value: '%CEL(response.code >= 500 && response.code != 503 && ''repeat'' in metadata.filter_metadata[''inferenceguard'']
                    && !(''harmless'' in metadata.filter_metadata[''inferenceguard'']) ? ''false'' : '''')%'
                append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - match:
                safe_regex:
                  regex: (?:/openai)?(?:(/v1)?/responses|/v1/messages|/v1/videos(/generations)?|/v1/meshes|/(open|close)_session|/v1/chat/completions/control)/?
                headers:
                - name: x-inferenceguard-judge
                  string_match:
                    exact: 'off'
                - name: :method
                  string_match:
                    safe_regex:
                      regex: POST|PUT
              route:
                timeout: 0s
                upgrade_configs:
                - upgrade_type: websocket
                cluster: replicas
              request_headers_to_add:
              - header:
                  key: authorization
                  value: '%REQ(x-inferenceguard-swapped-authorization)%'
                append_action: OVERWRITE_IF_EXISTS_OR_ADD
              - header:
                  key: x-api-key
                  value: '%REQ(x-inferenceguard-swapped-x-api-key)%'
                append_action: OVERWRITE_IF_EXISTS_OR_ADD
              - header:
                  key: api-key
                  value: '%REQ(x-inferenceguard-swapped-api-key)%'
                append_action: OVERWRITE_IF_EXISTS_OR_ADD
              typed_per_filter_config:
                inferenceguard.attempt:
                  '@type': type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExtProcPerRoute
                  disabled: true
              response_headers_to_add:
              - header:
                  key: x-should-retry
                  value: '%CEL(response.code >= 500 && response.code != 503 && ''repeat'' in metadata.filter_metadata[''inferenceguard'']
                    && !(''harmless'' in metadata.filter_metadata[''inferenceguard'']) ? ''false'' : '''')%'
                append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - match:
                prefix: /
                headers:
                - name: x-inferenceguard-judge
                  string_match:
                    exact: open
              route:
                timeout: 0s
                cluster: replicas
              request_headers_to_add:
              - header:
                  key: authorization
                  value: '%REQ(x-inferenceguard-swapped-authorization)%'
                append_action: OVERWRITE_IF_EXISTS_OR_ADD
              - header:
                  key: x-api-key
                  value: '%REQ(x-inferenceguard-swapped-x-api-key)%'
                append_action: OVERWRITE_IF_EXISTS_OR_ADD
              - header:
                  key: api-key
                  value: '%REQ(x-inferenceguard-swapped-api-key)%'
                append_action: OVERWRITE_IF_EXISTS_OR_ADD
              typed_per_filter_config:
                inferenceguard.attempt:
                  '@type': type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExtProcPerRoute
                  overrides:
                    failure_mode_allow: true
            - match:
                prefix: /
                headers:
                - name: x-inferenceguard-judge
                  string_match:
                    exact: closed
              route:
                timeout: 0s
                cluster: replicas
              request_headers_to_add:
              - header:
                  key: authorization
                  value: '%REQ(x-inferenceguard-swapped-authorization)%'
                append_action: OVERWRITE_IF_EXISTS_OR_ADD
              - header:
                  key: x-api-key
                  value: '%REQ(x-inferenceguard-swapped-x-api-key)%'
                append_action: OVERWRITE_IF_EXISTS_OR_ADD
              - header:
                  key: api-key
                  value: '%REQ(x-inferenceguard-swapped-api-key)%'
                append_action: OVERWRITE_IF_EXISTS_OR_ADD
              typed_per_filter_config:
                inferenceguard.attempt:
                  '@type': type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExtProcPerRoute
                  overrides:
                    failure_mode_allow: false
            - match:
                prefix: /
                headers:
                - name: x-inferenceguard-judge
                  string_match:
                    exact: 'off'
              route:
                timeout: 0s
                upgrade_configs:
                - upgrade_type: websocket
                cluster: replicas
              request_headers_to_add:
              - header:
                  key: authorization
                  value: '%REQ(x-inferenceguard-swapped-authorization)%'
                append_action: OVERWRITE_IF_EXISTS_OR_ADD
              - header:
                  key: x-api-key
                  value: '%REQ(x-inferenceguard-swapped-x-api-key)%'
                append_action: OVERWRITE_IF_EXISTS_OR_ADD
              - header:
                  key: api-key
                  value: '%REQ(x-inferenceguard-swapped-api-key)%'
                append_action: OVERWRITE_IF_EXISTS_OR_ADD
              typed_per_filter_config:
                inferenceguard.attempt:
                  '@type': type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExtProcPerRoute
                  disabled: true
            request_body_buffer_limit: 33554432
          request_headers_to_remove:
          - x-inferenceguard-guard
          - x-inferenceguard-judge
          - x-inferenceguard-conversation
          - x-inferenceguard-search
          - x-inferenceguard-unsure
          - x-inferenceguard-chosen
          - x-inferenceguard-repeat
          - x-inferenceguard-fallback
          - x-inferenceguard-fallback-to
          - x-inferenceguard-fallback-from
          - x-inferenceguard-hosts
          - x-inferenceguard-model
          - x-inferenceguard-swapped-authorization
          - x-inferenceguard-swapped-x-api-key
          - x-inferenceguard-swapped-api-key
          response_headers_to_remove:
          - x-inferenceguard-retry
          response_headers_to_add:
          - header:
              key: x-inferenceguard-served
              value: '%DOWNSTREAM_LOCAL_ADDRESS%'
            append_action: OVERWRITE_IF_EXISTS_OR_ADD
          - header:
              key: x-inferenceguard-served
              value: '%DYNAMIC_METADATA(inferenceguard:replica)%'
            append_action: OVERWRITE_IF_EXISTS_OR_ADD
        http_filters:
        - name: envoy.filters.http.header_to_metadata
          typed_config:
            '@type': type.googleapis.com/envoy.extensions.filters.http.header_to_metadata.v3.Config
            request_rules:
            - header: x-inferenceguard-guard
              on_header_present:
                metadata_namespace: inferenceguard
                key: guard
            - header: x-inferenceguard-fallback-to
              on_header_present:
                metadata_namespace: inferenceguard
                key: fallback
            - header: x-inferenceguard-repeat
              on_header_present:
                metadata_namespace: inferenceguard
                key: repeat
        - name: envoy.filters.http.buffer
          typed_config:
            '@type': type.googleapis.com/envoy.extensions.filters.http.buffer.v3.Buffer
            max_request_bytes: 33554432
        - name: inferenceguard.attempt
          typed_config:
            '@type': type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExternalProcessor
            stat_prefix: attempt
            grpc_service:
              envoy_grpc:
                cluster_name: processors-2
            processing_mode:
              request_body_mode: BUFFERED
              response_body_mode: STREAMED
            send_body_without_waiting_for_header_response: true
            request_attributes:
            - destination.address
            - request.time
            metadata_options:
              receiving_namespaces:
                untyped:
                - inferenceguard
            message_timeout: 60s
            max_message_timeout: 3600s
        - name: envoy.filters.http.router
          typed_config:
            '@type': type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
            suppress_envoy_headers: true
        local_reply_config:
          mappers:
          - filter:
              extension_filter:
                name: envoy.access_loggers.extension_filters.cel
                typed_config:
                  '@type': type.googleapis.com/envoy.extensions.access_loggers.filters.cel.v3.ExpressionFilter
                  expression: response.code_details.startsWith('ext_proc_error')
            status_code: 503
            body:
              inline_string: '{"type": "error", "error": {"message": "The guard cannot judge requests now, and its failurePolicy
                is FailClosed. Try again shortly. (InferenceGuard: guard_unavailable)", "type": "server_error", "param": null,
                "code": "guard_unavailable"}}'
            body_format_override:
              text_format_source:
                inline_string: '%LOCAL_REPLY_BODY%'
              content_type: application/json
            headers_to_add:
            - header:
                key: x-inferenceguard-error
                value: guard_unavailable
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-allow-origin
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-expose-headers
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
          - filter:
              or_filter:
                filters:
                - response_flag_filter:
                    flags:
                    - UO
                    - OM
                - extension_filter:
                    name: envoy.access_loggers.extension_filters.cel
                    typed_config:
                      '@type': type.googleapis.com/envoy.extensions.access_loggers.filters.cel.v3.ExpressionFilter
                      expression: response.code_details.startsWith('overload')
            status_code: 503
            body:
              inline_string: '{"type": "error", "error": {"message": "The guard has more requests waiting than it can take.
                Send fewer at once, and try again shortly. (InferenceGuard: guard_unavailable)", "type": "server_error", "param":
                null, "code": "guard_unavailable"}}'
            body_format_override:
              text_format_source:
                inline_string: '%LOCAL_REPLY_BODY%'
              content_type: application/json
            headers_to_add:
            - header:
                key: x-inferenceguard-error
                value: guard_unavailable
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-allow-origin
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-expose-headers
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: retry-after
                value: '2'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
          - filter:
              extension_filter:
                name: envoy.access_loggers.extension_filters.cel
                typed_config:
                  '@type': type.googleapis.com/envoy.extensions.access_loggers.filters.cel.v3.ExpressionFilter
                  expression: response.code_details.startsWith('request_payload_too_large')
            status_code: 413
            body:
              inline_string: '{"type": "error", "error": {"message": "The request is larger than 32 MiB. Send less. (InferenceGuard:
                request_too_large)", "type": "invalid_request_error", "param": null, "code": "request_too_large"}}'
            body_format_override:
              text_format_source:
                inline_string: '%LOCAL_REPLY_BODY%'
              content_type: application/json
            headers_to_add:
            - header:
                key: x-inferenceguard-error
                value: request_too_large
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-allow-origin
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-expose-headers
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
          - filter:
              status_code_filter:
                comparison:
                  op: EQ
                  value:
                    default_value: 431
                    runtime_key: inferenceguard.unused
            status_code: 431
            body:
              inline_string: '{"type": "error", "error": {"message": "The request has more than 1000 headers, or 1024 KiB
                of them. Send less. (InferenceGuard: request_too_large)", "type": "invalid_request_error", "param": null,
                "code": "request_too_large"}}'
            body_format_override:
              text_format_source:
                inline_string: '%LOCAL_REPLY_BODY%'
              content_type: application/json
            headers_to_add:
            - header:
                key: x-inferenceguard-error
                value: request_too_large
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-allow-origin
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-expose-headers
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
          - filter:
              and_filter:
                filters:
                - response_flag_filter:
                    flags:
                    - UH
                    - UF
                    - NC
                - metadata_filter:
                    matcher:
                      filter: inferenceguard
                      path:
                      - key: fallback
                      value:
                        present_match: true
                    match_if_key_not_found: false
            status_code: 308
            body:
              inline_string: '{"type": "error", "error": {"message": "The request failed, and could not be sent to the guard''s
                fallback. (InferenceGuard: no_healthy_replica)", "type": "invalid_request_error", "param": null, "code": "no_healthy_replica"}}'
            body_format_override:
              text_format_source:
                inline_string: '%LOCAL_REPLY_BODY%'
              content_type: application/json
            headers_to_add:
            - header:
                key: x-inferenceguard-error
                value: no_healthy_replica
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-allow-origin
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-expose-headers
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: location
                value: http://%REQ(:authority)%%REQ(:path)%
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: x-inferenceguard-retry
                value: '1'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: x-inferenceguard-fallback
                value: '1'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
          - filter:
              and_filter:
                filters:
                - and_filter:
                    filters:
                    - and_filter:
                        filters:
                        - response_flag_filter:
                            flags:
                            - UC
                            - UR
                            - UPE
                        - metadata_filter:
                            matcher:
                              filter: inferenceguard
                              path:
                              - key: repeat
                              value:
                                present_match: true
                            match_if_key_not_found: false
                    - or_filter:
                        filters:
                        - header_filter:
                            header:
                              name: :path
                              string_match:
                                safe_regex:
                                  regex: (?:/openai)?(?:(/v1)?/responses|/v1/messages|/v1/videos(/generations)?|/v1/meshes|/(open|close)_session|/v1/chat/completions/control)/?(\?.*)?
                              invert_match: true
                        - metadata_filter:
                            matcher:
                              filter: inferenceguard
                              path:
                              - key: harmless
                              value:
                                present_match: true
                            match_if_key_not_found: false
                - metadata_filter:
                    matcher:
                      filter: inferenceguard
                      path:
                      - key: fallback
                      value:
                        present_match: true
                    match_if_key_not_found: false
            status_code: 308
            body:
              inline_string: '{"type": "error", "error": {"message": "The request failed, and could not be sent to the guard''s
                fallback. (InferenceGuard: incomplete_response)", "type": "invalid_request_error", "param": null, "code":
                "incomplete_response"}}'
            body_format_override:
              text_format_source:
                inline_string: '%LOCAL_REPLY_BODY%'
              content_type: application/json
            headers_to_add:
            - header:
                key: x-inferenceguard-error
                value: incomplete_response
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-allow-origin
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-expose-headers
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: location
                value: http://%REQ(:authority)%%REQ(:path)%
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: x-inferenceguard-retry
                value: '1'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: x-inferenceguard-fallback
                value: '1'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
          - filter:
              and_filter:
                filters:
                - and_filter:
                    filters:
                    - and_filter:
                        filters:
                        - response_flag_filter:
                            flags:
                            - UC
                            - UR
                            - UPE
                        - metadata_filter:
                            matcher:
                              filter: inferenceguard
                              path:
                              - key: repeat
                              value:
                                present_match: true
                            match_if_key_not_found: false
                    - or_filter:
                        filters:
                        - header_filter:
                            header:
                              name: :path
                              string_match:
                                safe_regex:
                                  regex: (?:/openai)?(?:(/v1)?/responses|/v1/messages|/v1/videos(/generations)?|/v1/meshes|/(open|close)_session|/v1/chat/completions/control)/?(\?.*)?
                              invert_match: true
                        - metadata_filter:
                            matcher:
                              filter: inferenceguard
                              path:
                              - key: harmless
                              value:
                                present_match: true
                            match_if_key_not_found: false
                - header_filter:
                    header:
                      name: x-envoy-attempt-count
                      range_match:
                        start: 2
                        end: 100
            status_code: 502
            body:
              inline_string: '{"type": "error", "error": {"message": "The model server hung up. (InferenceGuard: incomplete_response)",
                "type": "server_error", "param": null, "code": "incomplete_response"}}'
            body_format_override:
              text_format_source:
                inline_string: '%LOCAL_REPLY_BODY%'
              content_type: application/json
            headers_to_add:
            - header:
                key: x-inferenceguard-error
                value: incomplete_response
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-allow-origin
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-expose-headers
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: x-inferenceguard-retry
                value: '1'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: x-should-retry
                value: 'false'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
          - filter:
              and_filter:
                filters:
                - and_filter:
                    filters:
                    - response_flag_filter:
                        flags:
                        - UC
                        - UR
                        - UPE
                    - metadata_filter:
                        matcher:
                          filter: inferenceguard
                          path:
                          - key: repeat
                          value:
                            present_match: true
                        match_if_key_not_found: false
                - or_filter:
                    filters:
                    - header_filter:
                        header:
                          name: :path
                          string_match:
                            safe_regex:
                              regex: (?:/openai)?(?:(/v1)?/responses|/v1/messages|/v1/videos(/generations)?|/v1/meshes|/(open|close)_session|/v1/chat/completions/control)/?(\?.*)?
                          invert_match: true
                    - metadata_filter:
                        matcher:
                          filter: inferenceguard
                          path:
                          - key: harmless
                          value:
                            present_match: true
                        match_if_key_not_found: false
            status_code: 502
            body:
              inline_string: '{"type": "error", "error": {"message": "The model server hung up. (InferenceGuard: incomplete_response)",
                "type": "server_error", "param": null, "code": "incomplete_response"}}'
            body_format_override:
              text_format_source:
                inline_string: '%LOCAL_REPLY_BODY%'
              content_type: application/json
            headers_to_add:
            - header:
                key: x-inferenceguard-error
                value: incomplete_response
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-allow-origin
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-expose-headers
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: x-inferenceguard-retry
                value: '1'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
          - filter:
              and_filter:
                filters:
                - response_flag_filter:
                    flags:
                    - UC
                    - UR
                    - UPE
                - metadata_filter:
                    matcher:
                      filter: inferenceguard
                      path:
                      - key: repeat
                      value:
                        present_match: true
                    match_if_key_not_found: false
            status_code: 502
            body:
              inline_string: '{"type": "error", "error": {"message": "The model server hung up. (InferenceGuard: incomplete_response)",
                "type": "server_error", "param": null, "code": "incomplete_response"}}'
            body_format_override:
              text_format_source:
                inline_string: '%LOCAL_REPLY_BODY%'
              content_type: application/json
            headers_to_add:
            - header:
                key: x-inferenceguard-error
                value: incomplete_response
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-allow-origin
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-expose-headers
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: x-should-retry
                value: 'false'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
          - filter:
              response_flag_filter:
                flags:
                - UH
                - UF
                - NC
            status_code: 503
            body:
              inline_string: '{"type": "error", "error": {"message": "No model server can be reached. (InferenceGuard: no_healthy_replica)",
                "type": "server_error", "param": null, "code": "no_healthy_replica"}}'
            body_format_override:
              text_format_source:
                inline_string: '%LOCAL_REPLY_BODY%'
              content_type: application/json
            headers_to_add:
            - header:
                key: x-inferenceguard-error
                value: no_healthy_replica
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-allow-origin
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-expose-headers
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: x-inferenceguard-retry
                value: '1'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: retry-after
                value: '5'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
          - filter:
              response_flag_filter:
                flags:
                - UC
                - UR
                - UPE
            status_code: 502
            body:
              inline_string: '{"type": "error", "error": {"message": "The model server hung up. (InferenceGuard: incomplete_response)",
                "type": "server_error", "param": null, "code": "incomplete_response"}}'
            body_format_override:
              text_format_source:
                inline_string: '%LOCAL_REPLY_BODY%'
              content_type: application/json
            headers_to_add:
            - header:
                key: x-inferenceguard-error
                value: incomplete_response
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-allow-origin
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-expose-headers
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
          - filter:
              status_code_filter:
                comparison:
                  op: GE
                  value:
                    default_value: 0
                    runtime_key: inferenceguard.unused
            headers_to_add:
            - header:
                key: access-control-allow-origin
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-expose-headers
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
        access_log:
        - name: envoy.access_loggers.stderr
          typed_config:
            '@type': type.googleapis.com/envoy.extensions.access_loggers.stream.v3.StderrAccessLog
            log_format:
              json_format:
                time: '%START_TIME%'
                level: warning
                message: The model server hung up.
                code: incomplete_response
                guard: '%DYNAMIC_METADATA(inferenceguard:guard)%'
                replica: '%UPSTREAM_REMOTE_ADDRESS%'
                request_id: '%REQ(x-request-id):128%'
          filter:
            response_flag_filter:
              flags:
              - UC
              - UR
              - UPE
        - name: envoy.access_loggers.open_telemetry
          typed_config:
            '@type': type.googleapis.com/envoy.extensions.access_loggers.open_telemetry.v3.OpenTelemetryAccessLogConfig
            common_config:
              log_name: hang-ups
              grpc_service:
                envoy_grpc:
                  cluster_name: processors-2
              transport_api_version: V3
              buffer_flush_interval: 0.25s
            attributes:
              values:
              - key: guard
                value:
                  string_value: '%DYNAMIC_METADATA(inferenceguard:guard)%'
              - key: replica
                value:
                  string_value: '%UPSTREAM_REMOTE_ADDRESS%'
              - key: request_id
                value:
                  string_value: '%REQ(x-request-id):128%'
              - key: attempt
                value:
                  string_value: '%REQ(x-envoy-attempt-count)%'
          filter:
            response_flag_filter:
              flags:
              - UC
              - UR
              - UPE
        - name: envoy.access_loggers.open_telemetry
          typed_config:
            '@type': type.googleapis.com/envoy.extensions.access_loggers.open_telemetry.v3.OpenTelemetryAccessLogConfig
            common_config:
              log_name: departures
              grpc_service:
                envoy_grpc:
                  cluster_name: processors-2
              transport_api_version: V3
              buffer_flush_interval: 0.25s
            attributes:
              values:
              - key: receipt
                value:
                  string_value: '%DYNAMIC_METADATA(inferenceguard:receipt)%'
              - key: sent_bytes
                value:
                  string_value: '%BYTES_SENT%'
          filter:
            and_filter:
              filters:
              - metadata_filter:
                  matcher:
                    filter: inferenceguard
                    path:
                    - key: receipt
                    value:
                      present_match: true
                  match_if_key_not_found: false
              - or_filter:
                  filters:
                  - response_flag_filter:
                      flags:
                      - DC
                  - metadata_filter:
                      matcher:
                        filter: inferenceguard
                        path:
                        - key: shed
                        value:
                          present_match: true
                      match_if_key_not_found: false
  listener_filters:
  - name: envoy.filters.listener.original_dst
    typed_config:
      '@type': type.googleapis.com/envoy.extensions.filters.listener.original_dst.v3.OriginalDst
- name: picking
  internal_listener: {}
  bypass_overload_manager: true
  per_connection_buffer_limit_bytes: 1048576
  filter_chains:
  - filters:
    - name: envoy.filters.network.http_connection_manager
      typed_config:
        '@type': type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
        stat_prefix: picking
        server_header_transformation: PASS_THROUGH
        delayed_close_timeout: 0.05s
        upgrade_configs:
        - upgrade_type: websocket
          enabled: false
          filters:
          - name: envoy.filters.http.router
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
              suppress_envoy_headers: true
        stream_idle_timeout: 0s
        generate_request_id: false
        common_http_protocol_options:
          max_headers_count: 1100
        max_request_headers_kb: 1124
        rds:
          route_config_name: picking
          config_source:
            ads: {}
            resource_api_version: V3
            initial_fetch_timeout: 0s
        http_filters:
        - name: envoy.filters.http.header_to_metadata
          typed_config:
            '@type': type.googleapis.com/envoy.extensions.filters.http.header_to_metadata.v3.Config
            request_rules:
            - header: x-inferenceguard-guard
              on_header_present:
                metadata_namespace: inferenceguard
                key: guard
            - header: x-inferenceguard-fallback-to
              on_header_present:
                metadata_namespace: inferenceguard
                key: fallback
            - header: x-inferenceguard-repeat
              on_header_present:
                metadata_namespace: inferenceguard
                key: repeat
        - name: inferenceguard.offer
          typed_config:
            '@type': type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua
            default_source_code:
              inline_string: "local SIDE = \"before\"\nlocal BALANCER = \"envoy.lb\"\nlocal DESTINATION = \"x-gateway-destination-endpoint\"\
                \nlocal DESTINATION_SERVED = \"x-gateway-destination-endpoint-served\"\nlocal SUBSET_NAMESPACE = \"envoy.lb.subset_hint\"\
                \nlocal SUBSET = \"x-gateway-destination-endpoint-subset\"\nlocal MODEL = \"x-inferenceguard-model\"\nlocal\
                \ SERVED = \"x-inferenceguard-served\"\nlocal PICKED_KEY = \"picked\"\nlocal NAMESPACE = \"inferenceguard\"\
                \n-- Runs on both sides of an endpoint picker. picking.py puts the constants in capitals before this text.\n\
                \n-- Before the picker: tells it which endpoints it may choose.\nlocal function offer(request)\n  local pool,\
                \ metadata, headers = request:metadata(), request:streamInfo():dynamicMetadata(), request:headers()\n  local\
                \ model = headers:get(MODEL)\n  if model then metadata:set(BALANCER, \"model\", model) end\n  local offered\
                \ = pool:get(\"offered\")\n  if offered then metadata:set(SUBSET_NAMESPACE, SUBSET, model and (pool:get(\"\
                holders\") or {})[model] or offered) end\nend\n\n-- After the picker: turns its list into hosts of the guard's\
                \ cluster, each once. It may name some that were not offered.\nlocal function obey(request)\n  local headers,\
                \ metadata = request:headers(), request:streamInfo():dynamicMetadata()\n  local prefix, hint = request:metadata():get(\"\
                host_prefix\"), metadata:get(SUBSET_NAMESPACE)\n  if not (prefix and hint) then return end\n  local choices\
                \ = (metadata:get(BALANCER) or {})[DESTINATION] or headers:get(DESTINATION)\n  local untaken, hosts = {},\
                \ {}\n  for _, endpoint in ipairs(hint[SUBSET]) do untaken[endpoint] = true end\n  for endpoint in (type(choices)\
                \ == \"string\" and choices or \"\"):gmatch(\"[^,%s]+\") do\n    if untaken[endpoint] then hosts[#hosts +\
                \ 1] = prefix .. endpoint end\n    untaken[endpoint] = nil\n  end\n  headers:remove(DESTINATION)\n  metadata:set(NAMESPACE,\
                \ PICKED_KEY, table.concat(hosts, \",\"))\nend\n\nlocal function tell_who_served(response)\n  local replica\
                \ = response:headers():get(SERVED)\n  if replica then response:streamInfo():dynamicMetadata():set(BALANCER,\
                \ DESTINATION_SERVED, replica) end\nend\n\nlocal function unmark(response)\n  response:headers():remove(DESTINATION)\n\
                end\n\nif SIDE == \"before\" then\n  envoy_on_request, envoy_on_response = offer, unmark\nelse\n  envoy_on_request,\
                \ envoy_on_response = obey, tell_who_served\nend\n"
        - name: inferenceguard.relay
          typed_config:
            '@type': type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExternalProcessor
            stat_prefix: relay
            grpc_service:
              envoy_grpc:
                cluster_name: processors-2
            metadata_options:
              forwarding_namespaces:
                untyped:
                - envoy.lb
                - envoy.lb.subset_hint
              receiving_namespaces:
                untyped:
                - envoy.lb
            forward_rules:
              disallowed_headers:
                patterns:
                - prefix: x-inferenceguard-
            mutation_rules:
              disallow_expression:
                regex: (?i)x-inferenceguard-.*|:path|:status
            route_cache_action: RETAIN
            processing_mode:
              request_body_mode: BUFFERED
              response_body_mode: STREAMED
              response_trailer_mode: SEND
            allow_mode_override: true
            failure_mode_allow: true
            message_timeout: 60s
            max_message_timeout: 3600s
          disabled: true
        - name: inferenceguard.picker
          typed_config:
            '@type': type.googleapis.com/envoy.extensions.common.matching.v3.ExtensionWithMatcher
            extension_config:
              name: inferenceguard.picker
              typed_config:
                '@type': type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExternalProcessor
                stat_prefix: picker
                grpc_service:
                  envoy_grpc:
                    cluster_name: processors-2
                metadata_options:
                  forwarding_namespaces:
                    untyped:
                    - envoy.lb
                    - envoy.lb.subset_hint
                  receiving_namespaces:
                    untyped:
                    - envoy.lb
                forward_rules:
                  disallowed_headers:
                    patterns:
                    - prefix: x-inferenceguard-
                mutation_rules:
                  disallow_expression:
                    regex: (?i)x-inferenceguard-.*|:path|:status
                route_cache_action: RETAIN
                processing_mode:
                  request_header_mode: SEND
                  request_body_mode: FULL_DUPLEX_STREAMED
                  request_trailer_mode: SEND
                  response_header_mode: SEND
                  response_body_mode: FULL_DUPLEX_STREAMED
                  response_trailer_mode: SEND
                message_timeout: 3600s
            xds_matcher:
              matcher_list:
                matchers:
                - predicate:
                    or_matcher:
                      predicate:
                      - single_predicate:
                          input:
                            name: x-gateway-destination-endpoint
                            typed_config:
                              '@type': type.googleapis.com/envoy.type.matcher.v3.HttpRequestHeaderMatchInput
                              header_name: x-gateway-destination-endpoint
                          value_match:
                            safe_regex:
                              google_re2: {}
                              regex: .*
                      - single_predicate:
                          input:
                            name: x-gateway-destination-endpoint
                            typed_config:
                              '@type': type.googleapis.com/envoy.type.matcher.v3.HttpResponseHeaderMatchInput
                              header_name: x-gateway-destination-endpoint
                          value_match:
                            safe_regex:
                              google_re2: {}
                              regex: .*
                  on_match:
                    action:
                      name: skip
                      typed_config:
                        '@type': type.googleapis.com/envoy.extensions.filters.common.matcher.action.v3.SkipFilter
          disabled: true
        - name: inferenceguard.obey
          typed_config:
            '@type': type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua
            default_source_code:
              inline_string: "local SIDE = \"after\"\nlocal BALANCER = \"envoy.lb\"\nlocal DESTINATION = \"x-gateway-destination-endpoint\"\
                \nlocal DESTINATION_SERVED = \"x-gateway-destination-endpoint-served\"\nlocal SUBSET_NAMESPACE = \"envoy.lb.subset_hint\"\
                \nlocal SUBSET = \"x-gateway-destination-endpoint-subset\"\nlocal MODEL = \"x-inferenceguard-model\"\nlocal\
                \ SERVED = \"x-inferenceguard-served\"\nlocal PICKED_KEY = \"picked\"\nlocal NAMESPACE = \"inferenceguard\"\
                \n-- Runs on both sides of an endpoint picker. picking.py puts the constants in capitals before this text.\n\
                \n-- Before the picker: tells it which endpoints it may choose.\nlocal function offer(request)\n  local pool,\
                \ metadata, headers = request:metadata(), request:streamInfo():dynamicMetadata(), request:headers()\n  local\
                \ model = headers:get(MODEL)\n  if model then metadata:set(BALANCER, \"model\", model) end\n  local offered\
                \ = pool:get(\"offered\")\n  if offered then metadata:set(SUBSET_NAMESPACE, SUBSET, model and (pool:get(\"\
                holders\") or {})[model] or offered) end\nend\n\n-- After the picker: turns its list into hosts of the guard's\
                \ cluster, each once. It may name some that were not offered.\nlocal function obey(request)\n  local headers,\
                \ metadata = request:headers(), request:streamInfo():dynamicMetadata()\n  local prefix, hint = request:metadata():get(\"\
                host_prefix\"), metadata:get(SUBSET_NAMESPACE)\n  if not (prefix and hint) then return end\n  local choices\
                \ = (metadata:get(BALANCER) or {})[DESTINATION] or headers:get(DESTINATION)\n  local untaken, hosts = {},\
                \ {}\n  for _, endpoint in ipairs(hint[SUBSET]) do untaken[endpoint] = true end\n  for endpoint in (type(choices)\
                \ == \"string\" and choices or \"\"):gmatch(\"[^,%s]+\") do\n    if untaken[endpoint] then hosts[#hosts +\
                \ 1] = prefix .. endpoint end\n    untaken[endpoint] = nil\n  end\n  headers:remove(DESTINATION)\n  metadata:set(NAMESPACE,\
                \ PICKED_KEY, table.concat(hosts, \",\"))\nend\n\nlocal function tell_who_served(response)\n  local replica\
                \ = response:headers():get(SERVED)\n  if replica then response:streamInfo():dynamicMetadata():set(BALANCER,\
                \ DESTINATION_SERVED, replica) end\nend\n\nlocal function unmark(response)\n  response:headers():remove(DESTINATION)\n\
                end\n\nif SIDE == \"before\" then\n  envoy_on_request, envoy_on_response = offer, unmark\nelse\n  envoy_on_request,\
                \ envoy_on_response = obey, tell_who_served\nend\n"
        - name: envoy.filters.http.router
          typed_config:
            '@type': type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
            suppress_envoy_headers: true
        local_reply_config:
          mappers:
          - filter:
              and_filter:
                filters:
                - or_filter:
                    filters:
                    - extension_filter:
                        name: envoy.access_loggers.extension_filters.cel
                        typed_config:
                          '@type': type.googleapis.com/envoy.extensions.access_loggers.filters.cel.v3.ExpressionFilter
                          expression: response.code_details.startsWith('inferenceguard_picker_failed')
                    - extension_filter:
                        name: envoy.access_loggers.extension_filters.cel
                        typed_config:
                          '@type': type.googleapis.com/envoy.extensions.access_loggers.filters.cel.v3.ExpressionFilter
                          expression: response.code_details.startsWith('ext_proc_error')
                - metadata_filter:
                    matcher:
                      filter: inferenceguard
                      path:
                      - key: picked
                      value:
                        present_match: true
                    match_if_key_not_found: false
                - header_filter:
                    header:
                      name: :path
                      string_match:
                        safe_regex:
                          regex: (?:/openai)?(?:(/v1)?/responses|/v1/messages|/v1/videos(/generations)?|/v1/meshes|/(open|close)_session|/v1/chat/completions/control)/?(\?.*)?
            status_code: 503
            body:
              inline_string: '{"type": "error", "error": {"message": "The pool''s endpoint picker stopped answering after
                a replica had been sent the request. (InferenceGuard: guard_unavailable)", "type": "server_error", "param":
                null, "code": "guard_unavailable"}}'
            body_format_override:
              text_format_source:
                inline_string: '%LOCAL_REPLY_BODY%'
              content_type: application/json
            headers_to_add:
            - header:
                key: x-inferenceguard-error
                value: guard_unavailable
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-allow-origin
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-expose-headers
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: x-should-retry
                value: 'false'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
          - filter:
              and_filter:
                filters:
                - response_flag_filter:
                    flags:
                    - UC
                    - UR
                    - UPE
                - header_filter:
                    header:
                      name: :path
                      string_match:
                        safe_regex:
                          regex: (?:/openai)?(?:(/v1)?/responses|/v1/messages|/v1/videos(/generations)?|/v1/meshes|/(open|close)_session|/v1/chat/completions/control)/?(\?.*)?
            status_code: 502
            body:
              inline_string: '{"type": "error", "error": {"message": "The model server hung up. (InferenceGuard: incomplete_response)",
                "type": "server_error", "param": null, "code": "incomplete_response"}}'
            body_format_override:
              text_format_source:
                inline_string: '%LOCAL_REPLY_BODY%'
              content_type: application/json
            headers_to_add:
            - header:
                key: x-inferenceguard-error
                value: incomplete_response
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-allow-origin
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-expose-headers
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: x-should-retry
                value: 'false'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
          - filter:
              and_filter:
                filters:
                - or_filter:
                    filters:
                    - extension_filter:
                        name: envoy.access_loggers.extension_filters.cel
                        typed_config:
                          '@type': type.googleapis.com/envoy.extensions.access_loggers.filters.cel.v3.ExpressionFilter
                          expression: response.code_details.startsWith('inferenceguard_picker_failed')
                    - extension_filter:
                        name: envoy.access_loggers.extension_filters.cel
                        typed_config:
                          '@type': type.googleapis.com/envoy.extensions.access_loggers.filters.cel.v3.ExpressionFilter
                          expression: response.code_details.startsWith('ext_proc_error')
                - metadata_filter:
                    matcher:
                      filter: inferenceguard
                      path:
                      - key: fallback
                      value:
                        present_match: true
                    match_if_key_not_found: false
            status_code: 308
            body:
              inline_string: '{"type": "error", "error": {"message": "The request failed, and could not be sent to the guard''s
                fallback. (InferenceGuard: guard_unavailable)", "type": "invalid_request_error", "param": null, "code": "guard_unavailable"}}'
            body_format_override:
              text_format_source:
                inline_string: '%LOCAL_REPLY_BODY%'
              content_type: application/json
            headers_to_add:
            - header:
                key: x-inferenceguard-error
                value: guard_unavailable
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-allow-origin
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-expose-headers
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: location
                value: http://%REQ(:authority)%%REQ(:path)%
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: x-inferenceguard-retry
                value: '1'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: x-inferenceguard-fallback
                value: '1'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
          - filter:
              or_filter:
                filters:
                - extension_filter:
                    name: envoy.access_loggers.extension_filters.cel
                    typed_config:
                      '@type': type.googleapis.com/envoy.extensions.access_loggers.filters.cel.v3.ExpressionFilter
                      expression: response.code_details.startsWith('inferenceguard_picker_failed')
                - extension_filter:
                    name: envoy.access_loggers.extension_filters.cel
                    typed_config:
                      '@type': type.googleapis.com/envoy.extensions.access_loggers.filters.cel.v3.ExpressionFilter
                      expression: response.code_details.startsWith('ext_proc_error')
            status_code: 503
            body:
              inline_string: '{"type": "error", "error": {"message": "The pool''s endpoint picker does not answer. Try again
                shortly. (InferenceGuard: guard_unavailable)", "type": "server_error", "param": null, "code": "guard_unavailable"}}'
            body_format_override:
              text_format_source:
                inline_string: '%LOCAL_REPLY_BODY%'
              content_type: application/json
            headers_to_add:
            - header:
                key: x-inferenceguard-error
                value: guard_unavailable
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-allow-origin
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-expose-headers
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: x-inferenceguard-retry
                value: '1'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: retry-after
                value: '5'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
          - filter:
              extension_filter:
                name: envoy.access_loggers.extension_filters.cel
                typed_config:
                  '@type': type.googleapis.com/envoy.extensions.access_loggers.filters.cel.v3.ExpressionFilter
                  expression: response.code_details.startsWith('ext_proc_error')
            status_code: 503
            body:
              inline_string: '{"type": "error", "error": {"message": "The guard cannot judge requests now, and its failurePolicy
                is FailClosed. Try again shortly. (InferenceGuard: guard_unavailable)", "type": "server_error", "param": null,
                "code": "guard_unavailable"}}'
            body_format_override:
              text_format_source:
                inline_string: '%LOCAL_REPLY_BODY%'
              content_type: application/json
            headers_to_add:
            - header:
                key: x-inferenceguard-error
                value: guard_unavailable
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-allow-origin
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-expose-headers
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
          - filter:
              or_filter:
                filters:
                - response_flag_filter:
                    flags:
                    - UO
                    - OM
                - extension_filter:
                    name: envoy.access_loggers.extension_filters.cel
                    typed_config:
                      '@type': type.googleapis.com/envoy.extensions.access_loggers.filters.cel.v3.ExpressionFilter
                      expression: response.code_details.startsWith('overload')
            status_code: 503
            body:
              inline_string: '{"type": "error", "error": {"message": "The guard has more requests waiting than it can take.
                Send fewer at once, and try again shortly. (InferenceGuard: guard_unavailable)", "type": "server_error", "param":
                null, "code": "guard_unavailable"}}'
            body_format_override:
              text_format_source:
                inline_string: '%LOCAL_REPLY_BODY%'
              content_type: application/json
            headers_to_add:
            - header:
                key: x-inferenceguard-error
                value: guard_unavailable
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-allow-origin
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-expose-headers
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: retry-after
                value: '2'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
          - filter:
              extension_filter:
                name: envoy.access_loggers.extension_filters.cel
                typed_config:
                  '@type': type.googleapis.com/envoy.extensions.access_loggers.filters.cel.v3.ExpressionFilter
                  expression: response.code_details.startsWith('request_payload_too_large')
            status_code: 413
            body:
              inline_string: '{"type": "error", "error": {"message": "The request is larger than 32 MiB. Send less. (InferenceGuard:
                request_too_large)", "type": "invalid_request_error", "param": null, "code": "request_too_large"}}'
            body_format_override:
              text_format_source:
                inline_string: '%LOCAL_REPLY_BODY%'
              content_type: application/json
            headers_to_add:
            - header:
                key: x-inferenceguard-error
                value: request_too_large
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-allow-origin
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-expose-headers
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
          - filter:
              status_code_filter:
                comparison:
                  op: EQ
                  value:
                    default_value: 431
                    runtime_key: inferenceguard.unused
            status_code: 431
            body:
              inline_string: '{"type": "error", "error": {"message": "The request has more than 1000 headers, or 1024 KiB
                of them. Send less. (InferenceGuard: request_too_large)", "type": "invalid_request_error", "param": null,
                "code": "request_too_large"}}'
            body_format_override:
              text_format_source:
                inline_string: '%LOCAL_REPLY_BODY%'
              content_type: application/json
            headers_to_add:
            - header:
                key: x-inferenceguard-error
                value: request_too_large
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-allow-origin
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-expose-headers
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
          - filter:
              response_flag_filter:
                flags:
                - UH
                - UF
                - NC
            status_code: 503
            body:
              inline_string: '{"type": "error", "error": {"message": "No model server can be reached. (InferenceGuard: no_healthy_replica)",
                "type": "server_error", "param": null, "code": "no_healthy_replica"}}'
            body_format_override:
              text_format_source:
                inline_string: '%LOCAL_REPLY_BODY%'
              content_type: application/json
            headers_to_add:
            - header:
                key: x-inferenceguard-error
                value: no_healthy_replica
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-allow-origin
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-expose-headers
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: retry-after
                value: '5'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
          - filter:
              response_flag_filter:
                flags:
                - UC
                - UR
                - UPE
            status_code: 502
            body:
              inline_string: '{"type": "error", "error": {"message": "The model server hung up. (InferenceGuard: incomplete_response)",
                "type": "server_error", "param": null, "code": "incomplete_response"}}'
            body_format_override:
              text_format_source:
                inline_string: '%LOCAL_REPLY_BODY%'
              content_type: application/json
            headers_to_add:
            - header:
                key: x-inferenceguard-error
                value: incomplete_response
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-allow-origin
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-expose-headers
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
          - filter:
              status_code_filter:
                comparison:
                  op: GE
                  value:
                    default_value: 0
                    runtime_key: inferenceguard.unused
            headers_to_add:
            - header:
                key: access-control-allow-origin
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-expose-headers
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
- name: public
  stat_prefix: public
  address:
    socket_address:
      address: 0.0.0.0
      port_value: 8080
  enable_reuse_port: false
  per_connection_buffer_limit_bytes: 4194304
  filter_chains:
  - filters:
    - name: envoy.filters.network.http_connection_manager
      typed_config:
        '@type': type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
        stat_prefix: public
        server_header_transformation: PASS_THROUGH
        delayed_close_timeout: 0s
        upgrade_configs:
        - upgrade_type: websocket
          enabled: true
          filters:
          - name: envoy.filters.http.router
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
              suppress_envoy_headers: true
        rds:
          route_config_name: public
          config_source:
            ads: {}
            resource_api_version: V3
            initial_fetch_timeout: 0s
        http_filters:
        - name: envoy.filters.http.buffer
          typed_config:
            '@type': type.googleapis.com/envoy.extensions.filters.http.buffer.v3.Buffer
            max_request_bytes: 33554432
        - name: inferenceguard.model
          typed_config:
            '@type': type.googleapis.com/envoy.extensions.filters.http.json_to_metadata.v3.JsonToMetadata
            request_rules:
              rules:
              - selectors:
                - key: model
                on_present:
                  metadata_namespace: inferenceguard
                  key: model
                  type: STRING
              allow_empty_content_type: true
              allow_content_types_regex:
                regex: .*
          disabled: true
        - name: inferenceguard.form_model
          typed_config:
            '@type': type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua
            default_source_code:
              inline_string: "\nfunction envoy_on_request(request)\n  local kind = request:headers():get(\"content-type\"\
                ) or \"\"\n  local body = kind:lower():find(\"^multipart/form%-data\") and request:body()\n  if not body then\
                \ return end\n  local form = body:getBytes(0, body:length())\n  local field = form:find('; name=\"model\"\\\
                r\\n', 1, true) or form:find('; name=model\\r\\n', 1, true)\n  local model = field and form:sub(field, field\
                \ + 2048):match(\"\\r\\n\\r\\n([^\\r]*)\\r\\n\")\n  if model then\n    request:streamInfo():dynamicMetadata():set(\"\
                inferenceguard\", \"model\", model)\n    request:clearRouteCache()\n  end\nend\n"
          disabled: true
        - name: inferenceguard.compressed_model
          typed_config:
            '@type': type.googleapis.com/envoy.extensions.common.matching.v3.ExtensionWithMatcher
            extension_config:
              name: inferenceguard.compressed_model
              typed_config:
                '@type': type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExternalProcessor
                stat_prefix: compressed_model
                grpc_service:
                  envoy_grpc:
                    cluster_name: processors-2
                  initial_metadata:
                  - key: x-inferenceguard-name-the-model
                    value: '1'
                processing_mode:
                  request_body_mode: BUFFERED
                  response_header_mode: SKIP
                metadata_options:
                  receiving_namespaces:
                    untyped:
                    - inferenceguard
                failure_mode_allow: true
                message_timeout: 60s
            xds_matcher:
              matcher_list:
                matchers:
                - predicate:
                    not_matcher:
                      or_matcher:
                        predicate:
                        - single_predicate:
                            input:
                              name: content-encoding
                              typed_config:
                                '@type': type.googleapis.com/envoy.type.matcher.v3.HttpRequestHeaderMatchInput
                                header_name: content-encoding
                            value_match:
                              safe_regex:
                                google_re2: {}
                                regex: (?i).*(gzip|deflate|zstd|br).*
                        - single_predicate:
                            input:
                              name: x-body-compressed
                              typed_config:
                                '@type': type.googleapis.com/envoy.type.matcher.v3.HttpRequestHeaderMatchInput
                                header_name: x-body-compressed
                            value_match:
                              safe_regex:
                                google_re2: {}
                                regex: (?i).*(gzip|deflate|zstd|br).*
                  on_match:
                    action:
                      name: skip
                      typed_config:
                        '@type': type.googleapis.com/envoy.extensions.filters.common.matcher.action.v3.SkipFilter
          disabled: true
        - name: inferenceguard.routing
          typed_config:
            '@type': type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua
            default_source_code:
              inline_string: "local AFFINITY_KEY = \"inferenceguard.affinity\"\nlocal CONVERSATION_HEADER = \"x-inferenceguard-conversation\"\
                \nlocal MODEL_HEADER = \"x-inferenceguard-model\"\nlocal KEY_HEADERS = \"authorization x-api-key api-key\"\
                \nlocal SWAPPED = \"x-inferenceguard-swapped-\"\nlocal NAMESPACE = \"inferenceguard\"\n-- Reads from a request\
                \ what decides its replica. routing.py puts the constants in capitals before this text.\n--\n-- Parsing a\
                \ large body would take milliseconds. So this makes one pass that jumps over each string, and copies only\n\
                -- the few that it needs. They stay in their JSON spelling, which holds no NUL, where Envoy would cut a key.\n\
                \nlocal byte, find, sub = string.byte, string.find, string.sub\nlocal QUOTE, BACKSLASH, COLON, COMMA = byte('\"\
                \\\\:,', 1, 4)\nlocal OPEN_OBJECT, CLOSE_OBJECT, OPEN_ARRAY, CLOSE_ARRAY = byte(\"{}[]\", 1, 4)\nlocal MAX_STEPS\
                \ = 1000000 -- No body may hold up a thread of Envoy's for long.\nlocal MAX_OPENING_STRINGS = 1000\nlocal\
                \ MAX_NAME_BYTES = 1024\n\nlocal function set(...)\n  local members = {}\n  for _, name in ipairs({ ... })\
                \ do members[name] = true end\n  return members\nend\n\nlocal SESSION_HEADERS = { \"x-session-id\", \"x-session-affinity\"\
                , \"session-id\", \"session_id\", \"x-claude-code-session-id\" }\nlocal WANTED = set(\"model\", \"prompt_cache_key\"\
                , \"previous_response_id\", \"input\", \"prompt\", \"inputs\", \"text\")\nlocal TURN_LISTS = set(\"messages\"\
                , \"input\")\nlocal OPENING_ROLES = set(\"system\", \"developer\", \"user\")\n-- Clients move their cache\
                \ marks from turn to turn, and rewrite plain content as typed parts to hold them.\nlocal NOT_CONTENT = set(\"\
                role\", \"type\", \"ttl\", \"scope\", \"id\", \"status\")\nlocal ASSISTANT_MARKS = { \"|>assistant\", \"|assistant|\"\
                , \"[/INST]\", \">model\\\\n\", \"\\\\nAssistant:\" }\n\n-- The strings of every turn before the first answer.\
                \ A greeting that comes before the user has spoken is no answer.\nlocal Opening = {}\nOpening.__index = Opening\n\
                \nfunction Opening:add(key, text, in_turn_itself)\n  if key == \"role\" and in_turn_itself then self.role\
                \ = text end\n  if not NOT_CONTENT[key] and #self.strings < MAX_OPENING_STRINGS then self.strings[#self.strings\
                \ + 1] = text end\nend\n\nfunction Opening:end_turn()\n  self.whole = self.user_spoke and not OPENING_ROLES[self.role]\n\
                \  if not self.whole then self.kept = #self.strings end\n  self.user_spoke, self.role = self.user_spoke or\
                \ self.role == \"user\", nil\nend\n\nfunction Opening:key()\n  if self.kept == 0 then return nil end\n  local\
                \ strings = { unpack(self.strings, 1, self.kept) }\n  table.sort(strings) -- The order of an object's fields\
                \ means nothing.\n  return table.concat(strings, \"\\n\")\nend\n\n-- Returns the wanted top-level strings,\
                \ where the model's name lies, and the opening. Returns nothing for a bad body.\nlocal function scan(body)\n\
                \  local fields, opening = {}, setmetatable({ strings = {}, kept = 0 }, Opening)\n  local at, depth, steps,\
                \ size = find(body, \"[^ \\t\\r\\n]\"), 0, 0, #body\n  if not at or byte(body, at) ~= OPEN_OBJECT then return\
                \ nil end\n  local field, key, is_value, in_opening, model_at\n  while at <= size do\n    local char = byte(body,\
                \ at)\n    if char == QUOTE then\n      local close = at\n      repeat\n        close = find(body, '\"', close\
                \ + 1, true)\n        if not close then return nil end\n        local before = close - 1\n        while byte(body,\
                \ before) == BACKSLASH do before = before - 1 end\n        steps = steps + 1\n      until (close - before)\
                \ % 2 == 1 or steps > MAX_STEPS\n      if depth == 1 and not is_value then\n        field = sub(body, at +\
                \ 1, close - 1)\n        in_opening = TURN_LISTS[field] and not opening.whole\n      elseif depth == 1 and\
                \ WANTED[field] then\n        fields[field] = sub(body, at + 1, close - 1)\n        if field == \"model\"\
                \ then model_at = at end\n      elseif depth >= 3 and in_opening then\n        local text = sub(body, at +\
                \ 1, close - 1)\n        if is_value then opening:add(key, text, depth == 3) else key = text end\n      end\n\
                \      at = close\n    elseif char == COLON then\n      is_value = true\n    elseif char == COMMA then\n \
                \     is_value = false\n    elseif char == OPEN_OBJECT or char == OPEN_ARRAY then\n      depth, is_value =\
                \ depth + 1, false\n    elseif char == CLOSE_OBJECT or char == CLOSE_ARRAY then\n      depth = depth - 1\n\
                \      if depth == 2 and in_opening then\n        opening:end_turn()\n        in_opening = not opening.whole\n\
                \      end\n    end\n    at, steps = at + 1, steps + 1\n    if depth == 0 or steps > MAX_STEPS then return\
                \ fields, model_at, opening end\n  end\nend\n\n-- A raw prompt has turns only if a chat template made it.\
                \ Otherwise all of it is the key, so that prompts which share\n-- a long beginning still spread.\nlocal function\
                \ opening_of_text(text)\n  for _, mark in ipairs(text and ASSISTANT_MARKS or {}) do\n    local at = find(text,\
                \ mark, 1, true)\n    if at then return sub(text, 1, at) end\n  end\n  return text\nend\n\nlocal function\
                \ conversation(headers, fields, opening)\n  for _, name in ipairs(SESSION_HEADERS) do\n    local session =\
                \ headers:get(name)\n    if session and session ~= \"\" then return session end\n  end\n  if not fields then\
                \ return nil end\n  if fields.prompt_cache_key and fields.prompt_cache_key ~= \"\" then return fields.prompt_cache_key\
                \ end\n  return opening:key() or fields.input or opening_of_text(fields.prompt or fields.inputs or fields.text)\n\
                end\n\n-- Tells conversations apart nearly always, from a few hundred of the key's bytes.\nlocal function\
                \ digest(key)\n  local sum = #key\n  for at = 1, #key, math.ceil(#key / 256) do sum = (sum * 131 + byte(key,\
                \ at)) % 4294967291 end\n  for at = math.max(#key - 255, 1), #key do sum = (sum * 131 + byte(key, at)) % 4294967291\
                \ end\n  return string.format(\"%d\", sum)\nend\n\n-- A caller who knows this guard's key may use its fallback.\
                \ Any other key is left for that engine to judge.\nlocal function swap_keys(headers, key, new_key)\n  for\
                \ name in KEY_HEADERS:gmatch(\"%S+\") do\n    local value = headers:get(name) or \"\"\n    local scheme =\
                \ value:match(\"^%a+ +\") or \"\"\n    if value == scheme .. key then headers:replace(SWAPPED .. name, scheme\
                \ .. new_key) end\n  end\nend\n\nfunction envoy_on_request(request)\n  local wishes, headers = request:metadata(),\
                \ request:headers()\n  if wishes:get(\"new_key\") then swap_keys(headers, wishes:get(\"key\"), wishes:get(\"\
                new_key\")) end\n  if not wishes:get(\"reads_body\") or find(headers:get(\"content-type\") or \"\", \"^multipart/\"\
                ) then return end\n  local buffer = request:body()\n  if not buffer then return end\n  headers = request:headers()\
                \ -- The one from before the wait for the body is no longer valid.\n  wishes = request:metadata()\n  local\
                \ body, info = buffer:getBytes(0, buffer:length()), request:streamInfo()\n  local fields, model_at, opening\
                \ = scan(body)\n\n  local key = wishes:get(\"affinity\") and conversation(headers, fields, opening)\n  if\
                \ key and key ~= \"\" then\n    info:filterState():set(AFFINITY_KEY, \"envoy.hashable_string\", key)\n   \
                \ headers:replace(CONVERSATION_HEADER, digest(key))\n  end\n  -- A body that cannot be read here may be compressed,\
                \ and may name a stored response.\n  local may_follow_on = not fields or (fields.previous_response_id or \"\
                \") ~= \"\"\n  fields = fields or {}\n\n  local model, new_name = fields.model, wishes:get(\"model\")\n  if\
                \ model and new_name then\n    body = sub(body, 1, model_at) .. new_name .. sub(body, model_at + #model +\
                \ 1)\n    buffer:setBytes(body)\n    headers:replace(\"content-length\", #body)\n    model = new_name\n  end\n\
                \  model = model and model:gsub(\"\\\\/\", \"/\")\n  if model then info:dynamicMetadata():set(\"envoy.lb\"\
                , \"model\", model) end\n  if model and wishes:get(\"names_model\") and #model <= MAX_NAME_BYTES and not find(model,\
                \ \"%c\") then\n    headers:replace(MODEL_HEADER, model)\n  end\n\n  if may_follow_on then\n    info:dynamicMetadata():set(NAMESPACE,\
                \ \"stored\", true)\n    request:clearRouteCache()\n  end\nend\n"
        - name: envoy.filters.http.router
          typed_config:
            '@type': type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
            suppress_envoy_headers: true
        early_header_mutation_extensions:
        - name: envoy.http.early_header_mutation.header_mutation
          typed_config:
            '@type': type.googleapis.com/envoy.extensions.http.early_header_mutation.header_mutation.v3.HeaderMutation
            mutations:
            - remove_on_match:
                key_matcher:
                  prefix: x-inferenceguard-
            - remove: x-prefiller-host-port
            - remove: x-prefiller-url
            - remove: x-encoder-hosts-ports
            - remove: x-kv-cache-source-host-port
            - remove: x-data-parallel-host-port
            - remove: x-data-parallel-rank
            - remove: x-smg-target-worker
            - remove: x-gateway-destination-endpoint
            - remove: x-gateway-destination-endpoint-subset
            - remove: x-dynamo-worker-instance-id
            - remove: x-dynamo-prefill-instance-id
            - remove: x-dynamo-dp-rank
            - remove: x-dynamo-prefill-dp-rank
            - remove: x-worker-instance-id
            - remove: x-prefill-instance-id
            - remove: x-dp-rank
            - remove: x-prefill-dp-rank
        local_reply_config:
          mappers:
          - filter:
              extension_filter:
                name: envoy.access_loggers.extension_filters.cel
                typed_config:
                  '@type': type.googleapis.com/envoy.extensions.access_loggers.filters.cel.v3.ExpressionFilter
                  expression: response.code_details.startsWith('ext_proc_error')
            status_code: 503
            body:
              inline_string: '{"type": "error", "error": {"message": "The guard cannot judge requests now, and its failurePolicy
                is FailClosed. Try again shortly. (InferenceGuard: guard_unavailable)", "type": "server_error", "param": null,
                "code": "guard_unavailable"}}'
            body_format_override:
              text_format_source:
                inline_string: '%LOCAL_REPLY_BODY%'
              content_type: application/json
            headers_to_add:
            - header:
                key: x-inferenceguard-error
                value: guard_unavailable
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-allow-origin
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-expose-headers
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
          - filter:
              or_filter:
                filters:
                - response_flag_filter:
                    flags:
                    - UO
                    - OM
                - extension_filter:
                    name: envoy.access_loggers.extension_filters.cel
                    typed_config:
                      '@type': type.googleapis.com/envoy.extensions.access_loggers.filters.cel.v3.ExpressionFilter
                      expression: response.code_details.startsWith('overload')
            status_code: 503
            body:
              inline_string: '{"type": "error", "error": {"message": "The guard has more requests waiting than it can take.
                Send fewer at once, and try again shortly. (InferenceGuard: guard_unavailable)", "type": "server_error", "param":
                null, "code": "guard_unavailable"}}'
            body_format_override:
              text_format_source:
                inline_string: '%LOCAL_REPLY_BODY%'
              content_type: application/json
            headers_to_add:
            - header:
                key: x-inferenceguard-error
                value: guard_unavailable
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-allow-origin
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-expose-headers
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: retry-after
                value: '2'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
          - filter:
              extension_filter:
                name: envoy.access_loggers.extension_filters.cel
                typed_config:
                  '@type': type.googleapis.com/envoy.extensions.access_loggers.filters.cel.v3.ExpressionFilter
                  expression: response.code_details.startsWith('request_payload_too_large')
            status_code: 413
            body:
              inline_string: '{"type": "error", "error": {"message": "The request is larger than 32 MiB. Send less. (InferenceGuard:
                request_too_large)", "type": "invalid_request_error", "param": null, "code": "request_too_large"}}'
            body_format_override:
              text_format_source:
                inline_string: '%LOCAL_REPLY_BODY%'
              content_type: application/json
            headers_to_add:
            - header:
                key: x-inferenceguard-error
                value: request_too_large
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-allow-origin
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-expose-headers
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
          - filter:
              status_code_filter:
                comparison:
                  op: EQ
                  value:
                    default_value: 431
                    runtime_key: inferenceguard.unused
            status_code: 431
            body:
              inline_string: '{"type": "error", "error": {"message": "The request has more than 1000 headers, or 1024 KiB
                of them. Send less. (InferenceGuard: request_too_large)", "type": "invalid_request_error", "param": null,
                "code": "request_too_large"}}'
            body_format_override:
              text_format_source:
                inline_string: '%LOCAL_REPLY_BODY%'
              content_type: application/json
            headers_to_add:
            - header:
                key: x-inferenceguard-error
                value: request_too_large
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-allow-origin
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-expose-headers
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
          - filter:
              response_flag_filter:
                flags:
                - UH
                - UF
                - NC
            status_code: 503
            body:
              inline_string: '{"type": "error", "error": {"message": "No model server can be reached. (InferenceGuard: no_healthy_replica)",
                "type": "server_error", "param": null, "code": "no_healthy_replica"}}'
            body_format_override:
              text_format_source:
                inline_string: '%LOCAL_REPLY_BODY%'
              content_type: application/json
            headers_to_add:
            - header:
                key: x-inferenceguard-error
                value: no_healthy_replica
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-allow-origin
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-expose-headers
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: retry-after
                value: '5'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
          - filter:
              response_flag_filter:
                flags:
                - UC
                - UR
                - UPE
            status_code: 502
            body:
              inline_string: '{"type": "error", "error": {"message": "The model server hung up. (InferenceGuard: incomplete_response)",
                "type": "server_error", "param": null, "code": "incomplete_response"}}'
            body_format_override:
              text_format_source:
                inline_string: '%LOCAL_REPLY_BODY%'
              content_type: application/json
            headers_to_add:
            - header:
                key: x-inferenceguard-error
                value: incomplete_response
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-allow-origin
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-expose-headers
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
          - filter:
              status_code_filter:
                comparison:
                  op: GE
                  value:
                    default_value: 0
                    runtime_key: inferenceguard.unused
            headers_to_add:
            - header:
                key: access-control-allow-origin
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-expose-headers
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
        access_log:
        - name: envoy.access_loggers.open_telemetry
          typed_config:
            '@type': type.googleapis.com/envoy.extensions.access_loggers.open_telemetry.v3.OpenTelemetryAccessLogConfig
            common_config:
              log_name: demand
              grpc_service:
                envoy_grpc:
                  cluster_name: processors-2
              transport_api_version: V3
              buffer_flush_interval: 0.25s
            attributes:
              values:
              - key: empty_cluster
                value:
                  string_value: '%UPSTREAM_CLUSTER_RAW%'
          filter:
            and_filter:
              filters:
              - response_flag_filter:
                  flags:
                  - UH
              - header_filter:
                  header:
                    name: :method
                    string_match:
                      exact: POST
        use_remote_address: true
        preserve_external_request_id: true
        always_set_request_id_in_response: true
        strip_trailing_host_dot: true
        normalize_path: true
        merge_slashes: true
        path_with_escaped_slashes_action: KEEP_UNCHANGED
        http_protocol_options:
          accept_http_10: true
          default_host_for_http_10: localhost
          ignore_http_11_upgrade:
          - safe_regex:
              regex: '[^Ww].*'
        common_http_protocol_options:
          max_headers_count: 1000
        max_request_headers_kb: 1024
        request_headers_timeout: 60s
- name: guard/chat/llama
  stat_prefix: public
  address:
    socket_address:
      address: 0.0.0.0
      port_value: 15347
  enable_reuse_port: false
  per_connection_buffer_limit_bytes: 4194304
  filter_chains:
  - filters:
    - name: envoy.filters.network.http_connection_manager
      typed_config:
        '@type': type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
        stat_prefix: public
        server_header_transformation: PASS_THROUGH
        delayed_close_timeout: 0s
        upgrade_configs:
        - upgrade_type: websocket
          enabled: true
          filters:
          - name: envoy.filters.http.router
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
              suppress_envoy_headers: true
        rds:
          route_config_name: guard/chat/llama
          config_source:
            ads: {}
            resource_api_version: V3
            initial_fetch_timeout: 0s
        http_filters:
        - name: envoy.filters.http.buffer
          typed_config:
            '@type': type.googleapis.com/envoy.extensions.filters.http.buffer.v3.Buffer
            max_request_bytes: 33554432
        - name: inferenceguard.routing
          typed_config:
            '@type': type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua
            default_source_code:
              inline_string: "local AFFINITY_KEY = \"inferenceguard.affinity\"\nlocal CONVERSATION_HEADER = \"x-inferenceguard-conversation\"\
                \nlocal MODEL_HEADER = \"x-inferenceguard-model\"\nlocal KEY_HEADERS = \"authorization x-api-key api-key\"\
                \nlocal SWAPPED = \"x-inferenceguard-swapped-\"\nlocal NAMESPACE = \"inferenceguard\"\n-- Reads from a request\
                \ what decides its replica. routing.py puts the constants in capitals before this text.\n--\n-- Parsing a\
                \ large body would take milliseconds. So this makes one pass that jumps over each string, and copies only\n\
                -- the few that it needs. They stay in their JSON spelling, which holds no NUL, where Envoy would cut a key.\n\
                \nlocal byte, find, sub = string.byte, string.find, string.sub\nlocal QUOTE, BACKSLASH, COLON, COMMA = byte('\"\
                \\\\:,', 1, 4)\nlocal OPEN_OBJECT, CLOSE_OBJECT, OPEN_ARRAY, CLOSE_ARRAY = byte(\"{}[]\", 1, 4)\nlocal MAX_STEPS\
                \ = 1000000 -- No body may hold up a thread of Envoy's for long.\nlocal MAX_OPENING_STRINGS = 1000\nlocal\
                \ MAX_NAME_BYTES = 1024\n\nlocal function set(...)\n  local members = {}\n  for _, name in ipairs({ ... })\
                \ do members[name] = true end\n  return members\nend\n\nlocal SESSION_HEADERS = { \"x-session-id\", \"x-session-affinity\"\
                , \"session-id\", \"session_id\", \"x-claude-code-session-id\" }\nlocal WANTED = set(\"model\", \"prompt_cache_key\"\
                , \"previous_response_id\", \"input\", \"prompt\", \"inputs\", \"text\")\nlocal TURN_LISTS = set(\"messages\"\
                , \"input\")\nlocal OPENING_ROLES = set(\"system\", \"developer\", \"user\")\n-- Clients move their cache\
                \ marks from turn to turn, and rewrite plain content as typed parts to hold them.\nlocal NOT_CONTENT = set(\"\
                role\", \"type\", \"ttl\", \"scope\", \"id\", \"status\")\nlocal ASSISTANT_MARKS = { \"|>assistant\", \"|assistant|\"\
                , \"[/INST]\", \">model\\\\n\", \"\\\\nAssistant:\" }\n\n-- The strings of every turn before the first answer.\
                \ A greeting that comes before the user has spoken is no answer.\nlocal Opening = {}\nOpening.__index = Opening\n\
                \nfunction Opening:add(key, text, in_turn_itself)\n  if key == \"role\" and in_turn_itself then self.role\
                \ = text end\n  if not NOT_CONTENT[key] and #self.strings < MAX_OPENING_STRINGS then self.strings[#self.strings\
                \ + 1] = text end\nend\n\nfunction Opening:end_turn()\n  self.whole = self.user_spoke and not OPENING_ROLES[self.role]\n\
                \  if not self.whole then self.kept = #self.strings end\n  self.user_spoke, self.role = self.user_spoke or\
                \ self.role == \"user\", nil\nend\n\nfunction Opening:key()\n  if self.kept == 0 then return nil end\n  local\
                \ strings = { unpack(self.strings, 1, self.kept) }\n  table.sort(strings) -- The order of an object's fields\
                \ means nothing.\n  return table.concat(strings, \"\\n\")\nend\n\n-- Returns the wanted top-level strings,\
                \ where the model's name lies, and the opening. Returns nothing for a bad body.\nlocal function scan(body)\n\
                \  local fields, opening = {}, setmetatable({ strings = {}, kept = 0 }, Opening)\n  local at, depth, steps,\
                \ size = find(body, \"[^ \\t\\r\\n]\"), 0, 0, #body\n  if not at or byte(body, at) ~= OPEN_OBJECT then return\
                \ nil end\n  local field, key, is_value, in_opening, model_at\n  while at <= size do\n    local char = byte(body,\
                \ at)\n    if char == QUOTE then\n      local close = at\n      repeat\n        close = find(body, '\"', close\
                \ + 1, true)\n        if not close then return nil end\n        local before = close - 1\n        while byte(body,\
                \ before) == BACKSLASH do before = before - 1 end\n        steps = steps + 1\n      until (close - before)\
                \ % 2 == 1 or steps > MAX_STEPS\n      if depth == 1 and not is_value then\n        field = sub(body, at +\
                \ 1, close - 1)\n        in_opening = TURN_LISTS[field] and not opening.whole\n      elseif depth == 1 and\
                \ WANTED[field] then\n        fields[field] = sub(body, at + 1, close - 1)\n        if field == \"model\"\
                \ then model_at = at end\n      elseif depth >= 3 and in_opening then\n        local text = sub(body, at +\
                \ 1, close - 1)\n        if is_value then opening:add(key, text, depth == 3) else key = text end\n      end\n\
                \      at = close\n    elseif char == COLON then\n      is_value = true\n    elseif char == COMMA then\n \
                \     is_value = false\n    elseif char == OPEN_OBJECT or char == OPEN_ARRAY then\n      depth, is_value =\
                \ depth + 1, false\n    elseif char == CLOSE_OBJECT or char == CLOSE_ARRAY then\n      depth = depth - 1\n\
                \      if depth == 2 and in_opening then\n        opening:end_turn()\n        in_opening = not opening.whole\n\
                \      end\n    end\n    at, steps = at + 1, steps + 1\n    if depth == 0 or steps > MAX_STEPS then return\
                \ fields, model_at, opening end\n  end\nend\n\n-- A raw prompt has turns only if a chat template made it.\
                \ Otherwise all of it is the key, so that prompts which share\n-- a long beginning still spread.\nlocal function\
                \ opening_of_text(text)\n  for _, mark in ipairs(text and ASSISTANT_MARKS or {}) do\n    local at = find(text,\
                \ mark, 1, true)\n    if at then return sub(text, 1, at) end\n  end\n  return text\nend\n\nlocal function\
                \ conversation(headers, fields, opening)\n  for _, name in ipairs(SESSION_HEADERS) do\n    local session =\
                \ headers:get(name)\n    if session and session ~= \"\" then return session end\n  end\n  if not fields then\
                \ return nil end\n  if fields.prompt_cache_key and fields.prompt_cache_key ~= \"\" then return fields.prompt_cache_key\
                \ end\n  return opening:key() or fields.input or opening_of_text(fields.prompt or fields.inputs or fields.text)\n\
                end\n\n-- Tells conversations apart nearly always, from a few hundred of the key's bytes.\nlocal function\
                \ digest(key)\n  local sum = #key\n  for at = 1, #key, math.ceil(#key / 256) do sum = (sum * 131 + byte(key,\
                \ at)) % 4294967291 end\n  for at = math.max(#key - 255, 1), #key do sum = (sum * 131 + byte(key, at)) % 4294967291\
                \ end\n  return string.format(\"%d\", sum)\nend\n\n-- A caller who knows this guard's key may use its fallback.\
                \ Any other key is left for that engine to judge.\nlocal function swap_keys(headers, key, new_key)\n  for\
                \ name in KEY_HEADERS:gmatch(\"%S+\") do\n    local value = headers:get(name) or \"\"\n    local scheme =\
                \ value:match(\"^%a+ +\") or \"\"\n    if value == scheme .. key then headers:replace(SWAPPED .. name, scheme\
                \ .. new_key) end\n  end\nend\n\nfunction envoy_on_request(request)\n  local wishes, headers = request:metadata(),\
                \ request:headers()\n  if wishes:get(\"new_key\") then swap_keys(headers, wishes:get(\"key\"), wishes:get(\"\
                new_key\")) end\n  if not wishes:get(\"reads_body\") or find(headers:get(\"content-type\") or \"\", \"^multipart/\"\
                ) then return end\n  local buffer = request:body()\n  if not buffer then return end\n  headers = request:headers()\
                \ -- The one from before the wait for the body is no longer valid.\n  wishes = request:metadata()\n  local\
                \ body, info = buffer:getBytes(0, buffer:length()), request:streamInfo()\n  local fields, model_at, opening\
                \ = scan(body)\n\n  local key = wishes:get(\"affinity\") and conversation(headers, fields, opening)\n  if\
                \ key and key ~= \"\" then\n    info:filterState():set(AFFINITY_KEY, \"envoy.hashable_string\", key)\n   \
                \ headers:replace(CONVERSATION_HEADER, digest(key))\n  end\n  -- A body that cannot be read here may be compressed,\
                \ and may name a stored response.\n  local may_follow_on = not fields or (fields.previous_response_id or \"\
                \") ~= \"\"\n  fields = fields or {}\n\n  local model, new_name = fields.model, wishes:get(\"model\")\n  if\
                \ model and new_name then\n    body = sub(body, 1, model_at) .. new_name .. sub(body, model_at + #model +\
                \ 1)\n    buffer:setBytes(body)\n    headers:replace(\"content-length\", #body)\n    model = new_name\n  end\n\
                \  model = model and model:gsub(\"\\\\/\", \"/\")\n  if model then info:dynamicMetadata():set(\"envoy.lb\"\
                , \"model\", model) end\n  if model and wishes:get(\"names_model\") and #model <= MAX_NAME_BYTES and not find(model,\
                \ \"%c\") then\n    headers:replace(MODEL_HEADER, model)\n  end\n\n  if may_follow_on then\n    info:dynamicMetadata():set(NAMESPACE,\
                \ \"stored\", true)\n    request:clearRouteCache()\n  end\nend\n"
        - name: envoy.filters.http.router
          typed_config:
            '@type': type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
            suppress_envoy_headers: true
        early_header_mutation_extensions:
        - name: envoy.http.early_header_mutation.header_mutation
          typed_config:
            '@type': type.googleapis.com/envoy.extensions.http.early_header_mutation.header_mutation.v3.HeaderMutation
            mutations:
            - remove_on_match:
                key_matcher:
                  prefix: x-inferenceguard-
            - remove: x-prefiller-host-port
            - remove: x-prefiller-url
            - remove: x-encoder-hosts-ports
            - remove: x-kv-cache-source-host-port
            - remove: x-data-parallel-host-port
            - remove: x-data-parallel-rank
            - remove: x-smg-target-worker
            - remove: x-gateway-destination-endpoint
            - remove: x-gateway-destination-endpoint-subset
            - remove: x-dynamo-worker-instance-id
            - remove: x-dynamo-prefill-instance-id
            - remove: x-dynamo-dp-rank
            - remove: x-dynamo-prefill-dp-rank
            - remove: x-worker-instance-id
            - remove: x-prefill-instance-id
            - remove: x-dp-rank
            - remove: x-prefill-dp-rank
        local_reply_config:
          mappers:
          - filter:
              extension_filter:
                name: envoy.access_loggers.extension_filters.cel
                typed_config:
                  '@type': type.googleapis.com/envoy.extensions.access_loggers.filters.cel.v3.ExpressionFilter
                  expression: response.code_details.startsWith('ext_proc_error')
            status_code: 503
            body:
              inline_string: '{"type": "error", "error": {"message": "The guard cannot judge requests now, and its failurePolicy
                is FailClosed. Try again shortly. (InferenceGuard: guard_unavailable)", "type": "server_error", "param": null,
                "code": "guard_unavailable"}}'
            body_format_override:
              text_format_source:
                inline_string: '%LOCAL_REPLY_BODY%'
              content_type: application/json
            headers_to_add:
            - header:
                key: x-inferenceguard-error
                value: guard_unavailable
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-allow-origin
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-expose-headers
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
          - filter:
              or_filter:
                filters:
                - response_flag_filter:
                    flags:
                    - UO
                    - OM
                - extension_filter:
                    name: envoy.access_loggers.extension_filters.cel
                    typed_config:
                      '@type': type.googleapis.com/envoy.extensions.access_loggers.filters.cel.v3.ExpressionFilter
                      expression: response.code_details.startsWith('overload')
            status_code: 503
            body:
              inline_string: '{"type": "error", "error": {"message": "The guard has more requests waiting than it can take.
                Send fewer at once, and try again shortly. (InferenceGuard: guard_unavailable)", "type": "server_error", "param":
                null, "code": "guard_unavailable"}}'
            body_format_override:
              text_format_source:
                inline_string: '%LOCAL_REPLY_BODY%'
              content_type: application/json
            headers_to_add:
            - header:
                key: x-inferenceguard-error
                value: guard_unavailable
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-allow-origin
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-expose-headers
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: retry-after
                value: '2'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
          - filter:
              extension_filter:
                name: envoy.access_loggers.extension_filters.cel
                typed_config:
                  '@type': type.googleapis.com/envoy.extensions.access_loggers.filters.cel.v3.ExpressionFilter
                  expression: response.code_details.startsWith('request_payload_too_large')
            status_code: 413
            body:
              inline_string: '{"type": "error", "error": {"message": "The request is larger than 32 MiB. Send less. (InferenceGuard:
                request_too_large)", "type": "invalid_request_error", "param": null, "code": "request_too_large"}}'
            body_format_override:
              text_format_source:
                inline_string: '%LOCAL_REPLY_BODY%'
              content_type: application/json
            headers_to_add:
            - header:
                key: x-inferenceguard-error
                value: request_too_large
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-allow-origin
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-expose-headers
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
          - filter:
              status_code_filter:
                comparison:
                  op: EQ
                  value:
                    default_value: 431
                    runtime_key: inferenceguard.unused
            status_code: 431
            body:
              inline_string: '{"type": "error", "error": {"message": "The request has more than 1000 headers, or 1024 KiB
                of them. Send less. (InferenceGuard: request_too_large)", "type": "invalid_request_error", "param": null,
                "code": "request_too_large"}}'
            body_format_override:
              text_format_source:
                inline_string: '%LOCAL_REPLY_BODY%'
              content_type: application/json
            headers_to_add:
            - header:
                key: x-inferenceguard-error
                value: request_too_large
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-allow-origin
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-expose-headers
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
          - filter:
              response_flag_filter:
                flags:
                - UH
                - UF
                - NC
            status_code: 503
            body:
              inline_string: '{"type": "error", "error": {"message": "No model server can be reached. (InferenceGuard: no_healthy_replica)",
                "type": "server_error", "param": null, "code": "no_healthy_replica"}}'
            body_format_override:
              text_format_source:
                inline_string: '%LOCAL_REPLY_BODY%'
              content_type: application/json
            headers_to_add:
            - header:
                key: x-inferenceguard-error
                value: no_healthy_replica
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-allow-origin
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-expose-headers
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: retry-after
                value: '5'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
          - filter:
              response_flag_filter:
                flags:
                - UC
                - UR
                - UPE
            status_code: 502
            body:
              inline_string: '{"type": "error", "error": {"message": "The model server hung up. (InferenceGuard: incomplete_response)",
                "type": "server_error", "param": null, "code": "incomplete_response"}}'
            body_format_override:
              text_format_source:
                inline_string: '%LOCAL_REPLY_BODY%'
              content_type: application/json
            headers_to_add:
            - header:
                key: x-inferenceguard-error
                value: incomplete_response
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-allow-origin
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-expose-headers
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
          - filter:
              status_code_filter:
                comparison:
                  op: GE
                  value:
                    default_value: 0
                    runtime_key: inferenceguard.unused
            headers_to_add:
            - header:
                key: access-control-allow-origin
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-expose-headers
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
        access_log:
        - name: envoy.access_loggers.open_telemetry
          typed_config:
            '@type': type.googleapis.com/envoy.extensions.access_loggers.open_telemetry.v3.OpenTelemetryAccessLogConfig
            common_config:
              log_name: demand
              grpc_service:
                envoy_grpc:
                  cluster_name: processors-2
              transport_api_version: V3
              buffer_flush_interval: 0.25s
            attributes:
              values:
              - key: empty_cluster
                value:
                  string_value: '%UPSTREAM_CLUSTER_RAW%'
          filter:
            and_filter:
              filters:
              - response_flag_filter:
                  flags:
                  - UH
              - header_filter:
                  header:
                    name: :method
                    string_match:
                      exact: POST
        use_remote_address: true
        preserve_external_request_id: true
        always_set_request_id_in_response: true
        strip_trailing_host_dot: true
        normalize_path: true
        merge_slashes: true
        path_with_escaped_slashes_action: KEEP_UNCHANGED
        http_protocol_options:
          accept_http_10: true
          default_host_for_http_10: localhost
          ignore_http_11_upgrade:
          - safe_regex:
              regex: '[^Ww].*'
        common_http_protocol_options:
          max_headers_count: 1000
        max_request_headers_kb: 1024
        request_headers_timeout: 60s
- name: guard/chat/coder
  stat_prefix: public
  address:
    socket_address:
      address: 0.0.0.0
      port_value: 27633
  enable_reuse_port: false
  per_connection_buffer_limit_bytes: 4194304
  filter_chains:
  - filters:
    - name: envoy.filters.network.http_connection_manager
      typed_config:
        '@type': type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
        stat_prefix: public
        server_header_transformation: PASS_THROUGH
        delayed_close_timeout: 0s
        upgrade_configs:
        - upgrade_type: websocket
          enabled: true
          filters:
          - name: envoy.filters.http.router
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
              suppress_envoy_headers: true
        rds:
          route_config_name: guard/chat/coder
          config_source:
            ads: {}
            resource_api_version: V3
            initial_fetch_timeout: 0s
        http_filters:
        - name: envoy.filters.http.buffer
          typed_config:
            '@type': type.googleapis.com/envoy.extensions.filters.http.buffer.v3.Buffer
            max_request_bytes: 33554432
        - name: inferenceguard.routing
          typed_config:
            '@type': type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua
            default_source_code:
              inline_string: "local AFFINITY_KEY = \"inferenceguard.affinity\"\nlocal CONVERSATION_HEADER = \"x-inferenceguard-conversation\"\
                \nlocal MODEL_HEADER = \"x-inferenceguard-model\"\nlocal KEY_HEADERS = \"authorization x-api-key api-key\"\
                \nlocal SWAPPED = \"x-inferenceguard-swapped-\"\nlocal NAMESPACE = \"inferenceguard\"\n-- Reads from a request\
                \ what decides its replica. routing.py puts the constants in capitals before this text.\n--\n-- Parsing a\
                \ large body would take milliseconds. So this makes one pass that jumps over each string, and copies only\n\
                -- the few that it needs. They stay in their JSON spelling, which holds no NUL, where Envoy would cut a key.\n\
                \nlocal byte, find, sub = string.byte, string.find, string.sub\nlocal QUOTE, BACKSLASH, COLON, COMMA = byte('\"\
                \\\\:,', 1, 4)\nlocal OPEN_OBJECT, CLOSE_OBJECT, OPEN_ARRAY, CLOSE_ARRAY = byte(\"{}[]\", 1, 4)\nlocal MAX_STEPS\
                \ = 1000000 -- No body may hold up a thread of Envoy's for long.\nlocal MAX_OPENING_STRINGS = 1000\nlocal\
                \ MAX_NAME_BYTES = 1024\n\nlocal function set(...)\n  local members = {}\n  for _, name in ipairs({ ... })\
                \ do members[name] = true end\n  return members\nend\n\nlocal SESSION_HEADERS = { \"x-session-id\", \"x-session-affinity\"\
                , \"session-id\", \"session_id\", \"x-claude-code-session-id\" }\nlocal WANTED = set(\"model\", \"prompt_cache_key\"\
                , \"previous_response_id\", \"input\", \"prompt\", \"inputs\", \"text\")\nlocal TURN_LISTS = set(\"messages\"\
                , \"input\")\nlocal OPENING_ROLES = set(\"system\", \"developer\", \"user\")\n-- Clients move their cache\
                \ marks from turn to turn, and rewrite plain content as typed parts to hold them.\nlocal NOT_CONTENT = set(\"\
                role\", \"type\", \"ttl\", \"scope\", \"id\", \"status\")\nlocal ASSISTANT_MARKS = { \"|>assistant\", \"|assistant|\"\
                , \"[/INST]\", \">model\\\\n\", \"\\\\nAssistant:\" }\n\n-- The strings of every turn before the first answer.\
                \ A greeting that comes before the user has spoken is no answer.\nlocal Opening = {}\nOpening.__index = Opening\n\
                \nfunction Opening:add(key, text, in_turn_itself)\n  if key == \"role\" and in_turn_itself then self.role\
                \ = text end\n  if not NOT_CONTENT[key] and #self.strings < MAX_OPENING_STRINGS then self.strings[#self.strings\
                \ + 1] = text end\nend\n\nfunction Opening:end_turn()\n  self.whole = self.user_spoke and not OPENING_ROLES[self.role]\n\
                \  if not self.whole then self.kept = #self.strings end\n  self.user_spoke, self.role = self.user_spoke or\
                \ self.role == \"user\", nil\nend\n\nfunction Opening:key()\n  if self.kept == 0 then return nil end\n  local\
                \ strings = { unpack(self.strings, 1, self.kept) }\n  table.sort(strings) -- The order of an object's fields\
                \ means nothing.\n  return table.concat(strings, \"\\n\")\nend\n\n-- Returns the wanted top-level strings,\
                \ where the model's name lies, and the opening. Returns nothing for a bad body.\nlocal function scan(body)\n\
                \  local fields, opening = {}, setmetatable({ strings = {}, kept = 0 }, Opening)\n  local at, depth, steps,\
                \ size = find(body, \"[^ \\t\\r\\n]\"), 0, 0, #body\n  if not at or byte(body, at) ~= OPEN_OBJECT then return\
                \ nil end\n  local field, key, is_value, in_opening, model_at\n  while at <= size do\n    local char = byte(body,\
                \ at)\n    if char == QUOTE then\n      local close = at\n      repeat\n        close = find(body, '\"', close\
                \ + 1, true)\n        if not close then return nil end\n        local before = close - 1\n        while byte(body,\
                \ before) == BACKSLASH do before = before - 1 end\n        steps = steps + 1\n      until (close - before)\
                \ % 2 == 1 or steps > MAX_STEPS\n      if depth == 1 and not is_value then\n        field = sub(body, at +\
                \ 1, close - 1)\n        in_opening = TURN_LISTS[field] and not opening.whole\n      elseif depth == 1 and\
                \ WANTED[field] then\n        fields[field] = sub(body, at + 1, close - 1)\n        if field == \"model\"\
                \ then model_at = at end\n      elseif depth >= 3 and in_opening then\n        local text = sub(body, at +\
                \ 1, close - 1)\n        if is_value then opening:add(key, text, depth == 3) else key = text end\n      end\n\
                \      at = close\n    elseif char == COLON then\n      is_value = true\n    elseif char == COMMA then\n \
                \     is_value = false\n    elseif char == OPEN_OBJECT or char == OPEN_ARRAY then\n      depth, is_value =\
                \ depth + 1, false\n    elseif char == CLOSE_OBJECT or char == CLOSE_ARRAY then\n      depth = depth - 1\n\
                \      if depth == 2 and in_opening then\n        opening:end_turn()\n        in_opening = not opening.whole\n\
                \      end\n    end\n    at, steps = at + 1, steps + 1\n    if depth == 0 or steps > MAX_STEPS then return\
                \ fields, model_at, opening end\n  end\nend\n\n-- A raw prompt has turns only if a chat template made it.\
                \ Otherwise all of it is the key, so that prompts which share\n-- a long beginning still spread.\nlocal function\
                \ opening_of_text(text)\n  for _, mark in ipairs(text and ASSISTANT_MARKS or {}) do\n    local at = find(text,\
                \ mark, 1, true)\n    if at then return sub(text, 1, at) end\n  end\n  return text\nend\n\nlocal function\
                \ conversation(headers, fields, opening)\n  for _, name in ipairs(SESSION_HEADERS) do\n    local session =\
                \ headers:get(name)\n    if session and session ~= \"\" then return session end\n  end\n  if not fields then\
                \ return nil end\n  if fields.prompt_cache_key and fields.prompt_cache_key ~= \"\" then return fields.prompt_cache_key\
                \ end\n  return opening:key() or fields.input or opening_of_text(fields.prompt or fields.inputs or fields.text)\n\
                end\n\n-- Tells conversations apart nearly always, from a few hundred of the key's bytes.\nlocal function\
                \ digest(key)\n  local sum = #key\n  for at = 1, #key, math.ceil(#key / 256) do sum = (sum * 131 + byte(key,\
                \ at)) % 4294967291 end\n  for at = math.max(#key - 255, 1), #key do sum = (sum * 131 + byte(key, at)) % 4294967291\
                \ end\n  return string.format(\"%d\", sum)\nend\n\n-- A caller who knows this guard's key may use its fallback.\
                \ Any other key is left for that engine to judge.\nlocal function swap_keys(headers, key, new_key)\n  for\
                \ name in KEY_HEADERS:gmatch(\"%S+\") do\n    local value = headers:get(name) or \"\"\n    local scheme =\
                \ value:match(\"^%a+ +\") or \"\"\n    if value == scheme .. key then headers:replace(SWAPPED .. name, scheme\
                \ .. new_key) end\n  end\nend\n\nfunction envoy_on_request(request)\n  local wishes, headers = request:metadata(),\
                \ request:headers()\n  if wishes:get(\"new_key\") then swap_keys(headers, wishes:get(\"key\"), wishes:get(\"\
                new_key\")) end\n  if not wishes:get(\"reads_body\") or find(headers:get(\"content-type\") or \"\", \"^multipart/\"\
                ) then return end\n  local buffer = request:body()\n  if not buffer then return end\n  headers = request:headers()\
                \ -- The one from before the wait for the body is no longer valid.\n  wishes = request:metadata()\n  local\
                \ body, info = buffer:getBytes(0, buffer:length()), request:streamInfo()\n  local fields, model_at, opening\
                \ = scan(body)\n\n  local key = wishes:get(\"affinity\") and conversation(headers, fields, opening)\n  if\
                \ key and key ~= \"\" then\n    info:filterState():set(AFFINITY_KEY, \"envoy.hashable_string\", key)\n   \
                \ headers:replace(CONVERSATION_HEADER, digest(key))\n  end\n  -- A body that cannot be read here may be compressed,\
                \ and may name a stored response.\n  local may_follow_on = not fields or (fields.previous_response_id or \"\
                \") ~= \"\"\n  fields = fields or {}\n\n  local model, new_name = fields.model, wishes:get(\"model\")\n  if\
                \ model and new_name then\n    body = sub(body, 1, model_at) .. new_name .. sub(body, model_at + #model +\
                \ 1)\n    buffer:setBytes(body)\n    headers:replace(\"content-length\", #body)\n    model = new_name\n  end\n\
                \  model = model and model:gsub(\"\\\\/\", \"/\")\n  if model then info:dynamicMetadata():set(\"envoy.lb\"\
                , \"model\", model) end\n  if model and wishes:get(\"names_model\") and #model <= MAX_NAME_BYTES and not find(model,\
                \ \"%c\") then\n    headers:replace(MODEL_HEADER, model)\n  end\n\n  if may_follow_on then\n    info:dynamicMetadata():set(NAMESPACE,\
                \ \"stored\", true)\n    request:clearRouteCache()\n  end\nend\n"
        - name: envoy.filters.http.router
          typed_config:
            '@type': type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
            suppress_envoy_headers: true
        early_header_mutation_extensions:
        - name: envoy.http.early_header_mutation.header_mutation
          typed_config:
            '@type': type.googleapis.com/envoy.extensions.http.early_header_mutation.header_mutation.v3.HeaderMutation
            mutations:
            - remove_on_match:
                key_matcher:
                  prefix: x-inferenceguard-
            - remove: x-prefiller-host-port
            - remove: x-prefiller-url
            - remove: x-encoder-hosts-ports
            - remove: x-kv-cache-source-host-port
            - remove: x-data-parallel-host-port
            - remove: x-data-parallel-rank
            - remove: x-smg-target-worker
            - remove: x-gateway-destination-endpoint
            - remove: x-gateway-destination-endpoint-subset
            - remove: x-dynamo-worker-instance-id
            - remove: x-dynamo-prefill-instance-id
            - remove: x-dynamo-dp-rank
            - remove: x-dynamo-prefill-dp-rank
            - remove: x-worker-instance-id
            - remove: x-prefill-instance-id
            - remove: x-dp-rank
            - remove: x-prefill-dp-rank
        local_reply_config:
          mappers:
          - filter:
              extension_filter:
                name: envoy.access_loggers.extension_filters.cel
                typed_config:
                  '@type': type.googleapis.com/envoy.extensions.access_loggers.filters.cel.v3.ExpressionFilter
                  expression: response.code_details.startsWith('ext_proc_error')
            status_code: 503
            body:
              inline_string: '{"type": "error", "error": {"message": "The guard cannot judge requests now, and its failurePolicy
                is FailClosed. Try again shortly. (InferenceGuard: guard_unavailable)", "type": "server_error", "param": null,
                "code": "guard_unavailable"}}'
            body_format_override:
              text_format_source:
                inline_string: '%LOCAL_REPLY_BODY%'
              content_type: application/json
            headers_to_add:
            - header:
                key: x-inferenceguard-error
                value: guard_unavailable
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-allow-origin
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-expose-headers
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
          - filter:
              or_filter:
                filters:
                - response_flag_filter:
                    flags:
                    - UO
                    - OM
                - extension_filter:
                    name: envoy.access_loggers.extension_filters.cel
                    typed_config:
                      '@type': type.googleapis.com/envoy.extensions.access_loggers.filters.cel.v3.ExpressionFilter
                      expression: response.code_details.startsWith('overload')
            status_code: 503
            body:
              inline_string: '{"type": "error", "error": {"message": "The guard has more requests waiting than it can take.
                Send fewer at once, and try again shortly. (InferenceGuard: guard_unavailable)", "type": "server_error", "param":
                null, "code": "guard_unavailable"}}'
            body_format_override:
              text_format_source:
                inline_string: '%LOCAL_REPLY_BODY%'
              content_type: application/json
            headers_to_add:
            - header:
                key: x-inferenceguard-error
                value: guard_unavailable
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-allow-origin
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-expose-headers
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: retry-after
                value: '2'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
          - filter:
              extension_filter:
                name: envoy.access_loggers.extension_filters.cel
                typed_config:
                  '@type': type.googleapis.com/envoy.extensions.access_loggers.filters.cel.v3.ExpressionFilter
                  expression: response.code_details.startsWith('request_payload_too_large')
            status_code: 413
            body:
              inline_string: '{"type": "error", "error": {"message": "The request is larger than 32 MiB. Send less. (InferenceGuard:
                request_too_large)", "type": "invalid_request_error", "param": null, "code": "request_too_large"}}'
            body_format_override:
              text_format_source:
                inline_string: '%LOCAL_REPLY_BODY%'
              content_type: application/json
            headers_to_add:
            - header:
                key: x-inferenceguard-error
                value: request_too_large
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-allow-origin
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-expose-headers
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
          - filter:
              status_code_filter:
                comparison:
                  op: EQ
                  value:
                    default_value: 431
                    runtime_key: inferenceguard.unused
            status_code: 431
            body:
              inline_string: '{"type": "error", "error": {"message": "The request has more than 1000 headers, or 1024 KiB
                of them. Send less. (InferenceGuard: request_too_large)", "type": "invalid_request_error", "param": null,
                "code": "request_too_large"}}'
            body_format_override:
              text_format_source:
                inline_string: '%LOCAL_REPLY_BODY%'
              content_type: application/json
            headers_to_add:
            - header:
                key: x-inferenceguard-error
                value: request_too_large
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-allow-origin
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-expose-headers
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
          - filter:
              response_flag_filter:
                flags:
                - UH
                - UF
                - NC
            status_code: 503
            body:
              inline_string: '{"type": "error", "error": {"message": "No model server can be reached. (InferenceGuard: no_healthy_replica)",
                "type": "server_error", "param": null, "code": "no_healthy_replica"}}'
            body_format_override:
              text_format_source:
                inline_string: '%LOCAL_REPLY_BODY%'
              content_type: application/json
            headers_to_add:
            - header:
                key: x-inferenceguard-error
                value: no_healthy_replica
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-allow-origin
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-expose-headers
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: retry-after
                value: '5'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
          - filter:
              response_flag_filter:
                flags:
                - UC
                - UR
                - UPE
            status_code: 502
            body:
              inline_string: '{"type": "error", "error": {"message": "The model server hung up. (InferenceGuard: incomplete_response)",
                "type": "server_error", "param": null, "code": "incomplete_response"}}'
            body_format_override:
              text_format_source:
                inline_string: '%LOCAL_REPLY_BODY%'
              content_type: application/json
            headers_to_add:
            - header:
                key: x-inferenceguard-error
                value: incomplete_response
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-allow-origin
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-expose-headers
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
          - filter:
              status_code_filter:
                comparison:
                  op: GE
                  value:
                    default_value: 0
                    runtime_key: inferenceguard.unused
            headers_to_add:
            - header:
                key: access-control-allow-origin
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
            - header:
                key: access-control-expose-headers
                value: '*'
              append_action: OVERWRITE_IF_EXISTS_OR_ADD
        access_log:
        - name: envoy.access_loggers.open_telemetry
          typed_config:
            '@type': type.googleapis.com/envoy.extensions.access_loggers.open_telemetry.v3.OpenTelemetryAccessLogConfig
            common_config:
              log_name: demand
              grpc_service:
                envoy_grpc:
                  cluster_name: processors-2
              transport_api_version: V3
              buffer_flush_interval: 0.25s
            attributes:
              values:
              - key: empty_cluster
                value:
                  string_value: '%UPSTREAM_CLUSTER_RAW%'
          filter:
            and_filter:
              filters:
              - response_flag_filter:
                  flags:
                  - UH
              - header_filter:
                  header:
                    name: :method
                    string_match:
                      exact: POST
        use_remote_address: true
        preserve_external_request_id: true
        always_set_request_id_in_response: true
        strip_trailing_host_dot: true
        normalize_path: true
        merge_slashes: true
        path_with_escaped_slashes_action: KEEP_UNCHANGED
        http_protocol_options:
          accept_http_10: true
          default_host_for_http_10: localhost
          ignore_http_11_upgrade:
          - safe_regex:
              regex: '[^Ww].*'
        common_http_protocol_options:
          max_headers_count: 1000
        max_request_headers_kb: 1024
        request_headers_timeout: 60s
routes:
- name: picking
  virtual_hosts:
  - name: picking
    domains:
    - '*'
    include_request_attempt_count: true
    request_body_buffer_limit: 33554432
    routes:
    - match:
        prefix: /
      direct_response:
        status: 503
        body:
          inline_string: '{"type": "error", "error": {"message": "The guard was changed while this request arrived. Send it
            again. (InferenceGuard: guard_unavailable)", "type": "server_error", "param": null, "code": "guard_unavailable"}}'
      response_headers_to_add:
      - header:
          key: content-type
          value: application/json
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-error
          value: guard_unavailable
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
  response_headers_to_remove:
  - x-inferenceguard-retry
- name: public
  virtual_hosts:
  - name: public
    domains:
    - '*'
    include_request_attempt_count: true
    request_body_buffer_limit: 33554432
    routes:
    - match:
        safe_regex:
          regex: (?i).*(%2f|%5c).*
        headers:
        - name: :path
          string_match:
            safe_regex:
              regex: (/openai)?/v1/models/.*
          invert_match: true
      direct_response:
        status: 404
        body:
          inline_string: '{"type": "error", "error": {"message": "The path has an escaped slash outside a model''s name. Send
            a plain slash. (InferenceGuard: path_not_found)", "type": "invalid_request_error", "param": null, "code": "path_not_found"}}'
      response_headers_to_add:
      - header:
          key: content-type
          value: application/json
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-error
          value: path_not_found
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        safe_regex:
          regex: (?i).*(/|%2f|%5c)(\.|%2e){2}((/|%2f|%5c).*)?
      direct_response:
        status: 404
        body:
          inline_string: '{"type": "error", "error": {"message": "The path has an escaped slash outside a model''s name. Send
            a plain slash. (InferenceGuard: path_not_found)", "type": "invalid_request_error", "param": null, "code": "path_not_found"}}'
      response_headers_to_add:
      - header:
          key: content-type
          value: application/json
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-error
          value: path_not_found
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        safe_regex:
          regex: (?:/openai)?(?:(/v1)?/responses)/?
        headers:
        - name: :authority
          string_match:
            safe_regex:
              regex: (?i)code\.example\.com(:\d*)?
        - name: :method
          string_match:
            safe_regex:
              regex: POST|PUT
        dynamic_metadata:
        - filter: inferenceguard
          path:
          - key: model
          value:
            string_match:
              exact: coder
        - filter: inferenceguard
          path:
          - key: stored
          value:
            bool_match: true
      route:
        cluster: search/chat/coder
        timeout: 0s
        idle_timeout: 660s
        retry_policy:
          retry_on: retriable-headers,reset
          retriable_headers:
          - name: x-inferenceguard-retry
            present_match: true
          retry_back_off:
            base_interval: 0.001s
            max_interval: 0.001s
          num_retries: 0
          retry_host_predicate:
          - name: envoy.retry_host_predicates.previous_hosts
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate
          host_selection_retry_max_attempts: 40
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: closed
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/coder
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-search
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        safe_regex:
          regex: (?:/openai)?(?:/v1/chat/completions|/v1/completions|/v1/responses|/v1/embeddings|/v1/messages|/invocations|/predictions/[^/]+(/[^/]+)?|/models/[^/]+/invoke|/generate|/generate_stream|/api/(chat|generate)|/api/(embed|embeddings)|(/v[12])?/(rerank|reranking|score)|/chat/completions|/responses|/)/?
        headers:
        - name: :authority
          string_match:
            safe_regex:
              regex: (?i)code\.example\.com(:\d*)?
        - name: :method
          string_match:
            safe_regex:
              regex: POST|PUT
        dynamic_metadata:
        - filter: inferenceguard
          path:
          - key: model
          value:
            string_match:
              exact: coder
      route:
        cluster: guard/chat/coder
        timeout: 0s
        idle_timeout: 660s
        retry_policy:
          retry_on: retriable-headers,reset
          retriable_headers:
          - name: x-inferenceguard-retry
            present_match: true
          retry_back_off:
            base_interval: 0.005s
          num_retries: 2
          retry_host_predicate:
          - name: envoy.retry_host_predicates.previous_hosts
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate
          host_selection_retry_max_attempts: 40
        hash_policy:
        - filter_state:
            key: inferenceguard.affinity
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: closed
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/coder
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      metadata:
        filter_metadata:
          inferenceguard.routing:
            reads_body: true
            affinity: true
    - match:
        path: /tokenize
        dynamic_metadata:
        - filter: inferenceguard
          path:
          - key: model
          value:
            string_match:
              exact: coder
        headers:
        - name: :authority
          string_match:
            safe_regex:
              regex: (?i)code\.example\.com(:\d*)?
      route:
        cluster: guard/chat/coder
        timeout: 0s
        idle_timeout: 660s
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: 'off'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/coder
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        safe_regex:
          regex: (?:/openai)?(?:/completions?|/infill|/embeddings?|/v1/chat/completions/batch|/inference/v1/generate|/cohere/v2/chat|/vertex(_generate)?|/v2/embed|/pooling|/encode|/v1/models/[^/]+:(predict|explain)|/v2/models/[^/]+(/versions/[^/]+)?/infer)/?|(?:/openai)?(?:(/v[12])?/classify|/generative_scoring|/v1/(decisions|systemone)|(/v1)?/audio/(transcriptions|translations|speech)|/tts|/v1/images/(generations|edits|variations)|/v1/videos(/sync|/generations)?|/v1/meshes|/v1/actions/generations|/v1/timeseries/forecast)/?|(?:/openai)?(?:(/v1)?/(de)?tokenize|/chat_tokenize|/apply-template|/v1/messages/count_tokens|(/v1)?/(chat/completions|responses)/input_tokens|(/v1/(chat/completions|completions|messages|responses)|/cohere/v2/chat)/(de)?render|/parse_function_call|/separate_reasoning|/(open|close)_session|/v1/chat/completions/control|/v1/streams/lookup|/api/show|/ping)/?
        headers:
        - name: :authority
          string_match:
            safe_regex:
              regex: (?i)code\.example\.com(:\d*)?
        - name: :method
          string_match:
            safe_regex:
              regex: POST|PUT|OPTIONS
        dynamic_metadata:
        - filter: inferenceguard
          path:
          - key: model
          value:
            string_match:
              exact: coder
      route:
        cluster: guard/chat/coder
        timeout: 0s
        idle_timeout: 660s
        retry_policy:
          retry_on: retriable-headers,reset
          retriable_headers:
          - name: x-inferenceguard-retry
            present_match: true
          retry_back_off:
            base_interval: 0.005s
          num_retries: 2
          retry_host_predicate:
          - name: envoy.retry_host_predicates.previous_hosts
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate
          host_selection_retry_max_attempts: 40
        hash_policy:
        - filter_state:
            key: inferenceguard.affinity
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: 'off'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/coder
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      metadata:
        filter_metadata:
          inferenceguard.routing:
            reads_body: true
            affinity: true
    - match:
        safe_regex:
          regex: (?:/openai)?(?:(/v1)?/responses)/?
        headers:
        - name: :method
          string_match:
            safe_regex:
              regex: POST|PUT
        dynamic_metadata:
        - filter: inferenceguard
          path:
          - key: model
          value:
            or_match:
              value_matchers:
              - string_match:
                  exact: llama
              - string_match:
                  exact: llama-lora
        - filter: inferenceguard
          path:
          - key: stored
          value:
            bool_match: true
      route:
        cluster: search/chat/llama
        timeout: 0s
        idle_timeout: 3660s
        retry_policy:
          retry_on: retriable-headers,reset
          retriable_headers:
          - name: x-inferenceguard-retry
            present_match: true
          retry_back_off:
            base_interval: 0.001s
            max_interval: 0.001s
          num_retries: 0
          retry_host_predicate:
          - name: envoy.retry_host_predicates.previous_hosts
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate
          host_selection_retry_max_attempts: 40
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: open
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/llama
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-search
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        safe_regex:
          regex: (?:/openai)?(?:/v1/chat/completions|/v1/completions|/v1/responses|/v1/embeddings|/v1/messages|/generate|/generate_stream|/api/(chat|generate)|/api/(embed|embeddings)|(/v[12])?/(rerank|reranking|score)|/chat/completions|/responses|/)/?
        headers:
        - name: :method
          string_match:
            safe_regex:
              regex: POST|PUT
        dynamic_metadata:
        - filter: inferenceguard
          path:
          - key: model
          value:
            or_match:
              value_matchers:
              - string_match:
                  exact: llama
              - string_match:
                  exact: llama-lora
      route:
        cluster: guard/chat/llama
        timeout: 0s
        idle_timeout: 3660s
        retry_policy:
          retry_on: retriable-headers,reset
          retriable_headers:
          - name: x-inferenceguard-retry
            present_match: true
          retry_back_off:
            base_interval: 0.005s
          num_retries: 1
          retry_host_predicate:
          - name: envoy.retry_host_predicates.previous_hosts
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate
          host_selection_retry_max_attempts: 40
        hash_policy:
        - filter_state:
            key: inferenceguard.affinity
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: open
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/llama
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      metadata:
        filter_metadata:
          inferenceguard.routing:
            reads_body: true
            affinity: true
    - match:
        safe_regex:
          regex: (?:/openai)?(?:/completions?|/infill|/embeddings?|/v1/chat/completions/batch|/inference/v1/generate|/cohere/v2/chat|/vertex(_generate)?|/v2/embed|/pooling|/encode|/v1/models/[^/]+:(predict|explain)|/v2/models/[^/]+(/versions/[^/]+)?/infer)/?|(?:/openai)?(?:(/v[12])?/classify|/generative_scoring|/v1/(decisions|systemone)|(/v1)?/audio/(transcriptions|translations|speech)|/tts|/v1/images/(generations|edits|variations)|/v1/videos(/sync|/generations)?|/v1/meshes|/v1/actions/generations|/v1/timeseries/forecast)/?|(?:/openai)?(?:(/v1)?/(de)?tokenize|/chat_tokenize|/apply-template|/v1/messages/count_tokens|(/v1)?/(chat/completions|responses)/input_tokens|(/v1/(chat/completions|completions|messages|responses)|/cohere/v2/chat)/(de)?render|/parse_function_call|/separate_reasoning|/(open|close)_session|/v1/chat/completions/control|/v1/streams/lookup|/api/show|/ping)/?
        headers:
        - name: :method
          string_match:
            safe_regex:
              regex: POST|PUT|OPTIONS
        dynamic_metadata:
        - filter: inferenceguard
          path:
          - key: model
          value:
            or_match:
              value_matchers:
              - string_match:
                  exact: llama
              - string_match:
                  exact: llama-lora
      route:
        cluster: guard/chat/llama
        timeout: 0s
        idle_timeout: 3660s
        retry_policy:
          retry_on: retriable-headers,reset
          retriable_headers:
          - name: x-inferenceguard-retry
            present_match: true
          retry_back_off:
            base_interval: 0.005s
          num_retries: 1
          retry_host_predicate:
          - name: envoy.retry_host_predicates.previous_hosts
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate
          host_selection_retry_max_attempts: 40
        hash_policy:
        - filter_state:
            key: inferenceguard.affinity
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: 'off'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/llama
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      metadata:
        filter_metadata:
          inferenceguard.routing:
            reads_body: true
            affinity: true
    - match:
        safe_regex:
          regex: (?:/openai)?(?:/v1/realtime|/v1/audio/speech/stream)/?
        headers:
        - name: :authority
          string_match:
            safe_regex:
              regex: (?i)code\.example\.com(:\d*)?
        - name: :method
          string_match:
            safe_regex:
              regex: GET
        - name: upgrade
          present_match: true
      route:
        cluster: guard/chat/coder
        timeout: 0s
        idle_timeout: 660s
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: 'off'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/coder
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        path: /tokenize
        headers:
        - name: :authority
          string_match:
            safe_regex:
              regex: (?i)code\.example\.com(:\d*)?
        - name: :method
          string_match:
            safe_regex:
              regex: GET
        - name: upgrade
          present_match: true
      route:
        cluster: guard/chat/coder
        timeout: 0s
        idle_timeout: 660s
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: 'off'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/coder
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        safe_regex:
          regex: (?:/openai)?(?:/v1/chat/completions|/v1/completions|/v1/responses|/v1/embeddings|/v1/messages|/invocations|/predictions/[^/]+(/[^/]+)?|/models/[^/]+/invoke|/generate|/generate_stream|/api/(chat|generate)|/api/(embed|embeddings)|(/v[12])?/(rerank|reranking|score)|/chat/completions|/responses|/)/?
        headers:
        - name: :authority
          string_match:
            safe_regex:
              regex: (?i)code\.example\.com(:\d*)?
        - name: :method
          string_match:
            safe_regex:
              regex: GET
        - name: upgrade
          present_match: true
      route:
        cluster: guard/chat/coder
        timeout: 0s
        idle_timeout: 660s
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: 'off'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/coder
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        prefix: /
        headers:
        - name: :authority
          string_match:
            safe_regex:
              regex: (?i)code\.example\.com(:\d*)?
        - name: upgrade
          present_match: true
      direct_response:
        status: 404
        body:
          inline_string: '{"type": "error", "error": {"message": "No WebSocket is open on this route. Add its path to backend.extraPaths
            to open it. (InferenceGuard: path_not_found)", "type": "invalid_request_error", "param": null, "code": "path_not_found"}}'
      response_headers_to_add:
      - header:
          key: content-type
          value: application/json
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-error
          value: path_not_found
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        safe_regex:
          regex: (?:/openai)?(?:(/v1)?/responses)/?
        headers:
        - name: :authority
          string_match:
            safe_regex:
              regex: (?i)code\.example\.com(:\d*)?
        - name: :method
          string_match:
            safe_regex:
              regex: POST|PUT
        dynamic_metadata:
        - filter: inferenceguard
          path:
          - key: stored
          value:
            bool_match: true
      route:
        cluster: search/chat/coder
        timeout: 0s
        idle_timeout: 660s
        retry_policy:
          retry_on: retriable-headers,reset
          retriable_headers:
          - name: x-inferenceguard-retry
            present_match: true
          retry_back_off:
            base_interval: 0.001s
            max_interval: 0.001s
          num_retries: 0
          retry_host_predicate:
          - name: envoy.retry_host_predicates.previous_hosts
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate
          host_selection_retry_max_attempts: 40
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: closed
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/coder
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-search
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        safe_regex:
          regex: (?:/openai)?(?:/v1/chat/completions|/v1/completions|/v1/responses|/v1/embeddings|/v1/messages|/invocations|/predictions/[^/]+(/[^/]+)?|/models/[^/]+/invoke|/generate|/generate_stream|/api/(chat|generate)|/api/(embed|embeddings)|(/v[12])?/(rerank|reranking|score)|/chat/completions|/responses|/)/?
        headers:
        - name: :authority
          string_match:
            safe_regex:
              regex: (?i)code\.example\.com(:\d*)?
        - name: :method
          string_match:
            safe_regex:
              regex: POST|PUT
      route:
        cluster: guard/chat/coder
        timeout: 0s
        idle_timeout: 660s
        retry_policy:
          retry_on: retriable-headers,reset
          retriable_headers:
          - name: x-inferenceguard-retry
            present_match: true
          retry_back_off:
            base_interval: 0.005s
          num_retries: 2
          retry_host_predicate:
          - name: envoy.retry_host_predicates.previous_hosts
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate
          host_selection_retry_max_attempts: 40
        hash_policy:
        - filter_state:
            key: inferenceguard.affinity
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: closed
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/coder
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      metadata:
        filter_metadata:
          inferenceguard.routing:
            reads_body: true
            affinity: true
    - match:
        path: /tokenize
        headers:
        - name: :authority
          string_match:
            safe_regex:
              regex: (?i)code\.example\.com(:\d*)?
      route:
        cluster: guard/chat/coder
        timeout: 0s
        idle_timeout: 660s
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: 'off'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/coder
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        safe_regex:
          regex: (?:/openai)?(?:/completions?|/infill|/embeddings?|/v1/chat/completions/batch|/inference/v1/generate|/cohere/v2/chat|/vertex(_generate)?|/v2/embed|/pooling|/encode|/v1/models/[^/]+:(predict|explain)|/v2/models/[^/]+(/versions/[^/]+)?/infer)/?|(?:/openai)?(?:(/v[12])?/classify|/generative_scoring|/v1/(decisions|systemone)|(/v1)?/audio/(transcriptions|translations|speech)|/tts|/v1/images/(generations|edits|variations)|/v1/videos(/sync|/generations)?|/v1/meshes|/v1/actions/generations|/v1/timeseries/forecast)/?|(?:/openai)?(?:(/v1)?/(de)?tokenize|/chat_tokenize|/apply-template|/v1/messages/count_tokens|(/v1)?/(chat/completions|responses)/input_tokens|(/v1/(chat/completions|completions|messages|responses)|/cohere/v2/chat)/(de)?render|/parse_function_call|/separate_reasoning|/(open|close)_session|/v1/chat/completions/control|/v1/streams/lookup|/api/show|/ping)/?
        headers:
        - name: :authority
          string_match:
            safe_regex:
              regex: (?i)code\.example\.com(:\d*)?
        - name: :method
          string_match:
            safe_regex:
              regex: POST|PUT|OPTIONS
      route:
        cluster: guard/chat/coder
        timeout: 0s
        idle_timeout: 660s
        retry_policy:
          retry_on: retriable-headers,reset
          retriable_headers:
          - name: x-inferenceguard-retry
            present_match: true
          retry_back_off:
            base_interval: 0.005s
          num_retries: 2
          retry_host_predicate:
          - name: envoy.retry_host_predicates.previous_hosts
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate
          host_selection_retry_max_attempts: 40
        hash_policy:
        - filter_state:
            key: inferenceguard.affinity
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: 'off'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/coder
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      metadata:
        filter_metadata:
          inferenceguard.routing:
            reads_body: true
            affinity: true
    - match:
        safe_regex:
          regex: (?:/openai)?(?:/v1/chat/completions|/v1/completions|/v1/responses|/v1/embeddings|/v1/messages|/invocations|/predictions/[^/]+(/[^/]+)?|/models/[^/]+/invoke|/generate|/generate_stream|/api/(chat|generate)|/api/(embed|embeddings)|(/v[12])?/(rerank|reranking|score)|/chat/completions|/responses|/)/?
        headers:
        - name: :authority
          string_match:
            safe_regex:
              regex: (?i)code\.example\.com(:\d*)?
        - name: :method
          string_match:
            safe_regex:
              regex: OPTIONS
      route:
        cluster: guard/chat/coder
        timeout: 0s
        idle_timeout: 660s
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: 'off'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/coder
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        safe_regex:
          regex: (?:/openai)?(?:/|/ping|/readyz?|/liveness|/health(_generate)?|/v1/(triton_)?health|/v2/health/(live|ready))/?|(?:/openai)?(?:/v[12]/models(/.+)?|/v2|/v1/timeseries/models|/v1/actions/metadata|/v1/videos|/api/(tags|ps|status|version)|/version|/info|/props|/(get_)?model_info|/tokenizer_info|/docs(/[^/]+)?|(/api-doc)?/openapi\.json)/?
        headers:
        - name: :authority
          string_match:
            safe_regex:
              regex: (?i)code\.example\.com(:\d*)?
        - name: :method
          string_match:
            safe_regex:
              regex: GET|HEAD|OPTIONS
      route:
        cluster: guard/chat/coder
        timeout: 0s
        idle_timeout: 660s
        retry_policy:
          retry_on: retriable-headers,reset
          retriable_headers:
          - name: x-inferenceguard-retry
            present_match: true
          retry_back_off:
            base_interval: 0.005s
          num_retries: 2
          retry_host_predicate:
          - name: envoy.retry_host_predicates.previous_hosts
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate
          host_selection_retry_max_attempts: 40
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: 'off'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/coder
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        safe_regex:
          regex: (?:/openai)?(?:/v1/responses/[^/]+(/input_items)?|/v1/(images|videos|meshes)/[^/]+(/content)?|/v1/stream)/?
        headers:
        - name: :authority
          string_match:
            safe_regex:
              regex: (?i)code\.example\.com(:\d*)?
        - name: :method
          string_match:
            safe_regex:
              regex: GET|HEAD|DELETE|OPTIONS
      route:
        cluster: search/chat/coder
        timeout: 0s
        idle_timeout: 660s
        retry_policy:
          retry_on: retriable-headers,reset
          retriable_headers:
          - name: x-inferenceguard-retry
            present_match: true
          retry_back_off:
            base_interval: 0.001s
            max_interval: 0.001s
          num_retries: 0
          retry_host_predicate:
          - name: envoy.retry_host_predicates.previous_hosts
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate
          host_selection_retry_max_attempts: 40
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: 'off'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/coder
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-search
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        safe_regex:
          regex: (?:/openai)?(?:/v1/responses/[^/]+/cancel)/?
        headers:
        - name: :authority
          string_match:
            safe_regex:
              regex: (?i)code\.example\.com(:\d*)?
        - name: :method
          string_match:
            safe_regex:
              regex: POST|OPTIONS
      route:
        cluster: search/chat/coder
        timeout: 0s
        idle_timeout: 660s
        retry_policy:
          retry_on: retriable-headers,reset
          retriable_headers:
          - name: x-inferenceguard-retry
            present_match: true
          retry_back_off:
            base_interval: 0.001s
            max_interval: 0.001s
          num_retries: 0
          retry_host_predicate:
          - name: envoy.retry_host_predicates.previous_hosts
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate
          host_selection_retry_max_attempts: 40
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: 'off'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/coder
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-search
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        prefix: /
        headers:
        - name: :authority
          string_match:
            safe_regex:
              regex: (?i)code\.example\.com(:\d*)?
      direct_response:
        status: 404
        body:
          inline_string: '{"type": "error", "error": {"message": "No such route for this method. Admin routes are closed.
            Add a path to backend.extraPaths to open it. (InferenceGuard: path_not_found)", "type": "invalid_request_error",
            "param": null, "code": "path_not_found"}}'
      response_headers_to_add:
      - header:
          key: content-type
          value: application/json
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-error
          value: path_not_found
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        safe_regex:
          regex: (?:/openai)?(?:/v1/realtime|/v1/audio/speech/stream)/?
        headers:
        - name: :method
          string_match:
            safe_regex:
              regex: GET
        - name: upgrade
          present_match: true
      route:
        cluster: guard/chat/llama
        timeout: 0s
        idle_timeout: 3660s
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: 'off'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/llama
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        safe_regex:
          regex: (?:/openai)?(?:/v1/chat/completions|/v1/completions|/v1/responses|/v1/embeddings|/v1/messages|/generate|/generate_stream|/api/(chat|generate)|/api/(embed|embeddings)|(/v[12])?/(rerank|reranking|score)|/chat/completions|/responses|/)/?
        headers:
        - name: :method
          string_match:
            safe_regex:
              regex: GET
        - name: upgrade
          present_match: true
      route:
        cluster: guard/chat/llama
        timeout: 0s
        idle_timeout: 3660s
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: 'off'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/llama
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        prefix: /
        headers:
        - name: upgrade
          present_match: true
      direct_response:
        status: 404
        body:
          inline_string: '{"type": "error", "error": {"message": "No WebSocket is open on this route. Add its path to backend.extraPaths
            to open it. (InferenceGuard: path_not_found)", "type": "invalid_request_error", "param": null, "code": "path_not_found"}}'
      response_headers_to_add:
      - header:
          key: content-type
          value: application/json
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-error
          value: path_not_found
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        safe_regex:
          regex: (?:/openai)?(?:(/v1)?/responses)/?
        headers:
        - name: :method
          string_match:
            safe_regex:
              regex: POST|PUT
        dynamic_metadata:
        - filter: inferenceguard
          path:
          - key: stored
          value:
            bool_match: true
      route:
        cluster: search/chat/llama
        timeout: 0s
        idle_timeout: 3660s
        retry_policy:
          retry_on: retriable-headers,reset
          retriable_headers:
          - name: x-inferenceguard-retry
            present_match: true
          retry_back_off:
            base_interval: 0.001s
            max_interval: 0.001s
          num_retries: 0
          retry_host_predicate:
          - name: envoy.retry_host_predicates.previous_hosts
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate
          host_selection_retry_max_attempts: 40
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: open
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/llama
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-search
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        safe_regex:
          regex: (?:/openai)?(?:/v1/chat/completions|/v1/completions|/v1/responses|/v1/embeddings|/v1/messages|/generate|/generate_stream|/api/(chat|generate)|/api/(embed|embeddings)|(/v[12])?/(rerank|reranking|score)|/chat/completions|/responses|/)/?
        headers:
        - name: :method
          string_match:
            safe_regex:
              regex: POST|PUT
      route:
        cluster: guard/chat/llama
        timeout: 0s
        idle_timeout: 3660s
        retry_policy:
          retry_on: retriable-headers,reset
          retriable_headers:
          - name: x-inferenceguard-retry
            present_match: true
          retry_back_off:
            base_interval: 0.005s
          num_retries: 1
          retry_host_predicate:
          - name: envoy.retry_host_predicates.previous_hosts
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate
          host_selection_retry_max_attempts: 40
        hash_policy:
        - filter_state:
            key: inferenceguard.affinity
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: open
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/llama
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      metadata:
        filter_metadata:
          inferenceguard.routing:
            reads_body: true
            affinity: true
    - match:
        safe_regex:
          regex: (?:/openai)?(?:/completions?|/infill|/embeddings?|/v1/chat/completions/batch|/inference/v1/generate|/cohere/v2/chat|/vertex(_generate)?|/v2/embed|/pooling|/encode|/v1/models/[^/]+:(predict|explain)|/v2/models/[^/]+(/versions/[^/]+)?/infer)/?|(?:/openai)?(?:(/v[12])?/classify|/generative_scoring|/v1/(decisions|systemone)|(/v1)?/audio/(transcriptions|translations|speech)|/tts|/v1/images/(generations|edits|variations)|/v1/videos(/sync|/generations)?|/v1/meshes|/v1/actions/generations|/v1/timeseries/forecast)/?|(?:/openai)?(?:(/v1)?/(de)?tokenize|/chat_tokenize|/apply-template|/v1/messages/count_tokens|(/v1)?/(chat/completions|responses)/input_tokens|(/v1/(chat/completions|completions|messages|responses)|/cohere/v2/chat)/(de)?render|/parse_function_call|/separate_reasoning|/(open|close)_session|/v1/chat/completions/control|/v1/streams/lookup|/api/show|/ping)/?
        headers:
        - name: :method
          string_match:
            safe_regex:
              regex: POST|PUT|OPTIONS
      route:
        cluster: guard/chat/llama
        timeout: 0s
        idle_timeout: 3660s
        retry_policy:
          retry_on: retriable-headers,reset
          retriable_headers:
          - name: x-inferenceguard-retry
            present_match: true
          retry_back_off:
            base_interval: 0.005s
          num_retries: 1
          retry_host_predicate:
          - name: envoy.retry_host_predicates.previous_hosts
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate
          host_selection_retry_max_attempts: 40
        hash_policy:
        - filter_state:
            key: inferenceguard.affinity
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: 'off'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/llama
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      metadata:
        filter_metadata:
          inferenceguard.routing:
            reads_body: true
            affinity: true
    - match:
        safe_regex:
          regex: (?:/openai)?(?:/v1/chat/completions|/v1/completions|/v1/responses|/v1/embeddings|/v1/messages|/generate|/generate_stream|/api/(chat|generate)|/api/(embed|embeddings)|(/v[12])?/(rerank|reranking|score)|/chat/completions|/responses|/)/?
        headers:
        - name: :method
          string_match:
            safe_regex:
              regex: OPTIONS
      route:
        cluster: guard/chat/llama
        timeout: 0s
        idle_timeout: 3660s
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: 'off'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/llama
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        safe_regex:
          regex: (?:/openai)?(?:/|/ping|/readyz?|/liveness|/health(_generate)?|/v1/(triton_)?health|/v2/health/(live|ready))/?|(?:/openai)?(?:/v[12]/models(/.+)?|/v2|/v1/timeseries/models|/v1/actions/metadata|/v1/videos|/api/(tags|ps|status|version)|/version|/info|/props|/(get_)?model_info|/tokenizer_info|/docs(/[^/]+)?|(/api-doc)?/openapi\.json)/?
        headers:
        - name: :method
          string_match:
            safe_regex:
              regex: GET|HEAD|OPTIONS
      route:
        cluster: guard/chat/llama
        timeout: 0s
        idle_timeout: 3660s
        retry_policy:
          retry_on: retriable-headers,reset
          retriable_headers:
          - name: x-inferenceguard-retry
            present_match: true
          retry_back_off:
            base_interval: 0.005s
          num_retries: 1
          retry_host_predicate:
          - name: envoy.retry_host_predicates.previous_hosts
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate
          host_selection_retry_max_attempts: 40
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: 'off'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/llama
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        safe_regex:
          regex: (?:/openai)?(?:/v1/responses/[^/]+(/input_items)?|/v1/(images|videos|meshes)/[^/]+(/content)?|/v1/stream)/?
        headers:
        - name: :method
          string_match:
            safe_regex:
              regex: GET|HEAD|DELETE|OPTIONS
      route:
        cluster: search/chat/llama
        timeout: 0s
        idle_timeout: 3660s
        retry_policy:
          retry_on: retriable-headers,reset
          retriable_headers:
          - name: x-inferenceguard-retry
            present_match: true
          retry_back_off:
            base_interval: 0.001s
            max_interval: 0.001s
          num_retries: 0
          retry_host_predicate:
          - name: envoy.retry_host_predicates.previous_hosts
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate
          host_selection_retry_max_attempts: 40
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: 'off'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/llama
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-search
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        safe_regex:
          regex: (?:/openai)?(?:/v1/responses/[^/]+/cancel)/?
        headers:
        - name: :method
          string_match:
            safe_regex:
              regex: POST|OPTIONS
      route:
        cluster: search/chat/llama
        timeout: 0s
        idle_timeout: 3660s
        retry_policy:
          retry_on: retriable-headers,reset
          retriable_headers:
          - name: x-inferenceguard-retry
            present_match: true
          retry_back_off:
            base_interval: 0.001s
            max_interval: 0.001s
          num_retries: 0
          retry_host_predicate:
          - name: envoy.retry_host_predicates.previous_hosts
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate
          host_selection_retry_max_attempts: 40
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: 'off'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/llama
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-search
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        prefix: /
      direct_response:
        status: 404
        body:
          inline_string: '{"type": "error", "error": {"message": "No such route for this method. Admin routes are closed.
            Add a path to backend.extraPaths to open it. (InferenceGuard: path_not_found)", "type": "invalid_request_error",
            "param": null, "code": "path_not_found"}}'
      response_headers_to_add:
      - header:
          key: content-type
          value: application/json
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-error
          value: path_not_found
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    typed_per_filter_config:
      inferenceguard.model:
        '@type': type.googleapis.com/envoy.config.route.v3.FilterConfig
        config: {}
        is_optional: true
      inferenceguard.form_model:
        '@type': type.googleapis.com/envoy.config.route.v3.FilterConfig
        config: {}
        is_optional: true
      inferenceguard.compressed_model:
        '@type': type.googleapis.com/envoy.config.route.v3.FilterConfig
        config: {}
        is_optional: true
  ignore_port_in_host_matching: true
  response_headers_to_remove:
  - x-inferenceguard-retry
  - x-inferenceguard-unsure
  - x-inferenceguard-served
  max_direct_response_body_size_bytes: 67108864
- name: guard/chat/llama
  virtual_hosts:
  - name: guard/chat/llama
    domains:
    - '*'
    include_request_attempt_count: true
    request_body_buffer_limit: 33554432
    routes:
    - match:
        safe_regex:
          regex: (?i).*(%2f|%5c).*
        headers:
        - name: :path
          string_match:
            safe_regex:
              regex: (/openai)?/v1/models/.*
          invert_match: true
      direct_response:
        status: 404
        body:
          inline_string: '{"type": "error", "error": {"message": "The path has an escaped slash outside a model''s name. Send
            a plain slash. (InferenceGuard: path_not_found)", "type": "invalid_request_error", "param": null, "code": "path_not_found"}}'
      response_headers_to_add:
      - header:
          key: content-type
          value: application/json
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-error
          value: path_not_found
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        safe_regex:
          regex: (?i).*(/|%2f|%5c)(\.|%2e){2}((/|%2f|%5c).*)?
      direct_response:
        status: 404
        body:
          inline_string: '{"type": "error", "error": {"message": "The path has an escaped slash outside a model''s name. Send
            a plain slash. (InferenceGuard: path_not_found)", "type": "invalid_request_error", "param": null, "code": "path_not_found"}}'
      response_headers_to_add:
      - header:
          key: content-type
          value: application/json
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-error
          value: path_not_found
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        safe_regex:
          regex: (?:/openai)?(?:/v1/realtime|/v1/audio/speech/stream)/?
        headers:
        - name: :method
          string_match:
            safe_regex:
              regex: GET
        - name: upgrade
          present_match: true
      route:
        cluster: guard/chat/llama
        timeout: 0s
        idle_timeout: 3660s
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: 'off'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/llama
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        safe_regex:
          regex: (?:/openai)?(?:/v1/chat/completions|/v1/completions|/v1/responses|/v1/embeddings|/v1/messages|/generate|/generate_stream|/api/(chat|generate)|/api/(embed|embeddings)|(/v[12])?/(rerank|reranking|score)|/chat/completions|/responses|/)/?
        headers:
        - name: :method
          string_match:
            safe_regex:
              regex: GET
        - name: upgrade
          present_match: true
      route:
        cluster: guard/chat/llama
        timeout: 0s
        idle_timeout: 3660s
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: 'off'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/llama
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        prefix: /
        headers:
        - name: upgrade
          present_match: true
      direct_response:
        status: 404
        body:
          inline_string: '{"type": "error", "error": {"message": "No WebSocket is open on this route. Add its path to backend.extraPaths
            to open it. (InferenceGuard: path_not_found)", "type": "invalid_request_error", "param": null, "code": "path_not_found"}}'
      response_headers_to_add:
      - header:
          key: content-type
          value: application/json
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-error
          value: path_not_found
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        safe_regex:
          regex: (?:/openai)?(?:(/v1)?/responses)/?
        headers:
        - name: :method
          string_match:
            safe_regex:
              regex: POST|PUT
        dynamic_metadata:
        - filter: inferenceguard
          path:
          - key: stored
          value:
            bool_match: true
      route:
        cluster: search/chat/llama
        timeout: 0s
        idle_timeout: 3660s
        retry_policy:
          retry_on: retriable-headers,reset
          retriable_headers:
          - name: x-inferenceguard-retry
            present_match: true
          retry_back_off:
            base_interval: 0.001s
            max_interval: 0.001s
          num_retries: 0
          retry_host_predicate:
          - name: envoy.retry_host_predicates.previous_hosts
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate
          host_selection_retry_max_attempts: 40
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: open
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/llama
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-search
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        safe_regex:
          regex: (?:/openai)?(?:/v1/chat/completions|/v1/completions|/v1/responses|/v1/embeddings|/v1/messages|/generate|/generate_stream|/api/(chat|generate)|/api/(embed|embeddings)|(/v[12])?/(rerank|reranking|score)|/chat/completions|/responses|/)/?
        headers:
        - name: :method
          string_match:
            safe_regex:
              regex: POST|PUT
      route:
        cluster: guard/chat/llama
        timeout: 0s
        idle_timeout: 3660s
        retry_policy:
          retry_on: retriable-headers,reset
          retriable_headers:
          - name: x-inferenceguard-retry
            present_match: true
          retry_back_off:
            base_interval: 0.005s
          num_retries: 1
          retry_host_predicate:
          - name: envoy.retry_host_predicates.previous_hosts
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate
          host_selection_retry_max_attempts: 40
        hash_policy:
        - filter_state:
            key: inferenceguard.affinity
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: open
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/llama
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      metadata:
        filter_metadata:
          inferenceguard.routing:
            reads_body: true
            affinity: true
    - match:
        safe_regex:
          regex: (?:/openai)?(?:/completions?|/infill|/embeddings?|/v1/chat/completions/batch|/inference/v1/generate|/cohere/v2/chat|/vertex(_generate)?|/v2/embed|/pooling|/encode|/v1/models/[^/]+:(predict|explain)|/v2/models/[^/]+(/versions/[^/]+)?/infer)/?|(?:/openai)?(?:(/v[12])?/classify|/generative_scoring|/v1/(decisions|systemone)|(/v1)?/audio/(transcriptions|translations|speech)|/tts|/v1/images/(generations|edits|variations)|/v1/videos(/sync|/generations)?|/v1/meshes|/v1/actions/generations|/v1/timeseries/forecast)/?|(?:/openai)?(?:(/v1)?/(de)?tokenize|/chat_tokenize|/apply-template|/v1/messages/count_tokens|(/v1)?/(chat/completions|responses)/input_tokens|(/v1/(chat/completions|completions|messages|responses)|/cohere/v2/chat)/(de)?render|/parse_function_call|/separate_reasoning|/(open|close)_session|/v1/chat/completions/control|/v1/streams/lookup|/api/show|/ping)/?
        headers:
        - name: :method
          string_match:
            safe_regex:
              regex: POST|PUT|OPTIONS
      route:
        cluster: guard/chat/llama
        timeout: 0s
        idle_timeout: 3660s
        retry_policy:
          retry_on: retriable-headers,reset
          retriable_headers:
          - name: x-inferenceguard-retry
            present_match: true
          retry_back_off:
            base_interval: 0.005s
          num_retries: 1
          retry_host_predicate:
          - name: envoy.retry_host_predicates.previous_hosts
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate
          host_selection_retry_max_attempts: 40
        hash_policy:
        - filter_state:
            key: inferenceguard.affinity
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: 'off'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/llama
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      metadata:
        filter_metadata:
          inferenceguard.routing:
            reads_body: true
            affinity: true
    - match:
        safe_regex:
          regex: (?:/openai)?(?:/v1/chat/completions|/v1/completions|/v1/responses|/v1/embeddings|/v1/messages|/generate|/generate_stream|/api/(chat|generate)|/api/(embed|embeddings)|(/v[12])?/(rerank|reranking|score)|/chat/completions|/responses|/)/?
        headers:
        - name: :method
          string_match:
            safe_regex:
              regex: OPTIONS
      route:
        cluster: guard/chat/llama
        timeout: 0s
        idle_timeout: 3660s
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: 'off'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/llama
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        safe_regex:
          regex: (?:/openai)?(?:/|/ping|/readyz?|/liveness|/health(_generate)?|/v1/(triton_)?health|/v2/health/(live|ready))/?|(?:/openai)?(?:/v[12]/models(/.+)?|/v2|/v1/timeseries/models|/v1/actions/metadata|/v1/videos|/api/(tags|ps|status|version)|/version|/info|/props|/(get_)?model_info|/tokenizer_info|/docs(/[^/]+)?|(/api-doc)?/openapi\.json)/?
        headers:
        - name: :method
          string_match:
            safe_regex:
              regex: GET|HEAD|OPTIONS
      route:
        cluster: guard/chat/llama
        timeout: 0s
        idle_timeout: 3660s
        retry_policy:
          retry_on: retriable-headers,reset
          retriable_headers:
          - name: x-inferenceguard-retry
            present_match: true
          retry_back_off:
            base_interval: 0.005s
          num_retries: 1
          retry_host_predicate:
          - name: envoy.retry_host_predicates.previous_hosts
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate
          host_selection_retry_max_attempts: 40
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: 'off'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/llama
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        safe_regex:
          regex: (?:/openai)?(?:/v1/responses/[^/]+(/input_items)?|/v1/(images|videos|meshes)/[^/]+(/content)?|/v1/stream)/?
        headers:
        - name: :method
          string_match:
            safe_regex:
              regex: GET|HEAD|DELETE|OPTIONS
      route:
        cluster: search/chat/llama
        timeout: 0s
        idle_timeout: 3660s
        retry_policy:
          retry_on: retriable-headers,reset
          retriable_headers:
          - name: x-inferenceguard-retry
            present_match: true
          retry_back_off:
            base_interval: 0.001s
            max_interval: 0.001s
          num_retries: 0
          retry_host_predicate:
          - name: envoy.retry_host_predicates.previous_hosts
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate
          host_selection_retry_max_attempts: 40
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: 'off'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/llama
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-search
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        safe_regex:
          regex: (?:/openai)?(?:/v1/responses/[^/]+/cancel)/?
        headers:
        - name: :method
          string_match:
            safe_regex:
              regex: POST|OPTIONS
      route:
        cluster: search/chat/llama
        timeout: 0s
        idle_timeout: 3660s
        retry_policy:
          retry_on: retriable-headers,reset
          retriable_headers:
          - name: x-inferenceguard-retry
            present_match: true
          retry_back_off:
            base_interval: 0.001s
            max_interval: 0.001s
          num_retries: 0
          retry_host_predicate:
          - name: envoy.retry_host_predicates.previous_hosts
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate
          host_selection_retry_max_attempts: 40
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: 'off'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/llama
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-search
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        prefix: /
      direct_response:
        status: 404
        body:
          inline_string: '{"type": "error", "error": {"message": "No such route for this method. Admin routes are closed.
            Add a path to backend.extraPaths to open it. (InferenceGuard: path_not_found)", "type": "invalid_request_error",
            "param": null, "code": "path_not_found"}}'
      response_headers_to_add:
      - header:
          key: content-type
          value: application/json
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-error
          value: path_not_found
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
  ignore_port_in_host_matching: true
  response_headers_to_remove:
  - x-inferenceguard-retry
  - x-inferenceguard-unsure
  - x-inferenceguard-served
- name: guard/chat/coder
  virtual_hosts:
  - name: guard/chat/coder
    domains:
    - '*'
    include_request_attempt_count: true
    request_body_buffer_limit: 33554432
    routes:
    - match:
        safe_regex:
          regex: (?i).*(%2f|%5c).*
        headers:
        - name: :path
          string_match:
            safe_regex:
              regex: (/openai)?/v1/models/.*
          invert_match: true
      direct_response:
        status: 404
        body:
          inline_string: '{"type": "error", "error": {"message": "The path has an escaped slash outside a model''s name. Send
            a plain slash. (InferenceGuard: path_not_found)", "type": "invalid_request_error", "param": null, "code": "path_not_found"}}'
      response_headers_to_add:
      - header:
          key: content-type
          value: application/json
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-error
          value: path_not_found
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        safe_regex:
          regex: (?i).*(/|%2f|%5c)(\.|%2e){2}((/|%2f|%5c).*)?
      direct_response:
        status: 404
        body:
          inline_string: '{"type": "error", "error": {"message": "The path has an escaped slash outside a model''s name. Send
            a plain slash. (InferenceGuard: path_not_found)", "type": "invalid_request_error", "param": null, "code": "path_not_found"}}'
      response_headers_to_add:
      - header:
          key: content-type
          value: application/json
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-error
          value: path_not_found
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        safe_regex:
          regex: (?:/openai)?(?:/v1/realtime|/v1/audio/speech/stream)/?
        headers:
        - name: :method
          string_match:
            safe_regex:
              regex: GET
        - name: upgrade
          present_match: true
      route:
        cluster: guard/chat/coder
        timeout: 0s
        idle_timeout: 660s
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: 'off'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/coder
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        path: /tokenize
        headers:
        - name: :method
          string_match:
            safe_regex:
              regex: GET
        - name: upgrade
          present_match: true
      route:
        cluster: guard/chat/coder
        timeout: 0s
        idle_timeout: 660s
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: 'off'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/coder
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        safe_regex:
          regex: (?:/openai)?(?:/v1/chat/completions|/v1/completions|/v1/responses|/v1/embeddings|/v1/messages|/invocations|/predictions/[^/]+(/[^/]+)?|/models/[^/]+/invoke|/generate|/generate_stream|/api/(chat|generate)|/api/(embed|embeddings)|(/v[12])?/(rerank|reranking|score)|/chat/completions|/responses|/)/?
        headers:
        - name: :method
          string_match:
            safe_regex:
              regex: GET
        - name: upgrade
          present_match: true
      route:
        cluster: guard/chat/coder
        timeout: 0s
        idle_timeout: 660s
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: 'off'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/coder
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        prefix: /
        headers:
        - name: upgrade
          present_match: true
      direct_response:
        status: 404
        body:
          inline_string: '{"type": "error", "error": {"message": "No WebSocket is open on this route. Add its path to backend.extraPaths
            to open it. (InferenceGuard: path_not_found)", "type": "invalid_request_error", "param": null, "code": "path_not_found"}}'
      response_headers_to_add:
      - header:
          key: content-type
          value: application/json
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-error
          value: path_not_found
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        safe_regex:
          regex: (?:/openai)?(?:(/v1)?/responses)/?
        headers:
        - name: :method
          string_match:
            safe_regex:
              regex: POST|PUT
        dynamic_metadata:
        - filter: inferenceguard
          path:
          - key: stored
          value:
            bool_match: true
      route:
        cluster: search/chat/coder
        timeout: 0s
        idle_timeout: 660s
        retry_policy:
          retry_on: retriable-headers,reset
          retriable_headers:
          - name: x-inferenceguard-retry
            present_match: true
          retry_back_off:
            base_interval: 0.001s
            max_interval: 0.001s
          num_retries: 0
          retry_host_predicate:
          - name: envoy.retry_host_predicates.previous_hosts
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate
          host_selection_retry_max_attempts: 40
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: closed
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/coder
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-search
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        safe_regex:
          regex: (?:/openai)?(?:/v1/chat/completions|/v1/completions|/v1/responses|/v1/embeddings|/v1/messages|/invocations|/predictions/[^/]+(/[^/]+)?|/models/[^/]+/invoke|/generate|/generate_stream|/api/(chat|generate)|/api/(embed|embeddings)|(/v[12])?/(rerank|reranking|score)|/chat/completions|/responses|/)/?
        headers:
        - name: :method
          string_match:
            safe_regex:
              regex: POST|PUT
      route:
        cluster: guard/chat/coder
        timeout: 0s
        idle_timeout: 660s
        retry_policy:
          retry_on: retriable-headers,reset
          retriable_headers:
          - name: x-inferenceguard-retry
            present_match: true
          retry_back_off:
            base_interval: 0.005s
          num_retries: 2
          retry_host_predicate:
          - name: envoy.retry_host_predicates.previous_hosts
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate
          host_selection_retry_max_attempts: 40
        hash_policy:
        - filter_state:
            key: inferenceguard.affinity
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: closed
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/coder
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      metadata:
        filter_metadata:
          inferenceguard.routing:
            reads_body: true
            affinity: true
    - match:
        path: /tokenize
      route:
        cluster: guard/chat/coder
        timeout: 0s
        idle_timeout: 660s
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: 'off'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/coder
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        safe_regex:
          regex: (?:/openai)?(?:/completions?|/infill|/embeddings?|/v1/chat/completions/batch|/inference/v1/generate|/cohere/v2/chat|/vertex(_generate)?|/v2/embed|/pooling|/encode|/v1/models/[^/]+:(predict|explain)|/v2/models/[^/]+(/versions/[^/]+)?/infer)/?|(?:/openai)?(?:(/v[12])?/classify|/generative_scoring|/v1/(decisions|systemone)|(/v1)?/audio/(transcriptions|translations|speech)|/tts|/v1/images/(generations|edits|variations)|/v1/videos(/sync|/generations)?|/v1/meshes|/v1/actions/generations|/v1/timeseries/forecast)/?|(?:/openai)?(?:(/v1)?/(de)?tokenize|/chat_tokenize|/apply-template|/v1/messages/count_tokens|(/v1)?/(chat/completions|responses)/input_tokens|(/v1/(chat/completions|completions|messages|responses)|/cohere/v2/chat)/(de)?render|/parse_function_call|/separate_reasoning|/(open|close)_session|/v1/chat/completions/control|/v1/streams/lookup|/api/show|/ping)/?
        headers:
        - name: :method
          string_match:
            safe_regex:
              regex: POST|PUT|OPTIONS
      route:
        cluster: guard/chat/coder
        timeout: 0s
        idle_timeout: 660s
        retry_policy:
          retry_on: retriable-headers,reset
          retriable_headers:
          - name: x-inferenceguard-retry
            present_match: true
          retry_back_off:
            base_interval: 0.005s
          num_retries: 2
          retry_host_predicate:
          - name: envoy.retry_host_predicates.previous_hosts
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate
          host_selection_retry_max_attempts: 40
        hash_policy:
        - filter_state:
            key: inferenceguard.affinity
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: 'off'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/coder
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      metadata:
        filter_metadata:
          inferenceguard.routing:
            reads_body: true
            affinity: true
    - match:
        safe_regex:
          regex: (?:/openai)?(?:/v1/chat/completions|/v1/completions|/v1/responses|/v1/embeddings|/v1/messages|/invocations|/predictions/[^/]+(/[^/]+)?|/models/[^/]+/invoke|/generate|/generate_stream|/api/(chat|generate)|/api/(embed|embeddings)|(/v[12])?/(rerank|reranking|score)|/chat/completions|/responses|/)/?
        headers:
        - name: :method
          string_match:
            safe_regex:
              regex: OPTIONS
      route:
        cluster: guard/chat/coder
        timeout: 0s
        idle_timeout: 660s
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: 'off'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/coder
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        safe_regex:
          regex: (?:/openai)?(?:/|/ping|/readyz?|/liveness|/health(_generate)?|/v1/(triton_)?health|/v2/health/(live|ready))/?|(?:/openai)?(?:/v[12]/models(/.+)?|/v2|/v1/timeseries/models|/v1/actions/metadata|/v1/videos|/api/(tags|ps|status|version)|/version|/info|/props|/(get_)?model_info|/tokenizer_info|/docs(/[^/]+)?|(/api-doc)?/openapi\.json)/?
        headers:
        - name: :method
          string_match:
            safe_regex:
              regex: GET|HEAD|OPTIONS
      route:
        cluster: guard/chat/coder
        timeout: 0s
        idle_timeout: 660s
        retry_policy:
          retry_on: retriable-headers,reset
          retriable_headers:
          - name: x-inferenceguard-retry
            present_match: true
          retry_back_off:
            base_interval: 0.005s
          num_retries: 2
          retry_host_predicate:
          - name: envoy.retry_host_predicates.previous_hosts
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate
          host_selection_retry_max_attempts: 40
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: 'off'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/coder
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        safe_regex:
          regex: (?:/openai)?(?:/v1/responses/[^/]+(/input_items)?|/v1/(images|videos|meshes)/[^/]+(/content)?|/v1/stream)/?
        headers:
        - name: :method
          string_match:
            safe_regex:
              regex: GET|HEAD|DELETE|OPTIONS
      route:
        cluster: search/chat/coder
        timeout: 0s
        idle_timeout: 660s
        retry_policy:
          retry_on: retriable-headers,reset
          retriable_headers:
          - name: x-inferenceguard-retry
            present_match: true
          retry_back_off:
            base_interval: 0.001s
            max_interval: 0.001s
          num_retries: 0
          retry_host_predicate:
          - name: envoy.retry_host_predicates.previous_hosts
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate
          host_selection_retry_max_attempts: 40
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: 'off'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/coder
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-search
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        safe_regex:
          regex: (?:/openai)?(?:/v1/responses/[^/]+/cancel)/?
        headers:
        - name: :method
          string_match:
            safe_regex:
              regex: POST|OPTIONS
      route:
        cluster: search/chat/coder
        timeout: 0s
        idle_timeout: 660s
        retry_policy:
          retry_on: retriable-headers,reset
          retriable_headers:
          - name: x-inferenceguard-retry
            present_match: true
          retry_back_off:
            base_interval: 0.001s
            max_interval: 0.001s
          num_retries: 0
          retry_host_predicate:
          - name: envoy.retry_host_predicates.previous_hosts
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate
          host_selection_retry_max_attempts: 40
      request_headers_to_add:
      - header:
          key: x-inferenceguard-judge
          value: 'off'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-guard
          value: chat/coder
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-repeat
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-search
          value: '1'
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
    - match:
        prefix: /
      direct_response:
        status: 404
        body:
          inline_string: '{"type": "error", "error": {"message": "No such route for this method. Admin routes are closed.
            Add a path to backend.extraPaths to open it. (InferenceGuard: path_not_found)", "type": "invalid_request_error",
            "param": null, "code": "path_not_found"}}'
      response_headers_to_add:
      - header:
          key: content-type
          value: application/json
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
      - header:
          key: x-inferenceguard-error
          value: path_not_found
        append_action: OVERWRITE_IF_EXISTS_OR_ADD
  ignore_port_in_host_matching: true
  response_headers_to_remove:
  - x-inferenceguard-retry
  - x-inferenceguard-unsure
  - x-inferenceguard-served
