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
