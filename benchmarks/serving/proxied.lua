-- For wrk. Each request has the next body from a file, and ids and an address of its own.
-- One trace in a hundred is sampled.
local rests, place, opening = {}, 0, nil

function init(words)
  local file = assert(io.open(words[1], "rb"))
  for size in file:lines() do
    rests[#rests + 1] = file:read(tonumber(size))
  end
  math.randomseed(tonumber(words[2]))
  place = math.random(#rests)
  opening = "POST " .. wrk.path .. " HTTP/1.1\r\nHost: " .. wrk.headers["Host"] .. "\r\n"
    .. "User-Agent: python-requests/2.32.5\r\nAccept: */*\r\n"
    .. "X-Request-Id: %08x-%04x-4c55-9a10-0d2e%08x\r\n"
    .. "traceparent: 00-%08x77b34da6a3ce929d%08x-%08x0ba902b7-0%d\r\n"
    .. "X-Forwarded-For: 10.%d.%d.%d\r\n"
end

function request()
  local a, b = math.random(0x7fffffff), math.random(0x7fffffff)
  place = place % #rests + 1
  local sampled = b % 100 == 0 and 1 or 0
  return opening:format(a, b % 0x10000, b, b, a, a, sampled, a % 251, b % 241, a % 239)
    .. rests[place]
end

function done(summary, latency)
  local e = summary.errors
  print("result", summary.requests, summary.requests / summary.duration * 1e6,
    latency:percentile(50), latency:percentile(99), e.status + e.connect + e.write + e.timeout)
end
