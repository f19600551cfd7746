-- Runs just before an attempt goes to a replica that speaks TLS.
-- A replica that was given as a URL may be behind an ingress, so it gets that URL's host.

function envoy_on_request(request)
  local headers, info = request:headers(), request:streamInfo()
  local hosts, asked = headers:get(HOSTS), headers:get(":authority")
  local sent = asked
  if hosts then
    local notes = info:dynamicMetadata():get(NAMESPACE) or {}
    local replica = notes[REPLICA_KEY] or info:downstreamLocalAddress()
    local _, last = hosts:find("|" .. replica .. "=", 1, true)
    -- The certificate must bear this name, so it is never left for the caller to choose.
    sent = last and hosts:match("[^|]*", last + 1) or replica
    headers:replace(":authority", sent)
  end
  local origin = (headers:get("x-forwarded-proto") or "http") .. "://" .. asked
  info:dynamicMetadata():set(NAMESPACE, "origins", { sent = sent, asked = origin })
end

-- An engine builds a redirect from the scheme and the host that it saw. The caller must come back through the guard.
function envoy_on_response(response)
  local host, path = (response:headers():get("location") or ""):match("^https?://([^/]*)(.*)")
  local origins = host and (response:streamInfo():dynamicMetadata():get(NAMESPACE) or {}).origins
  if origins and host == origins.sent then
    response:headers():replace("location", origins.asked .. path)
  end
end
