-- Charges every count or none, for as many of the merged callers as fit.
--   Arguments, for each key: algorithm, rate, per, the level that the count must not
--   be above, and the cost.
--   Reply: how many callers fit; then for each key the tokens in use, the wait for
--   one more caller if any was refused, and the wait until none is in use.
local granted = merged
for i = 1, width do
  local room, cost = args[5 * i - 1] - count(keys[k + i], args[5 * i - 4]).used, args[5 * i]
  if room < 0 then
    granted = 0
  elseif room < (granted - 1) * cost then
    granted = floor(room / cost) + 1
  end
end
for i = 1, granted > 0 and width or 0 do
  if args[5 * i] > 0 then
    local c = counts[keys[k + i]]
    c.algorithm.charge(c, granted * args[5 * i], args[5 * i - 3], args[5 * i - 2])
    c.reset = c.algorithm.wait(c, 0)
  end
end
reply[r + 1] = granted
for i = 1, width do
  local c = counts[keys[k + i]]
  reply[r + 3 * i - 1] = c.used
  reply[r + 3 * i] = granted == merged and 0 or c.algorithm.wait(c, args[5 * i - 1])
  reply[r + 3 * i + 1] = c.reset or c.algorithm.wait(c, 0)
end
return r + 3 * width + 1
