-- A token bucket is the string [used,part,at,rate,per]. Progress toward the next
-- token's return is part out of per, and grows by rate each microsecond after at.

local function bucket()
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
    return floor(math.min(quo, 2^53)), rem
  end

  local function release(c, tokens, part)
    if tokens < c.used then
      c.used, c.part = c.used - tokens, part
    else
      c.used, c.part = 0, 0
    end
  end

  local function load(key)
    local s = decode(call('GET', key) or '[0,0,0,1,1]')
    -- Adding 0 fails here, and not in the middle of a batch, if one is no number.
    local c = {used = s[1] + 0, part = s[2] + 0, at = s[3], rate = s[4] + 0, per = s[5] + 0, algorithm = false, reset = false}
    if now > c.at then -- the clock may have stepped back
      release(c, muldiv(now - c.at, c.rate, c.part, c.per))
      c.at = now
    end
    return c
  end

  local function wait(c, level)
    if c.used <= level then
      return 0
    end
    local short = muldiv(c.used - level - 1, c.per, c.per - c.part - 1, c.rate)
    short = short + (c.at - now)
    return short < 9e15 and short + 1 or 9000000000000000 -- about as much as a time.Duration holds
  end

  local function charge(c, n, rate, per)
    if per ~= c.per and c.part > 0 then
      c.part = muldiv(c.part, per, 0, c.per)
    end
    c.used, c.rate, c.per = c.used + n, rate, per
  end

  -- This is for a take, which leaves no history. Tokens that have come back since, or
  -- will by the time upTo, may be its own, so they are taken off. If the rate has
  -- changed, their number is unknown.
  --
  -- Progress of under a tenth of a token stays. Takes that are cancelled together would
  -- each take off the same progress, and leave a slow limit a whole token short.
  local function refund(c, n, rate, per, at, upTo)
    local back, part = muldiv(math.max(c.at, upTo or 0, at) - at, rate, 0, per)
    if back < n and c.rate == rate and c.per == per then
      local oneMore = part > c.part
      release(c, n - back - (oneMore and 1 or 0), (oneMore or part >= per / 10) and (c.part - part) % per or c.part)
    end
  end

  local function save(c, key)
    if c.used == 0 then
      return call('DEL', key)
    end
    call('SET', key, format('[%d,%d,%d,%d,%d]', c.used, c.part, c.at, c.rate, c.per), 'PX', lifetime(c.reset))
  end

  return {load = load, wait = wait, charge = charge, refund = refund, save = save, muldiv = muldiv}
end
