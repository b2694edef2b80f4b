-- :Harness and its subcommands.
local comments = require("harness.comments")
local decide = require("harness.decide")
local documents = require("harness.documents")
local inspect = require("harness.inspect")
local pane = require("harness.pane")
local project = require("harness.project")
local runs = require("harness.runs")
local steer = require("harness.steer")
local text = require("harness.text")

local FIRST_LOAD_MS = 3000

local M = {}

local function has_locations(run)
  return vim.iter(runs.checks(run)):any(function(check)
    return #runs.locations(check) > 0
  end)
end

local function has_questions(run)
  return #run.questions > 0
end

local function is_ready(run)
  return run.state == "READY_FOR_QA" and run.outcome == "proved"
end

--- The run is the one named, or the one under the cursor in the pane, or else chosen among those that suit.
local function on_run(action, suits, none)
  return function(_, prefix)
    if project.status ~= "ready" then
      return text.complain(project.problem or { message = "Still loading.", hint = "Try again." })
    end
    local row = pane.row()
    if prefix == "" and row and row.run then
      return action(row.run)
    end
    local found = vim.tbl_filter(function(run)
      return vim.startswith(run.id, prefix) and (prefix ~= "" or not suits or suits(run))
    end, runs.ordered(project.runs))
    if #found == 0 then
      return text.say(prefix ~= "" and "No listed run starts with " .. prefix .. "." or none or "There is no run yet.")
    elseif #found == 1 then
      return action(found[1])
    end
    local function describe(run)
      return ("%s %s  %s"):format(run.id, runs.state(run), text.line(run.task, 40))
    end
    vim.ui.select(found, { prompt = "Which run?", format_item = describe }, function(run)
      if run then
        action(run)
      end
    end)
  end
end

local review = on_run(decide.review, runs.pending, "Nothing awaits approval.")

local function once_shown(action)
  return function(command, prefix)
    local shown = decide.shown()
    if shown and vim.startswith(shown.run, prefix) then
      return action()
    end
    review(command, prefix)
  end
end

local SUBCOMMANDS = {
  start = function(_, task)
    steer.start(task)
  end,
  merge = function(command, prefix)
    local diff = comments.shown()
    on_run(steer.merge, is_ready, "No run is ready to merge.")(command, prefix == "" and diff and diff.run or prefix)
  end,
  comment = function(command, typed)
    comments.add(command.line1, command.line2, typed)
  end,
  revise = function(_, remark)
    comments.send(remark)
  end,
  diff = on_run(inspect.diff),
  logs = on_run(inspect.logs),
  failures = on_run(inspect.failures, has_locations, "No failing check names a place."),
  review = review,
  approve = once_shown(decide.approve),
  reject = once_shown(decide.reject),
  answer = on_run(decide.answer, has_questions, "No run has an open question."),
  remember = function(command, note)
    require("harness.memory").remember(command.line1, command.line2, note)
  end,
  send = documents.send,
  route = documents.route,
  sync = documents.sync,
  reload = project.restart,
}

local function names()
  return vim.fn.sort(vim.tbl_keys(SUBCOMMANDS))
end

function M.run(command)
  local name, rest = command.args:match("^%s*(%S*)%s*(.-)%s*$")
  project.start()
  if name == "" then
    return pane.toggle()
  elseif not SUBCOMMANDS[name] then
    return text.say(":Harness takes one of: " .. table.concat(names(), ", "), vim.log.levels.WARN)
  end
  -- This command may be what first connects.
  vim.wait(FIRST_LOAD_MS, function()
    return project.status ~= "loading"
  end, 20)
  SUBCOMMANDS[name](command, rest)
end

function M.complete(lead, line)
  local words = line:find("Harness%s+%S+%s") and vim.tbl_map(function(run)
    return run.id
  end, project.runs) or names()
  return vim.tbl_filter(function(word)
    return vim.startswith(word, lead)
  end, words)
end

return M
