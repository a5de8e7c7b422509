-- An account is a limit, its count and, unless the request is plain, the count's notes. This
-- file is internal/limit/account.go, function for function. The reasons are given there.

local Account = {}

function Account.open(a)
  local count, notes = a.count, a.notes
  if not notes or notes.since == 0 then
    return -- with nothing to refund, no low can matter
  end
  if count.used == 0 then
    notes.since, notes.lows, notes.changed = 0, {}, true
  elseif not count.isBucket then
    return
  elseif count.rate ~= notes.rate or count.per ~= notes.per then
    notes:noteLow(now, 0)
    notes.changed = true
  elseif count:due(0) ~= notes.ends then
    notes:noteLow(now, min(count:due(0), notes.ends) - now - 1)
    notes.changed = true
  end
end

-- Returns when nothing is in use.
function Account.close(a)
  local count, notes = a.count, a.notes
  local ends = count:due(0)
  if notes then
    notes.ends, notes.rate, notes.per = ends, count.rate or 0, count.per
    notes.changed = notes.changed or count.changed
  end
  return ends
end

function Account.reset(a)
  a.count:clear()
  a.count.changed = true
end

function Account.adopt(a)
  local count, limit = a.count, a.limit
  if not count.isBucket or count.rate == limit.rate and count.per == limit.per then
    return
  end
  for _, low in ipairs(a.notes and a.notes.lows or NONE) do
    local tokens = muldiv(low.refill, count.rate, 0, count.per)
    low.refill = muldiv(tokens, limit.per, 0, limit.rate)
  end
  count:setRate(limit.rate, limit.per)
  count.changed = count.changed or count.used > 0
end

function Account.charge(a, start, n)
  local count, notes, limit = a.count, a.notes, a.limit
  if notes and notes.since == 0 then
    notes.since = now
  end
  count.changed = true
  local from = start + limit.margin
  if not count.isBucket then
    if count.used < MAX_USED then
      count:add(limit, backAt(limit, from), min(n, MAX_USED - count.used))
    end
    return
  end
  Account.adopt(a)
  if notes or from > now then
    local ends = count:due(0)
    if ends < from or ends == from and floor(limit.per / 1000) >= limit.rate then
      count:oweUntil(from)
    end
    if notes then
      notes:noteLow(start, ends - from - 1)
    end
  end
  count.used = min(count.used + n, MAX_USED)
end

function Account.refund(a, start, n)
  local count, notes, limit = a.count, a.notes, a.limit
  if not notes or notes.since == 0 or start < notes.since then
    return
  end
  count.changed = true
  if not count.isBucket then
    local back = backAt(limit, start + limit.margin)
    if back > now then
      count:remove(back, n)
    end
    return
  end
  local later, part = notes:takeLowsAfter(start), count.part
  n = min(n, count.used)
  local refill = muldiv(n, count.per, count.rate - 1, count.rate)
  if later[1] and later[1].refill < refill then
    refill = later[1].refill
    n, part = muldiv(refill, count.rate, count.part, count.per)
  end
  count:release(n, part)
  for _, low in ipairs(later) do
    notes:noteLow(low.start, low.refill - refill)
  end
end
