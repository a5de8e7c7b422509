-- Serves a batch of requests. ARGV[1] is one JSON array that holds, for each
-- request, its operation, its number of entries, an argument, and five numbers an
-- entry: algorithm, rate, per and two more. Each entry has its count's key in
-- KEYS. See request.go for the operations and their replies.
--
-- Each count is read once and written once, however many requests name it. One that
-- has changed has the field reset: the time until none of it is in use.

local TAKE, REFUND, SETTLE = 1, 2, 3
local BUCKET, FIXED, LOG = 1, 2, 4 -- as sluice.Algorithm; 3 is the sliding window
local keys, args = KEYS, decode(ARGV[1])
local algorithms, counts = {false, false, false, false}, {}
local reply, r = {now, 0, 0, 0, 0}, 1 -- growing a table is dear, so it has room for a lone claim

local a, k = 1, 1 -- where the request's entries begin, in args and in keys
while args[a] do
  local op, entries, argument, unreadable = args[a], args[a + 1], args[a + 2], nil
  a = a + 3

  for i = 0, entries - 1 do
    local key, kind = keys[k + i], args[a + 5 * i]
    if not counts[key] then
      local algorithm = algorithms[kind] or kind == BUCKET and bucket() or kind == LOG and log() or window(kind == FIXED)
      algorithms[kind] = algorithm
      local ok, c = pcall(algorithm.load, key)
      if ok then
        c.algorithm, counts[key] = algorithm, c
      else -- the key holds something else, which fails only the requests that name it
        unreadable = i
      end
    end
  end

  if unreadable then
    r = r + 1
    reply[r] = -1 - unreadable

  elseif op == TAKE then
    local granted = argument
    for i = 0, entries - 1 do
      local room, cost = args[a + 5 * i + 3] - counts[keys[k + i]].used, args[a + 5 * i + 4]
      if room < 0 then
        granted = 0
      elseif room < (granted - 1) * cost then
        granted = floor(room / cost) + 1
      end
    end
    r = r + 1
    reply[r] = granted
    for i = 0, granted > 0 and entries - 1 or -1 do
      local c, e = counts[keys[k + i]], a + 5 * i
      if args[e + 4] > 0 then
        c.algorithm.charge(c, granted * args[e + 4], args[e + 1], args[e + 2])
        c.reset = c.algorithm.wait(c, 0)
      end
    end
    for i = 0, entries - 1 do
      local c = counts[keys[k + i]]
      reply[r + 1] = c.used
      reply[r + 2] = granted > 0 and granted == argument and 0 or c.algorithm.wait(c, args[a + 5 * i + 3])
      reply[r + 3] = c.reset or c.algorithm.wait(c, 0)
      r = r + 3
    end

  elseif op == REFUND then
    local c = counts[keys[k]]
    c.algorithm.refund(c, args[a + 4], args[a + 1], args[a + 2], argument)
    c.reset = c.algorithm.wait(c, 0)
    r = r + 1
    reply[r] = c.used

  else -- SETTLE
    -- The receipt says how much of a Replica's running total has been charged, so
    -- a request that is repeated, late or out of order charges nothing twice.
    local STEPS, GRACE = 8, 10000000
    local c, receipt, quota, total = counts[keys[k]], keys[k + 1], args[a + 3], args[a + 4]
    local paid = math.max(argument, tonumber(call('GET', receipt) or 0))
    local n = math.min(total - paid, quota - c.used)
    if n > 0 then
      c.algorithm.charge(c, n, args[a + 1], args[a + 2])
      c.reset, paid = c.algorithm.wait(c, 0), paid + n
      call('SET', receipt, format('%d', paid), 'PX', lifetime(c.reset + GRACE))
    end
    reply[r + 1], reply[r + 2] = paid, c.used
    for step = 0, STEPS do
      local level = math.min(c.used - 1, floor(c.used * (STEPS - step) / STEPS))
      reply[r + 3 + step] = c.algorithm.wait(c, math.max(level, 0))
    end
    r = r + 3 + STEPS
  end

  a, k = a + 5 * entries, k + (op == SETTLE and 2 or entries)
end

for key, c in pairs(counts) do
  if c.reset then
    c.algorithm.save(c, key)
  end
end
return reply
