-- Serves the batch: loads the values that each request names, has reserve.lua decide, and adds to
-- the reply. That has the time, and then for each request a length and so many numbers. A length
-- of -n means that the request's n-th key holds something foreign, and that it changed nothing.

-- Returns the reservation for a request whose keys come after KEYS[before], and how many they are.
-- If one is foreign, it returns which as well.
local function loadAll(req, before)
  local r = {req = req, accounts = {}, pauses = {}, paused = 0, behind = false, booked = 0, runs = {}}
  local keys, foreign = 0, nil
  local function loadNext(how, ...)
    keys = keys + 1
    local value = how(KEYS[before + keys], ...)
    foreign = foreign or not value and keys
    return value
  end
  for i, limit in ipairs(req.limits) do
    r.accounts[i] = {limit = limit, count = loadNext(loadCount, limit), wait = 0, reset = 0}
  end
  for _, a in ipairs(req.notes and r.accounts or NONE) do
    a.notes = loadNext(load, notesKind)
  end
  for i in ipairs(req.levels or NONE) do
    r.pauses[i] = loadNext(load, i == req.line and lineKind or pauseKind)
  end
  return r, keys, foreign
end

-- The function decode in wire.go reads this.
local function answer(r)
  put(3 * #r.accounts + 2 + #r.runs)
  for _, a in ipairs(r.accounts) do
    put(a.count.used)
    put(a.wait)
    put(a.reset)
  end
  put(r.paused)
  put(r.behind and 1 or 0)
  for _, number in ipairs(r.runs) do
    put(number)
  end
end

local decoded, before = {}, served + 1
for i = served + 1, requests do
  local which = byte(batch, 2 * i - 1)
  decoded[which] = decoded[which] or decode(ARGV[which])
  local r, keys, foreign = loadAll(decoded[which], before)
  if foreign then
    put(-foreign)
  else
    reserve(r)
    answer(r)
  end
  before = before + keys
end
saveAll()
return reply
