-- A short cut for the commonest batch: one that begins with Takes from token buckets. It does
-- what fasttake.lua and bucket.lua would, in half the time, since it makes no function or table.
-- It leaves to them the first Take that is out of the ordinary, and all that follow: another
-- rate, a date in the future, a huge product.
do
  local keys, tryCall, type = KEYS, redis.pcall, type
  local current, terms, rate, per, level, cost, template
  for i = 1, requests do
    local which, callers = byte(batch, 2 * i - 1, 2 * i)
    if which ~= current then
      terms, rate, per, level, cost = match(ARGV[which], '^1,((%d+),(%d+)),(%d+),(%d+)$')
      if not terms then
        break
      end
      current, rate, per, level, cost = which, rate + 0.0, per + 0.0, level + 0, cost + 0
      template = format('[%%d,%%d,%d,%s]', now, terms)
    end
    local key = keys[i + 1]
    local used, part, value = 0, 0, tryCall('GET', key)
    if value then
      local at, storedTerms
      used, part, at, storedTerms = match(type(value) == 'string' and value or '', '^%[(%d+),(%d+),(%d+),(.*)%]$')
      local elapsed = storedTerms == terms and now - at or -1
      if elapsed < 0 or elapsed * rate >= 2^51 then
        break
      end
      used, part = used + 0, part + elapsed * rate
      if part >= per then
        local back = floor(part / per)
        used, part = used - back, part - back * per
      end
      if used <= 0 then
        used, part = 0, 0
      end
    end
    local booked = callers
    if level - used < (callers - 1) * cost then
      booked = level < used and 0 or floor((level - used) / cost) + 1
    end
    used = used + booked * cost
    if used * per >= 2^52 then
      break
    end
    local reset = floor((used * per - part - 1) / rate) + 1
    if booked > 0 then
      call('SET', key, format(template, used, part), 'PX', lifetime(reset))
    end
    local length = booked == callers and 2 or 4
    reply[filled + 1] = length
    reply[filled + 2] = used
    reply[filled + 3] = reset
    if booked < callers then
      reply[filled + 4] = booked
      reply[filled + 5] = floor(((used - level) * per - part - 1) / rate) + 1
    end
    served, filled = i, filled + 1 + length
  end
  if served == requests then
    return reply
  end
end
