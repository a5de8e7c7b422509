-- A sliding log has the methods of a window, and its stamp, but may have millions of marks.
-- So it is a sorted set of [back,n,total], scored by back. No two have the same back. Total is
-- the sum of n up to that mark, modulo 2^52, so the tokens in use follow from the two ends.
--
-- The newest marks, from the first that has changed, are kept in the list tail until the log
-- is saved. They then take the place of the members in the list replaced.

local function logKind()
  local BACK, N, TOTAL, MODULUS = 1, 2, 3, 4503599627370496
  local present = format('%d', now)
  local Log = {}
  Log.__index = Log

  function Log.load(key, limit)
    local log = setmetatable({key = key, per = limit.per, used = 0, total = 0, tail = {}, replaced = {}, stored = {}}, Log)
    local members = read('ZRANGE', key, '-1', '-1')
    if members ~= '' and #members == 0 then
      log.size = 0
      return log
    end
    local last = parse(members == '' and '' or members[1])
    if #last ~= 3 then
      return nil
    end
    log.total, log.stored[1] = last[TOTAL], last
    if last[BACK] > now then
      log.first = parse(call('ZRANGEBYSCORE', key, '(' .. present, '+inf', 'LIMIT', '0', '1')[1] or '')
      if #log.first ~= 3 then
        return nil
      end
      log.used = log.first[N] + log:after(log.first)
    end
    if steppedBack(last[BACK] - limit.per, limit) > 0 then -- or it was charged that far ahead
      local oldest = decode(call('ZRANGE', key, '0', '0')[1])
      log:moveBack(steppedBack(oldest[N] == 0 and oldest[BACK] or last[BACK] - limit.per, limit))
    end
    return log
  end

  function Log:moveBack(step)
    if step == 0 then
      return
    end
    self:openTail(now + 1)
    for _, mark in ipairs(self.tail) do
      mark[BACK] = mark[BACK] - step
    end
    self.changed = true
  end

  local function store(key, back, n, total)
    local member = format('[%d,%d,%d]', back, n, total)
    call('ZADD', key, format('%d', back), member)
    return member
  end

  -- ZADD comes before ZREM: a server that is out of memory refuses only a first write.
  function Log:save(key)
    local expires, kept = self:due(0), {}
    if self.cleared or self.used == 0 then
      call('DEL', key)
    end
    if self.used == 0 then
      return
    end
    for _, mark in ipairs(self.tail) do
      kept[store(key, mark[BACK], mark[N], mark[TOTAL])] = true
    end
    for _, member in ipairs(self.replaced) do
      if not kept[member] then
        call('ZREM', key, member)
      end
    end
    call('ZREMRANGEBYSCORE', key, '-inf', present)
    if expires - self.per > now then
      store(key, now, 0, (self.total - self.used) % MODULUS)
    end
    call('PEXPIRE', key, lifetime(expires - now))
  end

  function Log:clear()
    self.used, self.tail, self.replaced, self.first, self.size, self.cleared = 0, {}, {}, nil, 0, true
  end

  -- Returns the tokens of the marks after this one.
  function Log:after(mark)
    return (self.total - mark[TOTAL]) % MODULUS
  end

  -- Returns the i-th newest mark.
  function Log:newest(i)
    if i <= #self.tail then
      return self.tail[#self.tail + 1 - i]
    end
    i = i - #self.tail + #self.replaced
    if not self.stored[i] then
      local rank = format('%d', -i)
      self.stored[i] = decode(call('ZRANGE', self.key, rank, rank)[1])
    end
    return self.stored[i]
  end

  function Log:due(level)
    if self.used <= level then
      return now
    elseif self.first and self:after(self.first) <= level then
      return self.first[BACK]
    elseif self:newest(1)[N] > level then
      return self:newest(1)[BACK]
    end
    -- Each mark holds a token, so the answer is no further from the end than level+1, and is
    -- exactly there if every cost was 1.
    self.size = self.size or call('ZCARD', self.key)
    local enough, furthest = 1, min(level + 1, self.size - #self.replaced + #self.tail)
    local i = furthest
    while enough < furthest do
      if self:after(self:newest(i)) <= level then
        enough = i
      else
        furthest = i - 1
      end
      i = floor((enough + furthest + 1) / 2)
    end
    return self:newest(enough)[BACK]
  end

  -- Moves into the tail every mark that lasts until back.
  function Log:openTail(back)
    if self.cleared or self.opened and self.opened <= back then
      return
    end
    local upTo = self.opened and format('(%d', self.opened) or '+inf'
    local tail = {}
    for i, member in ipairs(call('ZRANGEBYSCORE', self.key, format('%d', back), upTo)) do
      tail[i], self.replaced[#self.replaced + 1] = decode(member), member
    end
    for _, mark in ipairs(self.tail) do
      tail[#tail + 1] = mark
    end
    self.tail, self.opened, self.first = tail, back, nil
  end

  function Log:add(_, back, n)
    local newest = self.used > 0 and self:newest(1)[BACK] or 0
    if newest < back then
      self.tail[#self.tail + 1] = {back, 0, 0}
    elseif #self.tail == 0 then
      self:openTail(newest)
    end
    self.used, self.total = self.used + n, (self.total + n) % MODULUS
    local mark = self.tail[#self.tail]
    mark[N], mark[TOTAL] = mark[N] + n, self.total
  end

  -- The totals of the later marks change too, so it costs in proportion to them.
  function Log:remove(back, n)
    self:openTail(back)
    local tail, first = self.tail, #self.tail + 1
    while first > 1 and tail[first - 1][BACK] >= back do
      first = first - 1
    end
    if not tail[first] then
      return
    end
    n = min(n, tail[first][N])
    tail[first][N], self.used, self.total = tail[first][N] - n, self.used - n, (self.total - n) % MODULUS
    for i = first, #tail do
      tail[i][TOTAL] = (tail[i][TOTAL] - n) % MODULUS
    end
    if tail[first][N] == 0 then
      table.remove(tail, first)
    end
  end

  return Log
end
