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
