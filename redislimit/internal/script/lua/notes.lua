-- What is kept beside a count, as limit.Notes, which explains it. It is the string
--
--   [written, since, ends, rate, per, waiter, tier, ticket, expires, held, start, refill, start, refill, ...]
--
-- Ends, rate and per are the copy of a bucket. The next five are the hold, and the pairs are the lows.

local function notesKind()
  local FIELDS, MAX_LOWS = 10, 48
  local Notes = {}
  Notes.__index = Notes

  function Notes.load(key)
    local text = read('GET', key)
    local s = text and parse(text)
    if s and (#s < FIELDS or #s % 2 == 1) then
      return nil
    end
    if not s or s[1] > now then -- if the clock has stepped back, losing the notes is safe
      s = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0}
    end
    local hold = {waiter = s[6], tier = s[7], ticket = s[8], expires = s[9], n = s[10]}
    local lows = {}
    for i = FIELDS + 1, #s, 2 do
      lows[#lows + 1] = {start = s[i], refill = s[i + 1]}
    end
    return setmetatable({since = s[2], ends = s[3], rate = s[4], per = s[5], hold = hold, lows = lows}, Notes)
  end

  function Notes:save(key)
    local h = self.hold
    local s = {now, self.since, self.ends, self.rate, self.per, h.waiter, h.tier, h.ticket, h.expires, h.n}
    for i, low in ipairs(self.lows) do
      s[FIELDS + 2 * i - 1], s[FIELDS + 2 * i] = low.start, low.refill
    end
    write(key, join(s, 1), max(self.since > 0 and self.ends or 0, h.expires))
  end

  function Notes:setHold(waiter, tier, ticket, expires, n)
    self.hold, self.changed = {waiter = waiter, tier = tier, ticket = ticket, expires = expires, n = n}, true
  end

  -- Removes and returns the lows of the charges after start. The first is the least.
  function Notes:takeLowsAfter(start)
    local lows, later = self.lows, {}
    while #lows > 0 and lows[#lows].start > start do
      table.insert(later, 1, table.remove(lows))
    end
    return later
  end

  -- Adds a low, and drops those that no longer decide any refund.
  function Notes:noteLow(start, refill)
    local lows = self.lows
    refill = max(refill, 0)
    while #lows > 0 and lows[#lows].refill >= refill do
      start = max(start, table.remove(lows).start)
    end
    if #lows > 0 and lows[#lows].start >= start then
      return
    end
    lows[#lows + 1] = {start = start, refill = refill}
    if #lows > MAX_LOWS then
      self:thin()
    end
  end

  -- Halves the lows by giving neighbours the least among them.
  function Notes:thin()
    local lows = self.lows
    local step, kept = floor(lows[#lows].refill / (MAX_LOWS / 2)), {lows[1]}
    for i = 2, #lows do
      if lows[i].refill - kept[#kept].refill <= step then
        kept[#kept].start = lows[i].start
      else
        kept[#kept + 1] = lows[i]
      end
    end
    self.lows = kept
  end

  return Notes
end

-- A pause is the string [written,ends].
local function pauseKind()
  local Pause = {}
  Pause.__index = Pause

  function Pause.load(key)
    local text = read('GET', key)
    local s = text and parse(text) or {0, 0}
    if #s ~= 2 then
      return nil
    end
    local step = max(s[1] - now, 0)
    return setmetatable({ends = s[2] - step, changed = step > 0}, Pause)
  end

  function Pause:save(key)
    write(key, join({now, self.ends}, 1), self.ends)
  end

  return Pause
end

-- An earlier release kept a key's pause in its line, a string that begins [serial,ends,[. It is only read.
local function lineKind()
  return {load = function(key)
    local text = read('GET', key)
    local ends = match(text or '[0,0,[', '^%[%d+,(%d+),%[')
    return ends and {ends = ends + 0}
  end}
end
