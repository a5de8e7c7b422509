-- A fixed or sliding window is the string [back,n,back,n,...]: its marks, oldest
-- first, each the time at which n tokens come back. A fixed window has one mark,
-- or two with a margin. A sliding window has one for each segment of its period.

local function window(fixed)
  local function back(at, per)
    return fixed and at - at % per + per or at + per
  end

  local function load(key)
    local stored, marks, used = decode(call('GET', key) or '[]'), {}, 0
    for i = 1, #stored, 2 do
      if stored[i] > now and stored[i + 1] > 0 then
        marks[#marks + 1] = stored[i]
        marks[#marks + 1] = stored[i + 1]
        used = used + stored[i + 1]
      end
    end
    return {used = used, marks = marks, algorithm = false, reset = false} -- made at its full size
  end

  local function wait(c, level)
    local marks, left = c.marks, 0
    for i = #marks, 2, -2 do
      left = left + marks[i]
      if left > level then
        return marks[i - 1] - now
      end
    end
    return 0
  end

  local function charge(c, n, _, per, at, segments)
    local marks, due = c.marks, back(at or now, per)
    local last, width = #marks, math.max(floor(per / (segments or 10)), 1)
    if last == 0 or marks[last - 1] < (fixed and due or due - due % width) then
      marks[last + 1], marks[last + 2] = due, n
    else
      marks[last - 1], marks[last] = math.max(marks[last - 1], due), marks[last] + n
    end
    c.used = c.used + n
  end

  local function refund(c, n, _, per, at)
    local marks, due = c.marks, back(at, per)
    for i = 1, due > now and #marks or 0, 2 do
      if marks[i] >= due then
        n = math.min(n, marks[i + 1])
        marks[i + 1], c.used = marks[i + 1] - n, c.used - n
        if marks[i + 1] == 0 then
          table.remove(marks, i)
          table.remove(marks, i)
        end
        return
      end
    end
  end

  local function save(c, key)
    if c.used == 0 then
      return call('DEL', key)
    end
    local text = format('[%d' .. string.rep(',%d', #c.marks - 1) .. ']', unpack(c.marks))
    call('SET', key, text, 'PX', lifetime(c.reset))
  end

  return {load = load, wait = wait, charge = charge, refund = refund, save = save}
end
