-- Reads from a request what decides its replica. routing.py puts the constants in capitals before this text.
--
-- Parsing a large body would take milliseconds. So this makes one pass that jumps over each string, and copies only
-- the few that it needs. They stay in their JSON spelling, which holds no NUL, where Envoy would cut a key.

local byte, find, sub = string.byte, string.find, string.sub
local QUOTE, BACKSLASH, COLON, COMMA = byte('"\\:,', 1, 4)
local OPEN_OBJECT, CLOSE_OBJECT, OPEN_ARRAY, CLOSE_ARRAY = byte("{}[]", 1, 4)
local MAX_STEPS = 1000000 -- No body may hold up a thread of Envoy's for long.
local MAX_OPENING_STRINGS = 1000
local MAX_NAME_BYTES = 1024

local function set(...)
  local members = {}
  for _, name in ipairs({ ... }) do members[name] = true end
  return members
end

local SESSION_HEADERS = { "x-session-id", "x-session-affinity", "session-id", "session_id", "x-claude-code-session-id" }
local WANTED = set("model", "prompt_cache_key", "previous_response_id", "input", "prompt", "inputs", "text")
local TURN_LISTS = set("messages", "input")
local OPENING_ROLES = set("system", "developer", "user")
-- Clients move their cache marks from turn to turn, and rewrite plain content as typed parts to hold them.
local NOT_CONTENT = set("role", "type", "ttl", "scope", "id", "status")
local ASSISTANT_MARKS = { "|>assistant", "|assistant|", "[/INST]", ">model\\n", "\\nAssistant:" }

-- The strings of every turn before the first answer. A greeting that comes before the user has spoken is no answer.
local Opening = {}
Opening.__index = Opening

function Opening:add(key, text, in_turn_itself)
  if key == "role" and in_turn_itself then self.role = text end
  if not NOT_CONTENT[key] and #self.strings < MAX_OPENING_STRINGS then self.strings[#self.strings + 1] = text end
end

function Opening:end_turn()
  self.whole = self.user_spoke and not OPENING_ROLES[self.role]
  if not self.whole then self.kept = #self.strings end
  self.user_spoke, self.role = self.user_spoke or self.role == "user", nil
end

function Opening:key()
  if self.kept == 0 then return nil end
  local strings = { unpack(self.strings, 1, self.kept) }
  table.sort(strings) -- The order of an object's fields means nothing.
  return table.concat(strings, "\n")
end

-- Returns the wanted top-level strings, where the model's name lies, and the opening. Returns nothing for a bad body.
local function scan(body)
  local fields, opening = {}, setmetatable({ strings = {}, kept = 0 }, Opening)
  local at, depth, steps, size = find(body, "[^ \t\r\n]"), 0, 0, #body
  if not at or byte(body, at) ~= OPEN_OBJECT then return nil end
  local field, key, is_value, in_opening, model_at
  while at <= size do
    local char = byte(body, at)
    if char == QUOTE then
      local close = at
      repeat
        close = find(body, '"', close + 1, true)
        if not close then return nil end
        local before = close - 1
        while byte(body, before) == BACKSLASH do before = before - 1 end
        steps = steps + 1
      until (close - before) % 2 == 1 or steps > MAX_STEPS
      if depth == 1 and not is_value then
        field = sub(body, at + 1, close - 1)
        in_opening = TURN_LISTS[field] and not opening.whole
      elseif depth == 1 and WANTED[field] then
        fields[field] = sub(body, at + 1, close - 1)
        if field == "model" then model_at = at end
      elseif depth >= 3 and in_opening then
        local text = sub(body, at + 1, close - 1)
        if is_value then opening:add(key, text, depth == 3) else key = text end
      end
      at = close
    elseif char == COLON then
      is_value = true
    elseif char == COMMA then
      is_value = false
    elseif char == OPEN_OBJECT or char == OPEN_ARRAY then
      depth, is_value = depth + 1, false
    elseif char == CLOSE_OBJECT or char == CLOSE_ARRAY then
      depth = depth - 1
      if depth == 2 and in_opening then
        opening:end_turn()
        in_opening = not opening.whole
      end
    end
    at, steps = at + 1, steps + 1
    if depth == 0 or steps > MAX_STEPS then return fields, model_at, opening end
  end
end

-- A raw prompt has turns only if a chat template made it. Otherwise all of it is the key, so that prompts which share
-- a long beginning still spread.
local function opening_of_text(text)
  for _, mark in ipairs(text and ASSISTANT_MARKS or {}) do
    local at = find(text, mark, 1, true)
    if at then return sub(text, 1, at) end
  end
  return text
end

local function conversation(headers, fields, opening)
  for _, name in ipairs(SESSION_HEADERS) do
    local session = headers:get(name)
    if session and session ~= "" then return session end
  end
  if not fields then return nil end
  if fields.prompt_cache_key and fields.prompt_cache_key ~= "" then return fields.prompt_cache_key end
  return opening:key() or fields.input or opening_of_text(fields.prompt or fields.inputs or fields.text)
end

-- Tells conversations apart nearly always, from a few hundred of the key's bytes.
local function digest(key)
  local sum = #key
  for at = 1, #key, math.ceil(#key / 256) do sum = (sum * 131 + byte(key, at)) % 4294967291 end
  for at = math.max(#key - 255, 1), #key do sum = (sum * 131 + byte(key, at)) % 4294967291 end
  return string.format("%d", sum)
end

-- A caller who knows this guard's key may use its fallback. Any other key is left for that engine to judge.
local function swap_keys(headers, key, new_key)
  for name in KEY_HEADERS:gmatch("%S+") do
    local value = headers:get(name) or ""
    local scheme = value:match("^%a+ +") or ""
    if value == scheme .. key then headers:replace(SWAPPED .. name, scheme .. new_key) end
  end
end

function envoy_on_request(request)
  local wishes, headers = request:metadata(), request:headers()
  if wishes:get("new_key") then swap_keys(headers, wishes:get("key"), wishes:get("new_key")) end
  if not wishes:get("reads_body") or find(headers:get("content-type") or "", "^multipart/") then return end
  local buffer = request:body()
  if not buffer then return end
  headers = request:headers() -- The one from before the wait for the body is no longer valid.
  wishes = request:metadata()
  local body, info = buffer:getBytes(0, buffer:length()), request:streamInfo()
  local fields, model_at, opening = scan(body)

  local key = wishes:get("affinity") and conversation(headers, fields, opening)
  if key and key ~= "" then
    info:filterState():set(AFFINITY_KEY, "envoy.hashable_string", key)
    headers:replace(CONVERSATION_HEADER, digest(key))
  end
  -- A body that cannot be read here may be compressed, and may name a stored response.
  local may_follow_on = not fields or (fields.previous_response_id or "") ~= ""
  fields = fields or {}

  local model, new_name = fields.model, wishes:get("model")
  if model and new_name then
    body = sub(body, 1, model_at) .. new_name .. sub(body, model_at + #model + 1)
    buffer:setBytes(body)
    headers:replace("content-length", #body)
    model = new_name
  end
  model = model and model:gsub("\\/", "/")
  if model then info:dynamicMetadata():set("envoy.lb", "model", model) end
  if model and wishes:get("names_model") and #model <= MAX_NAME_BYTES and not find(model, "%c") then
    headers:replace(MODEL_HEADER, model)
  end

  if may_follow_on then
    info:dynamicMetadata():set(NAMESPACE, "stored", true)
    request:clearRouteCache()
  end
end
