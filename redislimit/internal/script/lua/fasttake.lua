-- A short cut for plain Takes, which come first in a batch. It does what reserve.lua would, for
-- each of a Take's callers in turn, with none of what waiters and refunds need.
--
-- A Take is the text kind,rate,per,level,cost, where level is the most that may be in use for it
-- to pass. Its reply is the tokens in use, and the wait until none is. If a caller was refused,
-- there follow how many were not, and the wait for one more.
do
  local current, limit, level, cost
  for i = served + 1, requests do
    local which, callers = byte(batch, 2 * i - 1, 2 * i)
    if which ~= current then
      local kind, rate, per
      kind, rate, per, level, cost = match(ARGV[which], '^(%d),(%d+),(%d+),(%d+),(%d+)$')
      if not kind then
        break
      end
      current, level, cost = which, level + 0, cost + 0
      limit = {kind = kind + 0, rate = rate + 0, per = per + 0, margin = 0}
    end
    local count = loadCount(KEYS[i + 1], limit)
    if count then
      local booked = max(min(floor((level - count.used) / cost) + 1, callers), 0)
      if booked > 0 and count.isBucket then
        count:setRate(limit.rate, limit.per)
        count.used, count.changed = count.used + booked * cost, true
      elseif booked > 0 then
        count:add(limit, backAt(limit, now), booked * cost)
        count.changed = true
      end
      put(booked == callers and 2 or 4)
      put(count.used)
      put(count:due(0) - now)
      if booked < callers then
        put(booked)
        put(count:due(level) - now)
      end
    else
      put(-1)
    end
    served = i
  end
  if served == requests then
    saveAll()
    return reply
  end
end
