-- Sends each line of a file once as a request body, and counts the responses whose outcome is not the third argument.
local requests, sent = {}, 0
local threads = {}
approved, other, exhausted = 0, 0, 0

function setup(thread) table.insert(threads, thread) end

function init(args)
  expected_member = '"outcome":"' .. args[3] .. '"'
  local headers = { ["Content-Type"] = "application/json", ["Authorization"] = "Bearer " .. args[2] }
  for body in io.lines(args[1]) do
    requests[#requests + 1] = wrk.format("POST", nil, headers, body)
  end
  collectgarbage("stop") -- a pause here would be counted as the server's latency
end

function request()
  if sent == #requests then
    exhausted = 1
    wrk.thread:stop()
  else
    sent = sent + 1
  end
  return requests[sent]
end

function response(status, _, body)
  if status == 200 and body:find(expected_member, 1, true) then
    approved = approved + 1
  else
    other = other + 1
  end
end

function done(summary, latency)
  local thread, errors = threads[1], summary.errors
  io.write(string.format('RESULT {"approved":%d,"other":%d,"exhausted":%d,"micros":%d,"p50":%d,"p99":%d}\n',
    thread:get("approved"), thread:get("other") + errors.connect + errors.read + errors.write + errors.timeout,
    thread:get("exhausted"), summary.duration, latency:percentile(50), latency:percentile(99)))
end
