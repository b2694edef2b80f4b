-- Starts runs, and merges them. Neither waits: the pane shows how it goes.
local daemon = require("harness.daemon")
local project = require("harness.project")
local runs = require("harness.runs")
local text = require("harness.text")

local M = {}

-- What was last typed, until a run has been started with it.
local draft

--- `typed` is the task, perhaps after --land. If it is empty, the task is asked for.
function M.start(typed)
  local function send(said)
    if not said or vim.trim(said) == "" then
      return
    end
    draft = said
    local task, lands = (said .. " "):gsub("^%-%-land%s+", "")
    local params = { cwd = project.cwd, env = daemon.environment(), task = vim.trim(task), land = lands > 0, detach = true }
    daemon.call("run.start", params, function(started)
      draft = nil
      text.say(started.run and ("Started run %s."):format(started.run.id) or "Dry-run mode: nothing was started.")
    end)
  end
  if typed ~= "" then
    return send(typed)
  end
  vim.ui.input({ prompt = "Task: ", default = draft }, send)
end

function M.merge(run)
  local choices = { "Merge", "Merge, and have the agent resolve any conflict" }
  local prompt = ("Merge %s into %s? %s, %s; concerns: %d"):format(
    run.id,
    text.line(run.target or "HEAD"),
    text.line(run.title, 60),
    runs.state(run),
    #run.concerns
  )
  vim.ui.select(choices, { prompt = prompt }, function(_, index)
    if index then
      local params = { run = run.id, env = daemon.environment(), resolve = index == 2, detach = true }
      daemon.call("run.merge", params, function(queued)
        text.say(("Run %s: %s."):format(queued.id, runs.state(queued)))
      end)
    end
  end)
end

return M
