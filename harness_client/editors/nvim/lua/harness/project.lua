-- The runs of the current folder's project, kept fresh by events. Each change fires `User HarnessChanged`.
local Link = require("harness.link")
local places = require("harness.places")

local LISTED_RUNS = 20
local COALESCE_MS = 100

--- `status` is loading, ready, error or disconnected. The last two have a `problem`.
local M = { status = "loading", runs = {}, problem = nil, cwd = nil, socket = nil }

local link
local is_refreshing, is_behind = false, false

local function publish(status, runs, problem)
  M.status, M.runs, M.problem = status, runs or {}, problem
  vim.api.nvim_exec_autocmds("User", { pattern = "HarnessChanged", modeline = false })
  vim.cmd("redrawstatus!")
end

local function fail(problem)
  publish((problem.code == "DISCONNECTED" or problem.code == "SHUTTING_DOWN") and "disconnected" or "error", {}, problem)
end

--- A list leaves out questions, and older runs that still wait for a person. Those are asked for one by one.
local function complete(socket, runs, inbox, on_done)
  local position = {}
  for index, run in ipairs(runs) do
    position[run.id] = index
  end
  local wanted = vim.tbl_filter(function(item)
    return not position[item.run] or item.state == "CLARIFYING"
  end, inbox.items)
  local function fetch(index)
    if not wanted[index] then
      return on_done(nil, runs)
    end
    socket:call("run.show", { run = wanted[index].run }, function(problem, run)
      if problem then
        return on_done(problem)
      end
      runs[position[run.id] or #runs + 1] = run
      fetch(index + 1)
    end)
  end
  fetch(1)
end

local function read(socket, on_done)
  socket:call("run.list", { cwd = M.cwd, limit = LISTED_RUNS }, function(problem, listed)
    if problem then
      return on_done(problem)
    end
    socket:call("run.inbox", { cwd = M.cwd }, function(inbox_problem, inbox)
      if inbox_problem then
        return on_done(inbox_problem)
      end
      complete(socket, listed.runs, inbox, on_done)
    end)
  end)
end

--- However many events come, one reading is under way and at most one more is due.
function M.refresh()
  local socket = M.socket
  if not socket or is_refreshing then
    is_behind = true
    return
  end
  is_refreshing = true
  vim.defer_fn(function()
    is_behind = false
    read(socket, function(problem, runs)
      is_refreshing = false
      if socket ~= M.socket then
        return M.refresh()
      elseif is_behind then
        M.refresh()
      end
      if problem then
        return fail(problem)
      end
      publish("ready", runs)
    end)
  end, COALESCE_MS)
end

local function subscribe(socket)
  -- The latest event is asked for too, so that a reading always follows the start of the subscription.
  socket:stream("events.subscribe", { cwd = M.cwd, last = 1 }, M.refresh, function(problem)
    if socket ~= M.socket or not problem then
      return
    elseif problem.code == "LAGGED" then
      return subscribe(socket)
    end
    -- Without events, what is shown would go out of date unnoticed.
    socket:close(problem)
  end)
end

local function watch_editor()
  local group = vim.api.nvim_create_augroup("harness.project", {})
  vim.api.nvim_create_autocmd("DirChanged", {
    group = group,
    callback = function()
      if vim.fn.getcwd(-1, -1) ~= M.cwd then
        M.restart()
      end
    end,
  })
  -- An edit in a worktree makes its evidence stale, of which no event tells.
  vim.api.nvim_create_autocmd("BufWritePost", {
    group = group,
    callback = function(event)
      for _, run in ipairs(M.runs) do
        if run.worktree and vim.startswith(event.match, run.worktree .. "/") then
          return M.refresh()
        end
      end
    end,
  })
end

function M.restart()
  if link then
    link:close()
  end
  watch_editor()
  M.cwd, M.socket = vim.fn.getcwd(-1, -1), nil
  publish("loading")
  link = Link.open(places.state(), function(socket)
    M.socket = socket
    vim.api.nvim_exec_autocmds("User", { pattern = "HarnessConnected", modeline = false })
    subscribe(socket)
    M.refresh()
  end, function(problem)
    M.socket = nil
    fail(problem)
  end)
end

--- Deferred, since a statusline may not change anything while it is drawn.
function M.start()
  if not M.cwd then
    M.cwd = vim.fn.getcwd(-1, -1)
    vim.schedule(M.restart)
  end
end

return M
