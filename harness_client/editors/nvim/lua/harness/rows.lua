-- The lines of the pane. A row is a list of { text, highlight } with the things that it stands for.
local runs = require("harness.runs")
local text = require("harness.text")

local M = {}

local CHECKS = {
  passed = { "✓", "HarnessGood" },
  failed = { "✗", "HarnessBad" },
  stale = { "~", "HarnessWaiting" },
}

local function colour(run)
  return runs.needs_a_person(run) and "HarnessWaiting"
    or runs.is_closed(run) and "HarnessQuiet"
    or ({ working = "HarnessWorking", proved = "HarnessGood" })[run.outcome]
    or "HarnessBad"
end

local function add_run(rows, run)
  local function add(row)
    row.run = run
    rows[#rows + 1] = row
  end
  add({ { run.id .. " ", "HarnessQuiet" }, { runs.state(run), colour(run) }, { "  " .. text.line(run.title or run.task) } })
  if runs.is_closed(run) then
    return
  end
  if run.summary and #run.questions == 0 then
    add({ { "  Agent says ", "HarnessQuiet" }, { text.line(run.summary, 400) } })
  end
  local function note(label, value)
    add({ { "  " .. label .. " ", "HarnessQuiet" }, { text.line(value, 400) } })
  end
  if #run.files > 0 then
    note("Files", table.concat(run.files, ", "))
  end
  if run.shown ~= nil then
    note("Shown by", run.shown and table.concat(run.shown_by, ", ") or "no test or check")
  end
  for _, gap in ipairs(run.not_shown) do
    note("Not shown", gap)
  end
  for _, concern in ipairs(run.concerns) do
    local location = runs.place_of(concern)
    local place = location and ("%s:%d  "):format(text.line(location.path), location.line) or ""
    add({ { "  ! Concern ", "HarnessWaiting" }, { place, "HarnessPath" }, { text.line(concern.text, 400) }, location = location })
  end
  local approval = runs.pending(run)
  if approval then
    add({ { "  ! Review ", "HarnessWaiting" }, { text.line(runs.approval_title(approval)) }, approval = approval })
  end
  for _, question in ipairs(run.questions) do
    add({ { "  ? Answer ", "HarnessWaiting" }, { text.line(question.question) }, question = question })
  end
  for _, check in ipairs(runs.checks(run)) do
    local look = CHECKS[check.status] or { "·", "HarnessQuiet" }
    local detail = check.status:gsub("_", " ") .. (check.reason and ": " .. check.reason or "")
    add({
      { "  " .. look[1] .. " ", look[2] },
      { text.line(check.check) },
      { "  " .. text.line(detail .. (check.flaky and ", but flaky" or "")), "HarnessQuiet" },
      check = check,
    })
    for _, location in ipairs(runs.locations(check)) do
      local place = ("      %s:%d"):format(text.line(location.path), location.line)
      add({ { place, "HarnessPath" }, { "  " .. text.line(location.message) }, location = location })
    end
  end
  if not approval and #run.questions == 0 and (run.reason or run.hint) then
    add({ { "  " .. text.line((run.reason or "") .. " " .. (run.hint or ""), 400), "HarnessQuiet" } })
  end
end

function M.of(project)
  if project.status == "loading" then
    return { { { "Loading runs…", "HarnessQuiet" } } }
  elseif project.problem then
    local is_away = project.status == "disconnected"
    return {
      { { text.line(project.problem.message, 1000), is_away and "HarnessWaiting" or "HarnessBad" } },
      { { text.line(project.problem.hint, 1000) } },
      { { is_away and "This pane reconnects when it starts. R tries now." or "R tries again.", "HarnessQuiet" } },
    }
  elseif #project.runs == 0 then
    return { { { "No runs in this project yet." } }, { { 'Start one with s, or with `hctl run "TASK"`.', "HarnessQuiet" } } }
  end
  local rows = {}
  for _, run in ipairs(runs.ordered(project.runs)) do
    add_run(rows, run)
  end
  return rows
end

return M
