-- Forgets a count, and its history, so that its charges are not refunded out of later ones.
--   Keys: the count, and its line. Argument: its id.
local line = loadLine(width > 1 and keys[k + 2])
call('DEL', keys[k + 1])
counts[keys[k + 1]] = nil
if line.accounts[args[1]] then
  line.accounts[args[1]] = nil
  saveLine(line)
end
return r
