-- Serves a batch of requests. ARGV[1] is one JSON array that holds, for each
-- request, its operation, its number of entries, and five numbers an entry:
-- algorithm, rate, per and two that depend on the operation. Each entry has its
-- count's key in KEYS. See request.go for the operations and their replies.
--
-- Each count is read once and written once, however many requests name it.

local TAKE, PEEK, REFUND, SETTLE = 1, 2, 3, 4
local STEPS, RECEIPT_GRACE = 8, 10000000

local args, reply, replied = decode(ARGV[1]), {now}, 1
local made, counts, opened = {}, {}, {}

-- Returns nothing if the key holds something else, which fails only its requests.
local function open(key, kind)
  local algorithm = made[kind] or algorithms[kind]()
  made[kind] = algorithm
  local ok, c = pcall(algorithm.load, key)
  if ok then
    c.algorithm, counts[key], opened[#opened + 1] = algorithm, c, key
    return c
  end
end

local function wait(c, level)
  return c.used > level and c.algorithm.wait(c, level) or 0
end

-- Each operation gets the index in args of its first entry, and that in KEYS.

local function take(a, k, entries, allowed)
  for i = 0, entries - 1 do
    allowed = allowed and counts[KEYS[k + i]].used <= args[a + 5 * i + 3]
  end
  for i = 0, allowed and entries - 1 or -1 do
    local c, e = counts[KEYS[k + i]], a + 5 * i
    if args[e + 4] > 0 then
      c.algorithm.charge(c, args[e + 4], args[e + 1], args[e + 2])
      c.dirty = true
    end
  end
  for i = 0, entries - 1 do
    local c = counts[KEYS[k + i]]
    reply[replied + 1] = c.used
    reply[replied + 2] = allowed and 0 or wait(c, args[a + 5 * i + 3])
    reply[replied + 3] = wait(c, 0)
    replied = replied + 3
  end
end

-- The receipt says how much of a replica's running total has been charged, so a
-- request that is repeated, late or out of order charges nothing twice.
local function settle(c, receipt, rate, per, quota, total, paid)
  paid = math.max(paid, tonumber(call('GET', receipt) or 0))
  local n = math.min(total - paid, quota - c.used)
  if n > 0 then
    c.algorithm.charge(c, n, rate, per)
    c.dirty, paid = true, paid + n
    call('SET', receipt, format('%d', paid), 'PX', lifetime(wait(c, 0) + RECEIPT_GRACE))
  end
  reply[replied + 1], reply[replied + 2] = paid, c.used
  for step = 0, STEPS do
    reply[replied + 3 + step] = wait(c, math.max(math.min(c.used - 1, floor(c.used * (STEPS - step) / STEPS)), 0))
  end
  replied = replied + 3 + STEPS
end

local a, k = 1, 1
while args[a] do
  local op, entries, unreadable = args[a], args[a + 1], nil
  a = a + 2
  for i = 0, entries - 1 do
    local key = KEYS[k + i]
    if not (counts[key] or open(key, args[a + 5 * i])) then
      unreadable = i
    end
  end

  if unreadable then
    replied = replied + 1
    reply[replied] = -1 - unreadable
  elseif op == TAKE or op == PEEK then
    take(a, k, entries, op == TAKE)
  elseif op == REFUND then
    local c = counts[KEYS[k]]
    c.algorithm.refund(c, args[a + 4], args[a + 1], args[a + 2], args[a + 3])
    c.dirty, replied = true, replied + 1
    reply[replied] = c.used
  else
    settle(counts[KEYS[k]], KEYS[k + 1], args[a + 1], args[a + 2], args[a + 3], args[a + 4], args[a + 5])
  end

  a, k = a + 5 * entries, k + entries
  if op == SETTLE then -- it has one more of each
    a, k = a + 1, k + 1
  end
end

for _, key in ipairs(opened) do
  local c = counts[key]
  if c.dirty then
    c.algorithm.save(c, key)
  end
end
return reply
