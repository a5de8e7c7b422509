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
