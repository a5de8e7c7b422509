-- Forgets a count.
call('DEL', keys[k + 1])
counts[keys[k + 1]] = nil
return r
