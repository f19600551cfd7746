-- Runs on both sides of an endpoint picker. picking.py puts the constants in capitals before this text.

-- Before the picker: tells it which endpoints it may choose.
local function offer(request)
  local pool, metadata, headers = request:metadata(), request:streamInfo():dynamicMetadata(), request:headers()
  local model = headers:get(MODEL)
  if model then metadata:set(BALANCER, "model", model) end
  local offered = pool:get("offered")
  if offered then metadata:set(SUBSET_NAMESPACE, SUBSET, model and (pool:get("holders") or {})[model] or offered) end
end

-- After the picker: turns its list into hosts of the guard's cluster, each once. It may name some that were not offered.
local function obey(request)
  local headers, metadata = request:headers(), request:streamInfo():dynamicMetadata()
  local prefix, hint = request:metadata():get("host_prefix"), metadata:get(SUBSET_NAMESPACE)
  if not (prefix and hint) then return end
  local choices = (metadata:get(BALANCER) or {})[DESTINATION] or headers:get(DESTINATION)
  local untaken, hosts = {}, {}
  for _, endpoint in ipairs(hint[SUBSET]) do untaken[endpoint] = true end
  for endpoint in (type(choices) == "string" and choices or ""):gmatch("[^,%s]+") do
    if untaken[endpoint] then hosts[#hosts + 1] = prefix .. endpoint end
    untaken[endpoint] = nil
  end
  headers:remove(DESTINATION)
  metadata:set(NAMESPACE, PICKED_KEY, table.concat(hosts, ","))
end

local function tell_who_served(response)
  local replica = response:headers():get(SERVED)
  if replica then response:streamInfo():dynamicMetadata():set(BALANCER, DESTINATION_SERVED, replica) end
end

local function unmark(response)
  response:headers():remove(DESTINATION)
end

if SIDE == "before" then
  envoy_on_request, envoy_on_response = offer, unmark
else
  envoy_on_request, envoy_on_response = obey, tell_who_served
end
