-- Undoes a take, once. The receipt is kept for a minute, or until all that is in
-- use has come back, after which a repeat would find nothing of the charge.
--   Keys: the count; for a bucket, its line; and the receipt.
--   Arguments: algorithm, rate, per, the cost, the time of the charge, and a bucket's id.
local kind, rate, per, n, at, id = unpack(args, 1, 6)
local c, line = count(keys[k + 1], kind), loadLine(kind == BUCKET and keys[k + 2])
local a, ends = line.key and line.accounts[id], endOf(c)
local receipt = width > (line.key and 2 or 1) and keys[k + width]
if receipt and not call('SET', receipt, '', 'NX', 'PX', lifetime(min(ends - now, 60000000))) then
  return r
end
-- A call that is booked for later keeps its time, and counts on the refill until then.
c.algorithm.refund(c, n, rate, per, at, a and a.furthest)
c.reset = c.algorithm.wait(c, 0)

-- If the bucket was booked after the take, its history includes the tokens that have
-- just gone back. A booking must not get them back a second time.
if a and #a.lows > 0 and a.lows[#a.lows - 1] >= at then
  local refill = ends - endOf(c)
  for i = 2, #a.lows, 2 do
    a.lows[i] = max(a.lows[i] - refill, 0)
  end
  a.ends, a.gaps = a.ends - refill, {}
  saveLine(line)
end
return r
