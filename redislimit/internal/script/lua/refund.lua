-- Undoes a charge, once. The receipt is kept for a minute, or until all that is in
-- use has come back, after which a repeat would find nothing of the charge.
--   Arguments: algorithm, rate, per, the cost, and the time of the charge.
local c, receipt = count(keys[k + 1], args[1]), width > 1 and keys[k + 2]
local keep = lifetime(math.min(c.algorithm.wait(c, 0), 60000000))
if not receipt or call('SET', receipt, '', 'NX', 'PX', keep) then
  c.algorithm.refund(c, args[4], args[2], args[3], args[5])
  c.reset = c.algorithm.wait(c, 0)
end
return r
