-- The fast path, for the commonest batch: one that begins with plain Takes, each from one
-- token bucket. It does what the files after it would, in a third of the time, since it
-- makes no function or table. It leaves to them the first request that is out of the
-- ordinary, and all that follow: another rate, a date in the future, a huge product.
do
  local TAKE = '^{"limits":%[{"kind":1,"rate":(%d+),"per":(%d+),"quota":(%d+),"keep":0,"margin":0,"level":0}%],'
    .. '"calls":%[{"cost":%[([1-9]%d*)%],"times":1}%],"maxWait":0}$'
  local keys, tryCall = KEYS, redis.pcall
  local current, terms, rate, per, level, cost
  for i = 2, #batch, 2 do
    if batch[i - 1] ~= current then
      current = batch[i - 1]
      rate, per, level, cost = match(ARGV[current], TAKE)
      if not rate then
        break
      end
      terms = rate .. ',' .. per
      rate, per, level, cost = rate + 0.0, per + 0.0, level - cost, cost + 0
    end
    local key, callers = keys[served + 2], batch[i]
    local used, part, value = 0, 0, tryCall('GET', key)
    if value then
      local at, storedTerms
      used, part, at, storedTerms = match(type(value) == 'string' and value or '', '^%[(%d+),(%d+),(%d+),(.*)%]$')
      local elapsed = storedTerms == terms and now - at or -1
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
    local booked = callers
    if level - used < (callers - 1.0) * cost then
      booked = level < used and 0 or floor((level - used) / cost) + 1
    end
    used = used + booked * cost
    if level < 0 or used * per >= 2^52 then
      break
    end
    local reset = floor((used * per - part - 1) / rate) + 1
    if booked > 0 then
      call('SET', key, format('[%d,%d,%d,%s]', used, part, now, terms), 'PX', lifetime(reset))
    end
    reply[filled + 1] = 4
    reply[filled + 2] = booked
    reply[filled + 3] = used
    reply[filled + 4] = booked == callers and 0 or floor(((used - level) * per - part - 1) / rate) + 1
    reply[filled + 5] = reset
    served, filled = served + 1, filled + 5
  end
  if 2 * served == #batch then
    return reply
  end
end
