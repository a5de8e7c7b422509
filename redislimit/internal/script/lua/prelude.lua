-- The script carries out a batch of reserve.Requests. It is the files of this folder, in the
-- order that script.go gives. Read main.lua first, and then reserve.lua.
--
-- Times are microseconds on the server's clock. Numbers are whole, and exact below
-- 2^53, but only '%d' prints all their digits. In Redis they are floats. In Lua 5.4
-- they may be integers, which wrap at 2^63, so a product that can be that large has
-- 0.0 added to a factor. Whatever comes of a division goes through floor.

local call, floor = redis.call, math.floor
local byte, format, match = string.byte, string.format, string.match

local clock = call('TIME')
local now = clock[1] * 1000000 + clock[2]

-- The milliseconds for which to keep a key that matters for so many microseconds.
local function lifetime(wait)
  return format('%d', floor(wait / 1000) + 2)
end

-- The batch has two bytes for each request: which of the ARGV it is, and for a Take, how many
-- callers have made it. KEYS[1] is only there to route by. The requests' keys follow it.
local batch = ARGV[1]
local requests, served = floor(#batch / 2), 0
local reply, filled = {now, 0, 0, 0}, 1 -- growing a table is dear, so it has room for a lone Take
