-- A token bucket, as limit.Bucket. It is the string [used,part,at,rate,per]. Progress toward
-- the next token's return is part out of per, and grows by rate each microsecond after at.

-- The quotient and remainder of (a*b + c) / d, for operands below 2^52.
local function muldiv(a, b, c, d)
  if (a + 0.0) * b + c < 2^53 then
    local rem = (a * b + c) % d
    return floor((a * b + c - rem) / d), rem
  end
  -- Long multiplication, with every term held as its quotient and remainder. A
  -- quotient past 2^53 is inexact, but then it only has to stay large.
  local quo, rem, bquo, brem = floor(c / d), c % d, floor(b / d) + 0.0, b % d
  while a > 0 do
    if a % 2 == 1 then
      quo, rem = quo + bquo + floor((rem + brem) / d), (rem + brem) % d
    end
    a, bquo, brem = floor(a / 2), 2 * bquo + floor(2 * brem / d), 2 * brem % d
  end
  return floor(min(quo, 2^53)), rem
end

local function bucketKind()
  local Bucket = {}
  Bucket.__index = Bucket

  function Bucket.load(key, limit)
    local text = read('GET', key)
    local s = text and parse(text) or {0, 0, now, 1, 1}
    if #s ~= 5 or s[4] == 0 or s[5] == 0 then
      return nil
    end
    local b = setmetatable({used = s[1], part = s[2], at = s[3], rate = s[4], per = s[5], isBucket = true, changed = false}, Bucket)
    if b.at < now then
      b:release(muldiv(now - b.at, b.rate, b.part, b.per))
      b.at = now
    elseif steppedBack(b.at, limit) > 0 then
      b.at, b.changed = now, true
    end
    return b
  end

  function Bucket:save(key)
    write(key, join({self.used, self.part, self.at, self.rate, self.per}, 1), self:due(0))
  end

  function Bucket:clear()
    self.used, self.part, self.at = 0, 0, now
  end

  function Bucket:due(level)
    if self.used <= level then
      return now
    end
    local wait = muldiv(self.used - level - 1, self.per, self.per - self.part - 1, self.rate)
    return min(self.at + wait + 1, NEVER)
  end

  -- Gives back whole tokens, and sets the progress toward the next.
  function Bucket:release(tokens, part)
    if tokens < self.used then
      self.used, self.part = self.used - tokens, part
    else
      self:clear()
    end
  end

  function Bucket:setRate(rate, per)
    self.part = muldiv(self.part, per, 0, self.per)
    self.rate, self.per = rate, per
  end

  -- Puts as much in use as comes back by the given time.
  function Bucket:oweUntil(time)
    local tokens, part = muldiv(time - self.at, self.rate, self.per - 1, self.per)
    self.used, self.part = min(tokens, MAX_USED), self.per - 1 - part
  end

  return Bucket
end
