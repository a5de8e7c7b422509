-- An account is a limit, its count and, unless the request is plain, the count's notes. This
-- file is internal/limit/account.go, function for function. The reasons are given there.

local Account = {}

function Account.open(a)
  local notes = a.notes
  if notes and notes.since > 0 and a.count.used == 0 then
    notes.since, notes.lows, notes.changed = 0, {}, true
  end
end

function Account.catchUp(a)
  local count, notes = a.count, a.notes
  local ends = count:due(0)
  if not notes or notes.since == 0 then
    return ends
  elseif count.rate ~= notes.rate or count.per ~= notes.per then
    notes:noteLow(now, 0)
  elseif ends ~= notes.ends then
    notes:noteLow(now, min(ends, notes.ends) - now - 1)
  end
  return ends
end

-- Follows a change to a count, as copyBucket does. A window's notes need its end too: they expire with it.
function Account.changed(a)
  local count, notes = a.count, a.notes
  count.changed = true
  if notes then
    notes.ends, notes.rate, notes.per, notes.changed = count:due(0), count.rate or 0, count.per, true
  end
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
  Account.catchUp(a)
  for _, low in ipairs(a.notes and a.notes.lows or NONE) do
    local tokens = muldiv(low.refill, count.rate, 0, count.per)
    low.refill = muldiv(tokens, limit.per, 0, limit.rate)
  end
  count:setRate(limit.rate, limit.per)
  if count.used > 0 then -- or else it is not stored
    Account.changed(a)
  end
end

function Account.charge(a, start, n)
  local count, notes, limit = a.count, a.notes, a.limit
  if notes and notes.since == 0 then
    notes.since = now
  end
  local from = start + limit.margin
  if not count.isBucket then
    if count.used < MAX_USED then
      count:add(limit, backAt(limit, from), min(n, MAX_USED - count.used))
    end
    return Account.changed(a)
  end
  Account.adopt(a)
  if notes or from > now then
    local ends = Account.catchUp(a)
    if ends < from or ends == from and floor(limit.per / 1000) >= limit.rate then
      count:oweUntil(from)
    end
    if notes then
      notes:noteLow(start, ends - from - 1)
    end
  end
  count.used = min(count.used + n, MAX_USED)
  Account.changed(a)
end

function Account.refund(a, correction)
  local count, notes, limit = a.count, a.notes, a.limit
  local start, n = correction.start, -correction.n
  if not notes or notes.since == 0 or start < notes.since then
    return
  end
  if not count.isBucket then
    local back = backAt(limit, start + limit.margin + (correction.shift or 0))
    if back > now then
      count:remove(back, n)
      Account.changed(a)
    end
    return
  end
  Account.catchUp(a)
  local later, part = notes:takeLowsAfter(start), count.part
  n = min(n, count.used)
  local refill = muldiv(n, count.per, count.rate - 1, count.rate)
  if later[1] and later[1].refill < refill then
    refill = later[1].refill
    n, part = muldiv(refill, count.rate, count.part, count.per)
  end
  count:release(n, part)
  Account.changed(a)
  for _, low in ipairs(later) do
    notes:noteLow(low.start, low.refill - refill)
  end
end
