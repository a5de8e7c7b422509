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
  --[[operations]]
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
