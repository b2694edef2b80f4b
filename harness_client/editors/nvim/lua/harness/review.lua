-- The text of an approval: all that a person says yes to.
local text = require("harness.text")

local M = {}

--- Indented, so that no line of an agent's can pass for one of ours.
local function quoted(body)
  return "  | " .. body:gsub("\n$", ""):gsub("\n", "\n  | ")
end

local function field(name, value)
  return ("%-10s %s"):format(name, (value:gsub("\n", "\\n")))
end

--- `draft` is the pull request, for a publication.
function M.describe(run, approval, draft)
  local parts = {
    field("Approval", ("%s (%s)"):format(approval.id, approval.kind)),
    field("Run", run.id .. "  " .. text.line(run.task, 60)),
  }
  local function add(...)
    vim.list_extend(parts, { ... })
  end
  if approval.subject then
    add(field("Subject", approval.subject))
  end
  if approval.request then
    local request = approval.request
    add(field("Action", request.action), field("Folder", request.folder))
    if request.rule ~= "" then
      add(field("Asked by", request.rule))
    end
    for _, rule in ipairs(request.allowed_by) do
      add(field("As a rule", rule))
    end
    add("", quoted(request.subject))
  end
  if draft then
    add(field("Push", ("%s, on %s (%s)"):format(draft.branch, draft.remote, draft.remote_url)))
    add(field("Tree", draft.tree), field("Into", draft.base .. ", in " .. draft.repository))
    add(field("Title", draft.title))
    for _, warning in ipairs(draft.warnings or {}) do
      add(field("Warning", warning))
    end
    add("", quoted(draft.body))
  end
  for _, finding in ipairs(approval.findings) do
    add("", field("Finding", finding.summary))
    for _, test in ipairs(finding.tests) do
      add(field("Test", test))
    end
    for _, path in ipairs(finding.paths) do
      add(field("File", path))
    end
    if finding.diff then
      add("", (finding.diff:gsub("\n$", "")))
    end
  end
  if #approval.findings > 0 and #run.caveats > 0 then
    add("")
    for _, caveat in ipairs(run.caveats) do
      add(field("Caveat", caveat))
    end
  end
  return text.lines(text.visible(table.concat(parts, "\n")))
end

return M
