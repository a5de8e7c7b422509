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
  for _, edge in ipairs(limit.edges or NONE) do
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
    local text = read('GET', key)
    local marks = text and parse(text) or {}
    if text and (#marks == 0 or #marks % 2 == 1) then
      return nil
    end
    local w = setmetatable({per = limit.per, marks = marks, used = 0, text = text, intact = 0, changed = false}, Window)
    local step = text and steppedBack(marks[2] == 0 and marks[1] or marks[#marks - 1] - limit.per, limit) or 0
    if step > 0 then
      w:moveBack(limit, step)
    end
    while marks[1] and (marks[1] <= now or marks[2] == 0) do
      table.remove(marks, 1)
      table.remove(marks, 1)
    end
    local used = 0
    for i = 2, #marks, 2 do
      used = used + marks[i]
    end
    w.used, w.intact = used, step == 0 and max(#marks - 2, 0) or 0
    return w
  end

  function Window:moveBack(limit, step)
    local marks = self.marks
    for i = 1, #marks, 2 do
      marks[i] = limit.kind == FIXED and backAt(limit, max(marks[i] - step - limit.per, now)) or marks[i] - step
    end
    self.changed = true
  end

  -- Printing forty marks would take as long as all the rest of a Take. So the first so many
  -- numbers, which are intact, are copied from the text that was read.
  function Window:save(key)
    local marks, intact, expires = self.marks, self.intact, self:due(0)
    local text = expires - self.per > now and format('%d,0,', now) or ''
    if intact > 0 then
      local first = string.find(self.text, format('%d,%d,', marks[1], marks[2]), 1, true)
      local _, last = string.find(self.text, format('%d,%d,', marks[intact - 1], marks[intact]), first, true)
      text = text .. string.sub(self.text, first, last)
    end
    write(key, self.used > 0 and text .. join(marks, intact + 1), expires)
  end

  function Window:clear()
    self.marks, self.used, self.intact = {}, 0, 0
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

  -- Puts n tokens in use until back, or as long as those of the newest mark.
  function Window:add(limit, back, n)
    local marks, last = self.marks, #self.marks
    local segment = limit.kind == SLIDING and max(floor(limit.per / SEGMENTS), 1) or 1
    if last == 0 or marks[last - 1] < back - back % segment then
      marks[last + 1], marks[last + 2] = back, n
    else
      marks[last - 1], marks[last] = max(marks[last - 1], back), marks[last] + n
    end
    self.used = self.used + n
  end

  -- Takes up to n tokens from the first mark that lasts until back.
  function Window:remove(back, n)
    local marks = self.marks
    for i = 1, #marks, 2 do
      if marks[i] >= back then
        self.intact = 0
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
