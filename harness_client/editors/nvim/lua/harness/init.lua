-- The public interface. See :help harness.
local project = require("harness.project")

local M = {}

--- Optional. `home` is the daemon's state folder, for an editor that lacks HARNESSD_HOME.
---@param options? { home?: string }
function M.setup(options)
  require("harness.places").home = (options or {}).home
  project.restart()
end

--- Only fixed words and counts, so it is safe wherever a statusline evaluates its result.
---@return string
function M.statusline()
  project.start()
  if project.status == "error" and project.problem.code == "NOT_FOUND" then
    return ""
  end
  local words = { loading = "loading", disconnected = "offline", error = "error" }
  return "harness: " .. (words[project.status] or require("harness.runs").summary(project.runs))
end

return M
