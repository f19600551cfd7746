-- Every change to quota counters.
--
-- A key is inferenceguard:v1:{NAMESPACE}:QUOTA:DIGEST:PART. The parts outlive an upgrade, so their form is fixed:
--   spent           An integer, the tokens charged in this period. It expires when the period ends.
--   reserved        An integer, the sum of the open reservations. It expires with the last lease.
--   leases          A sorted set of TICKET:TOKENS, scored by expiry in milliseconds.
--   settled:TICKET  An integer, one request's charge, so that a repeat is ignored. It expires after 60 s.
--
-- KEYS: the mark that the ticket leaves when it is settled, then spent, reserved and leases, for each claim in turn.
-- ARGV: operation, lease in ms, the mark's life in ms, a number (reserve: 1 to force; settle: the tokens to charge),
--       then ticket id, tokens, limit and window in ms, for each claim in turn. Only renew takes several tickets.
--
-- A settlement may come twice, and a reservation may come after its own settlement.

local operation, lease_ms, mark_ms, number = ARGV[1], tonumber(ARGV[2]), ARGV[3], ARGV[4]
local mark = KEYS[1]
local time = redis.call('TIME') -- The store's clock, so that processors need not agree on one.
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local claims = {}
for i = 1, (#KEYS - 1) / 3 do
  claims[i] = {
    spent = KEYS[3 * i - 1], reserved = KEYS[3 * i], leases = KEYS[3 * i + 1],
    lease = ARGV[4 * i + 1] .. ':' .. ARGV[4 * i + 2],
    tokens = ARGV[4 * i + 2], limit = tonumber(ARGV[4 * i + 3]), window_ms = ARGV[4 * i + 4],
  }
end

local function end_lease(claim, lease)
  if redis.call('ZREM', claim.leases, lease) == 0 then return end
  local left = redis.call('DECRBY', claim.reserved, string.match(lease, '%d+$'))
  if left <= 0 or redis.call('EXISTS', claim.leases) == 0 then redis.call('DEL', claim.reserved) end
end

local function extend(claim)
  redis.call('ZADD', claim.leases, now + lease_ms, claim.lease)
  redis.call('PEXPIRE', claim.leases, lease_ms)
  redis.call('PEXPIRE', claim.reserved, lease_ms)
end

local function open_window(claim)
  redis.call('SET', claim.spent, 0, 'PX', claim.window_ms, 'NX')
  -- The quota's `per` may have been shortened since the window opened.
  if redis.call('PTTL', claim.spent) > tonumber(claim.window_ms) then
    redis.call('PEXPIRE', claim.spent, claim.window_ms)
  end
end

-- The pattern holds BACKGROUND_MARK of claims.py.
local function reserved_for_background(claim)
  local sum = 0
  for _, lease in ipairs(redis.call('ZRANGE', claim.leases, 0, -1)) do
    sum = sum + (string.match(lease, '^background%-.*:(%d+)$') or 0)
  end
  return sum
end

if operation == 'renew' then
  for _, claim in ipairs(claims) do
    if redis.call('ZSCORE', claim.leases, claim.lease) then extend(claim) end
  end
  return {}
end

if operation == 'settle' then
  if redis.call('GET', mark) == number then return {} end
  redis.call('SET', mark, number, 'PX', mark_ms)
  for _, claim in ipairs(claims) do
    end_lease(claim, claim.lease)
    open_window(claim)
    redis.call('INCRBY', claim.spent, number)
  end
  return {}
end

local balances, fits = {}, true
for i, claim in ipairs(claims) do
  for _, lapsed in ipairs(redis.call('ZRANGEBYSCORE', claim.leases, '-inf', now)) do end_lease(claim, lapsed) end
  open_window(claim)
  local spent = tonumber(redis.call('GET', claim.spent))
  local reserved = tonumber(redis.call('GET', claim.reserved) or 0)
  local short_by = spent + reserved + claim.tokens - claim.limit
  local background = short_by > 0 and short_by <= reserved and reserved_for_background(claim) or 0
  balances[i] = {spent, reserved, redis.call('PTTL', claim.spent), background}
  fits = fits and short_by <= 0
end
if (fits or number == '1') and redis.call('EXISTS', mark) == 0 then
  for _, claim in ipairs(claims) do
    redis.call('INCRBY', claim.reserved, claim.tokens)
    extend(claim)
  end
end
return balances
