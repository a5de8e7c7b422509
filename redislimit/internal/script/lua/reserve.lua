-- Carries out one request. This file is internal/limit/reserve.go, function for function. The
-- reasons are given there. A reservation r has these fields:
--
--   req       the request, as wire.go describes it. Several reservations may share it
--   accounts  one for each of its limits
--   pauses    one for each of its levels
--
-- It fills in paused, behind, booked and runs: pairs of a start, and how many calls have it.

local function stands(r)
  return r.req.waiter and not r.req.peek
end

local function ticket(r)
  return r.req.waiter.ticket or now
end

local function open(r)
  local waiter = r.req.waiter
  for _, a in ipairs(r.accounts) do
    if r.req.reset then
      Account.reset(a)
    end
    Account.open(a)
  end
  if stands(r) then
    for _, a in ipairs(r.accounts) do
      Account.adopt(a)
      if a.notes and a.notes.hold.waiter == waiter.id then
        a.notes:setHold(0, 0, 0, 0, 0)
      end
    end
  end
  if r.req.pause and r.pauses[1].ends < now + r.req.pause then
    r.pauses[1].ends, r.pauses[1].changed = now + r.req.pause, true
  end
  for _, pause in ipairs(r.pauses) do
    r.paused = max(r.paused, pause.ends - now)
  end
end

local function correct(r)
  for _, c in ipairs(r.req.corrections or NONE) do
    local a = r.accounts[c.limit + 1]
    if c.n > 0 then
      Account.charge(a, now, c.n)
    else
      Account.refund(a, c)
    end
  end
end

local function heldAhead(r, a)
  local waiter, hold = r.req.waiter, a.notes and a.notes.hold
  if not waiter or not hold then
    return 0
  elseif hold.expires <= now or hold.waiter == waiter.id then
    return 0
  elseif hold.tier ~= waiter.tier then
    return hold.tier < waiter.tier and hold.n or 0
  end
  local winsTie = waiter.ticket and waiter.id < hold.waiter
  if hold.ticket > ticket(r) or hold.ticket == ticket(r) and winsTie then
    return 0
  end
  return hold.n
end

-- Returns the most that may be in use for a call to pass, and the room that is held ahead of it.
local function levelFor(r, i, c)
  local a = r.accounts[i]
  local level = a.limit.quota - c.cost[i] - (c.urgent and 0 or a.limit.keep)
  return max(level, 0), heldAhead(r, a)
end

local function roomAt(r, i, c)
  if c.cost[i] == 0 then
    return now, false
  end
  local level, held = levelFor(r, i, c)
  local at = max(r.accounts[i].count:due(max(level - held, 0)), now)
  return at, held > 0 and (at > now or held > level)
end

local function judge(r, c, first)
  local due, behind = now, false
  for i, a in ipairs(r.accounts) do
    local at, blocked = roomAt(r, i, c)
    due, behind = max(due, at), behind or blocked
    if first then
      a.wait = at - now
    end
  end
  return due, behind
end

local function stuckAt(r, c)
  local level, latest = math.huge, now + r.req.maxWait
  for i, pause in ipairs(r.pauses) do
    if pause.ends > latest then
      level = min(level, r.req.levels[i])
    end
  end
  for i, a in ipairs(r.accounts) do
    local at, behind = roomAt(r, i, c)
    if behind or at > latest then
      level = min(level, a.limit.level)
    end
  end
  return level
end

local function refuse(r, c, behind)
  r.behind = behind
  if not stands(r) or not r.req.notes then
    return
  end
  local waiter, level = r.req.waiter, stuckAt(r, c)
  for i, a in ipairs(r.accounts) do
    if c.cost[i] > 0 and a.limit.level <= level and heldAhead(r, a) == 0 then
      a.notes:setHold(waiter.id, waiter.tier, ticket(r), now + waiter.lease, c.cost[i])
    end
  end
end

-- Go books calls one by one. Here that would hold up the server, so once a call has been charged,
-- as many more of it as there is room for now are charged together. This returns their number.
local function fitNow(r, c, most)
  for i, a in ipairs(r.accounts) do
    if c.cost[i] > 0 then
      local level, held = levelFor(r, i, c)
      local cost = 0 -- two limits may name one count
      for j, other in ipairs(r.accounts) do
        cost = cost + (other.count == a.count and c.cost[j] or 0)
      end
      most = min(most, floor((level - held - a.count.used) / cost) + 1)
    end
  end
  return max(most, 0)
end

local function charge(r, c, start, times)
  if times == 0 then
    return
  end
  for i, a in ipairs(r.accounts) do
    if c.cost[i] > 0 then
      Account.charge(a, start, c.cost[i] * times)
    end
  end
  local runs, last = r.runs, #r.runs
  if runs[last - 1] == start then
    runs[last] = runs[last] + times
  else
    runs[last + 1], runs[last + 2] = start, times
  end
  r.booked = r.booked + times
end

local function book(r)
  local req = r.req
  local start, latest = now + max(r.paused, req.delay or 0), now + req.maxWait
  for _, c in ipairs(req.calls or NONE) do
    local goal = r.booked + c.times
    while r.booked < goal do
      local first = r.booked == 0
      local due, behind = judge(r, c, first)
      start = max(start, due)
      if behind or start > latest or req.peek then
        return first and refuse(r, c, behind)
      end
      charge(r, c, start, 1)
      if due == now and r.booked < goal then
        charge(r, c, start, fitNow(r, c, goal - r.booked))
      end
      if first then
        latest = start + floor(req.maxWait / 2)
      end
    end
  end
end

local function close(r)
  for _, a in ipairs(r.accounts) do
    a.reset = a.count:due(0) - now
  end
end

local function reserve(r)
  open(r)
  correct(r)
  book(r)
  close(r)
end
