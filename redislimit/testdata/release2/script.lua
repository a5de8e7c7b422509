-- The script is this file, fast.lua, the algorithms, and main.lua with the operations in it.
--
-- Times are microseconds on the server's clock. Numbers are whole, and exact below
-- 2^53, but only '%d' prints all their digits. In Redis they are floats. In Lua 5.4
-- they may be integers, which wrap at 2^63, so a product that can be that large has
-- 0.0 added to a factor. Whatever comes of a division goes through floor.

local call, format, decode, floor = redis.call, string.format, cjson.decode, math.floor

local clock = call('TIME')
local now = clock[1] * 1000000 + clock[2]

-- The milliseconds for which to keep a key that matters for wait microseconds.
local function lifetime(wait)
  return format('%d', floor(wait / 1000) + 2)
end

-- An algorithm keeps a count of the tokens in use, as in package meter. Redis
-- makes every function anew on each run, so an algorithm is made only if a request
-- needs it. It has these functions:
--
--   load(key)                   the count as of now, with its field used
--   wait(c, level)              the time until at most level are in use
--   charge(c, n, rate, per)     puts n more in use. A window also takes the time of
--                               the charge and a number of segments, if not now and 10
--   refund(c, n, rate, per, at) undoes as much of a charge as is surely safe
--   save(c, key)                writes the count, to expire after c.reset
-- The fast path, for the commonest batch: one that begins with plain takes, each from
-- one token bucket. It does what take.lua and bucket.lua would, in half the time, since
-- it makes no function or table. It leaves to them the first key that is out of the
-- ordinary, and all that follows: another rate, a date in the future, a huge product.

local keys, k = KEYS, 0 -- k keys are done
local reply, r = {now, 0, 0, 0, 0, 0}, 1 -- growing a table is dear, so it has room for a lone claim
do
  local match = string.match
  local terms, rate, per, level, cost, requests, merged = match(ARGV[1] or '', '^%[1,((%d+),(%d+)),(%d+),([1-9]%d*),0,1,(%d+),(%d+)%]')
  if terms then
    rate, per, level, cost, merged = rate + 0.0, per + 0.0, level + 0, cost + 0, merged + 0
  end
  for i = 1, tonumber(requests or 0) do
    local used, part, ok, value = 0, 0, pcall(call, 'GET', keys[i])
    if value then
      local at, rest
      used, part, at, rest = match(ok and value or '', '^%[(%d+),(%d+),(%d+),(.*)%]$')
      local elapsed = rest == terms and now - at or -1
      if elapsed < 0 or elapsed * rate >= 2^51 then
        break
      end
      local progress = part + elapsed * rate
      local back = floor(progress / per)
      used, part = used - back, progress - back * per
      if used <= 0 then
        used, part = 0, 0
      end
    end
    local granted = merged
    if level - used < (merged - 1) * cost then
      granted = level < used and 0 or floor((level - used) / cost) + 1
    end
    used = used + granted * cost
    if used * per >= 2^52 then
      break
    end
    local reset = floor((used * per - part - 1) / rate) + 1
    if granted > 0 then
      call('SET', keys[i], format('[%d,%d,%d,%s]', used, part, now, terms), 'PX', lifetime(reset))
    end
    reply[r + 1] = 4
    reply[r + 2] = granted
    reply[r + 3] = used
    reply[r + 4] = granted == merged and 0 or floor(((used - level) * per - part - 1) / rate) + 1
    reply[r + 5] = reset
    k, r = i, r + 5
  end
  if k == #keys then
    return reply
  end
end

-- A token bucket is the string [used,part,at,rate,per]. Progress toward the next
-- token's return is part out of per, and grows by rate each microsecond after at.

