-- Requests that the user asks for. A failure is told to them, and ends the action.
local project = require("harness.project")
local text = require("harness.text")

local M = {}

function M.socket()
  if not project.socket then
    text.complain(project.problem or { message = "Still connecting to the daemon.", hint = "Try again." })
  end
  return project.socket
end

function M.call(method, params, on_result, on_failure)
  local socket = M.socket()
  if socket then
    -- Scheduled, since it may prompt, and the socket is not read until its callback returns.
    local on_done = vim.schedule_wrap(function(problem, result)
      if problem then
        project.refresh()
        if on_failure then
          on_failure()
        end
        return text.complain(problem)
      end
      on_result(result)
    end)
    socket:call(method, params, on_done)
  end
end

--- The editor's environment, less what JSON cannot carry.
function M.environment()
  local env = vim.empty_dict()
  for name, value in pairs(vim.uv.os_environ()) do
    if name ~= "" and text.is_utf8(name .. "=" .. value) then
      env[name] = value
    end
  end
  return env
end

return M
