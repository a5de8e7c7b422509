-- What the kinds of value in Redis have in common: counts, notes and pauses.
--
-- Each kind has a function load(key, limit), which returns the value as of now, or nil if the
-- key holds something foreign. Whoever changes a value sets its field changed, and its method
-- save(key) is then called when the batch ends. A count also has the field used, and these methods:
--
--   due(level)  the first time, from now on, at which at most level tokens are in use
--   clear()     puts none in use
--
-- Redis makes every function anew on each run, so a kind is made only if a request needs it.

local min, max, decode = math.min, math.max, cjson.decode
local BUCKET, FIXED, SLIDING, LOG = 1, 2, 3, 4 -- as reserve.Algorithm
local NEVER = 9000000000000000 -- about as much as a time.Duration holds
local MAX_USED = 4000000000000000
local NONE = {} -- for a list that a request leaves out

-- Runs a command that reads a key. If the key is of another type, it returns '', which no
-- kind of value accepts. Any other error must end the script, or the client would not see it.
local function read(...)
  local value = redis.pcall(...)
  if type(value) ~= 'table' or not value.err then
    return value
  end
  return match(value.err, 'WRONGTYPE') and '' or call(...)
end

-- Returns the numbers of a text such as [1,2,3], or an empty list if it is anything else.
local function parse(text)
  if not match(text, '^%[[0-9,]+%]$') then
    return {}
  end
  local ok, numbers = pcall(decode, text)
  return ok and numbers or {}
end

-- Returns numbers[first] and those after it, with commas between them.
local function join(numbers, first)
  local last = min(first + 999, #numbers) -- unpack fails near 8,000 values
  local text = format('%d' .. string.rep(',%d', last - first), unpack(numbers, first, last))
  return last < #numbers and text .. ',' .. join(numbers, last + 1) or text
end

-- Stores joined numbers until a time, or deletes the key if that time has come.
local function write(key, text, expires)
  if expires <= now then
    return call('DEL', key)
  end
  call('SET', key, '[' .. text .. ']', 'PX', lifetime(expires - now))
end

-- Returns how far the clock has stepped back since a count was written, or 0. The count's
-- times must then move back too, or a clock that was an hour fast would stop it for an hour.
--
-- A small lead is left alone: an earlier release dates a count ahead by its Margin and a few round trips.
local function steppedBack(written, limit)
  return written - now > 2000000 + limit.margin and written - now or 0
end
