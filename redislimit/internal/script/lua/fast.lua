-- The fast path, for the commonest batch: one that begins with plain takes, each from
-- one token bucket. It does what take.lua and bucket.lua would, in half the time, since
-- it makes no function or table. It leaves to them the first key that is out of the
-- ordinary, and all that follows: another rate, a date in the future, a huge product.

local keys, k = KEYS, 0 -- k keys are done
local reply, r = {now, 0, 0, 0, 0, 0}, 1 -- growing a table is dear, so it has room for a lone claim
do
  local match = string.match
  local terms, rate, per, level, cost, requests, merged = match(ARGV[1] or '', '^%[1,((%d+),(%d+)),(%d+),([1-9]%d*),0,1,(%d+),(%d+)%]')
  if terms then
    rate, per, level, cost, merged = rate + 0.0, per + 0.0, level + 0, cost + 0, merged + 0
  end
  for i = 1, tonumber(requests or 0) do
    local used, part, ok, value = 0, 0, pcall(call, 'GET', keys[i])
    if value then
      local at, rest
      used, part, at, rest = match(ok and value or '', '^%[(%d+),(%d+),(%d+),(.*)%]$')
      local elapsed = rest == terms and now - at or -1
      if elapsed < 0 or elapsed * rate >= 2^51 then
        break
      end
      local progress = part + elapsed * rate
      local back = floor(progress / per)
      used, part = used - back, progress - back * per
      if used <= 0 then
        used, part = 0, 0
      end
    end
    local granted = merged
    if level - used < (merged - 1) * cost then
      granted = level < used and 0 or floor((level - used) / cost) + 1
    end
    used = used + granted * cost
    if used * per >= 2^52 then
      break
    end
    local reset = floor((used * per - part - 1) / rate) + 1
    if granted > 0 then
      call('SET', keys[i], format('[%d,%d,%d,%s]', used, part, now, terms), 'PX', lifetime(reset))
    end
    reply[r + 1] = 4
    reply[r + 2] = granted
    reply[r + 3] = used
    reply[r + 4] = granted == merged and 0 or floor(((used - level) * per - part - 1) / rate) + 1
    reply[r + 5] = reset
    k, r = i, r + 5
  end
  if k == #keys then
    return reply
  end
end

