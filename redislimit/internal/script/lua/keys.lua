-- Each key is read once and written once, however many of the batch's requests name it. So an
-- error such as OOM or READONLY comes before anything is charged, and fails the whole batch.

local kinds, values = {}, {}

-- Returns the value under a key, or nil if that is foreign.
local function load(key, makeKind, limit)
  if not values[key] then
    kinds[makeKind] = kinds[makeKind] or makeKind()
    values[key] = kinds[makeKind].load(key, limit)
  end
  return values[key]
end

local function loadCount(key, limit)
  return load(key, limit.kind == BUCKET and bucketKind or limit.kind == LOG and logKind or windowKind, limit)
end

local function saveAll()
  for key, value in pairs(values) do
    if value.changed then
      value:save(key)
    end
  end
end

-- Adds a number to the reply.
local function put(number)
  filled = filled + 1
  reply[filled] = number
end
