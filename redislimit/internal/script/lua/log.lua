-- A sliding log is a sorted set of marks [back,n,total], scored by back: the time
-- at which n tokens come back. No two have the same back. Total is the sum of n
-- up to that mark, modulo 2^52, so the tokens in use follow from the two ends.

local function log()
  local BACK, N, TOTAL, MODULUS = 1, 2, 3, 4503599627370496
  local present = format('%d', now)

  local function member(mark)
    return format('[%d,%d,%d]', mark[BACK], mark[N], mark[TOTAL])
  end

  local function add(key, mark)
    call('ZADD', key, format('%d', mark[BACK]), member(mark))
  end

  local function at(key, rank)
    return decode(call('ZRANGE', key, rank, rank)[1])
  end

  local function after(c, mark)
    return (c.last[TOTAL] - mark[TOTAL]) % MODULUS
  end

  -- The latest charges are fresh: they are written as one mark, as late as can be.
  local function read(c)
    local first = call('ZRANGEBYSCORE', c.key, '(' .. present, '+inf', 'LIMIT', '0', '1')[1]
    c.first, c.last, c.used = false, false, c.fresh
    if first then
      c.first, c.last = decode(first), at(c.key, '-1')
      c.used = c.fresh + c.first[N] + after(c, c.first)
    end
    return c
  end

  local function load(key)
    return read({key = key, fresh = 0})
  end

  local function wait(c, level)
    if c.used <= level then
      return 0
    end
    level = level - c.fresh
    if level < 0 then
      return c.due - now
    elseif level < c.last[N] then
      return c.last[BACK] - now
    elseif level >= after(c, c.first) then
      return c.first[BACK] - now
    end
    -- Ranks from the end. Each mark holds a token, so the answer is no further
    -- back than level+1, and exactly there if every cost was 1.
    local lo, hi = -math.min(level + 1, call('ZCARD', c.key)), -1
    local found, rank = c.last, lo
    while lo < hi do
      local mark = at(c.key, format('%d', rank))
      if after(c, mark) <= level then
        found, hi = mark, rank
      else
        lo = rank + 1
      end
      rank = floor((lo + hi) / 2)
    end
    return found[BACK] - now
  end

  -- ZADD comes first: a server that is out of memory refuses only a first write.
  local function writeFresh(c)
    if c.fresh == 0 then
      return
    end
    local last = c.last
    local joins = last and last[BACK] == c.due
    c.last = {c.due, c.fresh + (joins and last[N] or 0), (c.fresh + (last and last[TOTAL] or 0)) % MODULUS}
    add(c.key, c.last)
    if joins then
      call('ZREM', c.key, member(last))
    end
    if not c.written then
      call('ZREMRANGEBYSCORE', c.key, '-inf', present)
    end
    call('PEXPIRE', c.key, lifetime(c.due - now))
    c.first, c.fresh, c.written = c.first and c.first[BACK] < c.due and c.first or c.last, 0, true
  end

  local function charge(c, n, _, per, charged)
    local due = math.max((charged or now) + per, c.fresh > 0 and c.due or c.last and c.last[BACK] or 0)
    if due ~= c.due then
      writeFresh(c)
    end
    c.used, c.fresh, c.due = c.used + n, c.fresh + n, due
  end

  -- The totals of the later marks change too, so it costs in proportion to them.
  local function refund(c, n, _, per, charged)
    writeFresh(c)
    local tail = charged + per > now and call('ZRANGEBYSCORE', c.key, format('%d', charged + per), '+inf') or {}
    for i, old in ipairs(tail) do
      local mark = decode(old)
      if i == 1 then
        n = math.min(n, mark[N])
        mark[N] = mark[N] - n
      end
      mark[TOTAL] = (mark[TOTAL] - n) % MODULUS
      if mark[N] > 0 then
        add(c.key, mark)
      end
      call('ZREM', c.key, old)
    end
    read(c)
  end

  return {load = load, wait = wait, charge = charge, refund = refund, save = writeFresh}
end
