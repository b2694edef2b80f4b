-- One JSON-RPC connection to the daemon. It knows no method, and runs callbacks on the main loop.
local text = require("harness.text")

local MAX_FRAME_BYTES = 16 * 1024 * 1024
local MAX_OPEN_REQUESTS = 128
local CALL_TIMEOUT_MS = 60000

---@alias harness.Problem { code: string, message: string, hint: string }

local Socket = {}
Socket.__index = Socket

local function problem(code, message, hint)
  return { code = code, message = message, hint = hint }
end

local function lost(message)
  return problem("DISCONNECTED", message, "Start it with `hctl daemon start`.")
end

local function reported(error)
  local data = type(error.data) == "table" and error.data or {}
  return problem(data.code or "INTERNAL", tostring(error.message), data.hint or "")
end

--- Requests may be made at once. `on_close` is called once, also if the connection is never made.
---@param on_close fun(problem: harness.Problem)
function Socket.open(path, on_close)
  local self = setmetatable({ on_close = on_close, requests = {}, last_id = 0, parts = {}, size = 0 }, Socket)
  self.pipe = assert(vim.uv.new_pipe())
  self.pipe:connect(
    path,
    vim.schedule_wrap(function(failure)
      if failure then
        return self:close(lost("The daemon is not running."))
      end
      self:_read()
    end)
  )
  return self
end

--- Reading stops until a chunk is handled, so that nothing piles up while the editor is busy.
function Socket:_read()
  if self.closed then
    return
  end
  self.pipe:read_start(function(_, chunk)
    self.pipe:read_stop()
    vim.schedule(function()
      if not chunk then
        return self:close(self.refusal or lost("The daemon has stopped."))
      end
      self:_receive(chunk)
      self:_read()
    end)
  end)
end

function Socket:_receive(chunk)
  local start = 1
  while start <= #chunk and not self.closed do
    local ending = chunk:find("\n", start, true)
    local part = chunk:sub(start, (ending or #chunk + 1) - 1)
    self.parts[#self.parts + 1], self.size = part, self.size + #part
    if self.size > MAX_FRAME_BYTES then
      return self:close(problem("TOO_LARGE", "The daemon sent a frame of over 16 MiB.", "Run `hctl doctor`."))
    elseif not ending then
      return
    end
    local line = table.concat(self.parts)
    self.parts, self.size, start = {}, 0, ending + 1
    if line:find("%S") then
      self:_dispatch(line)
    end
  end
end

--- A callback that fails must not end the reading.
local function guarded(callback, ...)
  local ok, failure = xpcall(callback, debug.traceback, ...)
  if not ok then
    vim.schedule(function()
      error(failure, 0)
    end)
  end
end

function Socket:_dispatch(line)
  local ok, frame = pcall(vim.json.decode, line, { luanil = { object = true } })
  if not ok or type(frame) ~= "table" then
    self:close(problem("PARSE_ERROR", "The daemon sent something that is not JSON.", "Run `hctl doctor`."))
  elseif frame.method then
    local request = frame.method == "item" and self.requests[frame.params.id]
    if request and request.on_item then
      guarded(request.on_item, frame.params.item)
    end
  elseif frame.id then
    self:_finish(frame.id, frame.error and reported(frame.error), frame.result)
  elseif frame.error then
    self.refusal = reported(frame.error)
  end
end

function Socket:_take(id)
  local request = self.requests[id]
  self.requests[id] = nil
  if request and request.timer and not request.timer:is_closing() then
    request.timer:close()
  end
  return request
end

function Socket:_finish(id, failure, result)
  local request = self:_take(id)
  if request then
    guarded(request.on_done, failure, result)
  end
end

function Socket:_send(method, params, request)
  self.last_id = self.last_id + 1
  local id = self.last_id
  local line = vim.json.encode({ jsonrpc = "2.0", id = id, method = method, params = next(params) and params })
  local failure = self.closed
  if #line > MAX_FRAME_BYTES then
    failure = problem("TOO_LARGE", "The request is over 16 MiB.", "Send less.")
  elseif not text.is_utf8(line) then
    failure = problem("INVALID_PARAMS", "The request holds text that is not UTF-8.", "Convert it first.")
  elseif vim.tbl_count(self.requests) >= MAX_OPEN_REQUESTS then
    failure = problem("BUSY", "Too many requests await the daemon.", "Try again in a moment.")
  end
  self.requests[id] = request
  if failure then
    vim.schedule(function()
      self:_finish(id, failure)
    end)
  else
    self.pipe:write(line .. "\n")
  end
  return id
end

---@param on_done fun(problem: harness.Problem?, result: any)
function Socket:call(method, params, on_done, timeout_ms)
  local request = { on_done = on_done }
  local id = self:_send(method, params, request)
  request.timer = vim.defer_fn(function()
    local hint = "It may still have been done. If this goes on, run `hctl doctor`."
    self:_finish(id, problem("DEADLINE", "The daemon has not answered " .. method .. ".", hint))
  end, timeout_ms or CALL_TIMEOUT_MS)
end

--- Returns a function that cancels the stream, after which neither callback is called.
function Socket:stream(method, params, on_item, on_done)
  local id = self:_send(method, params, { on_item = on_item, on_done = on_done })
  return function()
    if self:_take(id) then
      self:call("request.cancel", { id = id }, function() end)
    end
  end
end

function Socket:close(reason)
  if self.closed then
    return
  end
  self.closed = reason or lost("The connection was closed.")
  self.pipe:close()
  self.on_close(self.closed)
  for _, id in ipairs(vim.tbl_keys(self.requests)) do
    self:_finish(id, self.closed)
  end
end

return Socket