local function bucket()
  -- The quotient and remainder of (a*b + c) / d, for operands below 2^52.
  local function muldiv(a, b, c, d)
    if (a + 0.0) * b + c < 2^53 then
      local rem = (a * b + c) % d
      return floor((a * b + c - rem) / d), rem
    end
    -- Long multiplication, with every term held as its quotient and remainder. A
    -- quotient past 2^53 is inexact, but then it only has to stay large.
    local quo, rem, bquo, brem = floor(c / d), c % d, floor(b / d) + 0.0, b % d
    while a > 0 do
      if a % 2 == 1 then
        quo, rem = quo + bquo + floor((rem + brem) / d), (rem + brem) % d
      end
      a, bquo, brem = floor(a / 2), 2 * bquo + floor(2 * brem / d), 2 * brem % d
    end
    return floor(math.min(quo, 2^53)), rem
  end

  local function release(c, tokens, part)
    if tokens < c.used then
      c.used, c.part = c.used - tokens, part
    else
      c.used, c.part = 0, 0
    end
  end

  local function load(key)
    local s = decode(call('GET', key) or '[0,0,0,1,1]')
    -- Adding 0 fails here, and not in the middle of a batch, if one is no number.
    local c = {used = s[1] + 0, part = s[2] + 0, at = s[3], rate = s[4] + 0, per = s[5] + 0, algorithm = false, reset = false}
    if now > c.at then -- the clock may have stepped back
      release(c, muldiv(now - c.at, c.rate, c.part, c.per))
      c.at = now
    end
    return c
  end

  local function wait(c, level)
    if c.used <= level then
      return 0
    end
    local short = muldiv(c.used - level - 1, c.per, c.per - c.part - 1, c.rate)
    short = short + (c.at - now)
    return short < 9e15 and short + 1 or 9000000000000000 -- about as much as a time.Duration holds
  end

  local function charge(c, n, rate, per)
    if per ~= c.per and c.part > 0 then
      c.part = muldiv(c.part, per, 0, c.per)
    end
    c.used, c.rate, c.per = c.used + n, rate, per
  end

  -- This is for a take, which leaves no history. Tokens that have come back since, or
  -- will by the time upTo, may be its own, so they are taken off. If the rate has
  -- changed, their number is unknown.
  --
  -- Progress of under a tenth of a token stays. Takes that are cancelled together would
  -- each take off the same progress, and leave a slow limit a whole token short.
  local function refund(c, n, rate, per, at, upTo)
    local back, part = muldiv(math.max(c.at, upTo or 0, at) - at, rate, 0, per)
    if back < n and c.rate == rate and c.per == per then
      local oneMore = part > c.part
      release(c, n - back - (oneMore and 1 or 0), (oneMore or part >= per / 10) and (c.part - part) % per or c.part)
    end
  end

  local function save(c, key)
    if c.used == 0 then
      return call('DEL', key)
    end
    call('SET', key, format('[%d,%d,%d,%d,%d]', c.used, c.part, c.at, c.rate, c.per), 'PX', lifetime(c.reset))
  end

  return {load = load, wait = wait, charge = charge, refund = refund, save = save, muldiv = muldiv}
end
-- A fixed or sliding window is the string [back,n,back,n,...]: its marks, oldest
-- first, each the time at which n tokens come back. A fixed window has one mark,
-- or two with a margin. A sliding window has one for each segment of its period.

