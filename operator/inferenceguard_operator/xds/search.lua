-- Runs at each attempt of a search for a stored result, and decides whether the search goes on.
-- routing.py puts the constants in capitals before this text.
--
-- Only a 404 from every replica means that there is no such result. If any could not say, the last 404 becomes a 503.

function envoy_on_request(request)
  local headers, notes = request:headers(), request:streamInfo():dynamicMetadata()
  notes:set(NAMESPACE, "is_post", headers:get(":method") == "POST")
  if headers:get(UNSURE) then notes:set(NAMESPACE, "unsure", true) end
  if headers:get(FALLBACK_TO) then
    notes:set(NAMESPACE, "onward", "http://" .. headers:get(":authority") .. headers:get(":path"))
  end
end

-- The processor marks the failures of a POST that may be repeated. A replica that turns one away has not run it.
local function could_not_say(headers, status, is_post)
  if headers:get(RETRY) then return true end
  if headers:get(ERROR) or headers:get(SHOULD_RETRY) == "false" then return false end
  return status == 429 or status == 503 or (status >= 500 and not is_post)
end

local function answer_unavailable(response)
  response:body(true):setBytes(UNAVAILABLE_BODY)
  local headers = response:headers()
  for name, value in pairs({ [":status"] = "503", ["content-type"] = "application/json", ["retry-after"] = "5" }) do
    headers:replace(name, value)
  end
  headers:replace(ERROR, UNAVAILABLE_CODE)
  headers:replace("content-length", #UNAVAILABLE_BODY)
  headers:remove("content-encoding")
end

function envoy_on_response(response)
  local headers, metadata = response:headers(), response:streamInfo():dynamicMetadata()
  if headers:get(NO_SEARCH) then return headers:remove(NO_SEARCH) end
  local status, notes = tonumber(headers:get(":status")), metadata:get(NAMESPACE)
  local is_unsure = notes.unsure
  if could_not_say(headers, status, notes.is_post) then
    is_unsure = true
    metadata:set(NAMESPACE, "unsure", true)
  elseif status ~= 404 then
    return
  end
  -- Envoy asks the next replica. Only if none is left does it follow the redirect, or give the caller this answer.
  headers:replace(RETRY, "1")
  if notes.onward then
    headers:replace(":status", FALLBACK_STATUS)
    headers:replace("location", notes.onward)
    headers:replace(FALLBACK, "1")
    if is_unsure then headers:replace(UNSURE, "1") end
  elseif status == 404 and is_unsure then
    answer_unavailable(response)
  end
end
