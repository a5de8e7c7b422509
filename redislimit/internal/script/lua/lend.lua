-- Charges every count or none, as take does, but so that book can refund them.
--   Keys: the counts, then the line of each.
--   Arguments, for each count: those of take; then for each, its id.
--   Reply: that of take; then for each count, the serial of its key's latest charge.
local n, lines, fits = floor((#args - 4) / 6), {}, true
for i = 1, n do
  fits = count(keys[k + i], args[5 * i - 4]).used <= args[5 * i - 1] and fits
  local key = n + i <= width and keys[k + n + i]
  lines[i] = key and lines[key] or loadLine(key)
  lines[key] = lines[i]
end
for i = 1, fits and n or 0 do
  local line, l = lines[i], {kind = args[5 * i - 4], rate = args[5 * i - 3], per = args[5 * i - 2], margin = 0}
  if args[5 * i] > 0 then
    local a = account(line, args[5 * n + i], counts[keys[k + i]])
    adopt(a, l, line.serial)
    line.serial = line.serial + 1
    charge(a, l, line.serial, now, args[5 * i])
    saveLine(line)
  end
end
reply[r + 1] = fits and 1 or 0
for i = 1, n do
  local c = counts[keys[k + i]]
  reply[r + 3 * i - 1], reply[r + 3 * i] = c.used, fits and 0 or c.algorithm.wait(c, args[5 * i - 1])
  reply[r + 3 * i + 1] = c.algorithm.wait(c, 0)
end
for i = 1, n do
  reply[r + 3 * n + 1 + i] = lines[i].serial
end
return r + 4 * n + 1