local function window(fixed)
  local function back(at, per)
    return fixed and at - at % per + per or at + per
  end

  local function load(key)
    local stored, marks, used = decode(call('GET', key) or '[]'), {}, 0
    for i = 1, #stored, 2 do
      if stored[i] > now and stored[i + 1] > 0 then
        marks[#marks + 1] = stored[i]
        marks[#marks + 1] = stored[i + 1]
        used = used + stored[i + 1]
      end
    end
    return {used = used, marks = marks, algorithm = false, reset = false} -- made at its full size
  end

  local function wait(c, level)
    local marks, left = c.marks, 0
    for i = #marks, 2, -2 do
      left = left + marks[i]
      if left > level then
        return marks[i - 1] - now
      end
    end
    return 0
  end

  local function charge(c, n, _, per, at, segments)
    local marks, due = c.marks, back(at or now, per)
    local last, width = #marks, math.max(floor(per / (segments or 10)), 1)
    if last == 0 or marks[last - 1] < (fixed and due or due - due % width) then
      marks[last + 1], marks[last + 2] = due, n
    else
      marks[last - 1], marks[last] = math.max(marks[last - 1], due), marks[last] + n
    end
    c.used = c.used + n
  end

  local function refund(c, n, _, per, at)
    local marks, due = c.marks, back(at, per)
    for i = 1, due > now and #marks or 0, 2 do
      if marks[i] >= due then
        n = math.min(n, marks[i + 1])
        marks[i + 1], c.used = marks[i + 1] - n, c.used - n
        if marks[i + 1] == 0 then
          table.remove(marks, i)
          table.remove(marks, i)
        end
        return
      end
    end
  end

  local function save(c, key)
    if c.used == 0 then
      return call('DEL', key)
    end
    local text = format('[%d' .. string.rep(',%d', #c.marks - 1) .. ']', unpack(c.marks))
    call('SET', key, text, 'PX', lifetime(c.reset))
  end

  return {load = load, wait = wait, charge = charge, refund = refund, save = save}
end
-- A sliding log is a sorted set of marks [back,n,total], scored by back: the time
-- at which n tokens come back. No two have the same back. Total is the sum of n
-- up to that mark, modulo 2^52, so the tokens in use follow from the two ends.

local function log()
  local BACK, N, TOTAL, MODULUS = 1, 2, 3, 4503599627370496
  local present = format('%d', now)

  local function member(mark)
    return format('[%d,%d,%d]', mark[BACK], mark[N], mark[TOTAL])
  end

  local function add(key, mark)
    call('ZADD', key, format('%d', mark[BACK]), member(mark))
  end

  local function at(key, rank)
    return decode(call('ZRANGE', key, rank, rank)[1])
  end

  local function after(c, mark)
    return (c.last[TOTAL] - mark[TOTAL]) % MODULUS
  end

  -- The latest charges are fresh: they are written as one mark, as late as can be.
  local function read(c)
    local first = call('ZRANGEBYSCORE', c.key, '(' .. present, '+inf', 'LIMIT', '0', '1')[1]
    c.first, c.last, c.used = false, false, c.fresh
    if first then
      c.first, c.last = decode(first), at(c.key, '-1')
      c.used = c.fresh + c.first[N] + after(c, c.first)
    end
    return c
  end

  local function load(key)
    return read({key = key, fresh = 0})
  end

  local function wait(c, level)
    if c.used <= level then
      return 0
    end
    level = level - c.fresh
    if level < 0 then
      return c.due - now
    elseif level < c.last[N] then
      return c.last[BACK] - now
    elseif level >= after(c, c.first) then
      return c.first[BACK] - now
    end
    -- Ranks from the end. Each mark holds a token, so the answer is no further
    -- back than level+1, and exactly there if every cost was 1.
    local lo, hi = -math.min(level + 1, call('ZCARD', c.key)), -1
    local found, rank = c.last, lo
    while lo < hi do
      local mark = at(c.key, format('%d', rank))
      if after(c, mark) <= level then
        found, hi = mark, rank
      else
        lo = rank + 1
      end
      rank = floor((lo + hi) / 2)
    end
    return found[BACK] - now
  end

  -- ZADD comes first: a server that is out of memory refuses only a first write.
  local function writeFresh(c)
    if c.fresh == 0 then
      return
    end
    local last = c.last
    local joins = last and last[BACK] == c.due
    c.last = {c.due, c.fresh + (joins and last[N] or 0), (c.fresh + (last and last[TOTAL] or 0)) % MODULUS}
    add(c.key, c.last)
    if joins then
      call('ZREM', c.key, member(last))
    end
    if not c.written then
      call('ZREMRANGEBYSCORE', c.key, '-inf', present)
    end
    call('PEXPIRE', c.key, lifetime(c.due - now))
    c.first, c.fresh, c.written = c.first and c.first[BACK] < c.due and c.first or c.last, 0, true
  end

  local function charge(c, n, _, per, charged)
    local due = math.max((charged or now) + per, c.fresh > 0 and c.due or c.last and c.last[BACK] or 0)
    if due ~= c.due then
      writeFresh(c)
    end
    c.used, c.fresh, c.due = c.used + n, c.fresh + n, due
  end

  -- The totals of the later marks change too, so it costs in proportion to them.
  local function refund(c, n, _, per, charged)
    writeFresh(c)
    local tail = charged + per > now and call('ZRANGEBYSCORE', c.key, format('%d', charged + per), '+inf') or {}
    for i, old in ipairs(tail) do
      local mark = decode(old)
      if i == 1 then
        n = math.min(n, mark[N])
        mark[N] = mark[N] - n
      end
      mark[TOTAL] = (mark[TOTAL] - n) % MODULUS
      if mark[N] > 0 then
        add(c.key, mark)
      end
      call('ZREM', c.key, old)
    end
    read(c)
  end

  return {load = load, wait = wait, charge = charge, refund = refund, save = writeFresh}
end
-- Serves a batch of requests, as package link encodes them. Each count is read once
-- and written once, however many requests name it.

local BUCKET, FIXED, LOG = 1, 2, 4 -- as sluice.Algorithm; 3 is the sliding window
local algorithms, counts = {}, {}

-- Returns the count under a key. Whoever changes it sets its field reset, to the
-- time until none of it is in use, and it is then saved when the batch ends.
local function count(key, kind)
  local c = counts[key]
  if not c then
    local algorithm = algorithms[kind] or kind == BUCKET and bucket() or kind == LOG and log() or window(kind == FIXED)
    c = algorithm.load(key)
    algorithms[kind], c.algorithm, counts[key] = algorithm, algorithm, c
  end
  return c
end

-- Serves a request whose keys are keys[k+1] to keys[k+width], on behalf of so many
-- merged callers. An operation writes its reply from reply[r+1] on, and returns the
-- index of the last number. An error, as from a key that holds something else, fails
-- this request alone, so an operation reads all that it needs before it changes any.
local function serve(op, args, k, width, merged, r)
  if op == 0 then
-- Charges every count or none, for as many of the merged callers as fit.
--   Arguments, for each key: algorithm, rate, per, the level that the count must not
--   be above, and the cost.
--   Reply: how many callers fit; then for each key the tokens in use, the wait for
--   one more caller if any was refused, and the wait until none is in use.
local granted = merged
for i = 1, width do
  local room, cost = args[5 * i - 1] - count(keys[k + i], args[5 * i - 4]).used, args[5 * i]
  if room < 0 then
    granted = 0
  elseif room < (granted - 1) * cost then
    granted = floor(room / cost) + 1
  end
end
for i = 1, granted > 0 and width or 0 do
  if args[5 * i] > 0 then
    local c = counts[keys[k + i]]
    c.algorithm.charge(c, granted * args[5 * i], args[5 * i - 3], args[5 * i - 2])
    c.reset = c.algorithm.wait(c, 0)
  end
end
reply[r + 1] = granted
for i = 1, width do
  local c = counts[keys[k + i]]
  reply[r + 3 * i - 1] = c.used
  reply[r + 3 * i] = granted == merged and 0 or c.algorithm.wait(c, args[5 * i - 1])
  reply[r + 3 * i + 1] = c.reset or c.algorithm.wait(c, 0)
end
return r + 3 * width + 1
end
if op == 1 then
-- Charges as much as fits of what a Replica owes. The receipt says how much of its
-- running total has been charged, so a request that is repeated, late or out of order
-- charges nothing twice.
--   Arguments: algorithm, rate, per, the most that may be in use, the running total,
--   and how much of that is known to be paid.
--   Reply: how much is paid, the tokens in use, and the waits until the first of them
--   is back and then each eighth.
local STEPS, GRACE = 8, 10000000
local c, receipt = count(keys[k + 1], args[1]), width > 1 and keys[k + 2]
local paid = math.max(args[6], tonumber(receipt and call('GET', receipt) or 0))
local n = math.min(args[5] - paid, args[4] - c.used)
if n > 0 then
  c.algorithm.charge(c, n, args[2], args[3])
  paid = paid + n
  local reset = c.algorithm.wait(c, 0)
  if receipt then
    call('SET', receipt, format('%d', paid), 'PX', lifetime(reset + GRACE))
  end
  c.reset = reset
end
reply[r + 1], reply[r + 2] = paid, c.used
for step = 0, STEPS do
  local level = math.min(c.used - 1, floor(c.used * (STEPS - step) / STEPS))
  reply[r + 3 + step] = c.algorithm.wait(c, math.max(level, 0))
end
return r + 3 + STEPS
end
-- A key's line holds what waiting and corrections need besides the counts. This file
-- mirrors Line and account in package limit, which explain the rules. It is part of
-- the operations that use it. A line is the string
--
--   [serial, pause, places, histories, applied]
--   a place:    [owner, tier, askBy, expires, id, cost, id, cost, ...]
--   a history:  [[id, since, end, rate, per, last, furthest], [serial, refill, ...], [end, length, ...]]
--   an applied: [owner, seq, expires]
--
-- An id is a hash of a count's name. An account is a count and its history. Its limit
-- has the fields kind, rate, per and margin. furthest is the greatest that last has
-- been; only refund.lua needs it.
local SEGMENTS, MAX_LOWS, MAX_GAPS, MAX_USED = 40, 128, 32, 4000000000000000
local min, max = math.min, math.max

local function encode(numbers)
  return #numbers == 0 and '[]' or format('[%d' .. string.rep(',%d', #numbers - 1) .. ']', unpack(numbers))
end

-- Returns the line under a key, less what has expired. With no key, as while a slot
-- moves, it is empty and is not saved.
local function loadLine(key)
  local s = decode(key and call('GET', key) or '[0,0,[],[],[]]')
  local line = {key = key, serial = max(s[1], now), pause = s[2] + 0, places = {}, accounts = {}, applied = {}}
  for _, p in ipairs(s[3]) do
    line.places[#line.places + 1] = p[4] > now and p or nil
  end
  for _, h in ipairs(s[4]) do
    local f = h[1]
    if f[3] > now then
      line.accounts[f[1]] = {id = f[1], since = f[2], ends = f[3], rate = f[4], per = f[5], last = f[6], furthest = f[7],
        lows = h[2], gaps = h[3]}
    end
  end
  for _, a in ipairs(s[5]) do
    line.applied[#line.applied + 1] = a[3] > now and a or nil
  end
  return line
end

-- Writes the line, and marks the counts that changed to be written too.
local function saveLine(line)
  local ends, places, histories, applied = max(line.pause, line.serial), {}, {}, {}
  for i, p in ipairs(line.places) do
    places[i], ends = encode(p), max(ends, p[4])
  end
  for i, a in ipairs(line.applied) do
    applied[i], ends = encode(a), max(ends, a[3])
  end
  for _, a in pairs(line.accounts) do
    if a.ends > now then
      local fields = encode({a.id, a.since, a.ends, a.rate, a.per, a.last, a.furthest})
      histories[#histories + 1], ends = format('[%s,%s,%s]', fields, encode(a.lows), encode(a.gaps)), max(ends, a.ends)
    end
  end
  if line.key then
    local text = format('[%d,%d,[%s],[%s],[%s]]', line.serial, line.pause,
      table.concat(places, ','), table.concat(histories, ','), table.concat(applied, ','))
    call('SET', line.key, text, 'PX', lifetime(ends - now))
  end
  for _, a in pairs(line.accounts) do
    if a.changed then
      a.c.reset = a.c.algorithm.wait(a.c, 0)
    end
  end
end

local function account(line, id, c)
  local a = line.accounts[id] or {id = id, since = 0, ends = 0, rate = 0, per = 0, last = 0, furthest = 0, lows = {}, gaps = {}}
  line.accounts[id], a.c = a, c
  return a
end

local function endOf(c)
  return now + c.algorithm.wait(c, 0)
end

local function noteLow(a, serial, refill)
  local lows = a.lows
  refill = max(refill, 0)
  while #lows > 0 and lows[#lows] >= refill do
    lows[#lows] = nil
    lows[#lows] = nil
  end
  if #lows == 2 * MAX_LOWS then
    local step, kept = floor(2 * lows[#lows] / MAX_LOWS), {lows[1], lows[2]}
    for i = 3, #lows, 2 do
      if lows[i + 1] - kept[#kept] <= step then
        kept[#kept - 1] = lows[i]
      else
        kept[#kept + 1] = lows[i]
        kept[#kept + 1] = lows[i + 1]
      end
    end
    a.lows, lows = kept, kept
  end
  lows[#lows + 1] = serial
  lows[#lows + 1] = refill
end

local function catchUp(a, serial)
  local c = a.c
  if c.rate ~= a.rate or c.per ~= a.per then
    noteLow(a, serial, 0)
  elseif endOf(c) ~= a.ends then
    noteLow(a, serial, min(endOf(c), a.ends) - now - 1)
  end
end

local function adopt(a, l, latest)
  local c = a.c
  if l.kind ~= BUCKET or c.rate == l.rate and c.per == l.per and a.rate == l.rate and a.per == l.per then
    return
  end
  catchUp(a, latest)
  local muldiv, lows = c.algorithm.muldiv, a.lows
  for i = 2, #lows, 2 do
    lows[i] = muldiv(muldiv(lows[i], c.rate, 0, c.per), l.per, 0, l.rate)
  end
  c.algorithm.charge(c, 0, l.rate, l.per)
  a.rate, a.per, a.ends, a.gaps, a.changed = l.rate, l.per, endOf(c), {}, a.changed or c.used > 0
end

local function delay(a, ends)
  local c, gaps = a.c, a.gaps
  if c.used == 0 then
    c.at, a.gaps = ends, {}
    return
  end
  local length = ends - c.algorithm.muldiv(c.used - 1, c.per, c.per - c.part, c.rate) - c.at
  if length == 0 then
    return
  end
  c.at = c.at + length
  while #gaps > 0 and (gaps[1] <= now or #gaps == 2 * MAX_GAPS) do
    table.remove(gaps, 1)
    table.remove(gaps, 1)
  end
  gaps[#gaps + 1] = endOf(c)
  gaps[#gaps + 1] = length
end

local function charge(a, l, serial, start, n)
  local c, from = a.c, start + l.margin
  if l.kind == BUCKET then
    local ends = a.changed and a.ends or endOf(c) -- only a Take can have outdated it
    if from ~= a.last or ends ~= a.ends then
      noteLow(a, serial - 1, min(ends, a.ends) - from - 1)
    end
    if ends < from or ends == from and floor(c.per / 1000) >= c.rate then
      delay(a, from)
    end
  end
  c.algorithm.charge(c, max(min(n, MAX_USED - c.used), 1), l.rate, l.per, from, SEGMENTS)
  a.since, a.ends, a.changed = a.since > 0 and a.since or serial, endOf(c), true
  a.last, a.furthest = from, max(a.furthest, from)
end

local function refundBucket(a, serial, n, latest)
  local c, muldiv = a.c, a.c.algorithm.muldiv
  catchUp(a, latest)
  local lows, later = a.lows, {}
  while #lows > 0 and lows[#lows - 1] >= serial do -- later is in reverse
    later[#later + 1] = table.remove(lows)
    later[#later + 1] = table.remove(lows)
  end
  n = min(n, c.used)
  local refill, part = muldiv(n, c.per, c.rate - 1, c.rate), c.part
  if #later > 0 and later[#later - 1] < refill then
    refill = later[#later - 1]
    n, part = muldiv(refill, c.rate, c.part, c.per)
  end
  c.used, c.part = c.used - n, part
  if c.used <= 0 then
    c.used, c.part, c.at = 0, 0, now
  end
  for i = #later, 2, -2 do
    noteLow(a, later[i], later[i - 1] - refill)
  end
  local gaps = a.gaps
  while #gaps > 0 and gaps[#gaps - 1] > endOf(c) do
    gaps[#gaps] = nil
    gaps[#gaps] = nil
  end
end

local function correct(line, a, l, serial, start, n)
  local c = a.c
  if n > 0 then
    if l.kind == BUCKET and c.used > 0 then
      l.rate, l.per = c.rate, c.per
    end
    adopt(a, l, line.serial)
    line.serial = line.serial + 1
    charge(a, l, line.serial, now, n)
  elseif n < 0 and c.used > 0 and a.since > 0 and serial >= a.since then
    if l.kind == BUCKET then
      refundBucket(a, serial, -n, line.serial)
    else
      c.algorithm.refund(c, -n, l.rate, l.per, start + l.margin)
    end
    a.ends, a.changed = endOf(c), true
  end
end
if op == 2 then
-- Forgets a count, and its history, so that its charges are not refunded out of later ones.
--   Keys: the count, and its line. Argument: its id.
local line = loadLine(width > 1 and keys[k + 2])
call('DEL', keys[k + 1])
counts[keys[k + 1]] = nil
if line.accounts[args[1]] then
  line.accounts[args[1]] = nil
  saveLine(line)
end
return r
end
if op == 3 then
-- Undoes a take, once. The receipt is kept for a minute, or until all that is in
-- use has come back, after which a repeat would find nothing of the charge.
--   Keys: the count; for a bucket, its line; and the receipt.
--   Arguments: algorithm, rate, per, the cost, the time of the charge, and a bucket's id.
local kind, rate, per, n, at, id = unpack(args, 1, 6)
local c, line = count(keys[k + 1], kind), loadLine(kind == BUCKET and keys[k + 2])
local a, ends = line.key and line.accounts[id], endOf(c)
local receipt = width > (line.key and 2 or 1) and keys[k + width]
if receipt and not call('SET', receipt, '', 'NX', 'PX', lifetime(min(ends - now, 60000000))) then
  return r
end
-- A call that is booked for later keeps its time, and counts on the refill until then.
c.algorithm.refund(c, n, rate, per, at, a and a.furthest)
c.reset = c.algorithm.wait(c, 0)

-- If the bucket was booked after the take, its history includes the tokens that have
-- just gone back. A booking must not get them back a second time.
if a and #a.lows > 0 and a.lows[#a.lows - 1] >= at then
  local refill = ends - endOf(c)
  for i = 2, #a.lows, 2 do
    a.lows[i] = max(a.lows[i] - refill, 0)
  end
  a.ends, a.gaps = a.ends - refill, {}
  saveLine(line)
end
return r
end
if op == 4 then
-- Charges every count or none, as take does, but so that book can refund them.
--   Keys: the counts, then the line of each.
--   Arguments, for each count: those of take; then for each, its id.
--   Reply: that of take; then for each count, the serial of its key's latest charge.
local n, lines, fits = floor((#args - 4) / 6), {}, true
for i = 1, n do
  fits = count(keys[k + i], args[5 * i - 4]).used <= args[5 * i - 1] and fits
  local key = n + i <= width and keys[k + n + i]
  lines[i] = key and lines[key] or loadLine(key)
  lines[key] = lines[i]
end
for i = 1, fits and n or 0 do
  local line, l = lines[i], {kind = args[5 * i - 4], rate = args[5 * i - 3], per = args[5 * i - 2], margin = 0}
  if args[5 * i] > 0 then
    local a = account(line, args[5 * n + i], counts[keys[k + i]])
    adopt(a, l, line.serial)
    line.serial = line.serial + 1
    charge(a, l, line.serial, now, args[5 * i])
    saveLine(line)
  end
end
reply[r + 1] = fits and 1 or 0
for i = 1, n do
  local c = counts[keys[k + i]]
  reply[r + 3 * i - 1], reply[r + 3 * i] = c.used, fits and 0 or c.algorithm.wait(c, args[5 * i - 1])
  reply[r + 3 * i + 1] = c.algorithm.wait(c, 0)
end
for i = 1, n do
  reply[r + 3 * n + 1 + i] = lines[i].serial
end
return r + 4 * n + 1
end
if op == 5 then
-- Carries out a booking.Request, as Line.Book in package limit does.
--   Keys: the counts, those of the limits first; then the line.
--   Arguments: owner, seq, pause, horizon, tier, probe, and how many counts, limits,
--   corrections and calls there are. Then for each
--     count:      its id and algorithm
--     limit:      rate, per, margin, quota, headroom
--     correction: rate, per, margin, which count, serial, start, n
--     call:       times, and a cost for each limit
--   Reply: what is left of the pause, the wait, and when to ask again; for each limit
--   the tokens in use, its wait and its reset; for each grant its times, wait and serial.
local MIN_LEASE, MAX_LEASE, RENEW, RETRY_FOR = 200000, 2000000, 1000000, 120000000
local REACH, MAX_GRANTS, NEVER = 3, 4096, 9007199254740992
local owner, seq, pause, horizon, tier, probe, nCounts, nLimits, nCorrections, nCalls = unpack(args, 1, 10)
local firstLimit = 11 + 2 * nCounts
local firstCorrection = firstLimit + 5 * nLimits
local firstCall = firstCorrection + 7 * nCorrections

local line, accounts, limits, byID = loadLine(width > nCounts and keys[k + width]), {}, {}, {}
for i = 1, nCounts do
  accounts[i] = account(line, args[9 + 2 * i], count(keys[k + i], args[10 + 2 * i]))
end

local function isNews()
  local mine
  for _, a in ipairs(line.applied) do
    mine = a[1] == owner and a or mine
  end
  if mine and mine[2] >= seq then
    return false
  elseif mine then
    mine[2], mine[3] = seq, now + RETRY_FOR
  elseif owner > 0 then
    line.applied[#line.applied + 1] = {owner, seq, now + RETRY_FOR}
  end
  return true
end

if (nCorrections > 0 or pause > 0) and isNews() then
  for e = firstCorrection, firstCall - 1, 7 do
    local l = {kind = args[10 + 2 * args[e + 3]], rate = args[e], per = args[e + 1], margin = args[e + 2]}
    correct(line, accounts[args[e + 3]], l, args[e + 4], args[e + 5], args[e + 6])
  end
  line.pause = max(line.pause, now + pause)
end

for i = 1, nLimits do
  local e = firstLimit + 5 * (i - 1)
  local l = {kind = args[10 + 2 * i], rate = args[e], per = args[e + 1], margin = args[e + 2],
    quota = args[e + 3], headroom = args[e + 4], ahead = 0, wait = 0}
  limits[i], byID[accounts[i].id] = l, l
  adopt(accounts[i], l, line.serial)
end

-- Add up the places ahead of the owner's own.
local places, mine, overdue = {}, nil, 0
for _, p in ipairs(line.places) do
  if p[1] ~= owner or p[2] == tier then
    places[#places + 1] = p
  end
  if p[1] == owner then
    mine = p[2] == tier and #places or nil
  elseif p[2] < tier or p[2] == tier and not mine then
    overdue = max(overdue, now - p[3])
    for j = 5, #p, 2 do
      local l = byID[p[j]]
      if l then
        l.ahead = min(l.ahead + p[j + 1], MAX_USED)
      end
    end
  end
end
line.places = places

-- Whether a place ahead wants a count that the call at args[e] needs too.
local function isBehind(e)
  for i, l in ipairs(limits) do
    if args[e + i] > 0 and l.ahead > 0 then
      return true
    end
  end
  return false
end

-- The wait until so many calls of one cost fit the i-th limit at once.
local function waitFor(i, cost, times)
  local l, a = limits[i], accounts[i]
  local c, level = a.c, max(l.quota - cost - l.headroom, 0)
  if cost == 0 then
    return 0
  elseif (times - 1.0) * cost > level then
    return NEVER
  end
  level = level - (times - 1) * cost - l.ahead
  if l.kind == BUCKET then
    local wait, gaps = c.algorithm.wait(c, level), a.gaps
    for j = wait > 0 and #gaps or 0, 2, -2 do
      if gaps[j - 1] < now + wait then
        break
      end
      wait = wait - gaps[j]
    end
    return max(wait, 0)
  elseif level >= 0 then
    return c.algorithm.wait(c, level)
  end
  local over = (-level - 1) % l.quota
  local at = now + c.algorithm.wait(c, l.quota - 1 - over)
  at = l.kind == FIXED and at - at % l.per or at
  return floor(min(at - now + (floor((-level - 1 - over) / l.quota) + 1.0) * l.per, NEVER))
end

-- Charges calls until one does not fit, and returns the index of the reply's last number.
local firstGrant = r + 3 + 3 * nLimits
local function grant()
  local g, start, reach = firstGrant, max(line.pause - now, 0), REACH * horizon
  for e = firstCall, firstCall + nCalls * (nLimits + 1) - 1, nLimits + 1 do
    local first, behind, left, batch = g, isBehind(e), args[e], 1
    while left > 0 do
      local wait = start
      for i = 1, nLimits do
        wait = max(wait, waitFor(i, args[e + i], batch))
      end
      local joins = g > first and wait == start
      if batch > 1 and wait > start then
        batch = 1
      elseif wait > reach or wait > 0 and behind or not joins and g - firstGrant == 3 * MAX_GRANTS then
        return g
      else
        line.serial = line.serial + 1
        for i = 1, nLimits do
          if args[e + i] > 0 then
            charge(accounts[i], limits[i], line.serial, now + wait, args[e + i] * batch)
          end
        end
        if g == firstGrant then
          reach = max(horizon, wait + floor(horizon / 2))
        end
        if not joins then
          reply[g + 1], reply[g + 2], g = 0, wait, g + 3
        end
        reply[g - 2], reply[g], left = reply[g - 2] + batch, line.serial, left - batch
        start, batch = wait, min(joins and 2 * batch or batch, left)
      end
    end
  end
  return g
end

for i = r + 1, firstGrant do -- a table that is filled in order stays an array
  reply[i] = 0
end
local last, paused = grant(), max(line.pause - now, 0)
reply[r + 1] = paused
if last > firstGrant and probe > 0 then
  line.pause = now + reply[firstGrant + 2] + probe
end
if nCalls > 0 and last == firstGrant then
  local wait, place = paused, {owner, tier, 0, 0}
  for i, l in ipairs(limits) do
    l.wait = waitFor(i, args[firstCall + i], 1)
    wait, place[3 + 2 * i], place[4 + 2 * i] = max(wait, l.wait), accounts[i].id, args[firstCall + i]
  end
  local retry = wait - (REACH - 1) * horizon
  if isBehind(firstCall) then
    retry = max(retry, min(floor(horizon / 4), wait), floor(overdue / 4), 1000)
  end
  retry = min(retry, RENEW)
  local lease = mine and places[mine][4] - places[mine][3] or MIN_LEASE + horizon
  reply[r + 2], reply[r + 3] = wait, retry
  place[3], place[4] = now + retry, now + retry + min(lease + retry, MAX_LEASE + horizon)
  if owner > 0 then
    places[mine or #places + 1] = place
  end
elseif mine then
  table.remove(places, mine)
end
for i, l in ipairs(limits) do
  local c = accounts[i].c
  reply[r + 3 * i + 1], reply[r + 3 * i + 2], reply[r + 3 * i + 3] = c.used, l.wait, c.algorithm.wait(c, 0)
end
saveLine(line)
return last
end

end

for i = 1, #ARGV do
  local args = decode(ARGV[i])
  local n = #args
  local op, width, merged = args[n - 3], args[n - 2], args[n]
  for _ = i == 1 and k + 1 or 1, args[n - 1] do -- after those that the fast path served
    r = r + 1
    reply[r] = 0
    local ok, last = pcall(serve, op, args, k, width, merged, r)
    if ok then
      reply[r], r = last - r, last
    else
      local text = type(last) == 'table' and last.err or tostring(last)
      reply[r] = -#text
      for j = 1, #text do
        reply[r + j] = string.byte(text, j)
      end
      r = r + #text
    end
    k = k + width
  end
end

for key, c in pairs(counts) do
  if c.reset then
    c.algorithm.save(c, key)
  end
end
return reply
