-- Keeps a connection to the daemon. While there is none, it watches the state folder for a daemon to start.
local Socket = require("harness.socket")
local places = require("harness.places")

-- A daemon records its socket a moment before it listens.
local RETRY_DELAYS_MS = { 50, 200, 800, 3000 }

local Link = {}
Link.__index = Link

---@param on_up fun(socket: table)
---@param on_down fun(problem: harness.Problem)
function Link.open(state, on_up, on_down)
  local self = setmetatable({ state = state, on_up = on_up, on_down = on_down, retries = #RETRY_DELAYS_MS }, Link)
  self:_connect()
  return self
end

function Link:_rest()
  for _, name in ipairs({ "watcher", "timer" }) do
    if self[name] and not self[name]:is_closing() then
      self[name]:close()
    end
    self[name] = nil
  end
end

function Link:_connect()
  self:_rest()
  self.stamp = places.stamp(self.state)
  local path = places.socket(self.state)
  if not path or path == "" then
    return self:_down({
      code = "DISCONNECTED",
      message = "The daemon is not running.",
      hint = "Start it with `hctl daemon start`.",
    })
  end
  local socket = Socket.open(path, function(problem)
    self:_down(problem)
  end)
  self.socket = socket
  socket:call("hello", { protocol = 1, client = "neovim" }, function(problem)
    if problem then
      return socket:close(problem)
    end
    -- A lost connection is not tried again by itself: under socket activation, that would undo `hctl daemon stop`.
    self.retries = #RETRY_DELAYS_MS
    self.on_up(socket)
  end)
end

function Link:_down(problem)
  self.socket = nil
  if self.closed then
    return
  end
  self.on_down(self:_wait() or problem)
end

--- Returns a problem if the folder cannot be watched.
function Link:_wait()
  self:_rest()
  local folder, awaited = self.state, places.RECORD
  while not vim.uv.fs_stat(folder) and folder ~= "/" do
    folder, awaited = vim.fs.dirname(folder), vim.fs.basename(folder)
  end
  local watcher = assert(vim.uv.new_fs_event())
  self.watcher = watcher
  local look_again = vim.schedule_wrap(function()
    if self.watcher == watcher then
      self:_wait()
    end
  end)
  local _, failure = watcher:start(folder, {}, function(_, name)
    -- The folder's own name tells that it was removed.
    if not name or name == awaited or name == vim.fs.basename(folder) then
      look_again()
    end
  end)
  -- Looked at only now, so that a change from just before the watch is not missed.
  if folder ~= self.state and vim.uv.fs_stat(folder .. "/" .. awaited) then
    look_again()
  elseif places.stamp(self.state) ~= self.stamp then
    self.retries = 0
  end
  if self.retries < #RETRY_DELAYS_MS then
    self.timer = vim.defer_fn(function()
      if self.watcher == watcher then
        self.retries = self.retries + 1
        self:_connect()
      end
    end, RETRY_DELAYS_MS[self.retries + 1])
  end
  return failure
    and {
      code = "UNREACHABLE",
      message = ("The daemon is away, and %s cannot be watched (%s)."):format(folder, failure),
      hint = "Start it with `hctl daemon start`.",
    }
end

function Link:close()
  self.closed = true
  self:_rest()
  if self.socket then
    self.socket:close()
  end
end

return Link
