-- Runs scripts under a stock Lua 5.4, whose whole numbers are integers, as Dragonfly
-- does. Both ways, a message is one line: a Lua expression in, and JSON out.

local function encode(value)
  if type(value) == 'table' then
    local parts = {}
    for i, v in ipairs(value) do
      parts[i] = encode(v)
    end
    return '[' .. table.concat(parts, ',') .. ']'
  end
  return type(value) == 'string' and ('%q'):format(value) or tostring(value) -- a float shows as 1.0
end

local function send(...)
  print(encode({...}))
  io.flush()
end

local function receive()
  return assert(load('return ' .. (io.read() or os.exit())))()
end

unpack = table.unpack
cjson = {decode = function(text)
  return assert(load('return ' .. text:gsub('%[', '{'):gsub(']', '}'):gsub('"(%a+)":', '%1=')))()
end}
redis = {call = function(...)
  send('call', ...)
  return receive()
end}
redis.pcall = redis.call

while true do
  local source
  source, KEYS, ARGV = receive()
  local ok, result = pcall(assert(load(source)))
  send(ok and 'reply' or 'error', result)
end
