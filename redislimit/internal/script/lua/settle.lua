-- Charges as much as fits of what a Replica owes. The receipt says how much of its
-- running total has been charged, so a request that is repeated, late or out of order
-- charges nothing twice.
--   Arguments: algorithm, rate, per, the most that may be in use, the running total,
--   and how much of that is known to be paid.
--   Reply: how much is paid, the tokens in use, and the waits until the first of them
--   is back and then each eighth.
local STEPS, GRACE = 8, 10000000
local c, receipt = count(keys[k + 1], args[1]), width > 1 and keys[k + 2]
local paid = math.max(args[6], tonumber(receipt and call('GET', receipt) or 0))
local n = math.min(args[5] - paid, args[4] - c.used)
if n > 0 then
  c.algorithm.charge(c, n, args[2], args[3])
  paid = paid + n
  local reset = c.algorithm.wait(c, 0)
  if receipt then
    call('SET', receipt, format('%d', paid), 'PX', lifetime(reset + GRACE))
  end
  c.reset = reset
end
reply[r + 1], reply[r + 2] = paid, c.used
for step = 0, STEPS do
  local level = math.min(c.used - 1, floor(c.used * (STEPS - step) / STEPS))
  reply[r + 3 + step] = c.algorithm.wait(c, math.max(level, 0))
end
return r + 3 + STEPS
