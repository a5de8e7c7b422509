-- A fixed or sliding window, as limit.Window. It is the string [back,n,back,n,...]: its
-- marks, oldest first, each the time at which n tokens come back.
--
-- A window was written no earlier than one period before its last mark, and that is how a
-- step of the clock shows. One that is charged further ahead begins with a stamp: a mark of
-- no tokens, at the time of writing.

-- Returns when a window gives back the tokens of a charge at the given time.
local function backAt(limit, at)
  if limit.kind ~= FIXED then
    return at + limit.per
  end
  -- Redis knows no time zones, so the client sends a calendar's edges around the present.
  local origin = 0
  for _, edge in ipairs(limit.edges or {}) do
    if edge > at then
      return origin > 0 and edge or at + limit.per - (at - edge) % limit.per
    end
    origin = edge
  end
  return at + limit.per - (at - origin) % limit.per
end

local function windowKind()
  local SEGMENTS = 40
  local Window = {}
  Window.__index = Window

  function Window.load(key, limit)
    local w = setmetatable({key = key, per = limit.per, marks = {}, used = 0}, Window)
    local text = read('GET', key)
    if not text then
      return w
    end
    local s = parse(text)
    if #s == 0 or #s % 2 == 1 then
      return nil
    end
    local step = steppedBack(s[2] == 0 and s[1] or s[#s - 1] - limit.per, limit)
    for i = 1, #s, 2 do
      local back, n = s[i] - step, s[i + 1]
      if step > 0 and limit.kind == FIXED then
        back = backAt(limit, max(back - limit.per, now))
      end
      if back > now and n > 0 then
        w:append(back, n)
      end
    end
    w.changed = step > 0
    return w
  end

  function Window:save()
    local expires = self:due(0)
    if expires - self.per > now then
      table.insert(self.marks, 1, now)
      table.insert(self.marks, 2, 0)
    end
    write(self.key, self.marks, expires)
  end

  function Window:clear()
    self.marks, self.used = {}, 0
  end

  function Window:due(level)
    local marks, left = self.marks, self.used
    if left <= level then
      return now
    end
    for i = 1, level > 0 and #marks or 0, 2 do
      left = left - marks[i + 1]
      if left <= level then
        return marks[i]
      end
    end
    return marks[#marks - 1]
  end

  function Window:append(back, n)
    local marks = self.marks
    local last = #marks
    marks[last + 1], marks[last + 2], self.used = back, n, self.used + n
  end

  -- Puts n tokens in use until back, or as long as those of the newest mark.
  function Window:add(limit, back, n)
    local marks, last = self.marks, #self.marks
    local segment = limit.kind == SLIDING and max(floor(limit.per / SEGMENTS), 1) or 1
    if last == 0 or marks[last - 1] < back - back % segment then
      return self:append(back, n)
    end
    marks[last - 1], marks[last], self.used = max(marks[last - 1], back), marks[last] + n, self.used + n
  end

  -- Takes up to n tokens from the first mark that lasts until back.
  function Window:remove(back, n)
    local marks = self.marks
    for i = 1, #marks, 2 do
      if marks[i] >= back then
        n = min(n, marks[i + 1])
        marks[i + 1], self.used = marks[i + 1] - n, self.used - n
        if marks[i + 1] == 0 then
          table.remove(marks, i)
          table.remove(marks, i)
        end
        return
      end
    end
  end

  return Window
end
