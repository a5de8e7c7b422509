-- Serves the batch: loads the values that each request names, has reserve.lua decide, and adds to
-- the reply. Each key is read once and written once, however many requests name it. So an error
-- such as OOM or READONLY comes before anything is charged, and fails the whole batch.

local kinds, values, loaded = {}, {}, {}
local COUNT_KINDS = {[BUCKET] = bucketKind, [FIXED] = windowKind, [SLIDING] = windowKind, [LOG] = logKind}
local k = served + 1 -- the last of the KEYS that has been used
local foreign -- the index of a key of this request that holds something else

-- Returns the value under the next key.
local function load(makeKind, limit)
  k = k + 1
  local key = KEYS[k]
  if not values[key] then
    kinds[makeKind] = kinds[makeKind] or makeKind()
    values[key] = kinds[makeKind].load(key, limit)
    loaded[#loaded + 1] = values[key]
  end
  if not values[key] then
    foreign = k
  end
  return values[key]
end

local function loadAll(req, callers)
  local r = {req = req, callers = callers, accounts = {}, pauses = {}}
  for i, limit in ipairs(req.limits) do
    r.accounts[i] = {limit = limit, count = load(COUNT_KINDS[limit.kind], limit), wait = 0}
  end
  for _, a in ipairs(req.notes and r.accounts or {}) do
    a.notes = load(notesKind)
  end
  for i in ipairs(req.levels or {}) do
    r.pauses[i] = load(i == req.line and lineKind or pauseKind)
  end
  return r
end

local function put(number)
  filled = filled + 1
  reply[filled] = number
end

local function answer(r)
  put(3 + 3 * #r.accounts + #r.runs)
  put(r.booked)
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

local requests = {}
for i = 2 * served + 1, #batch, 2 do
  local which, before = batch[i], k
  requests[which] = requests[which] or decode(ARGV[which])
  foreign = nil
  local r = loadAll(requests[which], batch[i + 1])
  if foreign then
    put(before - foreign)
  else
    reserve(r)
    answer(r)
  end
end

for _, value in ipairs(loaded) do
  if value.changed then
    value:save()
  end
end
return reply
